"""Corrections as records of the store, so that they keep their place among the events and outlast a retraining."""

import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any

import numpy as np

from penchant.data.dataset import Dataset
from penchant.errors import DataError
from penchant.model.base import Model
from penchant.serve.live.meaning import spelled
from penchant.serve.live.store import DISMISS, MERGE_ITEMS, REMOVE, REMOVE_ITEMS, Record


def records_of(data: Dataset, kind: str, named: Iterable[Any]) -> Iterator[Record]:
    """For pairs of user and item, for items, or for pairs of an old item and a new one."""
    for one in named:
        if kind == REMOVE_ITEMS:
            yield Record(kind, time.time(), "", spelled(data.items, one))
        elif kind == MERGE_ITEMS:
            yield Record(kind, time.time(), "", *(spelled(data.items, item) for item in one))  # type: ignore[arg-type]
        else:
            yield Record(kind, time.time(), spelled(data.users, one[0]), spelled(data.items, one[1]))


def correct(model: Model, records: Sequence[Record]) -> int:
    """Apply them in order. Returns how many are passed over since they would leave the model nothing."""
    refused = 0
    for kind, group in groupby(records, attrgetter("kind")):
        data = model.snapshot.dataset
        own = [one for one in group if kind not in (REMOVE, REMOVE_ITEMS) or not _is_outdated(data, one)]
        pairs = {"user": [one.user_id for one in own], "item": [one.item_id for one in own]}
        try:
            for one in own if kind == MERGE_ITEMS else ():
                model.merge_items({one.item_id: one.event})
            if own and kind == REMOVE_ITEMS:
                model.remove_items(pairs["item"])
            elif own and kind != MERGE_ITEMS:
                (model.dismiss if kind == DISMISS else model.remove)(pairs)
        except DataError:  # It must not stop every later update.
            refused += len(own)
    return refused


def _is_outdated(data: Dataset, removal: Record) -> bool:
    """Whether the model has the pair or the item from after its removal, as a retrained one may."""
    if not (data.clock and data.clock.dated and data.clock.now > removal.received):
        return False
    events = data.events.take(np.array([data.users.find(removal.user_id)])) if removal.kind == REMOVE else data.events
    return bool((events.filled("times")[events.items == data.items.find(removal.item_id)] > removal.received).any())
