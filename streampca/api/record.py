"""What statistics consist of, how they combine, and their file (see docs/formats.md)."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from streampca.api.ledger import Ledger, combine
from streampca.api.model_file import preparation_from_tree, preparation_to_tree
from streampca.api.schema import Schema
from streampca.errors import InputError
from streampca.numerics import tally as tallies
from streampca.numerics.centring import Mean
from streampca.numerics.moments import Moments
from streampca.numerics.preparation import Preparation
from streampca.numerics.tally import Tally
from streampca.storage import records
from streampca.storage.location import Location
from streampca.storage.output import Output


@dataclass(frozen=True)
class Record:
    tally: Tally
    preparation: Preparation  # as asked for; gaps may have left the tally fewer features
    schema: Schema
    ledger: Ledger
    precision: str
    notices: tuple[str, ...] = ()

    @property
    def kept(self) -> Preparation:
        return replace(self.preparation, columns=self.tally.columns)


def merged(parts: Sequence[tuple[str, Record]], tally_of: Callable[[Record], Tally]) -> Record:
    """Join named records. `tally_of` gives each one's tally to use up, so two are held at a time."""
    every = [held for _, held in parts]
    for name, held in parts[1:]:
        check_alike(*parts[0], name, held)
    filled = [(name, held) for name, held in parts if not held.tally.is_blank]
    for name, held in filled[1:]:
        _check_gaps(*filled[0], name, held)
    ledger = combine([(name, held.ledger) for name, held in parts])

    total = Tally.empty(diagonal=False)
    for _, held in filled:
        total = tallies.merge(total, tally_of(held), held.preparation.missing)
    schema = max((held.schema for held in every), key=lambda schema: len(schema.features.coords))
    return Record(
        total,
        every[0].preparation,
        replace(schema, dtype=max(held.schema.dtype for held in every)),
        ledger,
        min(held.precision for held in every),
        tuple(dict.fromkeys(notice for held in every for notice in held.notices)),
    )


def check_alike(first_name: str, first: Record, name: str, other: Record) -> None:
    a, b = first.preparation, other.preparation
    problem = other.schema.features.difference(first.schema.features)
    for option in ("missing", "normalize_total", "log1p"):
        if getattr(a, option) != getattr(b, option):
            problem = problem or f"{option}={getattr(b, option)}, not {getattr(a, option)}"
    if not np.array_equal(a.columns, b.columns):
        problem = problem or "another selection of features"
    if problem:
        raise InputError(f"{name} cannot be joined with {first_name}: it has {problem}")


def _check_gaps(first_name: str, first: Record, name: str, other: Record) -> None:
    differing = np.setxor1d(first.tally.columns, other.tally.columns)
    if first.preparation.missing == "error" and differing.size:
        raise InputError(
            f"feature {first.schema.features.describe(int(differing[0]))} is missing in one of "
            f"{first_name} and {name} but not in the other; accumulate both with --missing "
            "drop-features or drop-samples"
        )


def write(held: Record, output: Output, expected: str | None = None) -> None:
    tally, moments = held.tally, held.tally.moments
    tree = {
        "n_samples": moments.count,
        "n_rows": tally.n_rows,
        "n_samples_dropped": tally.n_dropped,
        "columns": tally.columns,
        "mean_shift": moments.mean.shift,
        "mean_residual": moments.mean.residual,
        "scatter": moments.scatter,
        "ledger": np.array(held.ledger.to_json(), object),
        "precision": held.precision,
        "warnings": json.dumps(held.notices),
        "preparation": preparation_to_tree(held.preparation),
        "input": held.schema.to_tree(),
    }
    records.publish_record(output, "statistics", tree, expected)


def read(location: Location, with_scatter: bool = True) -> Record:
    """Without the scatter matrix, a record is good only for checking and planning."""
    with records.open_record(location, "statistics") as root:
        tree = records.read_tree(root, skip=() if with_scatter else ("scatter",))
        mean = Mean(tree["mean_shift"], tree["mean_residual"])
        moments = Moments(tree["n_samples"], mean, tree.get("scatter", np.empty((0, 0))))
        return Record(
            Tally(tree["columns"], moments, tree["n_rows"], tree["n_samples_dropped"]),
            preparation_from_tree(tree["preparation"]),
            Schema.from_tree(tree["input"]),
            Ledger.from_json(tree["ledger"]),
            tree["precision"],
            tuple(json.loads(tree["warnings"])),
        )
