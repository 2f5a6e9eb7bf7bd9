"""The click commands, generated from the verbs and their option groups."""

import atexit
import gc
import json
import os
from collections.abc import Sequence
from typing import Any

import click

from streampca import parsers
from streampca.api import COMMANDS
from streampca.cli import running
from streampca.options import (
    Fitting,
    Joining,
    Modelling,
    Multiplying,
    Preparing,
    Running,
    Weighting,
    declared,
)
from streampca.parsers import Option
from streampca.version import __version__

_SHORT = {"output": "-o", "model": "-m"}
_SECTIONS = {
    "Reading": declared(Weighting) | declared(Joining),
    "Preparing, in this order": declared(Preparing),
    "The model": declared(Modelling),
    "Running": declared(Running)
    | declared(Multiplying)
    | {key: declared(Fitting)[key] for key in ("solver", "cache")},
}
"""The headings of --help. An option that is under none is a verb's own."""

_FIRST = "n_components", "clusters", "max_error", "memory_limit", "dataset", "select", "standardize"
"""Those that a newcomer needs first, in that order."""


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _option(name: str, option: Option) -> click.Option:
    """Values stay text here, and are parsed as those from Python and TOML are."""
    help, metavar = option.help, option.metavar
    if option.parse is parsers.mapping:
        names = [_flag(name).removesuffix("s"), name]  # --storage-option gives one of them
        return click.Option(names, multiple=True, metavar=metavar, help=help, callback=_settings)
    if option.repeats:
        names = [option.short, _flag(name)] if option.short else [_flag(name)]
        return click.Option(names, multiple=True, metavar=metavar, help=help)
    if isinstance(option.default, bool):
        flag = _flag(f"no_{name}" if option.default else name)
        return click.Option([flag, name], flag_value=not option.default, default=None, help=help)
    return _single(name, option.short, metavar=metavar, help=help)


def _single(name: str, short: str, **settings: Any) -> click.Option:
    """An option that takes one value. click alone would keep the last of several."""

    def only(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> Any:
        if len(values) > 1:
            raise click.BadParameter(f"it takes one value, and is given {len(values)} times")
        return values[0] if values else None

    names = [short, _flag(name)] if short else [_flag(name)]
    return click.Option(names, multiple=True, callback=only, **settings)


def _settings(context: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> Any:
    """true, false and {...} are read as JSON; anything else, a numeric key too, stays text."""
    settings = {}
    for key, equals, value in (pair.partition("=") for pair in pairs):
        if not equals:
            raise click.BadParameter("write each as KEY=VALUE")
        if key in settings:
            raise click.BadParameter(f"{key} is given twice")
        truth = {"true": True, "false": False}.get(value.lower(), value)
        try:
            settings[key] = json.loads(value) if value.startswith("{") else truth
        except ValueError:
            raise click.BadParameter(f"the value of {key} is not valid JSON") from None
    return settings or None


def _console_options(dry_run: bool) -> list[click.Parameter]:
    options: list[click.Parameter] = [
        click.Option(
            ["--json", "as_json"], is_flag=True, help="Print the result as one JSON object."
        ),
        click.Option(["-q", "--quiet"], is_flag=True, help="No progress and no table."),
        click.Option(["-v", "--verbose"], is_flag=True, help="Log each step."),
    ]
    plan = click.Option(["--dry-run"], is_flag=True, help="Print the plan, and do nothing.")
    return [plan, *options] if dry_run else options


class _Command(click.Command):
    """Its help has the options under headings, and begins with the few that most jobs need."""

    first: Sequence[str] = ()

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {
            title: [] for title in ("Start with", "Options", *_SECTIONS, "Messages")
        }
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                sections[self._section(parameter.name or "")].append(record)
        for title, records in sections.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)

    def _section(self, name: str) -> str:
        if name in self.first:
            return "Start with"
        if name in ("dry_run", "as_json", "quiet", "verbose") or name.endswith("help"):
            return "Messages"
        return next((title for title, names in _SECTIONS.items() if name in names), "Options")


def _command(name: str) -> click.Command:
    verb = COMMANDS[name]

    def callback(
        inputs: Any, as_json: bool, quiet: bool, verbose: bool, dry_run: bool = False, **given: Any
    ) -> None:
        settings = {key: value for key, value in given.items() if value is not None}
        with running.console(as_json, quiet, verbose, dry_run) as console:
            running.run(console, name, list(inputs) if verb.takes_many else inputs, settings)

    parameters: list[click.Parameter] = [
        click.Argument(
            ["inputs"], nargs=-1 if verb.takes_many else 1, required=True, metavar=verb.inputs
        )
    ]
    for path, help in verb.paths.items():
        is_required, short = path not in verb.optional, _SHORT.get(path, "")
        parameters.append(_single(path, short, required=is_required, metavar="PATH", help=help))
    parameters += [_option(*each) for each in declared(verb.options).items()]
    parameters += _console_options(dry_run="memory_limit" in declared(verb.options))
    command = _Command(name.replace("_", "-"), None, callback, parameters, help=verb.help)
    needed = [path for path in verb.paths if path == "output" or path not in verb.optional]
    command.first = [*needed, *(key for key in _FIRST if key in declared(verb.options))][:5]
    return command


@click.group(
    commands=[_command(name) for name in COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="streampca")
def main() -> None:
    """Exact principal component analysis for data larger than memory."""
    atexit.register(gc.freeze)  # a last search of the libraries for garbage takes 0.3 s
    # After an eigensolve, idle BLAS threads would spin for 0.1 s on the cores of the next pass.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")


@main.command(params=_console_options(dry_run=True))
@click.argument("config")
def run(config: str, as_json: bool, quiet: bool, verbose: bool, dry_run: bool) -> None:
    """Run the job that a TOML file describes."""
    from streampca.cli.config import read_config

    with running.console(as_json, quiet, verbose, dry_run) as console:
        running.run(console, *read_config(config))


@main.command(params=_console_options(dry_run=False))
@click.argument("directory", default="streampca-demo", metavar="[DIR]")
@click.option("--overwrite", is_flag=True, help="Replace files in DIR that no demo left there.")
def demo(directory: str, overwrite: bool, as_json: bool, quiet: bool, verbose: bool) -> None:
    """Run the main job on generated data that exceed its memory limit."""
    from streampca.cli.demo import run_demo

    with running.console(as_json, quiet, verbose, dry_run=False) as console:
        run_demo(console, directory, overwrite)
