"""How like a person's latest items an item is."""

from typing import Any

import numpy as np

from penchant.data.values import Strength
from penchant.linalg.csr import CSR
from penchant.models.hybrid.signals import Pairs, Signals, shared_out
from penchant.runtime.jit import Doubles, Floats, Ints, Longs, Matrix, OutFloats, OutMatrix, helper, kernel
from penchant.runtime.simd import LANES, fma, load, padded, splat, store, total
from penchant.scoring.query import Query
from penchant.scoring.scorer import LIKE, Reasons
from penchant.scoring.sequences import Sequences

_MEMORIES = 0.5, 3, 15  # steps
_SHORTEST = np.float32(1e-6)  # vector that has a direction


class Likeness(Signals):
    """The cosine of an item's vector to the sum of the latest items' directions, which fade with each step back."""

    def __init__(self, vectors: Matrix, strength: Strength) -> None:
        self._vectors, self._strength = padded(vectors), strength
        self._inverse_norms = 1 / np.sqrt(np.einsum("ij,ij->i", vectors, vectors)).clip(_SHORTEST)
        self.priors = {f"likeness over {memory:g} steps": 0.0 for memory in _MEMORIES}

    def _latest(self, query: Query) -> list[CSR]:
        return [Sequences.asked(query, self._strength).latest(memory) for memory in _MEMORIES]

    def values(self, query: Query, pairs: Pairs) -> Any:
        values = np.empty((len(_MEMORIES), pairs.rows.size), np.float32)
        shared = pairs.rows.indptr, pairs.rows.indices, self._vectors, self._inverse_norms
        sums = np.empty((1, self._vectors.shape[1]), np.float32)
        for rows, cosines in zip(self._latest(query), values, strict=True):
            _cosines(rows.indptr, rows.indices, rows.data, *shared, sums, cosines)
        return values

    def reasons(self, query: Query, item: int, terms: Doubles) -> list[Reasons]:
        found = []
        for rows, term in zip(self._latest(query), terms, strict=True):
            dots = self._vectors[rows.indices].astype(np.float64) @ self._vectors[item]
            shares = query.histories.gathered(rows.indices, rows.data * self._inverse_norms[rows.indices] * dots)
            found.append(shared_out("history", LIKE, term, shares))
        return found


@helper
def _dot(sums: OutMatrix, table: Matrix, row: int) -> Any:
    product = splat(0)
    for f in range(0, sums.shape[1], LANES):
        product = fma(load(sums, 0, f), load(table, row, f), product)
    return total(product)


@kernel
def _cosines(
    indptr: Longs, latest: Ints, weights: Floats, pair_indptr: Longs, items: Ints,
    vectors: Matrix, inverse_norms: Floats, sums: OutMatrix, cosines: OutFloats,
) -> None:  # fmt: skip
    for person in range(len(indptr) - 1):
        for f in range(0, sums.shape[1], LANES):
            store(sums, 0, f, splat(0))
        for event in range(indptr[person], indptr[person + 1]):
            weight = splat(weights[event] * inverse_norms[latest[event]])
            for f in range(0, sums.shape[1], LANES):
                store(sums, 0, f, fma(weight, load(vectors, latest[event], f), load(sums, 0, f)))
        length = max(np.sqrt(_dot(sums, sums, 0)), _SHORTEST)
        for pair in range(pair_indptr[person], pair_indptr[person + 1]):
            cosines[pair] = _dot(sums, vectors, items[pair]) * inverse_norms[items[pair]] / length
