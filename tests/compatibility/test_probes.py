"""A checkpoint from within a pass with probes keeps resuming. Running this wrote it."""

import shutil
from pathlib import Path
from unittest import mock

import pytest
from numpy.testing import assert_allclose

import streampca
from streampca.passes import tallying
from tests.compatibility.cases import needing_probes
from tests.support import svd

STORED = Path(__file__).with_name("with-probes")
DATA = needing_probes()
OPTIONS = {"n_components": 5, "precision": "float32", "n_jobs": 1, "checkpoint_every": 1e-6}


class TooManyRows(Exception):
    pass


def fit(folder, most_rows):
    rows, add = [], tallying.TallyAccumulator.add

    def counted(total, tile):
        rows.append(len(tile.rows))
        if sum(rows) > most_rows:
            raise TooManyRows
        add(total, tile)

    with mock.patch.object(tallying.TallyAccumulator, "add", counted):
        return streampca.fit(DATA, checkpoint=folder, **OPTIONS)


@pytest.mark.filterwarnings("error")  # that float32 could not be shown to be accurate
def test_it_goes_on_from_where_it_was(tmp_path):
    model = fit(shutil.copytree(STORED, tmp_path / "saved"), most_rows=len(DATA) // 2)
    assert_allclose(model.explained_variance, svd(DATA).variances, rtol=1e-6)


if __name__ == "__main__":
    with mock.patch.object(tallying, "TILE_BYTES", 0), pytest.raises(TooManyRows):
        fit(STORED, most_rows=len(DATA))
