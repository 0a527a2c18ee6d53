"""The signals that are the same for everyone: how popular an item is, lately and ever, and how new."""

from typing import Any

import numpy as np

from penchant.data.clock import Clock
from penchant.linalg.csr import CSR
from penchant.models.hybrid.signals import Pairs, Signals
from penchant.models.sequence.trending import faded_users
from penchant.runtime.jit import Doubles, Flags, Ints, Matrix
from penchant.runtime.pool import run
from penchant.scoring.dot import SameForAll
from penchant.scoring.query import Query
from penchant.scoring.scorer import Reasons
from penchant.scoring.sequences import Sequences

HALF_LIVES = 1 / 8, 1 / 2, 2  # in horizons
_FADES = {
    "popularity": (np.inf, False),
    **{f"users over {length:g} horizons": (length, False) for length in HALF_LIVES},
    **{f"first-time users over {length:g} horizons": (length, True) for length in (1 / 4, 1)},
}
"""Each one's half-life, and whether a user fades from their first event of the item instead of their latest."""
TREND_ROWS = len(_FADES) + 1
USUAL = 2  # the row that proposes, and that strangers get


def trend_table(likes: Sequences, clock: Clock | None, horizon: float) -> Matrix:
    """Each item's users in every way of fading them, and then 1 / (1 + its age in horizons). That takes a `clock`."""
    rows, table = likes.rows, np.zeros((TREND_ROWS, likes.rows.width), np.float32)
    if clock is None or likes.times is None:
        table[:-1] = faded_users(likes, Clock(0, 0, dated=False), np.inf)
        return table
    table[:-1] = run(lambda fade: faded_users(likes, clock, fade[0] * horizon, fade[1]), list(_FADES.values()))
    firsts = np.full(rows.width, clock.now)
    np.minimum.at(firsts, rows.indices, likes.times)
    table[-1] = horizon / (horizon + clock.now - firsts.clip(clock.start, clock.now))
    return table


class Trends(Signals):
    def __init__(self, table: Matrix, proposed: int, timed: bool) -> None:
        users, self._words = table[:-1], "trending" if table[-1].any() else "popular"
        # An item of average popularity has 0, and so has one that is old.
        means = users.mean(axis=1, keepdims=True, dtype=np.float64).clip(1e-30)
        values = np.vstack([np.log((users / means + 0.1) / 1.1), table[-1]])
        self._values, self._leading = values[: None if timed else 1].astype(np.float32), USUAL if timed else 0
        names = [*_FADES, "newness"][: len(self._values)]
        self.priors = dict.fromkeys(names, 0.0) | {names[self._leading]: 0.2, "trend by length": 0}
        self._ranker, self._proposed = SameForAll(table[USUAL]), min(proposed, table.shape[1])

    def proposals(self, query: Query, n: int, exclude: CSR, allowed: Flags | None) -> Ints:
        return self._ranker.top_k(self._ranker.stored(query.users), max(n, self._proposed), exclude, allowed).indices

    def values(self, query: Query, pairs: Pairs) -> Any:
        values = self._values.take(pairs.rows.indices, axis=1)
        return [*values, values[self._leading] * pairs.length]

    def reasons(self, query: Query, item: int, terms: Doubles) -> list[Reasons]:
        return [Reasons("trend", self._words, terms.sum())]
