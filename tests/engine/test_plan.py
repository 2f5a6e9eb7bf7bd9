import contextlib
import gc
import weakref
from dataclasses import replace
from itertools import chain

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from streampca.engine.grid import Grid
from streampca.engine.planning import Capacity, Cost, plan_pass, plan_stage, together
from streampca.errors import MemoryLimitError
from streampca.types import Layout, Segment, Span, union

segments = st.lists(st.builds(Segment, st.integers(0, 3000), st.integers(1, 4000)), min_size=1)
layouts = st.builds(
    Layout,
    segments.map(lambda found: tuple(found[:6])).filter(lambda found: any(s.length for s in found)),
    line_bytes=st.integers(1, 10**6),
    read_bytes=st.integers(0, 10**7),
    line_seconds=st.floats(0, 1e-2),
).flatmap(
    lambda layout: st.lists(st.integers(0, layout.length), max_size=8).map(
        lambda seams: replace(layout, seams=tuple(sorted(seams)))
    )
)
costs = st.builds(
    Cost,
    tile_lines=st.integers(8, 5000),
    tile_line_bytes=st.integers(0, 10**6),
    line_seconds=st.floats(0, 1e-1),
    partial_bytes=st.integers(0, 10**8),
    thread_bytes=st.integers(0, 10**7),
)
capacities = st.builds(
    Capacity,
    slots=st.integers(1, 40),
    memory=st.integers(10**7, 10**10),
    worker_memory=st.none() | st.integers(10**7, 10**10),
)


def planned(layout, cost, capacity):
    try:
        return plan_pass("pass", layout, cost, capacity)
    except MemoryLimitError:
        return assume(False)


def steps_in_order(plan, todo):
    while todo:
        waves, todo = plan.next_round(todo)
        assert 0 < len(waves) <= plan.most_waves
        assert all(0 < len(wave) <= plan.workers for wave in waves)
        for task in chain.from_iterable(waves):
            yield from (step for span in task for step in plan.cuts.blocks(span))


@settings(max_examples=200)
@given(layouts, costs, capacities, st.lists(st.floats(0, 1), max_size=6))
def test_every_row_is_covered_once_within_the_memory(layout, cost, capacity, cuts):
    plan = planned(layout, cost, capacity)
    edges = [0, *sorted(int(cut * layout.length) for cut in cuts), layout.length]
    todo = union(map(Span, edges[::2], edges[1::2]))
    steps = list(steps_in_order(plan, todo))
    assert union(steps) == todo
    assert sum(step.size for step in steps) == sum(span.size for span in todo)
    assert all(0 < step.size <= plan.blocks.longest for step in steps)
    assert plan.peak_bytes <= capacity.memory


@given(layouts, costs, capacities, st.integers(1, 500))
def test_tasks_own_whole_output_chunks(layout, cost, capacity, chunk):
    plan = planned(layout, replace(cost, output=(Segment(layout.length, chunk),)), capacity)
    steps = list(steps_in_order(plan, [Span(0, layout.length)]))
    assert all(step.start % chunk == 0 for step in steps)
    assert sum(step.size for step in steps) == layout.length


@given(layouts, costs, capacities, st.integers(1, 1000))
def test_tiles_do_not_depend_on_the_number_of_workers(layout, cost, capacity, slots):
    one, other = (
        planned(layout, cost, capacity),
        planned(layout, cost, replace(capacity, slots=slots)),
    )
    assert (one.tile_lines, one.blocks.longest) == (other.tile_lines, other.blocks.longest)


@given(layouts, costs)
def test_chunks_are_decoded_once_where_memory_allows(layout, cost):
    plan = plan_pass("pass", layout, cost, Capacity(4, 10**12))
    chunk_edges, start = set(), 0
    for length, step in layout.segments:
        chunk_edges |= set(range(start, start + length, step))
        start += length
    assert plan.blocks.decodes == 1
    assert {block.start for block in plan.blocks.blocks(Span(0, start))} <= chunk_edges


@given(layouts, costs)
def test_a_refusal_gives_a_figure_that_is_enough(layout, cost):
    with pytest.raises(MemoryLimitError, match=r"needs \d+ MB") as refusal:
        plan_pass("pass", layout, cost, Capacity(2, 1000))
    assert plan_pass("pass", layout, cost, Capacity(2, refusal.value.needed)).workers == 1


@pytest.mark.parametrize(
    ("lines", "sizes"), [(42_000, [6000, 5000, 4000, 3000, 2000, 1000]), (200, [100])]
)
def test_waves_shrink_and_a_short_round_has_only_one(lines, sizes):
    layout = Layout((Segment(42_000, 1),), line_bytes=1, read_bytes=0, line_seconds=0)
    plan = plan_pass("pass", layout, Cost(10, 0, line_seconds=5e-4), Capacity(2, 10**9))
    waves, left = plan.next_round([Span(0, lines)])
    assert [[span.size for (span,) in wave] for wave in waves] == [[size] * 2 for size in sizes]
    assert not left


@pytest.mark.parametrize(("output", "past"), [((), 0), ((Segment(42_000, 64),), 63)])
def test_tasks_begin_on_seams_or_just_past_them(output, past):
    layout = Layout((Segment(42_000, 1),), 1, 0, 0, seams=tuple(range(0, 42_000, 700)))
    plan = plan_pass("pass", layout, Cost(10, 0, 5e-4, output=output), Capacity(2, 10**9))
    waves, left = plan.next_round([Span(0, 42_000)])
    assert not left and len(waves) > 3
    assert all(span.start % 700 <= past for wave in waves for (span,) in wave)


def test_a_grid_of_very_many_rows_is_not_listed():
    grid = Grid([Segment(2**50 + 8, 1024)], 4096)
    assert len(grid) == 2**38 + 1
    assert list(grid.blocks(Span(2**50 - 1, 2**50 + 8))) == [(2**50 - 1, 2**50), (2**50, 2**50 + 8)]


def test_a_refusal_that_is_caught_keeps_no_array_alive():
    def attempt():
        basis = np.empty(8)
        with contextlib.suppress(MemoryLimitError):
            together(lambda: plan_stage("step", 10, 0.0, Capacity(1, 1)))
        return weakref.ref(basis)

    gc.disable()
    try:
        assert attempt()() is None
    finally:
        gc.enable()


def test_tiles_are_shortened_for_a_second_worker_whatever_the_cores():
    layout = Layout((Segment(10**5, 1),), 10**5, 0, 1e-6)
    plans = [
        plan_pass("pass", layout, Cost(1000, 0, 1e-6), Capacity(cores, 150 * 10**6))
        for cores in (1, 2, 8)
    ]
    assert [(plan.tile_lines, plan.workers) for plan in plans] == [(500, 1), (500, 2), (500, 2)]
