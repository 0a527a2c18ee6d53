"""The scorer of most models: user offset + item bias + user vector · item vector."""

from typing import ClassVar

import numpy as np

from penchant.compute.dot_search import DotSearch, Probes
from penchant.compute.jit import Flags, Floats, Ints, Matrix, OutMatrix
from penchant.compute.rows import Rows
from penchant.compute.topk import Best
from penchant.core.arrays import Named
from penchant.core.scorer import Ranker, Scorer
from penchant.core.state import Side


class DotRanker(Ranker[Probes]):
    def __init__(
        self, askers: Matrix, members: Matrix, offsets: Floats | None = None, biases: Floats | None = None
    ) -> None:
        self.askers, self.members, self.width = askers, members, len(members)
        self.offsets = np.zeros(len(askers), np.float32) if offsets is None else offsets
        self.biases = np.zeros(len(members), np.float32) if biases is None else biases
        self._search, self._everyone = DotSearch(members, self.biases), Probes(askers, self.offsets)

    def stored(self, indices: Ints) -> Probes:
        return Probes(self.askers.take(indices, axis=0), self.offsets.take(indices))

    def part(self, queries: Probes, span: slice) -> Probes:
        return Probes(queries.vectors[span], queries.offsets[span])

    def pairs(self, queries: Probes, which: Ints, members: Ints) -> Floats:
        return self._search.pairs(queries, which, members)

    def block(self, queries: Probes, count: int) -> OutMatrix:
        return self._search.block(queries)

    def best(self, queries: Probes, n: int, barred: Rows, allowed: Flags | None) -> Best:
        return self._search.best(queries, n, barred, allowed)

    def best_for(self, index: int, n: int, barred: Rows) -> Best:
        return self._search.best_for(self._everyone, index, n, barred)


class DotScorer(DotRanker, Scorer[Probes]):
    """A model adds `visitors`, to say how a history becomes a vector and an offset."""

    kept_as: ClassVar[tuple[str, ...]] = ()
    """The learned arrays that hold users' vectors and then their offsets, where those are all that they have."""

    def user_rows(self, histories: Rows, users: Ints) -> Named | None:
        return dict(zip(self.kept_as, self.visitors(histories, users), strict=False)) if self.kept_as else None

    def vectors(self, side: Side) -> Matrix | None:
        return (self.askers if side == "user" else self.members) if self.members.shape[1] else None


def no_vectors(count: int) -> Matrix:
    return np.empty((count, 0), np.float32)


class SameForAll(DotScorer):
    """One score for each member, whoever asks."""

    def __init__(self, scores: Floats) -> None:
        super().__init__(no_vectors(0), no_vectors(len(scores)), biases=scores)

    def stored(self, indices: Ints) -> Probes:
        return Probes(no_vectors(len(indices)), np.zeros(len(indices), np.float32))

    def visitors(self, histories: Rows, users: Ints) -> Probes:
        return self.stored(users)

    def best_for(self, index: int, n: int, barred: Rows) -> Best:
        return Ranker.best_for(self, index, n, barred)

    def shares(self, history: Rows, user: int, item: int) -> np.ndarray:
        return np.zeros(history.size)
