"""The options, defined once for Python, the command line and TOML."""

import difflib
import math
import numbers
import operator
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self

from streampca.errors import OptionError

Parser = Callable[[Any], Any]


def option(default: Any, parse: Parser, metavar: str, help: str, short: str = "") -> Any:
    """A field whose value, typed or as text, goes through `parse`."""
    metadata = {"parse": parse, "metavar": metavar, "help": help, "short": short}
    return field(default=default, metadata=metadata)


def flag(default: bool, help: str) -> Any:
    return option(default, _boolean, "", help)


def choice(*allowed: str, help: str) -> Any:
    def parse(value: Any) -> Any:
        if value not in allowed:
            raise ValueError(f"one of {', '.join(allowed)}")
        return value

    return option(allowed[0], parse, "|".join(allowed), f"{help} Default: {allowed[0]}.")


def _boolean(value: Any) -> bool:
    if value not in (True, False):
        raise ValueError("true or false")
    return bool(value)


def _text(value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise ValueError("text")
    return os.fspath(value)


def _as_number(value: Any) -> float:
    """The value of a number or a numeral; NaN, which fails every comparison, for all else."""
    try:
        return math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError):
        return math.nan


def _positive(value: Any) -> float:
    if not 0 < (number := _as_number(value)) < math.inf:
        raise ValueError("a number above 0")
    return number


def _at_least(least: int) -> Parser:
    def parse(value: Any) -> int:
        number = _as_number(value)
        if not (number >= least and number.is_integer()):
            raise ValueError(f"a whole number, {least} or more")
        return int(number)

    return parse


def _components(value: Any) -> int | float:
    number = _as_number(value)
    # 1.0 could mean one component or all of the variance, so a count must be written as one.
    is_count = isinstance(value, numbers.Integral) or (isinstance(value, str) and value.isdecimal())
    if is_count and number >= 1:
        return int(number)
    if 0 < number < 1:
        return number
    raise ValueError("a count from 1, or a variance fraction between 0 and 1 (leave out for all)")


def _jobs(value: Any) -> int | None:
    return None if _as_number(value) == -1 else int(_at_least(1)(value))


def _size(value: Any) -> int:
    from dask.utils import parse_bytes

    try:
        return int(_positive(parse_bytes(value) if any(map(str.isdigit, str(value))) else None))
    except (ValueError, AttributeError, OverflowError):
        raise ValueError("a size such as 500MB or 4GiB") from None


def _axes(value: Any) -> tuple[int | str, ...]:
    def axis(item: Any) -> int | str:
        if isinstance(item, str):
            return int(item) if item.strip().removeprefix("-").isdecimal() else item.strip()
        return operator.index(item)

    items = value.split(",") if isinstance(value, str) else value
    try:
        axes = tuple(map(axis, items if isinstance(items, Iterable) else [items]))
    except TypeError:
        axes = ()
    if not axes:
        raise ValueError("axis numbers or dimension names, such as 0,1 or time")
    return axes


