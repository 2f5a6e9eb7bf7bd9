"""Matching today's inputs against a ledger, to find the rows that it lacks."""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass

from streampca.errors import InputError
from streampca.statistics.ledger import Entry, Ledger
from streampca.storage.matrix.samples import Samples
from streampca.storage.matrix.source import Source
from streampca.types import Span, union


@dataclass(frozen=True)
class Catchup:
    """What it takes to bring a ledger up to date."""

    ledger: Ledger
    todo: list[Span]
    notices: list[str]


@dataclass(eq=False)
class _Input:
    source: Source
    start: int  # among the rows of all inputs
    now: Entry  # once all its rows are counted
    before: Entry | None = None  # what the ledger has on it

    def holds(self, entry: Entry) -> bool:
        return entry.content.is_start_of(self.source, self.now.content)

    def uncounted(self) -> Iterator[Span]:
        counted = self.before.counted if self.before else ()
        edges = [0, *(edge for span in counted for edge in span), self.now.content.n_rows]
        for gap in zip(edges[::2], edges[1::2], strict=True):
            yield Span(*gap).shifted(self.start)


def catch_up(ledger: Ledger, samples: Samples) -> Catchup:
    if not all(member.location for member in samples.members):
        raise InputError("update needs files as inputs, since arrays cannot be recognised later")
    inputs = [
        _Input(member.source, start, Entry.of(member, Span(0, member.source.shape[0])))
        for member, start in zip(samples.members, samples.source.starts, strict=False)
    ]
    gone = _recognise(inputs, ledger.entries)
    _refuse_rewritten(inputs, gone)
    inputs, notices = _without_copies([file for file in inputs if file.source.shape[0]])
    todo = union(span for file in inputs for span in file.uncounted())
    return Catchup(Ledger((*gone, *(file.now for file in inputs)), ledger.parts), todo, notices)


def _recognise(inputs: list[_Input], entries: Iterable[Entry]) -> list[Entry]:
    """Give each entry to the input that holds its rows. Returns those that none does."""
    kinds_of_kin: list[Callable[[Entry, Entry], bool]] = [
        lambda old, new: old.place == new.place,
        lambda old, new: old.name == new.name,  # moved
        lambda old, new: old.content.is_akin(new.content),  # renamed
    ]
    unclaimed = _grouped(entries, _first_row)
    for related in kinds_of_kin:
        for file in (file for file in inputs if file.before is None):
            candidates = unclaimed[_first_row(file.now)]
            for old in candidates:
                if related(old, file.now) and file.holds(old):
                    file.before = old
                    candidates.remove(old)
                    break
    return [entry for entries in unclaimed.values() for entry in entries]


def _refuse_rewritten(inputs: list[_Input], gone: list[Entry]) -> None:
    """A file seems new, but a counted one is gone from its place, or looked much like it."""
    by_place, by_first_row = _grouped(gone, lambda entry: entry.place), _grouped(gone, _first_row)
    former_folders = defaultdict(set)
    for file in inputs:
        if file.before:
            former_folders[_folder(file.now)].add(_folder(file.before))
    for new in (file.now for file in inputs if file.before is None):
        name, dataset = new.name
        folders = {_folder(new), *former_folders[_folder(new)]}
        if any((posixpath.join(folder, name), dataset) in by_place for folder in folders) or any(
            new.content.is_akin(old.content) for old in by_first_row[_first_row(new)]
        ):
            raise InputError(
                f"rows of {new.path} that are already counted have been rewritten or removed, and "
                "cannot be taken out again; restore the file, or accumulate everything afresh"
            )


def _without_copies(inputs: list[_Input]) -> tuple[list[_Input], list[str]]:
    """Leave out new files whose rows all lie in another input."""
    kept, notices = defaultdict[Hashable, list[_Input]](list), []
    for file in sorted(inputs, key=lambda file: (file.before is None, -file.source.shape[0])):
        alike, new = kept[_first_row(file.now)], file.now
        twins = (other for other in alike if new.content.is_akin(other.now.content))
        if file.before or (twin := next(twins, None)) is None:
            alike.append(file)
        elif twin.holds(new):
            notices.append(f"{new.path} is a copy of {twin.now.path}, and is not counted again")
        else:
            raise InputError(
                f"{new.path} begins with rows of {twin.now.path}, which would be counted twice; "
                "leave one out"
            )
    return [file for alike in kept.values() for file in alike], notices


def _grouped(
    entries: Iterable[Entry], key: Callable[[Entry], Hashable]
) -> defaultdict[Hashable, list[Entry]]:
    groups = defaultdict(list)
    for entry in entries:
        groups[key(entry)].append(entry)
    return groups


def _first_row(entry: Entry) -> Hashable:
    return entry.content.marks[:1]


def _folder(entry: Entry) -> str:
    return posixpath.dirname(entry.path)
