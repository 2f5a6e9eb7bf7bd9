"""Finding the labels that repeat, among more than fit in memory."""

import tempfile
from collections.abc import Iterator

import numpy as np

from streampca.data.labels import Label
from streampca.types import Array, Indices, Mask, ceil_div

_HELD = 2**17  # hashes at a time
_ENTRY = np.dtype([("hash", "u8"), ("position", "i8")])


def equal_pairs(label: Label) -> Iterator[tuple[Indices, Indices]]:
    """In batches: the positions whose value came before, and where each came last.

    The label has one axis. Text is compared by a hash of 64 bits.
    """
    if not label.is_text and _is_rising(label):
        return
    # Sorted runs go to a file. Then each range of hashes is gathered from all runs, and compared.
    shares = ceil_div(label.shape[0], _HELD)
    edges = np.array([share * 2**64 // shares for share in range(shares)], np.uint64)
    with tempfile.SpooledTemporaryFile(4 * _HELD * _ENTRY.itemsize) as file:
        cuts = []
        for run in map(_sorted, _runs(label)):
            pairs, is_same = _pairs(run)
            yield pairs
            # Other runs need only the first and the last place of each value.
            run = run[~(np.append(is_same, False) & np.append(False, is_same))[: len(run)]]
            starts = np.append(np.searchsorted(run["hash"], edges), len(run))
            cuts.append(file.tell() + starts * _ENTRY.itemsize)
            file.write(run.tobytes())
        for share in range(shares if len(cuts) > 1 else 0):
            parts = []
            for cut in cuts:
                file.seek(cut[share])
                parts.append(np.frombuffer(file.read(cut[share + 1] - cut[share]), _ENTRY))
            ends = np.sort([part["position"].max(initial=-1) for part in parts])
            (later, earlier), _ = _pairs(_sorted(np.concatenate(parts)))
            is_across = np.searchsorted(ends, later) != np.searchsorted(ends, earlier)
            yield later[is_across], earlier[is_across]


def _sorted(entries: Array) -> Array:
    return entries[np.argsort(entries["hash"], kind="stable")]


def _pairs(entries: Array) -> tuple[tuple[Indices, Indices], Mask]:
    """The positions of equal neighbours, and whether each entry equals the next."""
    is_same = entries["hash"][1:] == entries["hash"][:-1]
    return (entries["position"][1:][is_same], entries["position"][:-1][is_same]), is_same


def _is_rising(label: Label) -> bool:
    last = np.empty(0, label.dtype)
    for box in label.pieces():
        values = np.append(last, label.filled(box))
        if not (values[1:] > values[:-1]).all():
            return False
        last = values[-1:]
    return True


def _runs(label: Label) -> Iterator[Array]:
    held: list[Array] = []
    for (rows,) in label.pieces():
        entries, values = np.empty(rows.size, _ENTRY), label.filled((rows,))
        entries["hash"], entries["position"] = _hashed(values), np.arange(*rows)
        held.append(entries[(values == values) & (values != "")])  # a gap repeats nothing
        if sum(map(len, held)) >= _HELD or rows.stop == label.shape[0]:
            yield np.concatenate(held)
            held = []


def _hashed(values: Array) -> Array:
    """Different numbers get different hashes."""
    if values.dtype == object:
        bits = np.fromiter(map(hash, values.tolist()), np.int64, len(values))
    elif values.dtype.kind == "f":
        bits = (values.astype(np.float64) + 0.0).view(np.int64)  # adding turns −0 into 0
    else:
        bits = values.astype(np.int64)
    mixed: Array = bits.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return mixed
