"""The rating model to beat."""

import numpy as np

from penchant.data.dataset import Dataset
from penchant.data.statistics import ITEM_SHRINK, USER_SHRINK, Centres
from penchant.linalg.dot_search import QueryVectors
from penchant.model.base import Model
from penchant.runtime.jit import Doubles
from penchant.scoring.dot import DotScorer, no_vectors
from penchant.scoring.query import Query
from penchant.store.learned import Array, Arrays, Declared
from penchant.store.snapshot import Snapshot
from penchant.training.loop import Loop
from penchant.training.settings import setting
from penchant.training.tags import Tags


class Baseline(Model):
    """The mean rating plus a bias for the user and one for the item.

        b_i = Σ (r_ui − μ) / (ratings of i + item_shrink)
        b_u = Σ (r_ui − μ − b_i) / (ratings by u + user_shrink)

    Koren 2008, "Factorization Meets the Neighborhood".
    """

    name = "baseline"
    tags = Tags(goals=("rating",), personal=False)

    item_shrink: float = setting(
        float,
        "Pulls an item's bias to zero, as this many average ratings would",
        default=ITEM_SHRINK,
        least=0,
        search=(1, 100),
    )
    user_shrink: float = setting(
        float,
        "Pulls a user's bias to zero, as this many average ratings would",
        default=USER_SHRINK,
        least=0,
        search=(1, 100),
    )
    user_bias: bool = setting(
        bool, "Whether users have a bias; without it, the prediction is the item's average", default=True
    )

    def arrays(self) -> Declared:
        return {"user_biases": Array("user"), "item_means": Array("item")}

    def train(self, data: Dataset, loop: Loop) -> Arrays:
        mean, users, items = data.shrunken_means(self.item_shrink, self._user_shrink)
        return {"user_biases": users, "item_means": np.float32(mean) + items}

    def scorer(self, snapshot: Snapshot) -> DotScorer:
        return _BaselineScorer(snapshot, self._user_shrink)

    @property
    def _user_shrink(self) -> float:
        return self.user_shrink if self.user_bias else np.inf


class _BaselineScorer(DotScorer):
    def __init__(self, snapshot: Snapshot, shrink: float) -> None:
        users, items = snapshot.n_users, snapshot.n_items
        biases = snapshot.learned["user_biases"], snapshot.learned["item_means"]
        super().__init__(no_vectors(users), no_vectors(items), *biases)
        self._centres = Centres(self.biases, shrink)

    def fold_in(self, query: Query) -> QueryVectors:
        return QueryVectors(no_vectors(len(query)), self._centres.offsets(query.histories))

    def contributions(self, query: Query, item: int) -> Doubles:
        history = query.histories
        return (history.data - self.biases[history.indices]).astype(np.float64) / (history.size + self._centres.shrink)
