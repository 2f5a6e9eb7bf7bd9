"""Reading samples as tiles: what all passes over the rows have in common."""

import hashlib
import itertools
import pickle
from abc import abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np

from streampca import records
from streampca.data import identity
from streampca.data.arrays import StoredArray
from streampca.data.data import Data
from streampca.data.member import Member
from streampca.data.source import Flattened, Source
from streampca.engine import saving
from streampca.engine.grid import Grid
from streampca.engine.planning import Capacity, Cost, PassPlan, plan_pass
from streampca.engine.reduction import Reduction
from streampca.engine.run import Run
from streampca.errors import InputError
from streampca.numerics.tiles import BadValue, Tile, tile_of
from streampca.reductions.extent import Extent
from streampca.types import FLOAT64, ROWS, UNSCALED, Array, DType, Floats, Matrix, Span

if TYPE_CHECKING:
    from streampca.steps.preparation import Preparation

T = TypeVar("T")
Watch: TypeAlias = Callable[[Span, Matrix, Floats | None], None]
"""Is shown rows as they were read, and their weights."""

_CACHE_LINE = 64
_ONE = Span(0, 1)


@dataclass(frozen=True)
class RowReduction(Reduction[T]):
    """A sum over tiles of whole rows. A subclass gives its `cost`, `chunk` and `merge`."""

    name: str
    samples: Data
    preparation: "Preparation"
    dtype: DType  # of the products

    @abstractmethod
    def cost(self, extent: Extent, capacity: Capacity) -> Cost:
        """The memory and time that it takes, beside reading."""

    @abstractmethod
    def chunk(self, tiles: Iterator[Tile], plan: PassPlan) -> T:
        """The result for one task's tiles, which are not prepared yet."""

    @property
    def needs_all_features(self) -> bool:
        """Whether tiles must keep the features that the preparation leaves out."""
        return False

    def plan(self, capacity: Capacity) -> PassPlan:
        extent = Extent.of(self.samples, self.preparation)
        return plan_pass(self.name, extent.layout(ROWS), self.cost(extent, capacity), capacity)

    def task(self, spans: Iterator[Span], plan: PassPlan) -> T:
        with locating(self.samples), closing(self.tiles(spans, plan)) as tiles:
            return self.chunk(tiles, plan)

    def inputs(self, spans: Iterable[Span]) -> list[StoredArray]:
        samples = self.samples
        used = {index for span in spans for index, _ in samples.source.split(span)}
        own = [array for index in sorted(used) for array in samples.members[index].arrays]
        return [*own, *_arrays_behind(samples.weights)]

    def parts(self) -> list[Span]:
        return [*itertools.starmap(Span, itertools.pairwise(self.samples.source.starts))]

    def identity(self, member: int, label_names: Sequence[str]) -> tuple[Any, ...] | None:
        """For `cache_key`: an input's prepared rows, with these labels. None if it is no file."""
        if (rows := identity.of_rows(self.samples, member, label_names)) is None:
            return None
        return self.name, self._shared_identity, rows

    @cached_property
    def _shared_identity(self) -> str:
        described = records.description_to_tree(self.samples.described)
        # The array's name and the selections differ by input, and `of_rows` has what they do.
        kept = {key: described[key] for key in described.keys() - {"dataset", "selections"}}
        # What the first row lacks, and a pass therefore confirms of every row.
        absent = [getattr(step, "absent", None) for step in self.preparation.steps]
        return saving.digest([sorted(kept.items()), self.preparation.digest, absent])

    def tiles(
        self, spans: Iterable[Span], plan: PassPlan, watch: Watch | None = None
    ) -> Generator[Tile, None, None]:
        """The raw rows, but for those of weight zero. Dense tiles share their memory."""
        samples = self.samples
        with ExitStack() as stack:
            read_block = stack.enter_context(self._blocks(plan, may_be_packed=not watch))
            blocks = plan.blocks.blocks_of(spans)
            if pieces := self._cached_pieces(plan):
                read_block = self._through_cache(read_block, pieces, plan.blocks.longest)
                blocks = pieces.blocks_of(blocks)
            read_weights = samples.weights and stack.enter_context(samples.weights.open())
            covariates = (samples.covariates or {}).items()
            readers = {name: stack.enter_context(column.open()) for name, column in covariates}
            for lines in blocks:
                block = read_block(lines)
                block.per_row |= {n: read(lines, _ONE, None)[:, 0] for n, read in readers.items()}
                if read_weights:
                    block.weights = _checked(samples, lines, read_weights(lines, _ONE, None))
                for rows in lines.split_evenly(plan.tile_lines):
                    tile = block if rows == lines else replace(block)
                    if rows != lines:
                        tile.keep_rows(rows.shifted(-lines.start).slice)
                    if watch:
                        watch(rows, tile.values, tile.weights)
                    if tile.weights is not None and not tile.weights.all():
                        tile.keep_rows(tile.weights > 0)
                    if len(tile.rows):
                        yield tile
                    del tile
                del block  # before the next is read

    @contextmanager
    def _blocks(self, plan: PassPlan, may_be_packed: bool) -> Iterator[Callable[[Span], Tile]]:
        """A reader of blocks as tiles. Packed values may stay so, as centring unpacks them."""
        packed = self.samples.source.packed if may_be_packed else None
        source, scaling = packed or (self.samples.source, UNSCALED)
        columns = np.arange(source.shape[1])
        converts = not source.is_sparse and source.dtype != self.dtype
        room = _aligned(plan.tile_lines * len(columns), self.dtype) if converts else None

        def read_block(rows: Span) -> Tile:
            tile = tile_of(read(rows), self.dtype, np.arange(*rows), columns)
            tile.scaling, tile.room = scaling, room
            return tile

        with block_reader(source, plan) as read:
            yield read_block

    def _cached_pieces(self, plan: PassPlan) -> Grid | None:
        """How the rows are cut in scratch, if they are kept there: as the first pass read them."""
        scratch, extent = self.samples.scratch, Extent.of(self.samples, self.preparation)
        is_cached = scratch.cached_kind == "tiles" and extent.keeps_few_features
        if not is_cached or self.needs_all_features or plan.blocks.longest > plan.tile_lines:
            return None
        pieces: Grid = scratch.grids.setdefault(plan.blocks.length, plan.blocks)
        return pieces

    def _through_cache(
        self, read: Callable[[Span], Tile], pieces: Grid, most_rows: int
    ) -> Callable[[Span], Tile]:
        """Keeps the chosen features of sparse rows in scratch, so that others are read only once.

        A tile without gaps is kept screened, which changes nothing that the steps give.
        """
        preparation, scratch = self.preparation, self.samples.scratch
        steps = (step.option() for step in preparation.steps if step.needs_whole_rows)
        kind = hashlib.sha256(preparation.columns.tobytes()).digest(), *steps

        def read_once(rows: Span) -> Tile:
            block = pieces.around(rows.start)  # tasks may end within one
            tile: Tile
            if (kept := scratch.recall((kind, block))) is not None:
                tile = pickle.loads(kept)
            elif block.size > most_rows:
                return read(rows)
            elif (tile := read(block)).gaps() is None:
                preparation.screen(tile)
                scratch.cache("tiles", (kind, block), pickle.dumps(tile, pickle.HIGHEST_PROTOCOL))
            if rows != block:
                tile.keep_rows(rows.shifted(-block.start).slice)
            return tile

        return read_once


