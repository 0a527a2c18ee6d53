"""The logistic function for inner loops, where a call to the C library's exp would spill every register."""

import numpy as np

from penchant.runtime.jit import helper
from penchant.runtime.simd import fma

_LOG2_E, _LIMIT, _ONE = np.float32(1 / np.log(2)), np.float32(100), np.float32(1)
_C1, _C2, _C3, _C4, _C5 = (np.float32(np.log(2) ** n / np.prod(range(1, n + 1))) for n in range(1, 6))


@helper
def logistic(x: np.float32) -> np.float32:
    """1 / (1 + e⁻ˣ), to about six digits: a power of two from the exponent's bits, times a Taylor series."""
    power = min(max(-x * _LOG2_E, -_LIMIT), _LIMIT)
    whole = np.rint(power)
    rest = power - whole
    square = rest * rest
    series = fma(fma(fma(_C5, rest, _C4), square, fma(_C3, rest, _C2)), square, fma(_C1, rest, _ONE))
    return _ONE / fma(series, np.int32(np.int32(whole) + 127 << 23).view(np.float32), _ONE)
