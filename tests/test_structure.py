"""What the architecture page promises of the code."""

import itertools
import subprocess
import sys
import threading
import tomllib
import traceback
from pathlib import Path

import pytest

import streampca
from streampca.engine import executors
from streampca.numerics import blas
from tests.support import planted

ROOT, PACKAGE = Path(__file__).parents[1], Path(streampca.__file__).parent


def test_the_way_from_fit_to_blas_only_goes_down(monkeypatch):
    caller, ways, syrk = threading.get_ident(), [], blas.syrk

    def watched(*given):
        waiting = traceback.extract_stack(sys._current_frames()[caller])
        files = [Path(frame.filename) for frame in (*waiting, *traceback.extract_stack())]
        ways.append([file.relative_to(PACKAGE) for file in files if file.is_relative_to(PACKAGE)])
        syrk(*given)

    monkeypatch.setattr(blas, "syrk", watched)
    streampca.fit(planted(50, 4))
    assert Path(executors.__file__).relative_to(PACKAGE) in ways[0]

    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]
    layers = contracts["contracts"][0]["layers"]
    depths = {name: depth for depth, layer in enumerate(layers) for name in layer.split(" | ")}
    way = [depths[file.parts[0].removesuffix(".py")] for file in ways[0]]
    assert all(upper <= lower for upper, lower in itertools.pairwise(way)), ways[0]


@pytest.mark.slow
def test_a_type_checker_knows_the_keywords(tmp_path):
    calls = ["n_components=3, whiten=True", "n_component=3", "whiten='yes'"]
    lines = ["import streampca", *(f"streampca.fit([], {call}).mean" for call in calls)]
    (tmp_path / "program.py").write_text("\n".join(lines))
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "program.py"]
    report = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    errors = [line for line in report.splitlines() if "error:" in line]
    assert len(errors) == 2, report
    assert '3: error: Unexpected keyword argument "n_component"' in errors[0]
    assert '4: error: Argument "whiten"' in errors[1]
