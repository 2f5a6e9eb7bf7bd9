"""A command in a process of its own, which can be held at a chosen moment and sent signals.

A moment is a step of a pass, a line of the log, or a change to the file system. Holding the command
there makes a test independent of the machine's speed.
"""

import itertools
import logging
import multiprocessing
import os
import re
import signal
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from streampca.cli import main
from streampca.cli.console import Console
from streampca.engine import signals

PATIENCE = 120  # seconds; only a failing test waits this long
_FILE_EVENTS = "os.mkdir", "os.rename", "os.remove", "os.rmdir"

# Forking from a process that has done the imports saves seconds on every run.
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(
    [
        "pytest",
        "streampca.cli",
        "streampca.jobs.accumulate",
        "streampca.jobs.transform",
        "streampca.write.zarr",
        "s3fs",
    ]
)


class Watched:
    """Starts the command. It waits at the `nth` moment that matches `hold`, until released."""

    def __init__(self, logs, arguments, hold=None, nth=1, environment=()):
        self._logs = Path(tempfile.mkdtemp(dir=logs))
        self._is_signalled = False
        self._pipe, theirs = _processes.Pipe()
        settings = self._logs, list(map(str, arguments)), hold, nth, dict(environment), theirs
        self._process = _processes.Process(target=_run, args=settings)
        self._process.start()
        self.pid = self._process.pid
        theirs.close()

    def is_held(self):
        """Waits until it is held, or has ended."""
        assert self._pipe.poll(PATIENCE), self.stderr
        with suppress(EOFError):
            return self._pipe.recv()
        return False

    def held(self):
        assert self.is_held(), self.stderr
        return self

    def release(self):
        with suppress(OSError):
            self._pipe.send(self._is_signalled)
        return self

    def signal(self, number, group=False):
        (os.killpg if group else os.kill)(self.pid, number)
        self._is_signalled = True
        return self

    def wait(self):
        self._process.join(PATIENCE)
        assert "Traceback" not in self.stderr, self.stderr
        return self._process.exitcode

    def ends(self, status=0):
        assert self.release().wait() == status, self.stderr
        return self

    def kill(self):
        if self._process.is_alive():
            self._process.kill()
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
        self._process.join()
        return self

    @property
    def stdout(self):
        return (self._logs / "stdout").read_text()

    @property
    def stderr(self):
        return (self._logs / "stderr").read_text()

    @property
    def moments(self):
        return (self._logs / "moments").read_text().splitlines()

    def steps(self, name):
        """The rows or columns in each step of the passes of this name."""
        steps = (re.fullmatch(rf"step of .*{name}: (\d+)", moment) for moment in self.moments)
        return [int(step[1]) for step in steps if step]

    def lines_done(self, name):
        return sum(self.steps(name))


def _run(logs, arguments, hold, nth, environment, pipe):
    os.setsid()
    os.environ.update(environment)
    tempfile.tempdir = None
    os.set_inheritable(pipe.fileno(), False)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
    stdout, stderr, journal = (
        os.open(logs / name, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        for name in ("stdout", "stderr", "moments")
    )
    os.dup2(stdout, 1)
    os.dup2(stderr, 2)
    matches, progress = itertools.count(1), Console.progress

    def moment(text):
        os.write(journal, f"{text}\n".encode())
        if hold and re.search(hold, text) and next(matches) == nth:
            pipe.send(True)
            # Only the main thread handles signals, and this one could finish the work before it.
            awaits_handler = pipe.recv() and "--checkpoint" in arguments
            while awaits_handler and not signals.pending():
                time.sleep(0.001)
        return True

    @contextmanager
    def watched_progress(console, name, done, total):
        with progress(console, name, done, total):
            yield lambda lines: moment(f"step of {name}: {lines}")

    Console.progress = watched_progress
    logging.getLogger("streampca").addFilter(lambda record: moment(record.getMessage()))
    sys.addaudithook(lambda event, args: event in _FILE_EVENTS and moment(f"{event} {args[:2]}"))
    main(arguments)
