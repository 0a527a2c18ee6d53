"""The one way to hold rows out, for stopping, searching and tuning. Nothing that ranks learns from the future."""

from dataclasses import replace
from functools import partial

import numpy as np

from penchant.data.clock import Clock, extreme_times
from penchant.data.dataset import Dataset, Goal
from penchant.data.events import Events
from penchant.linalg.csr import CSR, indptr_of
from penchant.runtime.jit import Doubles, Flags
from penchant.runtime.pool import spans_by_cost
from penchant.scoring.query import IncludeSeen
from penchant.training.validation import MOST_RANKED_USERS, Validation

HELD_OUT_SHARE = 0.1
FEWEST_HELD_OUT, MOST_HELD_OUT = 300, 200_000
_LONGEST_STRETCH = 3  # times the rows that were wanted, which equal times can make it
_ENOUGH_PAIRS, _FEWEST_USERS = 25_000_000, 0.25
_DRAWS_AT_ONCE = 1 << 22


def hold_out(data: Dataset, goal: Goal, seed: int, include_seen: IncludeSeen = False) -> Validation | None:
    """A part of `data` against the rest, or None where that part would be too small to trust."""

    def enough(found: Validation | None) -> Validation | None:
        found = found and found.asking(include_seen)
        return found if found and found.held_out.size >= FEWEST_HELD_OUT else None

    generator, clock = np.random.default_rng([seed, 1]), data.clock
    if goal == "rating" or clock is None or clock.start == clock.now:
        return enough(_random_pairs(data, goal, generator))
    return enough(_last_stretch(data, clock, generator)) or enough(_latest_of_each_user(data, clock, generator))


def _random_pairs(data: Dataset, goal: Goal, generator: np.random.Generator) -> Validation:
    rates = goal == "rating"
    judged = None if rates else generator.permutation(data.n_users) < MOST_RANKED_USERS
    share = min(HELD_OUT_SHARE, MOST_HELD_OUT / data.size) if rates else HELD_OUT_SHARE
    indptr, chosen = indptr_of(data.user_counts), []
    for users in spans_by_cost(indptr, 1 + data.size // _DRAWS_AT_ONCE):
        held = generator.random(indptr[users.stop] - indptr[users.start], np.float32) < share
        held &= True if judged is None else np.repeat(judged[users], data.user_counts[users])
        chosen.append(indptr[users.start] + np.flatnonzero(held))
    taking_part = _taking_part(data, generator) | (False if judged is None else judged)
    rest, held_out = data.without_pairs(np.concatenate(chosen), taking_part, likes_only=not rates)
    return Validation(rest, held_out, goal, f"a random {share:.1%} of the pairs")


def _taking_part(data: Dataset, generator: np.random.Generator) -> Flags:
    """With this much data, some of the users show as well as all when to stop, in less time and memory."""
    return generator.random(data.n_users) < max(_ENOUGH_PAIRS / data.size, _FEWEST_USERS)


def _last_stretch(data: Dataset, clock: Clock, generator: np.random.Generator) -> Validation | None:
    """None unless enough of its rows are of users who are known by then."""
    wanted = max(1, min(round(HELD_OUT_SHARE * data.n_rows), MOST_HELD_OUT))
    latest = extreme_times(data.times_by_parts, _LONGEST_STRETCH * wanted)[1]
    # A stretch of k rows can end only between two different times.
    sizes = np.flatnonzero(np.diff(latest.clip(clock.start, clock.now))) + 1
    if not len(sizes):
        return None
    cut = min(float(latest[sizes[abs(sizes - wanted).argmin()] - 1]), clock.now)
    earlier, later = np.concatenate(data.by_events(partial(_counts_around, cut)), axis=1)
    if later[earlier > 0].sum() < max(FEWEST_HELD_OUT, later.sum() / 2):
        return None
    judged = _some_of(later > (earlier == 0), generator)
    cuts = np.where(judged | _taking_part(data, generator), cut, -np.inf)
    training, held = data.until(cuts, judged, replace(clock, now=cut))
    # Someone who is new in the stretch is judged on their latest events, from their own earlier ones.
    is_given = held.before(np.where(earlier == 0, held.latest_times(HELD_OUT_SHARE), -np.inf))
    given, protocol = held.where(is_given), f"the last stretch of the log, {later.sum():,} rows"
    visits = CSR(given.indptr, given.items, given.filled("values"), data.n_items) if given.size else None
    return Validation(training, _likes(data, held.where(~is_given)), "ranking", protocol, visits)


def _counts_around(cut: float, events: Events) -> np.ndarray:
    earlier = np.diff(indptr_of(events.filled("times") < cut)[events.indptr])
    return np.stack([earlier, events.lengths() - earlier])


def _latest_of_each_user(data: Dataset, clock: Clock, generator: np.random.Generator) -> Validation:
    own: Doubles = np.concatenate(data.by_events(partial(Events.latest_times, share=HELD_OUT_SHARE)))
    judged = _some_of(np.isfinite(own), generator)
    cuts = np.where(judged, own, np.where(_taking_part(data, generator), np.inf, -np.inf))
    training, held = data.until(cuts, judged, clock)
    return Validation(training, _likes(data, held), "ranking", "each user's latest rows")


def _some_of(users: Flags, generator: np.random.Generator) -> Flags:
    chosen = np.zeros_like(users)
    chosen[generator.permutation(np.flatnonzero(users))[:MOST_RANKED_USERS]] = True
    return chosen


def _likes(data: Dataset, held: Events) -> CSR:
    pairs = held.pair_matrix(data.scale, None)
    return pairs.where(data.scale.is_like(pairs.data))
