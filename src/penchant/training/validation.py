"""Judging a model between epochs, on rows that it does not train on."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from penchant.data.dataset import Dataset, Goal
from penchant.data.interactions import Interactions
from penchant.errors import DataError
from penchant.linalg.csr import CSR, indptr_of
from penchant.metrics.ranking import HIT_METRICS, find_hits
from penchant.metrics.rating import RATING_METRICS
from penchant.recommend.filters import Filters
from penchant.recommend.lists import best_items
from penchant.recommend.predict import score_pairs
from penchant.runtime.jit import Floats, Ints
from penchant.runtime.pool import spans_by_cost
from penchant.scoring.scorer import Scorer
from penchant.store.arrays import Arrays, Named, nested
from penchant.store.fitted import Fitted
from penchant.store.state import State, shared_arrays

HELD_OUT_SHARE = 0.1
FEWEST_HELD_OUT, MOST_HELD_OUT = 300, 200_000
_MOST_RANKED_USERS = 4000
_ENOUGH_PAIRS, _FEWEST_USERS = 25_000_000, 0.25
_DRAWS_AT_ONCE = 1 << 22
_LIST_LENGTH = 50  # Longer than the lists that are served, since more hits make a steadier signal.


@dataclass(frozen=True, eq=False)
class Validation:
    training: Dataset
    held_out: CSR
    goal: Goal
    measure: tuple[str, int] | None = None
    """The metric's name and list length, if not the usual ones."""

    @classmethod
    def drawn(cls, data: Dataset, goal: Goal, generator: np.random.Generator) -> Self | None:
        """A random part of `data` against the rest, or None where that part would be too small to trust."""
        rates = goal == "rating"
        judged = None if rates else generator.permutation(data.n_users) < _MOST_RANKED_USERS
        share = min(HELD_OUT_SHARE, MOST_HELD_OUT / data.size) if rates else HELD_OUT_SHARE
        starts, chosen = indptr_of(data.user_counts), []
        for users in spans_by_cost(starts, 1 + data.size // _DRAWS_AT_ONCE):
            held = generator.random(starts[users.stop] - starts[users.start], np.float32) < share
            held &= True if judged is None else np.repeat(judged[users], data.user_counts[users])
            chosen.append(starts[users.start] + np.flatnonzero(held))
        # With this much data, some of the users show as well as all when to stop, in less time and memory.
        taking_part = generator.random(data.n_users) < max(_ENOUGH_PAIRS / data.size, _FEWEST_USERS)
        taking_part |= False if judged is None else judged
        rest, held_out = data.parted(np.concatenate(chosen), taking_part, likes_only=not rates)
        return None if held_out.size < FEWEST_HELD_OUT else cls(rest, held_out, goal)

    @classmethod
    def given(cls, data: Dataset, trained: Interactions, rows: Interactions, goal: Goal) -> Self:
        """The user's own rows, as far as their users and items are in the training data."""
        if rows.values is None and goal == "rating":
            raise DataError("The validation data has no ratings. Name their column with read(value=).")
        scale = data.scale if rows.values is not None else rows.scale
        theirs = replace(rows, scale=scale).histories()
        theirs = scale.likes(theirs) if goal == "ranking" else theirs
        users = trained.users.find_all(rows.users)[theirs.row_indices()]
        items = trained.items.find_all(rows.items)[theirs.indices]
        known = (users >= 0) & (items >= 0)
        if goal == "ranking":  # What was seen can never be listed.
            known &= ~(data.histories if data.seen is None else data.seen).holds(users, items)
        if not known.any():
            raise DataError(
                "No validation row is a new pair of a user and an item of the training data. Split it another way."
            )
        return cls(
            data,
            CSR.merge(users[known], items[known], theirs.data[known], data.histories.shape, False),
            goal,
        )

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

    def score(self, learned: Named, make_scorer: Callable[[State], Scorer[Any]]) -> float:
        fitted = self.fitted(learned, make_scorer)
        if self.goal == "rating":
            return self.rating_score(self.predictions(fitted))
        return self.list_score(self.lists(fitted, self.list_length))

    def fitted(self, learned: Named, make_scorer: Callable[[State], Scorer[Any]]) -> Fitted:
        data, arrays = self.training, Arrays(self._shared | nested("model", learned))
        return Fitted(State(arrays, self.goal, data.scale, data.n_users, data.n_items), make_scorer)

    def predictions(self, fitted: Fitted, clip: bool = True) -> Floats:
        return score_pairs(fitted, self.held_out.row_indices(), self.held_out.indices, clip)[0]

    def rating_score(self, predictions: Floats) -> float:
        return RATING_METRICS[self._measure[0]](predictions - self.held_out.data)

    @property
    def list_length(self) -> int:
        return self._measure[1]

    @cached_property
    def ranked_users(self) -> Ints:
        users = np.flatnonzero(self.held_out.lengths()).astype(np.int32)
        return users[:: -(-len(users) // _MOST_RANKED_USERS)].copy()

    def lists(self, fitted: Fitted, length: int) -> Ints:
        return best_items(fitted, self.ranked_users, length, False, Filters()).indices

    def list_score(self, lists: Ints) -> float:
        relevant, (name, length) = self.held_out.take(self.ranked_users), self._measure
        return float(HIT_METRICS[name](find_hits(lists, relevant), relevant.lengths(), length).mean())

    @cached_property
    def _shared(self) -> Named:
        return shared_arrays(self.training, self.goal)
