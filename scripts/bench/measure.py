"""Run work in fresh processes, interleaved, and take its time and peak memory."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

from bench.workloads import Case, Dataset, Variances

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

# A process's ru_maxrss starts at its parent's size, even across exec. Started from this bare
# interpreter, which is smaller than anything measured, it equals the process's own VmHWM; and
# unlike VmHWM it can be read after any command has ended.
LAUNCHER = """
import os, sys, time
report, *command = sys.argv[1:]
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(command[0], command, os.environ), 0)
seconds = time.perf_counter() - start
peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
with open(report, "w") as file:
    print(os.waitstatus_to_exitcode(status), seconds, peak, file=file)
"""


@dataclass(frozen=True)
class Result:
    seconds: float
    peak: int = 0  # bytes resident
    variances: Variances | None = None
    parts: Mapping[str, float] = field(default_factory=dict)  # what a floor's seconds add up from
    figure: float = 0.0  # of the result's quality, such as an inertia or a size


@dataclass(frozen=True)
class Failure:
    reason: str


Outcome = Result | Failure
Work = Callable[[Dataset], Variances | None]


def interleave(trials: Mapping[str, Callable[[], Outcome]], repeats: int) -> dict[str, Outcome]:
    """Take turns, so that a slow spell hits all alike. Gives median times and highest peaks."""
    results: dict[str, list[Result]] = {name: [] for name in trials}
    failures: dict[str, Failure] = {}
    for _ in range(repeats):
        for name, trial in trials.items():
            if name in failures:
                continue
            outcome = trial()
            if isinstance(outcome, Failure):
                failures[name] = outcome
            else:
                results[name].append(outcome)
    return {name: failures.get(name) or _summarise(results[name]) for name in trials}


def run_python(*arguments: str | Path, folder: Path | None = None) -> Outcome:
    """Time a whole `python ARGUMENTS` process. In another checkout's `folder`, `-m` runs that."""
    search_path = filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")])
    with TemporaryDirectory() as temporary:
        report = Path(temporary, "report")
        process = subprocess.run(
            [sys.executable, "-S", "-c", LAUNCHER, report, sys.executable, *arguments],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(search_path)},
            cwd=folder,
            capture_output=True,
            text=True,
            check=True,
        )
        status, seconds, peak = report.read_text().split()
    if int(status) == 0:
        return Result(float(seconds), int(peak))
    print(process.stderr, file=sys.stderr)
    last_line = process.stderr.strip().rpartition("\n")[2]
    if last_line.startswith("ModuleNotFoundError"):
        return Failure(f"not installed ({last_line.partition(': ')[2]})")
    return Failure(f"failed with status {status}: {last_line[:120]}")


def run_function(function: Callable[..., Result], *arguments: object) -> Outcome:
    """Call a function that times itself in a fresh process, and add that process's peak."""
    with TemporaryDirectory() as folder:
        exchange = Path(folder, "exchange")
        exchange.write_bytes(pickle.dumps((function, arguments)))
        process = run_python("-c", "from bench.measure import serve; serve()", exchange)
        if isinstance(process, Failure):
            return process
        result: Result = pickle.loads(exchange.read_bytes())
    return replace(result, peak=process.peak)


def run_work(work: Work, case: Case) -> Outcome:
    """Time the work in a fresh process, after an untimed run on the tiny file."""
    case.data.warm()  # again, as some hosts soon reclaim idle pages
    return run_function(time_work, work, case.data, case.tiny)


def time_work(work: Work, data: Dataset, warm_up: Dataset) -> Result:
    work(warm_up)
    start = perf_counter()
    variances = work(data)
    return Result(perf_counter() - start, variances=variances)


def serve() -> None:
    """The child's side of `run_function`."""
    exchange = Path(sys.argv[1])
    function, arguments = pickle.loads(exchange.read_bytes())
    exchange.write_bytes(pickle.dumps(function(*arguments)))


def _summarise(results: list[Result]) -> Result:
    return Result(
        seconds=median(result.seconds for result in results),
        peak=max(result.peak for result in results),
        variances=results[0].variances,
        figure=results[0].figure,
        parts={name: median(result.parts[name] for result in results) for name in results[0].parts},
    )
