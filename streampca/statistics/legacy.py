"""Ledgers that have no tape know their files only by fingerprints. An update adopts those rows."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from streampca.data.data import Member
from streampca.statistics.fingerprint import Fingerprint, mark_of
from streampca.statistics.ledger import Entry
from streampca.types import Span


class Recognised(NamedTuple):
    """By the number of each input."""

    sizes: dict[int, int]  # how many of its first rows are counted
    like: dict[int, Entry]  # a counted file that it begins like, and differs from
    claimed: set[Entry]


_KINDS_OF_KIN: list[Callable[[Entry, Entry], bool]] = [
    lambda old, new: old.place == new.place,
    lambda old, new: old.name == new.name,  # moved
    lambda old, new: old.content.is_akin(new.content),  # renamed
]


def recognise(entries: Sequence[Entry], members: Mapping[int, Member]) -> Recognised:
    found, unclaimed = Recognised({}, {}, set()), defaultdict[str, list[Entry]](list)
    for entry in (entry for entry in entries if not entry.seen):
        unclaimed[entry.content.marks[0]].append(entry)
    if not unclaimed:
        return found

    def claim(index: int, candidates: list[Entry]) -> bool:
        """The first whose rows come next in this input."""
        source, start = members[index].source, found.sizes.get(index, 0)
        for old in candidates:
            rows = Span(0, old.content.n_rows).shifted(start)
            if rows.stop <= source.shape[0] and Fingerprint.of(source, rows) == old.content:
                found.sizes[index] = rows.stop
                found.claimed.add(old)
                unclaimed[old.content.marks[0]].remove(old)
                return True
        return False

    inputs = {
        i: Entry(m.label, m.dataset, Fingerprint.of(m.source), ()) for i, m in members.items()
    }
    for related in _KINDS_OF_KIN:
        for index, new in inputs.items():
            if index not in found.sizes:
                claim(index, [old for old in unclaimed[new.content.marks[0]] if related(old, new)])
    for index, new in inputs.items():
        if index not in found.sizes:
            alike = (e for e in unclaimed[new.content.marks[0]] if e.content.is_akin(new.content))
            if old := next(alike, None):
                found.like[index] = old
        while 0 < found.sizes.get(index, 0) < new.content.n_rows:  # files joined into one
            candidates = unclaimed[mark_of(members[index].source, found.sizes[index])]
            if not claim(index, [old for old in candidates if old.content.is_akin(old.content)]):
                break
    return found


def notices_on(unclaimed: Sequence[Entry]) -> list[str]:
    return [
        f"{len(unclaimed):,} files that an earlier release counted, such as {entry.path}, are not "
        "among the inputs; should their rows come again cut otherwise, they would count twice"
        for entry in unclaimed[:1]
    ]
