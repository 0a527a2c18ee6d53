"""`update --events` and `forget --events`: from the store into the model."""

from dataclasses import replace
from typing import Any

import numpy as np

from penchant.data.dataset import Dataset
from penchant.errors import DataError
from penchant.model.base import Model
from penchant.serve.live.corrections import correct
from penchant.serve.live.meaning import Meaning, spelled
from penchant.serve.live.store import EventStore
from penchant.serve.live.waiting import Waiting, is_forgotten, taken_in
from penchant.training.update import NewRows


def take_in(model: Model, store: EventStore) -> dict[str, int] | None:
    """Update `model` with all that is new, and count it. None if there is nothing to save.

    The model's mark says how far it has come. It is saved with the events, so no kill can lose or double one.
    """
    data, after, until = model.snapshot.dataset, taken_in(model.snapshot, store), store.last()
    if until == after:
        return None
    waiting = Waiting.read(store, Meaning(data), after or 0, until)
    leaving = [
        name
        for index, name in enumerate(data.users.text.to_pylist() if waiting.forgotten else ())
        if (when := waiting.forgotten.get(store.digest(name))) and is_forgotten(data, index, when)
    ]
    refused = correct(model.forget(leaving) if leaving else model, waiting.corrections)
    data = model.snapshot.dataset
    held = waiting.held(data) if after is None else np.zeros(len(waiting.users), np.bool_)
    if (counts := ~held & ~waiting.removed).any():
        model.update(NewRows(waiting.rows().take(counts)))
    snapshot = model.snapshot
    model.adopt(replace(snapshot, metadata=replace(snapshot.metadata, event_mark=(store.id, until))))
    return {
        "events": int(counts.sum()), "skipped": int(held.sum()), "dropped": waiting.dropped, "forgotten": len(leaving),
        "corrections": len(waiting.corrections) - refused, "refused": refused,
        "new_users": snapshot.n_users - data.n_users, "new_items": snapshot.n_items - data.n_items,
    }  # fmt: skip


def erase(data: Dataset, store: EventStore, users: list[Any]) -> int:
    """Erase these users' events in the store, and count them."""
    names = {spelled(data.users, user) for user in users}
    if np.count_nonzero(data.users.find_singly(names) >= 0) >= np.count_nonzero(data.histories.lengths()):
        raise DataError("That would leave the model no rows at all. Delete its file and the store instead.")
    return store.forget(names)
