"""The page as a whole: its heading, its safety and its refusals."""

import html
import re
import sys

import fsspec
import matplotlib
import matplotlib.image
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import streampca
from streampca.reporting import markup
from tests.reporting import cases, drawn
from tests.support import planted, walsh, write_h5

pytestmark = pytest.mark.filterwarnings("ignore::streampca.StreamPCAWarning")


@pytest.fixture
def page_of(tmp_path):
    def render(data, scores=None, **options):
        path = tmp_path / "page.html"
        streampca.report(streampca.fit(data, **options), path, scores=scores, overwrite=True)
        return path.read_text("utf-8")

    return render


def words(page):
    return " ".join(html.unescape(re.sub("</?bdi[^>]*>", "", page)).replace("<", " <").split())


def cells(page):
    return [html.unescape(re.sub("<[^>]*>", "", c)) for c in re.findall("<td>(.*?)</td>", page)]


def test_the_command_says_what_the_model_is_and_how_it_was_made(cli, tmp_path):
    data = np.c_[walsh(8, 3, 2, 1), np.full(8, np.nan)]
    fitting = "fit-transform", write_h5("run.h5", data, "frames"), "-k", 2, "--whiten"
    cli(*fitting, "-o", "scores.h5", "--save-model", "model.h5")
    done = cli("report", "model.h5", "--scores", "scores.h5", "-o", "report.html", "--json")
    assert done.summary["output"].endswith("report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    for fact in (
        "<b>3</b> of 4 features",
        "<b>92.9%</b> of the variance of the fitted data",
        "The total variance is 16. The cumulative share reaches 50% at PC 1, 90% at PC 2.",
        "1 of 4 features",
        "--diagnostics",
    ):
        assert fact in page
    assert {"fit-transform", "frames", str(tmp_path / "run.h5")} <= set(cells(page))
    assert "whiten = True" in words(page)
    assert not re.findall(r'(?:src|href)="(?!data:|#)', page)


def test_names_in_any_script_stay_text(tmp_path):
    page = cases.write_alarming_report(tmp_path, cases.named()).read_text("utf-8")
    assert all(cells(page).count(name) >= 4 for name in cases.NAMES)
    assert "<script" not in page and "<img" not in page
    assert f'title="{"long" * 100}"' in page


def test_markup_in_paths_axes_units_and_warnings_stays_text(cli, tmp_path):
    values = planted(20, 30)
    values[:, 0] = np.nan
    axis = {"<u>x": ("<u>x", np.arange(30), {"units": "<u>"})}
    for features in (
        xr.DataArray(values, axis, ("<u>t", "<u>x")),
        xr.DataArray(values.reshape(20, 2, 3, 5), dims=("<u>t", "<u>z", "<u>y", "<u>x")),
    ):
        features.assign_coords({"<u>t": range(20)}).to_dataset(name="<u>").to_zarr(
            "<u>.zarr", mode="w", consolidated=False
        )
        paths = "-o", "s.zarr", "--save-model", "<u>.h5", "--overwrite"
        cli("fit-transform", "<u>.zarr", "-d", "<u>", "-k", 1, *paths)
        cli("report", "<u>.h5", "--scores", "s.zarr", "-o", "r.html", "--overwrite")
        page = (tmp_path / "r.html").read_text("utf-8")
        assert "<u>" not in page
        assert all(f"&lt;u&gt;{rest}" in page for rest in (".h5", ".zarr", "x", "t"))


@pytest.mark.parametrize("code", ["\0", "\n", "\x9b", "\u202e", "\u2069", "\udcff"])
def test_codes_that_would_disguise_a_name_are_spelled_out(code):
    assert markup.name(f"a{code}b") == f"<bdi>a{ascii(code)[1:-1]}b</bdi>"


def test_data_without_variance_get_no_loadings_and_no_outliers(page_of):
    page = page_of(np.ones((5, 8, 8)), scores=np.zeros((5, 3)), n_components=3)
    assert "No component has any variance" in page
    assert "<image" not in page.partition("<h2>Scores")[0] and "ranking t2" not in page


@pytest.mark.parametrize("count", [0, 4])
def test_scores_that_are_all_missing(page_of, count):
    page = page_of(planted(9, 3), scores=np.full((count, 3), np.nan))
    assert ">0 samples of" in page
    assert ("Skipped for having no scores: 4" in page) == bool(count)


def test_the_page_is_the_same_whatever_the_users_matplotlib_settings(page_of):
    data = planted(30, 2)
    first = page_of(data, data)
    with matplotlib.rc_context({"text.usetex": True, "font.size": 40}):
        assert page_of(data, data) == first
        assert matplotlib.rcParams["font.size"] == 40


def test_the_page_can_go_to_a_url(tmp_path):
    url = f"memory://{tmp_path.name}/report.html"
    streampca.report(streampca.fit(planted(9, 3)), url)
    with fsspec.open(url) as file:
        assert file.read().endswith(b"</html>\n")


def test_refusals_leave_things_as_they_were(cli, tmp_path, monkeypatch):
    data = write_h5("x.h5", planted(20, 4))
    cli("fit-transform", data, "-k", 2, "-o", "scores.h5", "--save-model", "model.h5")
    cli("fit", data, "-k", 2, "--standardize", "-o", "other.h5")
    (tmp_path / "old.html").write_text("mine")
    before = sorted(tmp_path.iterdir())

    def refusal(*arguments, output="new.html", status=1):
        return cli("report", *arguments, "-o", output, status=status).stderr

    assert "another model" in refusal("other.h5", "--scores", "scores.h5")
    assert "4 scores a sample" in refusal("model.h5", "--scores", data)
    assert "scores.h5" in refusal("scores.h5")
    assert "--overwrite" in refusal("model.h5", output="old.html")
    assert ".html" in refusal("model.h5", output="new.pdf", status=2)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "pip install" in refusal("model.h5")
    assert sorted(tmp_path.iterdir()) == before
    assert (tmp_path / "old.html").read_text() == "mine"


def test_the_scree_plot_shows_the_threshold_only_after_auto(page_of):
    data = planted(500, 30, variances=[9, 4]) + np.random.default_rng(0).normal(0, 0.5, (500, 30))
    page = page_of(data, n_components="auto")
    assert 'id="threshold"' in page and re.search(r"white noise of level 0\.(49|50)", page)
    assert 'id="threshold"' not in page_of(data, n_components=2)


def test_the_elbow_shows_among_240_components_and_the_page_says_what_it_leaves_out():
    data = planted(400, 240, variances=[9, 6, 4, *[0.1] * 237])
    page = drawn.report(model := streampca.fit(pd.DataFrame(data).add_prefix("gene")))
    first, every, _ = page.section("Variance").plots
    assert_allclose(
        [bar.get_height() for bar in first.patches], model.explained_variance_ratio[:25]
    )
    assert len(drawn.curve(every)[0]) == 240 and every.get_yscale() == "log"
    assert "The first 12 of 240 components" in page.section("Loadings").text
    assert len(page.section("Loadings").each("figure")) == 12
