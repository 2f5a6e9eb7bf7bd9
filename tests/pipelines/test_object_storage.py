"""Inputs and outputs in a bucket of an S3 server on loopback."""

import json
import signal
import uuid
from pathlib import Path

import fsspec
import h5py
import numpy as np
import pandas as pd
import pytest
import s3fs
import zarr
from moto.server import ThreadedMotoServer
from numpy.testing import assert_allclose

import streampca
from streampca import Model, Statistics
from tests.pipelines.checks import assert_model, assert_scores, assert_statistics
from tests.support import read_h5, svd

pytestmark = pytest.mark.slow

KEY, SECRET = "DUMMYKEY0123", "dummy01/secret+4567"


class Bucket:
    def __init__(self, endpoint):
        self.options = {"endpoint_url": endpoint, "key": KEY, "secret": SECRET}
        self.options["client_kwargs"] = {"region_name": "us-west-2"}
        self.access = {"storage_options": self.options}
        self.flags = [
            f"--storage-option={key}={value if isinstance(value, str) else json.dumps(value)}"
            for key, value in self.options.items()
        ]
        self.fs = fsspec.filesystem("s3", use_listings_cache=False, **self.options)
        self.name = uuid.uuid4().hex
        self.fs.mkdir(self.name)

    def __truediv__(self, path):
        return f"s3://{self.name}/{path}"

    def names(self):
        return sorted({key.split("/")[1] for key in self.fs.find(self.name)})

    def fetch(self, path):
        """A local copy, so that a check does not depend on the code under test."""
        self.fs.get(self / path, copy := f"{uuid.uuid4().hex}-{path}", recursive=True)
        return copy


@pytest.fixture(scope="module")
def endpoint():
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture
def bucket(endpoint, days):
    """It holds the runs."""
    made = Bucket(endpoint)
    made.fs.put("runs", made / "runs", recursive=True)
    return made


@pytest.fixture
def reference(days):
    return svd(np.concatenate(days))


def machine(folder):
    """The environment of a run that shares no lock with any other."""
    Path(folder).mkdir()
    return {"TMPDIR": str(Path(folder).resolve())}


def test_a_glob_finds_hdf5_and_zarr_in_natural_order(cli, bucket, days, reference):
    bucket.fs.rm(bucket / "runs/day3.h5")
    zarr.create_array("day10.zarr", data=days[2], chunks=(100, 8))
    bucket.fs.put("day10.zarr", bucket / "runs/day10.zarr", recursive=True)
    cli("fit-transform", bucket / "runs/day*", "-o", "scores.h5", *bucket.flags)
    assert_scores("scores.h5", reference)


@pytest.mark.parametrize("scores", ["scores.zarr", "scores.h5", "scores.nc"])
def test_every_step_works_in_a_bucket(cli, bucket, days, reference, scores):
    runs, model = bucket / "runs/*.h5", bucket / "model.h5"
    cli("fit-transform", runs, "-o", bucket / scores, "--save-model", model, *bucket.flags)
    cli("inverse-transform", bucket / scores, "-m", model, "-o", bucket / "x.h5", *bucket.flags)
    assert_model(Model.load(model, **bucket.access), reference)
    assert_scores(bucket.fetch(scores), reference)
    assert_allclose(read_h5(bucket.fetch("x.h5"), "reconstruction"), np.concatenate(days))
    assert bucket.names() == ["model.h5", "runs", scores, "x.h5"]


def test_parts_merge_and_solve_in_a_bucket(cli, bucket, days, reference):
    for index in range(2):
        part = "--part", f"{index}/2", "-o", bucket / f"parts/{index}.h5"
        cli("accumulate", bucket / "runs/*.h5", *part, *bucket.flags)
    cli("merge", bucket / "parts/*", "-o", bucket / "all.h5", *bucket.flags)
    assert_statistics(bucket / "all.h5", *days, **bucket.access)
    cli("solve", bucket / "all.h5", "-o", bucket / "model.h5", *bucket.flags)
    assert_model(bucket.fetch("model.h5"), reference)
    cli("report", bucket / "model.h5", "-o", bucket / "report.html", *bucket.flags)
    assert b"</html>" in bucket.fs.cat(bucket / "report.html")


