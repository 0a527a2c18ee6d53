"""Similarity between items, or between users: of their vectors, or without any, of their histories."""

from typing import Any

import numpy as np

from penchant.linalg.csr import CSR
from penchant.runtime.jit import Flags, Floats, Ints, Matrix, OutMatrix
from penchant.runtime.sharing import shared
from penchant.scoring.dot import DotRanker
from penchant.scoring.scorer import Ranker


def vector_cosine(vectors: Matrix) -> tuple[Ranker[Any], Flags]:
    """The ranker, and which vectors have a direction at all."""
    norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))
    directions = np.empty_like(vectors)
    np.divide(vectors, np.where(norms > 0, norms, 1)[:, None], out=directions, casting="same_kind")
    directions = shared(directions)
    return DotRanker(directions, directions), norms > 0


def overlap_cosine(sets: CSR) -> tuple[Ranker[Any], Flags]:
    """The same for rows taken as sets: |a ∩ b| / √(|a| |b|)."""
    return _Overlap(sets), sets.lengths() > 0


class _Overlap(Ranker[Ints]):
    is_sparse = True

    def __init__(self, sets: CSR) -> None:
        self.width = len(sets)
        self._sets = sets.with_values(np.ones(sets.size)).to_scipy()
        self._holders = self._sets.T.tocsr()
        self._sizes = np.maximum(sets.lengths(), 1).astype(np.float32)

    def stored(self, indices: Ints) -> Ints:
        return indices

    def part(self, queries: Ints, span: slice) -> Ints:
        return queries[span]

    def score_pairs(self, queries: Ints, which: Ints, items: Ints) -> Floats:
        shared = (self._sets[queries[which]] * self._sets[items]).sum(axis=1)
        return shared / np.sqrt(self._sizes[queries[which]] * self._sizes[items])

    def score_all(self, queries: Ints, count: int) -> OutMatrix:
        shared = (self._sets[queries] @ self._holders).toarray()
        return shared / np.sqrt(self._sizes[queries, None] * self._sizes)
