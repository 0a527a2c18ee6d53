"""What a hybrid learns to foresee, and the rehearsal on the end of its own log in which it does so."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from penchant.data.clock import Clock, extreme_times
from penchant.data.dataset import Dataset, Deferred
from penchant.data.events import Events
from penchant.errors import SettingError
from penchant.linalg.csr import CSR, indptr_of
from penchant.models.sequence.durations import as_setting, on_clock
from penchant.runtime.jit import Flags, Longs
from penchant.scoring.query import Query
from penchant.scoring.sequences import calendar, timeline
from penchant.training.holdout import HELD_OUT_SHARE, hold_out
from penchant.training.validation import Validation

NEXT, SOON, ANY = WORDS = "next", "soon", "any"

MOST_QUERIES = 8000
_MOST_SESSION_QUERIES = 20_000  # They are short, and so cost less.
_LONGEST_SHARE = 0.4  # of the rows, however long the horizon, so that the members have enough to learn from
_LONGEST_SESSION = 20  # events on average


def usual_horizon(data: Dataset) -> float | str:
    """The time that the last tenth of the log took, if its rows are mostly of people who came back."""
    if timeline(data) is None:
        return ANY
    if (clock := calendar(data)) is None:
        return SOON
    stretch = _Stretch.of(data, clock, HELD_OUT_SHARE)
    if stretch.is_of_regulars and stretch.start < clock.now:
        return as_setting(clock.now - stretch.start, clock)
    return NEXT if stretch.is_of_sessions else SOON


class _Stretch(NamedTuple):
    """The end of the log."""

    start: float
    earlier: Longs
    """Each user's events up to its start."""
    later: Longs

    @classmethod
    def of(cls, data: Dataset, clock: Clock, share: float) -> Self:
        latest = extreme_times(data.times_by_parts, int(share * data.events.size) + 1)[1]
        return cls.after(data.events, min(float(latest[-1]), clock.now))

    @classmethod
    def after(cls, events: Events, start: float) -> Self:
        earlier = np.diff(indptr_of(events.filled("times") <= start)[events.indptr])
        return cls(start, earlier, events.lengths() - earlier)

    @property
    def is_of_regulars(self) -> bool:
        return bool(2 * self.later[self.earlier > 0].sum() >= self.later.sum())

    @property
    def is_of_sessions(self) -> bool:
        return not self.is_of_regulars and bool(self.later[self.later > 0].mean() <= _LONGEST_SESSION)


class Rehearsal(NamedTuple):
    """People as they stood at some point, and what they went on to like. Their dataset holds none of that."""

    query: Query
    targets: CSR

    @classmethod
    def given(cls, validation: Validation) -> Self:
        users = validation.ranked_users
        return cls(Query(validation.training, users), validation.held_out.take(users))


def check_horizon(data: Dataset, horizon: float | str) -> None:
    if horizon != ANY and data.clock is None:
        raise SettingError(
            f"horizon={horizon!r} needs times, and the data has none. Name their column with read(time=). "
            "If the rows are in order, their numbers will do."
        )
    if horizon not in WORDS:
        on_clock("horizon", horizon, data.clock)


def rehearsal(data: Dataset, horizon: float | str, seed: int) -> Rehearsal | None:
    """None where the data is too small to spare any."""
    clock, generator = timeline(data), np.random.default_rng([seed, 2])
    if horizon == ANY or clock is None:
        validation = hold_out(replace(data, clock=None), "ranking", seed)
        return Rehearsal.given(validation) if validation else None
    events = data.events
    if horizon == NEXT:
        return _next_events(data, clock, generator)
    if horizon == SOON:
        held = np.diff(indptr_of(~events.before(events.latest_times(HELD_OUT_SHARE)))[events.indptr])
        held *= _some(held > 0, generator)
        judged = held > 0
    else:
        start = max(clock.now - on_clock("horizon", horizon, clock), _Stretch.of(data, clock, _LONGEST_SHARE).start)
        stretch, clock = _Stretch.after(events, start), replace(clock, now=max(start, clock.start))
        held, judged = stretch.later, _some((stretch.later > 0) & (stretch.earlier > 0), generator)
    users, is_held = np.flatnonzero(judged).astype(np.int32), _tails(events, held)
    targets = data.scale.likes(events.where(is_held).take(users).pair_matrix(data.scale, None))
    return Rehearsal(Query(_without(data, is_held, clock), users), targets) if targets.size else None


def _next_events(data: Dataset, clock: Clock, generator: np.random.Generator) -> Rehearsal | None:
    """Single events, each from all that its user did before: those of the latest sessions, or everyone's last few."""
    events, most = data.events, MOST_QUERIES
    if calendar(data) and _Stretch.of(data, clock, HELD_OUT_SHARE).is_of_sessions:
        most = _MOST_SESSION_QUERIES
        stretch = _Stretch.of(data, clock, min(HELD_OUT_SHARE, 4 * most / events.size))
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
    return Rehearsal(Query(_without(data, is_held, clock), owners[chosen], added if added.size else None), targets)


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
