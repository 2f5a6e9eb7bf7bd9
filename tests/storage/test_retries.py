"""Servers that fail now and then, or for good."""

import collections
import threading

import numpy as np
import pandas as pd
import pytest
import s3fs
import zarr
from moto.server import DomainDispatcherApplication, create_backend_app
from numpy.testing import assert_allclose
from werkzeug.serving import make_server

import streampca
from streampca import InputError
from tests.support import planted, svd, write_h5

pytestmark = pytest.mark.usefixtures("cli")  # for its working directory
DATA = planted(40, 6)
WRITERS = {
    "x.npy": lambda path: np.save(path, DATA),
    "x.h5": lambda path: write_h5(path, DATA, compression="gzip"),
    "x.zarr": lambda path: zarr.create_array(path, data=DATA, chunks=(20, 6)),
    "x.parquet": lambda path: pd.DataFrame(DATA).add_prefix("x").to_parquet(path),
}


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    monkeypatch.setattr("streampca.files.http._PAUSES", [0.001] * 5)


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("fault", [503, 429, 500, "dropped", "cut short"])
def test_every_http_request_may_fail_twice(web, name, fault):
    WRITERS[name](name)
    web.fault = lambda path, attempt: fault if attempt % 3 else None
    model = streampca.fit(f"{web.url}/{name}")
    assert_allclose(model.explained_variance, svd(DATA).variances, rtol=1e-9)


@pytest.mark.parametrize("failing", ["x.npy", "x.zarr/zarr.json", "x.zarr/c/1/0"])
def test_a_lasting_http_error_is_not_taken_for_something_absent(web, failing):
    name = failing.partition("/")[0]
    WRITERS[name](name)
    web.fault = lambda path, attempt: 503 if path.endswith(failing) else None
    with pytest.raises(InputError, match=f"cannot read .*{name}: 503"):
        streampca.fit(f"{web.url}/{name}", accept=["absent-chunks"])


def test_a_missing_file_is_not_asked_for_again(web):
    with pytest.raises(InputError, match="does not exist"):
        streampca.fit(f"{web.url}/x.npy")
    assert max(web.asked.values()) < 5


@pytest.fixture
def s3():
    """A server whose `fails` says which requests get a 503, with a client and the options."""
    moto, asked = DomainDispatcherApplication(create_backend_app), collections.Counter()

    def application(environ, respond):
        request = " ".join(environ[key] for key in ("REQUEST_METHOD", "PATH_INFO", "QUERY_STRING"))
        asked[request] += 1
        if not server.fails(request, asked[request]):
            return moto(environ, respond)
        respond("503 Slow Down", [("Content-Length", "0")])
        return []

    server = make_server("127.0.0.1", 0, application, threaded=True)
    server.fails, server.asked = lambda request, attempt: False, asked
    server.options = {"endpoint_url": f"http://127.0.0.1:{server.port}", "key": "a", "secret": "b"}
    server.options["client_kwargs"] = {"region_name": "us-west-2"}
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    server.client = s3fs.S3FileSystem(**server.options)
    server.client.mkdir("retries")
    yield server
    server.fails = lambda request, attempt: False
    server.client.rm("retries", recursive=True)
    server.shutdown()


@pytest.mark.slow
def test_s3_errors_are_retried_and_never_taken_for_absent_chunks(s3):
    WRITERS["x.zarr"]("x.zarr")
    s3.client.put("x.zarr", "retries/x.zarr", recursive=True)
    s3.asked.clear()
    parts = "x.zarr/c/1/0", "prefix=x.zarr%2Fc%2F1", "prefix=x.zarr/c/1"
    s3.fails = lambda request, attempt: attempt == 1 and any(part in request for part in parts)
    model = streampca.fit("s3://retries/x.zarr", storage_options=s3.options)
    assert_allclose(model.explained_variance, svd(DATA).variances, rtol=1e-9)

    s3.fails = lambda request, attempt: any(part in request for part in parts[1:])
    impatient = {**s3.options, "config_kwargs": {"retries": {"max_attempts": 0}}}
    with pytest.raises(InputError, match=r"cannot read s3://retries/x\.zarr"):
        streampca.fit("s3://retries/x.zarr", storage_options=impatient, accept=["absent-chunks"])


@pytest.mark.slow
def test_a_pattern_does_not_pass_over_a_folder_that_cannot_be_listed(s3):
    np.save("x.npy", DATA)
    for day in ("monday", "tuesday"):
        s3.client.put("x.npy", f"retries/runs/{day}/x.npy")
    impatient = {**s3.options, "config_kwargs": {"retries": {"max_attempts": 0}}}
    pattern = "s3://retries/runs/*/*.npy"
    assert streampca.open_source(pattern, storage_options=impatient).shape == (80, 6)
    s3.fails = lambda request, attempt: "tuesday" in request
    with pytest.raises(InputError, match="cannot read s3://retries/runs"):
        streampca.open_source(pattern, storage_options=impatient)


@pytest.mark.slow
def test_an_object_that_is_replaced_stops_the_job(s3):
    np.save("x.npy", DATA)
    np.save("y.npy", 2 * DATA)
    s3.client.put("x.npy", "retries/x.npy")
    samples = streampca.open_source("s3://retries/x.npy", storage_options=s3.options)
    s3.client.put("y.npy", "retries/x.npy")
    with pytest.raises(InputError, match=r"x\.npy has changed"):
        streampca.fit(samples)
