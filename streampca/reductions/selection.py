"""The chosen features of sparse rows, kept in scratch, so that the others are read only once."""

import hashlib
import pickle
from collections.abc import Callable

from streampca.data.data import Data
from streampca.engine.grid import Grid
from streampca.numerics.tiles import Tile
from streampca.reductions.extent import Extent
from streampca.steps.preparation import Preparation
from streampca.types import Span


def is_worth_keeping(extent: Extent) -> bool:
    return extent.is_sparse and 2 * extent.width <= extent.n_features


def through_scratch(
    read: Callable[[Span], Tile], blocks: Grid, samples: Data, preparation: Preparation
) -> Callable[[Span], Tile]:
    """A tile without gaps comes screened already, which changes nothing that the steps give."""
    scratch = samples.kept
    if not (scratch and scratch.is_started and is_worth_keeping(Extent.of(samples, preparation))):
        return read
    steps = (step.option() for step in preparation.steps if step.needs_whole_rows)
    kind = hashlib.sha256(preparation.columns.tobytes()).digest(), *steps

    def read_once(rows: Span) -> Tile:
        block = blocks.around(rows.start)  # tasks may end within one
        tile: Tile
        if (kept := scratch.get((kind, block))) is not None:
            tile = pickle.loads(kept)
        elif (tile := read(block)).gaps() is None:
            preparation.screen(tile)
            scratch.write((kind, block), pickle.dumps(tile, pickle.HIGHEST_PROTOCOL))
        if rows != block:
            tile.keep_rows(rows.shifted(-block.start).slice)
        return tile

    return read_once
