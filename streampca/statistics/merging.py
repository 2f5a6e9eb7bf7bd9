"""Joining statistics: their features, their ledgers and tapes, and then their moments."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import TypeAlias

import numpy as np

from streampca.data import matching
from streampca.data.axes import Axes
from streampca.data.description import compare
from streampca.errors import InputError
from streampca.numerics import tally as tallies
from streampca.numerics.sketch import Kind, Sums
from streampca.numerics.tally import Tally
from streampca.statistics import echoes, record
from streampca.statistics.ledger import Entry, Ledger, Part
from streampca.statistics.record import Record
from streampca.statistics.tape import Tape, spliced
from streampca.types import union

_REMEDY = "leave one out or, if they are different samples, merge with --repeats count"

Named: TypeAlias = tuple[str, Record]


def merged(
    parts: Sequence[Named],
    consume: bool = False,
    repeats: str = "refuse",
    accepted: Collection[str] = (),
) -> Record:
    """Check that they can be joined, then add them up, with two matrices in memory at a time.

    With `consume`, the parts may be overwritten.
    """
    parts = aligned(parts)
    owner, model = _best_labelled(parts)
    filled = [(name, held) for name, held in parts if not held.tally.is_blank]
    for name, held in parts:
        check_alike(owner, model, name, held, accepted)
        model = replace(model, schema=model.schema.joined(held.schema))
    for part in filled:
        _check_gaps(*filled[0], *part)
    ledger = _combined([(name, held.ledger) for name, held in parts], repeats == "count")
    tape, notices = _spliced(parts, repeats)

    total = Tally.empty(diagonal=False)
    for _, held in filled:
        total = tallies.merge(
            total, record.spare_tally(held, consume), held.preparation.missing.join
        )
    every = [held for _, held in parts]
    return Record(
        total,
        model.preparation,
        model.schema,
        ledger,
        min(held.precision for held in every),
        tuple(dict.fromkeys([*(notice for held in every for notice in held.notices), *notices])),
        tape=tape,
    )


def aligned(parts: Sequence[Named]) -> list[Named]:
    """Those with the same features in another order get that of the first."""
    schema = _best_labelled(parts)[1].schema
    return [(name, _in_order_of(schema.features, held)) for name, held in parts]


def _best_labelled(parts: Sequence[Named]) -> Named:
    return max(parts, key=lambda part: len(part[1].schema.features.coords))


def _in_order_of(features: Axes, held: Record) -> Record:
    own = held.schema.features
    found = matching.lookup(features, own) if own.difference(features) else None
    if found is None or own.size != features.size or (found < 0).any():
        return held
    columns, wanted = found[held.tally.columns], np.sort(found[held.preparation.columns])
    return replace(
        held,
        tally=replace(held.tally, columns=np.sort(columns)),
        preparation=replace(held.preparation, columns=wanted),
        schema=replace(held.schema, features=features),
        order=np.argsort(columns),
    )


def _spliced(parts: Sequence[Named], repeats: str) -> tuple[Tape, list[str]]:
    """Refuses rows that two of them count, unless one job over all the inputs would count both."""
    n_rows = sum(held.ledger.n_rows for _, held in parts)
    tapes = [record.tape_of(held).thinned(n_rows) for _, held in parts]
    tape, sides = spliced(tapes), np.repeat(range(len(tapes)), [len(t.runs) for t in tapes])
    noted = []
    for echo in echoes.find(tape, sides) if len(set(sides)) > 1 else ():
        later, earlier = tape.runs[echo.run], tape.runs[echo.origin]
        is_one_job = later.split and later.split == earlier.split
        if echo.is_evidence(tape) and repeats == "refuse" and not is_one_job:
            raise InputError(
                f"{parts[sides[echo.origin]][0]} and {parts[sides[echo.run]][0]} seem to share "
                f"rows, which would be counted twice: {echo.describe(tape)}; {_REMEDY}"
            )
        noted += [echo] * (echo.is_notable and not (is_one_job and later.path == earlier.path))
    unchecked = [
        f"the features of {name} were in another order and its samples have no labels, so its rows "
        "cannot be compared with others; any that come again count twice"
        for (name, held), own in zip(parts, tapes, strict=True)
        if held.order is not None and (own.labels == Kind.ROW).any()
    ]
    return tape.thinned(), unchecked[:1] + echoes.notices_on(tape, noted)


def check_alike(
    first_name: str, first: Record, name: str, other: Record, accepted: Collection[str]
) -> None:
    compare(other.schema, first.schema, (name, first_name), accepted)
    problem = other.schema.features.difference(first.schema.features)
    if problem := problem or other.preparation.difference(first.preparation):
        raise InputError(f"{name} cannot be joined with {first_name}: it has {problem}")


def _check_gaps(first_name: str, first: Record, name: str, other: Record) -> None:
    differing = np.setxor1d(first.tally.columns, other.tally.columns)
    if first.preparation.missing.refuses and differing.size:
        raise InputError(
            f"feature {first.schema.features.describe(int(differing[0]))} is missing in one of "
            f"{first_name} and {name} but not in the other; accumulate both with --missing "
            "drop-features or drop-samples"
        )


def _combined(ledgers: Sequence[tuple[str, Ledger]], allow_copies: bool = False) -> Ledger:
    """Join named ledgers, refusing a part or rows of a file that two of them count."""
    parts: dict[Part, str] = {}
    slots: dict[str, tuple[str, Entry]] = {}
    files: dict[str, list[_File]] = defaultdict(list)  # by first row
    for name, ledger in ledgers:
        for part in ledger.parts:
            if part in parts:
                raise InputError(
                    f"{parts[part]} and {name} both hold part {part}, whose rows would be counted "
                    "twice; leave one out"
                )
            parts[part] = name
        # All are looked up before any is added, as one ledger may count a file and its copy.
        homes = []
        for entry in ledger.entries:
            earlier, other = slots.setdefault(entry.slot, (name, entry))
            if entry.slot and entry.content != other.content:
                raise InputError(
                    f"{entry.path} changed between {earlier} and {name}; accumulate all the parts "
                    "again"
                )
            known = [file for file in files[entry.content.marks[0]] if file.matches(entry)]
            if allow_copies:
                known = [file for file in known if file.matches(entry, surely=True)]
            for file in known:
                file.refuse_overlap(name, entry)
            homes.append(known[0] if known else None)
        for home, entry in zip(homes, ledger.entries, strict=True):
            if home is None:
                files[entry.content.marks[0]].append(home := _File())
            home.mentions.append((name, entry))

    entries = (file.joined() for alike in files.values() for file in alike)
    return Ledger(tuple(sorted(entries, key=lambda entry: entry.place)), tuple(parts))


@dataclass
class _File:
    """What the ledgers, by name, say about one file."""

    mentions: list[tuple[str, Entry]] = field(default_factory=list)

    def matches(self, entry: Entry, surely: bool = False) -> bool:
        others = (other for _, other in self.mentions if entry.is_same_file(other))
        return any(not surely or entry.is_surely(other) for other in others)

    def refuse_overlap(self, name: str, entry: Entry) -> None:
        for earlier, other in self.mentions:
            for a, b in itertools.product(entry.counted, other.counted):
                if (rows := a.overlap(b)).size:
                    copy = "" if entry.path == other.path else f" (and its copy {entry.path})"
                    remedy = "leave one out" if entry.is_surely(other) else _REMEDY
                    raise InputError(
                        f"{earlier} and {name} both count rows {rows.start:,} to "
                        f"{rows.stop - 1:,} of {other.path}{copy}, which would be counted twice; "
                        f"{remedy}"
                    )

    def joined(self) -> Entry:
        entries = [entry for _, entry in self.mentions]
        counted = union(span for entry in entries for span in entry.counted)
        longest = replace(max(entries, key=lambda e: e.content.n_rows), counted=tuple(counted))
        shares = [entry.seen for entry in entries if entry.seen]
        if len(shares) < len(entries):
            return replace(longest, seen=None)
        clearest = min(shares, key=lambda seen: (seen.anchor_row is None, seen.is_plain))
        stamp = clearest.stamp if len({seen.stamp for seen in shares}) == 1 else ""
        sums = reduce(Sums.plus, (seen.sums for seen in shares))
        return replace(longest, seen=clearest._replace(stamp=stamp, sums=sums))
