"""What a hybrid knows of a pair of a person and an item. Every signal is 0 where it has nothing to say.

To add some, subclass `Signals` and list the class in `Hybrid.signals`. They are then learned, scored and explained.
"""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from penchant.linalg.csr import CSR
from penchant.linalg.topk import TopK
from penchant.runtime.jit import Doubles, Flags, Floats, Ints, Longs, Matrix, OutMatrix, kernel
from penchant.scoring.query import Query
from penchant.scoring.scorer import LIKE, Reasons, Scorer

_FLOOR = np.float32(0.04)  # Above this share of the best score, a signal grows as its logarithm.
_FAINT = np.float32(0.002)  # The same for a score as it is.
_MIDDLING_LENGTH = 16
_TINY = np.float32(1e-20)


class Pairs(NamedTuple):
    """A row of items for each person of a query."""

    rows: CSR
    which: Ints
    """Each one's person."""
    own: Longs
    """Each one's place in the query's histories, or -1 if it is new to its person."""
    length: Floats
    """The log of its person's number of items, over a middling one. Times a signal, it lets that count for more or less
    the more is known of them."""

    @classmethod
    def of(cls, query: Query, rows: CSR) -> Pairs:
        which, histories = rows.row_indices(), query.histories
        lengths = np.log((histories.lengths() + 1) / _MIDDLING_LENGTH).astype(np.float32)
        return cls(rows, which, histories.find(which, rows.indices), lengths[which])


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
    """A model's score: over its best for an item that is new to the person, which no filter changes; and as it is.

    A model with a `guide` never searches the catalogue. It proposes nothing, and its best is among the guide's.
    """

    def __init__(self, name: str, scorer: Scorer[Any], proposed: int, prior: float, guide: MemberScore | None) -> None:
        self._scorer, self._proposed, self._guide = scorer, min(proposed, scorer.width), guide
        self.priors = {name: prior, f"{name} by length": 0, f"{name} as it is": 0}

    def _found(self, query: Query) -> tuple[Any, TopK]:
        """The encoded query, and its best new items before any filter."""
        if self not in query.memo:
            encoded = self._scorer.encode(query)
            if self._guide is None:
                top = self._scorer.top_k(encoded, self._proposed, query.histories, None)
            else:
                items = self._guide._found(query)[1].indices
                which = np.arange(len(items), dtype=np.int32).repeat(items.shape[1])
                scores = self._scorer.score_pairs(encoded, which, np.maximum(items, 0).ravel()).reshape(items.shape)
                top = TopK(items, np.where(items < 0, np.float32(0), scores).max(axis=1, keepdims=True))
            query.memo[self] = encoded, top
        return query.memo[self]

    def proposals(self, query: Query, n: int, exclude: CSR, allowed: Flags | None) -> Ints | None:
        if self._guide:
            return None
        encoded, top = self._found(query)
        if n > self._proposed or exclude is not query.histories or allowed is not None:
            top = self._scorer.top_k(encoded, max(n, self._proposed), exclude, allowed)
        return np.where(top.scores > 0, top.indices, np.int32(-1)) if self._scorer.is_sparse else top.indices

    def values(self, query: Query, pairs: Pairs) -> Any:
        (encoded, top), values = self._found(query), np.empty((3, pairs.rows.size), np.float32)
        _scale(self._scorer.score_pairs(encoded, pairs.which, pairs.rows.indices), top.scores, pairs.which, values)
        np.arcsinh(values, out=values)
        np.multiply(values[0], pairs.length, out=values[1])
        return values

    def reasons(self, query: Query, item: int, terms: Doubles) -> list[Reasons]:
        words = self._scorer.relation
        shares = self._scorer.contributions(query, item)
        return [shared_out("history" if words == LIKE else "order", words, terms.sum(), shares)]


@kernel
def _scale(scores: Floats, tops: Matrix, which: Ints, values: OutMatrix) -> None:
    for pair in range(len(scores)):
        best = tops[which[pair], 0]
        values[0, pair] = scores[pair] / (_FLOOR * (best if best > _TINY else np.float32(1)))
        values[1, pair], values[2, pair] = 0, scores[pair] / _FAINT
