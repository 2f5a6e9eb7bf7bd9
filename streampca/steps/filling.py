"""Last steps that replace the stand-ins for gaps with something better, once a model is known."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from streampca.numerics.projection import Projection
from streampca.numerics.tiles import Tile
from streampca.steps.step import Step
from streampca.types import Floats, Indices, Mask, Span

_PIECE_VALUES = 2**19
_FAINTEST = 0.1  # a direction that shows less than this share of the noise is not solved for fully


class AtMean(Step):
    """Moves the stand-ins for gaps to `setting`, the mean of each input feature once prepared."""

    keeps_sparsity = keeps_units = is_reversible = True

    def apply(self, tile: Tile) -> None:
        if (gaps := tile.gap_places()) is not None:
            np.copyto(tile.stored, tile.by_column(self.setting[tile.columns]), where=gaps)

    def undo(self, rows: Floats, tile: Tile) -> Floats:
        return rows


@dataclass(frozen=True)
class FromComponents(Step):
    """Fills a row's gaps from the components, scored by least squares on the features it has.

    `setting` is the variance of the noise in a feature. While a fit iterates it `shrinks` the
    scores as that noise calls for, or the weakest components would chase the gaps.
    """

    projection: Projection
    columns: Indices  # the features that the projection is over
    shrinks: bool = False

    keeps_units = needs_whole_rows = is_reversible = True

    def to_tree(self) -> dict[str, Any]:
        """It is never stored, but must tell one iteration's cached sums from another's."""
        return {"filling": self._loadings, "filling_mean": self.projection.origin.value}

    def apply(self, tile: Tile) -> None:
        gaps, multiplier = tile.gap_places(), self.projection.multiplier
        if "filling" not in tile.per_row:
            tile.per_row["filling"] = self._scores(tile.stored, gaps)
        if gaps is not None:
            own = np.searchsorted(self.columns, tile.columns)
            rows = tile.per_row["filling"] @ self._loadings[:, own]
            rows /= np.where(multiplier[own] > 0, multiplier[own], np.inf)
            np.copyto(tile.stored, rows + self.projection.origin.value[own], where=gaps)

    def undo(self, rows: Floats, tile: Tile) -> Floats:
        return rows

    @cached_property
    def _loadings(self) -> Floats:
        """The components times their standard deviations."""
        loadings: Floats = self.projection.components * np.sqrt(self.projection.variances)[:, None]
        return loadings

    def _scores(self, values: Floats, gaps: Mask | None) -> Floats:
        """The scores of the rows that have gaps, in standard deviations; zero for the others."""
        loadings, noise = self._loadings, self.setting
        scores = np.zeros((len(values), len(loadings)))
        if gaps is None:
            return scores
        gappy = np.flatnonzero(gaps.any(axis=1))
        for some in Span(0, len(gappy)).split(max(1, _PIECE_VALUES // loadings.size)):
            rows = gappy[some.slice]
            seen = loadings * ~gaps[rows, None, :]
            centred = (values[rows] - self.projection.origin.value) * self.projection.multiplier
            shown, directions = np.linalg.eigh(seen @ loadings.T)
            shown = shown + noise if self.shrinks else np.maximum(shown, _FAINTEST * noise)
            along = directions.mT @ (seen @ centred[:, :, None]) / shown[:, :, None]
            scores[rows] = (directions @ along)[:, :, 0]
        return scores
