"""The scorer of most models: user offset + item bias + user vector · item vector."""

from typing import ClassVar

import numpy as np

from penchant.linalg.csr import CSR
from penchant.linalg.dot_search import DotSearch, QueryVectors
from penchant.linalg.topk import TopK
from penchant.runtime.jit import Flags, Floats, Ints, Matrix, OutMatrix
from penchant.scoring.scorer import Ranker, Scorer
from penchant.store.arrays import Named
from penchant.store.state import Side


class DotRanker(Ranker[QueryVectors]):
    def __init__(
        self, user_factors: Matrix, item_factors: Matrix, offsets: Floats | None = None, biases: Floats | None = None
    ) -> None:
        self.user_factors, self.item_factors, self.width = user_factors, item_factors, len(item_factors)
        self.offsets = np.zeros(len(user_factors), np.float32) if offsets is None else offsets
        self.biases = np.zeros(len(item_factors), np.float32) if biases is None else biases
        self._search, self._everyone = DotSearch(item_factors, self.biases), QueryVectors(user_factors, self.offsets)

    def stored(self, indices: Ints) -> QueryVectors:
        return QueryVectors(self.user_factors.take(indices, axis=0), self.offsets.take(indices))

    def part(self, queries: QueryVectors, span: slice) -> QueryVectors:
        return QueryVectors(queries.vectors[span], queries.offsets[span])

    def score_pairs(self, queries: QueryVectors, which: Ints, items: Ints) -> Floats:
        return self._search.score_pairs(queries, which, items)

    def score_all(self, queries: QueryVectors, count: int) -> OutMatrix:
        return self._search.score_all(queries)

    def top_k(self, queries: QueryVectors, n: int, exclude: CSR, allowed: Flags | None) -> TopK:
        return self._search.top_k(queries, n, exclude, allowed)

    def top_k_for(self, index: int, n: int, exclude: CSR) -> TopK:
        return self._search.top_k_for(self._everyone, index, n, exclude)


class DotScorer(DotRanker, Scorer[QueryVectors]):
    """A model adds `visitors`, to say how a history becomes a vector and an offset."""

    kept_as: ClassVar[tuple[str, ...]] = ()
    """The learned arrays that hold users' vectors and then their offsets, where those are all that they have."""

    def user_rows(self, histories: CSR, users: Ints) -> Named | None:
        return dict(zip(self.kept_as, self.fold_in(histories, users), strict=False)) if self.kept_as else None

    def vectors(self, side: Side) -> Matrix | None:
        return (self.user_factors if side == "user" else self.item_factors) if self.item_factors.shape[1] else None


def no_vectors(count: int) -> Matrix:
    return np.empty((count, 0), np.float32)


class SameForAll(DotScorer):
    """One score for each member, whoever asks."""

    def __init__(self, scores: Floats) -> None:
        super().__init__(no_vectors(0), no_vectors(len(scores)), biases=scores)

    def stored(self, indices: Ints) -> QueryVectors:
        return QueryVectors(no_vectors(len(indices)), np.zeros(len(indices), np.float32))

    def fold_in(self, histories: CSR, users: Ints) -> QueryVectors:
        return self.stored(users)

    def top_k_for(self, index: int, n: int, exclude: CSR) -> TopK:
        return Ranker.top_k_for(self, index, n, exclude)

    def contributions(self, history: CSR, user: int, item: int) -> np.ndarray:
        return np.zeros(history.size)
