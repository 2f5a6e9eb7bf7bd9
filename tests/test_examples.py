"""The examples run, and the figures that they print show what they set out to show."""

import re
import runpy
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose

EXAMPLES = Path(__file__).parents[1] / "examples"


def run_example(name, capsys):
    """Its variables, and the numbers on each line that it printed."""
    variables = runpy.run_path(str(EXAMPLES / name))
    lines = capsys.readouterr().out.replace(",", "").splitlines()
    return variables, [[float(x) for x in re.findall(r"\d+\.?\d*", line)] for line in lines]


def test_a_few_scores_cluster_as_well_as_all_the_pixels(capsys):
    _, (_, (n_pixels, on_pixels), (n_scores, on_scores)) = run_example("clustering.py", capsys)
    assert n_scores < n_pixels / 4
    assert on_scores > max(0.6, on_pixels - 0.03)


def test_compression_keeps_its_bound_and_gains_from_a_wider_one(capsys):
    bounds, ratios, errors = np.array(run_example("compression.py", capsys)[1]).T
    assert (errors <= bounds).all()
    assert 1.5 < ratios[0] < ratios[1] < ratios[2]


def test_denoising_halves_the_squared_error(capsys):
    variables, ((before,), (_, after)) = run_example("denoising.py", capsys)
    assert_allclose(before, variables["NOISE"], rtol=0.01)
    assert after**2 < before**2 / 2
