"""The data as a model sees it while it trains: dense indices, and each pair once."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from penchant.compute.jit import Floats
from penchant.compute.rows import Rows
from penchant.core.features import Features
from penchant.data.values import Scale

Goal = Literal["rating", "ranking"]

ITEM_SHRINK, USER_SHRINK = 25.0, 10.0


class Centres(NamedTuple):
    """What is expected of a rating: its item's centre, plus the shrunken mean of how far its user is above those."""

    items: Floats
    shrink: float

    def offsets(self, ratings: Rows) -> Floats:
        return self._against_items(ratings)[1]

    def deviations(self, ratings: Rows) -> tuple[Rows, Floats]:
        """Each rating less what is expected of it, and each user's offset."""
        above, offsets = self._against_items(ratings)
        return above.with_values(above.values - np.repeat(offsets, ratings.lengths())), offsets

    def _against_items(self, ratings: Rows) -> tuple[Rows, Floats]:
        above = ratings.with_values(ratings.values - self.items.take(ratings.columns))
        return above, shrunken(above.row_sums(), ratings.lengths(), self.shrink)


class Biases(NamedTuple):
    """The baseline b_ui = mean + users[u] + items[i]."""

    mean: float
    users: Floats
    items: Floats

    @property
    def centres(self) -> Centres:
        return Centres(np.float32(self.mean) + self.items, USER_SHRINK)


@dataclass(frozen=True, eq=False)
class TrainingSet:
    histories: Rows
    """Each user's items with their ratings or counts. A user or an item may have none."""
    scale: Scale
    views: Rows | None = None
    """A separate log of what each user touched."""
    seen: Rows | None = None
    """What is kept out of each user's lists, where that is not their whole history."""
    features: Features | None = None

    @property
    def n_users(self) -> int:
        return len(self.histories)

    @property
    def n_items(self) -> int:
        return self.histories.width

    @cached_property
    def likes(self) -> Rows:
        """What ranking models learn from."""
        return self.scale.likes(self.histories)

    @cached_property
    def evidence(self) -> Rows:
        return with_views(self.histories, self.views)

    @cached_property
    def mean_likes(self) -> tuple[float, float]:
        """For each user and for each item, of those who have any."""
        likes = self.likes
        return likes.size / np.count_nonzero(likes.lengths()), likes.size / np.count_nonzero(likes.column_counts())

    @property
    def slowness(self) -> float:
        """How many times more epochs SGD gets: with few ratings in a row, one does little and costs little."""
        per_row = self.histories.size / (self.n_users * self.n_items) ** 0.5
        return max(1.0, min(100 / per_row, 4, 1e6 / self.histories.size))

    @property
    def density(self) -> float:
        return self.mean_likes[0] * self.mean_likes[1] / self.likes.size

    @cached_property
    def mean(self) -> float:
        return float(self.histories.values.mean(dtype=np.float64))

    @cached_property
    def spread(self) -> float:
        """The standard deviation of the values."""
        deviations = self.histories.values - np.float32(self.mean)
        return float(np.sqrt(np.square(deviations, out=deviations).mean(dtype=np.float64))) or 1.0

    @cached_property
    def biases(self) -> Biases:
        return self.shrunken_means(ITEM_SHRINK, USER_SHRINK)

    def shrunken_means(self, item_shrink: float, user_shrink: float) -> Biases:
        """Items' biases first, then users' on what is left."""
        ratings = self.histories
        counts = ratings.column_counts()
        items = shrunken(ratings.column_sums() - self.mean * counts, counts, item_shrink)
        return Biases(self.mean, Centres(np.float32(self.mean) + items, user_shrink).offsets(ratings), items)


def with_views(histories: Rows, views: Rows | None) -> Rows:
    """The histories, and with the value NaN the items that were only viewed."""
    return histories if views is None else views.with_values(np.full(views.size, np.nan)).union(histories)


def rated(evidence: Rows) -> Rows:
    return evidence.where(~np.isnan(evidence.values))


def shrunken(sums: np.ndarray, counts: np.ndarray, shrink: float) -> Floats:
    return (sums / np.maximum(counts + shrink, 1)).astype(np.float32)
