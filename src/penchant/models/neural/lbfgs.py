"""Limited-memory BFGS with a diagonal preconditioner (Nocedal 1980), on matrices padded to whole lanes."""

from collections.abc import Callable

import numpy as np

from penchant.runtime.jit import Matrix, OutMatrix, Single, kernel
from penchant.runtime.pool import run, spans
from penchant.runtime.simd import LANES, fma, load, padded_zeros, splat, store, total
from penchant.runtime.state import Stateful

Objective = Callable[[Matrix, OutMatrix], float]
"""Gives the value at a point, and writes the gradient."""

_MEMORY, _MOST_TRIES, _ENOUGH_DESCENT = 5, 12, 1e-4
_CELLS_PER_TASK = 1 << 18
_NO_WEIGHTS = np.empty((0, 0), np.float32)


class LBFGS(Stateful):
    state = ("point", "_stride", "_gradient", "_pairs", "_value", "_settled")

    COPIES = 2 * _MEMORY + 6
    """How many arrays of the point's size it holds."""

    def __init__(self, start: OutMatrix, scaling: Matrix) -> None:
        """`scaling` is a guess at the inverse of the Hessian's diagonal, up to a factor."""
        self.point, self._scaling, self._stride = start, scaling, 1.0
        self._gradient, self._direction, self._trial, self._trial_gradient = (self._blank() for _ in range(4))
        self._pairs: list[tuple[OutMatrix, OutMatrix, float]] = []
        """The latest moves, each with the change of gradient and the product of the two."""
        self._value: float | None = None
        self._settled = False

    def step(self, objective: Objective) -> None:
        """Move downhill, by backtracking from the quasi-Newton step. At a minimum, stay."""
        if self._value is None:
            self._value = objective(self.point, self._gradient)
        if self._settled:
            return
        fall, length = self._aim(), 1.0
        for _ in range(_MOST_TRIES if fall > 0 else 0):
            combine(self._trial, 1, self.point, -length, self._direction)
            value = objective(self._trial, self._trial_gradient)
            if value < self._value - _ENOUGH_DESCENT * length * fall:
                self._accept(value)
                return
            length /= 4
        self._settled = not self._pairs
        self._pairs.clear()

    def _aim(self) -> float:
        """Set the direction to the inverse Hessian times the gradient, and return its product with the gradient."""
        direction, gradient, pairs = self._direction, self._gradient, self._pairs
        # Each pass over the direction also takes the product that the next one needs.
        source, factor, change, shares = gradient, 0.0, gradient, []
        for move, next_change, curvature in reversed(pairs):
            shares.append(combine(direction, 1, source, factor, change, dot=move) / curvature)
            source, factor, change = direction, -shares[-1], next_change
        probes = [*(change for _, change, _ in pairs), gradient]
        product = combine(direction, self._stride, source, self._stride * factor, change, probes[0], self._scaling)
        for (move, _, curvature), share, probe in zip(pairs, reversed(shares), probes[1:], strict=True):
            product = combine(direction, 1, direction, share - product / curvature, move, dot=probe)
        return product

    def _accept(self, value: float) -> None:
        move, change = self._pairs.pop(0)[:2] if len(self._pairs) == _MEMORY else (self._blank(), self._blank())
        combine(move, 1, self._trial, -1, self.point)
        curvature = combine(change, 1, self._trial_gradient, -1, self._gradient, dot=move)
        size = combine(self._direction, 1, change, 0, change, change, self._scaling)
        if curvature > 0 and size > 0:
            self._pairs.append((move, change, curvature))
            self._stride = curvature / size
        else:  # The slope is still steepening, which no positive definite matrix can describe.
            self._pairs.clear()
            self._stride *= 2
        self.point, self._trial, self._value = self._trial, self.point, value
        self._gradient, self._trial_gradient = self._trial_gradient, self._gradient

    def _blank(self) -> OutMatrix:
        return padded_zeros(*self.point.shape)


def combine(
    result: OutMatrix,
    a: float,
    x: Matrix,
    b: float,
    y: Matrix,
    dot: Matrix | None = None,
    weights: Matrix = _NO_WEIGHTS,
) -> float:
    """Set `result` to (a·x + b·y) ∘ weights, and return its product with `dot`. The arrays may be the same."""
    probe = result if dot is None else dot

    def work(span: slice) -> float:
        return _combine(result[span], a, x[span], b, y[span], probe[span], weights[span])

    return sum(run(work, spans(len(result), max(1, _CELLS_PER_TASK // result.shape[1]))))


@kernel
def _combine(result: OutMatrix, a: Single, x: Matrix, b: Single, y: Matrix, probe: Matrix, weights: Matrix) -> float:
    product = 0.0
    for row in range(len(result)):
        sums = splat(0)
        for f in range(0, result.shape[1], LANES):
            mixed = fma(splat(a), load(x, row, f), splat(b) * load(y, row, f))
            if len(weights):
                mixed = mixed * load(weights, row, f)
            store(result, row, f, mixed)
            sums = fma(mixed, load(probe, row, f), sums)
        product += total(sums)
    return product
