"""Runs one fuzzer under a cap on memory, and on the time of each case.

python -m tests.fuzzing.fuzz TARGET [--seconds 600] [--cases N] [--first SEED]
"""

import argparse
import collections
import faulthandler
import json
import random
import resource
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

from tests.fuzzing.targets import TARGETS

MOST_BYTES, MOST_SECONDS = 2 * 2**30, 30


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="+", choices=TARGETS)
    parser.add_argument("--seconds", type=float, default=600, help="for each target")
    parser.add_argument("--cases", type=int, default=sys.maxsize)
    parser.add_argument("--first", type=int, default=0, help="the seed of the first case")
    given = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    warnings.simplefilter("ignore")
    faulthandler.enable()
    results = {name: fuzz(name, given) for name in given.targets}
    print(json.dumps(results))
    sys.exit(any("failed" in outcomes for outcomes in results.values()))


def fuzz(name, given):
    """After a crash or a hang, the folder is left, and its file `seed` names the case."""
    outcomes, end = collections.Counter(), time.monotonic() + given.seconds
    with tempfile.TemporaryDirectory(prefix=f"fuzz-{name}-") as folder:
        run = TARGETS[name](Path(folder))
        with open(Path(folder, "seed"), "wb", buffering=0) as latest:
            for seed in range(given.first, min(given.first + given.cases, sys.maxsize)):
                if time.monotonic() > end or outcomes["failed"] >= 10:
                    break
                latest.seek(0)
                latest.write(str(seed).encode())
                faulthandler.dump_traceback_later(MOST_SECONDS, exit=True)
                try:
                    outcomes[run(random.Random(seed))] += 1
                except Exception:
                    outcomes["failed"] += 1
                    print(f"{name}, seed {seed}: {traceback.format_exc(-4)}", file=sys.stderr)
    faulthandler.cancel_dump_traceback_later()
    return outcomes


if __name__ == "__main__":
    main()
