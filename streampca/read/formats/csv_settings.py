"""The keys of --csv, which say how a text table is written."""

import codecs
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from streampca import parsers
from streampca.errors import OptionError
from streampca.settings import reject_unknown

_SPELLED_OUT = {"tab": "\t", "\\t": "\t", "space": " ", "none": "", "false": ""}


@dataclass(frozen=True)
class CsvSettings:
    """None leaves a setting to be found from the file. An empty character means there is none."""

    delimiter: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    header: bool | None = None
    skip: int | None = None
    na: tuple[str, ...] = ()
    quote: str | None = None
    comment: str | None = None
    encoding: str = "utf-8-sig"

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "CsvSettings":
        """Refuses unknown keys and bad values."""
        reject_unknown(given, [*_PARSERS], "--csv")
        values = {}
        for key, value in given.items():
            try:
                values[key] = _PARSERS[key](value)
            except ValueError as wanted:
                raise OptionError(f"{key} in --csv must be {wanted}, not {value!r}") from None
        settings = cls(**values)
        for a, b in ("delimiter", "quote"), ("decimal", "thousands"):
            if values.get(a) and values[a] == values.get(b):
                raise OptionError(f"{a} and {b} in --csv must differ")
        return settings


def _character(value: Any) -> str:
    text = _SPELLED_OUT.get(str(value).lower(), str(value))
    if len(text) > 1 or text.isalnum() or text in ("\r", "\n"):
        raise ValueError("one sign, tab, space or none")
    return text


def _delimiter(value: Any) -> str:
    text = _SPELLED_OUT.get(str(value).lower(), str(value))
    if len(text) != 1 or text.isalnum() or text in '\r\n"':
        raise ValueError("one sign, tab or space")
    return text


def _decimal(value: Any) -> str:
    if value not in (".", ","):
        raise ValueError("a point or a comma")
    return str(value)


def _header(value: Any) -> bool:
    if (text := str(value).lower()) not in ("true", "false"):
        raise ValueError("true or false")
    return text == "true"


def _gap_marks(value: Any) -> tuple[str, ...]:
    marks = value if isinstance(value, list | tuple) else str(value).split(",")
    return tuple(str(mark).strip() for mark in marks)


def _comment(value: Any) -> str:
    return "" if str(value).lower() in ("none", "false") else str(value)


def _encoding(value: Any) -> str:
    try:
        "".encode(name := codecs.lookup(str(value)).name)  # some codecs are not for text
    except LookupError:
        raise ValueError("the name of an encoding, such as cp1252 or utf-16") from None
    return "utf-8-sig" if name == "utf-8" else name


_PARSERS: dict[str, parsers.Parser] = {
    "delimiter": _delimiter,
    "decimal": _decimal,
    "thousands": _character,
    "header": _header,
    "skip": parsers.at_least(0),
    "na": _gap_marks,
    "quote": _character,
    "comment": _comment,
    "encoding": _encoding,
}
