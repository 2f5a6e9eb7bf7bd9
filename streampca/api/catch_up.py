"""Matching today's inputs against a ledger, to find the rows that it lacks."""

import posixpath
from collections import defaultdict
from dataclasses import dataclass

from streampca.api.fingerprint import digest_rows
from streampca.api.ledger import Entry, Ledger
from streampca.errors import InputError
from streampca.storage.samples import Samples
from streampca.types import Span, union


@dataclass(frozen=True)
class Catchup:
    """What it takes to bring a ledger up to date."""

    ledger: Ledger
    todo: list[Span]
    notices: list[str]


def catch_up(ledger: Ledger, samples: Samples) -> Catchup:
    members = {i: member for i, member in enumerate(samples.members) if member.source.shape[0]}
    if not all(member.location for member in samples.members):
        raise InputError("update needs files as inputs, since arrays cannot be recognised later")
    current = {
        i: Entry.of(member, [Span(0, member.source.shape[0])]) for i, member in members.items()
    }
    unclaimed = dict.fromkeys(ledger.entries)
    by_place, by_start = defaultdict(list), defaultdict(list)
    for entry in ledger.entries:
        by_place[entry.place].append(entry)
        by_start[entry.marks[0]].append(entry)

    def still_holds(index: int, old: Entry) -> bool:
        if current[index].n_rows <= old.n_rows:
            return (current[index].n_rows, current[index].digest) == (old.n_rows, old.digest)
        return digest_rows(members[index].source, old.n_rows).digest == old.digest

    # Files at their old place claim their entries first, then moved ones, then renamed ones.
    matched: dict[int, Entry] = {}
    for related in (lambda a, b: a.place == b.place, Entry.has_name_of, Entry.is_unmistakably):
        for index, new in current.items():
            for old in by_start[new.marks[0]] if index not in matched else ():
                if old in unclaimed and related(new, old) and still_holds(index, old):
                    matched[index] = old
                    del unclaimed[old]
                    break

    moves = {
        (posixpath.dirname(current[i].path), posixpath.dirname(e.path)) for i, e in matched.items()
    }
    entries, notices, todo = [current[index] for index in matched], [], []
    for index, new in current.items():
        if index not in matched:
            folder, name = posixpath.split(new.path)
            paths = {new.path, *(f"{old}/{name}" for now, old in moves if now == folder)}
            suspects = [old for path in paths for old in by_place[path, new.dataset]]
            suspects += filter(new.is_unmistakably, by_start[new.marks[0]])
            if any(old in unclaimed for old in suspects):
                raise _rewritten(new)
            if twin := next(filter(new.is_unmistakably, entries), None):
                notices.append(f"{new.path} is a copy of {twin.path}, and is not counted again")
                continue
            entries.append(new)
        counted = matched[index].counted if index in matched else ()
        edges = [0, *(edge for span in counted for edge in span), new.n_rows]
        offset = samples.source.starts[index]
        todo += [Span(*gap).shifted(offset) for gap in zip(edges[::2], edges[1::2], strict=True)]
    for member in samples.members:
        if not member.source.shape[0]:
            for old in filter(unclaimed.__contains__, by_place[member.label, member.dataset]):
                raise _rewritten(old)
    return Catchup(Ledger((*unclaimed, *entries), ledger.parts), union(todo), notices)


def _rewritten(entry: Entry) -> InputError:
    return InputError(
        f"rows of {entry.path} that are already counted have been rewritten or removed, and cannot "
        "be taken out again; restore the file, or accumulate everything afresh"
    )
