"""What a hybrid learns to foresee."""

from typing import NamedTuple, Self

import numpy as np

from penchant.data.clock import Clock, extreme_times
from penchant.data.dataset import Dataset
from penchant.data.events import Events
from penchant.errors import SettingError
from penchant.linalg.csr import indptr_of
from penchant.models.sequence.durations import as_setting, on_clock
from penchant.runtime.jit import Longs
from penchant.scoring.sequences import calendar, timeline
from penchant.training.holdout import HELD_OUT_SHARE

NEXT, SOON, ANY = WORDS = "next", "soon", "any"

_LONGEST_SESSION = 20  # events on average


def usual_horizon(data: Dataset) -> float | str:
    """The time that the last tenth of the log took, if its rows are mostly of people who came back."""
    if timeline(data) is None:
        return ANY
    if (clock := calendar(data)) is None:
        return SOON
    stretch = Stretch.of(data, clock, HELD_OUT_SHARE)
    if stretch.is_of_regulars and stretch.start < clock.now:
        return as_setting(clock.now - stretch.start, clock)
    return NEXT if stretch.is_of_sessions else SOON


class Stretch(NamedTuple):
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


def check_horizon(data: Dataset, horizon: float | str) -> None:
    if horizon != ANY and data.clock is None:
        raise SettingError(
            f"horizon={horizon!r} needs times, and the data has none. Name their column with read(time=). "
            "If the rows are in order, their numbers will do."
        )
    if horizon not in WORDS:
        on_clock("horizon", horizon, data.clock)
