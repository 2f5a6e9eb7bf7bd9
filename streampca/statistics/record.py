"""What statistics consist of, how they combine, and their file (see docs/formats.md)."""

import copy
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from streampca.errors import InputError
from streampca.numerics import tally as tallies
from streampca.numerics.centring import Mean
from streampca.numerics.moments import Moments
from streampca.numerics.regression import Crossed
from streampca.numerics.sketch import Kind
from streampca.numerics.tally import Tally
from streampca.prepare.preparation import Preparation
from streampca.schema import Schema
from streampca.statistics import echoes
from streampca.statistics.ledger import REMEDY, Ledger, combine
from streampca.statistics.tape import Tape, spliced
from streampca.storage import records
from streampca.storage.files.location import Location
from streampca.storage.files.output import Output
from streampca.storage.matrix import matching
from streampca.storage.matrix.axes import Axes
from streampca.types import Indices

_NO_TAPE = Tape()
_MOMENTS = "mean_shift", "mean_residual", "scatter", "regressor_scatter", "regressor_products"
_CROSSED = "regressor_"


@dataclass(frozen=True)
class Record:
    """The tally of some rows, with all that is needed to add to it or to solve it."""

    tally: Tally
    preparation: Preparation  # as asked for; gaps may have left the tally fewer features
    schema: Schema
    ledger: Ledger
    precision: str
    notices: tuple[str, ...] = ()
    unread: Location | None = None  # the file that has the moments and the tape, if this does not
    tape: Tape = _NO_TAPE
    selections: tuple[str, ...] = ("",)  # each --select that some of its rows were taken with
    order: Indices | None = None  # of the moments' features, if they are yet to be put in it

    @property
    def kept(self) -> Preparation:
        return replace(self.preparation, columns=self.tally.columns)


Named: TypeAlias = tuple[str, Record]


def merged(parts: Sequence[Named], consume: bool = False, repeats: str = "refuse") -> Record:
    """Check that they can be joined, then add them up, with two matrices in memory at a time.

    With `consume`, the parts may be overwritten.
    """
    parts = aligned(parts)
    best_labelled = _best_labelled(parts)
    filled = [(name, held) for name, held in parts if not held.tally.is_blank]
    for part in parts:
        check_alike(*best_labelled, *part)
    for part in filled:
        _check_gaps(*filled[0], *part)
    ledger = combine([(name, held.ledger) for name, held in parts], repeats == "count")
    tape, notices = _spliced(parts, repeats)

    total = Tally.empty(diagonal=False)
    for _, held in filled:
        total = tallies.merge(total, _spare_tally(held, consume), held.preparation.missing.join)
    every, (_, model) = [held for _, held in parts], best_labelled
    return Record(
        total,
        model.preparation,
        replace(model.schema, dtype=max(held.schema.dtype for held in every)),
        ledger,
        min(held.precision for held in every),
        tuple(dict.fromkeys([*(notice for held in every for notice in held.notices), *notices])),
        tape=tape,
        selections=tuple(sorted({text for held in every for text in held.selections})),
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
    tapes = [tape_of(held).thinned(n_rows) for _, held in parts]
    tape, sides = spliced(tapes), np.repeat(range(len(tapes)), [len(t.runs) for t in tapes])
    noted = []
    for echo in echoes.find(tape, sides) if len(set(sides)) > 1 else ():
        later, earlier = tape.runs[echo.run], tape.runs[echo.origin]
        is_one_job = later.split and later.split == earlier.split
        if echo.is_evidence(tape) and repeats == "refuse" and not is_one_job:
            raise InputError(
                f"{parts[sides[echo.origin]][0]} and {parts[sides[echo.run]][0]} seem to share "
                f"rows, which would be counted twice: {echo.describe(tape)}; {REMEDY}"
            )
        noted += [echo] * (echo.is_notable and not (is_one_job and later.path == earlier.path))
    unchecked = [
        f"the features of {name} were in another order and its samples have no labels, so its rows "
        "cannot be compared with others; any that come again count twice"
        for (name, held), own in zip(parts, tapes, strict=True)
        if held.order is not None and (own.labels == Kind.ROW).any()
    ]
    return tape.thinned(), unchecked[:1] + echoes.notices_on(tape, noted)


def tape_of(held: Record) -> Tape:
    return held.tape if held.unread is None or not held.ledger.entries else _reread(held).tape


def _spare_tally(held: Record, consume: bool) -> Tally:
    if held.unread is None:
        moments = held.tally.moments if consume else copy.deepcopy(held.tally.moments)
    else:
        moments = _reread(held, ("tape",)).tally.moments
    return replace(held.tally, moments=moments if held.order is None else moments.take(held.order))


def _reread(held: Record, skipped: tuple[str, ...] = _MOMENTS) -> Record:
    assert held.unread is not None
    again = _read(held.unread, skipped)
    if (again.ledger, again.tally.n_rows) != (held.ledger, held.tally.n_rows):
        raise InputError(f"{held.unread} changed while it was being read; try again")
    return again


def check_alike(first_name: str, first: Record, name: str, other: Record) -> None:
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


def write(held: Record, output: Output, expected: str | None = None) -> None:
    records.publish_record(output, "statistics", to_tree(held), expected)


def read(location: Location, with_scatter: bool = True) -> Record:
    """Without the scatter matrix, a record is good for checking, planning and `merged`."""
    if with_scatter:
        return _read(location, ())
    return replace(_read(location, (*_MOMENTS, "tape")), unread=location)


def _read(location: Location, skipped: tuple[str, ...]) -> Record:
    with records.open_record(location, "statistics") as root:
        stand_ins = {name: np.empty(0) for name in _MOMENTS if name in skipped}
        return from_tree(stand_ins | records.read_tree(root, skipped))


def to_tree(held: Record) -> dict[str, Any]:
    tally, moments = held.tally, held.tally.moments
    crossed = moments.crossed.to_tree() if moments.crossed else {}
    return {
        **{_CROSSED + name: values for name, values in crossed.items()},
        "format_version": held.preparation.format_version,
        "n_samples": moments.count,
        "n_rows": tally.n_rows,
        "n_samples_dropped": tally.n_dropped,
        "columns": tally.columns,
        "mean_shift": moments.mean.shift,
        "mean_residual": moments.mean.residual,
        "scatter": moments.scatter,
        "ledger": np.array(held.ledger.to_json(), object),
        "tape": held.tape.to_tree() if held.tape.runs else None,
        "precision": held.precision,
        "selections": json.dumps(held.selections) if any(held.selections) else None,
        "warnings": json.dumps(held.notices),
        "preparation": held.preparation.to_tree(),
        "input": held.schema.to_tree(),
    }


def from_tree(tree: dict[str, Any]) -> Record:
    mean = Mean(tree["mean_shift"], tree["mean_residual"])
    own = {k.removeprefix(_CROSSED): v for k, v in tree.items() if k.startswith(_CROSSED)}
    crossed = Crossed.from_tree(own) if "names" in own else None
    moments = Moments(tree["n_samples"], mean, tree["scatter"], crossed)
    return Record(
        Tally(tree["columns"], moments, tree["n_rows"], tree["n_samples_dropped"]),
        Preparation.from_tree(tree["preparation"]),
        Schema.from_tree(tree["input"]),
        Ledger.from_json(str(tree["ledger"])),
        tree["precision"],
        tuple(json.loads(tree["warnings"])),
        tape=Tape.from_tree(tree["tape"]) if tree.get("tape") else _NO_TAPE,
        selections=tuple(json.loads(tree.get("selections") or '[""]')),
    )
