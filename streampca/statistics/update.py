"""The passes of an update. On an ordinary night there is one, over the new rows."""

import hashlib
from contextlib import suppress
from dataclasses import replace

import numpy as np

from streampca.context import Context
from streampca.data.data import Data
from streampca.errors import InputError
from streampca.numerics.sketch import level_for, size_bytes
from streampca.reductions.marking import Marking
from streampca.statistics import merging, record
from streampca.statistics.catch_up import Catchup, Verdict
from streampca.statistics.counting import Count
from streampca.statistics.record import Record
from streampca.statistics.tape import Tape, spliced
from streampca.types import union


class Update:
    """Rows that seem new are added up as they are digested, and again if some prove not to be."""

    def __init__(self, context: Context, samples: Data, blank: Record, old: Record) -> None:
        self._context, self._samples, self._blank, self._old = context, samples, blank, old
        self._catchup = catchup = Catchup(old.ledger, samples)
        context.warn(catchup.notices)
        self._tape, self.first_rows = record.tape_of(old), catchup.todo
        read = catchup.to_digest + catchup.todo
        level = max(self._tape.level, level_for(sum(span.size for span in read)))
        marking = Marking.of(samples, read, level)
        size = marking.sketch_bytes + size_bytes(self._tape.n_rows, len(self._tape.runs))
        wanted = np.union1d(self._tape.keys_unsampled_at(level), old.ledger.anchors)
        self._marking = replace(marking, wanted=wanted, sketch_bytes=size)
        self.count = Count(context, samples, blank, catchup.todo, self._marking)

    def run(self, name: str) -> tuple[Record, int]:
        """The statistics of this name with the rows that they lacked, and how many those are."""
        new = self.count.run()
        todo, ledger, tape, notices = self._verdict()
        self._context.warn(notices)
        if todo != self.first_rows:
            del new
            self._context.session.checkpoint.drop("scatter pass")
            key = f"recount {hashlib.sha256(repr(todo).encode()).hexdigest()[:16]}"
            level = max(self._marking.level, level_for(sum(span.size for span in todo)))
            marking = Marking.of(self._samples, todo, level)
            new = Count(self._context, self._samples, self._blank, todo, marking, key).run()
        tape = spliced([tape, new.tape]).thinned()
        parts = [(name, self._old), ("the new input", replace(new, tape=Tape()))]
        both = merging.merged(parts, consume=True, accepted=self._samples.reading.accept)
        return replace(both, ledger=ledger, tape=tape), sum(span.size for span in todo)

    def _verdict(self) -> Verdict:
        catchup, count, context = self._catchup, self.count, self._context
        if not catchup.touched:
            return Verdict([], self._old.ledger, self._tape, [])

        def exists(path: str) -> bool:
            with suppress(InputError), (location := context.locate(path)).reading():
                return location.exists()
            return False

        sketches = [count.sketch, count.sketch_of(catchup.to_digest, "digest pass"), catchup.sealed]
        batch = count.tape_of(catchup.touched, self._marking.joined(sketches))
        compared = catchup.compare(self._tape, batch, count.sums_of, exists)
        if batch.level and compared.may_hide_small_files:
            wanted = np.union1d(self._marking.wanted, batch.keys_unsampled_at(batch.level))
            marking = replace(self._marking, wanted=wanted)
            read = union(catchup.to_digest + catchup.todo)
            sketch = count.sketch_of(read, "more digests", marking)
            batch = count.tape_of(catchup.touched, marking.joined([sketch, catchup.sealed]))
            compared = catchup.compare(self._tape, batch, count.sums_of, exists)
        return catchup.decide(compared, context.options["repeats"])
