"""Models that train an epoch at a time, and so can find for themselves when to stop."""

from abc import abstractmethod

import numpy as np

from penchant.data.dataset import Dataset
from penchant.model.base import Model
from penchant.store.learned import Arrays
from penchant.training.loop import Loop, Stopping, Trainer
from penchant.training.settings import setting

MOST_EPOCHS = 100_000


class IterativeModel(Model):
    """Without `epochs`, a first run on most of the rows finds how many are best, and a second trains on all."""

    epochs: int = setting(
        int,
        "The number of passes over the data; by default from a rule or from held-out rows",
        least=1,
        most=MOST_EPOCHS,
    )

    @abstractmethod
    def trainer(self, data: Dataset, generator: np.random.Generator) -> Trainer: ...

    def stopping(self, data: Dataset) -> Stopping:
        # Patience carries SGD over the lull before the first factors emerge from their small start.
        slowness = data.slowness
        return Stopping(
            usual=round(30 * slowness),
            fewest=4,
            most=round(150 * slowness),
            patience=round(10 * slowness**1.5),
            least_gain=1e-4,
        )

    def train(self, data: Dataset, loop: Loop) -> Arrays:
        trainer = self.trainer(data, np.random.default_rng(self.seed))
        loop.run(trainer, self.epochs, self)
        return trainer.finish()
