"""Rows that come twice: what is recognised, what counts again, and how a doubt is settled."""

import os
import shutil
import warnings
from pathlib import Path

import h5py
import numpy as np
import pytest

import streampca
from streampca import InputError, StreamPCAWarning
from tests.pipelines.checks import assert_statistics
from tests.pipelines.nights import BLANK, A, B, C, put, refused, remove, update
from tests.support import planted, write_h5

pytestmark = [
    pytest.mark.filterwarnings("ignore::streampca.StreamPCAWarning"),
    pytest.mark.usefixtures("empty_runs"),
]


def test_compaction_adds_only_the_rows_that_are_new():
    put("a", A), put("b", B)
    update()
    remove("a", "b")
    put("month", B, C[:7], A, C[7:])
    with pytest.warns(StreamPCAWarning, match="300 of its 900 rows are added"):
        assert_statistics(update(), A, B, C)


def test_days_and_their_month_may_come_at_once():
    for day, rows in enumerate(np.split(A, 30)):
        put(f"day{day}", rows)
    put("all", A, B)
    assert_statistics(update(), A, B)


def test_a_small_file_is_found_in_a_compaction_that_comes_with_it():
    put("a", A), put("b", B)
    update()
    put("c", C[:3]), put("month", A, C[:3], B)
    assert_statistics(update(), A, B, C[:3])


def test_a_split_file_is_recognised():
    put("all", A, B)
    update()
    for name, piece in zip(["all", "b", "c"], np.split(np.vstack([A, B]), [201, 204]), strict=True):
        put(name, piece)
    assert_statistics(update(), A, B)


def test_files_of_one_frame_are_renamed_and_compacted():
    for number in range(20):
        put(f"frame{number}", A[number : number + 1])
    update()
    os.rename("runs/frame3.h5", "runs/third.h5")
    assert update().n_samples == 20
    remove("frame*", "third")
    put("all", A[:25])
    assert_statistics(update(), A[:25])


def test_float32_is_recognised():
    put("a", A)
    update()
    remove("a")
    put("single", A.astype("f4"), B.astype("f4"))
    assert_statistics(update(), A, B.astype("f4").astype("f8"))


@pytest.mark.parametrize("change", [1, 1e-12])
def test_any_changed_value_is_noticed(change):
    rows = planted(200_000, 4)
    put("a", rows)
    update()
    rows[41_234, 2] += change
    put("a", rows)
    refused("a.h5.*rewritten")
    os.rename("runs/a.h5", "runs/b.h5")
    refused("b.h5.*a.h5")


def test_changed_weights_are_noticed():
    write_h5(put("a", A), np.ones(300), "w")
    update(sample_weights="w")
    with h5py.File("runs/a.h5", "a") as file:
        file["w"][7] = 0
    refused("a.h5", sample_weights="w")


def test_rows_that_differ_beyond_float32_are_different():
    put("a", A / 1000 + 1e6), put("b", B / 1000 + 1e6)
    assert update().n_samples == 600
    remove("a", "b")
    put("all", *(rows / 1000 + 1e6 for rows in (A, B, C)))
    assert update().n_samples == 900


@pytest.mark.parametrize(
    "again",
    [A[-1:], A[100:103], A[::10], A[::-1][:200]],
    ids=["the last row", "an excerpt", "a sample", "another order"],
)
def test_rows_that_cannot_be_proved_to_be_counted_are_refused(again):
    put("a", A)
    update()
    put("b", again, B) if len(again) != 3 else put("b", C, again, B)
    refused("b.h5.*a.h5")
    for verb in (streampca.merge, streampca.solve):
        with pytest.raises(InputError, match=r"counted twice.*--repeats count"):
            verb(["stats.h5", streampca.accumulate("runs/b.h5")])


def test_a_doubt_is_settled_once(cli):
    job = "accumulate", "runs/*", "-o", "stats.h5", "--update", "--json"
    put("today", A)
    update()
    put("today", B)
    assert "--repeats count" in cli(*job, status=1).stderr
    assert "today.h5" in cli(*job, "--repeats", "count").summary["warnings"][0]
    assert cli(*job).summary["warnings"] == []

    put("today", B[:100], np.zeros((1, 6)), B[101:], C)
    refused("today.h5")
    Path("job.toml").write_text(
        'command = "accumulate"\ninputs = "runs/*"\noutput = "stats.h5"\n'
        'update = true\nrepeats = "skip"'
    )
    cli("run", "job.toml")
    shutil.copy("runs/today.h5", "runs/backup.h5")
    assert_statistics(update(), A, B, C, np.zeros((1, 6)))  # the changed row equals no counted one


def test_a_rolling_window_is_followed_with_skip():
    rows = np.vstack([A, B, C])
    for start in range(0, 601, 75):
        put("latest", rows[start : start + 300])
        update(repeats="skip")
    assert_statistics("stats.h5", rows)


def test_what_the_option_cannot_do_is_a_usage_error(cli):
    streampca.accumulate(put("a", A), "a.h5")
    assert "skip" in cli("merge", "a.h5", "-o", "b.h5", "--repeats=skip", status=2).stderr


