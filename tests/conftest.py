import json
import os
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

from streampca.cli import main

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["MPLBACKEND"] = "agg"

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out the tests marked slow")


def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


@pytest.fixture(scope="session")
def real_data():
    """The folder of public files written by other tools, which is not part of the project."""
    if not (folder := os.environ.get("STREAMPCA_REAL_DATA")):
        pytest.skip("STREAMPCA_REAL_DATA is not set")
    return Path(folder)


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Run a command in this process, in `tmp_path`. With --json, the result has `.summary`."""
    monkeypatch.chdir(tmp_path)

    def invoke(*arguments, status=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        if "--json" in arguments and not status:
            result.summary = json.loads(result.stdout)
        return result

    return invoke


@pytest.fixture(autouse=True)
def advice_is_usable(monkeypatch):
    """Fails a test in which an error or a warning advises an option that cannot be taken."""
    from streampca import StreamPCAError, api
    from tests.advice import faults_in

    call, faults = api.Verb.__call__, []

    def watched(verb, inputs, options, *rest, **paths):
        try:
            value, summary = call(verb, inputs, options, *rest, **paths)
        except StreamPCAError as error:
            faults.extend(faults_in(str(error), verb, options))
            raise
        if verb.name != "inspect":  # which repeats those of the model's fit
            faults.extend(f for text in summary["warnings"] for f in faults_in(text, verb, options))
        return value, summary

    monkeypatch.setattr(api.Verb, "__call__", watched)
    yield
    assert not faults
