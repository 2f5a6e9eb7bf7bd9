"""The first cases of each fuzzer, in a process of their own, since a failure may be a crash."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.fuzzing.targets import TARGETS


@pytest.mark.slow
def test_no_parser_crashes_hangs_or_shows_a_traceback():
    command = sys.executable, "-m", "tests.fuzzing.fuzz", *TARGETS, "--cases", "120"
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert done.returncode == 0, done.stderr
    for outcomes in json.loads(done.stdout).values():
        assert outcomes["read"] > 0 and outcomes["refused"] > 0
