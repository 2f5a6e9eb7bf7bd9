"""A colour for each sample that is drawn, from one of its labels, and the legend for those."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex

from streampca.data.labels import Label
from streampca.reporting import markup
from streampca.reporting.figures import GREY
from streampca.reporting.score_file import shown, values_at
from streampca.types import Indices

EXAMPLES = 5  # samples that are always drawn, of each group and of each region of the plot

_PAIRED = [to_hex(colour) for colour in colormaps["tab20"](np.r_[0:14:2, 16, 18, 1:14:2, 17, 19])]
_PALETTE = _PAIRED + [to_hex(colour) for colour in colormaps["tab20b"](np.arange(20) * 9 % 20)]
_MOST_COUNTED = 10_000  # distinct values, as a label may have one for each sample
_FEW_NUMBERS, _MOST_CODES = 12, 64


@dataclass(frozen=True)
class Colouring:
    """The commonest groups get a colour each. Without groups, numbers get a scale."""

    name: str
    label: Label
    groups: Mapping[Any, str]  # with their colours, in the order of the legend
    counts: Mapping[Any, int]
    examples: Indices  # the first rows of each group

    @classmethod
    def of(cls, name: str, label: Label, is_cluster: bool) -> "Colouring":
        counts, firsts = Counter[Any](), dict[Any, list[int]]()
        may_be_scale = label.dtype.kind in "iuf" and label.categories is None and not is_cluster
        for rows, values, gaps in label.in_pieces():
            if may_be_scale and len(counts) > _MOST_CODES:
                break
            if is_cluster:
                gaps = gaps | (values < 0)
            for value, count in Counter(values[~gaps].tolist()).items():
                if value in counts or len(counts) < _MOST_COUNTED:
                    counts[value] += count
                if len(counts) <= _MOST_CODES and len(firsts.setdefault(value, [])) < EXAMPLES:
                    firsts[value] += [*rows.start + np.flatnonzero(values == value)[:EXAMPLES]]
        common = [value for value, _ in counts.most_common(len(_PALETTE))]
        if may_be_scale and not _are_codes([*counts]):
            common = []
        colours = dict(zip(common, _PALETTE, strict=False))  # the strongest for the commonest
        groups = {value: colours[value] for value in sorted(common, key=_naturally)}
        examples = np.array([row for value in common for row in firsts.get(value, ())], np.intp)
        return cls(name, label, groups, counts, examples)

    def applied(self, rows: Indices) -> tuple[list[str], str]:
        """The colours of these rows, and their legend."""
        values, gaps = values_at(self.label, rows)
        if self.groups or gaps.all():
            colours = [self.groups.get(value, GREY) for value in values.tolist()]
            legend = self.legend()
        else:
            low, high = np.quantile(values[~gaps], [0.01, 0.99], method="nearest").astype(float)
            steps = [to_hex(colour) for colour in colormaps["viridis"](np.linspace(0, 1, 64))]
            shares = np.clip((np.where(gaps, low, values) - low) / (high - low or 1), 0, 1)
            colours = [steps[at] for at in np.rint(63 * shares).astype(int)]
            legend = markup.scale(steps[::9], shown(low, self.label), shown(high, self.label))
        return [GREY if gap else own for own, gap in zip(colours, gaps, strict=True)], legend

    def legend(self) -> str:
        names = markup.names([shown(value, self.label) for value in self.groups])
        entries = [
            (colour, name, self.counts[value])
            for name, (value, colour) in zip(names, self.groups.items(), strict=True)
        ]
        if rest := self.label.shape[0] - sum(count for *_, count in entries):
            is_whole = len(self.counts) == len(self.groups)
            entries.append((GREY, "none" if is_whole else "rarer groups, or none", rest))
        return markup.legend(entries)


def _are_codes(numbers: list[float]) -> bool:
    """Whether distinct numbers stand for groups: they are whole, and few or counted from 0 or 1."""
    if not all(float(number).is_integer() for number in numbers):
        return False
    if len(numbers) <= _FEW_NUMBERS:
        return True
    return -1 <= min(numbers) <= 1 and max(numbers) < min(2 * len(numbers), _MOST_CODES)


def _naturally(value: Any) -> Any:
    """A key that sorts 2 before 10, in text too."""
    if not isinstance(value, str):
        return value
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), value.casefold())
