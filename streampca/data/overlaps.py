"""--repeats: samples that come twice among the inputs of one job.

Finding them reads labels and a few bytes of each file, but no values unless there is a sign.
"""

import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from streampca.data import identity, times
from streampca.data.data import Data
from streampca.data.labels import Label, joined
from streampca.data.member import Member
from streampca.data.picked import Picked
from streampca.data.repeats import equal_pairs
from streampca.errors import InputError
from streampca.files.location import Location
from streampca.options import Path
from streampca.types import Array, Indices, Span

_SAMPLED_BYTES = 4096
_BLOCK_VALUES = 2**19
_COMPARED_ROWS = 64


class _Overlap(NamedTuple):
    """Rows that repeat earlier ones, in batches, and what shows it."""

    evidence: str
    rows: Iterator[Indices]


def without_repeats(samples: Data, repeats: str, scratch: Path | None) -> tuple[Data, list[str]]:
    """The samples to count under this rule, and notices of any that are left out."""
    if repeats == "count":
        return samples, []
    notices = []
    for find in _copies, partial(_shared_labels, scratch=scratch):
        if (overlap := find(samples)) is None:
            continue
        if repeats == "refuse":
            raise InputError(
                f"{overlap.evidence}, so those samples would count twice; --repeats skip takes "
                "each once, and --repeats count takes them for different samples"
            )
        repeated = Picked.at(samples.shape[0], overlap.rows)
        samples = samples.take(~repeated)
        notices.append(f"{overlap.evidence}; {repeated.size:,} samples are left out")
    return samples, notices


def _copies(samples: Data) -> _Overlap | None:
    """Files with the same size and values. Each test is dearer, and rules out most that remain."""
    members = samples.members
    groups = [[at for at, member in enumerate(members) if member.location and member.samples.size]]
    for key in (_size, _some_bytes, _first_time, _middle_row, _all_rows):
        groups = [alike for group in groups for alike in _split(group, samples, key)]
    if not groups:
        return None
    (original, copy, *_), starts = groups[0], samples.source.starts
    spans = (Span(*starts[at : at + 2]) for group in groups for at in group[1:])
    rows = (np.arange(*piece) for span in spans for piece in span.split(_BLOCK_VALUES))
    return _Overlap(f"{members[copy].label} is a copy of {members[original].label}", rows)


def _split(group: list[int], samples: Data, key: Callable[[Member], Hashable]) -> list[list[int]]:
    """The sets of two or more inputs that have one key, other than None."""
    if len(group) < 2:
        return []
    alike = defaultdict(list)
    for at in group:
        alike[key(samples.members[at])].append(at)
    return [each for found, each in alike.items() if len(each) > 1 and found is not None]


def _local_file(member: Member) -> Location | None:
    file = member.location
    return file if file and file.is_local and os.path.isfile(file.url) else None


def _size(member: Member) -> Hashable:
    file = _local_file(member)
    return member.source.shape, os.path.getsize(file.url) if file else 0


