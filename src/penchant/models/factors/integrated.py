"""SVD++ with learned neighbourhood weights."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from penchant.data.dataset import Dataset, rated
from penchant.data.ids import Side
from penchant.data.statistics import Biases
from penchant.linalg.csr import CSR, indptr_of
from penchant.linalg.dot_search import QueryVectors
from penchant.linalg.similarity import Similarity
from penchant.models.factors.neighborhood import Neighborhood
from penchant.models.factors.neighborhood_sgd import NeighborhoodSGD
from penchant.models.factors.svdpp import PooledFactors, PooledScorer, PooledSGD
from penchant.models.factors.tables import MOST_FACTORS, require_room
from penchant.runtime.jit import Doubles, Floats, Ints, Matrix, OutMatrix
from penchant.runtime.limits import require_memory
from penchant.scoring.query import Query
from penchant.scoring.scorer import Scorer
from penchant.store.learned import Arrays, Declared, Sparse
from penchant.store.snapshot import Snapshot
from penchant.training.loop import Trainer
from penchant.training.settings import setting

_LONGEST_HISTORY = 2500


class Integrated(PooledFactors):
    """SVD++ plus a learned neighbourhood model, which is all that is left with `factors=0`.

        r̂_ui = SVD++ + |Rᵏ(i;u)|^-½ Σ (r_uj − b_uj) w_ij + |Nᵏ(i;u)|^-½ Σ c_ij

    Rᵏ(i;u) and Nᵏ(i;u) are R(u) and N(u) within the K items most similar to i, by shrunken Pearson
    correlation of `Baseline`'s residuals. For that, a user of more than 2,500 ratings counts as several with a
    part of them each. In an explanation, q_i·p_u is part of the base.

    Koren 2008, "Factorization Meets the Neighborhood".
    """

    name = "integrated"

    factors: int = setting(int, "The length of each vector", least=0, most=MOST_FACTORS, search=(8, 256))
    neighbors: int = setting(
        int, "K, the number of most similar items that count", default=300, least=1, most=30_000, search=(20, 500)
    )
    shrink: float = setting(
        float, "A similarity from n users is multiplied by n / (n + shrink)", default=100.0, least=0
    )
    neighbor_lr: float = setting(
        float,
        "The learning rate of w; lr where that is given",
        follows="lr",
        above=0,
        is_learning_rate=True,
        search=(2e-4, 0.01),
    )
    neighbor_reg: float = setting(
        float,
        "The penalty on w, each time it is used; reg where that is given",
        follows="reg",
        least=0,
        search=(0.01, 1),
    )
    offset_lr: float = setting(
        float, "The learning rate of c; neighbor_lr or lr where given", follows="lr", above=0, is_learning_rate=True
    )
    offset_reg: float = setting(float, "The penalty on c; neighbor_reg or reg where given", follows="reg", least=0)

    def defaults(self, data: Dataset) -> dict[str, Any]:
        like_w = {"offset_lr": self.neighbor_lr, "offset_reg": self.neighbor_reg}
        return super().defaults(data) | {name: value for name, value in like_w.items() if value is not None}

    def _usual(self, data: Dataset) -> dict[str, Any]:
        unit, rate = data.spread, 0.005 if self.factors == 0 else 0.0015
        return super()._usual(data) | {
            "neighbor_lr": rate / unit**2,
            "neighbor_reg": 0.01 * unit**2,
            "offset_lr": rate,
            "offset_reg": 0.01,
        }

    def arrays(self) -> Declared:
        return {**super().arrays(), "neighbors": Sparse("item", "item"), "neighbor_offsets": Sparse("item", "item")}

    def trainer(self, data: Dataset, generator: np.random.Generator) -> Trainer:
        require_room(data, self.factors, tables=3)
        links = min(self.neighbors, data.n_items)
        needed = data.histories.size * (links / 4 + 40) + 40 * data.n_items * links
        require_memory(needed, f"Integrated with {links:,} neighbours", "Lower neighbors, or use SVDpp.")
        return _Trainer(self, data, generator)

    def scorer(self, snapshot: Snapshot) -> Scorer[Any]:
        return _Scorer(self, snapshot)


def _residuals(evidence: CSR, biases: Biases) -> CSR:
    """r_uj − b_uj, and NaN where the item was only touched."""
    values = evidence.data.copy()
    values[~np.isnan(values)] = biases.centres.deviations(rated(evidence))[0].data
    return evidence.with_values(values)


def _in_pieces(histories: CSR) -> CSR:
    """Long histories as several of equal length, since the work of finding similarities is the sum of their squares."""
    lengths = histories.lengths()
    counts = -(-lengths // _LONGEST_HISTORY)
    owners = np.repeat(np.arange(len(lengths)), counts)
    numbers = np.arange(len(owners)) - indptr_of(counts)[owners]
    starts = histories.indptr[owners] + lengths[owners] * numbers // counts[owners]
    return CSR(np.append(starts, histories.size), histories.indices, histories.data, histories.width)


class _Trainer(PooledSGD):
    """The factors and the neighbourhood take turns, each on the ratings less the other's part."""

    state = (*PooledSGD.state, "_neighborhood")

    _model: Integrated

    def __init__(self, model: Integrated, data: Dataset, generator: np.random.Generator) -> None:
        super().__init__(model, data, generator)
        residuals = _residuals(data.evidence, data.biases)
        by_item, everyone = _in_pieces(rated(residuals)).transposed(), np.arange(data.n_items, dtype=np.int32)
        nearest = Similarity(by_item, model.shrink, shared_only=True).nearest(by_item, everyone, model.neighbors)
        self._neighborhood = NeighborhoodSGD(self._grid, residuals, nearest)

    def step(self, epoch: int) -> float:
        model, decay = self._model, self._model.lr_decay**epoch
        targets = self._neighborhood.sweep(
            self._user_factors + self._history.pooled, self._item_factors,
            self._user_biases + np.float32(self._mean), self._item_biases,
            (model.neighbor_lr * decay, model.neighbor_reg, model.offset_lr * decay, model.offset_reg),
        )  # fmt: skip
        return self._epoch(decay, targets)

    def arrays(self) -> Arrays:
        links, offsets = self._neighborhood.weights()
        return super().arrays() | {"neighbors": links, "neighbor_offsets": links.with_values(offsets)}


