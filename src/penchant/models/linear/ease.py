"""A linear item-to-item model in closed form."""

from typing import Any

import numpy as np

from penchant.data.dataset import Dataset
from penchant.errors import TrainingError
from penchant.linalg.gram import dense_gram
from penchant.model.settings import setting
from penchant.models.from_likes import FromLikes
from penchant.models.linear.inversion import invert
from penchant.models.linear.slim import usual_l2
from penchant.runtime.limits import require_memory
from penchant.runtime.pool import run, spans
from penchant.runtime.simd import padded_width
from penchant.scoring.item_weights import WeightScorer
from penchant.store.arrays import Named
from penchant.store.state import State
from penchant.training.loop import Loop
from penchant.training.search import Search
from penchant.training.validation import Validation

_MOST_ITEMS_TO_SEARCH = 6000
_BAND = 256


class EASE(FromLikes):
    """SLIM without the L1 penalty or the sign constraint, which leaves one matrix inverse.

        P = (RᵀR + l2·I)⁻¹,  W_ji = −P_ji / P_ii,  W_ii = 0;  score = r_u W

    Memory is 4 bytes times the square of the number of items, and time grows as its cube.

    Steck 2019, "Embarrassingly Shallow Autoencoders for Sparse Data".
    """

    name = "ease"
    goals = ("ranking",)

    l2: float = setting(float, "The penalty on the squares of the weights", above=0, search=(10, 10_000))

    def _defaults(self, data: Dataset) -> dict[str, Any]:
        way_out = "SLIM and WMF need far less, or drop rare items with filter(min_per_item=)."
        require_memory(4.4 * data.n_items**2, f"EASE on {data.n_items:,} items", way_out)
        defaults = super()._defaults(data)
        return defaults | {"l2": usual_l2(data, self.strength or defaults["strength"])}

    def _search(self, data: Dataset) -> Search | None:
        return Search(("l2",), step=2) if data.n_items <= _MOST_ITEMS_TO_SEARCH else None

    def _learn(self, data: Dataset, loop: Loop, validation: Validation | None) -> Named:
        likes = data.scale.strengths(data.histories, self.strength)
        size = padded_width(data.n_items)  # Items that nobody has make the padded matrix square.
        matrix = dense_gram(type(likes)(likes.indptr, likes.indices, likes.data, size))
        matrix.reshape(-1)[:: size + 1] += np.float32(self.l2)
        try:
            invert(matrix)
        except np.linalg.LinAlgError:
            raise TrainingError(f"l2={self.l2:g} is too small to invert the Gram matrix. Raise it.") from None
        scaling = -1 / matrix.diagonal()
        np.fill_diagonal(matrix, 0)
        run(lambda band: np.multiply(matrix[band], scaling, out=matrix[band]), spans(size, _BAND))
        return {"weights": matrix[: data.n_items]}

    def _scorer(self, state: State) -> WeightScorer:
        weights = state.learned("weights", state.n_items, padded_width(state.n_items))
        return WeightScorer(state, weights, self.strength)
