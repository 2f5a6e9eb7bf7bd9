"""The examples run, and the figures that they print show what they set out to show."""

import re
import runpy
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose

from tests.support import svd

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


def test_compression_has_the_least_error_that_its_size_allows(capsys):
    variables, (_, *lines) = run_example("compression.py", capsys)
    patches = variables["patches"]
    counts, sizes, factors, errors, _ = np.array(lines).T
    variances = svd(patches, ddof=0).variances
    least = [np.sqrt(variances[int(k) :].sum() / len(variances)) for k in counts]
    assert_allclose(errors, least, atol=0.006)
    assert_allclose(factors, patches.nbytes / sizes, atol=0.1)
    assert (sizes > 4 * len(patches) * counts).all()
    assert factors.min() > 2


def test_denoising_halves_the_squared_error(capsys):
    variables, ((before,), (_, after)) = run_example("denoising.py", capsys)
    assert_allclose(before, variables["NOISE"], rtol=0.01)
    assert after**2 < before**2 / 2