def test_files_uploaded_since_they_were_counted_are_recognised(cli, bucket, days):
    update = "-o", bucket / "stats.h5", "--update", "--json", *bucket.flags
    cli("accumulate", "runs/day[12].h5", *update)
    for added in (len(days[2]), 0):
        assert cli("accumulate", bucket / "runs/*", *update).summary["n_rows_added"] == added
    assert_statistics(bucket.fetch("stats.h5"), *days)


@pytest.mark.parametrize("exists", [False, True])
def test_updates_from_two_machines_keep_each_others_rows(launch, cli, bucket, days, exists):
    update = "-o", bucket / "stats.h5", "--update", *bucket.flags
    if exists:
        cli("accumulate", "runs/day1.h5", *update)
    slow = launch("accumulate", "runs/day[12].h5", *update, hold="step", environment=machine("a"))
    slow.held()
    cli("accumulate", "runs/day[13].h5", *update)
    assert "starting again" in slow.ends().stderr
    assert_statistics(bucket.fetch("stats.h5"), *days)


@pytest.mark.parametrize("exists", [False, True])
def test_an_update_that_is_overtaken_while_it_uploads_starts_again(
    launch, cli, bucket, days, monkeypatch, exists
):
    update = "-o", bucket / "stats.h5", "--update", *bucket.flags
    if exists:
        cli("accumulate", "runs/day1.h5", *update)
    upload = s3fs.S3FileSystem._put_file

    async def overtaken(*arguments, **settings):
        if not Path("other").exists():
            launch("accumulate", "runs/day[13].h5", *update, environment=machine("other")).ends()
        return await upload(*arguments, **settings)

    monkeypatch.setattr(s3fs.S3FileSystem, "_put_file", overtaken)
    fresh = "--storage-option=skip_instance_cache=true"
    assert "starting again" in cli("accumulate", "runs/day[12].h5", *update, fresh).stderr
    assert_statistics(bucket.fetch("stats.h5"), *days)


@pytest.mark.parametrize("scores", ["scores.zarr", "scores.h5"])
def test_a_killed_job_leaves_no_output_and_the_rerun_clears_up(launch, bucket, reference, scores):
    job = "fit-transform", "runs/*.h5", "-o", bucket / scores, *bucket.flags
    here = machine("scratch")
    launch(*job, hold="step of projection", environment=here).held().kill()
    assert scores not in bucket.names()
    launch(*job, environment=here).ends()
    assert_scores(bucket.fetch(scores), reference)
    assert bucket.names() == ["runs", scores] and not list(Path("scratch").iterdir())


def test_a_stopped_job_resumes_on_another_machine(launch, bucket, tall):
    job = "fit-transform", tall[0], "-k", 16, "-o", bucket / "scores.zarr", *bucket.flags
    job += "--checkpoint", "saved", "-j", 1
    first = launch(*job, hold="step of projection", environment=machine("a")).held()
    first.signal(signal.SIGTERM).ends(75)
    second = launch(*job, environment=machine("b")).ends()
    assert 0 < second.lines_done("pass") == 40_000 - first.lines_done("projection pass")
    assert_scores(bucket.fetch("scores.zarr"), tall[1])


def test_a_store_cut_off_at_any_request_is_old_new_or_unreadable(bucket, days, monkeypatch):
    model, target = streampca.fit(days[0], n_components=2), bucket / "scores.zarr"
    old, new = model.transform(days[0]), model.transform(days[1])
    request, allowance, outcomes = s3fs.S3FileSystem._call_s3, None, set()

    async def failing(fs, method, *arguments, **settings):
        nonlocal allowance
        if allowance is not None and method.startswith(("copy", "delete")):
            allowance -= 1
            if allowance < 0:
                raise OSError("the network is down")
        return await request(fs, method, *arguments, **settings)

    def write(rows):
        streampca.transform(rows, target, model=model, overwrite=True, **bucket.access)

    def stored():
        try:
            scores = zarr.open_group(bucket.fetch("scores.zarr"), mode="r")["scores"][...]
        except FileNotFoundError:
            with pytest.raises(streampca.InputError, match="finished"):
                streampca.open_source(target, **bucket.access)
            return "unreadable"
        assert_allclose(scores, old if len(scores) == len(old) else new)
        return "old" if len(scores) == len(old) else "new"

    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", failing)
    write(days[0])
    for requests in range(1, 40, 2):
        allowance = requests
        try:
            write(days[1])
            break
        except streampca.StreamPCAError:
            outcomes.add(stored())
    allowance = None
    assert outcomes >= {"old", "unreadable"} and stored() == "new"


