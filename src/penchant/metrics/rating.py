"""How far predicted ratings are from the true ones."""

from collections.abc import Callable

import numpy as np

from penchant.runtime.jit import Floats


def rmse(errors: Floats) -> float:
    return float(np.sqrt(np.mean(np.square(errors, dtype=np.float64))))


def mae(errors: Floats) -> float:
    return float(np.mean(np.abs(errors), dtype=np.float64))


RATING_METRICS: dict[str, Callable[[Floats], float]] = {"rmse": rmse, "mae": mae}
