"""A result that its type cannot hold is refused, and never written as infinite."""

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose

import streampca
from tests.support import read_h5, write_h5

pytestmark = pytest.mark.filterwarnings("ignore::streampca.StreamPCAWarning")
TWINS = np.random.default_rng(0).normal(size=(500, 4)) + np.linspace(-9, 9, 500)[:, None]


def with_row(value):
    data = TWINS.astype(np.float32)
    data[7] = value
    return data


def refused():
    return pytest.raises(streampca.InputError, match="too large for float32")


@pytest.mark.parametrize("verb", [streampca.fit_transform, streampca.denoise])
def test_packed_values(tmp_path, verb):
    path = tmp_path / "x.h5"
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=(TWINS * 1000).astype(np.int16)).attrs["scale_factor"] = 1e35
    with refused():
        verb(path, tmp_path / "out.h5", n_components=2)
    assert not (tmp_path / "out.h5").exists()


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_scores_of_a_huge_row(tmp_path, precision):
    model = streampca.fit(TWINS.astype(np.float32), n_components=2, precision=precision)
    with refused():
        streampca.transform(with_row(3e38), tmp_path / "out.h5", model=model)
    with refused():
        model.transform(with_row(3e38))


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_scores_whose_squares_alone_overflow(tmp_path, precision):
    model = streampca.fit(TWINS.astype(np.float32), n_components=1, precision=precision)
    path = write_h5(tmp_path / "x.h5", data := with_row(1e30))
    streampca.transform(path, tmp_path / "out.h5", model=model)
    assert_allclose(read_h5(tmp_path / "out.h5")[7], model.components @ data[7], rtol=1e-6)
    with refused():
        streampca.transform(path, tmp_path / "q.h5", model=model, diagnostics=True)
