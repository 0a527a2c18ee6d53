"""The rating model to beat."""

import numpy as np

from penchant.compute.dot_search import Probes
from penchant.compute.jit import Doubles, Ints
from penchant.compute.rows import Rows
from penchant.core.arrays import Named
from penchant.core.dot_scorer import DotScorer, no_vectors
from penchant.core.model import Model
from penchant.core.settings import setting
from penchant.core.state import State
from penchant.core.training import Loop
from penchant.core.training_set import ITEM_SHRINK, USER_SHRINK, Centres, TrainingSet
from penchant.core.validation import Validation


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

    def _learn(self, data: TrainingSet, loop: Loop, validation: Validation | None) -> Named:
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

    def visitors(self, histories: Rows, users: Ints) -> Probes:
        return Probes(no_vectors(len(users)), self._centres.offsets(histories))

    def shares(self, history: Rows, user: int, item: int) -> Doubles:
        return (history.values - self.biases[history.columns]).astype(np.float64) / (
            history.size + self._centres.shrink
        )
