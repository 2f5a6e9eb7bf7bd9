"""A fit's options, resolved against its data, and the result that solving it gives."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streampca.errors import InputError
from streampca.numerics import spectrum
from streampca.numerics.preparation import GAP, Preparation
from streampca.numerics.projection import Projection
from streampca.numerics.spectrum import Frame, Spectrum
from streampca.numerics.tally import Tally
from streampca.options import Modelling, Preparing
from streampca.passes.rows import bad_value, checked_weights
from streampca.passes.session import Session
from streampca.passes.tallying import Absent
from streampca.storage.matrix.axes import Axes
from streampca.storage.matrix.samples import Samples
from streampca.storage.side_arrays import read_feature_array
from streampca.types import FLOAT64, ROWS, Array, Floats, Indices, Span


@dataclass(frozen=True)
class Goal:
    """The model asked for."""

    options: Modelling
    features: Axes
    weights: Floats | None  # of every input feature
    scale: Floats | None = None  # of every input feature, where it was fixed before clipping

    @classmethod
    def of(cls, options: Modelling, features: Axes, weights: Any) -> "Goal":
        """`weights` is an array, "coslat" or None."""
        if isinstance(weights, str):
            if (latitudes := features.latitudes()) is None or (np.abs(latitudes) > 90).any():
                raise InputError(
                    "coslat needs a latitude coordinate, in degrees, along the feature axes, and "
                    "there is none; give --feature-weights an array instead"
                )
            weights = np.maximum(np.cos(np.radians(latitudes)), 0)
        if weights is not None:
            weights = _one_each(weights, features, "feature weights").astype(FLOAT64)
        return cls(options, features, weights)

    def check(self, n_rows: int, count: float, width: int) -> None:
        """Refuse what this many rows and features cannot give."""
        wanted, ddof = self.options.n_components, self.options.ddof
        if n_rows < 1 or count <= ddof:
            raise InputError(
                f"there are too few samples: {count:,} usable, and variances with ddof={ddof} "
                f"need more than {ddof}"
            )
        if isinstance(wanted, int) and wanted > min(n_rows, width):
            raise InputError(
                f"n_components={wanted} is too large: {n_rows:,} usable samples of {width:,} "
                f"features have at most {min(n_rows, width):,} components"
            )

    def count(self, n_rows: int, width: int) -> int:
        """How many eigenpairs to compute: all, unless their number was given."""
        wanted = self.options.n_components
        return wanted if isinstance(wanted, int) else min(n_rows, width)

    def frame(self, tally: Tally) -> Frame:
        check_tally(tally)
        options, columns = self.options, tally.columns
        self.check(tally.n_rows, tally.moments.count, len(columns))
        scale = None if self.scale is None else self.scale[columns]
        if scale is None and options.standardize:
            scale = spectrum.standard_deviations(tally.moments, options.ddof)
        weights = None if self.weights is None else self.weights[columns]
        if weights is not None and not (valid := np.isfinite(weights) & (weights >= 0)).all():
            at = int(np.argmin(valid))
            raise InputError(
                f"the weight of feature {self.features.describe(int(columns[at]))} is "
                f"{weights[at]}; weights must be finite and not negative"
            )
        return Frame.of(tally.moments, options.center, options.ddof, scale, weights)

    def keep(self, found: Spectrum, frame: Frame) -> Spectrum:
        wanted = self.options.n_components
        return found.finished(spectrum.count_for(wanted, found.variances, frame.total_variance))

    def solve(self, tally: Tally) -> tuple[Frame, Spectrum]:
        """From the whole scatter matrix."""
        frame, count = self.frame(tally), self.count(tally.n_rows, len(tally.columns))
        found = spectrum.solve_moments(tally.moments, frame, self.options.center, count)
        return frame, self.keep(found, frame)

    def variances_within(self, rows: Floats, tally: Tally) -> Floats:
        frame = self.frame(tally)
        return spectrum.variances_within(rows, tally.moments, frame, self.options.center)


def check_tally(tally: Tally) -> None:
    if tally.n_dropped and not tally.n_rows:
        raise InputError("every sample has a gap, so none is left; try --missing mean")
    if tally.n_rows and not tally.columns.size:
        raise InputError("every feature has a gap, so none is left; try --missing mean")
    spectrum.check_range(tally.moments)


@dataclass(frozen=True)
class Problem:
    samples: Samples
    preparation: Preparation
    absent: Absent
    goal: Goal

    @property
    def width(self) -> int:
        return len(self.preparation.columns)

    @property
    def count(self) -> int:
        return self.goal.count(self.samples.shape[0], self.width)

    def settled(self, columns: Indices, **changes: Any) -> "Problem":
        """Once a pass has found the features to keep."""
        preparation = replace(self.preparation, columns=columns, **changes)
        return replace(self, preparation=preparation, absent=Absent(0, np.arange(0)))


@dataclass(frozen=True)
class Solution:
    """A fitted model, as plain numbers."""

    preparation: Preparation
    frame: Frame
    spectrum: Spectrum
    n_samples: int | float
    n_dropped: int
    precision: str

    @classmethod
    def of(
        cls, preparation: Preparation, tally: Tally, frame: Frame, found: Spectrum, precision: str
    ) -> "Solution":
        preparation = replace(preparation, columns=tally.columns)
        return cls(preparation, frame, found, tally.moments.count, tally.n_dropped, precision)

    def projection(self, whiten: bool) -> Projection:
        found, frame = self.spectrum, self.frame
        return Projection(found.components, found.variances, frame.origin, frame.multiplier, whiten)


def selection(samples: Samples, preparing: Preparing) -> Preparation:
    """The preparation as the options give it, before any data are read."""
    size = samples.shape[1]
    columns: Indices = np.arange(size)
    if preparing.features is not None:
        first = samples.members[0].location
        given = read_feature_array(
            preparing.features, samples.features, first, samples.storage_options
        )
        columns = _selected(given, samples.features)
    return Preparation(size, columns, preparing.missing, preparing.normalize_total, preparing.log1p)


def without_absent(
    session: Session, samples: Samples, preparation: Preparation, todo: list[Span]
) -> tuple[Preparation, Absent]:
    """Leave out what the first row lacks: under these rules it is either absent or an error."""
    nothing = Absent(0, np.arange(0))
    can_tell = preparation.missing in ("error", "drop-features") and samples.dtype.kind == "f"
    if not can_tell or (row := _first_row(samples, todo)) is None:
        return preparation, nothing
    layout = samples.source.layout(ROWS)
    if samples.source.is_sparse and any(step > 1 for _, step in layout.segments):
        return preparation, nothing  # one row of CSC costs a whole pass
    if layout.read_bytes + layout.line_bytes > session.capacity.memory:
        return preparation, nothing  # no pass fits either, and its refusal has the full figure
    values = samples.source.read_rows(Span(row, row + 1))
    values = values if isinstance(values, np.ndarray) else values.toarray()
    present = np.isfinite(values[0, preparation.columns])
    absent = Absent(row, preparation.columns[~present])
    if not present.any():
        raise bad_value(samples, "error", row, int(absent.columns[0]), GAP)
    preparation = replace(preparation, columns=preparation.columns[present])
    return preparation, absent if preparation.missing == "error" else nothing


def _first_row(samples: Samples, todo: list[Span]) -> int | None:
    for rows in (rows for span in todo for rows in span.split(2**16)):
        if samples.weights is None:
            return rows.start
        if (weights := checked_weights(samples, rows, samples.weights.read_rows(rows))).any():
            return rows.start + int(np.argmax(weights > 0))
    return None


def _selected(given: Array, features: Axes) -> Indices:
    size = features.size
    # HDF5 and NetCDF have no booleans, so a mask may come as ones among zeros or fill values.
    if given.dtype.kind == "f":
        given = np.nan_to_num(given)
    if given.dtype.kind == "b" or (given.size == size > 2 and np.isin(given, (0, 1)).all()):
        columns = np.flatnonzero(_one_each(given, features, "entries in the feature mask"))
    elif given.size and (given.dtype.kind not in "iu" or given.min() < 0 or given.max() >= size):
        raise InputError(f"features must be a boolean mask, or indices from 0 to {size - 1}")
    elif len(columns := np.unique(given).astype(np.intp)) < given.size:
        raise InputError("the feature indices repeat; name each feature once, or give a mask")
    if not columns.size:
        raise InputError("the selection of features is empty")
    return columns


def _one_each(values: Array, features: Axes, what: str) -> Array:
    fits = values.size == features.size and (
        values.ndim == 1
        or len(features.shape) == 1
        or values.squeeze().shape == tuple(n for n in features.shape if n != 1)
    )
    if not fits or values.dtype.kind not in "biuf":
        raise InputError(
            f"the {what} are {values.dtype} of shape {values.shape}; they must be numbers, one for "
            f"each feature, in the shape {features.shape}"
        )
    return values.ravel()
