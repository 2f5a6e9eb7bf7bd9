"""What statistics consist of, and their file (see docs/formats.md)."""

import copy
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streampca import records
from streampca.data.description import Description
from streampca.data.reading import Reading
from streampca.data.row_digests import RowDigests
from streampca.errors import InputError
from streampca.files.location import Location
from streampca.files.output import Output
from streampca.files.scratch import Scratch
from streampca.migrations import migrated
from streampca.numerics.centring import Mean
from streampca.numerics.moments import Moments
from streampca.numerics.regression import Crossed
from streampca.numerics.tally import Tally
from streampca.statistics.ledger import Entry, Ledger, Part
from streampca.statistics.undigested import Undigested
from streampca.steps.preparation import Preparation
from streampca.types import Array, Indices

_MOMENTS = "mean_shift", "mean_residual", "scatter", "regressor_scatter", "regressor_products"
_CROSSED = "regressor_"


@dataclass(frozen=True)
class Record:
    """The tally of some rows, with all that is needed to add to it or to solve it."""

    tally: Tally
    preparation: Preparation  # as asked for; gaps may have left the tally fewer features
    description: Description
    ledger: Ledger
    precision: str
    notices: tuple[str, ...] = ()
    unread: Location | None = None  # the file that has the moments, if this does not
    order: Indices | None = None  # of the moments' features, if they are yet to be put in it

    @property
    def reading(self) -> Reading:
        """How more rows are to be read."""
        return self.description.fallback(self.preparation.label_names)

    @property
    def kept(self) -> Preparation:
        return replace(self.preparation, columns=self.tally.columns)


def spare_tally(held: Record, consume: bool) -> Tally:
    """A record's tally that may be overwritten, with its moments read and in order."""
    if held.unread is None:
        moments = held.tally.moments if consume else copy.deepcopy(held.tally.moments)
    else:
        moments = _reread(held).tally.moments
    return replace(held.tally, moments=moments if held.order is None else moments.take(held.order))


def _reread(held: Record) -> Record:
    assert held.unread is not None
    with records.open_record(held.unread, "statistics") as root:
        again = from_tree(records.read_tree(root, ("digests",)))
    if (again.ledger.entries, again.tally.n_rows) != (held.ledger.entries, held.tally.n_rows):
        raise InputError(f"{held.unread} changed while it was being read; try again")
    return again


def write(held: Record, output: Output, expected: str | None = None) -> None:
    records.publish_record(output, "statistics", to_tree(held), expected)


def read(location: Location, with_scatter: bool = True, scratch: Scratch | None = None) -> Record:
    """The record in a file. Its digests go to the scratch, a block at a time.

    Without the scatter matrix, it is good for checking, planning and merging.
    """
    skipped = () if with_scatter else _MOMENTS
    with records.open_record(location, "statistics") as root:
        tree: dict[str, Any] = {name: np.empty(0) for name in skipped}
        tree |= records.read_tree(root, (*skipped, "digests"))
        held = from_tree(tree)
        if "digests" in root:
            digests = RowDigests.of(
                _checked(root["digests"], tree["digests_sum"]), scratch or Scratch()
            )
            held = replace(held, ledger=replace(held.ledger, digests=digests))
    return held if with_scatter else replace(held, unread=location)


def _checked(blocks: Mapping[str, Any], expected: str) -> Iterator[tuple[int, Array]]:
    total = 0
    for start in blocks:
        total += int((words := blocks[start][...]).sum())
        yield int(start), words
    if f"{total % 2**64:x}" != expected:
        raise OSError("its digests are not what was written")


def _ledger_to_tree(ledger: Ledger) -> dict[str, Any]:
    listed = {
        "files": [entry._asdict() for entry in ledger.files],
        "parts": [part._asdict() for part in ledger.parts],
    }
    return {
        "ledger": np.array(json.dumps(listed), object),
        "digests": ledger.digests,
        "digests_sum": f"{sum(int(words.sum()) for words in ledger.digests.values()) % 2**64:x}",
        "digest_order": ledger.order,
        "undigested": ledger.undigested and ledger.undigested.to_tree(),
    }


def _ledger_from_tree(tree: dict[str, Any]) -> Ledger:
    listed, undigested = json.loads(str(tree["ledger"])), tree.get("undigested")
    return Ledger(
        tuple(Entry(**entry) for entry in listed["files"]),
        RowDigests.from_tree(tree.get("digests", {})),
        tree.get("digest_order"),
        tuple(Part(**part) for part in listed["parts"]),
        Undigested.from_tree(undigested) if undigested else None,
    )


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
        **_ledger_to_tree(held.ledger),
        "precision": held.precision,
        "warnings": json.dumps(held.notices),
        "preparation": held.preparation.to_tree(),
        "input": records.description_to_tree(held.description),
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
        _ledger_from_tree(tree),
        tree["precision"],
        tuple(json.loads(tree["warnings"])),
    )
