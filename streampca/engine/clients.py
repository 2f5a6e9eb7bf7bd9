"""Getting a dask.distributed client: the active one, one at an address, or of new workers."""

import asyncio
import json
import logging
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from streampca.engine import signals
from streampca.errors import StreamPCAError
from streampca.options import Running

CONNECT_SECONDS = 10


@contextmanager
def local_cluster(count: int) -> Iterator[Any]:
    from distributed import Client, LocalCluster

    loopback, environment = "127.0.0.1:0", dict(os.environ)
    try:
        with (
            LocalCluster(
                n_workers=count,
                threads_per_worker=1,
                memory_limit=None,
                host="127.0.0.1",
                dashboard_address=None,
                worker_dashboard_address=loopback,
                scheduler_kwargs={"dashboard_address": loopback, "dashboard": False},
                silence_logs=logging.CRITICAL,
            ) as cluster,
            Client(cluster, set_as_default=False) as client,
        ):
            client.run(_ignore_interrupts)
            yield client
    finally:  # it leaves its workers' thread settings behind
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)


def _ignore_interrupts() -> None:
    """Ctrl-C reaches the whole process group, and is the coordinator's to answer."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def active_client() -> Any:
    if distributed := sys.modules.get("distributed"):
        with suppress(ValueError):
            distributed.get_worker()
            return None  # inside a task, waiting on the cluster could deadlock it
        with suppress(ValueError):
            return distributed.default_client()
    return None


@contextmanager
def connect(running: Running) -> Iterator[Any]:
    from distributed import Client
    from distributed.utils import silence_logging_cmgr

    address = running["scheduler"] or _address_in(Path(running["scheduler_file"] or ""))
    try:
        signals.interruptibly(
            lambda: asyncio.run(asyncio.wait_for(_greet(address), CONNECT_SECONDS))
        )
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise StreamPCAError(
            f"no dask scheduler answers at {address} ({str(error) or 'timed out'}); check the "
            "address, and that it is running"
        ) from None
    with silence_logging_cmgr(logging.CRITICAL), client:  # it logs tracebacks of a lost connection
        yield client


async def _greet(address: str) -> None:
    """A `Client` would wait for ever on a port that accepts the connection and stays silent."""
    from distributed import Security, rpc

    async with rpc(address, connection_args=Security().get_connection_args("client")) as scheduler:
        await scheduler.identity()


def _address_in(file: Path) -> str:
    """The scheduler may be starting, so wait a little. dask itself would wait for ever."""
    deadline = time.monotonic() + CONNECT_SECONDS
    while time.monotonic() < deadline:
        with suppress(OSError, ValueError, KeyError, TypeError):
            return str(json.loads(file.read_bytes())["address"])
        signals.check()
        time.sleep(signals.POLL_SECONDS)
    problem = "holds no address" if file.exists() else "does not exist"
    raise StreamPCAError(f"the scheduler file {file} {problem}; start the scheduler first")
