"""The one training loop. It owns progress, Ctrl-C, divergence, early stopping and the learning curve."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from penchant.errors import TrainingError
from penchant.linalg.csr import CSR
from penchant.runtime.jit import work_clock
from penchant.runtime.pool import spans
from penchant.runtime.progress import progress_bar
from penchant.runtime.state import Stateful
from penchant.store.learned import Arrays, is_finite
from penchant.store.metadata import Epoch
from penchant.store.snapshot import Resolved
from penchant.training.checkpoint import Checkpoint
from penchant.training.validation import Validation


class Diverged(TrainingError):
    pass


class OutOfTime(TrainingError):
    pass


class Trainer(Stateful, ABC):
    """One run of training. An exception between steps, such as Ctrl-C, simply abandons it.

    To keep checkpoints, it names the attributes that a step changes in `state`, or overrides `state_dict`.
    """

    @abstractmethod
    def step(self, epoch: int) -> float:
        """Train for one `epoch`, counted from 0, and return the training loss."""

    @abstractmethod
    def arrays(self) -> Arrays:
        """What the scorer needs, as of now. The next step may change them."""

    def finish(self) -> Arrays:
        """The arrays to keep."""
        return self.arrays()


class Stopping(NamedTuple):
    """How a model's number of epochs is found when the user leaves it out."""

    usual: int
    """Where no rows are held out."""
    fewest: int
    most: int
    patience: int
    """Epochs without a gain after which to stop."""
    least_gain: float
    """The share by which the validation score must improve to count as a gain."""
    trusted_unless: tuple[str, ...] | None = None
    """With these settings left out, `usual` is so near the best that only the user's own validation rows decide."""


class Outcome(NamedTuple):
    epoch: Epoch
    arrays: Arrays | None = None
    """Those of that epoch, where the loop was asked to keep them."""


@dataclass
class Loop:
    label: str
    progress: bool | None
    curve: list[Epoch] = field(default_factory=list)
    stage: str = "fit"
    checkpoint: Checkpoint | None = None
    deadline: float = math.inf
    """By `work_clock`. Epochs then simply end, and work that is of no use unfinished raises `OutOfTime`."""
    watch: Callable[[Epoch], None] | None = None
    keeps: bool = False
    """Whether a search keeps the arrays that did best."""
    validation: Validation | None = None
    """What each epoch is scored on."""

    def run(
        self,
        trainer: Trainer,
        epochs: int,
        model: Resolved | None = None,
        stopping: Stopping | None = None,
    ) -> Outcome:
        """Train for `epochs` and return the last one; with `stopping`, give up early and return the best."""
        stage, saver = self.stage, self.checkpoint and self.checkpoint.next_run()
        done = [Epoch(*epoch) for epoch in saver.resume(trainer, bool(stopping))] if saver else []
        best, started = Epoch(stage, 0, math.nan, None, 0), work_clock() - (done[-1].seconds if done else 0)
        curve, validation, kept = list[Epoch](), self.validation if model else None, None
        with progress_bar(f"{self.label} {stage}", None if stopping else epochs, self.progress) as report:
            for number in range(1, epochs + 1):
                if number <= len(done):
                    epoch = done[number - 1]
                else:
                    loss = self._step(trainer, number)
                    score = (
                        validation.score(model, self.check_finite(trainer.arrays())) if validation and model else None
                    )
                    epoch = Epoch(stage, number, loss, score, work_clock() - started)
                    if saver:
                        saver.offer(trainer, [*curve, epoch])
                curve.append(epoch)
                self.curve.append(epoch)
                shown = f", {validation.metric} {epoch.validation:.4f}" if validation and epoch.validation else ""
                report(number, f"loss {epoch.loss:.4g}{shown}")
                if self.watch:
                    self.watch(epoch)
                if not (stopping and validation):
                    best = epoch
                elif (
                    number <= stopping.fewest
                    or validation.gain(epoch.validation or 0, best.validation or 0) > stopping.least_gain
                ):
                    best = epoch
                    kept = deepcopy(trainer.arrays()) if self.keeps else None
                elif number - best.epoch >= stopping.patience:
                    break
                if work_clock() + epoch.seconds / number > self.deadline:
                    break
        if saver and stopping:
            saver.close(curve)
        return Outcome(best, kept)

    def _step(self, trainer: Trainer, number: int) -> float:
        with np.errstate(all="ignore"):
            loss = float(trainer.step(number - 1))
        if not math.isfinite(loss):
            raise self.diverged(f"in epoch {number}")
        return loss

    def stack(self, total: int, rows_of: Callable[[slice], CSR]) -> CSR:
        """The rows 0..total, made a few at a time: for work that has no epochs."""
        saver, tasks = self.checkpoint and self.checkpoint.next_run(), spans(total, max(256, total // 100))
        parts, started = saver.resume_parts() if saver else [], work_clock()
        with progress_bar(f"{self.label} {self.stage}", total, self.progress) as report:
            for count, span in enumerate(tasks[len(parts) :], 1):
                parts.append(rows_of(span))
                report(span.stop, "")
                if saver:
                    saver.offer_parts(parts)
                # Half the pace so far is hoped for, since the first rows are often the slowest.
                left = (work_clock() - started) / count * (len(tasks) - len(parts)) / 2
                if left and work_clock() + left > self.deadline:
                    raise OutOfTime(f"{self.label} would not finish in time.")
        return CSR.stacked(parts)

    def check_finite(self, arrays: Arrays) -> Arrays:
        if not all(map(is_finite, arrays.values())):
            raise self.diverged("to weights that are not finite")
        return arrays

    def diverged(self, how: str) -> Diverged:
        return Diverged(f"{self.label} diverged {how}. Lower any learning rate or raise reg, or leave them out.")
