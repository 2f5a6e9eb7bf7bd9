"""Joining statistics: their features, their ledgers, and then their moments."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from streampca.data import description, matching
from streampca.data.axes import Axes
from streampca.data.row_digests import RowDigests
from streampca.errors import InputError
from streampca.numerics import tally as tallies
from streampca.numerics.tally import Tally
from streampca.options import Path
from streampca.statistics import record
from streampca.statistics.comparison import compare
from streampca.statistics.findings import Findings, Repeat, State
from streampca.statistics.ledger import Entry, Ledger, Part, unless_ascending
from streampca.statistics.record import Record
from streampca.statistics.undigested import Undigested, without_digests
from streampca.types import Indices, Span

_REMEDY = "leave one out or, if they are different samples, merge with --repeats count"

Named: TypeAlias = tuple[str, Record]


def merged(
    parts: Sequence[Named],
    consume: bool = False,
    repeats: str = "refuse",
    accepted: Collection[str] = (),
    scratch: Path | None = None,
    ledger: Ledger | None = None,
) -> Record:
    """Check that they can be joined, then add them up, with two matrices in memory at a time.

    With `consume`, the parts may be overwritten. A `ledger` stands for theirs, unchecked.
    """
    parts = aligned(parts)
    owner, model = _best_labelled(parts)
    filled = [(name, held) for name, held in parts if not held.tally.is_blank]
    for name, held in parts:
        check_alike(owner, model, name, held, accepted)
        model = replace(model, description=model.description.joined(held.description))
    for part in filled:
        _check_gaps(*filled[0], *part)
    ledger = ledger or _joined_ledger(parts, repeats, scratch)

    total = Tally.empty(diagonal=False)
    for _, held in filled:
        total = tallies.merge(
            total, record.spare_tally(held, consume), held.preparation.missing.join
        )
    every = [held for _, held in parts]
    return Record(
        total,
        model.preparation,
        model.description,
        ledger,
        min(held.precision for held in every),
        tuple(dict.fromkeys(notice for held in every for notice in held.notices)),
    )


def aligned(parts: Sequence[Named]) -> list[Named]:
    """The parts, with any that has the same features in another order put in one order."""
    schema = _best_labelled(parts)[1].description
    return [(name, _in_order_of(schema.features, held)) for name, held in parts]


def _best_labelled(parts: Sequence[Named]) -> Named:
    return max(parts, key=lambda part: len(part[1].description.features.coords))


def _in_order_of(features: Axes, held: Record) -> Record:
    own = held.description.features
    found = matching.lookup(features, own) if own.difference(features) else None
    if found is None or own.size != features.size or (found < 0).any():
        return held
    columns, wanted = found[held.tally.columns], np.sort(found[held.preparation.columns])
    digested = found if held.ledger.order is None else found[held.ledger.order]
    return replace(
        held,
        ledger=replace(held.ledger, order=unless_ascending(digested)),
        tally=replace(held.tally, columns=np.sort(columns)),
        preparation=replace(held.preparation, columns=wanted),
        description=replace(held.description, features=features),
        order=np.argsort(columns),
    )


def check_alike(
    first_name: str, first: Record, name: str, other: Record, accepted: Collection[str]
) -> None:
    description.compare(other.description, first.description, (name, first_name), accepted)
    problem = other.description.features.difference(first.description.features)
    if problem := problem or other.preparation.difference(first.preparation):
        raise InputError(f"{name} cannot be joined with {first_name}: it has {problem}")


def _check_gaps(first_name: str, first: Record, name: str, other: Record) -> None:
    differing = np.setxor1d(first.tally.columns, other.tally.columns)
    if first.preparation.missing.refuses and differing.size:
        feature = first.description.features.describe(int(differing[0]))
        raise InputError(
            f"feature {feature} is missing in one of "
            f"{first_name} and {name} but not in the other; accumulate both with --missing "
            "drop-features or drop-samples"
        )


def _joined_ledger(parts: Sequence[Named], repeats: str, scratch: Path | None) -> Ledger:
    """The ledger of all the parts. Refuses rows that two of them count."""
    if len(parts) == 1:
        return parts[0][1].ledger
    names = [name for name, _ in parts]
    _refuse_same_rows([(name, held.ledger) for name, held in parts])
    order = max((held.ledger for _, held in parts), key=lambda ledger: ledger.n_rows).order
    ledgers = [_comparable(name, held, order, repeats) for name, held in parts]
    every = tuple(part for ledger in ledgers for part in ledger.parts)
    undigested = Undigested.joined([ledger.undigested for ledger in ledgers])
    both = Ledger(order=order, parts=every, undigested=undigested)
    both = both.with_files(file for ledger in ledgers for file in ledger.located())

    def refusal(earlier: int, later: int, evidence: str) -> InputError:
        return InputError(
            f"{names[earlier]} and {names[later]} seem to share rows, which would be counted "
            f"twice: {evidence}; {_REMEDY}"
        )

    sides = [side for side, ledger in enumerate(ledgers) for _ in ledger.files]
    if repeats == "refuse" and (repeat := _first_repeat(both, sides, scratch)):
        raise refusal(sides[repeat.origin], sides[repeat.file], repeat.text)
    if repeats == "refuse" and undigested:
        for a, b in itertools.permutations(range(len(ledgers)), 2):
            if (own := ledgers[a].undigested) and (evidence := own.shared_with(ledgers[b])):
                raise refusal(min(a, b), max(a, b), evidence)
    return _with_whole_files(both)


def _comparable(name: str, held: Record, order: Indices | None, repeats: str) -> Ledger:
    """A record's ledger, without digests if they were taken in another order of the features."""
    ledger = held.ledger
    if not ledger.entries or np.array_equal(ledger.order, order):  # type: ignore[arg-type]
        return ledger
    if held.order is not None and repeats == "refuse":
        raise InputError(
            f"{name} has its features in another order, and its rows cannot be compared with the "
            "others; accumulate it afresh or, if none would be counted twice, merge with "
            "--repeats count"
        )
    return Ledger(parts=ledger.parts, undigested=without_digests(ledger))


