"""The one training loop. It owns progress, Ctrl-C, divergence, early stopping and the learning curve."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from penchant.compute.pool import spans
from penchant.core.arrays import Named, is_sound
from penchant.core.progress import progress_bar
from penchant.core.scorer import Scorer
from penchant.core.state import State
from penchant.core.validation import Validation
from penchant.errors import TrainingError


class Diverged(TrainingError):
    pass


class Trainer(ABC):
    """One run of training. An exception between steps, such as Ctrl-C, simply abandons it."""

    @abstractmethod
    def step(self, epoch: int) -> float:
        """Train for one epoch, counted from 0, and return the training loss."""

    @abstractmethod
    def arrays(self) -> Named:
        """What the scorer needs, as of now. The next step may change them."""

    def finish(self) -> Named:
        """The arrays to keep."""
        return self.arrays()


class Stopping(NamedTuple):
    """How a model's number of epochs is found when the user leaves it out."""

    usual: int
    """For data too small to hold any out."""
    fewest: int
    most: int
    patience: int
    """Epochs without a gain after which to stop."""
    least_gain: float
    """The share by which the validation score must improve to count as a gain."""


class Epoch(NamedTuple):
    stage: str
    epoch: int
    loss: float
    validation: float | None
    seconds: float


@dataclass
class Loop:
    label: str
    progress: bool | None
    curve: list[Epoch] = field(default_factory=list)
    stage: str = "fit"

    def run(
        self,
        trainer: Trainer,
        epochs: int,
        make_scorer: Callable[[State], Scorer[Any]] | None = None,
        validation: Validation | None = None,
        stopping: Stopping | None = None,
    ) -> Epoch:
        """Train for `epochs` and return the last one; with `stopping`, give up early and return the best."""
        stage = self.stage
        best, started = Epoch(stage, 0, math.nan, None, 0), time.perf_counter()
        with progress_bar(f"{self.label} {stage}", None if stopping else epochs, self.progress) as report:
            for epoch in range(1, epochs + 1):
                with np.errstate(all="ignore"):
                    loss = trainer.step(epoch - 1)
                if not math.isfinite(loss):
                    raise self.diverged(f"in epoch {epoch}")
                score = (
                    validation.judge(self.sound(trainer.arrays()), make_scorer) if validation and make_scorer else None
                )
                self.curve.append(Epoch(stage, epoch, float(loss), score, time.perf_counter() - started))
                report(
                    epoch, f"loss {loss:.4g}" + (f", {validation.metric} {score:.4f}" if validation and score else "")
                )
                if (
                    not (stopping and validation)
                    or epoch <= stopping.fewest
                    or validation.gain(score or 0, best.validation or 0) > stopping.least_gain
                ):
                    best = self.curve[-1]
                elif epoch - best.epoch >= stopping.patience:
                    break
        return best

    def batches(self, total: int) -> Iterator[slice]:
        """0..total a little at a time, for work that has no epochs but should show progress."""
        with progress_bar(f"{self.label} {self.stage}", total, self.progress) as report:
            for span in spans(total, max(1024, total // 100)):
                yield span
                report(span.stop, "")

    def sound(self, arrays: Named) -> Named:
        if not all(map(is_sound, arrays.values())):
            raise self.diverged("to weights that are not finite")
        return arrays

    def diverged(self, how: str) -> Diverged:
        return Diverged(f"{self.label} diverged {how}. Lower any learning rate or raise reg, or leave them out.")
