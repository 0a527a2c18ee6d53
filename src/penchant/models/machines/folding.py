"""A visitor's own vector and bias, under the prior that the stored users' show."""

import numpy as np

from penchant.compute.dot_search import Probes
from penchant.compute.jit import Floats, Matrix
from penchant.compute.lanes import padded_zeros
from penchant.compute.least_squares import LeastSquares, Terms
from penchant.compute.rows import Rows
from penchant.core.dot_scorer import DotRanker


def ridges(own: Probes, noise: float) -> Floats:
    """Noise variance over prior variance, for each factor and then the bias, from what users have of their own."""
    variances = np.square(np.column_stack(own), dtype=np.float64).mean(axis=0)
    return (noise / np.maximum(variances, 1e-6 * variances.max() + 1e-12 * noise)).clip(1e-12, 1e12).astype(np.float32)


class Folding:
    def __init__(self, ranker: DotRanker, ridge: Floats) -> None:
        members: Matrix = ranker.members
        fixed = padded_zeros(len(members), len(ridge))
        fixed[:, : len(ridge) - 1], fixed[:, len(ridge) - 1] = members, 1
        spread = np.square(fixed[:, : len(ridge)]).mean(axis=0)
        self._ranker, self._problem = ranker, LeastSquares(fixed, ridge, 0 * ridge, spread, 0 * ranker.biases)

    def completed(self, expected: Probes, ratings: Rows) -> Probes:
        """`expected` plus the least-squares fit to what it leaves of the ratings."""
        left = ratings.values - DotRanker.pairs(self._ranker, expected, ratings.owners(), ratings.columns)
        own, size = self._problem.solve(Terms.of(ratings.with_values(left))), expected.vectors.shape[1]
        return Probes(expected.vectors + own[:, :size], expected.offsets + own[:, size])