def _first_repeat(both: Ledger, sides: list[int], scratch: Path | None) -> Repeat | None:
    """The first rows that repeat those of another side, if any do."""
    if len(set(sides)) < 2:
        return None
    findings, firsts = Findings(both, sides.count(sides[0])), dict[str, int]()
    for file, entry in enumerate(both.files):
        if entry.slot:  # the shares of one file
            findings.owners[file] = firsts.setdefault(entry.slot, file)
    compare(findings, scratch, sides)
    return next(findings.repeats(most=State.COUNTED), None)


def _refuse_same_rows(ledgers: Sequence[tuple[str, Ledger]]) -> None:
    """Stop if two ledgers count one part, or the same rows of the very same file."""
    parts: dict[Part, str] = {}
    seen: dict[object, list[tuple[str, Entry]]] = defaultdict(list)
    for name, ledger in ledgers:
        for part in ledger.parts:
            if part in parts:
                raise InputError(
                    f"{parts[part]} and {name} both hold part {part}, whose rows would be counted "
                    "twice; leave one out"
                )
            parts[part] = name
        keys = [(entry.slot, entry) for entry in ledger.entries if entry.slot]
        keys += [(str((e.place, e.stamp)), e) for e in ledger.entries if e.stamp]
        for key, entry in keys:
            for earlier, other in seen[key]:
                if key == entry.slot and entry.fingerprint != other.fingerprint:
                    raise InputError(
                        f"{entry.path} changed between {earlier} and {name}; accumulate all the "
                        "parts again"
                    )
                if (rows := entry.rows.overlap(other.rows)).size:
                    raise InputError(
                        f"{earlier} and {name} both count rows {rows.start:,} to {rows.stop - 1:,} "
                        f"of {other.path}, which would be counted twice; leave one out"
                    )
        for key, entry in keys:
            seen[key].append((name, entry))


def _with_whole_files(ledger: Ledger) -> Ledger:
    """The ledger, with one entry for the neighbouring shares of a file that parts counted."""
    entries, rows = list[Entry](), list[tuple[RowDigests, Span]]()
    for entry, digests, span in sorted(ledger.located(), key=lambda f: (f[0].slot, f[0].first)):
        rows.append((digests, span))
        last = entries[-1] if entries else None
        if last and entry.slot and (last.slot, last.rows.stop) == (entry.slot, entry.first):
            entries[-1] = last._replace(size=last.size + entry.size)
        else:
            entries.append(entry)
    return replace(ledger, files=tuple(entries), digests=RowDigests.end_to_end(rows))
