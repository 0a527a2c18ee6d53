"""Models that train an epoch at a time, and so can find for themselves when to stop."""

from abc import abstractmethod
from typing import ClassVar, Self

import numpy as np

from penchant.core.arrays import Named
from penchant.core.model import Model
from penchant.core.settings import setting
from penchant.core.training import Loop, Stopping, Trainer
from penchant.core.training_set import TrainingSet
from penchant.core.validation import Validation


class IterativeModel(Model):
    """Without `epochs`, a first run on most of the rows finds how many are best, and a second trains on all."""

    _stopping: ClassVar[Stopping]

    epochs: int = setting(
        int, "Passes over the data; by default, until held-out rows stop improving", least=1
    )

    @abstractmethod
    def _trainer(self, data: TrainingSet, generator: np.random.Generator) -> Trainer: ...

    def _resolve(self, data: TrainingSet, loop: Loop, validation: Validation | None) -> Self:
        resolved = super()._resolve(data, loop, validation)
        if resolved.epochs is not None:
            return resolved
        generator = np.random.default_rng([self.seed, 1])
        validation = validation or Validation.drawn(data, self._goal(data.scale), generator)
        if validation is None:
            return resolved.set_params(epochs=self._stopping.usual)
        trainer = resolved._trainer(validation.training, np.random.default_rng(self.seed))
        best = loop.run(trainer, self._stopping.most, resolved._scorer, validation, self._stopping)
        return resolved.set_params(epochs=best.epoch)

    def _learn(self, data: TrainingSet, loop: Loop, validation: Validation | None) -> Named:
        trainer = self._trainer(data, np.random.default_rng(self.seed))
        loop.run(trainer, self.epochs, self._scorer, validation)
        return trainer.finish()
