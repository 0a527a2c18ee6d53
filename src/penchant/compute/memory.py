"""Refusing work that cannot fit, before the operating system ends the process for it."""

import os
from contextlib import suppress
from pathlib import Path

from penchant.errors import TrainingError

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def memory_limit() -> float:
    """The bytes that this machine, or its container, has in all."""
    limits = [float("inf")]
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path in _CONTAINER_LIMITS:
        with suppress(ValueError, OSError):
            limits.append(int(Path(path).read_text("ascii")))
    return min(limits)


def require_memory(needed: float, what: str, way_out: str) -> None:
    usable = 0.85 * memory_limit()
    if needed > usable:
        raise TrainingError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory, and {usable / 1e9:,.1f} GB can be used. {way_out}"
        )
