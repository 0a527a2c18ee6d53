"""Ratings as a few levels, and the softmax over them."""

from typing import NamedTuple, Self

import numpy as np

from penchant.runtime.jit import Floats, Ints, Matrix, OutFloats, OutMatrix
from penchant.store.learned import Array, Arrays
from penchant.store.snapshot import Snapshot

_MOST_KEPT_APART, _USUAL_BINS = 12, 8
_ROUNDS, _MOST_SAMPLED = 20, 20_000
_LEAST_NOISE = 0.1  # as a share of the ratings' variance


def usual_levels(ratings: Floats) -> int:
    distinct = len(np.unique(ratings))
    return max(distinct, 2) if distinct <= _MOST_KEPT_APART else _USUAL_BINS


def binned(ratings: Floats, most: int) -> Floats:
    """The distinct ratings or, if they are too many, centres by Lloyd's algorithm."""
    distinct, counts = np.unique(ratings, return_counts=True)
    if len(distinct) <= most:
        return distinct
    # The start is the quantiles of the distinct values, so that no common rating takes several bins.
    centres = distinct[((np.arange(most) + 0.5) * len(distinct) / most).astype(int)].astype(np.float64)
    for _ in range(_ROUNDS):
        bins = ((centres[1:] + centres[:-1]) / 2).searchsorted(distinct)
        sizes = np.bincount(bins, counts)
        centres = np.bincount(bins, counts * distinct)[sizes > 0] / sizes[sizes > 0]
    return centres.astype(np.float32)


class Levels(NamedTuple):
    """Before any weights, level k has logits[k] + slopes[k]·(b_ui − mean). Matrices have a row for each level."""

    values: Floats
    logits: Floats
    slopes: Floats
    """What is added to the logits to raise the expected rating by about 1."""
    tilting: Floats
    """The mean rating, and 1 if the baseline is used or else 0."""

    @classmethod
    def of(cls, ratings: Floats, baselines: Floats, most: int, tilted: bool) -> Self:
        values, mean = binned(ratings, most), ratings.mean(dtype=np.float64)
        variance = ratings.var(dtype=np.float64) or 1.0
        noise = max(np.square(ratings - baselines).mean(dtype=np.float64), _LEAST_NOISE * variance)
        slopes = ((values - mean) / noise).astype(np.float32)
        levels = cls(values, np.zeros_like(values), slopes, np.array([mean, tilted], np.float32))
        shares = np.bincount(levels.nearest(ratings), minlength=len(values)) / len(ratings)
        sample = baselines[:: len(baselines) // _MOST_SAMPLED + 1]
        for _ in range(_ROUNDS):  # Proportional fitting, until each level is expected as often as it occurs.
            levels.logits[:] += np.log((shares + 1e-9) / (levels.chances(sample).mean(axis=1) + 1e-9))
        return levels

    @classmethod
    def kept(cls, snapshot: Snapshot) -> Self:
        snapshot.learned.ensure(len(snapshot.learned["level_values"]), "level_values")
        return cls(*(snapshot.learned[f"level_{name}"] for name in cls._fields))

    @staticmethod
    def declared() -> dict[str, Array]:
        return {f"level_{name}": Array("level") for name in ("values", "logits", "slopes")} | {
            "level_tilting": Array(2)
        }

    def arrays(self) -> Arrays:
        return {f"level_{name}": array for name, array in self._asdict().items()}

    def nearest(self, ratings: Floats) -> Ints:
        return ((self.values[1:] + self.values[:-1]) / 2).searchsorted(ratings).astype(np.int32)

    def chances(self, baselines: Floats, sums: Matrix | float = 0.0) -> OutMatrix:
        mean, tilt = self.tilting
        logits = (tilt * self.slopes)[:, None] * (baselines - mean)
        logits += self.logits[:, None]
        logits += sums
        logits -= logits.max(axis=0)
        np.exp(logits, out=logits)
        logits /= sum(logits)  # Row by row, since NumPy's own sum takes another order for a single pair.
        return logits

    def mean(self, chances: Matrix) -> Floats:
        return np.asarray(sum(self.values[:, None] * chances))

    @staticmethod
    def drawn(chances: Matrix, uniform: OutFloats) -> Ints:
        """A level for each column. `uniform` is used up."""
        levels = np.zeros(len(uniform), np.int32)
        for row in chances[:-1]:
            uniform -= row
            levels += uniform >= 0
        return levels