def _arrays_behind(item: object) -> Iterator[StoredArray]:
    """The stored arrays that a source is a view of, through any number of other views."""
    if isinstance(item, StoredArray):
        yield item
    elif isinstance(item, Source | list):
        for part in vars(item).values() if isinstance(item, Source) else item:
            yield from _arrays_behind(part)


@contextmanager
def block_reader(
    source: Source, plan: PassPlan, axis: int = ROWS
) -> Iterator[Callable[[Span], Matrix]]:
    """A reader of whole rows, or whole columns. Dense blocks all lie in one reused buffer."""
    across = Span(0, source.shape[1 - axis])
    buffer = None if source.is_sparse else _aligned(plan.blocks.longest * across.size, source.dtype)

    def read_block(lines: Span) -> Matrix:
        rows, columns = (lines, across) if axis == ROWS else (across, lines)
        size = rows.size * columns.size
        out = None if buffer is None else buffer[:size].reshape(rows.size, columns.size)
        return read(rows, columns, out)

    with source.open() as read:
        yield read_block


@contextmanager
def locating(samples: Data) -> Iterator[None]:
    """Say which file, row and column a bad value is in."""
    try:
        yield
    except BadValue as bad:
        place = f"{samples.describe_row(bad.row)}, column {samples.features.describe(bad.column)}"
        raise InputError(f"{place} {bad.problem}{samples.gap_advice(bad.row)}") from None


