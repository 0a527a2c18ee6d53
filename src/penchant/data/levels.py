"""What the spread of some values shows: whether they are ratings or counts, and which of them are out of place."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from penchant.data.values import Kind, Scale, kind_by_spread, usual_end
from penchant.runtime.jit import Doubles, Floats
from penchant.runtime.pool import spans

_SAMPLE = 10_000
_FEWEST_ROWS = 30  # With fewer, a spread shows nothing.
_MOST_STEPS = 25  # of a scale of stars; with more, ratings are measurements
_MOST_STRAY_LEVELS = 200
_ROWS_PER_STRAY = 20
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
        """How many levels at one end are strays. A scale's own tail thins out, and a stray lies beyond a full end."""
        inward = self[::-1] if top else self
        depths, outer = abs(inward.values - inward.values[0]), inward.counts.cumsum()
        for count in range(min(int(outer.searchsorted(outer[-1] / 10)) + 1, len(self) - 1, _MOST_STRAY_LEVELS), 0, -1):
            gap, span, strays = depths[count] - depths[count - 1], depths[-1] - depths[count], outer[count - 1]
            near = outer[depths.searchsorted(depths[count] + gap * 0.999) - 1] - strays
            if near < strays * (_ROWS_PER_STRAY / 2 if gap >= span > 0 else _ROWS_PER_STRAY):
                continue
            core, nearest = self[:-count] if top else self[count:], inward.values[count - 1]
            bottom = -usual_end(max(-core.low, core.high)) if core.low < 0 else 0
            is_beyond = not bottom <= nearest <= usual_end(core.high)
            if len(core) > _MOST_STEPS:
                is_stray = gap >= span / 3 or (is_beyond and near >= 10 * _ROWS_PER_STRAY * strays)
            else:
                is_end = nearest == usual_end(nearest) if top else core.low < 0 or core.high <= 1
                is_last_step = is_end and len(core) > 1 and gap <= core._step
                is_rare = outer[-1] >= 10 * _ROWS_PER_STRAY * strays and not is_last_step
                is_stray = is_beyond or (is_rare and (core._likes(core) != self._likes(core)).any())
            if is_stray:
                return count
        return 0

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
            rest = rest.without_strays()
            is_apart = min(abs(value - rest.low), abs(value - rest.high)) > rest.high - rest.low
            if len(rest) < 3:
                continue
            if (value in _CODES and is_apart) or (value == -1 and rest.low >= 0 and rest.high >= 4):
                return value
            # Few people give the lowest ratings, so a crowd below them has not rated at all.
            if value == 0 and at == 0 and rest.high >= 3 and count >= 10 and count > rest.counts[:2].sum():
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
        if self.n_rows < _FEWEST_ROWS or len(self) < 3 or self.high > 100:
            return kind_by_spread(
                self.low, self.high, int(self.n_rows), lambda limit: self.counts[self.values <= limit].sum()
            )
        if self.are_logs_of_counts:
            return "counts"
        if self.are_crowded:
            # Counts thin out towards their highest, and stars end while there are still many.
            fewest = max(self.n_rows / 100, 3 if self.high in (5, 10) else 20)
            return None if self._are_steps and 3 <= self.high <= 10 and self.counts[-1] >= fewest else "counts"
        is_even = len(self) <= 11 and np.allclose(np.diff(self.values) / self._step % 1 % 0.999, 0, 0, 0.01)
        fills_scale = self.high > 1 and self.high >= 0.98 * usual_end(self.high)
        return "ratings" if self.low < 0 or is_even or fills_scale or (self._are_steps and self.high <= 10) else None

    def kind_of_ratings(self) -> Kind | None:
        """The same for values that are named as ratings, as some libraries make people name their counts."""
        if self.n_rows < _FEWEST_ROWS or len(self) < 2:
            return "ratings"
        if self.are_logs_of_counts or (self.are_crowded and self.high > 100):
            return "counts"
        is_long = self.high > 10 or (len(self) > 3 and self.low >= 0 and self.counts[-1] < self.n_rows / 200)
        is_wide = self.high > 100 and len(self) > _MOST_STEPS and self._are_steps
        return None if is_wide or (self.are_crowded and is_long) else "ratings"
