"""Features by name, from a list or from a text file as people save one."""

import csv
import difflib
import itertools
import re
import unicodedata
from collections.abc import Collection, KeysView, Sequence

import numpy as np

from streampca.data import naming
from streampca.data.axes import Axes
from streampca.errors import InputError
from streampca.files.location import Location
from streampca.types import Mask

_TITLE_WORD = (
    "gene|name|feature|symbol|var|variable|col|column|index|id|marker|ensembl|hgnc|"
    "highly|top|selected|my|list|of"
)
_TITLE = re.compile(rf"(?i)(({_TITLE_WORD})s?[\W_]*)+")
_NUMBER = re.compile(r"[+-]?[\d.]+([eE][+-]?\d+)?")


def named(names: Sequence[str], features: Axes, owner: str) -> Mask:
    """Every feature that has one of these names."""
    known = _known(features)
    if unknown := [name for name in names if name not in known]:
        more = f" (nor {len(unknown) - 1:,} more of them)" if unknown[1:] else ""
        raise InputError(
            f"{owner} names {unknown[0]!r}, and no feature is called that{more}; "
            f"{naming.hint(unknown[0], known)}"
        )
    wanted, every = set(names), np.asarray(features.names).tolist()
    return np.array([name in wanted for name in every], bool)


def read_names(file: Location, features: Axes) -> tuple[list[str], list[str]]:
    """The names in a file: one on each line, all on one line, or in one column of a table."""
    with file.reading(), file.open() as opened:
        content = opened.read()
    known = _known(features)
    try:
        text = content.decode("utf-8-sig")
        if unicodedata.is_normalized("NFC", "\n".join(known)):  # an accent may be typed in two ways
            text = unicodedata.normalize("NFC", text)
        lines = [line.strip(" \xa0\x1a") for line in text.splitlines()]
        lines = [line for line in lines if line in known or not line.startswith("#")]
        cells = csv.reader((re.sub("[\t;]", ",", line) for line in lines), skipinitialspace=True)
        rows = [[cell.strip() for cell in row] for row in cells if "".join(row).strip()]
    except (UnicodeError, csv.Error):
        raise InputError(f"{file} is not a list of names in UTF-8; save it as that") from None
    whole = [line.strip() for line in lines if line.strip()]
    columns = [*itertools.zip_longest(*rows, fillvalue="")]
    best = max([whole, *columns], key=lambda cells: len(known & {*cells}))
    if best is not whole and len(rows) == 1:
        return [*filter(None, rows[0])], []
    words = (cell for row in rows for cell in row if not _NUMBER.fullmatch(cell))
    if best is not whole and (stray := min((known & {*words}) - {*best}, default="")):
        raise InputError(
            f"{file} names features in several columns, such as {stray!r}; put one on each line"
        )
    names = [*filter(None, best)]
    first = next((at for at, name in enumerate(best) if name in known), 0)
    if best is not whole and (headers := [at for at in range(first) if _heads_numbers(rows, at)]):
        return [*filter(None, best[headers[-1] + 1 :])], []
    if names[1:] and names[0] not in known:
        if not _is_heading(names[0], whole[0], known):
            raise InputError(
                f"{file} names {names[0]!r}, and no feature is called that; if it is a heading, "
                f"remove it or put # before it; {naming.hint(names[0], known)}"
            )
        return names[1:], []
    return names, []


def _heads_numbers(rows: Sequence[Sequence[str]], at: int) -> bool:
    """Whether this row of a table has a word above a column of numbers."""
    return any(
        top[:1].isalpha()
        and top.lower() not in ("na", "nan", "inf", "none", "null")
        and all(map(_NUMBER.fullmatch, below))
        for top, *below in zip(*rows[at:], strict=False)
    )


def _is_heading(name: str, line: str, known: Collection[str]) -> bool:
    """Whether the first line is certainly no name, not even a misspelt or an absent one."""
    # What R and pandas write above a column that has no name.
    if line.endswith('"x"') or (name == "0" and not any(map(str.isdigit, known))):
        return True
    return bool(_TITLE.fullmatch(name)) and not difflib.get_close_matches(name, known, 1, 0.9)


def _known(features: Axes) -> KeysView[str]:
    if features.names is None:
        raise InputError("the features have no names; choose them by a mask or by indices")
    return dict.fromkeys(features.names.tolist()).keys()
