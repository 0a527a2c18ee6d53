"""The splits on which models are compared, and those on which they are chosen."""

from dataclasses import replace
from typing import Any

import numpy as np

from penchant.data.interactions import Interactions
from penchant.data.splits import split
from penchant.errors import DataError, SettingError, check_choice, check_count
from penchant.runtime.random import new_stream, scrambled
from penchant.training.validation import HELD_OUT_SHARE, MOST_HELD_OUT

Fold = tuple[Interactions, Interactions]

_ENOUGH_KNOWN = 5000


def make_folds(data: Interactions, count: int, by: Any, seed: int) -> list[Fold]:
    """Each pair is tested once. By time, each of the last `count` stretches is tested on what came before it."""
    check_choice("split for folds", by, (None, "random", "time"))
    if check_count("folds", count, 2) > 100:
        raise SettingError(f"folds can be 100 at most, not {count:,}.")
    by_time = by == "time" or (by is None and data.times is not None)
    if by_time:
        keys, protocol = data.required_times(), f"{count} folds by time, each trained on all earlier rows"
    else:
        pairs = data.user_index.astype(np.int64) * data.n_items + data.item_index
        keys, protocol = scrambled(pairs, new_stream(np.random.default_rng(seed))), f"{count} random folds, seed {seed}"
    parts = count + by_time
    numbers = np.sort(keys)[len(keys) * np.arange(1, parts) // parts].searchsorted(keys, "right")
    marks = [(numbers < at if by_time else numbers != at, numbers == at) for at in range(by_time, parts)]
    if not all(train.any() and test.any() for train, test in marks):
        raise DataError(f"{len(data):,} rows do not make {protocol}. Use fewer folds, or split another way.")
    named = replace(data, protocol=protocol)
    return [(named.take(train), named.take(test)) for train, test in marks]


def validation_fold(data: Interactions, seed: int) -> Fold:
    """A tenth of the rows: the latest, where there are times. Only users and items known by then tell models apart,
    so if few of those rows have both, each user's own latest rows are held out instead.
    """
    share = min(HELD_OUT_SHARE, MOST_HELD_OUT / len(data))
    if data.times is None or data.times.min() == data.times.max():
        return split(data, "random", share, seed)
    train, held_out = split(data, "time", share)
    users, items = train.users.find_all(held_out.users), train.items.find_all(held_out.items)
    known = np.count_nonzero((users[held_out.user_index] >= 0) & (items[held_out.item_index] >= 0))
    is_fair = known >= min(_ENOUGH_KNOWN, len(held_out) / 2) and len(held_out) < 3 * share * len(data)
    return (train, held_out) if is_fair else split(data, "last", share)
