"""Seeded ratings of any size, with long-tailed users and items and planted tastes."""

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute

_TASTES, _RANK = 50, 8


def generate(rows: int, users: int, items: int, seed: int = 0, everyone: bool = False) -> pd.DataFrame:
    """Distinct pairs sorted by user. Each user draws from two tastes and from what is popular.

    With `everyone`, each user and each item has a row.
    """
    generator = np.random.default_rng(seed)
    activity = np.minimum(generator.lognormal(0, 1.1, users), 40)
    popularity = generator.permutation(1 / (np.arange(items) + items / 500) ** 1.1)
    taste_of_item = generator.integers(_TASTES, size=items)
    tastes = generator.integers(_TASTES, size=(users, 3))
    tastes[:, 2] = _TASTES  # the whole catalogue
    menus = [np.cumsum(popularity * np.where(taste_of_item == taste, 100, 1)) for taste in range(_TASTES + 1)]

    ends = np.arange(max(users, items) * everyone)
    pairs = sure = np.sort(ends % users * items + generator.permutation(ends) % items) if everyone else ends
    while len(pairs) < rows:
        draws = generator.multinomial(int(1.3 * (rows - len(pairs))) + 1000, activity / activity.sum())
        user = np.repeat(np.arange(users), draws)
        menu_of_draw = tastes[user, generator.integers(3, size=len(user))].astype(np.uint8)
        drawn = [pairs]
        for taste, menu in enumerate(menus):
            chosen = user[menu_of_draw == taste]
            drawn.append(chosen * items + menu.searchsorted(generator.random(len(chosen)) * menu[-1]))
        pairs = np.sort(np.concatenate(drawn))
        pairs = pairs[np.diff(pairs, prepend=-1) > 0]
    spare = np.flatnonzero(~np.isin(pairs, sure)) if everyone else len(pairs)
    pairs = np.delete(pairs, generator.choice(spare, len(pairs) - rows, replace=False))
    user, item = (part.astype(np.int32) for part in np.divmod(pairs, items))

    def noise(deviation: float, size: int) -> np.ndarray:
        return deviation * generator.standard_normal(size, np.float32)

    rating = 3.6 + noise(0.4, users)[user] + noise(0.45, items)[item] + noise(0.75, rows)
    for _ in range(_RANK):
        rating += noise(0.42, users)[user] * noise(0.42, items)[item]
    return pd.DataFrame({"user": user, "item": item, "rating": rating.round().clip(1, 5)})


def with_text_ids(table: pa.Table) -> pa.Table:
    for at, prefix in enumerate(("user_", "B00X")):
        text = compute.binary_join_element_wise(prefix, table.column(at).cast(pa.string()), "")
        table = table.set_column(at, table.column_names[at], text)
    return table.replace_schema_metadata()
