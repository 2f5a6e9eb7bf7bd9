"""The cores and the memory that this process may use."""

import ctypes
import functools
import math
import os
import resource
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
import threadpoolctl

_REUSED_BYTES = 6 * 2**20
_CGROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def cores(
    environment: Mapping[str, str] = os.environ, root: Path = _CGROUPS, member: Path = _MEMBERSHIP
) -> int:
    """The least of the affinity mask, the cgroup quotas and the SLURM allocation."""
    affinity = getattr(os, "sched_getaffinity", None)
    limits: list[float] = [len(affinity(0)) if affinity else os.cpu_count() or 1]
    for group in _cgroups("cpu", root, member):
        numbers = _numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(numbers) == 2:
            limits.append(numbers[0] / numbers[1])
    for name in ("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE"):
        limits.append(_setting(environment, name) or math.inf)
    return max(1, math.ceil(min(limits)))


def free_memory(
    environment: Mapping[str, str] = os.environ, root: Path = _CGROUPS, member: Path = _MEMBERSHIP
) -> int:
    """How much more this process may take, leaving a margin below every limit on it."""
    limits = [resource.getrlimit(resource.RLIMIT_RSS)[0]]
    per_cpu = _setting(environment, "SLURM_MEM_PER_CPU")
    cpus = _setting(environment, "SLURM_CPUS_PER_TASK") or _setting(
        environment, "SLURM_CPUS_ON_NODE"
    )
    limits += [_setting(environment, "SLURM_MEM_PER_NODE") << 20, per_cpu * (cpus or 1) << 20]
    room = [0.9 * limit - resident_memory() for limit in limits if limit > 0]
    for group in _cgroups("memory", root, member):
        limits = _numbers(group, "memory.max", "memory.high", "memory.limit_in_bytes")
        room += [0.9 * limit - max(resident_memory(), _held_by(group)) for limit in limits]
    return max(0, int(min([0.85 * psutil.virtual_memory().available, *room])))


def resident_memory() -> int:
    return int(psutil.Process().memory_info().rss)


def reuse_freed_memory() -> None:
    """Once it has freed a block this large, glibc stops faulting in fresh pages for each tile."""
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    libc.free(ctypes.c_void_p(libc.malloc(_REUSED_BYTES)))


def return_freed_memory() -> None:
    """glibc keeps what each thread has freed, which would count against the next pass."""
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


def _cgroups(controller: str, root: Path, member: Path) -> Iterator[Path]:
    """The folders of this process's control group and of its ancestors, in version 1 or 2."""
    for line in member.read_text().splitlines() if member.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            yield from (root / controllers / folder for folder in (group, *group.parents))


def _held_by(group: Path) -> int:
    """By all its processes, apart from cached files, which the kernel gives up when it must."""
    used = sum(_numbers(group, "memory.current", "memory.usage_in_bytes"))
    words = (group / "memory.stat").read_text().split() if used else []
    counts = dict(zip(words[::2], map(int, words[1::2]), strict=True))
    # Version 1 counts the groups below this one only in its totals.
    cached = (counts.get(f"total_{n}", counts.get(n, 0)) for n in ("active_file", "inactive_file"))
    return used - sum(cached)


def _numbers(folder: Path, *names: str) -> list[int]:
    """The limits in these files; "max" and -1 mean none."""
    texts = [(folder / name).read_text() for name in names if os.access(folder / name, os.R_OK)]
    return [int(word) for text in texts for word in text.split() if word.isdigit()]


def _setting(environment: Mapping[str, str], name: str) -> int:
    value = environment.get(name, "")
    return int(value) if value.isdigit() else 0


_blas_lock = threading.Lock()
_blas_requests: list[int] = []
_blas_settings: list[int] = []  # of each library, before the first of the requests


@functools.cache
def _blas_libraries() -> Any:
    import scipy.linalg  # noqa: F401  # it has a BLAS of its own, which is found only once loaded

    return threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """The setting is process-wide, so among overlapping requests the smallest holds."""
    with _blas_lock:
        if not _blas_requests:
            _blas_settings[:] = [library.num_threads for library in _blas_libraries()]
        _blas_requests.append(count)
        _set_blas_threads()
    try:
        yield
    finally:
        with _blas_lock:
            _blas_requests.remove(count)
            _set_blas_threads()


def _set_blas_threads() -> None:
    for library, setting in zip(_blas_libraries(), _blas_settings, strict=True):
        library.set_num_threads(min(_blas_requests, default=setting))
        # From 3.8, threadpoolctl would ignore all other threads for as long as this one lives.
        if hasattr(library, "clear_controlling_thread"):
            library.clear_controlling_thread()
