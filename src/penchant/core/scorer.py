"""How a fitted model scores. Every verb is written once, on top of this."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from penchant.compute.jit import Doubles, Flags, Floats, Ints, Matrix, OutMatrix
from penchant.compute.pool import run, spans
from penchant.compute.rows import Rows
from penchant.compute.topk import Best, best_of_matrix
from penchant.core.arrays import Named
from penchant.core.state import Side

CELLS_PER_BLOCK = 1 << 21


class Situation(NamedTuple):
    """What a caller knows beyond ids and histories, encoded as the model's features are."""

    attributes: Rows | None = None
    context: Rows | None = None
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
    def pairs(self, queries: Queries, which: Ints, members: Ints) -> Floats:
        """The score of each member for its query `which`. Equal queries come together."""

    def block(self, queries: Queries, count: int) -> OutMatrix:
        """Every score for `count` queries, with the very bits that `pairs` gives."""
        which, members = np.indices((count, self.width), np.int32).reshape(2, -1)
        return self.pairs(queries, which, members).reshape(count, self.width)

    def best(self, queries: Queries, n: int, barred: Rows, allowed: Flags | None) -> Best:
        """Each query's n best members, of those `allowed` to all and not `barred` to it."""

        def work(span: slice) -> Best:
            scores = self.block(self.part(queries, span), span.stop - span.start)
            return best_of_matrix(masked(scores, barred.part(span), allowed), n)

        parts = run(work, spans(len(barred), max(1, self.cells_per_block // self.width)))
        return Best(*map(np.concatenate, zip(*parts, strict=True)))

    def best_for(self, index: int, n: int, barred: Rows) -> Best:
        """`best` for one stored asker, whose row of `barred` is `index`. Use it before the next call."""
        return self.best(self.stored(np.array([index], np.int32)), n, barred.row(index), None)


class Scorer[Queries](Ranker[Queries]):
    """A ranker of items for users. Only `visitors` must be added; the rest are optional hooks."""

    @abstractmethod
    def visitors(self, histories: Rows, users: Ints) -> Queries:
        """Queries for these histories of ratings or counts; `users` has their indices, or -1."""

    def shares(self, history: Rows, user: int, item: int) -> Doubles | None:
        """Where the score is a sum over the history, each entry's term. The rest of it is the base."""
        return None

    def user_rows(self, histories: Rows, users: Ints) -> Named | None:
        """What `visitors` finds, as rows of the learned arrays that have one for each user. It spares refits."""
        return None

    def vectors(self, side: Side) -> Matrix | None:
        """A vector for each user or item, where the model has them."""
        return None

    def situated(self, situation: Situation) -> Scorer[Queries]:
        """A scorer whose queries take this into account, where the model can."""
        return self

    def in_context(self, queries: Queries, contexts: Rows) -> Queries:
        """Each query in the context of its row."""
        return queries

    def outcomes(self, scores: Floats, users: Ints, items: Ints) -> Floats:
        """The ratings that these pairs' scores stand for."""
        return scores

    def variances(self, users: Ints, items: Ints) -> Floats | None:
        """How far these pairs' ratings are expected to fall from their predictions, where the model can tell."""
        return None


def masked(scores: OutMatrix, barred: Rows, allowed: Flags | None) -> OutMatrix:
    scores[barred.owners(), barred.columns] = -np.inf
    if allowed is not None:
        scores[:, ~allowed] = -np.inf
    return scores
