"""The kinds of option, and what their values may be.

Each parser takes it typed or as text, and if it cannot, raises a ValueError that says what it
wants.
"""

import math
import numbers
import operator
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

Parser: TypeAlias = Callable[[Any], Any]

NAME_LISTS = ".txt", ".csv", ".tsv"  # `features` with such an ending is a file of names


def one_of(*allowed: str) -> Parser:
    def parse(value: Any) -> Any:
        if value not in allowed:
            raise ValueError(f"one of {', '.join(allowed)}")
        return value

    return parse


def boolean(value: Any) -> bool:
    if value not in (True, False):
        raise ValueError("true or false")
    return bool(value)


def text(value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise ValueError("text")
    return os.fspath(value)


def texts(value: Any) -> tuple[str, ...] | None:
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, list | tuple) or not all(isinstance(item, str) for item in items):
        raise ValueError("text, or a list of texts")
    return tuple(item.strip() for item in items) or None


def text_or_texts(value: Any) -> str | tuple[str, ...] | None:
    """A tuple only for several, which must differ."""
    if not isinstance(value, list | tuple):
        return text(value)
    items = tuple(map(text, value))
    if len({*items}) < len(items):
        raise ValueError("a name, or a list of different names")
    return items if len(items) > 1 else next(iter(items), None)


def names(value: Any) -> tuple[str, ...] | None:
    return texts(value.split(",") if isinstance(value, str) else value)


def some_of(*allowed: str) -> Parser:
    def parse(value: Any) -> tuple[str, ...] | None:
        chosen = {name.strip() for text in texts(value) or () for name in text.split(",")}
        if not chosen <= {*allowed}:
            raise ValueError(f"among {', '.join(allowed)}")
        return tuple(sorted(chosen)) or None

    return parse


def _as_number(value: Any) -> float:
    """The value of a number or a numeral; NaN, which fails every comparison, for all else."""
    try:
        return math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def finite(value: Any) -> float:
    if not math.isfinite(number := _as_number(value)):
        raise ValueError("a number")
    return number


def positive(value: Any) -> float:
    if not 0 < (number := _as_number(value)) < math.inf:
        raise ValueError("a number above 0")
    return number


def at_least(least: int) -> Parser:
    def parse(value: Any) -> int:
        number = _as_number(value)
        if not (number >= least and number.is_integer()):
            raise ValueError(f"a whole number, {least} or more")
        return int(number)

    return parse


def components(value: Any) -> int | float | str:
    if isinstance(value, str) and value == "auto":
        return value
    number = _as_number(value)
    # 1.0 could mean one component or all of the variance, so a count must be written as one.
    is_count = isinstance(value, numbers.Integral) or (isinstance(value, str) and value.isdecimal())
    if is_count and 1 <= number < math.inf:
        return int(number)
    if 0 < number < 1:
        return number
    raise ValueError(
        "a count from 1, a variance fraction between 0 and 1, or auto (leave out for all)"
    )


def error_bound(value: Any) -> float | str:
    """A percentage stays text."""
    is_share = isinstance(value, str) and value.strip().endswith("%")
    if not 0 <= (number := _as_number(value.strip()[:-1] if is_share else value)) < math.inf:
        raise ValueError("a number from 0, or a share of the range such as 1%")
    return f"{number!r}%" if is_share else number


def jobs(value: Any) -> int | None:
    return None if _as_number(value) == -1 else int(at_least(1)(value))


def size(value: Any) -> int:
    from dask.utils import parse_bytes

    try:
        return int(at_least(1)(parse_bytes(value) if any(map(str.isdigit, str(value))) else None))
    except (ValueError, AttributeError, OverflowError):
        raise ValueError("a size such as 500MB or 4GiB") from None


def axes(value: Any) -> tuple[int | str, ...]:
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


def array_or_name(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if not hasattr(value, "__len__") or isinstance(value, Mapping):
        raise ValueError("an array, or the name of one")
    return value


def file_of(given: Any) -> str:
    """The file, if an array is given as FILE::PATH or FILE.npy."""
    if not isinstance(given, str):
        return ""
    if file := given.rpartition("::")[0]:
        return file
    return given if given.endswith(".npy") else ""


def model(value: Any) -> Any:
    return value if hasattr(value, "explained_variance") else text(value)


def mapping(value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise ValueError("a table of keys and values")
    return dict(value)


def part(value: Any) -> tuple[int, int]:
    try:
        index, count = map(at_least(0), value.split("/") if isinstance(value, str) else value)
    except (TypeError, ValueError):
        index = count = 0
    if index >= count:
        raise ValueError("I/N, with I from 0 to N-1")
    return index, count


class Option(NamedTuple):
    """How a keyword is parsed, and what --help says of it."""

    parse: Parser
    metavar: str
    help: str
    default: Any = None
    short: str = ""
    repeats: bool = False  # on the command line
    step: str = ""  # the class that it asks for, in the module of `steps` named as the option is


def flag(help: str, default: bool = False, step: str = "") -> Option:
    return Option(boolean, "", help, default, step=step)


def choice(*allowed: str, help: str, step: str = "") -> Option:
    help = f"{help} Default: {allowed[0]}."
    return Option(one_of(*allowed), "|".join(allowed), help, allowed[0], step=step)


def optional_choice(*allowed: str, help: str) -> Option:
    """One whose default is none of these, and which `help` therefore describes."""
    return Option(one_of(*allowed), "|".join(allowed), help)


def several(metavar: str, help: str, step: str = "") -> Option:
    return Option(texts, metavar, f"{help}; may repeat.", repeats=True, step=step)


def pairs(help: str) -> Option:
    return Option(mapping, "KEY=VALUE", f"{help}; may repeat.", repeats=True)


def array(help: str, metavar: str = "DATASET") -> Option:
    return Option(array_or_name, metavar, help)
