"""Matrix factorization of ratings, by stochastic gradient descent or alternating least squares."""

from functools import partial
from typing import Any, Literal

import numpy as np

from penchant.data.dataset import Dataset
from penchant.data.ids import SIDES
from penchant.linalg.equations import Equations
from penchant.linalg.least_squares import LeastSquares, Terms
from penchant.models.factors.biased import BiasedFactors, BiasedScorer, BiasedSGD, named
from penchant.models.factors.tables import random_table, require_room
from penchant.runtime.jit import Doubles, Matrix, OutMatrix
from penchant.runtime.simd import padded_zeros
from penchant.scoring.query import Query
from penchant.store.learned import Arrays
from penchant.store.snapshot import Snapshot
from penchant.training.change import Change
from penchant.training.loop import Stopping, Trainer
from penchant.training.settings import setting
from penchant.training.tags import Tags

_ALS_STEPS = 4
_FEWEST_PER_ROW, _MOST_PER_ITEM = 20, 10_000
_ENOUGH_FOR_A_RULE = 50_000  # ratings. On fewer, the best number of epochs varies fivefold, and is cheap to find.


class MF(BiasedFactors):
    """Matrix factorization of ratings, which Koren and Surprise call SVD.

        r̂_ui = μ + b_u + b_i + q_i·p_u
        minimise  Σ [(r_ui − r̂_ui)² + reg (|p_u|² + |q_i|²) + bias_reg (b_u² + b_i²)]  over the ratings
                  + ridge (|P|² + |Q|²) + bias_ridge (|b_users|² + |b_items|²)

    `reg` counts once for each rating. `ridge` counts once for each user and item, so it holds back
    those with few ratings; it is 0 where `reg` is given without it.

    Koren, Bell and Volinsky 2009, "Matrix Factorization Techniques for Recommender Systems".
    """

    name = "mf"
    tags = Tags(goals=("rating",), on_cluster={"solver": "als"})

    solver: Literal["sgd", "als"] = setting(
        str, "How to train; by default SGD, and on a cluster ALS", choices=("sgd", "als")
    )
    biases: bool = setting(
        bool, "Whether μ and the biases are used; without them, the prediction is q_i·p_u alone", default=True
    )

    def _usual(self, data: Dataset) -> dict[str, Any]:
        # SGD is also held back by its small start and by stopping early; ALS is not.
        usual = super()._usual(data)
        if self.solver == "als":
            return usual | {"ridge": 6 * data.spread}
        if _takes_long_steps(data):
            usual |= {"lr": 3.3 * usual["lr"], "lr_decay": 1 - 0.1 / data.slowness**0.5}
        return usual | {"solver": "sgd"}

    def stopping(self, data: Dataset) -> Stopping:
        if self.solver == "als":
            return Stopping(usual=10, fewest=3, most=30, patience=2, least_gain=1e-4)
        stopping, assumed = super().stopping(data), ("lr", "lr_decay", "reg", "ridge", "init_sd", "bias_lr")
        if data.size < _ENOUGH_FOR_A_RULE or not self.biases:
            return stopping
        epochs = 20 * data.slowness**0.5 if _takes_long_steps(data) else 36
        return stopping._replace(usual=round(epochs), trusted_unless=assumed)

    @property
    def _has_biases(self) -> bool:
        return self.biases

    @property
    def _converged_ridge(self) -> float:
        return self.ridge if self.solver == "als" else super()._converged_ridge

    def trainer(self, data: Dataset, generator: np.random.Generator) -> Trainer:
        require_room(data, self.factors)
        return BiasedSGD(self, data, generator) if self.solver == "sgd" else _ALS(self, data, generator)

    def inactive_params(self) -> set[str]:
        return {"lr"} if self.solver == "als" else set()

    def catch_up(self, change: Change) -> Arrays:
        return self._caught_up(change)

    def scorer(self, snapshot: Snapshot) -> BiasedScorer:
        return _Scorer(self, snapshot)


def _takes_long_steps(data: Dataset) -> bool:
    """Long steps that soon shrink need half the epochs. They leave noise in items that have very many ratings, and
    overfit rows that have very few.
    """
    fewest = max(_ENOUGH_FOR_A_RULE, _FEWEST_PER_ROW * (data.n_users * data.n_items) ** 0.5)
    return bool(fewest <= data.size <= _MOST_PER_ITEM * data.n_items)


class _ALS(Trainer):
    """Each table holds a side's factors and then its bias."""

    state = ("_users", "_items")

    def __init__(self, model: MF, data: Dataset, generator: np.random.Generator) -> None:
        self._model, self._mean = model, data.mean if model.biases else 0.0
        self._by_user, self._by_item = (data.equations(side, lambda rows, _: Terms.of(rows)) for side in SIDES)
        self._size = data.size
        self._users = padded_zeros(data.n_users, model.factors + 1)
        self._items = random_table(data.n_items, model.factors, model.init_sd, generator, spare=1)

    def step(self, epoch: int) -> float:
        _improve(self._against(self._items, self._by_item), self._by_user, self._users, _ALS_STEPS)
        problem = self._against(self._users, self._by_user)
        loss = _improve(problem, self._by_item, self._items, _ALS_STEPS)
        return (loss + problem.penalty(self._by_user.scales, self._users)) / self._size

    def _against(self, table: Matrix, its_rows: Equations) -> LeastSquares:
        counts = its_rows.scales[:, 1].astype(np.int64)
        return self._model._against(table, table[:, self._model.factors], self._mean, counts)

    def arrays(self) -> Arrays:
        users, items, size = self._users, self._items, self._model.factors
        return named(self._mean, users[:, :size], items[:, :size], users[:, size], items[:, size])

    def finish(self) -> Arrays:
        # With users at their exact optimum, a score is a sum over the history.
        _improve(self._against(self._items, self._by_item), self._by_user, self._users, None)
        return self.arrays()


def _improve(problem: LeastSquares, equations: Equations, table: OutMatrix, steps: int | None) -> float:
    return sum(equations.sweep(partial(problem.improve, steps=steps), table))


class _Scorer(BiasedScorer):
    _model: MF

    def contributions(self, query: Query, item: int) -> Doubles | None:
        # SGD leaves a stored user's vector near the least-squares one, not on it.
        exact = self._model.solver == "als" or query.users[0] < 0
        return self._problem.contributions(Terms.of(query.histories), self._problem.fixed[item]) if exact else None
