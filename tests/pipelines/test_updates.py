"""`accumulate --update`: every row is counted once, whatever happens to the files."""

import json
import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr

import streampca
from tests.pipelines.checks import assert_statistics, listing
from tests.support import planted, write_h5

UPDATE = "-o", "stats.h5", "--update", "--json"


@pytest.fixture
def update(cli):
    """Returns the number of rows added."""
    return lambda inputs="runs/*": cli("accumulate", inputs, *UPDATE).summary["n_rows_added"]


def append(path, rows):
    with h5py.File(path, "a") as file:
        file["X"].resize(len(file["X"]) + len(rows), axis=0)
        file["X"][-len(rows) :] = rows


def overwrite(path, index, values):
    with h5py.File(path, "a") as file:
        file["X"][index] = values


def test_new_files_and_appended_rows_are_added(update, days):
    assert update("runs/day[13].h5") == len(days[0]) + len(days[2])
    append("runs/day1.h5", more := planted(33, 8, seed=9))
    assert update() == len(days[1]) + 33
    assert_statistics("stats.h5", *days, more)


def test_rows_appended_to_a_zarr_array_are_added(update):
    rows = planted(500, 6)
    array = zarr.create_array("live.zarr", data=rows[:123], chunks=(50, 6))
    assert update("live.zarr") == 123
    array.append(rows[123:])
    assert update("live.zarr") == 377
    assert_statistics("stats.h5", rows)


def test_a_file_may_grow_from_nothing(update, days):
    write_h5("runs/day4.h5", np.empty((0, 8)), chunks=(25, 8), maxshape=(None, 8))
    update()
    pieces = np.split(planted(30, 8, seed=9), [1, 2])
    for piece in pieces:
        append("runs/day4.h5", piece)
        assert update() == len(piece)
    assert_statistics("stats.h5", *days, *pieces)


def test_a_second_run_changes_nothing(update, days):
    update()
    before = Path("stats.h5").read_bytes(), os.stat("stats.h5").st_mtime_ns
    assert update() == 0
    assert (Path("stats.h5").read_bytes(), os.stat("stats.h5").st_mtime_ns) == before
    assert listing() == ["runs", "stats.h5"]


def test_deleted_files_stay_counted_and_may_come_back(update, days):
    update("runs/day[12].h5")
    shutil.move("runs/day1.h5", "archived.h5")
    assert update() == len(days[2])
    assert_statistics("stats.h5", *days)
    shutil.move("archived.h5", "runs/day1.h5")
    assert update() == 0


@pytest.mark.parametrize("relocate", [shutil.move, shutil.copytree])
def test_a_moved_or_copied_tree_is_recognised(update, days, relocate):
    update("runs/day[12].h5")
    relocate("runs", "elsewhere")
    append("elsewhere/day2.h5", more := planted(10, 8, seed=9))
    assert update("elsewhere/*") == len(days[2]) + 10
    assert_statistics("stats.h5", *days, more)


def test_a_renamed_and_converted_file_is_recognised(update, days):
    update()
    os.remove("runs/day2.h5")
    zarr.create_array("runs/tuesday.zarr", data=days[1], chunks=(7, 3))
    assert update() == 0


def test_a_rotated_file_makes_way_for_a_new_one(update, days):
    update()
    os.rename("runs/day3.h5", "runs/older.h5")
    write_h5("runs/day3.h5", more := planted(20, 8, seed=9))
    assert update() == 20
    assert_statistics("stats.h5", *days, more)


def test_a_copy_beside_its_original_is_left_out_with_a_warning(cli, days):
    shutil.copy("runs/day1.h5", "runs/day1-backup.h5")
    for _ in range(2):
        (warning,) = cli("accumulate", "runs/*", *UPDATE).summary["warnings"]
        assert "day1-backup.h5" in warning and "is a copy" in warning
        assert_statistics("stats.h5", *days)


def shorten(path):
    with h5py.File(path, "a") as file:
        file["X"].resize(100, axis=0)


REWRITES = {
    "first row": lambda path: overwrite(path, (0, 0), 99),
    "one value": lambda path: overwrite(path, (217, 5), 99),
    "all": lambda path: overwrite(path, ..., planted(400, 8, seed=9)),
    "shortened": shorten,
    "and appended": lambda path: (overwrite(path, 399, 0), append(path, np.ones((5, 8)))),
}


@pytest.mark.parametrize("folder", ["runs", "moved"])
@pytest.mark.parametrize("rewrite", REWRITES)
def test_a_rewritten_file_is_refused_by_name(cli, update, days, rewrite, folder):
    update("runs/day[12].h5")
    os.rename("runs", folder)
    REWRITES[rewrite](f"{folder}/day2.h5")
    message = cli("accumulate", f"{folder}/*", *UPDATE, status=1).stderr
    assert f"{folder}/day2.h5" in message and "rewritten" in message
    assert_statistics("stats.h5", *days[:2])


def test_merged_parts_can_be_updated_once_complete(cli, update, days):
    for index in range(2):
        streampca.accumulate("runs/day[12].h5", f"part{index}.h5", part=(index, 2))
    shutil.copy("part0.h5", "stats.h5")
    assert "1/2" in cli("accumulate", "runs/*", *UPDATE, status=1).stderr
    streampca.merge("part*.h5", "stats.h5", overwrite=True)
    assert update() == len(days[2])
    assert_statistics("stats.h5", *days)


def test_other_options_are_refused(cli, update, days):
    update("runs/day1.h5")
    message = cli("accumulate", "runs/*", *UPDATE, "--missing", "drop-samples", status=1).stderr
    assert "stats.h5" in message and "missing=drop-samples" in message


def test_only_statistics_are_updated(cli, days):
    before = Path(shutil.copy("runs/day1.h5", "stats.h5")).read_bytes()
    assert "not written by streampca" in cli("accumulate", "runs/*", *UPDATE, status=1).stderr
    assert Path("stats.h5").read_bytes() == before
    with pytest.raises(streampca.InputError, match="needs files"):
        streampca.accumulate(days[0], "new.h5", update=True)


def test_a_dry_run_adds_nothing(cli, update, days):
    update("runs/day1.h5")
    assert cli("accumulate", "runs/*", *UPDATE, "--dry-run").summary["dry_run"]
    assert_statistics("stats.h5", days[0])


@pytest.mark.parametrize("checkpoint", [[], ["--checkpoint", "saved"]], ids=["plain", "checkpoint"])
def test_overlapping_runs_keep_each_others_rows(launch, days, checkpoint):
    first = launch("accumulate", "runs/day[12].h5", *UPDATE, *checkpoint, hold="step of").held()
    second = launch("accumulate", "runs/day[23].h5", *UPDATE, *checkpoint, hold="waiting").held()
    second.release()
    first.ends()
    assert json.loads(second.ends().stdout)["n_rows_added"] == len(days[2])
    assert_statistics("stats.h5", *days)


def test_a_killed_run_leaves_the_old_file_and_no_lock(launch, update, days):
    update("runs/day1.h5")
    launch("accumulate", "runs/*", *UPDATE, hold=r"os\.rename.*stats\.h5").held().kill()
    assert_statistics("stats.h5", days[0])
    update()
    assert_statistics("stats.h5", *days)
    assert listing() == ["runs", "stats.h5"]
