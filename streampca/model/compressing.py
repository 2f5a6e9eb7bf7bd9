"""From a model to the coding that makes the smallest store, found by trial on a few rows."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from streampca.numerics.coding import Basis, Coder, Lattice
from streampca.numerics.tiles import Tile
from streampca.reductions.writing import Results
from streampca.types import FLOAT32, FLOAT64, Array, Floats, Indices, Span
from streampca.write.archive import coded_bytes, score_groups

if TYPE_CHECKING:
    from streampca.model import Model

TRIAL_VALUES = 2**19
_BANDS = 8
_SCORE_STEPS, _COMPONENT_STEPS = (0.5, 0.7, 1.4, 2.0), (0.5, 0.7, 1.4, 2.0)


@dataclass(frozen=True)
class Maximum:
    """A maximum, which adds up as the sums of a pass do."""

    value: float

    def __add__(self, other: "Maximum") -> "Maximum":
        return Maximum(max(self.value, other.value))


@dataclass(frozen=True)
class Encoder:
    """Codes tiles of raw rows."""

    lattice: Lattice
    basis: Basis
    n_features: int
    columns: Indices

    @cached_property
    def coder(self) -> Coder:
        return self.basis.coder(self.lattice, self.n_features, self.columns, len(self.columns))

    def encode(self, tile: Tile) -> Results:
        tile.keep_columns(self.columns)
        stored = tile.unpacked()
        values = stored.astype(FLOAT64, copy=False)
        along = self.basis.along(self.lattice, values)
        scores = self.basis.scores(self.lattice, along, len(self.columns))
        residuals, exact, errors = self.coder.encode(stored, values, scores)
        relative = errors.ravel() / (self.lattice.bound or 1)  # so that no square overflows
        sums = {
            "max_error": Maximum(float(errors.max(initial=0))),
            "squares": float(relative @ relative),
            "n_values": np.count_nonzero(np.isfinite(values)),
        }
        return Results({"scores": scores, "residuals": residuals, "exact": exact}, sums)


def bands(length: int, size: int) -> list[Span]:
    """About `size` of so many positions, in a few runs that are spread evenly."""
    if size >= length:
        return [Span(0, length)]
    count = min(_BANDS, size)
    starts = (length * band // count for band in range(count))
    return [Span(start, start + size // count) for start in starts]


def basis_of(
    model: "Model | None", found: Indices, lattice: Lattice, rows: Floats, n_rows: int
) -> Basis:
    """A model's mean and components as they lie among the raw values.

    `found` has the model's number for each coded feature, or a negative one, and `rows` are a
    sample of the data.
    """
    if model is None or not lattice.allows_prediction(len(found)):
        return Basis(np.zeros(len(found)), np.empty((0, len(found))), np.empty(0), n_rows)
    kept, multiplier = model.preparation.columns, model.space.multiplier
    at = np.minimum(np.searchsorted(kept, found), len(kept) - 1)
    is_used = (kept[at] == found) & (multiplier[at] > 0)
    mean = np.clip(model.space.origin.value[at], lattice.low, lattice.high)
    mean = np.where(is_used, (mean - lattice.offset) / lattice.step, 0)
    count = min(np.count_nonzero(model.spectrum.variances), int(is_used.sum()))
    directions = model.spectrum.components[:count].take(at, axis=1)
    if not (is_used.all() and len(found) == len(kept) and (multiplier == 1).all()):
        directions *= is_used / np.where(is_used, multiplier[at], 1)
        directions = np.linalg.qr(directions.T)[0].T
    # A score need only be near the best, so float32 will do while it can tell the steps apart.
    dtype = FLOAT32 if lattice.reach(1) < 2**16 else FLOAT64
    basis = Basis(mean, directions.astype(dtype), np.empty(0), n_rows)
    lengths = np.linalg.norm(basis.along(lattice, rows), axis=0) * np.sqrt(n_rows / len(rows))
    return replace(basis, lengths=lengths)


def smallest(
    basis: Basis, lattice: Lattice, rows: Floats, chunk_rows: int, chooses_count: bool
) -> Basis:
    """With the number of components and the steps that code this sample of rows the shortest."""
    width = rows.shape[1]
    if not width:
        return basis
    along = basis.along(lattice, rows)
    some = np.concatenate([np.arange(*band) for band in bands(width, TRIAL_VALUES // len(rows))])
    values = np.ascontiguousarray(rows[:, some])
    narrow = replace(basis, mean=basis.mean[some], directions=basis.directions[:, some])

    def size(trial: Basis) -> float:
        coder, scores = (
            trial.coder(lattice, width, some, width),
            trial.scores(lattice, along, width),
        )
        residuals, exact, _ = coder.encode(values, values, scores)
        of_values = _bytes([residuals]) + exact.itemsize * np.count_nonzero(
            exact[np.isfinite(exact)]
        )
        of_scores = _bytes(score_groups(scores.astype(np.int64), chunk_rows))
        of_components = _bytes(score_groups(coder.components.T, width))
        wider, longer = width / len(some), basis.n_rows / len(rows)
        return float((of_values * wider + of_scores) * longer + of_components * wider)

    counts = _ladder(len(basis.directions)) if chooses_count else [len(basis.directions)]
    best = min(map(narrow.leading, counts), key=size)
    best = min([best, *(replace(best, score_step=step) for step in _SCORE_STEPS)], key=size)
    best = min([best, *(replace(best, component_step=s) for s in _COMPONENT_STEPS)], key=size)
    if chooses_count and (count := len(best.directions)):
        nearby = {
            min(len(basis.directions), round(count * ratio)) for ratio in (0.7, 0.85, 1, 1.2, 1.45)
        }
        steps: Any = {"score_step": best.score_step, "component_step": best.component_step}
        best = min((replace(narrow.leading(each), **steps) for each in sorted(nearby)), key=size)
    chosen = basis.leading(len(best.directions))
    return replace(best, mean=chosen.mean, directions=chosen.directions.copy())


def _ladder(most: int) -> list[int]:
    """0, 1, 2, 4 and so on, up to `most`."""
    return sorted({0, most, *(2**power for power in range(most.bit_length()))})


def _bytes(pieces: Iterable[Array]) -> int:
    return sum(map(coded_bytes, pieces))
