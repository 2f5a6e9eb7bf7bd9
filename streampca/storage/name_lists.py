"""Features by name, from a list or from a text file as people save one."""

import csv
import difflib
import io
import itertools
import re
from collections.abc import Collection, KeysView, Sequence

import numpy as np

from streampca.errors import InputError
from streampca.storage.files.location import Location
from streampca.storage.matrix import naming
from streampca.storage.matrix.axes import Axes
from streampca.types import Mask

_TITLE = re.compile(r"(?i)\D*(gene|name|feature|symbol|var|col|index|\bid|_id)\D*|x|0")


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
    """The names, and a notice if a header was passed over. Of several columns, the best is read."""
    with file.reading(), file.open() as opened:
        content = opened.read()
    try:
        text = content.decode("utf-8-sig")
        with_commas = io.StringIO(re.sub("[\t;]", ",", text), newline="")
        rows = [[cell.strip() for cell in row] for row in csv.reader(with_commas)]
    except (UnicodeError, csv.Error):
        raise InputError(f"{file} is not a list of names in UTF-8; save it as that") from None
    known, lines = _known(features), [line.strip() for line in text.splitlines()]
    columns = itertools.zip_longest(*rows, fillvalue="")
    names = [*filter(None, max([lines, *columns], key=lambda cells: len(known & {*cells})))]
    if names[1:] and names[0] not in known and _is_header(names[0], known):
        notice = f"{names[0]!r}, at the top of {file}, is no feature, and was taken for a header"
        return names[1:], [notice]
    return names, []


def _is_header(text: str, known: Collection[str]) -> bool:
    """And not a name with a typing error."""
    return bool(_TITLE.fullmatch(text)) or not difflib.get_close_matches(text, known, 1, 0.7)


def _known(features: Axes) -> KeysView[str]:
    if features.names is None:
        raise InputError("the features have no names; choose them by a mask or by indices")
    return dict.fromkeys(features.names.tolist()).keys()
