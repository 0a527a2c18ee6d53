"""Similarity between items, or between users: of their vectors, or without any, of their histories."""

from typing import Any

import numpy as np

from penchant.linalg.csr import CSR
from penchant.runtime.jit import Flags, Floats, Ints, Matrix, OutMatrix
from penchant.runtime.sharing import shared
from penchant.scoring.dot import DotRanker
from penchant.scoring.scorer import Ranker

_TIMES_THE_MEDIAN, _FEWEST_TOO_MANY = 10, 100  # likes of one user


def vector_cosine(vectors: Matrix) -> tuple[Ranker[Any], Flags]:
    """The ranker, and which vectors have a direction at all."""
    norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))
    directions = np.empty_like(vectors)
    np.divide(vectors, np.where(norms > 0, norms, 1)[:, None], out=directions, casting="same_kind")
    directions = shared(directions)
    return DotRanker(directions, directions), norms > 0


def overlap_cosine(sets: CSR, weights: Floats | None = None) -> tuple[Ranker[Any], Flags]:
    """The same for rows taken as sets: |a ∩ b| / √(|a| |b|), where each member counts for its weight."""
    weighted = sets.with_values(np.ones(sets.size) if weights is None else weights[sets.indices])
    weighted = weighted.where(weighted.data > 0)
    return _Overlap(weighted), weighted.lengths() > 0


def audience_cosine(likes: CSR) -> tuple[Ranker[Any], Flags]:
    """Of items, by who likes them. Crawlers would make all that they visit alike, so the busiest count for less."""
    counts = likes.lengths()
    limit = max(_FEWEST_TOO_MANY, _TIMES_THE_MEDIAN * np.median(counts[counts > 0])) if likes.size else 1
    weights = (limit / np.maximum(counts, limit)) ** 4
    # In steps of 1/256 their sums are exact, and so the same in any order.
    return overlap_cosine(likes.transposed(), ((256 * weights).round() / 256).astype(np.float32))


class _Overlap(Ranker[Ints]):
    is_sparse = True

    def __init__(self, sets: CSR) -> None:
        self.width = len(sets)
        self._sets = sets.to_scipy()
        self._holders = sets.with_values(np.ones(sets.size)).to_scipy().T.tocsr()
        self._sizes = np.maximum(sets.row_sums(), 1).astype(np.float32)

    def stored(self, indices: Ints) -> Ints:
        return indices

    def part(self, queries: Ints, span: slice) -> Ints:
        return queries[span]

    def score_pairs(self, queries: Ints, which: Ints, items: Ints) -> Floats:
        shared = (self._sets[queries[which]] * self._sets[items].sign()).sum(axis=1)
        return shared / np.sqrt(self._sizes[queries[which]] * self._sizes[items])

    def score_all(self, queries: Ints, count: int) -> OutMatrix:
        shared = (self._sets[queries] @ self._holders).toarray()
        return shared / np.sqrt(self._sizes[queries, None] * self._sizes)
