"""The scorer of models whose score is a weighted sum over the history: score_i = Σ_j x_j W_ji."""

from functools import cached_property

import numpy as np

from penchant.data.dataset import Dataset
from penchant.data.values import Strength
from penchant.errors import TrainingError
from penchant.linalg.csr import CSR
from penchant.linalg.products import cells_of_product, times_dense, times_sparse
from penchant.linalg.sparse_search import SparseSearch
from penchant.linalg.topk import TopK
from penchant.runtime.jit import Doubles, Flags, Floats, Ints, Matrix, OutMatrix
from penchant.runtime.simd import padded, padded_width
from penchant.scoring.query import Query
from penchant.scoring.scorer import CELLS_PER_BLOCK, Scorer


class WeightScorer(Scorer[CSR]):
    """`weights` has a row for each item of a history, and a column for each item that is scored."""

    def __init__(self, dataset: Dataset, weights: CSR | Matrix, strength: Strength = "binary") -> None:
        self.dataset, self.strength, self.width = dataset, strength, dataset.n_items
        self._weights = weights if isinstance(weights, CSR) else padded(weights)
        width = self.width if isinstance(weights, CSR) else padded_width(self.width)
        if self._weights.shape != (self.n_inputs(), width) or weights.shape[1] not in (self.width, width):
            raise TrainingError(f"The weights have the shape {weights.shape}, not {(self.n_inputs(), self.width)}.")
        self._search = SparseSearch(weights) if isinstance(weights, CSR) else None
        self.is_sparse = isinstance(weights, CSR)
        if not self.is_sparse:  # Each block reads all of them, so blocks should be few.
            self.cells_per_block = CELLS_PER_BLOCK

    def n_inputs(self) -> int:
        return self.width

    @cached_property
    def is_signed(self) -> bool:
        return isinstance(self._weights, CSR) and bool(self._weights.data.min(initial=0) < 0)

    def stored(self, indices: Ints) -> CSR:
        return self.fold_in(Query(self.dataset, indices))

    def fold_in(self, query: Query) -> CSR:
        return self.dataset.scale.strengths(query.histories, self.strength)

    def part(self, queries: CSR, span: slice) -> CSR:
        return queries.part(span)

    def score_pairs(self, queries: CSR, which: Ints, items: Ints) -> Floats:
        return cells_of_product(queries, self._weights, which, items)

    def top_k(self, queries: CSR, n: int, exclude: CSR, allowed: Flags | None) -> TopK:
        if self._search:
            return self._search.top_k(queries, n, exclude, allowed)
        return super().top_k(queries, n, exclude, allowed)

    def score_all(self, queries: CSR, count: int) -> OutMatrix:
        if isinstance(self._weights, CSR):
            return times_sparse(queries, self._weights)
        return np.ascontiguousarray(times_dense(queries, self._weights)[:, : self.width])

    def item_weights(self) -> CSR | None:
        from scipy.sparse import csr_array

        weights = self._weights
        return weights if isinstance(weights, CSR) else CSR.from_scipy(csr_array(weights[:, : self.width]))

    def contributions(self, query: Query, item: int) -> Doubles | None:
        history, inputs = query.histories, self.fold_in(query)
        which = np.arange(inputs.size, dtype=np.int32)
        return history.gathered(inputs.indices, self.score_pairs(inputs.one_each(), which, np.full_like(which, item)))
