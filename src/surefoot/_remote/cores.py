import contextlib
import math
import os
from pathlib import Path

# How a parent tells a child process its share of the machine.
CORES_VARIABLE = "SUREFOOT_CORES"


def usable_cores() -> int:
    """The cores that this process may use, under its affinity and a container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with contextlib.suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cores = min(cores, math.ceil(int(quota) / int(period)))
    with contextlib.suppress(KeyError, ValueError):
        cores = min(cores, int(os.environ[CORES_VARIABLE]))
    return max(cores, 1)


def limited_to(cores: int) -> dict[str, str]:
    """Environment variables that keep a process within `cores`.

    XLA's pool is left alone: its size decides how sums are split, and so the last bits of a run.
    """
    pools = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", CORES_VARIABLE)
    # Processes that share a GPU must not each reserve most of its memory.
    return dict.fromkeys(pools, str(cores)) | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
