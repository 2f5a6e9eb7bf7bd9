import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest

import streampca
from tests.field_files import write_field_files
from tests.pipelines.checks import assert_model
from tests.support import planted, svd, write_h5

CONFIGS = sorted((Path(__file__).parents[2] / "configs").glob("*.toml"))
JOB = """# Größe
command = "fit"
inputs = ["données/day*.h5"]
output = "out/model.h5"
n_components = 3
center = false
"""


@pytest.fixture
def job(tmp_path):
    """A config's path, away from the working directory, and the data that `JOB` names."""
    folder, data = tmp_path / "jobs [1]", planted(60, 6)
    (folder / "données").mkdir(parents=True)
    write_h5(folder / "données/day1.h5", data)
    return folder / "job.toml", data


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("config", CONFIGS, ids=lambda path: path.name)
def test_an_example_does_what_its_keys_do_in_python(config, cli, tmp_path, monkeypatch):
    (folder := tmp_path / "data").mkdir()
    write_field_files(folder)
    summary = cli("run", shutil.copy(config, folder), "--json").summary

    monkeypatch.chdir(folder)
    settings = tomllib.loads(config.read_text())
    assert summary["output"] == str(folder / settings["output"])
    verb = getattr(streampca, settings.pop("command").replace("-", "_"))
    result = verb(settings.pop("inputs"), **settings, overwrite=True)
    assert summary["n_samples"] == result.n_samples > 0
    if isinstance(result, streampca.Model):
        np.testing.assert_allclose(summary["explained_variance"], result.explained_variance)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_as_editors_save_it(cli, job, encoding, newline):
    path, data = job
    path.write_text(JOB, encoding, newline=newline)
    cli("run", path)
    assert_model(path.parent / "out/model.h5", svd(data, center=False))


def test_keys_may_be_spelled_as_flags_and_values_as_text(cli, job):
    path, _ = job
    path.write_text(JOB.replace("n_components = 3", 'n-components = "2"'))
    assert cli("run", path, "--json").summary["n_components"] == 2


def test_every_kind_of_path_is_relative_to_the_file(cli, job):
    path, data = job
    np.save(path.parent / "mask.npy", np.arange(6) > 1)
    write_h5(path.parent / "weights.h5", np.full(6, 4.0), "w")
    more = 'features = "mask.npy"\nfeature_weights = "weights.h5::w"\ncheckpoint = "saved"\n'
    path.write_text(JOB + more)
    cli("run", path)
    assert_model(path.parent / "out/model.h5", svd(2 * data[:, 2:], center=False))
    assert not Path("saved").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("n_components", "n_componets", "did you mean 'n_components'?"),
        ("= 3", "= 0", "n_components must be a count from 1"),
        ("false", '"no"', "center must be true or false"),
        ("false", "False", "line 6"),
        ("= 3", "=\N{NO-BREAK SPACE}3", r"it reads 'n_components =\xa03'"),
        ('command = "fit"', "", "'command' is missing"),
        ('"fit"', '"fitt"', "must be one of fit, transform"),
        ('"fit"', '"transform"', "has no option 'n_components'"),
        ('inputs = ["données/day*.h5"]', "", "needs the key 'inputs'"),
        ('["données/day*.h5"]', "[]", "at least one path"),
        ("center = false", "n-components = 2", "given twice"),
        ("out/model", "out\\model", "with / between folders"),
        ("out/model", "out\\new", "with / between folders"),
    ],
)
def test_a_mistake_is_named(cli, job, old, new, message):
    path, _ = job
    path.write_text(JOB.replace(old, new))
    said = cli("run", path, status=2).stderr
    assert message in said and "job.toml" in said


def test_a_file_that_cannot_be_read(cli, job):
    path, _ = job
    assert "cannot read the config" in cli("run", path, status=2).stderr
    for encoding in ("cp1252", "utf-16"):
        path.write_text(JOB, encoding)
        assert "not UTF-8" in cli("run", path, status=2).stderr
