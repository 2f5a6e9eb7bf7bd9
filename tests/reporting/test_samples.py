"""What is drawn of the samples: scores on their axes, colours, outliers and drift."""

import tracemalloc
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.colors import to_hex
from numpy.testing import assert_allclose

import streampca
from streampca.reporting import figures, markup, score_file
from tests.reporting import cases, drawn
from tests.support import planted, svd, write_h5

pytestmark = [
    pytest.mark.filterwarnings("ignore::streampca.StreamPCAWarning"),
    pytest.mark.usefixtures("cli"),  # for its working directory
]
ROWS = planted(24_000, 6, variances=[9, 4, 0.01, 0.01, 0.01, 0.01])
PREFIX = "plant/north-hall/line-7/a-station-with-a-very-long-name/unit-"


@pytest.fixture(scope="module")
def model():
    return streampca.fit(batch(0, 20_000)[[*"uvwxyz"]], n_components=2, diagnostics=True)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(score_file, "_BLOCK_VALUES", 2**15)


def batch(start=20_000, stop=24_000):
    frame = pd.DataFrame(ROWS[start:stop].copy(), columns=[*"uvwxyz"])
    frame.insert(0, "id", [f"{PREFIX}{row}" for row in range(start, stop)])
    return frame.assign(site=np.where(np.arange(len(frame)) % 2, "odd", "even"))


def fitted_page(data, scores="s.nc", color_by=None, **options):
    model = streampca.fit_transform(data, scores, **{"n_components": 2} | options)
    return drawn.report(model, scores, color_by=color_by), model


def colours(axes):
    return np.array([*map(to_hex, axes.collections[0].get_facecolors())])


@pytest.mark.parametrize(("calendar", "year"), [("standard", 365), ("360_day", 360)])
def test_each_score_is_drawn_against_its_dates(calendar, year):
    data = cases.climate()[::-1]
    data.time.attrs["calendar"] = calendar
    page, model = fitted_page(data)
    _, *lines = page.section("Scores").plots
    for axes, scores in zip(lines, model.transform(data).T, strict=True):
        days, values = drawn.curve(axes)
        assert_allclose(days, 31 * np.arange(40), atol=1.1)
        assert_allclose(values, scores[::-1])
        assert drawn.ticks(axes.xaxis)["2003"] == 2 * year


def test_the_rows_of_a_table_are_put_in_the_order_of_their_times():
    hours = np.random.default_rng(0).permutation(48)
    when = pd.Timestamp("2024-03-01", tz="UTC") + pd.to_timedelta(hours, "h")
    page, _ = fitted_page(pd.DataFrame({"when": when, "a": hours / 2}), "s.parquet", n_components=1)
    axes = page.section("Scores").plots[-1]
    assert_allclose(np.diff(drawn.curve(axes)[1]), 0.5)
    assert min(drawn.ticks(axes.xaxis)).startswith("2024-03-01") and "when UTC" in page.text


def test_pixels_give_an_image_of_each_score_and_of_the_clusters_with_their_spectra():
    options = {"sample_axes": ("y", "x"), "n_components": 1, "clusters": 2}
    streampca.cluster(cases.scan(), "s.zarr", save_model="m.h5", **options)
    page = drawn.report("m.h5", "s.zarr")
    _, phases, first = (scores := page.section("Scores")).plots
    assert "x (nm)" in scores.text and first.yaxis_inverted()
    assert drawn.colour_at(first, 12, 2)[0] > 2 * drawn.colour_at(first, 12, 2)[2]
    assert drawn.colour_at(first, 2, 8)[0] < drawn.colour_at(first, 2, 8)[2]
    found = [to_hex(drawn.colour_at(phases, *place)) for place in ((2, 8), (12, 2))]
    assert found == [scores.legend["0"], scores.legend["1"]]
    energy, counts = drawn.curve(page.section("Clusters").plots[1])
    assert (energy[counts.argmax()], counts.max()) == pytest.approx((1.5, 1), abs=0.02)


@pytest.mark.parametrize("suffix", [".h5ad", ".parquet", ".nc"])
def test_clusters_are_coloured_by_default_and_in_the_order_of_their_numbers(suffix):
    streampca.cluster(ROWS[:300], f"s{suffix}", n_components=2, clusters=14, save_model="m.h5")
    model = streampca.Model.load("m.h5")
    part = drawn.report(model, f"s{suffix}").section("Scores")
    assert [*part.legend] == [*map(str, range(14))]
    points = part.plots[0].collections[0].get_offsets()
    nearest = np.linalg.norm(points[:, None] - model.centres, axis=2).argmin(axis=1)
    assert [*colours(part.plots[0])] == [part.legend[str(number)] for number in nearest]


