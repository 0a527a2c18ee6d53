"""What Gibbs samplers share: drawing priors, and keeping many draws' predictions in a bounded size.

A draw is a table of expansions (see `polynomials`). A column of degree m adds products of m factors to a
prediction, so the mean prediction of S draws is that of their columns side by side, each factor scaled by S^(−1/m).
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from penchant.linalg.dot_search import QueryVectors
from penchant.models.fm.polynomials import Layout
from penchant.runtime.jit import Floats, Ints, Matrix
from penchant.runtime.pool import run, spans
from penchant.runtime.state import Stateful
from penchant.scoring.dot import DotRanker
from penchant.store.learned import Array
from penchant.store.snapshot import Snapshot

DRAWS = 8
"""How many draws are kept whole, for intervals."""
USUAL_VARIANCE = 0.03
"""Of a factor, for targets of variance 1."""
_HIGHER_DRAWS = 16
_BATCH_DRAWS = 4
_ROWS_PER_TASK = 2048


def draw_precisions(
    squares: NDArray[np.floating], counts: NDArray[np.number] | int, variance: float, generator: np.random.Generator
) -> Floats:
    """Given `counts` numbers with these summed `squares`, under a hyperprior worth two numbers of that variance."""
    shape = np.broadcast_to(1 + np.asarray(counts) / 2, np.shape(squares))
    return (generator.standard_gamma(shape) / (variance + squares / 2)).astype(np.float32)


def _spaced(first: int, stop: int, count: int) -> NDArray[np.int64]:
    return np.linspace(stop - 1, first, count).round().astype(np.int64)


def _kept_rank(factors: int) -> int:
    """Draws of few factors differ most, so their mean needs more directions for each."""
    return max(2 * factors, min(5 * factors, 48))


def averaged(layout: Layout) -> Layout:
    """The layout of the mean, given that of a draw."""
    linear, *others = layout.sizes
    return Layout((linear, *map(_kept_rank, others[:1]), *(size * _HIGHER_DRAWS for size in others[1:])))


class Posterior(Stateful):
    """The first column is averaged. For degree 2, the mean of V Vᵀ is cut back to its leading directions as
    draws arrive, with rows counted by their `weights`. Of higher degrees, a few evenly spaced draws are kept.
    """

    state = ("count", "draws", "_filled", "_sketch", "_offsets", "_higher")

    def __init__(self, sweeps: int, layout: Layout, weights: NDArray[np.number], whole_rows: int) -> None:
        """Of the first `whole_rows`, some draws are kept as they are."""
        self._first, self._factors = sweeps // 5, (*layout.sizes, 0)[1]
        self._whole_at, self._higher_at = (_spaced(self._first, sweeps, count) for count in (DRAWS, _HIGHER_DRAWS))
        self._roots = np.sqrt(weights / weights.mean()).astype(np.float32)[:, None]
        self._rank = self._filled = _kept_rank(self._factors)
        self._sketch = np.zeros((len(weights), self._rank + _BATCH_DRAWS * self._factors), np.float32)
        self._offsets, self.count = np.zeros(len(weights)), 0
        powers = [order / degree for degree, order in layout.bands for _ in range(layout.sizes[degree - 1])]
        self._scales = _HIGHER_DRAWS ** -np.array(powers[self._factors :], np.float32)
        self._higher = np.zeros((len(weights), len(self._scales), _HIGHER_DRAWS), np.float32)
        self.draws = np.zeros((whole_rows, DRAWS, layout.width), np.float32)

    def add(self, sweep: int, expected: Matrix, drawn: Callable[[], Matrix] | None = None) -> None:
        """`drawn` gives the draw with the noise that `expected` may have left out, since its mean is known."""
        if sweep <= self._first:  # Until then, the latest draw stands for them all.
            self.count, self._filled, self._offsets[:], self._sketch[:] = 0, self._rank, 0, 0
        if self._filled == self._sketch.shape[1]:
            self._sketch[:, : self._rank], self._filled = self._leading(), self._rank
        self._sketch[:, self._filled : self._filled + self._factors] = expected[:, 1 : 1 + self._factors]
        self._filled += self._factors
        self._offsets += expected[:, 0]
        if sweep == 0 or sweep in self._higher_at:
            self._higher[:, :, self._higher_at >= sweep] = (expected[:, 1 + self._factors :] * self._scales)[:, :, None]
        if sweep == 0 or sweep in self._whole_at:
            self.draws[:, self._whole_at >= sweep] = (drawn() if drawn else expected)[: len(self.draws), None]
        self.count += 1

    def _leading(self) -> Matrix:
        sketch, tasks = self._sketch[:, : self._filled], spans(len(self._sketch), _ROWS_PER_TASK)

        def gram(span: slice) -> Matrix:
            rows = sketch[span] * self._roots[span]
            return rows.T @ rows

        grams = np.nan_to_num(np.sum(run(gram, tasks), axis=0))
        directions = np.linalg.eigh(grams)[1][:, ::-1][:, : self._rank].copy()
        return np.concatenate(run(lambda span: sketch[span] @ directions, tasks))

    def mean(self) -> Matrix:
        """Expansions, laid out as `averaged` says, whose prediction is the mean of the draws'."""
        higher = self._higher.reshape(len(self._offsets), -1)
        columns = self._offsets[:, None] / self.count, self._leading() / self.count**0.5, higher
        return np.concatenate(columns, axis=1, dtype=np.float32)


def declared_draws(width: int) -> dict[str, Array]:
    return {
        "user_draws": Array("user", DRAWS, width),
        "item_draws": Array("item", DRAWS, width),
        "user_noise": Array("user"),
    }


def predictive_variances(snapshot: Snapshot, ranker: DotRanker, users: Ints, items: Ints) -> Floats:
    """The noise of these pairs, plus how far the draws' predictions for them lie from the mean's."""
    user_draws = snapshot.learned["user_draws"]
    item_draws = snapshot.learned["item_draws"]
    variances = snapshot.learned["user_noise"][users]

    def work(span: slice) -> None:
        ours, theirs = user_draws[users[span]], item_draws[items[span]]
        drawn = ours[:, :, 0] + theirs[:, :, 0] + np.einsum("ijk,ijk->ij", ours[:, :, 1:], theirs[:, :, 1:])
        means = ranker.score_pairs(QueryVectors(ranker.user_factors, ranker.offsets), users[span], items[span])
        variances[span] += np.square(drawn - means[:, None]).mean(axis=1)

    run(work, spans(len(users), _ROWS_PER_TASK))
    return variances
