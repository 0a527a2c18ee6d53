"""Models that train an epoch at a time, and so can find for themselves when to stop."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np

from penchant.core.arrays import Named
from penchant.core.model import Model
from penchant.core.settings import setting
from penchant.core.training import Epoch, Loop, Stopping, Trainer
from penchant.core.training_set import TrainingSet
from penchant.core.validation import Validation

_SEARCH_STEP, _MOST_SEARCH_STEPS = 1.6, 3
_MOST_ROWS_TO_SEARCH = 3_000_000


class IterativeModel(Model):
    """Without `epochs`, a first run on most of the rows finds how many are best, and a second trains on all."""

    epochs: int = setting(int, "Passes over the data; by default, until held-out rows stop improving", least=1)

    @abstractmethod
    def _trainer(self, data: TrainingSet, generator: np.random.Generator) -> Trainer: ...

    @abstractmethod
    def _stopping(self) -> Stopping: ...

    def _resolve(self, data: TrainingSet, loop: Loop, validation: Validation | None) -> Self:
        resolved = super()._resolve(data, loop, validation)
        if resolved.epochs is not None:
            return resolved
        stopping, generator = resolved._stopping(), np.random.default_rng([self.seed, 1])
        validation = validation or Validation.drawn(data, self._goal(data.scale), generator)
        if validation is None:
            return resolved.set_params(epochs=stopping.usual)
        best = resolved._try(loop, validation)
        if stopping.penalty and getattr(self, stopping.penalty) is None and data.histories.size <= _MOST_ROWS_TO_SEARCH:
            best = _line_search(best, stopping.penalty, loop, validation)
        loop.curve += best.curve
        return best.model

    def _try(self, loop: Loop, validation: Validation, **changes: Any) -> "_Trial[Self]":
        model, own_loop = type(self)(**self.get_params() | changes), replace(loop, curve=[])
        trainer, stopping = (
            model._trainer(validation.training, np.random.default_rng(self.seed)),
            self._stopping(),
        )
        best = own_loop.run(trainer, stopping.most, model._scorer, validation, stopping)
        return _Trial(model.set_params(epochs=best.epoch), best.validation or 0.0, own_loop.curve)

    def _learn(self, data: TrainingSet, loop: Loop, validation: Validation | None) -> Named:
        trainer = self._trainer(data, np.random.default_rng(self.seed))
        loop.run(trainer, self.epochs, self._scorer, validation)
        return trainer.finish()


Tried = TypeVar("Tried", bound=IterativeModel)


class _Trial(NamedTuple, Generic[Tried]):
    model: Tried
    score: float
    curve: list[Epoch]


def _line_search(start: _Trial[Tried], name: str, loop: Loop, validation: Validation) -> _Trial[Tried]:
    """Step one setting up, or else down, for as long as that clearly helps."""
    best = start
    for factor in (_SEARCH_STEP, 1 / _SEARCH_STEP):
        for _ in range(_MOST_SEARCH_STEPS):
            trial = best.model._try(loop, validation, **{name: getattr(best.model, name) * factor})
            if validation.gain(trial.score, best.score) <= 3 * best.model._stopping().least_gain:
                break
            best = trial
        if best is not start:
            break
    return best
