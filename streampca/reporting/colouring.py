"""A colour for each sample that is drawn, from one of its labels, and the legend for those."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from streampca.data import times
from streampca.data.labels import Label
from streampca.data.picked import Picked
from streampca.types import Indices

GREY = "#c5cbd3"
_MOST_GROUPS, _MOST_WHOLE_NUMBERS, _STOPS = 18, 12, 5


@dataclass(frozen=True)
class Colouring:
    """Groups get a colour each, and numbers a scale."""

    name: str
    colours: list[str]  # for each sample
    legend: list[tuple[str, str]]  # colours, and what they stand for

    @classmethod
    def of(cls, name: str, label: Label, rows: Indices) -> "Colouring":
        from matplotlib import colormaps
        from matplotlib.colors import to_hex

        drawn = label.picked({label.dims[0]: Picked.at(label.shape[0], [rows])})
        _, *pieces = zip(*drawn.in_pieces(), strict=True)
        values, gaps = (np.concatenate(parts)[np.argsort(np.argsort(rows))] for parts in pieces)
        known, kind = values[~gaps], values.dtype.kind
        is_few = kind != "f" and len(set(known.tolist())) <= _MOST_WHOLE_NUMBERS
        if kind in "iuf" and known.size and not is_few:
            low, high = np.quantile(known, [0.01, 0.99], method="nearest").astype(float)
            scale, shares = colormaps["viridis"], (values.astype(float) - low) / (high - low or 1)
            colours = [to_hex(colour) for colour in scale(shares)]
            stops = {share: low + share * (high - low) for share in np.linspace(0, 1, _STOPS)}
            legend = [(to_hex(scale(share)), _text(at, label)) for share, at in stops.items()]
        else:
            common = [value for value, _ in Counter(known.tolist()).most_common(_MOST_GROUPS)]
            palette = [to_hex(colormaps["tab20"](i)) for i in (*range(0, 20, 2), *range(1, 20, 2))]
            palette = [colour for colour in palette if colour[1:3] != colour[5:7]]  # no greys
            own = dict(zip(sorted(common), palette, strict=False))
            colours = [own.get(value, GREY) for value in values.tolist()]
            legend = [(colour, _text(value, label)) for value, colour in own.items()]
        colours = [GREY if gap else colour for colour, gap in zip(colours, gaps, strict=True)]
        return cls(name, colours, legend + [(GREY, "other, or none")] * (GREY in colours))


def _text(value: object, label: Label) -> str:
    if label.is_time:
        return times.described(value, label.attrs)
    return f"{value:.4g}" if isinstance(value, float) else str(value)
