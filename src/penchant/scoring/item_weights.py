"""The scorer of models whose score is a weighted sum over the history: score_i = Σ_j x_j W_ji."""

import numpy as np

from penchant.data.values import Strength
from penchant.linalg.csr import CSR
from penchant.linalg.products import cells_of_product, times_dense, times_sparse
from penchant.linalg.sparse_search import SparseSearch
from penchant.linalg.topk import TopK
from penchant.runtime.jit import Doubles, Flags, Floats, Ints, Matrix, OutMatrix
from penchant.scoring.scorer import CELLS_PER_BLOCK, Scorer
from penchant.store.state import State


class WeightScorer(Scorer[CSR]):
    """Dense weights are padded to whole lanes."""

    def __init__(self, state: State, weights: CSR | Matrix, strength: Strength) -> None:
        self._state, self._weights, self._strength, self.width = state, weights, strength, state.n_items
        self._search = SparseSearch(weights) if isinstance(weights, CSR) else None
        if not isinstance(weights, CSR):  # Each block reads all of them, so blocks should be few.
            self.cells_per_block = CELLS_PER_BLOCK

    def stored(self, indices: Ints) -> CSR:
        return self.fold_in(self._state.histories.take(indices), indices)

    def fold_in(self, histories: CSR, users: Ints) -> CSR:
        return self._state.scale.strengths(histories, self._strength)

    def part(self, queries: CSR, span: slice) -> CSR:
        return queries.part(span)

    def score_pairs(self, queries: CSR, which: Ints, items: Ints) -> Floats:
        return cells_of_product(queries, self._weights, which, items)

    def top_k(self, queries: CSR, n: int, exclude: CSR, allowed: Flags | None) -> TopK:
        if self._search and self._search.suits(queries):
            return self._search.top_k(queries, n, exclude, allowed)
        return super().top_k(queries, n, exclude, allowed)

    def score_all(self, queries: CSR, count: int) -> OutMatrix:
        if isinstance(self._weights, CSR):
            return times_sparse(queries, self._weights)
        return np.ascontiguousarray(times_dense(queries, self._weights)[:, : self.width])

    def contributions(self, history: CSR, user: int, item: int) -> Doubles | None:
        which = np.arange(history.size, dtype=np.int32)
        alone = self.fold_in(history.one_each(), np.full_like(which, -1))
        return self.score_pairs(alone, which, np.full_like(which, item)).astype(np.float64)
