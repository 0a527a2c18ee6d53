"""Koren's models in which a user's vector takes in the items that they touched."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from penchant.data.dataset import Dataset, rated
from penchant.data.statistics import Biases, shrunken
from penchant.linalg.csr import CSR, NO_VALUES
from penchant.linalg.dot_search import QueryVectors
from penchant.linalg.products import times_dense
from penchant.models.factors.biased import BiasedFactors, BiasedScorer, BiasedSGD
from penchant.models.factors.pooled import PooledHistory, by_length, curvature_bound, pool_weights
from penchant.models.factors.tables import random_table, require_room
from penchant.runtime.jit import Doubles, Floats, Ints, Matrix, OutMatrix
from penchant.runtime.pool import spans
from penchant.runtime.simd import padded
from penchant.scoring.query import Query
from penchant.scoring.scorer import Scorer
from penchant.store.learned import Array, Arrays, Declared
from penchant.store.snapshot import Snapshot
from penchant.training.change import Change
from penchant.training.loop import Trainer
from penchant.training.settings import setting
from penchant.training.tags import Tags


class PooledFactors(BiasedFactors):
    tags = Tags(goals=("rating",), uses_implicit=True)
    _ridges = ("ridge", "bias_ridge", "history_ridge")
    _has_user_factors: ClassVar[bool] = True

    history_lr: float = setting(
        float,
        "The learning rate of the history's factors; lr where that is given",
        follows="lr",
        above=0,
        is_learning_rate=True,
    )
    history_reg: float = setting(
        float,
        "The penalty on the history's factors, for each rating of each user who has the item",
        follows="reg",
        least=0,
    )
    history_ridge: float = setting(
        float,
        "The penalty on the history's factors, for each item; 0 where reg is given",
        follows="ridge",
        least=0,
        search=(1, 300),
    )

    def _usual(self, data: Dataset) -> dict[str, Any]:
        usual, unit = super()._usual(data), data.spread
        return usual | {
            "history_lr": usual["lr"],
            "history_reg": 0.0,
            "history_ridge": (70 if self._has_user_factors else 20) * unit,
        }

    def _pool_weights(self, evidence: CSR, biases: Biases) -> CSR:
        """The a_uj, from histories in which an item that was only touched has the value NaN."""
        return pool_weights(evidence)

    def _own_weights(self, ratings: CSR, biases: Biases) -> Floats:
        """What is left out of the pool for each rating's own prediction, if anything."""
        return NO_VALUES

    def arrays(self) -> Declared:
        axes = ("item", self.factors) if self._has_user_factors else (2, "item", self.factors)
        return {**super().arrays(), "history_factors": Array(*axes)}

    def trainer(self, data: Dataset, generator: np.random.Generator) -> Trainer:
        require_room(data, self.factors, tables=3)
        return PooledSGD(self, data, generator)

    def scorer(self, snapshot: Snapshot) -> Scorer[Any]:
        return PooledScorer(self, snapshot)


class SVDpp(PooledFactors):
    """SVD++: matrix factorization that also learns from which items a user touched.

        r̂_ui = b_ui + q_i·(p_u + |N(u)|^-½ Σ y_j)  over j in N(u)

    N(u) is the rated items, and with `fit(ratings, implicit=views)` those of that log as well.
    The penalties are MF's.

    Koren 2008, "Factorization Meets the Neighborhood".
    """

    name = "svdpp"

    def catch_up(self, change: Change) -> Arrays:
        table, before = change.carried("history_factors"), change.before
        former = before.dataset.evidence.take(change.maps["user"].sources[change.users])
        then = times_dense(pool_weights(former), padded(before.learned["history_factors"]))
        now = times_dense(pool_weights(change.data.evidence.take(change.users)), padded(table))
        return self._caught_up(change, (now - then)[:, : self.factors]) | {"history_factors": table}


class AsymmetricSVD(PooledFactors):
    """A user is nothing but their history, so visitors need no training and explanations are exact.

        r̂_ui = b_ui + q_i·(|R(u)|^-½ Σ (r_uj − b_uj) x_j + |N(u)|^-½ Σ y_j)

    The b_uj inside is `Baseline`'s, and stays fixed. N(u) is as for SVD++.

    Koren 2008, "Factorization Meets the Neighborhood".
    """

    name = "asymmetricsvd"
    _has_user_factors = False

    residual_unit: float = setting(
        float, "What residuals are divided by; their spread, or 1 where lr is given", above=0
    )
    leave_out: bool = setting(
        bool, "Whether training keeps a rating's own residual out of its prediction; the paper does not", default=True
    )

    def _usual(self, data: Dataset) -> dict[str, Any]:
        return super()._usual(data) | {"residual_unit": data.spread if self.lr is None else 1.0}

    def _pool_weights(self, evidence: CSR, biases: Biases) -> CSR:
        """The y_j come first in the table, and then the x_j."""
        return super()._pool_weights(evidence, biases).beside(self._residuals(rated(evidence), biases))

    def _own_weights(self, ratings: CSR, biases: Biases) -> Floats:
        return self._residuals(ratings, biases).data if self.leave_out else NO_VALUES

    def _residuals(self, ratings: CSR, biases: Biases) -> CSR:
        residuals = biases.centres.deviations(ratings)[0]
        return by_length(residuals.with_values(residuals.data / np.float32(self.residual_unit)), 0.5)

    def scorer(self, snapshot: Snapshot) -> Scorer[Any]:
        return _AsymmetricScorer(self, snapshot)


