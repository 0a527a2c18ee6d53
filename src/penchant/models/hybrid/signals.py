"""What a hybrid knows of a pair of a person and an item. Every signal is 0 where it has nothing to say.

To add some, subclass `Signals` and list the class in `Hybrid.signals`. They are then learned, scored and explained.
"""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from penchant.linalg.csr import CSR
from penchant.linalg.least_squares import dots
from penchant.linalg.products import times_dense
from penchant.linalg.topk import TopK
from penchant.runtime.jit import Doubles, Flags, Ints, Longs, Matrix
from penchant.runtime.simd import padded
from penchant.scoring.query import Query
from penchant.scoring.scorer import LIKE, Reasons, Scorer
from penchant.scoring.sequences import Sequences

_TINY = np.float32(1e-20)
_FLOOR = np.float32(0.04)  # Above this share of the best score, a signal grows as its logarithm.


class Pairs(NamedTuple):
    """A row of items for each person of a query."""

    rows: CSR
    which: Ints
    """Each one's person."""
    own: Longs
    """Each one's place in the query's histories, or -1 if it is new to its person."""

    @classmethod
    def of(cls, query: Query, rows: CSR) -> Pairs:
        which = rows.row_indices()
        return cls(rows, which, query.histories.find(which, rows.indices))


class Signals(ABC):
    """A few signals from one source. What they derive from a query and need twice goes in its `memo`."""

    priors: dict[str, float]
    """Each one's name, and its slope where there is too little data to learn one."""
    of_own_items = False
    """Whether they are 0 for all items that are new to a person."""

    @abstractmethod
    def values(self, query: Query, pairs: Pairs) -> Any:
        """A row for each signal and a column for each pair. A value must depend on nothing but its pair."""

    def proposals(self, query: Query, n: int, exclude: CSR, allowed: Flags | None) -> Ints | None:
        """A row of candidates for each person, in which -1 is a vacant place. `exclude` has their own items too."""
        return None

    @abstractmethod
    def reasons(self, query: Query, item: int, terms: Doubles) -> list[Reasons]:
        """For one pair, what the signals' `terms` in its score are owed to."""


def shared_out(source: str, words: str, term: float, shares: Doubles | None) -> Reasons:
    """A term among the items of a history, in proportion to their `shares`."""
    total = 0 if shares is None else shares.sum()
    if shares is None or abs(total) <= 1e-6 * abs(shares).sum():
        return Reasons("base", "", term)
    return Reasons(source, words, shares * (term / total))


class MemberScore(Signals):
    """A model's score, over its best for an item that is new to the person. No filter changes that."""

    def __init__(self, name: str, scorer: Scorer[Any], proposed: int, prior: float) -> None:
        self._scorer, self._proposed, self.priors = scorer, min(proposed, scorer.width), {name: prior}

    def _found(self, query: Query) -> tuple[Any, TopK]:
        if self not in query.memo:
            encoded = self._scorer.encode(query)
            query.memo[self] = encoded, self._scorer.top_k(encoded, self._proposed, query.histories, None)
        return query.memo[self]

    def proposals(self, query: Query, n: int, exclude: CSR, allowed: Flags | None) -> Ints:
        encoded, top = self._found(query)
        if n > self._proposed or exclude is not query.histories or allowed is not None:
            top = self._scorer.top_k(encoded, max(n, self._proposed), exclude, allowed)
        return np.where(top.scores > 0, top.indices, np.int32(-1)) if self._scorer.is_sparse else top.indices

    def values(self, query: Query, pairs: Pairs) -> Any:
        encoded, top = self._found(query)
        best = np.where(top.scores[:, 0] > _TINY, top.scores[:, 0], np.float32(1))[pairs.which]
        scores = self._scorer.score_pairs(encoded, pairs.which, pairs.rows.indices)
        return np.arcsinh(scores / (_FLOOR * best))[None]

    def reasons(self, query: Query, item: int, terms: Doubles) -> list[Reasons]:
        words = self._scorer.relation
        shares = self._scorer.contributions(query, item)
        return [shared_out("history" if words == LIKE else "order", words, terms.sum(), shares)]


class Likeness(Signals):
    """The cosine of an item's vector to those of the person's latest items, which are remembered for a few steps."""

    def __init__(self, vectors: Matrix, memories: tuple[float, ...], strength: Any) -> None:
        self._vectors, self._memories, self._strength = padded(vectors), memories, strength
        self._inverse_norms = 1 / np.sqrt(np.einsum("ij,ij->i", vectors, vectors)).clip(1e-6)
        self.priors = {f"likeness over {memory:g} steps": 0.0 for memory in memories}

    def _latest(self, query: Query, memory: float) -> CSR:
        rows = Sequences.asked(query, self._strength).latest(memory)
        return rows.with_values(rows.data * self._inverse_norms[rows.indices])

    def values(self, query: Query, pairs: Pairs) -> Any:
        values, to_unit = [], self._inverse_norms[pairs.rows.indices]
        for memory in self._memories:
            sums = times_dense(self._latest(query, memory), self._vectors)
            lengths = np.sqrt(np.square(sums).sum(axis=1)).clip(1e-6)
            values.append(dots(pairs.rows, sums, self._vectors) * to_unit / lengths[pairs.which])
        return values

    def reasons(self, query: Query, item: int, terms: Doubles) -> list[Reasons]:
        found = []
        for memory, term in zip(self._memories, terms, strict=True):
            rows = self._latest(query, memory)
            shares = rows.data * (self._vectors[rows.indices].astype(np.float64) @ self._vectors[item])
            found.append(shared_out("history", LIKE, term, query.histories.gathered(rows.indices, shares)))
        return found