def _some_bytes(member: Member) -> Hashable:
    if not (file := _local_file(member)):
        return b""
    with file.reading(), file.open() as opened:
        size = opened.seek(0, os.SEEK_END)
        opened.seek(max(0, size * 3 // 4 - _SAMPLED_BYTES))
        return hash(opened.read(_SAMPLED_BYTES))


def _first_time(member: Member) -> Hashable:
    """The time of its first row, since equal values at other times are other samples."""
    is_time, read = identity.of_samples(member)
    return read(Span(0, 1)).tobytes() if is_time and read else b""


def _middle_row(member: Member) -> Hashable:
    return _row(member, member.source.shape[0] // 2).tobytes()


def _all_rows(member: Member) -> Hashable:
    """A digest of its values. None if they are all alike, as two blank files are no copies."""
    (n_rows, width), digest, values = member.source.shape, hashlib.sha256(), set[bytes]()
    for block in member.source.dense_rows(Span(0, n_rows).split(max(1, _BLOCK_VALUES // width))):
        dense = np.nan_to_num(block)
        digest.update(dense.tobytes())
        if len(values) < 2:
            values |= {dense.min().tobytes(), dense.max().tobytes()}
    return digest.digest() if len(values) > 1 else None


def _row(member: Member, row: int) -> Array:
    (dense,) = member.source.dense_rows([Span(row, row + 1)])
    return np.asarray(np.nan_to_num(dense).astype(np.float32) + np.float32(0))


def _shared_labels(samples: Data, scratch: Path | None) -> _Overlap | None:
    """Times that come twice, or names that two inputs share beyond chance."""
    if (found := _identifying(samples)) is None:
        return None
    label, members, edges = found
    is_time_axis = label.is_time and not members[0].row_names

    def inputs_of(later: Indices, earlier: Indices) -> Indices:
        """For each pair of positions, a number for its pair of inputs."""
        own, theirs = np.searchsorted(edges, [later, earlier], "right") - 1
        return np.asarray(own * len(members) + theirs)

    counts, examples = Counter[int](), dict[int, tuple[int, int]]()
    for later, earlier in equal_pairs(label, scratch):
        pairs, firsts, sizes = np.unique(inputs_of(later, earlier), True, False, True)
        for pair, first, size in zip(pairs.tolist(), firsts, sizes.tolist(), strict=True):
            counts[pair] += size
            examples.setdefault(pair, (int(later[first]), int(earlier[first])))

    def is_repeat(pair: int, may_compare: bool) -> bool:
        own, theirs = divmod(pair, len(members))
        if is_time_axis:
            return True
        if (
            own == theirs
            or {own * len(members) + own, theirs * len(members) + theirs} & counts.keys()
        ):
            return False  # names that repeat within an input tell no samples apart
        if 2 * counts[pair] >= min(members[own].samples.size, members[theirs].samples.size):
            return True
        if not may_compare:
            return False
        later, earlier = examples[pair]
        row = _row(members[own], later - edges[own])
        return bool(row.any()) and np.array_equal(
            row, _row(members[theirs], earlier - edges[theirs])
        )

    ranked = enumerate(pair for pair, _ in counts.most_common())
    doubted = sorted(pair for rank, pair in ranked if is_repeat(pair, rank < _COMPARED_ROWS))
    if not doubted:
        return None

    def rows() -> Iterator[Indices]:
        starts = dict(zip(map(id, samples.members), samples.source.starts, strict=False))
        for later, earlier in equal_pairs(label, scratch):
            later = later[np.isin(inputs_of(later, earlier), doubted)]
            own = np.searchsorted(edges, later, "right") - 1
            for at in np.unique(own):
                inner = np.arange(members[at].samples.size // members[at].samples.shape[0])
                steps = later[own == at] - edges[at]
                yield (starts[id(members[at])] + steps[:, None] * len(inner) + inner).ravel()

    own, theirs = (members[at].label for at in divmod(doubted[0], len(members)))
    position = examples[doubted[0]][0]
    example = times.described(label.filled((Span(position, position + 1),))[0], label.attrs)
    what = f"{counts[doubted[0]]:,} {'times' if label.is_time else 'names'} of {own}"
    where = "come twice in it" if own == theirs else f"are in {theirs} too"
    return _Overlap(f"{what}, such as {example}, {where}", rows())


def _identifying(samples: Data) -> tuple[Label, list[Member], Indices] | None:
    """The label that tells samples apart, over the inputs that have it, and where each begins."""
    found = [(m, own) for m in samples.members if m.samples.size and (own := identity.label_of(m))]
    found = [(member, own) for member, own in found if own.is_text == found[0][1].is_text]
    if not found or (len(found) == 1 and (found[0][1].is_text or found[0][0].row_names)):
        return None
    try:
        labels = joined([{"id": replace(own, dims=("row",))} for _, own in found], "row")
    except InputError:  # times in other calendars are other samples
        return None
    edges = np.cumsum([0, *(own.shape[0] for _, own in found)])
    return (labels["id"], [member for member, _ in found], edges) if labels else None
