"""Dense tiles."""

from collections.abc import Callable
from dataclasses import replace
from typing import Self

import numpy as np

from streampca.loops import loops
from streampca.numerics import centring
from streampca.numerics.centring import Shifted
from streampca.numerics.design import Design
from streampca.numerics.scatter import Scatter, product
from streampca.numerics.tiles.tile import Tile
from streampca.types import FLOAT64, UNSCALED, Array, DType, Floats, Indices, Matrix


class Dense(Tile):
    """A tile of a NumPy array, which keeps the stored type until it is widened or centred."""

    @property
    def stored(self) -> Array:
        values: Array = self.values
        return values

    def holding(self, stored: Array) -> Self:
        return replace(self, values=stored)

    def widen(self, least: DType) -> None:
        is_held = self.scaling is UNSCALED and np.can_cast(self.values.dtype, least)
        if (out := self._room_for(least if is_held else FLOAT64)) is not self.values:
            loops.unpack(self.values, out, self.scaling)
            self.values, self.scaling = out, UNSCALED

    def dense(self) -> Floats:
        self.widen(self.precision)
        return self.stored

    def by_row(self, vector: Array) -> Array:
        return vector[:, None]

    def by_column(self, vector: Array) -> Array:
        return vector

    def map(self, function: Callable[..., Floats], *per_column: Floats) -> None:
        function(self.values, *per_column, out=self.values)

    def fitted(self, design: Design, coefficients: Floats) -> Floats:
        return np.asarray(design.matrix() @ coefficients)

    def subtract(self, design: Design, coefficients: Floats) -> None:
        self.values -= self.fitted(design, coefficients)

    def centre(self, for_products: bool) -> Shifted:
        if self.scaling is not UNSCALED:
            self.widen(FLOAT64)
        out = self._room_for(self.precision)
        found = centring.centre(self.values, self.weights, out, self.check, for_products)
        self.values, self.check = out, None
        return found

    def centre_on(self, mean: Floats) -> Shifted:
        out = self._room_for(self.precision)
        found = centring.subtract(self.values, mean, out, self.check, self.scaling)
        self.values, self.scaling, self.check = out, UNSCALED, None
        return found

    def row_squares(self) -> Floats:
        return np.asarray(np.einsum("ij,ij->i", self.values, self.values))

    def add_scatter(self, total: Scatter) -> None:
        total.add(self.values)

    def times(self, matrix: Floats) -> Floats:
        return product(self.values, matrix)

    def add_product(self, factors: Floats, total: Floats) -> None:
        loops.add_product(factors.T, self.values, total)

    def _take(self, positions: Indices) -> Matrix:
        return loops.take(self.values, positions)

    def _room_for(self, dtype: DType) -> Floats:
        """Where the values go in this type: where they are, if that will do."""
        values, room = self.stored, self.room
        if values.dtype == dtype and values.flags.c_contiguous:
            return values
        if room is None or room.dtype != dtype or np.may_share_memory(room, values):
            return np.empty(values.shape, dtype)
        return room[: values.size].reshape(values.shape)
