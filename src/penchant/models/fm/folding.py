"""A visitor's own vector and bias, under the prior that the stored users' show."""

import numpy as np

from penchant.linalg.csr import CSR
from penchant.linalg.dot_search import QueryVectors
from penchant.linalg.least_squares import LeastSquares, Terms
from penchant.runtime.jit import Doubles, Floats, Matrix
from penchant.scoring.dot import DotRanker

_ROUNDS = 20
_DOUBT = 0.02  # However well shared features place the stored users, a visitor's ratings must be able to overrule them.


def ridges(own: QueryVectors, noise: float) -> Floats:
    """Noise variance over prior variance, for each factor and then the bias, from draws of the users' own parts."""
    return _ridges(_mean_squares(own), noise)


def ridges_of_means(own: QueryVectors, whole: QueryVectors, noise: float, item_vectors: Matrix, ratings: CSR) -> Floats:
    """The same from posterior means, which are shrunken: each one's posterior variance is added back, as in EM."""
    lengths, users = np.unique(ratings.lengths()[ratings.lengths() > 0], return_counts=True)
    per_rating = np.append(ratings.column_counts() @ np.square(item_vectors) / ratings.size, 1)
    variances = of_means = _mean_squares(own) + _DOUBT * np.column_stack(whole).var(axis=0)
    for _ in range(_ROUNDS):
        posterior = noise / (np.outer(lengths, per_rating) + _ridges(variances, noise))
        variances = of_means + np.average(posterior, axis=0, weights=users)
    return _ridges(variances, noise)


def _mean_squares(own: QueryVectors) -> Doubles:
    return np.square(np.column_stack(own), dtype=np.float64).mean(axis=0)


def _ridges(variances: Doubles, noise: float) -> Floats:
    return (noise / np.maximum(variances, 1e-6 * variances.max() + 1e-12 * noise)).clip(1e-12, 1e12).astype(np.float32)


class Folding:
    def __init__(self, ranker: DotRanker, ridge: Floats) -> None:
        self._ranker, self._problem = ranker, LeastSquares.with_constant(ranker.item_factors, ridge, 0 * ridge)

    def completed(self, expected: QueryVectors, ratings: CSR) -> QueryVectors:
        """`expected` plus the least-squares fit to what it leaves of the ratings."""
        left = ratings.data - DotRanker.score_pairs(self._ranker, expected, ratings.row_indices(), ratings.indices)
        own, size = self._problem.solve(Terms.of(ratings.with_values(left))), expected.vectors.shape[1]
        return QueryVectors(expected.vectors + own[:, :size], expected.offsets + own[:, size])
