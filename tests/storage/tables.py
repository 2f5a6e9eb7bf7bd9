"""One matrix as tables of two kinds, those who write them, and a check of its scores."""

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
from numpy.testing import assert_allclose

import streampca
from tests.support import planted, svd

VALUES = planted(300, 6, dtype=np.float32)
EXPECTED = svd(VALUES, 2)


def vectors(values=VALUES):
    lists = pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
    lang = np.array(["en", "de", "en"])[np.arange(len(values)) % 3]
    return pa.table({"id": np.arange(len(values)), "lang": lang, "embedding": lists})


def columns(values=VALUES):
    named = {f"x{at}": column for at, column in enumerate(values.T.astype(float))}
    return pa.table({"name": [f"row {at}" for at in range(len(values))], **named})


def write_stream(table, path):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, 70)


WRITERS = {
    "pyarrow.parquet": lambda table, path: pq.write_table(table, path, row_group_size=130),
    "pandas.parquet": lambda table, path: table.to_pandas().to_parquet(path),
    "polars.parquet": lambda table, path: pl.from_arrow(table).write_parquet(path),
    "duckdb.parquet": lambda table, path: duckdb.from_arrow(table).to_parquet(path),
    "pyarrow.feather": lambda table, path: pa.feather.write_feather(table, path, chunksize=70),
    "polars.arrow": lambda table, path: pl.from_arrow(table).write_ipc(path),
    "stream.arrows": write_stream,
}
TEXT_WRITERS = {
    "pandas.csv": lambda table, path: table.to_pandas().to_csv(path, index=False),
    "pandas.tsv.gz": lambda table, path: table.to_pandas().to_csv(path, sep="\t", index=False),
    "polars.csv": lambda table, path: pl.from_arrow(table).write_csv(path),
    "duckdb.csv": lambda table, path: duckdb.from_arrow(table).to_csv(path),
}


def check(data, first_label, **options):
    streampca.fit_transform(data, "s.parquet", n_components=2, overwrite=True, **options)
    found = pq.read_table("s.parquet")
    assert_allclose(np.stack(found["scores"].to_numpy()), EXPECTED.scores, atol=2e-5)
    assert found[0].to_pylist() == first_label.to_pylist()