def test_labels_give_groups_or_a_scale():
    data = anndata.AnnData(ROWS[:600])
    rank = np.argsort(np.argsort(svd(data.X, 1).scores[:, 0]))
    data.obs["kind"] = np.where(rank >= 300, "z<b>", [f"type {at % 17}" for at in rank])
    data.obs["many"] = np.where(rank >= 300, "zeta", [f"type {at % 50}" for at in rank])
    data.obs["leiden"], data.obs["depth"] = rank % 25, rank
    page, model = fitted_page(data, "s.h5ad", "kind")
    legend, axes = (part := page.section("Scores")).legend, part.plots[0]
    assert [*legend] == [*(f"type {at}" for at in range(17)), "z<b>"]
    assert len({*legend.values()} - {figures.GREY}) == 18
    by_rank = colours(axes)[np.argsort(axes.collections[0].get_offsets()[:, 0])]
    assert [*by_rank] == [legend[f"type {at % 17}" if at < 300 else "z<b>"] for at in range(600)]

    def coloured(label):
        return drawn.report(model, "s.h5ad", color_by=label).section("Scores")

    assert [*coloured("many").legend][-2:] == ["zeta", "rarer groups, or none"]
    assert [*coloured("leiden").legend] == [*map(str, range(25))]
    assert not (depth := coloured("obs/depth")).legend and depth.text.endswith(" 6 593")
    with pytest.raises(streampca.InputError, match="did you mean 'obs/kind'"):
        coloured("kinds")
    with pytest.raises(streampca.InputError, match="needs scores"):
        drawn.report(model, color_by="kind")


def test_a_distant_group_of_4_in_60000_is_drawn_and_a_wild_sample_squeezes_nothing(model):
    scores = np.random.default_rng(0).normal(0, [3, 2], (60_000, 2))
    group = [[25, 18], [25.1, 18], [25, 18.1], [25.1, 18.1]]
    scores[[7, 30_000, 45_000, 59_999]], scores[100], scores[200:203] = group, -1e9, np.nan
    part = drawn.report(model, scores).section("Scores")
    points, crosses = (each.get_offsets() for each in part.plots[0].collections)
    assert sorted(points[points[:, 0] > 20].tolist()) == sorted(group)
    assert len(points) < 21_000 and len(crosses) == 1 and np.abs(points).max() < 60
    assert "59,997 samples" in part.text and "no scores: 3" in part.text


def test_clean_data_raise_no_alert_and_list_only_what_is_past_the_limits(model):
    summary = streampca.transform(batch(), "s.csv", model=model, diagnostics=True)
    page = drawn.report(model, "s.csv")
    part = page.section("Outliers")
    assert 'class="alert"' not in page.html and "<details open" not in part.html
    assert part.text.count("no more than chance gives") == 2
    assert [len(each.rows) for each in part.each("table")] == [
        summary["n_over_t2"],
        summary["n_over_q"],
    ]


@pytest.mark.parametrize("whiten", [False, True])
def test_without_diagnostics_in_the_scores_t2_is_computed(whiten):
    model = streampca.fit(ROWS[:3000], n_components=2, diagnostics=True, whiten=whiten)
    reference = svd(ROWS[:3000], 2)
    t2 = (reference.scores**2 / reference.variances).sum(axis=1)
    columns = drawn.report(model, model.transform(ROWS[:3000])).section("Outliers").columns
    assert columns["Row of the scores"] == [*map(str, np.argsort(-t2)[:3])]
    assert_allclose([*map(float, columns["T²"])], np.sort(t2)[:-4:-1], rtol=5e-3)


@pytest.mark.parametrize("select", [None, ["site=odd"]])
@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_outliers_have_their_labels_their_file_and_their_row_in_it(model, suffix, select):
    first, second = batch(20_000, 20_100), batch(20_100, 20_200)
    first.loc[31, "x"], second.loc[57, "x"] = 50, 90
    first.to_csv("monday.csv", index=False), second.to_csv("tuesday.csv", index=False)
    streampca.transform("*day.csv", f"s{suffix}", model=model, diagnostics=True, select=select)
    worst = drawn.report(model, f"s{suffix}").section("Outliers").each("details")[-1]
    columns = {name: texts[:2] for name, texts in worst.columns.items()}
    assert (columns["File"], columns["Row"]) == (["tuesday.csv", "monday.csv"], ["57", "31"])
    assert [text[-10:] for text in columns["id"]] == ["unit-20157", "unit-20031"]
    assert columns["site"] == ["odd", "odd"] and worst.html.startswith("<details open")


