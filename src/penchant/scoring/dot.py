"""The scorer of most models: user offset + item bias + user vector · item vector."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from penchant.data.ids import Side
from penchant.errors import TrainingError
from penchant.linalg.csr import CSR
from penchant.linalg.dot_search import DotSearch, QueryVectors
from penchant.linalg.topk import TopK
from penchant.runtime.jit import Flags, Floats, Ints, Matrix, OutMatrix
from penchant.scoring.query import Query
from penchant.scoring.scorer import Ranker, Scorer


class DotRanker(Ranker[QueryVectors]):
    def __init__(
        self, user_factors: Matrix, item_factors: Matrix, offsets: Floats | None = None, biases: Floats | None = None
    ) -> None:
        self.user_factors, self.item_factors = _floats(user_factors), _floats(item_factors)
        self.offsets = np.zeros(len(user_factors), np.float32) if offsets is None else _floats(offsets)
        self.biases = np.zeros(len(item_factors), np.float32) if biases is None else _floats(biases)
        self.width, self._search = len(item_factors), DotSearch(self.item_factors, self.biases)
        self._everyone = self._checked(QueryVectors(self.user_factors, self.offsets), len(user_factors))
        self._checked(QueryVectors(self.item_factors, self.biases), self.width)

    def _checked(self, queries: QueryVectors, count: int) -> QueryVectors:
        vectors, offsets = _floats(queries[0]), _floats(queries[1])
        if vectors.shape != (count, self.item_factors.shape[-1]) or offsets.shape != (count,):
            raise TrainingError(
                f"{count:,} vectors of {self.item_factors.shape[-1]} factors and as many offsets were expected, "
                f"and not the shapes {vectors.shape} and {offsets.shape}."
            )
        return QueryVectors(vectors, offsets)

    def stored(self, indices: Ints) -> QueryVectors:
        return QueryVectors(self.user_factors.take(indices, axis=0), self.offsets.take(indices))

    def part(self, queries: QueryVectors, span: slice) -> QueryVectors:
        return QueryVectors(queries.vectors[span], queries.offsets[span])

    def score_pairs(self, queries: QueryVectors, which: Ints, items: Ints) -> Floats:
        return self._search.score_pairs(self._checked(queries, len(queries[0])), which, items)

    def score_all(self, queries: QueryVectors, count: int) -> OutMatrix:
        return self._search.score_all(self._checked(queries, count))

    def top_k(self, queries: QueryVectors, n: int, exclude: CSR, allowed: Flags | None) -> TopK:
        return self._search.top_k(queries, n, exclude, allowed)

    def top_k_for(self, index: int, n: int, exclude: CSR, allowed: Flags | None = None) -> TopK:
        return self._search.top_k_for(self._everyone, index, n, exclude, allowed)


class DotScorer(DotRanker, Scorer[QueryVectors]):
    """A model adds `fold_in`, to say how a history becomes a vector and an offset."""

    kept_as: ClassVar[tuple[str, ...]] = ()
    """The learned arrays that hold users' vectors and then their offsets, where those are all that they have."""

    def encode(self, query: Query) -> QueryVectors:
        return self.stored(query.users) if query.added is None else self._checked(self.fold_in(query), len(query))

    def user_rows(self, query: Query) -> dict[str, NDArray[Any]] | None:
        return dict(zip(self.kept_as, self.fold_in(query), strict=False)) if self.kept_as else None

    def vectors(self, side: Side) -> Matrix | None:
        return (self.user_factors if side == "user" else self.item_factors) if self.item_factors.shape[1] else None


def _floats(array: NDArray[Any]) -> NDArray[np.float32]:
    return np.ascontiguousarray(array, np.float32)


def no_vectors(count: int) -> Matrix:
    return np.empty((count, 0), np.float32)


class SameForAll(DotScorer):
    """One score for each item, whoever asks."""

    def __init__(self, scores: Floats) -> None:
        super().__init__(no_vectors(0), no_vectors(len(scores)), biases=scores)

    def stored(self, indices: Ints) -> QueryVectors:
        return QueryVectors(no_vectors(len(indices)), np.zeros(len(indices), np.float32))

    def fold_in(self, query: Query) -> QueryVectors:
        return self.stored(query.users)

    def top_k_for(self, index: int, n: int, exclude: CSR, allowed: Flags | None = None) -> TopK:
        return Ranker.top_k_for(self, index, n, exclude, allowed)

    def contributions(self, query: Query, item: int) -> np.ndarray:
        return np.zeros(query.histories.size)