def without_absent(
    run: Run, samples: Data, preparation: "Preparation", todo: list[Span]
) -> "Preparation":
    """The preparation, without the features that are gaps in the first row, such as land.

    Under the rules for gaps that allow this, a pass would drop those features or refuse them.
    """
    can_tell = preparation.missing.trusts_first_row and samples.dtype.kind == "f"
    if not can_tell or (row := _first_row(samples, todo)) is None:
        return preparation
    layout, member = samples.source.layout(ROWS), samples.members[samples.source.member_at(row)]
    is_csc = member.source.is_sparse and member.source.layout(ROWS).segments[0].step > 1
    if is_csc and not (preparation.missing.refuses and _has_full_column(member)):
        return preparation  # one row costs a whole pass
    if layout.read_bytes + layout.line_bytes > run.capacity.memory:
        return preparation  # no pass fits either, and its refusal has the full figure
    run.note_reading("first row")
    values, columns = samples.source.read_rows(Span(row, row + 1)), preparation.columns
    first = tile_of(values, FLOAT64, np.array([row]), np.arange(samples.shape[1]))
    present = np.isfinite(first.dense()[0, columns])
    if member.arrays[0].holes and preparation.missing.refuses and not present.any():
        # An array that is yet to be written can be planned; a pass stops at once.
        return preparation
    with locating(samples):
        rule = preparation.missing.given_first_row(row, columns, present)
    return replace(preparation, columns=columns[present], steps=(rule, *preparation.steps[1:]))


def _has_full_column(csc: Member) -> bool:
    """Whether a column stores a value for every row. Only such a one can be all gaps."""
    offsets = Flattened(csc.arrays[-1], (0,))
    counts = np.diff(offsets.read_rows(Span(0, offsets.shape[0]))[:, 0])
    return bool(counts.max(initial=0) >= csc.source.shape[0])


def _first_row(samples: Data, todo: list[Span]) -> int | None:
    for rows in (rows for span in todo for rows in span.split(2**16)):
        if samples.weights is None:
            return rows.start
        if (weights := _checked(samples, rows, samples.weights.read_rows(rows))).any():
            return rows.start + int(np.argmax(weights > 0))
    return None


def _checked(samples: Data, rows: Span, column: Matrix) -> Floats:
    weights: Floats = column[:, 0].astype(FLOAT64)
    if not (valid := np.isfinite(weights) & (weights >= 0)).all():
        row = int(np.argmin(valid))
        raise InputError(
            f"the weight of {samples.describe_row(rows.start + row)} is {weights[row]}; sample "
            "weights must be finite and not negative"
        )
    return weights


def _aligned(size: int, dtype: DType) -> Array:
    """An empty array that starts on a cache line.

    NumPy's start 16 bytes into one, and a read into those can take four times as long on Zen 3.
    """
    spare = np.empty(size * dtype.itemsize + _CACHE_LINE, np.uint8)
    return np.ndarray(size, dtype, spare, -spare.ctypes.data % _CACHE_LINE)
