"""Pass one on its own: from samples to a record of their statistics."""

import itertools
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from streampca.data.data import Data
from streampca.data.description import compare, refuse_repeated
from streampca.data.picked import Picked
from streampca.data.row_digests import BLOCK_ROWS, RowDigests
from streampca.engine.planning import (
    Capacity,
    Stage,
    plan_stage,
    scan_notices,
    together,
)
from streampca.engine.run import Run, start
from streampca.errors import InputError, OptionError
from streampca.keywords import AccumulateOptions
from streampca.numerics import spectrum
from streampca.numerics.tally import Tally
from streampca.reductions.digesting import DigestReduction, PickedTallyReduction
from streampca.reductions.extent import Extent
from streampca.reductions.rows import without_absent
from streampca.statistics import merging, undigested
from streampca.statistics.changes import Changes, copy_notices
from streampca.statistics.ledger import (
    Entry,
    Ledger,
    Located,
    Part,
    order_by_labels,
    sealed,
    stamp_of,
)
from streampca.statistics.record import Record
from streampca.statistics.search import working_bytes
from streampca.steps.features import asked_for
from streampca.steps.preparation import Preparation
from streampca.types import Mask, Span, union, without

_ROUND_ROWS, _TIGHT_ROUND_ROWS = 2**22, 2**19  # whose digests are in memory at a time


def blank_record(
    run: Run, samples: Data, preparation: Preparation | None = None
) -> tuple[Record, Data]:
    """A record of no rows, by default prepared as the options say; and the samples to add."""
    asked = asked_for(run, samples)
    preparation = preparation or asked
    preparation, samples = preparation.bound(samples)
    if needs := preparation.needs(samples):
        raise OptionError(
            f"{needs[0][0].flag} depends on all the rows at once, so its statistics could not be "
            "merged; use fit for it"
        )
    is_rough = run.options["precision"] == "float32"
    is_rough = is_rough and Extent.of(samples, preparation).allows_float32
    precision = "float32" if is_rough else "float64"
    empty = Tally.empty(diagonal=False)
    ledger = Ledger(order=order_by_labels(samples.features))
    return Record(empty, preparation, samples.described, ledger, precision), samples


def matched(samples: Data, name: str, old: Record, join: str) -> Data:
    """The samples, with the features of earlier statistics, which can gain or lose none."""
    own, features = samples.features, old.description.features
    found = compare(
        samples.described, old.description, (samples.label, name), samples.reading.accept
    )
    if not (own.difference(features) or (own.whole and features.whole)):
        return samples
    refuse_repeated(found, features, samples.label)
    lacking, more = np.sum(found < 0), own.size - np.sum(found >= 0)
    if (lacking and join != "outer") or (more and join != "inner"):
        raise InputError(
            f"{samples.label} cannot be joined with {name}: it has {own.difference(features)}. It "
            f"lacks {lacking:,} of their features, which --join outer fills in, and has {more:,} "
            "others, which --join inner leaves out; or accumulate everything afresh"
        )
    return samples.take(columns=found, features=features)


