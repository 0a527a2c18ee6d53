"""Matrix factorization of ratings, by stochastic gradient descent or alternating least squares."""

from functools import cached_property
from typing import Any, Literal

import numpy as np

from penchant.compute.dot_search import Probes
from penchant.compute.grid import Grid
from penchant.compute.jit import Doubles, Floats, Ints, Longs, Matrix, OutFloats, OutMatrix, Single, kernel
from penchant.compute.lanes import LANES, fma, load, padded_zeros, splat, store, total
from penchant.compute.least_squares import LeastSquares, Terms
from penchant.compute.rows import Rows
from penchant.core.arrays import Named
from penchant.core.dot_scorer import DotScorer
from penchant.core.iterative import IterativeModel
from penchant.core.settings import setting
from penchant.core.state import State
from penchant.core.training import Stopping, Trainer
from penchant.core.training_set import TrainingSet
from penchant.models.factors.tables import factors_setting, random_table, require_room, shares_of

_ALS_STEPS = 4


class MF(IterativeModel):
    """Matrix factorization of ratings, which Koren and Surprise call SVD.

        r̂_ui = μ + b_u + b_i + q_i·p_u
        minimise  Σ [(r_ui − r̂_ui)² + reg (|p_u|² + |q_i|²) + bias_reg (b_u² + b_i²)]  over the ratings
                  + ridge (|P|² + |Q|²) + bias_ridge (|b_users|² + |b_items|²)

    `reg` counts once for each rating. `ridge` counts once for each user and item, so it holds back
    those with few ratings; it is 0 where `reg` is given without it.

    Koren, Bell and Volinsky 2009, "Matrix Factorization Techniques for Recommender Systems".
    """

    name = "mf"
    goals = ("rating",)

    factors: int = factors_setting()
    solver: Literal["sgd", "als"] = setting(str, "How to minimise", default="sgd", choices=("sgd", "als"))
    lr: float = setting(float, "SGD's learning rate", above=0, search=(0.002, 0.05))
    lr_decay: float = setting(
        float, "Multiplies both learning rates after each epoch; 1 where lr is given", above=0, most=1
    )
    reg: float = setting(float, "The penalty on factors, for each rating", least=0, search=(0.005, 0.3))
    ridge: float = setting(float, "The penalty on factors, for each user and item", least=0, search=(0.1, 50))
    biases: bool = setting(bool, "Without them (and μ), the prediction is q_i·p_u alone", default=True)
    bias_lr: float = setting(float, "The learning rate of biases; lr where that is given", above=0)
    bias_reg: float = setting(float, "The penalty on biases, for each rating; reg where that is given", least=0)
    bias_ridge: float = setting(float, "The penalty on biases, for each user and item", least=0)
    init_sd: float = setting(float, "The standard deviation of the factors at the start", above=0)

    def _defaults(self, data: TrainingSet) -> dict[str, Any]:
        unit = data.spread  # Ratings ten times as large give the same model, ten times as large.
        defaults = {
            "factors": 128 if data.histories.size > 300_000 and min(data.histories.shape) > 500 else 64,
            "lr": 0.01 / unit,
            "lr_decay": 0.99,
            "reg": 0.03 * unit,
            "ridge": (3 if self.solver == "sgd" else 6) * unit,
            "bias_lr": 0.01,
            "bias_reg": 0.0,
            "bias_ridge": 4.0,
            "init_sd": 0.02 * unit**0.5,
        }
        if self.lr is not None:
            defaults |= {"bias_lr": self.lr, "lr_decay": 1.0}
        if self.reg is not None:
            defaults |= {"bias_reg": self.reg, "ridge": 0.0, "bias_ridge": 0.0}
        return defaults

    def _stopping(self) -> Stopping:
        if self.solver == "als":
            return Stopping(usual=10, fewest=3, most=30, patience=2, least_gain=1e-4)
        # Patience carries SGD over the lull between learning the biases and the first factors.
        return Stopping(usual=60, fewest=5, most=200, patience=10, least_gain=1e-4)

    def _against(self, factors: Matrix, biases: Floats, mean: float, counts: Longs) -> LeastSquares:
        """The problem for one side's factors and, in the column after them, its bias."""
        size = self.factors
        fixed = padded_zeros(len(factors), size + 1)
        fixed[:, :size], fixed[:, size] = factors[:, :size], self.biases
        spread = np.einsum("i,ij,ij->j", (counts / max(counts.sum(), 1)).astype(np.float32), fixed, fixed)[: size + 1]
        ridge, per_rating = (
            np.append(np.full(size, on_factors), on_bias)
            for on_factors, on_bias in ((self.ridge, self.bias_ridge), (self.reg, self.bias_reg))
        )
        return LeastSquares(fixed, ridge, per_rating, spread, np.float32(mean) + biases)

    def _trainer(self, data: TrainingSet, generator: np.random.Generator) -> Trainer:
        require_room(data, self.factors)
        return (_SGD if self.solver == "sgd" else _ALS)(self, data, generator)

    def _scorer(self, state: State) -> DotScorer:
        return _Scorer(self, state)


def _named(mean: float, user_factors: Matrix, item_factors: Matrix, user_biases: Floats, item_biases: Floats) -> Named:
    return {
        "mean": np.array([mean], np.float32),
        "user_factors": user_factors,
        "item_factors": item_factors,
        "user_biases": user_biases,
        "item_biases": item_biases,
    }


