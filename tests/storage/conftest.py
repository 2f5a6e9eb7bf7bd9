import pytest

from streampca.files import scratch
from streampca.read.formats import table
from tests.storage.servers import serving


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(table, "BATCH_BYTES", 1000)
    monkeypatch.setattr(scratch, "_IN_MEMORY_BYTES", 0)


@pytest.fixture
def web(tmp_path):
    with serving(tmp_path) as server:
        yield server
