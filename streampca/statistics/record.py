"""What statistics consist of, and their file (see docs/formats.md)."""

import copy
import json
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streampca import records
from streampca.data.description import Description
from streampca.errors import InputError
from streampca.files.location import Location
from streampca.files.output import Output
from streampca.migrations import migrated
from streampca.numerics.centring import Mean
from streampca.numerics.moments import Moments
from streampca.numerics.regression import Crossed
from streampca.numerics.tally import Tally
from streampca.options import Reading
from streampca.statistics.ledger import Ledger
from streampca.statistics.tape import Tape
from streampca.steps.preparation import Preparation
from streampca.types import Indices

_NO_TAPE = Tape()
_MOMENTS = "mean_shift", "mean_residual", "scatter", "regressor_scatter", "regressor_products"
_CROSSED = "regressor_"


@dataclass(frozen=True)
class Record:
    """The tally of some rows, with all that is needed to add to it or to solve it."""

    tally: Tally
    preparation: Preparation  # as asked for; gaps may have left the tally fewer features
    schema: Description
    ledger: Ledger
    precision: str
    notices: tuple[str, ...] = ()
    unread: Location | None = None  # the file that has the moments and the tape, if this does not
    tape: Tape = _NO_TAPE
    order: Indices | None = None  # of the moments' features, if they are yet to be put in it

    @property
    def reading(self) -> Reading:
        """How more rows are to be read."""
        return self.schema.fallback(self.preparation.label_names)

    @property
    def kept(self) -> Preparation:
        return replace(self.preparation, columns=self.tally.columns)


def tape_of(held: Record) -> Tape:
    return held.tape if held.unread is None or not held.ledger.entries else _reread(held).tape


def spare_tally(held: Record, consume: bool) -> Tally:
    """One that may be overwritten, with its moments read and in order."""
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


def write(held: Record, output: Output, expected: str | None = None) -> None:
    records.publish_record(output, "statistics", to_tree(held), expected)


def read(location: Location, with_scatter: bool = True) -> Record:
    """Without the scatter matrix, a record is good for checking, planning and merging."""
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
        "format_version": records.FORMAT_VERSION,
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
        "warnings": json.dumps(held.notices),
        "preparation": held.preparation.to_tree(),
        "input": records.description_to_tree(held.schema),
    }


def from_tree(tree: dict[str, Any]) -> Record:
    tree = migrated(tree)
    mean = Mean(tree["mean_shift"], tree["mean_residual"])
    own = {k.removeprefix(_CROSSED): v for k, v in tree.items() if k.startswith(_CROSSED)}
    crossed = Crossed.from_tree(own) if "names" in own else None
    moments = Moments(tree["n_samples"], mean, tree["scatter"], crossed)
    return Record(
        Tally(tree["columns"], moments, tree["n_rows"], tree["n_samples_dropped"]),
        Preparation.from_tree(tree["preparation"]),
        records.description_from_tree(tree["input"]),
        Ledger.from_json(str(tree["ledger"])),
        tree["precision"],
        tuple(json.loads(tree["warnings"])),
        tape=Tape.from_tree(tree["tape"]) if tree.get("tape") else _NO_TAPE,
    )
