"""A sparse linear item-to-item model."""

from functools import partial
from typing import Any

import numpy as np

from penchant.data.dataset import Dataset
from penchant.data.values import Strength
from penchant.model.likes import FromLikes
from penchant.models.linear.elastic_net import regressions
from penchant.scoring.item_weights import WeightScorer
from penchant.store.learned import Arrays, Declared, Sparse
from penchant.store.snapshot import Snapshot
from penchant.training.loop import Loop
from penchant.training.search import Search
from penchant.training.settings import setting
from penchant.training.tags import Tags

_MOST_ITEMS_TO_SEARCH = 20_000


class SLIM(FromLikes):
    """Each item's likes as a sparse weighted sum of other items' likes.

        minimise  ½ |R − RW|² + ½ l2 |W|² + l1 |W|₁,  with diag(W) = 0 and W ≥ 0;  score = r_u W

    scikit-learn's and irspack's (alpha, l1_ratio) are l1 = users·alpha·l1_ratio and
    l2 = users·alpha·(1 − l1_ratio). Each item is solved on at most twice `max_weights` others (128
    at least), and the largest weights are kept. RᵀR is held sparse unless 15% of it is filled. Where it is sparse and
    weights are positive, an item looks for no further others once it has `max_weights`.

    Ning and Karypis 2011, "SLIM: Sparse Linear Methods for Top-N Recommender Systems".
    """

    name = "slim"
    tags = Tags(goals=("ranking",), on_cluster={})

    l1: float = setting(float, "The penalty on the sizes of the weights", least=0, search=(0.01, 30))
    l2: float = setting(float, "The penalty on the squares of the weights", least=0, search=(10, 5000))
    positive: bool = setting(bool, "Whether weights must not be negative", default=True)
    max_weights: int = setting(int, "The most weights that lead to one item", least=1, search=(50, 1000))
    tolerance: float = setting(
        float, "Descent stops when no weight moves by this share of the largest", default=0.005, above=0, most=1
    )

    def defaults(self, data: Dataset) -> dict[str, Any]:
        defaults = super().defaults(data)
        l2, is_sparse = usual_l2(data, self.strength or defaults["strength"]), data.mean_likes[1] <= 30
        return defaults | {
            "l1": l2 / 500 if is_sparse or data.n_items > _MOST_ITEMS_TO_SEARCH else l2 / 100,
            "l2": 0.75 * l2,
            "max_weights": 50 if data.n_items > 200_000 else 100 if is_sparse or data.n_items > 10_000 else 300,
        }

    def search(self, data: Dataset) -> Search | None:
        search = Search(("l2",), step=2, most_pairs=1_500_000, trusts_rule=True)
        return search if data.n_items <= _MOST_ITEMS_TO_SEARCH else None

    def arrays(self) -> Declared:
        return {"weights": Sparse("item", "item")}

    def train(self, data: Dataset, loop: Loop) -> Arrays:
        way_out, width = "WMF needs far less, or drop rare items with filter(min_per_item=).", data.n_items
        gram = data.gram(partial(data.scale.strengths, strength=self.strength), way_out)
        settings = self.l1, self.l2, not self.positive, self.max_weights, self.tolerance
        weights = loop.stack(width, lambda items: regressions(gram, items, *settings).rows(width))
        return {"weights": weights.transposed()}

    def scorer(self, snapshot: Snapshot) -> WeightScorer:
        return WeightScorer(snapshot.dataset, snapshot.learned["weights"], self.strength)


def usual_l2(data: Dataset, strength: Strength) -> float:
    """About the noise in the Gram matrix, whose rows add up products of whole histories."""
    scale, (per_user, per_item) = data.scale, data.mean_likes
    squares = data.summed(lambda part: np.square(scale.strengths(part, strength).data).sum(dtype=np.float64))
    return 4 * (per_user * per_item) ** 0.5 * float(squares) / data.tally.size
