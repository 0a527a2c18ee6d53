"""A worker's copy of the events that its model has not taken in, by user."""

import logging
import threading
from collections.abc import Sequence
from itertools import chain

import numpy as np

from penchant.linalg.csr import CSR, indptr_of
from penchant.recommend.filters import Filters
from penchant.runtime.jit import Flags
from penchant.serve.live.meaning import Meaning, spelled
from penchant.serve.live.parsing import EventParser
from penchant.serve.live.store import DISMISS, MERGE_ITEMS, REMOVE_ITEMS, EventStore, Record, StoreError
from penchant.serve.live.waiting import Waiting, is_forgotten, taken_in
from penchant.store.snapshot import Snapshot

MOST_EVENTS_A_USER = 10_000
"""Lists go by the latest so many, which bounds their cost. `update` takes in all."""

_EVENT = np.dtype([("time", np.float64), ("item", np.int32), ("value", np.float32)])
_log = logging.getLogger("penchant")


class Tail:
    """Each user's events are one `bytes`, which readers need no lock for and the garbage collector never visits."""

    def __init__(self, snapshot: Snapshot, store: EventStore) -> None:
        self.store, self._data, self._meaning = store, snapshot.dataset, Meaning(snapshot.dataset)
        self.parser, self.problem = EventParser(self._meaning, store), ""
        self._mark = taken_in(snapshot, store)
        self._cursor, self._lock = self._mark or 0, threading.Lock()
        self._events: dict[bytes, bytes] = {}
        self._forgotten: dict[bytes, float] = {}
        self._dismissed: dict[bytes, frozenset[int]] = {}
        self._offered: Flags | None = None
        self._read_to(store.last())

    @property
    def waiting(self) -> int:
        """How many records an update would have to go through."""
        return self._cursor - (self._mark or 0)

    def catch_up(self, retry: bool = False) -> None:
        """With all that any worker has acknowledged. While the store is out of reach, only a `retry` waits for it."""
        if retry or not self.problem:
            try:
                self._read_to(self.store.last())
                self.problem = ""
            except StoreError as error:
                if not self.problem:
                    _log.warning("Answering without new events: %s", error)
                self.problem = str(error)

    def _read_to(self, last: int) -> None:
        if last > self._cursor:
            with self._lock:
                if last > self._cursor:
                    self._add(Waiting.read(self.store, self._meaning, self._cursor, last))
                    self._cursor = last

    def _add(self, waiting: Waiting) -> None:
        self._forgotten.update(waiting.forgotten)
        for digest in waiting.forgotten:
            self._events.pop(digest, None)
            self._dismissed.pop(digest, None)
        for correction in waiting.corrections:
            self._correct(correction)
        keys = list(map(self.store.digest, waiting.user_codes))
        events = np.empty(len(waiting.users), _EVENT)
        events["time"], events["value"] = waiting.times, waiting.values
        events["item"] = self._data.items.find_singly(waiting.item_codes)[waiting.items]
        counts = (events["item"] >= 0) & ~waiting.removed
        if self._mark is None and (held := waiting.held(self._data)).any():
            counts &= ~held | np.array([self.has_forgotten(name) for name in waiting.user_codes])[waiting.users]
        rows = np.flatnonzero(counts)
        rows = rows[np.lexsort((waiting.times[rows], waiting.users[rows]))]
        ends = np.bincount(waiting.users[rows], minlength=len(keys)).cumsum() * _EVENT.itemsize
        packed, start = events[rows].tobytes(), 0
        for key, end in zip(keys, ends.tolist(), strict=True):
            if end > start:
                self._events[key] = _joined(self._events.get(key), packed[start:end])
            start = end

    def _correct(self, correction: Record) -> None:
        """What keeps an item out of lists counts at once. The rest of a correction waits for an update."""
        if (item := self._data.items.find(correction.item_id)) < 0:
            return
        if correction.kind == REMOVE_ITEMS:
            offered = np.arange(self._data.n_items) != item
            self._offered = offered if self._offered is None else offered & self._offered
        elif correction.kind != MERGE_ITEMS:
            own = self._dismissed.get(key := self.store.digest(correction.user_id), frozenset())
            self._dismissed[key] = own | {item} if correction.kind == DISMISS else own - {item}

    def narrowed(self, filters: Filters, users: Sequence[object]) -> Filters:
        """Without the items that have been withdrawn, and those that each of these users has dismissed."""
        filters = filters if self._offered is None else filters.only(self._offered)
        if not self._dismissed or not any(own := [sorted(self._dismissed.get(self._key(one), ())) for one in users]):
            return filters
        items, indptr = np.array([*chain(*own)], np.int32), indptr_of(np.array([*map(len, own)]))
        return filters.excluding(CSR(indptr, items, np.ones(len(items), np.float32), self._data.n_items))

    def _key(self, user: object) -> bytes:
        return self.store.digest(spelled(self._data.users, user))

    def has_forgotten(self, user: object) -> bool:
        """Whether the model must be taken not to know this user, though its file still does."""
        if not self._forgotten or (when := self._forgotten.get(self._key(user))) is None:
            return False
        return (index := self._data.users.find(user)) >= 0 and is_forgotten(self._data, index, when)

    def events_of(self, user: object) -> np.ndarray:
        """Their `time`, `item` and `value`, latest last."""
        return np.frombuffer(self._events.get(self._key(user), b""), _EVENT)

    def histories(self, users: Sequence[object]) -> CSR:
        """A row for each, latest last."""
        parts = [self._events.get(self._key(user), b"") for user in users]
        events, lengths = np.frombuffer(b"".join(parts), _EVENT), np.array([*map(len, parts)], np.int64)
        indptr = indptr_of(lengths // _EVENT.itemsize)
        return CSR(indptr, events["item"].copy(), events["value"].copy(), self._data.n_items)


def _joined(earlier: bytes | None, later: bytes) -> bytes:
    """Both are in order of time, and so is the result."""
    both = later if earlier is None else earlier + later
    if earlier:
        times = memoryview(both).cast("d")[::2]
        if times[(seam := len(earlier) // _EVENT.itemsize) - 1] > times[seam]:
            both = np.frombuffer(both, _EVENT)[np.argsort(times, kind="stable")].tobytes()
    return both[-MOST_EVENTS_A_USER * _EVENT.itemsize :]