class _Queries(NamedTuple):
    factors: QueryVectors
    residuals: CSR


class _Scorer(Scorer[_Queries]):
    def __init__(self, model: Integrated, snapshot: Snapshot) -> None:
        self._snapshot, self._factors, self.width = snapshot, PooledScorer(model, snapshot), snapshot.n_items

    @cached_property
    def _neighborhood(self) -> Neighborhood:
        learned = self._snapshot.learned
        links, offsets = learned["neighbors"], learned["neighbor_offsets"]
        learned.ensure(links.size == offsets.size, "neighbor_offsets")
        return Neighborhood(links, offsets.data)

    def stored(self, indices: Ints) -> _Queries:
        return _Queries(
            self._factors.stored(indices),
            _residuals(self._snapshot.dataset.evidence.take(indices), self._snapshot.biases),
        )

    def fold_in(self, query: Query) -> _Queries:
        histories = query.histories
        residuals, ratings = _residuals(histories, self._snapshot.biases), rated(histories)
        targets = ratings.data - self._neighborhood.score_pairs(residuals, ratings.row_indices(), ratings.indices)
        return _Queries(self._factors.folded(histories, ratings.with_values(targets)), residuals)

    def part(self, queries: _Queries, span: slice) -> _Queries:
        return _Queries(self._factors.part(queries.factors, span), queries.residuals.part(span))

    def score_pairs(self, queries: _Queries, which: Ints, items: Ints) -> Floats:
        from_factors = self._factors.score_pairs(queries.factors, which, items)
        return from_factors + self._neighborhood.score_pairs(queries.residuals, which, items)

    def score_all(self, queries: _Queries, count: int) -> OutMatrix:
        return self._factors.score_all(queries.factors, count) + self._neighborhood.score_all(queries.residuals)

    def contributions(self, query: Query, item: int) -> Doubles:
        from_neighbors = self._neighborhood.contributions(_residuals(query.histories, self._snapshot.biases), item)
        return self._factors.pool_contributions(query.histories, item) + from_neighbors

    def user_rows(self, query: Query) -> Arrays:
        return dict(zip(self._factors.kept_as, self.fold_in(query).factors, strict=True))

    def vectors(self, side: Side) -> Matrix | None:
        return self._factors.vectors(side)
