import pytest

from streampca.engine.executors import Threads
from streampca.engine.planning import Capacity, Cost, plan_pass
from streampca.engine.reduction import Reduction
from streampca.engine.sweep import rounds
from streampca.types import Layout, Segment, Span, union

EVERYTHING = [Span(0, 21_000)]
LAYOUT = Layout((Segment(21_000, 1),), line_bytes=1, read_bytes=0, line_seconds=0)


class Listing(Reduction):
    name = "listing"

    def __init__(self):
        self.begun = []

    def plan(self, capacity):
        return plan_pass(self.name, LAYOUT, Cost(10, 0, line_seconds=5e-4), capacity)

    def task(self, steps, plan):
        self.begun.append(union(steps))
        return self.begun[-1]

    def merge(self, a, b):
        return a + b


class OneThread(Threads):
    def compute(self, graph, workers):
        return super().compute(graph, 1)


@pytest.mark.parametrize("workers", [1, 2, 3, 8])
def test_results_merge_in_order_and_short_tasks_start_last(workers):
    job = Listing()
    plan = job.plan(Capacity(workers, 10**9))
    waves, _ = plan.next_round(EVERYTHING)
    *_, (spans, _) = rounds(job, plan, OneThread(), lambda lines: None, None, EVERYTHING)
    assert spans == [span for wave in waves for task in wave for span in task]
    started = [index for task in job.begun for index, wave in enumerate(waves) if task in wave]
    # The first two waves are equally deep in the graph, so either may lead.
    assert started[2 * workers :] == [index for index in range(2, 6) for _ in range(workers)]
