"""Evidence that a column of whole numbers names its rows, and does not measure them."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import TypeVar

import numpy as np

from streampca.types import Array

T = TypeVar("T")

_NAME = re.compile(
    r"""(?i)
      (.*[_ .-])? (id|idx|rownum|timestamp|class|label|target|cluster|category|batch|zip(code)?)
    | (.*[_ .-])? (?<!per.) (date|year)
    | (row|sample|subject|patient|case|serial) [_ .-]? (no|nr|number|index|id)
    | index | key | row(name)?s? | [fi]id | unnamed:\ 0 | level_0
    | group | month | day | yyyymm(dd)?
    | id[_ .-].* | (?-i: .*[a-z](I[dD]|Class|Label|Date) | [Nn][or]\.? )
    """,
    re.VERBOSE,
)
_EDGE = 8
_ODDS = 10**4  # against values that rise by chance


def is_named_as_one(name: str) -> bool:
    """Whether it is named like an identifier, a class or a date."""
    return bool(_NAME.fullmatch(name))


def outermost(columns: Sequence[T]) -> list[T]:
    """The first few and the last few, which is where a wide table has its identifiers."""
    return [*columns[:_EDGE], *columns[_EDGE:][-_EDGE:]]


def only_rises(pieces: Iterable[Array]) -> bool:
    """Whether a column never falls, and counts its rows or rises too often for chance."""
    rises, count, last, is_counting = 0, 0, np.empty(0), True
    for piece in pieces:
        values = np.append(last, piece)
        if not ((steps := np.diff(values)) >= 0).all():
            return False
        rises += int(np.count_nonzero(steps))
        count, last = count + len(piece), values[-1:]
        is_counting &= bool((steps == 1).all())
    return (is_counting and count > 4) or math.lgamma(rises + 2) > math.log(_ODDS)
