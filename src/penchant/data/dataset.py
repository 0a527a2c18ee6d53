"""The data as a model sees it while it trains: dense indices, and each pair once."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from penchant.data.features import Features, Side
from penchant.data.values import Scale
from penchant.linalg.csr import CSR
from penchant.linalg.equations import Equations, LocalEquations, MakeTerms, part_spans
from penchant.linalg.gram import Gram
from penchant.runtime.jit import Flags, Floats, Ints, Longs
from penchant.runtime.pool import run

Goal = Literal["rating", "ranking"]
Revalue = Callable[[CSR], CSR]
"""From some users' histories to the entries and values that a model works on."""
Finder = Callable[[CSR, Ints], CSR]
"""From rows, and which member each one is, to the most similar members, best first."""
Stack = Callable[[int, Callable[[slice], CSR]], CSR]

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


@dataclass(frozen=True, eq=False)
class Dataset:
    """A model that reaches the data through `by_parts` and the methods after it, and never through `histories`,
    needs no temporaries of the data's size, and can also train on a cluster.
    """

    histories: CSR
    """Each user's items with their ratings or counts. A user or an item may have none."""
    scale: Scale
    views: CSR | None = None
    """A separate log of what each user touched."""
    seen: CSR | None = None
    """What is kept out of each user's lists, where that is not their whole history."""
    features: Features | None = None

    @property
    def n_users(self) -> int:
        return len(self.histories)

    @property
    def n_items(self) -> int:
        return self.histories.width

    @cached_property
    def likes(self) -> CSR:
        """What ranking models learn from."""
        return self.scale.likes(self.histories)

    @cached_property
    def evidence(self) -> CSR:
        return with_views(self.histories, self.views)

    def by_parts[Result](self, work: Callable[[CSR], Result]) -> list[Result]:
        """`work` on the histories, some users at a time."""
        return run(lambda span: work(self.histories.part(span)), part_spans(self.histories))

    def equations(self, side: Side, make_terms: MakeTerms) -> Equations:
        return LocalEquations(self.histories if side == "user" else self.histories.transposed(), make_terms)

    def gram(self, revalue: Revalue, way_out: str) -> Gram:
        return Gram.of(revalue(self.histories), way_out)

    def nearest_items(self, revalue: Revalue, finder: Callable[[CSR], Finder], n: int, stack: Stack) -> CSR:
        """What `finder`, made from all the items' rows of users, finds for each of them: `n` at most."""
        members, everyone = revalue(self.histories).transposed(), np.arange(self.n_items, dtype=np.int32)
        find = finder(members)
        return stack(self.n_items, lambda items: find(members.part(items), everyone[items]))

    def parted(self, places: Longs, users: Flags, likes_only: bool) -> tuple[Self, CSR]:
        """The histories of `users` without the entries at these rising `places`; and those entries."""
        rest, held = parted(self.histories, places, users, self.scale if likes_only else None)
        return replace(self, histories=rest, seen=None), held

    def per_user(self, work: Callable[[CSR], NDArray[Any]]) -> NDArray[Any]:
        return np.concatenate(self.by_parts(work))

    def summed(self, work: Callable[[CSR], Any]) -> Any:
        first, *others = self.by_parts(work)
        return sum(others, first)

    @cached_property
    def user_counts(self) -> Longs:
        return self.per_user(CSR.lengths)

    @cached_property
    def item_counts(self) -> Longs:
        return self.summed(CSR.column_counts)

    @cached_property
    def size(self) -> int:
        """The number of pairs."""
        return int(self.user_counts.sum())

    @cached_property
    def tally(self) -> Tally:
        users, items, least, most, total = zip(*self.by_parts(partial(Tally.of, self.scale)), strict=True)
        return Tally(np.concatenate(users), sum(items[1:], items[0]), min(least), max(most), sum(total))

    @property
    def mean_likes(self) -> tuple[float, float]:
        """For each user and for each item, of those who have any."""
        tally = self.tally
        return tally.size / np.count_nonzero(tally.users), tally.size / np.count_nonzero(tally.items)

    @property
    def slowness(self) -> float:
        """How many times more epochs SGD gets: with few ratings in a row, one does little and costs little."""
        per_row = self.size / (self.n_users * self.n_items) ** 0.5
        return max(1.0, min(100 / per_row, 4, 1e6 / self.size))

    @property
    def density(self) -> float:
        return self.mean_likes[0] * self.mean_likes[1] / self.tally.size

    @cached_property
    def mean(self) -> float:
        return float(self.summed(lambda part: part.data.sum(dtype=np.float64))) / self.size

    @cached_property
    def spread(self) -> float:
        """The standard deviation of the values."""
        mean = np.float32(self.mean)
        squares = self.summed(lambda part: np.square(part.data - mean).sum(dtype=np.float64))
        return float(np.sqrt(squares / self.size)) or 1.0

    @cached_property
    def biases(self) -> Biases:
        return self.shrunken_means(ITEM_SHRINK, USER_SHRINK)

    def shrunken_means(self, item_shrink: float, user_shrink: float) -> Biases:
        """Items' biases first, then users' on what is left."""
        counts = self.item_counts
        items = shrunken(self.summed(CSR.column_sums) - self.mean * counts, counts, item_shrink)
        return Biases(self.mean, self.per_user(Centres(np.float32(self.mean) + items, user_shrink).offsets), items)


def parted(histories: CSR, places: Longs, users: Flags, likes_by: Scale | None) -> tuple[CSR, CSR]:
    kept = np.repeat(users, histories.lengths())
    places = places[kept[places] & (True if likes_by is None else likes_by.is_like(histories.data[places]))]
    kept[places] = False
    held = CSR(
        places.searchsorted(histories.indptr), histories.indices[places], histories.data[places], histories.width
    )
    return histories.where(kept), held


def with_views(histories: CSR, views: CSR | None) -> CSR:
    """The histories, and with the value NaN the items that were only viewed."""
    return histories if views is None else views.with_values(np.full(views.size, np.nan)).union(histories)


def rated(evidence: CSR) -> CSR:
    return evidence.where(~np.isnan(evidence.data))


def shrunken(sums: np.ndarray, counts: np.ndarray, shrink: float) -> Floats:
    return (sums / np.maximum(counts + shrink, 1)).astype(np.float32)
