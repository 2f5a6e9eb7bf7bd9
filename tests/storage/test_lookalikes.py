"""Files that differ only in their values are parsed once, and no others are taken for such."""

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose

import streampca
from streampca.read import inputs
from tests.support import planted, svd, write_h5

DATA = planted(60, 5)
PARTS = np.split(DATA, 6)


@pytest.fixture
def parsed(monkeypatch):
    names, open_member = [], inputs.open_member

    def watched(item, *given):
        names.append(item.name)
        return open_member(item, *given)

    monkeypatch.setattr(inputs, "open_member", watched)
    return names


@pytest.mark.parametrize("suffix", ["h5", "npy"])
def test_only_a_change_of_layout_is_parsed(tmp_path, parsed, suffix):
    write = write_h5 if suffix == "h5" else np.save
    for number, part in enumerate(PARTS):
        write(tmp_path / f"{number}.{suffix}", part.astype(">f8" if number == 3 else "<f8"))
    model = streampca.fit(tmp_path / "*", n_components=3)
    assert parsed == [f"{number}.{suffix}" for number in (0, 3, 4)]
    assert_allclose(model.explained_variance, svd(DATA, 3).variances)


def test_attributes_and_other_arrays_are_each_files_own(tmp_path):
    weights = np.arange(60) % 7
    for number, part in enumerate(PARTS):
        scale = [1.0, 1.0, 2.0, 4.0, 1.0, 1.0][number]
        with h5py.File(tmp_path / f"{number}.h5", "w") as file:
            file["X"], file["w"] = part / scale, np.split(weights, 6)[number // 2]
            file["X"].attrs["scale_factor"] = scale
    model = streampca.fit(tmp_path / "*", n_components=3, sample_weights="w")
    copies = np.concatenate([np.split(weights, 6)[number // 2] for number in range(6)])
    assert_allclose(model.explained_variance, svd(DATA.repeat(copies, axis=0), 3).variances)


def test_errors_name_the_right_file(tmp_path):
    paths = [write_h5(tmp_path / f"{number}.h5", part) for number, part in enumerate(PARTS)]
    with h5py.File(paths[4], "r+") as file:
        file["X"][2, 1] = np.nan
    with pytest.raises(streampca.InputError, match=r"4\.h5, row 2, column 1"):
        streampca.fit(paths)
    paths[2].write_bytes(paths[2].read_bytes()[:-8])
    with pytest.raises(streampca.InputError, match=r"2\.h5.*truncated"):
        streampca.fit(paths)


def test_a_file_that_is_open_for_writing_is_parsed(tmp_path, parsed):
    paths = [write_h5(tmp_path / f"{number}.h5", part) for number, part in enumerate(PARTS)]
    with h5py.File(paths[5], "r+") as file:
        file["X"][0, 0] = 9  # not yet on disk
        model = streampca.fit(paths, n_components=3)
    changed = DATA.copy()
    changed[50, 0] = 9
    assert parsed == ["0.h5", "5.h5"]
    assert_allclose(model.explained_variance, svd(changed, 3).variances)
