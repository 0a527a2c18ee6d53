"""Random numbers that are a function of a counter, so that they do not depend on who draws them when."""

import numpy as np
from numpy.typing import NDArray

from penchant.runtime.jit import Longs, OutLongs, helper, kernel

_STEP, _FIRST, _SECOND = (
    np.uint64(0x9E3779B97F4A7C15),
    np.uint64(0xBF58476D1CE4E5B9),
    np.uint64(0x94D049BB133111EB),
)


def new_stream(generator: np.random.Generator) -> int:
    """A starting point for counters, far from any other."""
    return int(generator.integers(1 << 62))


def scrambled(counters: NDArray[np.int64], stream: int) -> Longs:
    """A distinct random number for each distinct counter."""
    result = np.empty_like(counters)
    _scramble_all(counters, stream, result)
    return result


@helper
def scramble(counter: int) -> np.uint64:
    """The output function of SplitMix64 (Steele, Lea and Flood 2014)."""
    bits = np.uint64(counter) * _STEP
    bits = (bits ^ bits >> np.uint64(30)) * _FIRST
    bits = (bits ^ bits >> np.uint64(27)) * _SECOND
    return bits ^ bits >> np.uint64(31)


@helper
def below(limit: int, counter: int) -> np.int64:
    """A random whole number under `limit`, which must fit in 32 bits."""
    return np.int64((scramble(counter) >> np.uint64(32)) * np.uint64(limit) >> np.uint64(32))


@kernel
def _scramble_all(counters: Longs, stream: int, result: OutLongs) -> None:
    for at in range(len(counters)):
        result[at] = scramble(stream + counters[at])
