"""What the spread of some values shows: whether they are ratings or counts, and which of them are out of place."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from penchant.data.values import Kind, Scale, kind_by_spread, usual_end
from penchant.runtime.jit import Doubles, Floats
from penchant.runtime.pool import spans

_SAMPLE = 10_000
FEWEST_ROWS = 30  # With fewer, a spread shows nothing.
_MOST_STEPS = 25  # of a scale of stars; with more, ratings are measurements
_MOST_STRAY_LEVELS = 200
_FULL_END, _RARE = 20, 200  # rows for each stray: near the end of the scale, and in all
_CODES = (-9999, -999, -99, 99, 255, 999, 9999)


def sampled(cells: NDArray[Any]) -> NDArray[Any]:
    """All of a few rows, or always the same random ones of many."""
    return cells if len(cells) <= _SAMPLE else cells[np.random.default_rng(0).integers(len(cells), size=_SAMPLE)]


@dataclass(frozen=True)
class Levels:
    """The distinct values, rising, and about how many rows have each. The two ends are exact."""

    values: Doubles
    counts: Doubles

    @classmethod
    def of(cls, values: Floats, low: float, high: float) -> Self:
        """`low` and `high` are the least and the most of `values`."""
        sample = sampled(values)
        levels, counts = np.unique(sample, return_counts=True)
        found: tuple[Any, Any] = levels.astype(np.float64), counts * (len(values) / len(sample))
        if low < levels[0] or high > levels[-1]:
            parts = (values[span] for span in spans(len(values), 1 << 18))
            outer = np.concatenate([part[(part < levels[0]) | (part > levels[-1])] for part in parts])
            rare, rare_counts = np.unique(outer, return_counts=True)
            places = levels.searchsorted(rare)
            found = np.insert(found[0], places, rare), np.insert(found[1], places, rare_counts)
        return cls(*found)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, part: Any) -> Levels:
        return Levels(self.values[part], self.counts[part])

    @property
    def low(self) -> float:
        return float(self.values[0])

    @property
    def high(self) -> float:
        return float(self.values[-1])

    @property
    def n_rows(self) -> float:
        return float(self.counts.sum())

    def without_strays(self) -> Levels:
        """Without a few ratings past the end of the others' scale, where they would change what the others mean."""
        core = self[: len(self) - self._strays(top=True)]
        return core[core._strays(top=False) :]

    def _strays(self, top: bool) -> int:
        """How many levels at one end are strays."""
        inward = self[::-1] if top else self
        depths, outer = abs(inward.values - inward.values[0]), inward.counts.cumsum()
        for count in range(min(int(outer.searchsorted(outer[-1] / 8)) + 1, len(self) - 1, _MOST_STRAY_LEVELS), 0, -1):
            gap, strays = depths[count] - depths[count - 1], outer[count - 1]
            near = outer[depths.searchsorted(depths[count] + gap * 0.999) - 1] - strays
            core = self[:-count] if top else self[count:]
            if self._ends_before(core, inward.values[count - 1], near / strays, outer[-1] / strays):
                return count
        return 0

    def _ends_before(self, core: Levels, stray: float, near: float, rows: float) -> bool:
        """Whether the scale is that of `core`, without the value `stray` and those beyond it.

        A scale's own tail thins out, and a stray lies beyond a full end. For each stray row there are `rows` in all,
        and `near` that are as close inside that end as `stray` is outside it.
        """
        top, span = stray > core.high, core.high - core.low
        gap = stray - core.high if top else core.low - stray
        bottom = -usual_end(max(-core.low, core.high)) if core.low < 0 else 0
        is_beyond = not bottom <= stray <= usual_end(core.high)
        # The farther off, the fewer rows it takes to show that.
        is_abrupt = near * (4 if gap >= 4 * span > 0 else 2 if gap >= span > 0 else 1) >= _FULL_END
        if len(core) > _MOST_STEPS:
            return is_abrupt and (gap >= span / 3 or (is_beyond and near >= 10 * _FULL_END))
        if is_abrupt and is_beyond:
            return True
        if top and core.high in (5, 10) and len(core) >= 3 and not core.are_crowded:
            return near >= 2 and rows >= 8
        is_end = stray == usual_end(stray) if top else core.low < 0 or core.high <= 1
        if rows < _RARE or (is_end and len(core) > 1 and gap <= core._step):
            return False
        return (is_abrupt or stray < 0.5 <= core.low) and bool((core._likes(core) != self._likes(core)).any())

    @property
    def _step(self) -> float:
        return float(np.median(np.diff(self.values)))

    def _likes(self, others: Levels) -> Any:
        return others.values >= Scale("ratings", self.low, self.high).least_like

    def code(self) -> float | None:
        """A common value at one end that more likely stands for "not rated" than for a rating."""
        for at, rest in ((0, self[1:]), (-1, self[:-1])) if len(self) > 3 else ():
            value, count = float(self.values[at]), self.counts[at]
            if count < max(5, self.n_rows / 200):
                continue
            gap, rest = abs(value - rest.values[at]), rest.without_strays()
            if len(rest) < 3:
                continue
            is_off_steps = (
                4 <= len(rest) <= _MOST_STEPS and gap >= 3 * rest._step and not 0 <= value <= usual_end(rest.high)
            )
            if is_off_steps or (value in _CODES and gap > rest.high - rest.low):
                return value
            if value == -1 and rest.low >= 0 and rest.high >= 4:
                return value
            # Few people give the lowest ratings, so a crowd below them has not rated at all.
            if (
                value == 0
                and at == 0
                and rest.high >= 3
                and count > max(1.5 * rest.counts[0], rest.counts[0] + 3 * count**0.5)
            ):
                return value
        return None

    @property
    def are_logs_of_counts(self) -> bool:
        counts = np.expm1(self.values[(self.values > 0) & (self.values < 6)])
        return len(counts) > 1 and self.low >= 0 and bool(np.allclose(counts, counts.round().clip(1), 0, 2e-3))

    @property
    def are_crowded(self) -> bool:
        """Whether most rows are at the bottom of the range, or the first few values each have far fewer."""
        falls = len(self) > 3 and self.low >= 0 and bool((self.counts[:2] > 1.3 * self.counts[1:3]).all())
        bottom = self.counts[self.values <= self.low + (self.high - self.low) / 5].sum()
        return bool(2 * bottom > self.n_rows) or (falls and self._are_steps and self.counts[0] > self.n_rows / 3)

    @property
    def _are_steps(self) -> bool:
        return bool((self.values * 2 % 1 == 0).all())

    def kind(self) -> Kind | None:
        """What values without a telling name are; None if they could be either."""
        if self.n_rows < FEWEST_ROWS or len(self) < 3 or self.high > 100:
            return kind_by_spread(
                self.low, self.high, int(self.n_rows), lambda limit: self.counts[self.values <= limit].sum()
            )
        if self.are_logs_of_counts:
            return "counts"
        if self.are_crowded:
            # Counts thin out towards their highest, and stars end while there are still many.
            fewest = max(self.n_rows / 100, 3 if self.high in (5, 10) else 20)
            ends_early = self.counts[-1] >= fewest or (self.high in (5, 10) and self.counts[-1] >= 10)
            return None if self._are_steps and 3 <= self.high <= 10 and ends_early else "counts"
        is_even = len(self) <= 11 and np.allclose(np.diff(self.values) / self._step % 1 % 0.999, 0, 0, 0.01)
        fills_scale = self.high > 1 and self.high >= 0.98 * usual_end(self.high)
        return "ratings" if self.low < 0 or is_even or fills_scale or (self._are_steps and self.high <= 10) else None

    def kind_of_ratings(self) -> Kind | None:
        """The same for values that are named as ratings, as some libraries make people name their counts."""
        if self.n_rows < FEWEST_ROWS or len(self) < 2:
            return "ratings"
        if self.are_logs_of_counts or (self.are_crowded and self.high > 100):
            return "counts"
        is_long = self.high > 10 or (len(self) > 3 and self.low >= 0 and self.counts[-1] < self.n_rows / 200)
        is_wide = self.high > 100 and len(self) > _MOST_STEPS and self._are_steps
        return None if is_wide or (self.are_crowded and is_long) else "ratings"
