"""The signals that are the same for everyone: how popular an item is, lately and ever, and how new."""

from typing import Any

import numpy as np

from penchant.data.clock import Clock
from penchant.linalg.csr import CSR
from penchant.models.hybrid.signals import Pairs, Signals
from penchant.models.sequence.trending import faded_users
from penchant.runtime.jit import Doubles, Flags, Ints, Matrix
from penchant.scoring.dot import SameForAll
from penchant.scoring.query import Query
from penchant.scoring.scorer import Reasons
from penchant.scoring.sequences import Sequences

HALF_LIVES = 1 / 8, 1 / 2, 2  # in horizons
_NAMES = ("popularity", *(f"trend over {length:g} horizons" for length in HALF_LIVES), "newness")
TREND_ROWS = len(_NAMES)
USUAL = 2  # the row that proposes, and that strangers get


def trend_table(likes: Sequences, clock: Clock | None, horizon: float) -> Matrix:
    """Each item's users, unfaded and at each half-life; and 1 / (1 + its age in horizons). They fade by a `clock`."""
    table = np.zeros((TREND_ROWS, likes.rows.width), np.float32)
    if clock is None or likes.times is None:
        rows = likes.rows
        pairs = rows if likes.times is None else CSR.empty(*rows.shape).union(rows)
        table[:-1] = pairs.column_sums()
        return table
    table[:-1] = [faded_users(likes, clock, length * horizon) for length in (np.inf, *HALF_LIVES)]
    firsts = np.full(likes.rows.width, clock.now)
    np.minimum.at(firsts, likes.rows.indices, likes.times)
    table[-1] = horizon / (horizon + clock.now - firsts.clip(clock.start, clock.now))
    return table


class Trends(Signals):
    def __init__(self, table: Matrix, proposed: int, timed: bool) -> None:
        users = table[:-1]
        # An item of average popularity has 0, and so has one that is old.
        means = users.mean(axis=1, keepdims=True, dtype=np.float64).clip(1e-30)
        values = np.vstack([np.log((users / means + 0.1) / 1.1), table[-1]])
        self._values = values[: None if timed else 1].astype(np.float32)
        self.priors = dict.fromkeys(_NAMES[: len(self._values)], 0.0) | {_NAMES[USUAL if timed else 0]: 0.2}
        self._ranker, self._proposed = SameForAll(table[USUAL]), min(proposed, table.shape[1])

    def proposals(self, query: Query, n: int, exclude: CSR, allowed: Flags | None) -> Ints:
        return self._ranker.top_k(self._ranker.stored(query.users), max(n, self._proposed), exclude, allowed).indices

    def values(self, query: Query, pairs: Pairs) -> Any:
        return self._values.take(pairs.rows.indices, axis=1)

    def reasons(self, query: Query, item: int, terms: Doubles) -> list[Reasons]:
        return [Reasons("trend", "trending" if len(terms) > 1 else "popular", terms.sum())]
