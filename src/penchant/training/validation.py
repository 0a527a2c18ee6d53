"""Judging a model between epochs, on rows that it does not train on."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from penchant.data.dataset import Dataset, Goal
from penchant.data.interactions import Interactions
from penchant.errors import DataError
from penchant.linalg.csr import CSR
from penchant.metrics.ranking import HIT_METRICS, find_hits
from penchant.metrics.rating import RATING_METRICS
from penchant.recommend.filters import NO_FILTERS, Filters
from penchant.recommend.lists import top_items
from penchant.recommend.predict import score_pairs
from penchant.runtime.jit import Doubles, Floats, Ints
from penchant.scoring.fallback import Fallback
from penchant.scoring.query import IncludeSeen, Query
from penchant.store.learned import Arrays, Learned
from penchant.store.metadata import Metadata
from penchant.store.snapshot import Resolved, Snapshot

MOST_RANKED_USERS = 4000
_LIST_LENGTH = 50  # Longer than the lists that are served, since more hits make a steadier signal.


@dataclass(frozen=True, eq=False)
class Validation:
    training: Dataset
    held_out: CSR
    goal: Goal
    protocol: str
    visits: CSR | None = None
    """The events, in order, from which users who have none in `training` are judged."""
    measure: tuple[str, int] | None = None
    """The metric's name and list length, if not the usual ones."""
    include_seen: IncludeSeen = False
    filters: Filters = NO_FILTERS
    """With a row for each user of `training`."""

    @classmethod
    def given(cls, data: Dataset, rows: Interactions, goal: Goal, include_seen: IncludeSeen = False) -> Self:
        """The user's own rows, as far as their users and items are in the training data."""
        if rows.values is None and goal == "rating":
            raise DataError("The validation data has no ratings. Name their column with read(value=).")
        scale = data.scale if rows.values is not None else rows.scale
        theirs = replace(rows, scale=scale).histories()
        theirs = scale.likes(theirs) if goal == "ranking" else theirs
        users = data.users.find_all(rows.users)[theirs.row_indices()]
        items = data.items.find_all(rows.items)[theirs.indices]
        known = (users >= 0) & (items >= 0)
        held_out = CSR.merge(users[known], items[known], theirs.data[known], data.histories.shape, False)
        validation = cls(data, held_out, goal, rows.protocol or "given").asking(include_seen)
        if not validation.held_out.size:
            raise DataError(
                "No validation row is a new pair of a user and an item of the training data. Split it another way."
            )
        return validation

    def asking(self, include_seen: IncludeSeen, filters: Filters = NO_FILTERS) -> Self:
        """For such lists, and without the held-out likes that they cannot hold."""
        if self.goal == "rating":
            return self
        pairs = self.held_out.row_indices(), self.held_out.indices
        seen = self.training.seen.holds(*pairs)
        if self.visits is not None:
            seen |= self.visits.canonical().holds(*pairs)
        listable = filters.admits(*pairs) & (seen if include_seen == "only" else ~seen | include_seen)
        return replace(self, held_out=self.held_out.where(listable), include_seen=include_seen, filters=filters)

    @property
    def metric(self) -> str:
        name, length = self._measure
        return name if self.goal == "rating" else f"{name}@{length}"

    @property
    def _measure(self) -> tuple[str, int]:
        return self.measure or ("rmse" if self.goal == "rating" else "ndcg", _LIST_LENGTH)

    def gain(self, score: float, earlier: float) -> float:
        """By what share `score` is better than `earlier`."""
        return (earlier - score if self.goal == "rating" else score - earlier) / (abs(earlier) or 1)

    def score(self, model: Resolved, arrays: Arrays) -> float:
        snapshot = self.snapshot(model, arrays)
        if self.goal == "rating":
            return self.rating_score(self.predictions(snapshot))
        return self.list_score(self.lists(snapshot, self.list_length))

    def merits(self, model: Resolved, arrays: Arrays) -> Doubles:
        """A number for each judged user or rating, higher where better, so that two models can be compared in pairs."""
        snapshot = self.snapshot(model, arrays)
        if self.goal == "rating":
            return -np.square(self.predictions(snapshot) - self.held_out.data, dtype=np.float64)
        return self._list_scores(self.lists(snapshot, self.list_length))

    def snapshot(self, model: Resolved, arrays: Arrays) -> Snapshot:
        data = self.training
        learned = Learned.checked(arrays, model.arrays(), data.n_users, data.n_items, whole=False)
        return Snapshot(data, learned, self._fallback, Metadata(self.goal), model)

    def predictions(self, snapshot: Snapshot, clip: bool = True) -> Floats:
        return score_pairs(snapshot, self.held_out.row_indices(), self.held_out.indices, clip)[0]

    def rating_score(self, predictions: Floats) -> float:
        return RATING_METRICS[self._measure[0]](predictions - self.held_out.data)

    @property
    def list_length(self) -> int:
        return self._measure[1]

    @cached_property
    def _queries(self) -> list[Query]:
        """Of the users by whose lists a model is judged: the stored ones, and then any visitors."""
        users, query = self.ranked_users, partial(Query, self.training, include_seen=self.include_seen)
        if self.visits is None:
            return [query(users)]
        visiting = self.visits.lengths()[users] > 0
        visitors = query(np.full(visiting.sum(), -1, np.int32), self.visits.take(users[visiting]))
        return [one for one in (query(users[~visiting]), visitors) if len(one)]

    @cached_property
    def ranked_users(self) -> Ints:
        users = np.flatnonzero(self.held_out.lengths()).astype(np.int32)
        users = users[:: -(-len(users) // MOST_RANKED_USERS)].copy()
        return users if self.visits is None else users[np.argsort(self.visits.lengths()[users] > 0, kind="stable")]

    def lists(self, snapshot: Snapshot, length: int) -> Ints:
        groups = np.split(self.ranked_users, [len(self._queries[0])])
        return np.concatenate([
            top_items(snapshot, query, length, self.filters.take(users)).indices
            for query, users in zip(self._queries, groups, strict=False)
        ])  # fmt: skip

    def listed_scores(self, snapshot: Snapshot, listed: CSR) -> Floats:
        """The scores of a row of items for each of `ranked_users`."""
        first, scores = 0, []
        for query in self._queries:
            own, first = listed.part(slice(first, first + len(query))), first + len(query)
            which, scorer = own.row_indices(), snapshot.scorer
            personal = scorer.score_pairs(scorer.encode(query), which, own.indices)
            common = snapshot.for_strangers.popularity[own.indices]
            scores.append(np.where(snapshot.knows(query)[which], personal, common))
        return np.concatenate(scores)

    def list_score(self, lists: Ints) -> float:
        return float(self._list_scores(lists).mean())

    def _list_scores(self, lists: Ints) -> Doubles:
        relevant, (name, length) = self.held_out.take(self.ranked_users), self._measure
        return HIT_METRICS[name](find_hits(lists, relevant), relevant.lengths(), length)

    @cached_property
    def _fallback(self) -> Fallback:
        return Fallback.of(self.training, self.goal)