class _SGD(Trainer):
    def __init__(self, model: MF, data: TrainingSet, generator: np.random.Generator) -> None:
        self._model, self._mean = model, data.mean if model.biases else 0.0
        self._grid = grid = Grid(data.histories, generator)
        self._user_factors = random_table(data.n_users, model.factors, model.init_sd, generator)
        self._item_factors = random_table(data.n_items, model.factors, model.init_sd, generator)
        self._user_biases, self._item_biases = np.zeros(data.n_users, np.float32), np.zeros(data.n_items, np.float32)
        self._user_shares = shares_of(data.histories.lengths(), grid.row_places)
        self._item_shares = shares_of(data.histories.column_counts(), grid.column_places)

    def step(self, epoch: int) -> float:
        model, grid, decay = self._model, self._grid, self._model.lr_decay**epoch

        def work(blocks: Longs, losses: OutFloats) -> None:
            _descend(
                blocks, grid.starts, grid.rows, grid.columns, grid.values, self._mean,
                self._user_factors, self._item_factors, self._user_biases, self._item_biases,
                self._user_shares, self._item_shares,
                model.lr * decay, model.reg, model.ridge,
                model.bias_lr * decay * model.biases, model.bias_reg, model.bias_ridge, losses,
            )  # fmt: skip

        return grid.sweep(work) / len(grid.values)

    def arrays(self) -> Named:
        users, items, size = self._grid.row_places, self._grid.column_places, self._model.factors
        factors = self._user_factors[users, :size], self._item_factors[items, :size]
        return _named(self._mean, *factors, self._user_biases[users], self._item_biases[items])


@kernel
def _descend(
    blocks: Longs, starts: Longs, users: Ints, items: Ints, ratings: Floats, mean: Single,
    user_factors: OutMatrix, item_factors: OutMatrix, user_biases: OutFloats, item_biases: OutFloats,
    user_shares: Floats, item_shares: Floats,
    lr: Single, reg: Single, ridge: Single, bias_lr: Single, bias_reg: Single, bias_ridge: Single, losses: OutFloats,
) -> None:  # fmt: skip
    width, one = user_factors.shape[1], np.float32(1)
    keep, pull = one - lr * reg, lr * ridge
    bias_keep, bias_pull = one - bias_lr * bias_reg, bias_lr * bias_ridge
    for block in blocks:
        loss = 0.0
        for entry in range(np.uint64(starts[block]), np.uint64(starts[block + 1])):
            user, item = np.uint32(users[entry]), np.uint32(items[entry])
            product = splat(0)
            for f in range(0, width, LANES):
                product = fma(load(user_factors, user, f), load(item_factors, item, f), product)
            error = ratings[entry] - mean - user_biases[user] - item_biases[item] - total(product)
            loss += error * error
            user_share, item_share = user_shares[user], item_shares[item]
            user_biases[user] = fma(user_biases[user], fma(-bias_pull, user_share, bias_keep), bias_lr * error)
            item_biases[item] = fma(item_biases[item], fma(-bias_pull, item_share, bias_keep), bias_lr * error)
            step = splat(lr * error)
            user_keep, item_keep = splat(fma(-pull, user_share, keep)), splat(fma(-pull, item_share, keep))
            for f in range(0, width, LANES):
                p, q = load(user_factors, user, f), load(item_factors, item, f)
                store(user_factors, user, f, fma(step, q, user_keep * p))
                store(item_factors, item, f, fma(step, p, item_keep * q))
        losses[block] = loss


class _ALS(Trainer):
    """Each table holds a side's factors and then its bias."""

    def __init__(self, model: MF, data: TrainingSet, generator: np.random.Generator) -> None:
        self._model, self._mean = model, data.mean if model.biases else 0.0
        self._by_user, self._by_item = Terms.of(data.histories), Terms.of(data.histories.transposed())
        self._users = padded_zeros(data.n_users, model.factors + 1)
        self._items = random_table(data.n_items, model.factors, model.init_sd, generator, spare=1)

    def step(self, epoch: int) -> float:
        self._against(self._items, self._by_item).improve_all(self._by_user, self._users, _ALS_STEPS)
        problem = self._against(self._users, self._by_user)
        loss = problem.improve_all(self._by_item, self._items, _ALS_STEPS)
        return (loss + problem.penalty(self._by_user, self._users)) / self._by_user.rows.size

    def _against(self, table: Matrix, its_terms: Terms) -> LeastSquares:
        return self._model._against(table, table[:, self._model.factors], self._mean, its_terms.rows.lengths())

    def arrays(self) -> Named:
        users, items, size = self._users, self._items, self._model.factors
        return _named(self._mean, users[:, :size], items[:, :size], users[:, size], items[:, size])

    def finish(self) -> Named:
        # With users at their exact optimum, a score is a sum over the history.
        self._against(self._items, self._by_item).improve_all(self._by_user, self._users)
        return self.arrays()


class _Scorer(DotScorer):
    def __init__(self, model: MF, state: State) -> None:
        super().__init__(
            state.learned("user_factors", state.n_users, model.factors),
            state.learned("item_factors", state.n_items, model.factors),
            state.learned("user_biases", state.n_users),
            state.learned("mean", 1) + state.learned("item_biases", state.n_items),
        )
        self._model, self._state = model, state

    @cached_property
    def _problem(self) -> LeastSquares:
        return self._model._against(self.members, self.biases, 0.0, self._state.histories.column_counts())

    def visitors(self, histories: Rows, users: Ints) -> Probes:
        solutions, size = self._problem.solve(Terms.of(histories)), self._model.factors
        return Probes(solutions[:, :size].copy(), solutions[:, size].copy())

    def shares(self, history: Rows, user: int, item: int) -> Doubles | None:
        # SGD leaves a stored user's vector near the least-squares one, not on it.
        exact = self._model.solver == "als" or user < 0
        return self._problem.shares(Terms.of(history), self._problem.fixed[item]) if exact else None
