"""A linear item-to-item model in closed form."""

from typing import Any

import numpy as np

from penchant.data.dataset import Dataset
from penchant.data.interactions import Interactions
from penchant.errors import TrainingError
from penchant.linalg.csr import CSR
from penchant.linalg.gram import dense_gram
from penchant.model.likes import FromLikes
from penchant.models.linear.inversion import invert
from penchant.models.linear.slim import usual_l2
from penchant.runtime.limits import memory_limit, require_memory
from penchant.runtime.pool import run, spans
from penchant.runtime.simd import padded_width
from penchant.scoring.item_weights import WeightScorer
from penchant.store.learned import Array, Arrays, Declared
from penchant.store.snapshot import Snapshot
from penchant.training.loop import Loop
from penchant.training.search import Search
from penchant.training.settings import setting
from penchant.training.tags import Tags

_MOST_ITEMS_TO_SEARCH = 6000
_OPERATIONS_A_SECOND = 5e10
_BAND = 256


class EASE(FromLikes):
    """SLIM without the L1 penalty or the sign constraint, which leaves one matrix inverse.

        P = (RᵀR + l2·I)⁻¹,  W_ji = −P_ji / P_ii,  W_ii = 0;  score = r_u W

    Memory is 4 bytes times the square of the number of items, and time grows as its cube.

    Steck 2019, "Embarrassingly Shallow Autoencoders for Sparse Data".
    """

    name = "ease"
    tags = Tags(goals=("ranking",), thread_invariant=False)

    l2: float = setting(float, "The penalty on the squares of the weights", above=0, search=(10, 10_000))

    def is_feasible(self, rows: Interactions, seconds: float) -> bool:
        return rows.n_items**3 <= seconds * _OPERATIONS_A_SECOND and 16 * rows.n_items**2 <= memory_limit()

    def defaults(self, data: Dataset) -> dict[str, Any]:
        way_out = "SLIM and WMF need far less, or drop rare items with filter(min_per_item=)."
        require_memory(4.4 * data.n_items**2, f"EASE on {data.n_items:,} items", way_out)
        defaults = super().defaults(data)
        return defaults | {"l2": usual_l2(data, self.strength or defaults["strength"])}

    def search(self, data: Dataset) -> Search | None:
        return Search(("l2",), step=2, trusts_rule=True) if data.n_items <= _MOST_ITEMS_TO_SEARCH else None

    def arrays(self) -> Declared:
        return {"weights": Array("item", "item", padded=True)}

    def train(self, data: Dataset, loop: Loop) -> Arrays:
        likes = data.scale.strengths(data.histories, self.strength)
        size = padded_width(data.n_items)  # Items that nobody has make the padded matrix square.
        matrix = dense_gram(CSR(likes.indptr, likes.indices, likes.data, size))
        matrix.reshape(-1)[:: size + 1] += np.float32(self.l2)
        try:
            invert(matrix)
        except np.linalg.LinAlgError:
            raise TrainingError(f"l2={self.l2:g} is too small to invert the Gram matrix. Raise it.") from None
        scaling = -1 / matrix.diagonal()
        np.fill_diagonal(matrix, 0)
        run(lambda band: np.multiply(matrix[band], scaling, out=matrix[band]), spans(size, _BAND))
        return {"weights": matrix[: data.n_items]}

    def scorer(self, snapshot: Snapshot) -> WeightScorer:
        weights = snapshot.learned["weights"]
        return WeightScorer(snapshot.dataset, weights, self.strength)
