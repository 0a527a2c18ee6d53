"""The data as a model sees it while it trains: dense indices, and each pair once."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from penchant.compute.jit import Floats
from penchant.compute.rows import Rows
from penchant.data.values import Scale

Goal = Literal["rating", "ranking"]

ITEM_SHRINK, USER_SHRINK = 25.0, 10.0


class Biases(NamedTuple):
    """The baseline b_ui = mean + users[u] + items[i]."""

    mean: float
    users: Floats
    items: Floats


@dataclass(frozen=True, eq=False)
class TrainingSet:
    histories: Rows
    """Each user's items with their ratings or counts. A user or an item may have none."""
    scale: Scale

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
        items = shrunken(ratings.sums()[1] - self.mean * counts, counts, item_shrink)
        return Biases(self.mean, user_biases(ratings, np.float32(self.mean) + items, user_shrink), items)


def user_biases(ratings: Rows, expected: Floats, shrink: float) -> Floats:
    """Each row's shrunken mean of how far its ratings lie above what is `expected` of their items."""
    residuals = ratings.with_values(ratings.values - expected.take(ratings.columns))
    return shrunken(residuals.sums()[0], ratings.lengths(), shrink)


def shrunken(sums: np.ndarray, counts: np.ndarray, shrink: float) -> Floats:
    return (sums / np.maximum(counts + shrink, 1)).astype(np.float32)
