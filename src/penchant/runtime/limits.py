"""What this machine or its container allows; and refusing work that cannot fit before the process is killed for it."""

import functools
import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from penchant.errors import TrainingError

CGROUPS, OWN_CGROUP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def _stated(*names: str) -> Iterator[list[float]]:
    """The numbers in these files, in this process's control group and each one above it that sets any."""
    own = Path()
    with suppress(OSError, IndexError):
        own = Path(OWN_CGROUP.read_text("utf-8").split("0::/")[1].strip())
    for group in (own, *own.parents):
        with suppress(OSError, ValueError):  # "max" is no limit.
            yield [int(word) for name in names for word in (CGROUPS / group / name).read_text("ascii").split()]


def memory_limit() -> float:
    """In bytes."""
    limits = [limit for name in ("memory.max", "memory/memory.limit_in_bytes") for (limit,) in _stated(name)]
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    return min(limits, default=math.inf)


@functools.cache
def cpu_quota() -> float:
    """In cores. More threads than that would only be throttled."""
    quotas = (*_stated("cpu.max"), *_stated("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))
    return min((math.ceil(quota / period) for quota, period in quotas if quota > 0), default=math.inf)


def require_memory(needed: float, what: str, way_out: str) -> None:
    usable = 0.85 * memory_limit()
    if needed > usable:
        raise TrainingError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory, and {usable / 1e9:,.1f} GB can be used. {way_out}"
        )
