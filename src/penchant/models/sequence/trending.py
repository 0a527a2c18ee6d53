"""What is popular now."""

from typing import Any

import numpy as np

from penchant.data.clock import Clock
from penchant.extend import (
    Array,
    Arrays,
    Change,
    Dataset,
    Declared,
    FromLikes,
    Loop,
    SameForAll,
    Scorer,
    Search,
    Snapshot,
    Tags,
)
from penchant.models.sequence.durations import duration, on_clock, share_of_log
from penchant.runtime.jit import Doubles, Floats, Ints, Longs, OutDoubles, OutLongs, kernel
from penchant.scoring.sequences import Sequences, calendar


class Trending(FromLikes):
    """The same list for everyone: items by their number of users, who each fade from their latest like of it.

        score_i = Σ_u 2^(−age_ui / half_life) / users

    People whom the model does not know get this list too. Without times nothing fades, and it is `Popular`.
    """

    name = "trending"
    tags = Tags(goals=("ranking",), personal=False, uses_order=True)

    half_life: float | str = duration(
        "The age at which a like counts half; by default the one that best foresees the log's end"
    )

    def defaults(self, data: Dataset) -> dict[str, Any]:
        return super().defaults(data) | {"half_life": share_of_log(calendar(data), 1 / 32)}

    def search(self, data: Dataset) -> Search | None:
        clock = calendar(data)
        return Search(("half_life",), step=2, most_steps=5) if clock and not clock.half_life else None

    def arrays(self) -> Declared:
        return {"trend": Array("item")}

    def train(self, data: Dataset, loop: Loop) -> Arrays:
        half_life = on_clock("half_life", self.half_life, data.clock)
        return {"trend": faded_users(Sequences.of(data, self.strength), data.clock, half_life) / data.n_users}

    def catch_up(self, change: Change) -> Arrays:
        return self.train(change.data, Loop(type(self).__name__, False))

    def scorer(self, snapshot: Snapshot) -> Scorer[Any]:
        scorer = SameForAll(snapshot.learned["trend"])
        scorer.trend = scorer.biases
        return scorer


def faded_users(likes: Sequences, clock: Clock | None, half_life: float, first: bool = False) -> Doubles:
    """For each item, its users' strengths, each faded from their latest event of it, or their `first`."""
    rows = likes.rows
    if clock is None or likes.times is None:
        return rows.column_sums()
    sums, last_user = np.zeros(rows.width), np.full(rows.width, -1)
    _fade(rows.indptr, rows.indices, rows.data, likes.times, clock.start, clock.now, half_life, first, last_user, sums)
    return sums


@kernel
def _fade(
    indptr: Longs, items: Ints, strengths: Floats, times: Doubles, start: float, now: float, half_life: float,
    first: bool, last_user: OutLongs, sums: OutDoubles,
) -> None:  # fmt: skip
    time, weight = np.nan, 0.0
    for user in range(len(indptr) - 1):
        for step in range(indptr[user + 1] - indptr[user]):
            event = indptr[user] + step if first else indptr[user + 1] - 1 - step
            if last_user[items[event]] != user:
                if times[event] != time:
                    time = times[event]
                    weight = np.exp2((min(max(time, start), now) - now) / half_life)
                last_user[items[event]] = user
                sums[items[event]] += weight * strengths[event]
