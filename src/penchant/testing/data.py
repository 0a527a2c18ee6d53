"""The seeded data that the checks train on."""

import functools
from typing import Any

import numpy as np
import pandas as pd

COLUMNS = ["user", "item", "rating"]


def make_ratings(users: int = 120, items: int = 60, density: float = 0.3, seed: int = 0) -> Any:
    """Whole stars from planted tastes; people also tend to rate what suits them. Ids have gaps."""
    generator = np.random.default_rng(seed)
    taste = generator.normal(size=(users, 2)) @ generator.normal(size=(2, items))
    stars = 3.3 + 0.8 * taste + generator.normal(0, 0.4, items) + generator.normal(0, 0.4, taste.shape)
    user, item = np.nonzero(generator.random(taste.shape) < density * (1 + np.tanh(taste)))
    frame = pd.DataFrame({"user": 10 + 3 * user, "item": 1000 + 7 * item})
    frame["rating"] = stars[user, item].round().clip(1, 5)
    return frame.sample(frac=1, random_state=seed, ignore_index=True)


def two_tastes() -> Any:
    """Users 0 to 29 like items 0 to 9, the others 10 to 19, and all like item 99."""
    generator = np.random.default_rng(1)
    rows = [(user, 99, 5.0) for user in range(60)]
    for user in range(60):
        own, other = np.arange(10) + 10 * (user >= 30), np.arange(10) + 10 * (user < 30)
        rows += [(user, item, 5.0) for item in generator.choice(own, 6, replace=False)]
        rows += [(user, item, 1.0) for item in generator.choice(other, 4, replace=False)]
    return pd.DataFrame(rows, columns=COLUMNS)


@functools.cache
def long_tailed() -> Any:
    """Over 50,000 timed ratings, enough to be split between threads, with a few very busy users and items."""
    generator, shape = np.random.default_rng(2), (700, 1050)
    taste = generator.normal(size=(shape[0], 3)) @ generator.normal(size=(3, shape[1]))
    rates = np.outer(generator.lognormal(0, 1.1, shape[0]), generator.lognormal(0, 0.7, shape[1]))
    user, item = np.nonzero(generator.random(shape) < 0.005 + 0.035 * rates)
    stars = (7 + taste[user, item] + generator.normal(size=len(user))).round().clip(1, 10) / 2
    times = 10**9 + generator.integers(10**8, size=len(user))
    return pd.DataFrame({"user": user, "item": item, "rating": stars, "time": times})