class Accumulation:
    """The passes that add rows to a blank record, and digest those of files.

    Rows that seem new are added up as they are digested, and again if some prove not to be.
    """

    def __init__(
        self,
        run: Run,
        samples: Data,
        blank: Record,
        rows: Span,
        counted: Ledger | None = None,
    ) -> None:
        """With the ledger of an update, only the rows that it lacks are added."""
        self._run, self._samples, self._blank = run, samples, blank
        self._is_update, self._old = counted is not None, counted or blank.ledger
        self._read = self._touched(rows)
        self._known, presumed = self._presumed_counted()
        starts = samples.source.starts
        read = [own.shifted(starts[index]) for index, own in self._read.items()]
        self._todo = without(read, union(presumed))
        self._to_digest = without(presumed, union(self._known))

        preparation = without_absent(run, samples, blank.preparation, self._todo)
        capacity, width = run.capacity, len(preparation.columns)
        sizes = [own.size for i, own in self._read.items() if samples.members[i].location]
        round_rows = min(sum(sizes), _TIGHT_ROUND_ROWS if capacity.is_tight else _ROUND_ROWS)
        self._pass = DigestReduction(
            "scatter pass",
            samples,
            preparation,
            np.dtype(blank.precision),
            self._old.order,
            round_rows,
            tallies=True,
        )
        is_compared = self._is_update or len(sizes) > 1
        ledger_bytes = working_bytes(sum(sizes), self._old.n_rows) if is_compared else 0
        self.stages = together(
            partial(self._pass.plan, capacity),
            partial(plan_merge, width, preparation, ledger_bytes, capacity),
        )
        self.output_bytes = 8 * (width**2 + sum(sizes) + self._old.n_rows)
        run.warn(scan_notices(self.stages))

    def _touched(self, rows: Span) -> dict[int, Span]:
        """The rows to read of each input. Files that the ledger has as they are need no reading."""
        members, known = self._samples.members, {(e.place, e.stamp) for e in self._old.files}
        if self._old.undigested:  # the shares of a file may have been counted by two releases
            known -= {(entry.place, entry.stamp) for entry in self._old.undigested.entries}
        touched = {}
        for index, own in self._samples.source.split(rows):
            place = members[index].label, members[index].dataset
            if own.size and not (known and (place, stamp_of(members[index])) in known):
                touched[index] = own
        return touched

    def _presumed_counted(self) -> tuple[dict[Span, Span], list[Span]]:
        """Sealed rows, with where the ledger has their digests; and all rows likely to be counted.

        A wrong guess only costs a second reading.
        """
        old, known, presumed = self._old, {}, []
        spans = dict(zip(old.files, old.spans, strict=True))
        by_place = {entry.place: entry for entry in old.entries if entry.fingerprint}
        stamps = {entry.stamp for entry in old.entries}
        for index, own in self._read.items() if old.entries else ():
            member, start = self._samples.members[index], self._samples.source.starts[index]
            before = by_place.get((member.label, member.dataset))
            size = own.size if stamp_of(member) in stamps else before.rows.stop if before else 0
            presumed.append(Span(start, start + min(size, own.size)))
            if before and before in spans and before.seal and not before.first:
                n_sealed, seal = sealed(member, before.size)
                if (rows := Span(0, n_sealed)).size and seal == before.seal:
                    known[rows.shifted(start)] = rows.shifted(spans[before].start)
        return known, presumed

    def run(self, part: Part | None = None) -> tuple[Record, int]:
        """The record of the rows that are added, with the whole ledger; and how many they are."""
        samples, repeats = self._samples, self._run.options["repeats"]
        tally, digests = self._digested()
        files = []
        for index, own in self._read.items():
            if (member := samples.members[index]).location:
                entry = Entry.of(member, own, f"{part.split}:{index}" if part else "")
                files.append((entry, digests, own.shifted(samples.source.starts[index])))
        ledger = replace(self._old, parts=(part,)) if part else self._old
        n_added = sum(span.size for span in self._todo)
        if files and (self._is_update or (len(files) > 1 and repeats != "count")):
            ledger, rows = self._judged(ledger, files, digests)
            if rows is not None:
                del tally
                tally, n_added = self._tally_of(rows), rows.size
        elif files:
            ledger = ledger.with_files(files)
        self._run.warn(copy_notices(ledger, {path for path, _ in self._is_read}))
        if not tally.is_blank:
            spectrum.check_range(tally.moments)
        return replace(self._blank, tally=tally, ledger=ledger), n_added

    def _judged(
        self, old: Ledger, files: list[Located], digests: RowDigests
    ) -> tuple[Ledger, Picked | None]:
        """The ledger with these files; and the rows to add, if not those that seemed new."""
        repeats, scratch = self._run.options["repeats"], self._run.options["scratch"]
        old, doubt = undigested.with_recognised(old, self._samples, self._read, digests)
        both = old.with_files([*old.located(), *files])
        changes = Changes(both, len(old.files), self._has_left, scratch)
        if repeats == "refuse" and self._is_update:
            changes.refuse_doubts()
        elif repeats == "refuse":
            changes.refuse_repeats()
        if repeats != "count":
            undigested.check_new_rows(changes.findings, doubt)
        self._run.warn(changes.notices(repeats))
        ledger = changes.ledger({path for path, _ in self._is_read})
        spans = [rows for _, _, rows in files]
        added = partial(changes.added, repeats, [rows.start for rows in spans])
        if all(_covers_just(self._todo, rows, is_added) for rows, is_added in added()):
            return ledger, None
        in_memory = (
            s for span in without(self._todo, union(spans)) for s in span.split(BLOCK_ROWS)
        )
        pieces = itertools.chain(
            (np.arange(*rows) for rows in in_memory),
            (rows.start + np.flatnonzero(is_added) for rows, is_added in added()),
        )
        return ledger, Picked.at(self._samples.shape[0], pieces)

    def _digested(self) -> tuple[Tally, RowDigests]:
        """The tally of the rows that seem new, and the digests of all that are to be compared."""
        tally = self._blank.tally
        found = [
            RowDigests.end_to_end([(self._old.digests, before)], rows.start)
            for rows, before in self._known.items()
        ]
        if self._todo:
            tally, digests = self._run.reduce(self._pass, self._todo)
            found.append(digests)
        if self._to_digest:
            digesting = replace(self._pass, name="digest pass", tallies=False)
            found.append(self._run.reduce(digesting, self._to_digest)[1])
        return tally, RowDigests.overlaid(found)

    def _tally_of(self, rows: Picked) -> Tally:
        """The tally of these rows. Only blocks that have some are read."""
        run, samples, todo = self._run, self._samples, []
        for block in self._pass.plan(run.capacity).blocks.blocks_of([Span(0, rows.length)]):
            if (own := rows.within(block)).size:
                first, last = own.positions(Span(0, own.size))[[0, -1]].tolist()
                todo.append(Span(first, last + 1).shifted(block.start))
        if not todo:
            return self._blank.tally
        preparation = without_absent(run, samples, self._blank.preparation, todo)
        # The name differs by the rows, so that a checkpoint's other choice is not taken for it.
        name = f"scatter pass over {rows.size:,} rows"
        recount = PickedTallyReduction(
            name, samples, preparation, self._pass.dtype, is_survey=False, bits=rows.bits
        )
        return run.reduce(recount, union(todo))

    def _has_left(self, entry: Entry) -> bool:
        """Whether a counted file is gone from its place, or has changed there."""
        if entry.place in self._is_read:
            return self._is_read[entry.place]
        with suppress(InputError), (location := self._run.locate(entry.path)).reading():
            return not location.exists()
        return True

    @cached_property
    def _is_read(self) -> dict[tuple[str, str], bool]:
        members = enumerate(self._samples.members)
        return {(member.label, member.dataset): index in self._read for index, member in members}


