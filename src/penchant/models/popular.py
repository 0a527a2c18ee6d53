"""The ranking model to beat."""

from penchant.data.dataset import Dataset
from penchant.model.base import Model
from penchant.scoring.dot import SameForAll
from penchant.store.arrays import Named
from penchant.store.state import State
from penchant.training.loop import Loop
from penchant.training.validation import Validation


class Popular(Model):
    """The same list for everyone: items by the share of users who like them."""

    name = "popular"
    goals = ("ranking",)

    def _learn(self, data: Dataset, loop: Loop, validation: Validation | None) -> Named:
        return {}  # Every model keeps the popularity, for users that it does not know.

    def _scorer(self, state: State) -> SameForAll:
        return SameForAll(state.popularity)
