"""Holding out the end of a log, so that a hybrid can learn to foresee it from the rest."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from penchant.data.clock import Clock
from penchant.data.dataset import Dataset, Deferred
from penchant.data.events import Events
from penchant.linalg.csr import CSR, indptr_of
from penchant.models.hybrid.horizon import ANY, NEXT, SOON, Stretch
from penchant.models.sequence.durations import on_clock
from penchant.runtime.jit import Flags, Longs
from penchant.scoring.query import Query
from penchant.scoring.sequences import calendar, timeline
from penchant.training.holdout import HELD_OUT_SHARE, hold_out
from penchant.training.validation import Validation

MOST_QUERIES = 8000
_MOST_SESSION_QUERIES = 20_000  # They are short, and so cost less.
_LONGEST_SHARE = 0.4  # of the rows, however long the horizon, so that the members have enough to learn from


class Backtest(NamedTuple):
    """People as they stood at some point, and what they went on to like. Their dataset holds none of that."""

    query: Query
    targets: CSR

    @classmethod
    def given(cls, validation: Validation) -> Self:
        users = validation.ranked_users
        return cls(Query(validation.training, users), validation.held_out.take(users))


def backtest(data: Dataset, horizon: float | str, seed: int) -> Backtest | None:
    """None where the data is too small to spare any."""
    clock, generator = timeline(data), np.random.default_rng([seed, 2])
    if horizon == ANY or clock is None:
        validation = hold_out(replace(data, clock=None), "ranking", seed)
        return Backtest.given(validation) if validation else None
    events = data.events
    if horizon == NEXT:
        return _next_events(data, clock, generator)
    if horizon == SOON:
        held = np.diff(indptr_of(~events.before(events.latest_times(HELD_OUT_SHARE)))[events.indptr])
        held *= _some(held > 0, generator)
        judged = held > 0
    else:
        start = max(clock.now - on_clock("horizon", horizon, clock), Stretch.of(data, clock, _LONGEST_SHARE).start)
        stretch, clock = Stretch.after(events, start), replace(clock, now=max(start, clock.start))
        held, judged = stretch.later, _some((stretch.later > 0) & (stretch.earlier > 0), generator)
    users, is_held = np.flatnonzero(judged).astype(np.int32), _tails(events, held)
    targets = data.scale.likes(events.where(is_held).take(users).pair_matrix(data.scale, None))
    return Backtest(Query(_without(data, is_held, clock), users), targets) if targets.size else None


def _next_events(data: Dataset, clock: Clock, generator: np.random.Generator) -> Backtest | None:
    """Single events, each from all that its user did before: those of the latest sessions, or everyone's last few."""
    events, most = data.events, MOST_QUERIES
    if calendar(data) and Stretch.of(data, clock, HELD_OUT_SHARE).is_of_sessions:
        most = _MOST_SESSION_QUERIES
        stretch = Stretch.of(data, clock, min(HELD_OUT_SHARE, 4 * most / events.size))
        held, clock = stretch.later, replace(clock, now=max(stretch.start, clock.start))
    else:
        judged = _some(events.lengths() > 1, generator)
        each = -(-MOST_QUERIES // max(int(judged.sum()), 1))
        held = np.ceil(HELD_OUT_SHARE * events.lengths()).clip(max=each).astype(np.int64) * judged
    is_held = _tails(events, held)
    later = events.where(is_held)
    owners, values = later.users(), later.filled("values")
    rows = CSR(later.indptr, later.items, values, data.n_items)
    places = rows.places()
    usable = data.scale.is_like(values) & (places + (events.lengths() - held)[owners] > 0)
    chosen = np.flatnonzero(_some(usable, generator, most))
    if not len(chosen):
        return None
    added = rows.prefixes(owners[chosen], places[chosen])
    targets = CSR(np.arange(len(chosen) + 1), later.items[chosen], values[chosen], data.n_items)
    return Backtest(Query(_without(data, is_held, clock), owners[chosen], added if added.size else None), targets)


def _some(marks: Flags, generator: np.random.Generator, most: int = MOST_QUERIES) -> Flags:
    chosen = np.zeros_like(marks)
    chosen[generator.permutation(np.flatnonzero(marks))[:most]] = True
    return chosen


def _tails(events: Events, counts: Longs) -> Flags:
    """Which events are among the last `counts` of their user."""
    runs = np.column_stack([events.lengths() - counts, counts]).ravel()
    return np.repeat(np.tile([False, True], events.n_users), runs)


def _without(data: Dataset, is_held: Flags, clock: Clock) -> Dataset:
    events = data.events.where(~is_held)
    pairs = events.pair_matrix(data.scale, clock)
    return replace(data, histories=pairs, seen_pairs=None, event_source=Deferred.of(events), clock=clock)
