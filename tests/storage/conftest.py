import pytest

from streampca.storage.files import spool
from streampca.storage.formats import table


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(table, "BATCH_BYTES", 1000)
    monkeypatch.setattr(spool, "_IN_MEMORY_BYTES", 0)
