"""Each signal's worth, as a line that bends at a few knots; and learning all of them at once.

The slopes minimise a softmax cross-entropy over each query's candidates, which is convex, by Newton's method.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from penchant.runtime.jit import Doubles, Flags, Floats, Longs, Matrix, OutFloats, kernel
from penchant.runtime.pool import run

KNOTS = 3
_RIDGE, _BEND_RIDGE = 3.0, 10.0
_MOST_STEPS = 30
_NEAR = 0.01  # nats for each target. A step that promises less is the last, and need not be checked.


class Curves(NamedTuple):
    """A row for each signal. Its curve is 0 at 0, and Σ slope_k · (max(x, knot_k) − max(0, knot_k)) beyond a line."""

    knots: Matrix
    slopes: Matrix
    """The line's, and then what each knot adds to it."""

    @classmethod
    def straight(cls, slopes: Floats) -> Self:
        table = np.zeros((len(slopes), KNOTS + 1), np.float32)
        table[:, 0] = slopes
        return cls(np.zeros((len(slopes), KNOTS), np.float32), table)

    def total(self, values: Matrix) -> Floats:
        """For `values` with a row for each signal and a column for each pair, the pairs' scores."""
        scores = np.zeros(values.shape[1], np.float32)
        _add_curves(values, self.knots, self.slopes, scores)
        return scores

    def each(self, values: Floats) -> Doubles:
        """For one pair, each signal's term."""
        return np.einsum("sk,sk->s", _basis(values[:, None], self.knots)[..., 0], self.slopes, dtype=np.float64)

    def take(self, signals: Flags) -> Curves:
        return Curves(self.knots[signals], self.slopes[signals])


@kernel
def _add_curves(values: Matrix, knots: Matrix, slopes: Matrix, scores: OutFloats) -> None:
    zero = np.float32(0)
    for signal in range(len(values)):
        (a, b, c), (line, bend_a, bend_b, bend_c) = knots[signal], slopes[signal]
        for pair in range(len(scores)):
            x = values[signal, pair]
            bent = bend_a * (max(x, a) - max(zero, a)) + bend_b * (max(x, b) - max(zero, b))
            scores[pair] += line * x + bent + bend_c * (max(x, c) - max(zero, c))


def _basis(values: Matrix, knots: Matrix) -> np.ndarray:
    """Signals × slopes × pairs."""
    basis = np.empty((len(values), KNOTS + 1, values.shape[1]), np.float32)
    basis[:, 0] = values
    np.maximum(values[:, None], knots[:, :, None], out=basis[:, 1:])
    basis[:, 1:] -= np.maximum(knots, 0)[:, :, None]
    return basis


class Choices(NamedTuple):
    """Some queries, each with one candidate at least."""

    indptr: Longs
    values: Matrix
    """Signals × candidates."""
    wanted: Floats
    """How much each candidate counts as a target."""
    offsets: Floats | float = 0
    """The part of each candidate's score that is settled."""

    def per_query(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self.indptr[:-1], axis=-1)

    def softmax(self, scores: Floats) -> tuple[Floats, Floats]:
        """Each candidate's chance, and each query's log of the sum."""
        lengths, tops = np.diff(self.indptr), np.maximum.reduceat(scores, self.indptr[:-1])
        odds = np.exp(scores - np.repeat(tops, lengths))
        sums = self.per_query(odds)
        return odds / np.repeat(sums, lengths), tops + np.log(sums)


class Fit(NamedTuple):
    curves: Curves
    hessian: Doubles
    mass: float
    """The sum of what the targets count for."""

    def loss_without(self, signals: Flags) -> float:
        """By how much the loss would rise, to second order, if the others had to make up for these."""
        gone, slopes = np.repeat(signals, KNOTS + 1), self.curves.slopes[signals].ravel()
        return float(slopes @ np.linalg.solve(np.linalg.inv(self.hessian)[gone][:, gone], slopes) / 2)


def fitted(parts: Sequence[Choices], prior: Floats) -> Fit:
    """With few targets, the curves stay near straight lines with the `prior` slopes."""
    chosen = np.hstack([part.values[:, part.wanted > 0] for part in parts])
    knots, sample = _knots(chosen), parts[:: 1 + len(parts) // 10]
    spreads = np.hstack([part.values for part in sample]).std(axis=1).clip(0.1)
    ridge = np.outer(spreads**2, [_RIDGE, *[_BEND_RIDGE] * KNOTS]).ravel().astype(np.float64)
    centre = Curves.straight(prior).slopes.ravel().astype(np.float64)

    def minimised(parts: Sequence[Choices], slopes: Doubles) -> Fit:
        def measured(slopes: Doubles) -> tuple[float, Doubles, Doubles]:
            losses, gradients, hessians = zip(*run(lambda part: _terms(part, knots, slopes), parts), strict=True)
            pull = ridge * (slopes - centre)
            penalty = float(pull @ (slopes - centre)) / 2
            return sum(losses, penalty), sum(gradients, pull), sum(hessians, np.diag(ridge))

        mass, length = sum(float(part.wanted.sum()) for part in parts), 1.0
        loss, gradient, hessian = measured(slopes)
        for _ in range(_MOST_STEPS):
            step = -length * np.linalg.solve(hessian, gradient)
            if -(gradient @ step) < _NEAR * mass:
                slopes = slopes + step
                break
            if (held_out := measured(slopes + step))[0] < loss:
                slopes, length, (loss, gradient, hessian) = slopes + step, 1.0, held_out
            else:
                length /= 3
        return Fit(Curves(knots, slopes.reshape(-1, KNOTS + 1).astype(np.float32)), hessian, mass)

    # Most of the way is found on some of the queries.
    start = minimised(sample, centre).curves.slopes.ravel().astype(np.float64) if len(sample) < len(parts) else centre
    return minimised(parts, start)


def _knots(chosen: Matrix) -> Matrix:
    """Quantiles of the targets' values, but for the many that share the lowest."""
    shares, knots = np.arange(1, KNOTS + 1) / (KNOTS + 1), np.zeros((len(chosen), KNOTS), np.float32)
    for signal, values in enumerate(chosen):
        above = values[values > values.min()]
        knots[signal] = np.quantile(above if len(above) else values, shares)
    return knots


def _terms(part: Choices, knots: Matrix, slopes: Doubles) -> tuple[float, Doubles, Doubles]:
    """The loss, its gradient and its Hessian."""
    basis = _basis(part.values, knots).reshape(len(slopes), -1)
    scores = slopes.astype(np.float32) @ basis + part.offsets
    (chances, log_sums), masses = part.softmax(scores), part.per_query(part.wanted)
    expected = chances * np.repeat(masses, np.diff(part.indptr))
    loss = float(masses.astype(np.float64) @ log_sums - part.wanted.astype(np.float64) @ scores)
    gradient = basis @ (expected - part.wanted)
    basis -= np.repeat(part.per_query(basis * chances), np.diff(part.indptr), axis=1)
    basis *= np.sqrt(expected)
    return loss, gradient.astype(np.float64), (basis @ basis.T).astype(np.float64)
