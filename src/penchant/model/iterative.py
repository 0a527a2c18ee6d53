"""Models that train an epoch at a time, and so can find for themselves when to stop."""

from abc import abstractmethod
from typing import Any

import numpy as np

from penchant.data.dataset import Dataset
from penchant.model.base import Model
from penchant.model.settings import setting
from penchant.store.arrays import Named
from penchant.training.loop import Loop, Stopping, Trainer
from penchant.training.validation import Validation

MOST_EPOCHS = 100_000


class IterativeModel(Model):
    """Without `epochs`, a first run on most of the rows finds how many are best, and a second trains on all."""

    epochs: int = setting(
        int, "Passes over the data; by default, until held-out rows stop improving", least=1, most=MOST_EPOCHS
    )

    @abstractmethod
    def _trainer(self, data: Dataset, generator: np.random.Generator) -> Trainer: ...

    def _stopping(self, data: Dataset) -> Stopping:
        # Patience carries SGD over the lull before the first factors emerge from their small start.
        slowness = data.slowness
        return Stopping(
            usual=round(30 * slowness),
            fewest=4,
            most=round(150 * slowness),
            patience=round(10 * slowness**1.5),
            least_gain=1e-4,
        )

    def _without_validation(self, data: Dataset) -> dict[str, Any]:
        return {"epochs": self._stopping(data).usual} if self.epochs is None else {}

    def _validated(self, loop: Loop, validation: Validation) -> tuple[dict[str, Any], float]:
        if self.epochs is not None:
            return super()._validated(loop, validation)
        data = validation.training
        trainer, stopping = self._trainer(data, np.random.default_rng(self.seed)), self._stopping(data)
        best = loop.run(trainer, stopping.most, self._scorer, validation, stopping)
        return {"epochs": best.epoch}, best.validation or 0.0

    def _learn(self, data: Dataset, loop: Loop, validation: Validation | None) -> Named:
        trainer = self._trainer(data, np.random.default_rng(self.seed))
        loop.run(trainer, self.epochs, self._scorer, validation)
        return trainer.finish()
