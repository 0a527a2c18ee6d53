"""The scorer of models whose score is a weighted sum over the history: score_i = Σ_j x_j W_ji."""

import numpy as np

from penchant.compute.jit import Doubles, Flags, Floats, Ints, Matrix, OutMatrix
from penchant.compute.products import cells_of_product, times_dense, times_sparse
from penchant.compute.rows import Rows
from penchant.compute.sparse_search import SparseSearch
from penchant.compute.topk import Best
from penchant.core.scorer import CELLS_PER_BLOCK, Scorer
from penchant.core.state import State
from penchant.data.values import Strength


class WeightScorer(Scorer[Rows]):
    """Dense weights are padded to whole lanes."""

    def __init__(self, state: State, weights: Rows | Matrix, strength: Strength) -> None:
        self._state, self._weights, self._strength, self.width = state, weights, strength, state.n_items
        self._search = SparseSearch(weights) if isinstance(weights, Rows) else None
        if not isinstance(weights, Rows):  # Each block reads all of them, so blocks should be few.
            self.cells_per_block = CELLS_PER_BLOCK

    def stored(self, indices: Ints) -> Rows:
        return self.visitors(self._state.histories.take(indices), indices)

    def visitors(self, histories: Rows, users: Ints) -> Rows:
        return self._state.scale.strengths(histories, self._strength)

    def part(self, queries: Rows, span: slice) -> Rows:
        return queries.part(span)

    def pairs(self, queries: Rows, which: Ints, members: Ints) -> Floats:
        return cells_of_product(queries, self._weights, which, members)

    def best(self, queries: Rows, n: int, barred: Rows, allowed: Flags | None) -> Best:
        if self._search and self._search.suits(queries):
            return self._search.best(queries, n, barred, allowed)
        return super().best(queries, n, barred, allowed)

    def block(self, queries: Rows, count: int) -> OutMatrix:
        if isinstance(self._weights, Rows):
            return times_sparse(queries, self._weights)
        return np.ascontiguousarray(times_dense(queries, self._weights)[:, : self.width])

    def shares(self, history: Rows, user: int, item: int) -> Doubles | None:
        which = np.arange(history.size, dtype=np.int32)
        alone = self.visitors(history.one_each(), np.full_like(which, -1))
        return self.pairs(alone, which, np.full_like(which, item)).astype(np.float64)
