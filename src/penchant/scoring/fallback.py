"""The answers for those whom a model does not know, and who they are."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from penchant.data.dataset import Dataset, Goal
from penchant.data.ids import Side
from penchant.data.statistics import Biases
from penchant.linalg.csr import CSR
from penchant.runtime.jit import Floats, Ints
from penchant.scoring.dot import SameForAll


@dataclass(frozen=True, eq=False)
class Fallback:
    likes: dict[Side, Floats]
    links: dict[Side, Floats] | None = None
    """For ranking, the likes that lead somewhere: of an item that others like, or by a user who likes others."""
    biases: Biases | None = None
    """For ratings, the baseline."""
    trend: Floats | None = None
    """A scorer's own, which stands for the popularity."""

    @classmethod
    def of(cls, data: Dataset, goal: Goal, biases: Biases | None = None) -> Self:
        """`biases` are those to keep, where a model has learned its weights on top of them."""
        scale, tally = data.scale, data.tally
        if goal == "rating":
            mean, users, items = biases or data.biases
            return cls(_by_side(tally.users, tally.items), biases=Biases(float(np.float32(mean)), users, items))

        def per_like(part: CSR, value: Callable[[CSR], NDArray[Any]]) -> CSR:
            likes = scale.likes(part)
            return likes.with_values(value(likes))

        item_likes, shared = tally.items, tally.items > 1
        if scale.weighted:
            item_likes = data.summed(
                lambda part: per_like(part, lambda likes: np.log1p(likes.data) / np.log(2)).column_sums()
            )
        user_links = data.per_user(lambda part: per_like(part, lambda likes: shared[likes.indices]).row_sums())
        item_links = data.summed(
            lambda part: per_like(part, lambda likes: np.repeat(likes.lengths() > 1, likes.lengths())).column_sums()
        )
        return cls(_by_side(tally.users, item_likes), _by_side(user_links, item_links))

    @cached_property
    def popularity(self) -> Floats:
        """The share of users who like each item."""
        return self.likes["item"] / np.float32(len(self.likes["user"])) if self.trend is None else self.trend

    @cached_property
    def popular(self) -> SameForAll:
        return SameForAll(self.popularity)

    def score_pairs(self, users: Ints, items: Ints) -> Floats:
        """The baseline rating, or for a ranking model the item's popularity. An unknown user or item is -1."""

        def known_part(values: Floats, indices: Ints) -> Floats:
            return np.where(indices < 0, np.float32(0), values[indices])

        if (biases := self.biases) is None:
            return known_part(self.popularity, items)
        return np.float32(biases.mean) + known_part(biases.users, users) + known_part(biases.items, items)


def _by_side(users: NDArray[Any], items: NDArray[Any]) -> dict[Side, Floats]:
    return {"user": users.astype(np.float32), "item": items.astype(np.float32)}
