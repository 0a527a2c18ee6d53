"""How a fitted model scores. Every verb is written once, on top of this."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from penchant.linalg.csr import CSR
from penchant.linalg.topk import TopK, top_k_of_matrix
from penchant.runtime.jit import Doubles, Flags, Floats, Ints, Matrix, OutMatrix
from penchant.runtime.pool import run, spans
from penchant.store.arrays import Named
from penchant.store.state import Side

CELLS_PER_BLOCK = 1 << 21


class Situation(NamedTuple):
    """What a caller knows beyond ids and histories, encoded as the model's features are."""

    attributes: CSR | None = None
    context: CSR | None = None
    last_item: int = -1


NO_SITUATION = Situation()


class Ranker[Queries](ABC):
    """Scores a catalogue of `width` members. A score must not depend on the batch it is asked in.

    `Queries` is a batch of users in whatever form the scorer likes. It can be sliced with `part`.
    """

    width: int
    cells_per_block = CELLS_PER_BLOCK // 8

    @abstractmethod
    def stored(self, indices: Ints) -> Queries:
        """Queries for those whom the model was trained on."""

    @abstractmethod
    def part(self, queries: Queries, span: slice) -> Queries:
        """Some of a batch."""

    @abstractmethod
    def score_pairs(self, queries: Queries, which: Ints, items: Ints) -> Floats:
        """The score of each member for its query `which`. Equal queries come together."""

    def score_all(self, queries: Queries, count: int) -> OutMatrix:
        """Every score for `count` queries, with the very bits that `pairs` gives."""
        which, items = np.indices((count, self.width), np.int32).reshape(2, -1)
        return self.score_pairs(queries, which, items).reshape(count, self.width)

    def top_k(self, queries: Queries, n: int, exclude: CSR, allowed: Flags | None) -> TopK:
        """Each query's n best members, of those `allowed` to all and not `exclude` to it."""

        def work(span: slice) -> TopK:
            scores = self.score_all(self.part(queries, span), span.stop - span.start)
            return top_k_of_matrix(masked(scores, exclude.part(span), allowed), n)

        parts = run(work, spans(len(exclude), max(1, self.cells_per_block // self.width)))
        return TopK(*map(np.concatenate, zip(*parts, strict=True)))

    def top_k_for(self, index: int, n: int, exclude: CSR) -> TopK:
        """`best` for one stored asker, whose row of `exclude` is `index`. Use it before the next call."""
        return self.top_k(self.stored(np.array([index], np.int32)), n, exclude.row(index), None)


class Scorer[Queries](Ranker[Queries]):
    """A ranker of items for users. Only `visitors` must be added; the rest are optional hooks."""

    @abstractmethod
    def fold_in(self, histories: CSR, users: Ints) -> Queries:
        """Queries for these histories of ratings or counts; `users` has their indices, or -1."""

    def contributions(self, history: CSR, user: int, item: int) -> Doubles | None:
        """Where the score is a sum over the history, each entry's term. The rest of it is the base."""
        return None

    def user_rows(self, histories: CSR, users: Ints) -> Named | None:
        """What `visitors` finds, as rows of the learned arrays that have one for each user. It spares refits."""
        return None

    def vectors(self, side: Side) -> Matrix | None:
        """A vector for each user or item, where the model has them."""
        return None

    def situated(self, situation: Situation) -> Scorer[Queries]:
        """A scorer whose queries take this into account, where the model can."""
        return self

    def in_context(self, queries: Queries, contexts: CSR) -> Queries:
        """Each query in the context of its row."""
        return queries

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
