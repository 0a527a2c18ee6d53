"""A low-pass filter on the graph of users and items."""

from functools import cached_property
from typing import Any

import numpy as np

from penchant.data.dataset import Dataset
from penchant.data.ids import Side
from penchant.linalg.csr import CSR
from penchant.linalg.dot_search import QueryVectors
from penchant.linalg.products import times_dense
from penchant.model.likes import FromLikes
from penchant.models.factors.subspace import SubspaceIteration
from penchant.models.factors.tables import MOST_FACTORS, require_room
from penchant.models.neighbors.rp3beta import RP3beta
from penchant.runtime.jit import Doubles, Ints, Matrix
from penchant.runtime.simd import LINE, padded
from penchant.scoring.dot import DotScorer
from penchant.scoring.item_weights import WeightScorer
from penchant.scoring.query import Query
from penchant.scoring.sums import SumScorer
from penchant.store.learned import Array, Arrays, Declared, Sparse
from penchant.store.snapshot import Snapshot
from penchant.training.change import Change
from penchant.training.loop import Loop
from penchant.training.settings import setting
from penchant.training.tags import Tags

_MOST_POWERS = 3
_MOST_CELLS = 50_000_000  # in the users' and the items' vectors together, by default


class GraphFilter(FromLikes):
    """Smooths a user's likes over the graph of items, and boosts the broad communities in it.

        Z = d^−½ X n^−½;  score = r_u n^−b (ZᵀZ + boost·VVᵀ) n^b

    d is a user's number of likes and n an item's, b is `popularity_exponent`, and V has the top `factors` right
    singular vectors of Z. Each item keeps its `neighbors` largest weights of ZᵀZ to other items, so a list costs no
    pass over the data. An epoch is one step of subspace iteration.

    Shen et al. 2021, "How Powerful is Graph Convolution for Recommendation?" (GF-CF); the exponent b is from Kim et al.
    2025 (ChebyCF), whose polynomial in ZᵀZ is close to the straight line that is used here.
    """

    name = "graphfilter"
    tags = Tags(goals=("ranking",))

    factors: int = setting(int, "How many singular vectors are boosted", least=1, most=MOST_FACTORS, search=(32, 1024))
    boost: float = setting(float, "What is added to their eigenvalues", default=0.35, least=0, search=(0.05, 2))
    popularity_exponent: float = setting(
        float, "b: the larger, the more rare likes say and popular items gain", least=0, most=0.5, search=(0.1, 0.5)
    )
    neighbors: int = setting(int, "The most weights from one item", default=200, least=1, most=10**6)
    epochs: int = setting(int, "Steps towards the singular vectors", default=2, least=1, most=1000)

    def defaults(self, data: Dataset) -> dict[str, Any]:
        sparseness = data.density**-0.5  # Sparse likes fall into many small communities, and each needs a direction.
        factors = min(20 * sparseness, 512, max(_MOST_CELLS / (data.n_users + data.n_items), 64)) // LINE * LINE
        return super().defaults(data) | {
            "factors": max(1, min(int(factors), data.n_users // 4, data.n_items // 4)),
            "popularity_exponent": round(float(np.clip(sparseness / 100, 0.1, 0.4)), 2),
        }

    def arrays(self) -> Declared:
        return {"weights": Sparse("item", "item"), "item_factors": Array("item", self.factors), "scales": Array("item")}

    def train(self, data: Dataset, loop: Loop) -> Arrays:
        require_room(data, self.factors, tables=2)
        likes = data.scale.strengths(data.histories, self.strength)
        per_user, per_item = likes.lengths().clip(1.0), likes.column_counts().clip(1.0)
        generator, scales = np.random.default_rng(self.seed), per_item**self.popularity_exponent
        trainer = SubspaceIteration(likes.scaled(per_user**-0.5, per_item**-0.5), self.factors, generator, _MOST_POWERS)
        walk = self._walk(data, loop)
        loop.run(trainer, self.epochs)
        return walk | {"item_factors": trainer.vectors() * scales[:, None].astype(np.float32), "scales": scales**-2}

    def _walk(self, data: Dataset, loop: Loop) -> Arrays:
        """n^−b ZᵀZ n^b is a random walk's weights."""
        b, shared = self.popularity_exponent, {"neighbors": self.neighbors, "strength": self.strength}
        return RP3beta(alpha=0.5 + b, beta=0.5 - b, user_exponent=1).clone_with(**shared).train(data, loop)

    def catch_up(self, change: Change) -> Arrays | None:
        """Communities change slowly, so a large model leaves new items to the walk until it is next refitted."""
        if change.is_slight or not change.is_large:
            return super().catch_up(change)
        kept = {name: change.carried(name) for name in ("item_factors", "scales")}
        return kept | self._walk(change.data, Loop(type(self).__name__, False))

    def scorer(self, snapshot: Snapshot) -> SumScorer:
        walk = WeightScorer(snapshot.dataset, snapshot.learned["weights"], self.strength)
        return SumScorer([walk, _Communities(snapshot, walk)], np.array([1, self.boost], np.float32))


class _Communities(DotScorer):
    """r n^−b VVᵀ n^b. The items' vectors are n^b V, and `scales` are n^−2b."""

    def __init__(self, snapshot: Snapshot, walk: WeightScorer) -> None:
        items = snapshot.learned["item_factors"]
        super().__init__(items[:0], items)
        self._walk, self._scales = walk, snapshot.learned["scales"]

    @cached_property
    def _table(self) -> Matrix:
        return padded(self.item_factors)

    def _inputs(self, query: Query) -> CSR:
        likes = self._walk.fold_in(query)
        return likes.with_values(likes.data * self._scales[likes.indices])

    def stored(self, indices: Ints) -> QueryVectors:
        return self.fold_in(Query(self._walk.dataset, indices))

    def fold_in(self, query: Query) -> QueryVectors:
        vectors = times_dense(self._inputs(query), self._table)[:, : self.item_factors.shape[1]]
        return QueryVectors(np.ascontiguousarray(vectors), np.zeros(len(query), np.float32))

    def contributions(self, query: Query, item: int) -> Doubles:
        inputs = self._inputs(query)
        products = self.item_factors[inputs.indices].astype(np.float64) @ self.item_factors[item]
        return query.histories.gathered(inputs.indices, inputs.data * products)

    def vectors(self, side: Side) -> Matrix:
        everyone = np.arange(self._walk.dataset.n_users, dtype=np.int32)
        return self.item_factors if side == "item" else self.stored(everyone).vectors