def _covers_just(spans: list[Span], rows: Span, mask: Mask) -> bool:
    """Whether the mask, which is of these rows, is set within the spans and nowhere else."""
    outside = [gap.shifted(-rows.start) for gap in without([rows], spans)]
    n_within = rows.size - sum(gap.size for gap in outside)
    return np.count_nonzero(mask) == n_within and not any(mask[gap.slice].any() for gap in outside)


def plan_merge(
    width: int, preparation: Preparation, ledger_bytes: int, capacity: Capacity
) -> Stage:
    matrices = 3 if preparation.missing.drops else 2
    return plan_stage("merge", matrices * 8 * width**2 + ledger_bytes, 0.0, capacity)


def extended(old: Record | None, data: Any, options: Mapping[str, Any]) -> Record:
    """`old` and more samples, which are read and prepared as its own were."""
    with start("accumulate", AccumulateOptions, options) as run:
        samples = run.distinct(run.open(data, old.reading if old else None))
        if old:
            join = "inner" if old.description.features.whole else "exact"
            samples = matched(samples, "the earlier samples", old, join)
        blank, samples = blank_record(run, samples, old.preparation if old else None)
        if old and old.ledger.entries:
            blank = replace(blank, ledger=Ledger(order=old.ledger.order))
        new, _ = Accumulation(run, samples, blank, Span(0, samples.shape[0])).run()
    if old is None:
        return new
    parts = [("the earlier samples", old), ("the new input", new)]
    return merging.merged(parts, accepted=samples.reading.accept)