def test_an_inputs_own_input_row_is_not_taken_for_its_rows(model):
    frame = batch(20_000, 20_010).assign(input_row=range(500, 510))
    frame.loc[7, "x"] = 90
    streampca.transform(frame, "s.parquet", model=model, diagnostics=True, select=["site=odd"])
    columns = drawn.report(model, "s.parquet").section("Outliers").each("table")[-1].columns
    assert (columns["input_row"], columns["Row of the scores"]) == (["507"], ["3"])


def test_outliers_of_a_grid_have_their_coordinates():
    time = pd.date_range("2001-01-01", periods=5)
    data = xr.DataArray(ROWS[:15].reshape(5, 3, 6).copy(), {"time": time}, ("time", "run", "x"))
    model = streampca.fit(data, n_components=2, diagnostics=True, sample_axes=("time", "run"))
    data[3, 2] += 50
    streampca.transform(data, "s.nc", model=model, diagnostics=True)
    columns = drawn.report(model, "s.nc").section("Outliers").each("table")[-1].columns
    assert (columns["time"], columns["run"]) == (["2001-01-04"], ["2"])


@pytest.mark.parametrize(
    "names",
    [
        [f"{PREFIX}{at}" for at in range(3)],
        [f"{PREFIX}{at}/{PREFIX}" for at in range(3)],
        [f"{start}{PREFIX}{at}{PREFIX}" for start in "ab" for at in range(2)],
    ],
)
def test_long_names_stay_distinct(names):
    short = markup.shortened(names, 48)
    assert len({*short}) == len(names) and (len(names) == 4 or max(map(len, short)) <= 48)


@pytest.mark.parametrize("scores", ["s.h5ad", "s.parquet", "s.nc"])
def test_a_users_own_t2_and_q_are_not_the_diagnostics(model, scores):
    frame = batch(20_000, 20_010).assign(t2=1e6, q=1e6)
    streampca.transform(frame, scores, model=model)
    page = drawn.report(model, scores)
    assert "1,000,000" not in page.text and 'class="alert"' not in page.html
    assert "The residual Q needs scores with" in page.text


def test_a_drifted_batch_is_headed_with_both_shares_and_an_alert(model):
    frame = batch()
    frame.loc[2000:, "x"] += 10
    frame.to_parquet("april.parquet")
    summary = streampca.transform("april.parquet", "s.h5", model=model, diagnostics=True)
    page = drawn.report(model, "s.h5")
    heading, (new, old) = (
        page.each("header")[0].text,
        (summary[f"variance_explained{end}"] for end in ("", "_at_fit")),
    )
    assert new < 0.7 and f"{new:.1%} of the variance of april.parquet" in heading
    assert old > 0.99 and f"{old:.1%} of the variance of the fitted data" in heading
    assert f"{summary['n_over_q']:,} of the 4,000 samples of april.parquet are past" in heading
    assert page.each("h2")[0].text == "Outliers"
    rows, q = drawn.curve(page.section("Outliers").plots[1])
    assert q[rows < 1990].max() < model.q_limit < q[rows > 2010].min()

    with h5py.File("s.h5", "a") as file:  # as an earlier release wrote it
        del file.attrs["arrays"], file.attrs["inputs"]
    older = drawn.report(model, "s.h5")
    assert "4,000 samples of s.h5" in older.text and "of the variance of s.h5" not in older.text


def test_a_model_without_limits_lists_no_outliers():
    page, _ = fitted_page(ROWS[:50])
    assert "has no limits" in (part := page.section("Outliers")).text and not part.rows


@pytest.mark.parametrize("scores", ["s.npy", "s.csv"])
def test_too_many_inputs_to_list_do_not_displace_the_mark_of_the_model(scores):
    Path("in").mkdir()
    for at in range(20):
        np.save(f"in/{at:0200}.npy", ROWS[5 * at : 5 * at + 5])
    streampca.fit_transform("in/*.npy", scores, n_components=2)
    with pytest.raises(streampca.InputError, match="another model"):
        drawn.report(streampca.fit(ROWS[:9], n_components=2), scores)


def test_memory_does_not_grow_with_the_samples(model, monkeypatch):
    monkeypatch.setattr(score_file, "_BLOCK_VALUES", 2**20)
    monkeypatch.setattr("streampca.reporting.page.render", lambda *given: "")
    random, peaks = np.random.default_rng(0), []
    for n in (2**19, 2**21):  # each is several whole blocks
        path = write_h5(f"{n}.h5", random.standard_normal((n, 2), np.float32), "scores")
        tracemalloc.start()
        try:
            drawn.report(model, path)
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    assert peaks[1] < peaks[0] + 1e6 < 60e6
