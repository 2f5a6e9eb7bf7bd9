"""What the architecture page promises of the code."""

import ast
import re
import subprocess
import sys
import threading
import traceback
from collections import Counter
from pathlib import Path

import pytest

import streampca
from streampca.numerics import blas
from tests.support import planted

ROOT, PACKAGE = Path(__file__).parents[1], Path(streampca.__file__).parent


def test_the_way_from_fit_to_blas_is_the_one_described(monkeypatch):
    caller, ways, syrk = threading.get_ident(), [], blas.syrk

    def watched(*given):
        waiting = traceback.extract_stack(sys._current_frames()[caller])
        files = [Path(frame.filename) for frame in (*waiting, *traceback.extract_stack())]
        ways.append([file.relative_to(PACKAGE) for file in files if file.is_relative_to(PACKAGE)])
        syrk(*given)

    monkeypatch.setattr(blas, "syrk", watched)
    streampca.fit(planted(50, 4))
    section = (ROOT / "docs/architecture.md").read_text().split("## From `fit` to BLAS")[1]
    described = re.findall(r"^\| `([\w/]+\.py)`", section.split("\n## ")[0], re.MULTILINE)
    assert [*dict.fromkeys(map(str, ways[0]))] == described


def trees():
    return {path: ast.parse(path.read_text()) for path in PACKAGE.rglob("*.py")}


def test_no_two_classes_share_a_name():
    nodes = (node for tree in trees().values() for node in ast.walk(tree))
    counts = Counter(node.name.lstrip("_") for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in counts.items() if count > 1] == []


def test_nothing_outside_its_folder_touches_what_is_private_to_a_model():
    private = {name for name in dir(streampca.Model) if re.match(r"_[a-z]", name)}
    touched = {
        (path.name, node.attr)
        for path, tree in trees().items()
        for node in ast.walk(tree)
        if path.parent.name != "model" and isinstance(node, ast.Attribute) and node.attr in private
    }
    assert private and touched == set()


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
