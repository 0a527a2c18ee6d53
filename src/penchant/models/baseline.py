"""The rating model to beat."""

import numpy as np

from penchant.data.dataset import ITEM_SHRINK, USER_SHRINK, Centres, Dataset
from penchant.linalg.csr import CSR
from penchant.linalg.dot_search import QueryVectors
from penchant.model.base import Model
from penchant.model.settings import setting
from penchant.runtime.jit import Doubles, Ints
from penchant.scoring.dot import DotScorer, no_vectors
from penchant.store.arrays import Named
from penchant.store.state import State
from penchant.training.loop import Loop
from penchant.training.validation import Validation


class Baseline(Model):
    """The mean rating plus a bias for the user and one for the item.

        b_i = Σ (r_ui − μ) / (ratings of i + item_shrink)
        b_u = Σ (r_ui − μ − b_i) / (ratings by u + user_shrink)

    Koren 2008, "Factorization Meets the Neighborhood".
    """

    name = "baseline"
    goals = ("rating",)

    item_shrink: float = setting(
        float,
        "Pulls an item's bias to zero, as this many average ratings would",
        default=ITEM_SHRINK,
        least=0,
        search=(1, 100),
    )
    user_shrink: float = setting(float, "The same for a user's bias", default=USER_SHRINK, least=0, search=(1, 100))
    user_bias: bool = setting(bool, "Without it, the prediction is the item's average", default=True)

    def _learn(self, data: Dataset, loop: Loop, validation: Validation | None) -> Named:
        mean, users, items = data.shrunken_means(self.item_shrink, self._user_shrink)
        return {"user_biases": users, "item_means": np.float32(mean) + items}

    def _scorer(self, state: State) -> DotScorer:
        return _BaselineScorer(state, self._user_shrink)

    @property
    def _user_shrink(self) -> float:
        return self.user_shrink if self.user_bias else np.inf


class _BaselineScorer(DotScorer):
    def __init__(self, state: State, shrink: float) -> None:
        users, items = state.n_users, state.n_items
        biases = state.learned("user_biases", users), state.learned("item_means", items)
        super().__init__(no_vectors(users), no_vectors(items), *biases)
        self._centres = Centres(self.biases, shrink)

    def fold_in(self, histories: CSR, users: Ints) -> QueryVectors:
        return QueryVectors(no_vectors(len(users)), self._centres.offsets(histories))

    def contributions(self, history: CSR, user: int, item: int) -> Doubles:
        return (history.data - self.biases[history.indices]).astype(np.float64) / (history.size + self._centres.shrink)
