"""The cores and the memory that this process may use, on a machine or in a container."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

from surefoot.errors import SettingError

# How a parent tells a child process its share of the machine.
CORES_VARIABLE = "SUREFOOT_CORES"
_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def usable_cores() -> int:
    """Under this process's affinity and a container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for quota, period in (*_limits("", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")):
        cores = min(cores, math.ceil(quota / period))
    with contextlib.suppress(KeyError, ValueError):
        cores = min(cores, int(os.environ[CORES_VARIABLE]))
    return max(cores, 1)


def available_memory() -> int:
    """In bytes."""
    limits = [limit for [limit] in (*_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes"))]
    if psutil.LINUX:
        limits += [x for kind in (psutil.RLIMIT_AS, psutil.RLIMIT_DATA) if (x := psutil.Process().rlimit(kind)[0]) > 0]
    return min([psutil.virtual_memory().available, *limits])


def check_fits(size: float, what: str) -> None:
    if size > (available := available_memory()):
        raise SettingError(
            f"{what} needs {size / 1e9:,.1f} GB, but only {available / 1e9:,.1f} GB of memory is available."
        )


def _limits(controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in these files, for this process's cgroup and each above it. Version 2 has no `controller`."""
    own = "/"
    with contextlib.suppress(OSError):
        lines = (line.split(":", 2) for line in _OWN_CGROUPS.read_text().splitlines())
        own = next((path for _, controllers, path in lines if controller in controllers.split(",")), own)
    for group in (Path(own), *Path(own).parents):
        folder = _CGROUPS / controller / group.relative_to("/")
        with contextlib.suppress(OSError, ValueError):  # no limit is written `max`, or as −1
            numbers = [int(word) for name in files for word in (folder / name).read_text().split()]
            if min(numbers) > 0:
                yield numbers


def limited_to(cores: int) -> dict[str, str]:
    """Environment variables that keep a process within `cores`.

    XLA's pool is left alone: its size decides how sums are split, and so the last bits of a run.
    """
    pools = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", CORES_VARIABLE)
    # Processes that share a GPU must not each reserve most of its memory.
    return dict.fromkeys(pools, str(cores)) | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
