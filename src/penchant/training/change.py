"""What an update or a correction changes, for a model that can learn from it without starting again."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from penchant.data.dataset import Dataset
from penchant.data.id_map import IdMap
from penchant.data.ids import Side
from penchant.linalg.csr import CSR
from penchant.linalg.merging import chosen_columns
from penchant.runtime.jit import Flags, Floats, Ints, Longs
from penchant.scoring.query import Query
from penchant.store.learned import Arrays
from penchant.store.snapshot import Snapshot

_RELEARNING_GROWTH = 1.1
_GOLDEN_RATIO = (1 + 5**0.5) / 2
_SLIGHT_SHARE, _LARGE = 0.05, 100_000


@dataclass(frozen=True, eq=False)
class Change:
    before: Snapshot
    data: Dataset
    added: CSR
    """The pairs that are new or have another value, with that value, numbered as `data` is."""
    maps: dict[Side, IdMap]
    share: float
    """The rows that have come since the model last learned from all, over the pairs that it had before these."""
    removed: CSR | None = None
    """For a correction, the pairs that have gone, with their values, numbered as `before` is."""

    def carried(self, name: str) -> Any:
        """A learned array for the ids of `data`, with zeros for the new ones. A dense one is a copy."""
        former = self.before.learned[name]
        moved = self.before.learned.declared[name].moved(former, self.maps)
        return moved.copy() if moved is former and isinstance(moved, np.ndarray) else moved

    @property
    def is_of_attributes(self) -> bool:
        """Whether it brings and takes no event."""
        return self.removed is None and self.data.n_rows == self.before.dataset.n_rows

    @property
    def is_slight(self) -> bool:
        """Whether it is small beside a large model, brings no item, and leaves the scale of ratings as it was."""
        before, data = self.before, self.data
        same_frame = -1 not in self.maps["item"].sources and (before.goal == "ranking" or data.scale == before.scale)
        return same_frame and self.share <= _SLIGHT_SHARE and self.is_large

    @property
    def is_large(self) -> bool:
        """Whether there are so many pairs that a refit is worth sparing."""
        return self.data.size > _LARGE

    def followed(self) -> Arrays | None:
        """The learned arrays, with each user's rows moved as far as the new entries would move a visitor's."""
        before, by_item, former = self.before, self.maps["item"], self.maps["user"].sources[self.users]
        learned = dict(before.learned) if by_item.is_identity else before.learned.moved(self.maps)
        if not (per_user := before.learned.along("user")):
            return learned
        if self.data.scale.faded:  # Then everyone's history has changed.
            return None
        query, histories = Query(before.dataset, former), self.data.evidence.take(self.users)
        if not by_item.is_identity:
            histories = IdMap(by_item.places, by_item.sources).columns(histories)
            histories = CSR.empty(*histories.shape).union(histories)
        now = before.scorer.user_rows(query.with_histories(histories))
        if now is None or (then := before.scorer.user_rows(query)) is None:
            return None
        learned |= {name: self.carried(name) for name in per_user}
        is_new = query.histories.lengths() == 0
        for name in now:
            then[name][is_new] = learned[name][self.users[is_new]]
            learned[name][self.users] += now[name] - then[name]
        return learned

    @cached_property
    def users(self) -> Ints:
        """Those with new rows, or who have lost some."""
        return np.flatnonzero(self._changes).astype(np.int32)

    @cached_property
    def _changes(self) -> Longs:
        return self.added.lengths() + (self.maps["user"].along(self.removed.lengths()) if self.removed else 0)

    def lost(self, users: Ints) -> CSR:
        """These users' rows of `removed`."""
        assert self.removed
        return self.removed.take(self.maps["user"].sources[users])

    @cached_property
    def items(self) -> Ints:
        """Those worth learning afresh: new ones, and each other one whenever its audience has moved by a tenth."""
        now = self.data.item_counts
        then = now - self.added.column_counts()
        then += self.maps["item"].along(self.removed.column_counts()) if self.removed else 0
        steps = (np.log(counts + 0.5) // np.log(_RELEARNING_GROWTH) for counts in (then, now))
        return np.flatnonzero(np.not_equal(*steps)).astype(np.int32)

    @cached_property
    def is_young(self) -> Flags:
        """Which items have more of their audience from the new rows than from the old."""
        return self.data.item_counts < 2 * self.added.column_counts()

    def due(self, side: Side, pace: float = 50) -> Ints:
        """Those whose turn it is to be refreshed, though they may have no new rows, since others have moved.

        They have about `pace` old rows for each new one. All stand evenly on a circle, and each update takes an arc.
        """
        start, stop = pace * np.log([self.before.dataset.n_rows, self.data.n_rows])
        places = np.arange(len(self.data.ids(side))) * _GOLDEN_RATIO - start
        return np.flatnonzero(places - np.floor(places) < stop - start).astype(np.int32)

    @cached_property
    def replaced(self) -> Floats:
        """The value that each of `added` had before, or NaN."""
        former, added = self.before.dataset.histories.whole(), self.added
        users, items = self.maps["user"].sources[added.row_indices()], self.maps["item"].sources[added.indices]
        places = former.find(users, items)
        return np.where(places < 0, np.float32(np.nan), former.data[places])

    def audiences(self, items: Ints) -> CSR:
        return chosen_columns(self.data.histories, items, self.data.item_counts)

    @cached_property
    def unsettled(self) -> Ints:
        """Those of `users` who have so much that is new that they are best learned afresh."""
        return self.users[self.is_unsettled]

    @cached_property
    def settled(self) -> Ints:
        """The others, whose vectors need only a nudge."""
        return self.users[~self.is_unsettled]

    @cached_property
    def is_unsettled(self) -> Flags:
        """For each of `users`."""
        return 10 * self._changes[self.users] > self.data.histories.lengths()[self.users]
