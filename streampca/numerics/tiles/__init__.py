"""Tiles: the pieces of a matrix that are prepared and multiplied, dense or sparse."""

import numpy as np

from streampca.numerics.tiles.dense import Dense
from streampca.numerics.tiles.sparse import Sparse
from streampca.numerics.tiles.tile import BadValue, Tile
from streampca.types import DType, Indices, Matrix

__all__ = ["BadValue", "Dense", "Sparse", "Tile", "tile_of"]


def tile_of(values: Matrix, precision: DType, rows: Indices, columns: Indices) -> Tile:
    """Sparse values are always float64."""
    if isinstance(values, np.ndarray):
        return Dense(values, rows, columns, precision=precision)
    return Sparse(values, rows, columns)
