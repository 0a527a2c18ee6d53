"""The splits on which models are compared."""

from dataclasses import replace
from typing import Any

import numpy as np

from penchant.data.interactions import Interactions
from penchant.errors import DataError, SettingError, check_choice, check_count
from penchant.runtime.random import new_stream, scrambled

Fold = tuple[Interactions, Interactions]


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