def test_existing_objects_are_protected(cli, bucket):
    job = "fit-transform", bucket / "runs/*.h5", *bucket.flags, "-o"
    bucket.fs.pipe({bucket / "notes.zarr/thesis.txt": b"mine", bucket / "old.h5": b"mine"})
    assert "--overwrite" in cli(*job, bucket / "old.h5", status=1).stderr
    assert "directory" in cli(*job, bucket / "notes.zarr", "--overwrite", status=1).stderr
    assert "the input" in cli(*job, bucket / "runs/day1.h5", "--overwrite", status=1).stderr
    assert bucket.fs.cat(bucket / "old.h5") == bucket.fs.cat(bucket / "notes.zarr/thesis.txt")


def test_a_bucket_that_is_not_there_is_an_error_before_the_work(launch, bucket):
    command = launch("fit", "runs/*.h5", "-o", "s3://absent/model.h5", *bucket.flags).ends(1)
    assert "cannot write s3://absent/model.h5" in command.stderr
    assert command.steps("pass") == []


def everything_in(path):
    """The bytes of a file, with its HDF5 text decoded too."""
    texts = [Path(path).read_bytes().decode("latin-1")]
    with h5py.File(path) as file:
        file.visititems(lambda name, item: texts.append(str(dict(item.attrs))))
    return "".join(texts)


def test_credentials_reach_no_log_and_no_file(launch, bucket, days):
    signed = bucket.fs.sign(bucket / "runs/day1.h5")
    assert KEY in signed
    loud, saving = ("-v", "--json"), ("--checkpoint", "saved")
    fit = "fit-transform", bucket / "runs/*", "-o", "scores.h5", "--save-model", "model.h5"
    stopped = launch(*fit, *saving, *loud, *bucket.flags, hold="step of projection").held()
    commands = [stopped.signal(signal.SIGTERM).ends(75)]
    seen = everything_in("saved/streampca.checkpoint")
    commands += [
        launch(*fit, *saving, *loud, *bucket.flags).ends(),
        launch("accumulate", bucket / "runs/*", "-o", "stats.h5", *loud, *bucket.flags).ends(),
        launch("accumulate", signed, "-o", "signed.h5", "--update", *loud).ends(),
        launch("fit", signed, "-o", "signed-model.h5", *loud).ends(),
        launch("fit", signed.replace("day1", "absent"), *loud).ends(1),
        launch("fit", f"s3://{KEY}:{SECRET}@{bucket.name}/x.h5", *loud, *bucket.flags).ends(1),
        launch("fit", bucket / "x.h5", *bucket.flags, f"--storage-option=token2={SECRET}").ends(1),
    ]
    assert Statistics.load("signed.h5").n_samples == len(days[0])
    seen += "".join(command.stdout + command.stderr for command in commands)
    seen += "".join(map(everything_in, Path().glob("*.h5")))
    assert bucket.name in seen
    assert not [secret for secret in (KEY, *SECRET.split("/"), "Signature") if secret in seen]


def test_parquet_shards_from_a_bucket_to_a_bucket(cli, bucket, days, reference):
    for number, rows in enumerate(days):
        table = pd.DataFrame({"embedding": [*rows]})
        bucket.fs.pipe_file(bucket / f"wiki/day={number}/part.parquet", table.to_parquet())
    cli("fit-transform", bucket / "wiki", "-k", 2, "-o", bucket / "out.parquet", *bucket.flags)
    found = pd.read_parquet(bucket.fetch("out.parquet"))
    assert_allclose(np.stack(found.scores), reference.scores[:, :2], atol=1e-4)
    assert found.day.value_counts(sort=False).tolist() == [*map(len, days)]
