"""Simple summaries of a matrix of pairs: the baseline of its ratings, and the counts of its likes."""

from typing import NamedTuple, Self

import numpy as np

from penchant.data.values import Scale
from penchant.linalg.csr import CSR
from penchant.runtime.jit import Floats, Longs

ITEM_SHRINK, USER_SHRINK = 25.0, 10.0


class Centres(NamedTuple):
    """What is expected of a rating: its item's centre, plus the shrunken mean of how far its user is above those."""

    items: Floats
    shrink: float

    def offsets(self, ratings: CSR) -> Floats:
        return self._against_items(ratings)[1]

    def deviations(self, ratings: CSR) -> tuple[CSR, Floats]:
        """Each rating less what is expected of it, and each user's offset."""
        above, offsets = self._against_items(ratings)
        return above.with_values(above.data - np.repeat(offsets, ratings.lengths())), offsets

    def _against_items(self, ratings: CSR) -> tuple[CSR, Floats]:
        above = ratings.with_values(ratings.data - self.items.take(ratings.indices))
        return above, shrunken(above.row_sums(), ratings.lengths(), self.shrink)


class Biases(NamedTuple):
    """The baseline b_ui = mean + users[u] + items[i]."""

    mean: float
    users: Floats
    items: Floats

    @property
    def centres(self) -> Centres:
        return Centres(np.float32(self.mean) + self.items, USER_SHRINK)


class Tally(NamedTuple):
    """How many likes each user and each item has; and the least, the most and the sum of their counts."""

    users: Longs
    items: Longs
    least: float
    most: float
    total: float

    @classmethod
    def of(cls, scale: Scale, histories: CSR) -> Self:
        likes = scale.likes(histories)
        ends = float(likes.data.min(initial=np.inf)), float(likes.data.max(initial=0))
        return cls(likes.lengths(), likes.column_counts(), *ends, float(likes.data.sum(dtype=np.float64)))

    @property
    def size(self) -> int:
        return int(self.items.sum())


def shrunken(sums: np.ndarray, counts: np.ndarray, shrink: float) -> Floats:
    return (sums / np.maximum(counts + shrink, 1)).astype(np.float32)
