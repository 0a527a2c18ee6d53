"""Time as a model knows it: from its own events, and never from the wall clock."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from penchant.runtime.jit import Doubles, Floats

type ByParts = Callable[[Callable[[Doubles], Any]], list[Any]]
"""Applies a function to all the times, some at a time."""

_ROWS_PER_STRAY = 1000
_STRAY_GAP = 0.1  # of the other rows' span
_FAINTEST = 1e-6  # However old, a like stays a like.


@dataclass(frozen=True)
class Clock:
    """Times are epoch seconds where they are `dated`, and otherwise in the data's own unit."""

    start: float
    now: float
    dated: bool
    half_life: float | None = None

    def __post_init__(self) -> None:
        if not (-np.inf < self.start <= self.now < np.inf and (self.half_life is None or self.half_life > 0)):
            raise ValueError(f"{self} is no span of time.")

    @classmethod
    def of(cls, by_parts: ByParts, count: int, dated: bool, half_life: float | None) -> Self:
        """From the first to the last of `count` times, leaving aside a few strays that lie far from the others."""
        most = (count - 1) // _ROWS_PER_STRAY
        early, late = extreme_times(by_parts, most + 1)
        # Each end's strays are judged by the span without the other's.
        before = _strays(-early, -late[_strays(late, early[-1])])
        after = _strays(late[: most + 1 - before], early[before])
        return cls(float(early[before]), float(late[after]), dated, half_life)

    def weights(self, times: Doubles) -> Floats:
        """1 for now, and a half for each half-life before it. A stray counts as at the nearer end."""
        ages = self.now - times.clip(self.start, self.now)
        return np.maximum(np.exp2(-ages / (self.half_life or np.inf)), _FAINTEST).astype(np.float32)


def extreme_times(by_parts: ByParts, count: int) -> tuple[Doubles, Doubles]:
    """The `count` earliest times and the `count` latest, each from the outside in."""
    ends = np.sort(_ends(count, np.concatenate(by_parts(partial(_ends, count)))))
    return ends[:count], ends[::-1][:count]


def _ends(count: int, times: Doubles) -> Doubles:
    if len(times) <= 2 * count:
        return times
    # NumPy selects one place several times faster than two.
    times = np.partition(times, count)
    times[count:].partition(len(times) - 2 * count)
    return np.concatenate([times[:count], times[-count:]])


def _strays(falling: Doubles, start: float) -> int:
    """How many of these latest times lie beyond a wide gap."""
    wide = falling[:-1] - falling[1:] > _STRAY_GAP * (falling[1:] - start)
    return int(np.flatnonzero(wide).max(initial=-1)) + 1
