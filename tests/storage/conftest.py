import pytest

from streampca.storage.files import spool
from streampca.storage.formats import parquet


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(parquet, "BATCH_BYTES", 1000)
    monkeypatch.setattr(spool, "_IN_MEMORY_BYTES", 0)
