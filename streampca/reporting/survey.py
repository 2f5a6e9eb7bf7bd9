"""What the report says about scores, gathered block by block in bounded memory."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from streampca.model import Model
from streampca.reporting.colouring import EXAMPLES, Colouring
from streampca.reporting.score_file import ScoreFile
from streampca.reporting.views import MOST_PANELS, Binned, View, view_of
from streampca.types import Array, Floats, Indices, Mask

_LEADING, _LISTED = 3, 10
_RANDOM_POINTS = 20_000
_REGIONS = 12  # on each side of zero, for each leading component
_ROUNDING = 1e-6  # so that the sample that set a limit does not pass it, once it is written as text


class Largest:
    """The items with the largest keys so far, descending. A key must be finite and above zero."""

    def __init__(self, most: int, width: int = 1) -> None:
        self._most, self.count = most, 0  # of all that had such a key
        self.keys: Floats = np.empty(0)
        self.items: Array = np.empty((0, width))

    def offer(self, keys: Floats, items: Array) -> None:
        wanted = np.isfinite(keys) & (keys > 0)
        self.count += int(wanted.sum())
        if len(self.keys) == self._most:
            wanted &= keys > self.keys[-1]
        keys = np.concatenate([self.keys, keys[wanted]])
        order = np.argsort(-keys, kind="stable")[: self._most]
        self.keys, self.items = keys[order], np.concatenate([self.items, items[wanted]])[order]


@dataclass(frozen=True)
class Cloud:
    """The samples that are drawn as points, in the order in which they are drawn."""

    rows: Indices
    scores: Floats  # the leading ones
    is_lone: Mask  # few others are near, or in its group


class _Thinning:
    """Keeps a random sample, and the first few of each region and group, so that none is lost."""

    def __init__(self, model: Model, wanted: Indices) -> None:
        variances = model.explained_variance[:_LEADING]
        self._scale = np.sqrt(np.where((variances > 0) & (not model.whiten), variances, 1.0))
        self._wanted, self._random = wanted, np.random.default_rng(0)
        self._sample = Largest(_RANDOM_POINTS, len(variances) + 1)
        self._firsts = np.empty((0, len(variances) + 1))
        self._counts = np.zeros((2 * _REGIONS + 1) ** len(variances), np.int64)

    def add(self, rows: Indices, scores: Floats) -> None:
        items = np.column_stack([rows, scores[:, :_LEADING]])
        # The rows with the largest random keys are a uniform sample.
        self._sample.offer(1 - self._random.random(len(rows)), items)
        regions, is_first = self._regions(items), np.isin(rows, self._wanted)
        rest = np.flatnonzero(self._counts[regions] < EXAMPLES)
        rest = rest[np.argsort(regions[rest], kind="stable")]
        earlier = np.arange(len(rest)) - np.searchsorted(regions[rest], regions[rest])
        is_first[rest[earlier + self._counts[regions[rest]] < EXAMPLES]] = True
        self._firsts = np.concatenate([self._firsts, items[is_first]])
        self._counts += np.bincount(regions, minlength=len(self._counts))

    def _regions(self, items: Floats) -> Indices:
        """They are half a standard deviation wide near the mean, and grow with the distance."""
        steps = np.clip(np.rint(2 * np.arcsinh(items[:, 1:] / self._scale)), -_REGIONS, _REGIONS)
        places = (2 * _REGIONS + 1) ** np.arange(len(self._scale))
        return np.asarray((steps + _REGIONS) @ places, np.intp)

    def cloud(self) -> Cloud:
        is_new = ~np.isin(self._sample.items[:, 0], self._firsts[:, 0])
        items = np.concatenate([self._sample.items[is_new], self._firsts])
        rows = items[:, 0].astype(np.intp)
        is_lone = (self._counts[self._regions(items)] <= EXAMPLES) | np.isin(rows, self._wanted)
        return Cloud(rows, items[:, 1:], is_lone)


@dataclass(frozen=True)
class Survey:
    """All that the page shows of the scores."""

    file: ScoreFile
    n_samples: int  # that have scores
    explained: float | None  # the share of their variance, if they have q
    cloud: Cloud
    colouring: Colouring | None
    view: View  # of the sample axes
    binned: Mapping[int | str, Binned]  # in that view: the leading scores, t2, q and cluster
    limits: Mapping[str, float]  # of t2 and q, where the model has one and the scores have values
    outliers: Mapping[str, Largest]  # the rows past each limit
    cluster_sizes: Indices  # of the first clusters, if the scores have any
    centres: Floats  # their mean scores


def gather(file: ScoreFile, model: Model) -> Survey:
    projection, view = model.projection, view_of(file.axes, maps_points=False)
    colouring = file.colour and Colouring.of(*file.colour, file.is_coloured_by_cluster)
    thinning = _Thinning(model, colouring.examples if colouring else np.arange(0))
    known = {"t2": model.t2_limit, "q": model.q_limit if "q" in file.arrays else None}
    limits = {name: limit for name, limit in known.items() if limit is not None}
    outliers = {name: Largest(_LISTED) for name in limits}
    leading = range(min(MOST_PANELS, int(np.count_nonzero(model.explained_variance))))
    names: list[int | str] = [*leading, *limits]
    if file.is_coloured_by_cluster:
        names.append("cluster")
    binned = {name: Binned(view.n_cells) for name in names}
    count, explained, residual = 0, 0.0, 0.0
    sizes, sums = np.zeros(MOST_PANELS, np.intp), np.zeros((MOST_PANELS, model.n_components))

    for span, scores, arrays in file.blocks():
        if "t2" not in arrays:
            arrays["t2"] = projection.hotelling(scores)
        cells = view.cells(span)
        for name, own in binned.items():
            own.add(cells, arrays[name] if isinstance(name, str) else scores[:, name])
        kept = np.flatnonzero(np.isfinite(scores).all(axis=1))
        rows, scores = span.start + kept, scores[kept]
        arrays = {name: values[kept] for name, values in arrays.items()}
        count += len(rows)
        thinning.add(rows, scores)
        for name, limit in limits.items():
            is_over = arrays[name] > limit * (1 + _ROUNDING)
            outliers[name].offer(arrays[name][is_over], rows[is_over, None])
        if "q" in arrays:
            explained += projection.explained(scores).sum()
            residual += arrays["q"].sum()
        if "cluster" in arrays:
            is_member = arrays["cluster"] == np.arange(MOST_PANELS)[:, None]
            sizes += is_member.sum(axis=1)
            sums += is_member @ scores

    share = explained / (explained + residual) if explained + residual else None
    clusters = sizes, sums / np.maximum(sizes, 1)[:, None]
    cloud = thinning.cloud()
    return Survey(file, count, share, cloud, colouring, view, binned, limits, outliers, *clusters)
