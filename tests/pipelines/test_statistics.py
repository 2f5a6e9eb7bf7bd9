"""Statistics as a value and as a file: accumulating, merging in parts, and solving."""

import itertools
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import streampca
from streampca import InputError, Statistics
from tests.pipelines.checks import assert_model, assert_statistics
from tests.support import planted, read_h5, svd, walsh, write_h5


def accumulate_parts(count, inputs="runs/*.h5", only=None):
    names = [f"part{index}.h5" for index in range(count)]
    for index in only or range(count):
        streampca.accumulate(inputs, names[index], part=(index, count))
    return names


def test_statistics_hold_the_moments(days):
    rows = np.concatenate(days)
    streampca.accumulate("runs/*.h5").save("stats.h5")
    stats = Statistics.load("stats.h5")
    assert_statistics(stats, rows)
    assert_allclose(stats.sum, rows.sum(axis=0), rtol=1e-12)
    assert_allclose(stats.scatter(centered=False), rows.T @ rows, rtol=1e-12)
    assert_allclose(stats.covariance(ddof=0), np.cov(rows.T, ddof=0), rtol=0, atol=1e-12)
    assert_allclose(read_h5("stats.h5", "scatter"), stats.scatter(), rtol=0, atol=0)


@pytest.mark.parametrize(
    "options",
    [
        {"n_components": 3},
        {"n_components": 0.9},
        {"n_components": 4, "whiten": True},
        {"standardize": True, "ddof": 0},
        {"center": False},
    ],
    ids=str,
)
def test_one_pass_serves_any_later_model(days, options):
    streampca.accumulate("runs/*.h5", "stats.h5")
    fitted = streampca.fit("runs/*.h5", **options)
    shutil.rmtree("runs")
    solved = streampca.solve("stats.h5", **options)
    assert_allclose(solved.explained_variance, fitted.explained_variance, rtol=1e-9)
    assert_allclose(solved.transform(days[0]), fitted.transform(days[0]), rtol=0, atol=1e-9)


def test_adding_and_updating_leave_their_operands_alone(days):
    first, second = Statistics().update(days[0]), streampca.accumulate("runs/day2.h5")
    assert_statistics((first + second + Statistics()).update(days[2]), *days)
    assert_statistics(first, days[0])
    assert_statistics(second, days[1])
    with pytest.raises(InputError, match="empty"):
        streampca.solve(Statistics())


def test_files_merge_exactly_in_any_order_at_a_large_offset(tmp_path):
    rows = walsh(4096, 2.0**-17, 2.0**-19) + np.array([1e5, 2e5])
    names = [tmp_path / f"{number}.h5" for number in range(3)]
    for name, piece in zip(names, np.split(rows, [1, 1002]), strict=True):
        streampca.accumulate(piece, name)
    for order in itertools.permutations(names):
        variances = streampca.solve(streampca.merge(order)).explained_variance
        assert_allclose(variances, np.array([2.0**-34, 2.0**-38]) * 4096 / 4095, rtol=1e-9)


def test_counts_beyond_32_bits_stay_exact(cli):
    stats = streampca.accumulate(walsh(8, 3, 2, 1))
    while stats.n_samples < 2**32:
        stats += stats
    stats.save("even.h5")
    stats.update(np.zeros((1, 3))).save("odd.h5")
    assert cli("merge", "even.h5", "odd.h5", "-o", "all.h5", "--json").summary["n_samples"] == (
        2**33 + 1
    )
    model = streampca.solve("all.h5")
    assert model.n_samples == 2**33 + 1
    assert_allclose(model.explained_variance, [9, 4, 1], rtol=1e-12)


def test_merging_holds_two_matrices_however_many_there_are(tmp_path):
    width = 400
    for number in range(12):
        streampca.accumulate(planted(5, width, seed=number), tmp_path / f"{number}.h5")
    tracemalloc.start()
    try:
        merged = streampca.merge(tmp_path / "*.h5")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert merged.n_samples == 60
    assert peak < 2.5 * 8 * width**2


@pytest.mark.parametrize("count", [1, 2, 7, 20])
def test_parts_cover_every_row_once(cli, days, count):
    accumulate_parts(count)
    assert cli("merge", "part*.h5", "-o", "all.h5", "--json").summary["missing_parts"] == []
    assert_statistics("all.h5", *days)
    cli("solve", "all.h5", "-k", 3, "-o", "model.h5")
    assert_model("model.h5", svd(np.concatenate(days)))


def test_there_may_be_more_parts_than_rows(cli):
    rows = planted(3, 2)
    assert_statistics(streampca.merge(accumulate_parts(5, write_h5("few.h5", rows))), rows)


def test_a_share_does_not_depend_on_the_node(cli, days):
    shutil.copytree("runs", "mounted/elsewhere")
    cli("accumulate", "runs/*.h5", "--part", "0/2", "-o", "a.h5", "-j", 1)
    elsewhere = "mounted/elsewhere/*.h5", "-j", 3, "--memory-limit", "20GB"
    cli("accumulate", *elsewhere, "--part", "0/2", "-o", "same.h5")
    cli("accumulate", *elsewhere, "--part", "1/2", "-o", "b.h5")
    for name in ("a.h5", "same.h5"):
        assert_statistics(name, np.concatenate(days)[:600])
    assert_model(streampca.solve(["b.h5", "a.h5"]), svd(np.concatenate(days)))