def _array_or_name(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if not hasattr(value, "__len__") or isinstance(value, Mapping):
        raise ValueError("an array, or the name of one")
    return value


def _mapping(value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise ValueError("a table of keys and values")
    return dict(value)


def _part(value: Any) -> tuple[int, int]:
    try:
        index, count = map(_at_least(0), value.split("/") if isinstance(value, str) else value)
    except (TypeError, ValueError):
        index = count = 0
    if index >= count:
        raise ValueError("I/N, with I from 0 to N-1")
    return index, count


@dataclass(frozen=True)
class Group:
    """Options that travel together. Making one validates it."""

    def __post_init__(self) -> None:
        for spec in fields(self):
            value = getattr(self, spec.name)
            if value is None and spec.default is None:
                continue
            try:
                object.__setattr__(self, spec.name, spec.metadata["parse"](value))
            except ValueError as wanted:
                found = "" if spec.name == "storage_options" else f", not {value!r}"  # secrets
                raise OptionError(f"{spec.name} must be {wanted}{found}") from None

    @classmethod
    def pick(cls, options: Mapping[str, Any]) -> Self:
        """This group's share of `options`."""
        return cls(
            **{spec.name: options[spec.name] for spec in fields(cls) if spec.name in options}
        )


@dataclass(frozen=True)
class Reading(Group):
    dataset: str | None = option(
        None, _text, "NAME", "The array to read, where a file holds several.", "-d"
    )
    sample_axes: tuple[int | str, ...] | None = option(
        None, _axes, "AXES", "Axes that index samples, by number or name. Default: 0."
    )


@dataclass(frozen=True)
class Weighting(Group):
    sample_weights: Any = option(
        None, _array_or_name, "DATASET", "How many times each sample counts."
    )


@dataclass(frozen=True)
class Preparing(Group):
    missing: str = choice(
        "error", "drop-features", "drop-samples", "mean", help="What to do about gaps."
    )
    normalize_total: float | None = option(
        None, _positive, "TOTAL", "Scale each sample to this sum over all features."
    )
    log1p: bool = flag(False, "Take log(1 + x).")
    features: Any = option(
        None, _array_or_name, "DATASET", "The features to use: a boolean mask or indices."
    )
    clip: float | None = option(
        None, _positive, "LIMIT", "Clip standardised values to this magnitude."
    )


@dataclass(frozen=True)
class Modelling(Group):
    n_components: int | float | None = option(
        None, _components, "K", "A count, or a variance fraction in (0, 1). Default: all.", "-k"
    )
    standardize: bool = flag(False, "Divide each feature by its standard deviation.")
    feature_weights: Any = option(
        None, _array_or_name, "coslat|DATASET", "Multiply features by the roots of these weights."
    )
    whiten: bool = flag(False, "Scale scores to unit variance.")
    center: bool = flag(True, "Do not subtract the mean.")
    ddof: int = option(1, _at_least(0), "N", "Variances divide by n - ddof. Default: 1.")


@dataclass(frozen=True)
class Solving(Group):
    solver: str = choice("auto", "covariance", "gram", "krylov", help="The route to take.")


@dataclass(frozen=True)
class Arithmetic(Group):
    precision: str = choice("auto", "float32", "float64", help="The precision of products.")


@dataclass(frozen=True)
class Scoring(Group):
    diagnostics: bool = flag(False, "Also write each sample's Hotelling t2 and residual q.")


@dataclass(frozen=True)
class Sharing(Group):
    part: tuple[int, int] | None = option(
        None, _part, "I/N", "Count only share I (from 0) of N equal shares of the rows."
    )
    update: bool = flag(False, "Create the output, or add the rows that it lacks.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.part and self.update:
            raise OptionError("part and update exclude each other: merge the parts, then update")


@dataclass(frozen=True)
class Access(Group):
    storage_options: dict[str, Any] | None = option(
        None, _mapping, "KEY=VALUE", "A setting for fsspec, such as endpoint_url=...; may repeat."
    )


@dataclass(frozen=True)
class Writing(Group):
    overwrite: bool = flag(False, "Replace an existing output, once the new one is complete.")


@dataclass(frozen=True)
class Limits(Group):
    memory_limit: int | None = option(
        None, _size, "SIZE", "The most memory to use, such as 4GB. Default: what is free."
    )
    n_jobs: int | None = option(None, _jobs, "N", "Cores to use. Default: all allowed.", "-j")


@dataclass(frozen=True)
class Running(Limits):
    scheduler: str | None = option(
        None, _text, "threads|processes|ADDRESS", "Where tasks run. Default: threads."
    )
    scheduler_file: str | None = option(None, _text, "FILE", "A dask scheduler's address file.")
    checkpoint: str | None = option(
        None, _text, "DIR", "Save progress here, so that the same command resumes."
    )
    checkpoint_every: float = option(
        60.0, _positive, "SECONDS", "About how much work a kill may lose. Default: 60."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.scheduler and self.scheduler_file:
            raise OptionError("give scheduler or scheduler_file, not both")
        if self.scheduler not in (None, "threads", "processes") and ":" not in self.scheduler:
            raise OptionError(
                "scheduler must be threads, processes or an address such as tcp://host:8786, "
                f"not {self.scheduler!r}"
            )
        if self.checkpoint and "://" in self.checkpoint:
            raise OptionError("checkpoint must be a directory on a file system, not a URL")


_FIT = (Reading, Weighting, Preparing, Modelling, Solving, Arithmetic)
_JOB = (Running, Access, Writing)

VERB_OPTIONS: dict[str, tuple[type[Group], ...]] = {
    "open_source": (Reading, Weighting, Access),
    "fit": (*_FIT, *_JOB),
    "transform": (Reading, Scoring, *_JOB),
    "fit_transform": (*_FIT, Scoring, *_JOB),
    "inverse_transform": _JOB,
    "accumulate": (Reading, Weighting, Preparing, Arithmetic, Sharing, *_JOB),
    "merge": (Limits, Access, Writing),
    "solve": (Modelling, Limits, Access, Writing),
    "report": (Access, Writing),
    "inspect": (Access,),
    "save": (Access, Writing),
}


def option_names(verb: str) -> list[str]:
    return [spec.name for group in VERB_OPTIONS[verb] for spec in fields(group)]


def reject_unknown(names: Iterable[str], known: list[str], owner: str) -> None:
    for name in names:
        if name not in known:
            nearest = difflib.get_close_matches(name, known, n=1)
            hint = f"did you mean {nearest[0]!r}?" if nearest else f"it has {', '.join(known)}"
            raise OptionError(f"{owner} has no option {name!r}; {hint}")


def validate(verb: str, options: Mapping[str, Any]) -> None:
    """Refuse unknown names and bad values before any work starts."""
    reject_unknown(options, option_names(verb), verb)
    for group in VERB_OPTIONS[verb]:
        group.pick(options)
