"""How a fitted model scores. Every verb is written once, on top of this."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from penchant.data.ids import Side
from penchant.linalg.csr import CSR
from penchant.linalg.topk import TopK, top_k_of_matrix
from penchant.runtime.jit import Doubles, Flags, Floats, Ints, Matrix, OutMatrix
from penchant.runtime.pool import run, spans
from penchant.scoring.query import Query

CELLS_PER_BLOCK = 1 << 21
LIKE = "like"


class Reasons(NamedTuple):
    """One signal's part in a score."""

    source: str
    words: str
    """Such as "often follows", which an item's name completes; or "trending"."""
    terms: Doubles | float
    """For each entry of the person's history, or one number where no item of it is to thank."""


class Ranker[Encoded](ABC):
    """Scores a catalogue of `width` items. A score must not depend on the batch it is asked in.

    `Encoded` is a batch of queries in whatever form the ranker likes, such as a vector for each.
    """

    width: int
    cells_per_block = CELLS_PER_BLOCK // 8
    is_sparse = False
    """Whether a score of exactly 0 means that nothing links the item to the query."""

    @property
    def is_signed(self) -> bool:
        """For a sparse ranker, whether a score can be below 0."""
        return False

    def encode(self, query: Query) -> Encoded:
        return self.stored(query.users)

    @abstractmethod
    def stored(self, indices: Ints) -> Encoded:
        """The encoded queries of the users with these `indices`, as the model holds them."""

    @abstractmethod
    def part(self, queries: Encoded, span: slice) -> Encoded:
        """The `span` of a batch of encoded `queries`."""

    @abstractmethod
    def score_pairs(self, queries: Encoded, which: Ints, items: Ints) -> Floats:
        """The score of each of `items` for the one of `queries` that `which` names. Equal queries come together."""

    def score_all(self, queries: Encoded, count: int) -> OutMatrix:
        """Every score for `count` queries, with the very bits that `score_pairs` gives."""
        which, items = np.indices((count, self.width), np.int32).reshape(2, -1)
        return self.score_pairs(queries, which, items).reshape(count, self.width)

    def top_k(self, queries: Encoded, n: int, exclude: CSR, allowed: Flags | None) -> TopK:
        """Each query's n best items, of those `allowed` to all and not in its row of `exclude`."""

        def work(span: slice) -> TopK:
            scores = np.ascontiguousarray(self.score_all(self.part(queries, span), span.stop - span.start), np.float32)
            return top_k_of_matrix(masked(scores, exclude.part(span), allowed), n)

        parts = run(work, spans(len(exclude), max(1, self.cells_per_block // self.width)))
        return TopK(*map(np.concatenate, zip(*parts, strict=True)))

    def top_k_for(self, index: int, n: int, exclude: CSR, allowed: Flags | None = None) -> TopK:
        """`top_k` for one stored user, whose row of `exclude` is `index`. Use it before the next call."""
        return self.top_k(self.stored(np.array([index], np.int32)), n, exclude.row(index), allowed)


class Scorer[Encoded](Ranker[Encoded]):
    """Scores items for people. A subclass sets `width`, the number of items, and adds the abstract methods."""

    trend: Floats | None = None
    """A score for each item, for people of whom nothing is known. By default they get the popular items."""
    stores_users = True
    """Whether `stored` does less than `fold_in`. If not, scorers that get the same query share what they derive."""
    relation = LIKE
    """How an item that scores well stands to the person's items that `contributions` names, in a shopper's words."""

    def encode(self, query: Query) -> Encoded:
        return self.stored(query.users) if query.added is None and self.stores_users else self.fold_in(query)

    @abstractmethod
    def fold_in(self, query: Query) -> Encoded:
        """Encode a `query` from its histories or events, whether or not its people are stored."""

    def places(self, query: Query) -> Flags | bool:
        """Which people the model can place by their attributes alone."""
        return False

    def contributions(self, query: Query, item: int) -> Doubles | None:
        """Where the score of `item` for a `query` of one person is a sum over their history, each entry's term.

        What the terms leave of the score is the base.
        """
        return None

    def reasons(self, query: Query, item: int) -> list[Reasons] | None:
        """Where one person's score is a sum of signals, each one's part. It goes before `contributions`."""
        return None

    def user_rows(self, query: Query) -> dict[str, NDArray[Any]] | None:
        """What `fold_in` finds, as rows of the learned arrays that have one for each user. It spares refits."""
        return None

    def vectors(self, side: Side) -> Matrix | None:
        """A vector for each user or item, as `side` says, where the model has them."""
        return None

    def item_weights(self) -> CSR | None:
        """Where scores come from weights between items: a row for each item of a history, a column for each scored."""
        return None

    def outcomes(self, scores: Floats, users: Ints, items: Ints) -> Floats:
        """The ratings that these pairs' scores stand for."""
        return scores

    def variances(self, users: Ints, items: Ints) -> Floats | None:
        """How far these pairs' ratings are expected to fall from their predictions, where the model can tell."""
        return None


def masked(scores: OutMatrix, exclude: CSR, allowed: Flags | None) -> OutMatrix:
    scores[exclude.row_indices(), exclude.indices] = -np.inf
    if allowed is not None:
        scores[:, ~allowed] = -np.inf
    return scores
