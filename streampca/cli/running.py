"""Running a verb as a command: its messages, its signals and its exit status."""

import os
import signal
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, NoReturn

from streampca.api import COMMANDS
from streampca.cli.console import Console
from streampca.cli.tables import printable
from streampca.engine import signals
from streampca.errors import OptionError, Stopped, StreamPCAError
from streampca.settings import parsed

FAILED, USAGE, STOPPED, INTERRUPTED = 1, 2, 75, 130


@contextmanager
def console(as_json: bool, quiet: bool, verbose: bool, dry_run: bool) -> Iterator[Console]:
    """Turn every expected failure into one line and an exit status."""
    # Unwinding clears away unfinished outputs, which dying on the spot would leave.
    previous = {
        number: signal.signal(number, lambda number, _: sys.exit(128 + number))
        for number in (signal.SIGTERM, signal.SIGUSR1)
    }
    with Console(as_json, quiet, verbose, dry_run) as opened:
        try:
            yield opened
        except KeyboardInterrupt:
            _exit(INTERRUPTED, "interrupted")
        except Stopped as stop:
            _exit(STOPPED, str(stop))
        except StreamPCAError as error:
            _exit(USAGE if isinstance(error, OptionError) else FAILED, f"error: {error}")
        except MemoryError:
            _exit(FAILED, "error: the system ran out of memory; set a lower --memory-limit")
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)


def run(console: Console, name: str, inputs: Any, settings: Mapping[str, Any]) -> None:
    console.show(summary_of(console, name, inputs, settings))


def summary_of(
    console: Console, name: str, inputs: Any, settings: Mapping[str, Any]
) -> dict[str, Any]:
    verb = COMMANDS[name]
    options = {key: value for key, value in settings.items() if key not in verb.paths}
    parsed(name, verb.options, options)
    with ExitStack() as stack:
        if options.get("checkpoint"):  # from now on, as the imports below take a while
            stack.enter_context(signals.deferred(swallow=True))
        from streampca.engine.run import Caller

        caller = Caller(console.progress, console.warn, whole_process=True, dry_run=console.dry_run)
        return verb(inputs, options, caller, **{key: settings.get(key) for key in verb.paths})[1]


def _exit(status: int, message: str) -> NoReturn:
    print(f"streampca: {printable(message)}", file=sys.stderr, flush=True)
    if any(thread.name == signals.ASIDE for thread in threading.enumerate()):
        os._exit(status)  # BLAS would make a normal exit wait for the abandoned eigensolve
    sys.exit(status)
