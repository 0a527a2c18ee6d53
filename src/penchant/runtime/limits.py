"""What this machine or its container allows; and refusing work that cannot fit before the process is killed for it."""

import functools
import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from penchant.errors import TrainingError

CGROUPS, OWN_CGROUP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def _cgroup_values(controller: str, *names: str) -> Iterator[list[float]]:
    """The numbers in these files, in this process's control group and each one above it that sets any.

    Version 1 has a tree for each controller; the one tree of version 2 has no name.
    """
    own = Path()
    with suppress(OSError):
        for _, controllers, group in (line.split(":", 2) for line in OWN_CGROUP.read_text("utf-8").splitlines()):
            if controller in controllers.split(","):
                own = Path(group.lstrip("/"))
    for folder in (CGROUPS / controller / group for group in (own, *own.parents)):
        with suppress(OSError, ValueError):  # "max" is no limit.
            yield [int(word) for name in names for word in (folder / name).read_text("ascii").split()]


def memory_limit() -> float:
    """In bytes."""
    import psutil

    limits = (*_cgroup_values("", "memory.max"), *_cgroup_values("memory", "memory.limit_in_bytes"))
    return min([psutil.virtual_memory().total, *(limit for (limit,) in limits)])


@functools.cache
def cpu_quota() -> float:
    """In cores. More threads than that would only be throttled, or take the share of a pool's other workers."""
    quotas = (*_cgroup_values("", "cpu.max"), *_cgroup_values("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"))
    cores = [math.ceil(quota / period) for quota, period in quotas if quota > 0]
    with suppress(KeyError, ValueError):  # joblib, Dask, Ray and Slurm scripts set it.
        cores.append(max(1, int(os.environ["OMP_NUM_THREADS"].partition(",")[0])))
    return min(cores, default=math.inf)


def require_memory(needed: float, what: str, way_out: str) -> None:
    usable = 0.85 * memory_limit()
    if needed > usable:
        raise TrainingError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory, and {usable / 1e9:,.1f} GB can be used. {way_out}"
        )
