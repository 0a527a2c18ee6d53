"""The records of a store that a model has not taken in. Lists and `update` both get them from here, so they agree."""

from array import array
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Self

import numpy as np
import orjson

from penchant.data.attributes import Attribute
from penchant.data.batches import held_by_time
from penchant.data.dataset import Dataset
from penchant.data.ids import Ids
from penchant.data.interactions import Interactions
from penchant.errors import DataError
from penchant.io.read import context_of
from penchant.runtime.jit import Flags
from penchant.serve.live.meaning import Meaning
from penchant.serve.live.store import CORRECTIONS, DISMISS, FORGET, MERGE_ITEMS, REMOVE, EventStore, Record
from penchant.store.snapshot import Snapshot


def taken_in(snapshot: Snapshot, store: EventStore) -> int | None:
    """The last number that the model has of this store. None for one that has never been updated from it."""
    mark = snapshot.metadata.event_mark
    if mark is None or mark[0] != store.id:
        return None
    store.skip_to(mark[1])
    return mark[1]


def is_forgotten(data: Dataset, user: int, when: float) -> bool:
    """Unless the model knows this user only from after then: a retrained one may have someone who has come back."""
    if not (data.clock and data.clock.dated) or data.events.indptr[user] == data.events.indptr[user + 1]:
        return True
    return bool(data.events.filled("times")[data.events.indptr[user]] <= when)


@dataclass
class Waiting:
    """A column for each part of an event, in the store's order."""

    meaning: Meaning
    user_codes: dict[str, int] = field(default_factory=dict)
    item_codes: dict[str, int] = field(default_factory=dict)
    users: Any = field(default_factory=lambda: array("i"))
    items: Any = field(default_factory=lambda: array("i"))
    values: Any = field(default_factory=lambda: array("f"))
    times: Any = field(default_factory=lambda: array("d"))
    seen: Any = field(default_factory=bytearray)
    matchable: Any = field(default_factory=bytearray)
    contexts: dict[int, str] = field(default_factory=dict)
    forgotten: dict[bytes, float] = field(default_factory=dict)
    """When each, by their digest. Their earlier events are gone, so all that is here came afterwards."""
    corrections: list[Record] = field(default_factory=list)
    """They are for the model. The events that are here have had them."""
    removed: Any = None
    """Which events a later correction has taken back."""
    dropped: int = 0
    """The events that another model accepted and this one cannot read, such as a rating off its scale."""

    @classmethod
    def read(cls, store: EventStore, meaning: Meaning, after: int, until: int) -> Self:
        self = cls(meaning)
        weigh, users, items = cache(meaning.weight), self.user_codes, self.item_codes
        places = []
        for records in store.read(after, until):
            for kind, received, user, item, event, value, time, context in records:
                if kind == FORGET:
                    self.forgotten[bytes.fromhex(user)] = received
                    continue
                if kind in CORRECTIONS:
                    self.corrections.append(Record(kind, received, user, item, event))
                    places.append(len(self.users))
                    continue
                try:
                    weight, seen = weigh(event, value)
                except DataError:
                    self.dropped += 1
                    continue
                if context:
                    self.contexts[len(self.users)] = context
                time, matchable = meaning.time(time, received)
                self.users.append(users.setdefault(user, len(users)))
                self.items.append(items.setdefault(item, len(items)))
                self.values.append(weight)
                self.times.append(time)
                self.seen.append(seen)
                self.matchable.append(matchable)
        self.users, self.items, self.values, self.times = map(
            np.asarray, (self.users, self.items, self.values, self.times)
        )
        self.seen, self.matchable = np.frombuffer(self.seen, np.bool_), np.frombuffer(self.matchable, np.bool_)
        self.removed = np.zeros(len(self.users), np.bool_)
        for correction, place in zip(self.corrections, places, strict=True):
            self._correct(correction, slice(place))
        return self

    def _correct(self, correction: Record, earlier: slice) -> None:
        if correction.kind == DISMISS or (item := self.item_codes.get(correction.item_id)) is None:
            return
        theirs = self.items[earlier] == item
        if correction.kind == MERGE_ITEMS:
            self.items[earlier][theirs] = self.item_codes.setdefault(correction.event or "", len(self.item_codes))
        elif correction.kind == REMOVE:
            self.removed[earlier] |= theirs & (self.users[earlier] == self.user_codes.get(correction.user_id, -1))
        else:
            self.removed[earlier] |= theirs

    def rows(self) -> Interactions:
        """There must be some."""
        data, times = self.meaning.data, self.times
        (users, user_index), (items, item_index) = Ids.of(self.user_codes, "users"), Ids.of(self.item_codes, "items")
        rows = Interactions(
            users, items, user_index[self.users], item_index[self.items],
            None if data.scale.kind == "counts" and (self.values == 1).all() else self.values,
            (times * 1e6).round().astype("datetime64[us]") if self.meaning.is_dated else times if data.clock else None,
            data.scale, seen=None if self.seen.all() else self.seen,
        )  # fmt: skip
        cells = {row: orjson.loads(text) for row, text in self.contexts.items()}
        names = {name for own in cells.values() for name in own} & set(data.context_columns)
        columns = {name: [cells.get(row, {}).get(name) for row in range(len(rows))] for name in names}
        rows = replace(rows, context={name: Attribute.of_cells(column) for name, column in columns.items()})
        return replace(rows, context=context_of(rows, data.context_columns))

    def held(self, data: Dataset) -> Flags:
        """Which events a retrained model has had from a log, matched as `update` matches rows with times."""
        if not (self.matchable.any() and self.times.min() <= self.meaning.latest + 1e-3):
            return np.zeros(len(self.users), np.bool_)
        rows = self.rows()
        users, items = (
            data.users.find_all(rows.users)[rows.user_index],
            data.items.find_all(rows.items)[rows.item_index],
        )
        return held_by_time(data.events, np.where(self.matchable, users, np.int32(-1)), items, rows)