class PooledSGD(BiasedSGD):
    state = (*BiasedSGD.state, "_history")

    _model: PooledFactors

    def __init__(self, model: PooledFactors, data: Dataset, generator: np.random.Generator) -> None:
        super().__init__(model, data, generator)
        grid, weights = self._grid, model._pool_weights(data.evidence, data.biases)
        own_weights = model._own_weights(data.histories, data.biases)
        self._own_weights = grid.arranged(data.histories.with_values(own_weights)) if len(own_weights) else own_weights
        self._user_factors *= model._has_user_factors
        self._history = PooledHistory(
            weights,
            random_table(weights.width, model.factors, model.init_sd, generator),
            self._user_factors,
            model.history_lr / model.lr,
            model._has_user_factors,
            data.n_items if len(own_weights) else None,
            grid,
        )
        self._counts = data.user_counts[grid.row_members].astype(np.float32)

    def step(self, epoch: int) -> float:
        return self._epoch(self._model.lr_decay**epoch, self._grid.values)

    def _epoch(self, decay: float, targets: Floats) -> float:
        model, counts = self._model, self._counts
        loss = self._sweep(decay, targets, self._history, self._own_weights)
        lr, history_lr = model.lr * decay, model.history_lr * decay
        self._history.write_back(
            user_keep=(1 - lr * (model.reg + model.ridge * self._user_shares)) ** counts,
            stiffness=lr * counts * curvature_bound(self._item_factors, 1 / self._item_shares),
            keep=np.float32(1 - history_lr * model.history_reg) ** counts,
            pull=history_lr * model.history_ridge,
        )
        return loss

    def _user_vectors(self, places: Ints, size: int) -> OutMatrix:
        vectors = super()._user_vectors(places, size)
        for span in spans(len(places), 1 << 14):  # At once, it would take another whole table.
            vectors[span] += self._history.pooled[places[span], :size]
        return vectors

    def arrays(self) -> Arrays:
        table = self._history.table()[:, : self._model.factors]
        halves = np.stack(np.split(table, 2)) if not self._model._has_user_factors else table
        return super().arrays() | {"history_factors": halves}


class PooledScorer(BiasedScorer):
    """A visitor's pool comes from their history, and p_u and b_u by least squares on what it leaves."""

    _model: PooledFactors

    @cached_property
    def _table(self) -> Matrix:
        table = self._snapshot.learned["history_factors"]
        return padded(table if table.ndim == 2 else table.reshape(2 * self.width, -1))

    def fold_in(self, query: Query) -> QueryVectors:
        return self.folded(query.histories, rated(query.histories))

    def folded(self, evidence: CSR, targets: CSR) -> QueryVectors:
        """`targets` are the ratings, less whatever else of the model explains them."""
        weights = self._model._pool_weights(evidence, self._snapshot.biases)
        pooled = times_dense(weights, self._table)[:, : self._model.factors].copy()
        owners, items = targets.row_indices(), targets.indices
        from_pool = (
            self.score_pairs(QueryVectors(pooled, np.zeros(len(pooled), np.float32)), owners, items)
            - self.biases[items]
        )
        return self._completed(pooled, targets.with_values(targets.data - from_pool), targets)

    def _completed(self, pooled: Matrix, unexplained: CSR, ratings: CSR) -> QueryVectors:
        own = self._fitted_to(unexplained)
        return QueryVectors(pooled + own.vectors, own.offsets)

    def pool_contributions(self, evidence: CSR, item: int) -> Doubles:
        weights = self._model._pool_weights(evidence, self._snapshot.biases)
        terms = weights.data * (
            self._table[weights.indices, : self._model.factors] @ self.item_factors[item].astype(float)
        )
        return evidence.gathered(weights.indices % np.int32(self.width), terms)


class _AsymmetricScorer(PooledScorer):
    def _completed(self, pooled: Matrix, unexplained: CSR, ratings: CSR) -> QueryVectors:
        model, items = self._model, ratings.indices
        errors = unexplained.data - self.biases[items]
        if len(own_weights := model._own_weights(ratings, self._snapshot.biases)):
            errors += own_weights * (self._table[self.width + items, : model.factors] * self.item_factors[items]).sum(
                axis=1
            )
        counts = ratings.lengths() * (1 + model.bias_reg)
        return QueryVectors(pooled, shrunken(ratings.with_values(errors).row_sums(), counts, model.bias_ridge))

    def contributions(self, query: Query, item: int) -> Doubles:
        return self.pool_contributions(query.histories, item)