@pytest.mark.parametrize("value", [0, 3])
def test_blank_frames_count_every_time(value):
    blocks = []
    for day, rows in enumerate([[A], [], [B], [], [C[:1]]]):
        blocks += [BLANK + value, *rows, BLANK[:1] + value]
        put(f"day{day}", BLANK + value, *rows, BLANK[:1] + value)
        with warnings.catch_warnings(action="error"):
            assert_statistics(update(), *blocks)
    os.rename("runs/day1.h5", "runs/renamed.h5")
    shutil.move("runs", "moved")
    assert_statistics(update("moved/*"), *blocks)
    parts = [streampca.accumulate(path) for path in Path("moved").iterdir()]
    assert_statistics(streampca.merge(parts), *blocks)
    write_h5("moved/day5.h5", BLANK + value)
    assert_statistics(update("moved/*"), *blocks, BLANK + value)


@pytest.mark.parametrize("times", [1, 3])
def test_a_copy_of_a_few_rare_events_is_asked_about(times):
    put("a", *[BLANK, A[:1]] * times)
    update()
    shutil.copy("runs/a.h5", "runs/b.h5")
    refused("b.h5 repeat those in .*a.h5")


def test_a_blank_file_is_found_between_others_or_asked_about():
    put("a", A), put("b", BLANK), put("c", B), put("d", BLANK[:9])
    update()
    remove("a", "b", "c")
    put("month", A, BLANK, B)
    assert_statistics(update(), A, BLANK, B, BLANK[:9])
    remove("d")
    put("e", BLANK, C)
    refused("rows 0 to 8 of .*e.h5 repeat those in .*d.h5")
    update(repeats="count")
    put("f", BLANK[:20])
    assert update().n_samples == 900 + 80 + 9 + 20


def test_duplicates_within_a_file_count():
    put("a", A, A)
    update()
    put("a", A, A, A[:50])
    assert_statistics(update(), A, A, A[:50])
    parts = [streampca.accumulate("runs/a.h5", part=(index, 3)) for index in range(3)]
    with warnings.catch_warnings(action="error"):
        assert_statistics(streampca.merge(parts), A, A, A[:50])
    remove("a")
    put("b", B, A, A, A[:50])
    assert_statistics(update(), A, A, A[:50], B)


@pytest.mark.parametrize(
    "draw",
    [
        lambda random: random.integers(0, 2, (500, 1)),
        lambda random: random.integers(0, 4, (500, 5)),
        lambda random: random.poisson(np.arange(1, 9), (1000, 8)),
        lambda random: random.poisson(0.1, (2000, 4)),
        lambda random: np.where(random.random((500, 1)) < 0.1, A[:50].repeat(10, 0), 0)[
            random.permutation(500)
        ],
    ],
    ids=["bits", "answers", "counts", "rare events", "popular rows"],
)
def test_rows_that_recur_by_chance_count_and_their_copies_do_not(draw):
    random = np.random.default_rng(0)
    days = [draw(random) for _ in range(8)]
    for number, rows in enumerate(days):
        put(f"day{number}", rows)
        update()
    parts = [streampca.accumulate(path) for path in Path("runs").iterdir()]
    assert_statistics(streampca.merge(parts), *days)
    remove("day*")
    put("all", *days)
    assert_statistics(update(), *days)


def test_files_of_one_job_that_overlap_stop_it():
    put("a", A), put("b", B, A[100:])
    with pytest.raises(InputError, match=r"rows 300 to 499 of .*b.h5.*--repeats skip"):
        streampca.accumulate("runs/*")
    assert_statistics(streampca.accumulate(["runs/*", C], repeats="skip"), A, B, C)
    assert_statistics(streampca.accumulate("runs/*", repeats="count"), A, B, A[100:])
    parts = [streampca.accumulate("runs/*", part=(index, 3)) for index in range(3)]
    with pytest.raises(InputError, match="--repeats count"):
        streampca.merge(parts)
    assert_statistics(streampca.merge(parts, repeats="count"), A, B, A[100:])


@pytest.mark.parametrize(
    ("shared", "told"),
    [
        (np.arange(4), "rows 0 to 3"),
        (np.arange(120, 152), "rows 120 to 151"),
        (np.arange(5, 300, 10), "30 rows, from row 5 on,"),
    ],
    ids=["the first rows", "an excerpt", "here and there"],
)
def test_a_doubt_names_only_the_rows_that_repeat_and_skip_adds_the_others(shared, told):
    put("a", A)
    update()
    mixed = B.copy()
    mixed[shared] = A[shared]
    put("b", mixed)
    refused(f"values in {told} of .*b.h5 repeat those in .*a.h5")
    assert_statistics(update(repeats="skip"), A, np.delete(B, shared, axis=0))


def test_32_varied_rows_are_noticed_among_rows_of_few_values():
    old, new = np.random.default_rng(0).integers(1, 4, (2, 2000, 1)).cumsum(axis=1) % 4
    put("a", old)
    update()
    put("b", new[:500], [[7]], old[700:732], [[7]], new[500:])
    refused("rows 501 to 532 of .*b.h5")


def test_files_that_cycle_through_a_few_rows_count():
    cycle = np.tile(A[:5], (60, 1))
    put("a", cycle, B), put("b", cycle[2:], C)
    assert_statistics(update(), cycle, B, cycle[2:], C)


def test_damaged_digests_are_an_error():
    put("a", A)
    update()
    with h5py.File("stats.h5", "a") as file:
        file["digests/0"][0, 7] = 0
    with pytest.raises(InputError, match="digests are not what was written"):
        update()
