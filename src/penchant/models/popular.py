"""The ranking model to beat."""

from penchant.data.dataset import Dataset
from penchant.model.base import Model
from penchant.scoring.dot import SameForAll
from penchant.store.learned import Arrays
from penchant.store.snapshot import Snapshot
from penchant.training.loop import Loop
from penchant.training.tags import Tags


class Popular(Model):
    """The same list for everyone: items by the share of users who like them."""

    name = "popular"
    tags = Tags(goals=("ranking",), personal=False)

    def train(self, data: Dataset, loop: Loop) -> Arrays:
        return {}  # Every model keeps the popularity, for users that it does not know.

    def scorer(self, snapshot: Snapshot) -> SameForAll:
        return SameForAll(snapshot.fallback.popularity)
