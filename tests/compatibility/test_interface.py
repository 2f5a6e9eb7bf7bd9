"""Programs keep working: interface.txt may gain lines, and never lose or change one."""

import inspect
from pathlib import Path

import streampca
from streampca.cli import main
from tests.support import PARTS_OF_A_MODEL, planted, write_h5

SNAPSHOT = Path(__file__).with_name("interface.txt")
PROMISED_FIELDS = {"Model": {"n_samples"} & streampca.Model.__dataclass_fields__.keys()}


def parameters(name, function):
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        place = "keyword" if each.kind == each.KEYWORD_ONLY else position
        default = "" if each.default is each.empty else f"={each.default!r}"
        yield f"{name}({place}: {each.name}{default})"


def python_names():
    for name in streampca.__all__:
        item = getattr(streampca, name)
        yield name
        if inspect.isfunction(item) or item is streampca.PCA:
            yield from parameters(name, item)
        if inspect.isclass(item):
            yield from (
                f"{name} is {b.__name__}" for b in item.__bases__ if issubclass(b, Exception)
            )
            for member in {*vars(item), *PROMISED_FIELDS.get(name, ())} - PARTS_OF_A_MODEL:
                if member.startswith("_") or member.endswith("_request"):  # scikit-learn adds those
                    continue
                yield f"{name}.{member}"
                if inspect.isroutine(method := getattr(item, member, None)) and callable(method):
                    yield from parameters(f"{name}.{member}", method)


def flags():
    for name, command in main.commands.items():
        for each in command.params:
            yield from (
                f"streampca {name} {flag}" + " (required)" * each.required for flag in each.opts
            )


def keys(prefix, value):
    if isinstance(value, dict):
        for key, item in value.items():
            yield f"{prefix}.{key}"
            yield from keys(f"{prefix}.{key}", item)
    elif isinstance(value, list):
        for item in value:
            yield from keys(f"{prefix}[]", item)


def json_keys(cli):
    write_h5("data.h5", planted(50, 5))
    for command in (
        "fit data.h5 -k 2 -o model.h5",
        "transform data.h5 -m model.h5 -o scores.h5",
        "fit-transform data.h5 -k 2 -o both.h5",
        "inverse-transform scores.h5 -m model.h5 -o restored.h5",
        "cluster data.h5 -k 2 --clusters 2 -o clusters.h5",
        "compress data.h5 --max-error 1% -o store.zarr",
        "decompress store.zarr -o back.h5",
        "accumulate data.h5 -o stats.h5",
        "merge stats.h5 -o all.h5",
        "solve all.h5",
        "report model.h5 -o report.html",
        "inspect data.h5",
        "inspect model.h5",
        "inspect stats.h5",
    ):
        yield from keys(f"json {command.split()[0]} ", cli(*command.split(), "--json").summary)


def test_the_interface_is_the_promised_one(cli):
    now = {*python_names(), *flags(), *json_keys(cli)}
    Path("interface.txt").write_text("\n".join(sorted(now)) + "\n")
    promised = set(SNAPSHOT.read_text().splitlines())
    assert not promised - now, "these were promised, and are gone"
    assert not now - promised, f"to promise these for good, copy {Path.cwd()}/interface.txt here"
