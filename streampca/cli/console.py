"""What a person sees: results on stdout; progress, warnings and logs on stderr."""

import io
import json
import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from streampca.cli import tables

log = logging.getLogger("streampca")
LOG_EVERY_SECONDS = 30.0


@dataclass
class Console:
    """Takes over the log while it is entered."""

    as_json: bool
    quiet: bool
    verbose: bool
    dry_run: bool

    def __enter__(self) -> "Console":
        if isinstance(sys.stdout, io.TextIOWrapper):  # as stderr does, for a terminal without UTF-8
            sys.stdout.reconfigure(errors="backslashreplace")
        self._handler = logging.StreamHandler(sys.stderr)
        self._handler.setFormatter(logging.Formatter("streampca: %(message)s"))
        log.addHandler(self._handler)
        log.setLevel("DEBUG" if self.verbose else "WARNING" if self.quiet else "INFO")
        return self

    def __exit__(self, *error: object) -> None:
        log.removeHandler(self._handler)
        log.setLevel(logging.NOTSET)

    def warn(self, text: str) -> None:
        log.warning("warning: %s", tables.printable(text))

    def show(self, summary: Mapping[str, Any]) -> None:
        if self.as_json:
            print(json.dumps(summary))
        elif self.dry_run or not self.quiet:
            print("\n".join(map(tables.printable, tables.lines(summary))))

    @contextmanager
    def progress(self, name: str, done: int, total: int) -> Iterator[Callable[[int], None]]:
        """A bar on a terminal; in a batch log, a line now and then."""
        lock = threading.Lock()
        if sys.stderr.isatty() and not self.quiet:
            from tqdm import tqdm

            with tqdm(
                desc=name, initial=done, total=total, unit="", unit_scale=True, leave=False
            ) as bar:

                def advance_bar(lines: int) -> None:
                    with lock:
                        bar.update(lines)

                yield advance_bar
            return

        began = logged = time.monotonic()
        position = done

        def advance(lines: int) -> None:
            nonlocal position, logged
            with lock:
                position += lines
                if (now := time.monotonic()) - logged >= LOG_EVERY_SECONDS:
                    logged, rate = now, (position - done) / (now - began)
                    left = timedelta(seconds=round((total - position) / rate))
                    log.info(f"{name}: {position / total:.0%}, {rate:,.0f} a second, {left} left")

        if done:
            log.info(f"{name}: {done / total:.0%} was done before")
        yield advance