def test_solve_names_the_missing_parts(cli, days):
    accumulate_parts(5, only=[0, 2, 3])
    assert "1/5, 4/5" in cli("merge", "part*.h5", "-o", "some.h5").stdout
    for given in ("some.h5", "part*.h5"):
        assert "1/5, 4/5" in cli("solve", given, "-o", "model.h5", status=1).stderr
    assert not Path("model.h5").exists()
    accumulate_parts(5, only=[1, 4])
    assert_model(streampca.solve(["part4.h5", "some.h5", "part1.h5"]), svd(np.concatenate(days)))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (["runs/day[12].h5"], ["runs/day[23].h5"]),
        (["runs/day2.h5"], ["copy-of-day2.h5"]),
        (["runs/*.h5", "--part", "1/3"], ["runs/*.h5", "--part", "1/3"]),
        (["runs/*.h5", "--part", "0/2"], ["runs/*.h5", "--part", "1/3"]),
        (["runs/*.h5", "--part", "2/3"], ["runs/day3.h5"]),
    ],
    ids=["a file", "a copy", "a part", "parts of two splits", "a part and a file"],
)
def test_rows_counted_twice_are_refused(cli, days, first, second):
    shutil.copy("runs/day2.h5", "copy-of-day2.h5")
    cli("accumulate", *first, "-o", "first.h5")
    cli("accumulate", *second, "-o", "second.h5")
    for verb in ("merge", "solve"):
        message = cli(verb, "first.h5", "second.h5", "-o", "out.h5", status=1).stderr
        assert all(word in message for word in ("first.h5", "second.h5", "counted twice"))
    assert not Path("out.h5").exists()


def test_a_merged_file_remembers_what_went_into_it(days):
    streampca.merge(accumulate_parts(2), "all.h5")
    with pytest.raises(InputError, match=r"all\.h5 and .*part1\.h5"):
        streampca.merge(["all.h5", "part1.h5"])
    with pytest.raises(InputError, match=r"day1\.h5.*twice"):
        Statistics.load("all.h5").update("runs/day1.h5")


def test_different_files_that_begin_alike_are_both_counted(cli):
    a, b = planted(100, 4, seed=1), planted(100, 4, seed=2)
    a[:10] = b[:10] = 0
    both = streampca.accumulate(write_h5("a.h5", a)) + streampca.accumulate(write_h5("b.h5", b))
    assert_statistics(both, a, b)


def test_an_input_that_changed_between_parts_is_refused(days):
    names = accumulate_parts(2, only=[0])
    Path("runs/day2.h5").unlink()
    write_h5("runs/day2.h5", days[1] + 1, chunks=(25, 8))
    accumulate_parts(2, only=[1])
    with pytest.raises(InputError, match=r"day2\.h5 changed between"):
        streampca.merge(names)


@pytest.mark.parametrize(
    ("width", "options", "reason"),
    [
        (3, {}, "3 features"),
        (4, {"log1p": True}, "log1p"),
        (4, {"normalize_total": 10}, "normalize_total"),
        (4, {"missing": "drop-samples"}, "missing"),
        (4, {"features": [0, 2]}, "selection of features"),
    ],
)
def test_other_features_or_options_are_refused(cli, width, options, reason):
    streampca.accumulate(planted(20, 4, offset=9), "plain.h5")
    streampca.accumulate(planted(20, width, offset=9), "other.h5", **options)
    message = cli("merge", "plain.h5", "other.h5", "-o", "all.h5", status=1).stderr
    assert all(word in message for word in ("plain.h5", "other.h5", reason)), message


def test_parts_with_different_gaps_merge_as_one_fit(cli):
    rows = planted(40, 5)
    rows[3, 1] = rows[35, 4] = np.nan
    write_h5("gaps.h5", rows)
    for index in range(2):
        streampca.accumulate("gaps.h5", f"part{index}.h5", part=(index, 2), missing="drop-features")
    with pytest.warns(streampca.StreamPCAWarning, match="2 of 5 features"):
        assert_model(streampca.solve("part*.h5"), svd(rows[:, [0, 2, 3]]))


@pytest.mark.parametrize(
    "options", [["--missing", "mean"], ["--clip", 5], ["--part", "2/2"], ["--part=0/2", "--update"]]
)
def test_what_could_not_be_merged_is_a_usage_error(cli, days, options):
    message = cli("accumulate", "runs/*.h5", "-o", "stats.h5", *options, status=2).stderr
    assert options[0].strip("-")[:4] in message


def test_other_kinds_of_file_are_not_statistics(cli, days):
    streampca.fit("runs/*.h5", "model.h5")
    assert "is a model file" in cli("solve", "model.h5", status=1).stderr
    assert "not written by streampca" in cli("solve", "runs/day1.h5", status=1).stderr
