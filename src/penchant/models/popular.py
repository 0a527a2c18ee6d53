"""The ranking model to beat."""

from penchant.core.arrays import Named
from penchant.core.dot_scorer import SameForAll
from penchant.core.model import Model
from penchant.core.state import State
from penchant.core.training import Loop
from penchant.core.training_set import TrainingSet
from penchant.core.validation import Validation


class Popular(Model):
    """The same list for everyone: items by the share of users who like them."""

    name = "popular"
    goals = ("ranking",)

    def _learn(self, data: TrainingSet, loop: Loop, validation: Validation | None) -> Named:
        return {}  # Every model keeps the popularity, for users that it does not know.

    def _scorer(self, state: State) -> SameForAll:
        return SameForAll(state.popularity)
