"""The signals of a person's own items: how often and how lately they had each, and how much is had again at all."""

from typing import Any

import numpy as np

from penchant.data.clock import Clock
from penchant.linalg.csr import CSR, position
from penchant.models.hybrid.signals import Pairs, Signals
from penchant.models.hybrid.trends import HALF_LIVES
from penchant.runtime.jit import Doubles, Floats, Ints, Longs, OutMatrix, kernel
from penchant.scoring.query import Query
from penchant.scoring.scorer import Reasons
from penchant.scoring.sequences import Sequences

HAD_BEFORE = "repeat", "seen or bought before"
_STEPS = 4  # that stand for a horizon where it is no length of time
_SHRINK = 10  # users
_TALLIES = {
    "events": 0.5, **{f"events over {length:g} horizons": 0.1 for length in HALF_LIVES},
    "age of the last": 0, "steps since the last": 0, "age of the first": 0,
    "person's repeats": 0, "person's items": 0, "person's steps": 0, "person's absence": 0,
}  # fmt: skip
_EVENTS, _FADED, _LAST, _SINCE, _FIRST, _REPEATS, _ITEMS, _ALL_STEPS, _ABSENCE = 0, 1, *range(4, 11)
_UNITS = np.array([1, 10, 10, 10, 8, 1, 8, 1, 1, 1, 8], np.float32)
"""Each tally x enters as log(1 + unit · x)."""
_NO_TIMES = np.empty(0)


def repeat_rates(likes: Sequences, pairs: CSR) -> Floats:
    """For each item, the log of its events for each of its users, drawn towards that of all items and over it."""
    usual = max(likes.rows.size / max(pairs.size, 1), 1)
    rates = (likes.rows.column_counts() + _SHRINK * usual) / (pairs.column_counts() + _SHRINK)
    return np.log(rates / usual).astype(np.float32)


class Repeats(Signals):
    """A step is a visit, which is a person's events at one time, or else `by_event` one event.

    Ages are in horizons on the `clock`. Without one they are in steps, back from the person's latest.
    """

    of_own_items = True

    def __init__(self, rates: Floats, clock: Clock | None, horizon: float, by_event: bool) -> None:
        self._rates, self._by_event = rates, by_event
        self._time = (clock.start, clock.now, horizon) if clock else (0.0, 0.0, 0.0)
        self.priors = _TALLIES | {"own": 0, "amount": 0.3, "item's repeats": 0}

    def values(self, query: Query, pairs: Pairs) -> Any:
        own, values = pairs.own >= 0, np.zeros((len(self.priors), len(pairs.own)), np.float32)
        if own.any():
            histories, entries, scale = query.histories, pairs.own[own], query.dataset.scale
            likes, tallies = Sequences.asked(query, "binary"), np.zeros((histories.size, len(_TALLIES)), np.float32)
            _tally(
                likes.rows.indptr, likes.rows.indices, _NO_TIMES if likes.times is None else likes.times,
                self._by_event, *self._time, histories.indptr, histories.indices, tallies,
            )  # fmt: skip
            given = histories.data[entries]
            amounts = np.log1p(np.where(scale.is_like(given), scale.counts(given), np.float32(0)))
            rates = self._rates[histories.indices[entries]]
            values[:, own] = np.vstack([np.log1p(tallies[entries] * _UNITS).T, np.ones_like(rates), amounts, rates])
        return values

    def reasons(self, query: Query, item: int, terms: Doubles) -> list[Reasons]:
        return [Reasons(*HAD_BEFORE, terms.sum() * (query.histories.indices == item))]


_SHORTEST = HALF_LIVES[0]  # Each of the others is four times the one before.


@kernel
def _tally(
    indptr: Longs, items: Ints, times: Doubles, by_event: bool, start: float, now: float, horizon: float,
    own_indptr: Longs, own_items: Ints, tallies: OutMatrix,
) -> None:  # fmt: skip
    for person in range(len(indptr) - 1):
        first, stop, last = own_indptr[person], own_indptr[person + 1], indptr[person + 1] - 1
        steps = distinct = 0
        age = absence = fade = 0.0
        for event in range(last, indptr[person] - 1, -1):
            if event == last or (len(times) and (by_event or times[event] != times[event + 1])):
                steps += int(event < last)
                timed = horizon > 0 and len(times) > 0
                age = (now - min(max(times[event], start), now)) / horizon if timed else steps / _STEPS
                absence, fade = age if event == last else absence, np.exp2(-age / _SHORTEST)
            row = position(own_items, first, stop - first, items[event])
            if not tallies[row, _EVENTS]:
                tallies[row, _LAST], tallies[row, _SINCE], distinct = age, steps, distinct + 1
            tallies[row, _EVENTS], tallies[row, _FIRST] = tallies[row, _EVENTS] + 1, age
            weight = fade
            for column in range(_FADED, _LAST):
                tallies[row, column] += weight
                weight = np.sqrt(np.sqrt(weight))
        for row in range(first, stop):
            tallies[row, _REPEATS] = (last + 1 - indptr[person] - distinct) / (distinct + 1)
            tallies[row, _ITEMS], tallies[row, _ALL_STEPS], tallies[row, _ABSENCE] = distinct, steps, absence
