"""What the ways of training a factorization machine have in common."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np

from penchant.models.factors.tables import random_table
from penchant.models.fm.design import Design
from penchant.models.fm.polynomials import Layout, Tables
from penchant.runtime.jit import Floats
from penchant.runtime.state import Stateful


class Targets(NamedTuple):
    """Numbers are brought to mean 0 and variance 1, so that priors and rates suit any scale. Labels are ±1."""

    values: Floats
    binary: bool
    mean: float = 0.0
    unit: float = 1.0

    @classmethod
    def of(cls, values: np.ndarray, binary: bool) -> Targets:
        if binary:
            return cls(np.where(values > 0, 1, -1).astype(np.float32), True)
        mean, unit = float(values.mean(dtype=np.float64)), float(values.std(dtype=np.float64)) or 1.0
        return cls(((values - mean) / unit).astype(np.float32), False, mean, unit)

    def penalties(self, linear: float, factors: float, layout: Layout) -> list[float]:
        """For each degree, the penalty that does here what the given one would do in the targets' own units."""
        return [linear, *(factors * self.unit ** (2 / degree - 2) for degree in range(2, len(layout.sizes) + 1))]


class Solver(Stateful, ABC):
    state: ClassVar[tuple[str, ...]] = ("_generator", "bias", "noise", "_tables")

    def __init__(
        self, design: Design, layout: Layout, targets: Targets, init_sd: float, generator: np.random.Generator
    ) -> None:
        self.design, self.layout, self.targets, self._generator = design, layout, targets, generator
        self.used = design.feature_totals(2) > 0
        """Features that no case has stay at zero."""
        self.bias, self.noise = 0.0, 1.0
        self._tables = [
            random_table(len(self.used), size, init_sd ** (2 / degree) * (degree > 1), generator)
            for degree, size in enumerate(layout.sizes, 1)
        ]
        for table in self._tables:
            table[~self.used] = 0

    @abstractmethod
    def step(self, epoch: int) -> float:
        """Train for an epoch, and return the mean loss in the targets' units."""

    def tables(self) -> Tables:
        """In the targets' own units, as is `intercept`."""
        return self._in_units(self._tables)

    def _in_units(self, tables: Tables) -> Tables:
        return [table * np.float32(self.targets.unit ** (1 / degree)) for degree, table in enumerate(tables, 1)]

    @property
    def intercept(self) -> float:
        return self.targets.mean + self.targets.unit * self.bias
