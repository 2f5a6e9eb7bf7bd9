"""What an earlier release wrote for each solver and step still opens and updates."""

import zipfile
from pathlib import Path

import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose

import streampca
from tests.compatibility import cases
from tests.compatibility.cases import DATA, GAPPY, HALF, K
from tests.support import read_h5, write_h5

ARCHIVE = Path(__file__).with_name("version-1") / "archive.zip"
pytestmark = pytest.mark.filterwarnings("ignore::streampca.StreamPCAWarning")


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """Unpacks a file or a folder into the working folder, and returns its name."""
    monkeypatch.chdir(tmp_path)

    def unpack(name):
        with zipfile.ZipFile(ARCHIVE) as archive:
            archive.extractall(members=[n for n in archive.namelist() if n.split("/")[0] == name])
        return name

    return unpack


def assert_model(model, data, options, tolerance=1e-9):
    reference = cases.expected(data, options)
    reach = tolerance * np.nanmax(np.abs(reference.scores))
    assert_allclose(model.explained_variance, reference.variances, rtol=tolerance)
    assert_allclose(model.components, reference.components, rtol=0, atol=tolerance)
    assert_allclose(model.transform(data), reference.scores, rtol=0, atol=reach)


def assert_statistics(statistics, data, options):
    values, _, columns = cases.prepared(data, options)
    assert statistics.n_samples == len(values)
    assert_allclose(statistics.mean[columns], values.mean(axis=0))
    assert_allclose(statistics.covariance()[np.ix_(columns, columns)], np.cov(values.T))
    assert_model(streampca.solve(statistics, n_components=K), data, options)


@pytest.mark.parametrize("solver", cases.SOLVERS)
@pytest.mark.parametrize("name", cases.MODELS)
def test_a_model(stored, name, solver):
    model = streampca.Model.load(stored(f"model-{name}-{solver}.h5"))
    assert model.solver == solver
    assert_model(model, *cases.MODELS[name])
    model.save("again.h5")
    assert streampca.Model.load("again.h5") == model


@pytest.mark.parametrize(
    ("name", "solver"),
    [
        *((name, "covariance") for name in cases.MODELS),
        *(("every-step", s) for s in cases.SOLVERS[1:]),
    ],
)
def test_scores_go_back_through_their_model(stored, name, solver):
    scores, model = stored(f"scores-{name}-{solver}.h5"), stored(f"model-{name}-{solver}.h5")
    wanted = cases.expected(*cases.MODELS[name]).scores
    assert_allclose(read_h5(scores), wanted)
    streampca.inverse_transform(scores, "restored.h5", model=model)
    restored = cases.restored(wanted, *cases.MODELS[name])
    assert_allclose(read_h5("restored.h5", "reconstruction"), restored)


def test_scores_refuse_another_model(stored):
    scores, model = stored("scores-plain-covariance.h5"), stored("model-log1p-covariance.h5")
    with pytest.raises(streampca.InputError, match="model"):
        streampca.inverse_transform(scores, "restored.h5", model=model)


@pytest.mark.parametrize("name", cases.MODELS)
def test_a_config(cli, stored, name):
    cases.write_config_inputs(name)
    config = Path(stored(f"config-{name}.toml"))
    cli("run", config)
    model = streampca.Model.load("model.h5")
    assert f'solver = "{model.solver}"' in config.read_text()
    assert_model(model, *cases.MODELS[name])


@pytest.mark.parametrize("name", cases.STATISTICS)
def test_statistics_merge_and_update(stored, name):
    path, (data, options) = stored(f"statistics-{name}.h5"), cases.STATISTICS[name]
    rest = streampca.accumulate(data[HALF:], **options)
    assert_statistics(streampca.merge([path, rest]), data, options)
    assert_statistics(streampca.Statistics.load(path).update(data[HALF:]), data, options)
    days = [write_h5("day1.h5", data[:HALF]), write_h5("day2.h5", data[HALF:])]
    assert_statistics(streampca.accumulate(days, path, update=True, **options), data, options)


def test_statistics_refuse_rows_prepared_otherwise(stored):
    with pytest.raises(streampca.InputError, match="log1p"):
        streampca.merge([stored("statistics-log1p.h5"), streampca.accumulate(DATA[HALF:])])


@pytest.mark.parametrize("name", cases.CHECKPOINTS)
def test_a_job_with_its_checkpoint_starts_again(stored, caplog, name):
    caplog.set_level("INFO", "streampca")
    data, options, *_ = cases.CHECKPOINTS[name]
    result, _ = cases.run_job(streampca, name, stored(f"checkpoint-{name}"))
    assert "starting again" in caplog.text
    if name == "accumulate":
        assert_statistics(result, data, options)
    else:
        is_exact = data.dtype == np.float64 and options.get("solver") != "krylov"
        assert_model(result, data, options, 1e-9 if is_exact else 1e-5)


@pytest.mark.parametrize("verb", cases.WRITING)
def test_a_job_with_its_unfinished_output_starts_again(stored, verb):
    stored(cases.MODEL)
    cases.run_writing_job(streampca, verb, stored(f"checkpoint-{verb}"))

    data, options = cases.writing_input(verb), cases.EVERY_STEP
    if verb == "fit_transform":
        name, wanted = "scores", cases.expected(data, options).scores
    elif verb == "transform":
        name, wanted = "scores", np.tile(cases.expected(GAPPY, options).scores, (cases.REPEATS, 1))
    else:
        name, wanted = "reconstruction", cases.restored(data, GAPPY, options)
    assert_allclose(zarr.open_array(cases.OUTPUT, path=name, mode="r")[...], wanted)
