"""Finding what repeats, among more keys or labels than fit in memory."""

from collections.abc import Iterable, Iterator

import numpy as np

from streampca.data.labels import Label
from streampca.files.scratch import Scratch
from streampca.options import Path
from streampca.types import Array, Indices, Mask, ceil_div

HELD = 2**18  # keys in memory at a time
_POSITION_BITS = 40


def has_repeats(keys: Iterable[Array], most: int, scratch: Path | None) -> bool:
    """Whether any key comes twice. There are at most `most`, spread evenly over uint64."""
    runs = (np.sort(batch) for batch in _batches(piece[None] for piece in keys))
    shares = (np.sort(share[0]) for share in _shares(runs, most, scratch))
    return any((share[1:] == share[:-1]).any() for share in shares)


def equal_groups(
    keyed: Iterable[tuple[Array, Indices]], most: int, scratch: Path | None
) -> Iterator[tuple[Indices, Indices]]:
    """Given keys with their positions, those whose key comes more than once, in batches.

    A batch is a group number for each, and the positions; sorted by group and then by position.
    """
    pieces = (np.stack([keys, positions.astype(np.uint64)]) for keys, positions in keyed)
    runs = (batch.take(np.argsort(batch[0]), axis=1) for batch in _batches(pieces))
    for share in _shares(runs, most, scratch):
        keys, positions = share.take(np.argsort(share[0]), axis=1)
        is_first = np.append(True, keys[1:] != keys[:-1])
        repeats = ~(is_first & np.append(is_first[1:], True))
        if repeats.any():
            groups = np.cumsum(is_first[repeats]) - 1
            both = np.sort(groups << _POSITION_BITS | positions[repeats].astype(np.int64))
            yield groups, both & (2**_POSITION_BITS - 1)


def _batches(pieces: Iterable[Array]) -> Iterator[Array]:
    """The pieces side by side, until they are about HELD wide."""
    held, size = [], 0
    for piece in pieces:
        held.append(piece)
        size += piece.shape[1]
        if size >= HELD:
            yield np.concatenate(held, axis=1)
            held, size = [], 0
    if size:
        yield np.concatenate(held, axis=1)


def _shares(runs: Iterable[Array], most: int, scratch: Path | None) -> Iterator[Array]:
    """Runs are sorted by their first row. They go to disk, and come back by ranges of keys."""
    count, spool, kept = ceil_div(most, HELD), Scratch(scratch), []
    edges = np.array([share * 2**64 // count for share in range(count)], np.uint64)
    for run in runs:
        kept.append((spool.keep(run), np.append(np.searchsorted(run[0], edges), run.shape[1])))
    for share in range(count if kept else 0):
        yield np.concatenate([np.array(run[:, at[share] : at[share + 1]]) for run, at in kept], 1)


def equal_pairs(label: Label, scratch: Path | None = None) -> Iterator[tuple[Indices, Indices]]:
    """In batches: the positions whose value came before, and where each came last.

    The label has one axis. Text is compared by a hash of 64 bits.
    """
    if not label.is_text and _is_rising(label):
        return
    # Within a batch, a value may repeat any number of times. Across batches, two places of it do.
    spool, ends = Scratch(scratch), []
    for batch in _batches(_hashes(label)):
        keys, positions = batch.take(np.argsort(batch[0], kind="stable"), axis=1)
        positions = positions.astype(np.int64)
        is_same: Mask = keys[1:] == keys[:-1]
        yield positions[1:][is_same], positions[:-1][is_same]
        is_end = ~(np.append(is_same, False) & np.append(False, is_same))
        ends.append((spool.keep(keys[is_end]), spool.keep(positions[is_end]), positions.max()))
    if len(ends) > 1:
        lasts = [last for _, _, last in ends]
        keyed = ((keys[...], positions[...]) for keys, positions, _ in ends)
        for groups, positions in equal_groups(keyed, label.shape[0], scratch):
            is_across = (np.diff(groups) == 0) & (np.diff(np.searchsorted(lasts, positions)) > 0)
            yield positions[1:][is_across], positions[:-1][is_across]


def _is_rising(label: Label) -> bool:
    last = np.empty(0, label.dtype)
    for box in label.pieces():
        values = np.append(last, label.filled(box))
        if not (values[1:] > values[:-1]).all():
            return False
        last = values[-1:]
    return True


def _hashes(label: Label) -> Iterator[Array]:
    """For each piece of a label, an array of two rows: its hashes, and their positions."""
    for (rows,) in label.pieces():
        values = label.filled((rows,))
        both = np.stack([_hashed(values), np.arange(*rows, dtype=np.uint64)])
        yield both[:, (values == values) & (values != "")]  # a gap repeats nothing


def _hashed(values: Array) -> Array:
    """A 64-bit hash of each value. Different numbers never share one."""
    if values.dtype == object:
        bits = np.fromiter(map(hash, values.tolist()), np.int64, len(values))
    elif values.dtype.kind == "f":
        bits = (values.astype(np.float64) + 0.0).view(np.int64)  # adding turns −0 into 0
    else:
        bits = values.astype(np.int64)
    mixed: Array = bits.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return mixed
