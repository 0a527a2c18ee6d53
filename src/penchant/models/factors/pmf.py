"""Probabilistic matrix factorization, plain and constrained."""

from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from penchant.data.dataset import Dataset
from penchant.linalg.csr import CSR, NO_VALUES
from penchant.linalg.dot_search import QueryVectors
from penchant.linalg.least_squares import LeastSquares, Terms
from penchant.linalg.products import times_dense
from penchant.linalg.topk import TopK, top_k_of_rows
from penchant.model.iterative import IterativeModel
from penchant.models.factors.grid import Grid
from penchant.models.factors.pooled import NO_TABLE, PooledHistory, by_length, curvature_bound
from penchant.models.factors.tables import factor_arrays, factors_setting, random_table, require_room, shares_of
from penchant.runtime.jit import Flags, Floats, Ints, Longs, Matrix, OutFloats, OutMatrix, Single, kernel
from penchant.runtime.logistic import logistic
from penchant.runtime.simd import LANES, fma, load, padded, padded_zeros, splat, store, total
from penchant.scoring.dot import DotScorer
from penchant.scoring.query import Query
from penchant.scoring.scorer import Ranker
from penchant.store.learned import Array, Arrays, Declared
from penchant.store.snapshot import Snapshot
from penchant.training.loop import Trainer
from penchant.training.search import Search
from penchant.training.settings import setting
from penchant.training.tags import Tags

_MEAN, _PENALTY = range(2)
_NEWTON_STEPS = 8


class _Probabilistic(IterativeModel):
    tags = Tags(goals=("rating",))

    factors: int = factors_setting()
    link: Literal["logistic", "identity"] = setting(
        str,
        "The function g, which maps a dot product to the ratings' range",
        default="logistic",
        choices=("logistic", "identity"),
    )
    lr: float = setting(float, "SGD's learning rate", above=0, is_learning_rate=True, search=(0.02, 1))
    lr_decay: float = setting(
        float, "What the learning rate is multiplied by after each epoch; 1 where lr is given", above=0, most=1
    )
    reg: float = setting(
        float, "λ, the noise variance over the prior's, for each user and item", least=0, search=(0.05, 5)
    )
    user_reg: float = setting(float, "The penalty λ_U on users' vectors; by default reg", follows="reg", least=0)
    item_reg: float = setting(float, "The penalty λ_V on items' vectors; by default reg", follows="reg", least=0)
    centred: bool = setting(bool, "Whether the priors start out predicting the mean rating; not where reg is given")
    init_sd: float = setting(float, "The standard deviation of the factors at the start", above=0)

    def defaults(self, data: Dataset) -> dict[str, Any]:
        # MF's defaults, carried through the link.
        slope = self._typical_slope
        unit = data.spread / (data.scale.high - data.scale.low) / slope
        # The penalty is a threshold on singular values, so on little data it must stay below the largest.
        strength = min(12, data.histories.size**0.5 / 8)
        return {
            "factors": 64,
            "lr": 0.01 / unit / slope**2,
            "lr_decay": 1 - 0.01 / data.slowness if self.lr is None else 1.0,
            **dict.fromkeys(
                ("reg", "user_reg", "item_reg"), strength * unit * slope**2 if self.reg is None else self.reg
            ),
            "centred": self.reg is None,
            "init_sd": 0.03 * unit**0.5,
        }

    def search(self, data: Dataset) -> Search | None:
        return Search(
            ("reg", *(name for name, one in self.settings.items() if one.follows == "reg")), step=1.5, most_steps=4
        )

    @property
    def _typical_slope(self) -> float:
        return 0.21 if self.link == "logistic" else 1.0

    def _linked(self, products: NDArray[Any]) -> NDArray[np.float64]:
        wide = products.astype(np.float64)
        return 0.5 + 0.5 * np.tanh(wide / 2) if self.link == "logistic" else wide

    def arrays(self) -> Declared:
        return factor_arrays(self.factors) | dict.fromkeys(("prior_of_users", "prior_of_items"), Array(2, self.factors))

    def scorer(self, snapshot: Snapshot) -> DotScorer:
        return _Scorer(self, snapshot)


class PMF(_Probabilistic):
    """Probabilistic matrix factorization: Gaussian noise and Gaussian priors, and no biases.

        minimise  ½ Σ (t_ui − g(U_u·V_i))² + ½ λ_U |U − m_U|² + ½ λ_V |V − m_V|²

    t is the rating mapped to [0, 1]. The priors' means m are zero, as in the paper, or if `centred`
    such that m_U·m_V gives the mean rating, which serves rare users and items far better. An
    adaptive prior learns the means, the variances and the noise after each epoch. It counts each
    vector's posterior variance in, without which the variances would shrink to nothing.

    Salakhutdinov and Mnih 2007, "Probabilistic Matrix Factorization".
    """

    name = "pmf"

    prior: Literal["fixed", "adaptive"] = setting(
        str, "Whether the priors are learned", default="fixed", choices=("fixed", "adaptive")
    )
    covariance: Literal["spherical", "diagonal"] = setting(
        str,
        "Whether an adaptive prior has one variance, or one for each factor",
        default="diagonal",
        choices=("spherical", "diagonal"),
    )

    def trainer(self, data: Dataset, generator: np.random.Generator) -> Trainer:
        require_room(data, self.factors)
        return _AdaptiveSGD(self, data, generator) if self.prior == "adaptive" else _SGD(self, data, generator)


class ConstrainedPMF(_Probabilistic):
    """PMF in which users who rated the same items have similar priors, which helps those with few ratings.

        U_u = Y_u + Σ W_j / (n + shrink)  over the n items that u rated,  with the penalty ½ λ_W |W|²

    The paper has the plain mean. W is then scaled for long histories, and a mean of few is mostly noise.

    Salakhutdinov and Mnih 2007, "Probabilistic Matrix Factorization".
    """

    name = "constrainedpmf"

    history_reg: float = setting(
        float,
        "The penalty λ_W on the history's vectors; reg where that is given",
        follows="reg",
        least=0,
        search=(0.001, 1),
    )
    history_lr: float = setting(
        float, "The learning rate of W; lr where that is given", follows="lr", above=0, is_learning_rate=True
    )
    shrink: float = setting(
        float, "What is added to n, so that short histories count less; 0 where reg is given", least=0
    )

    def defaults(self, data: Dataset) -> dict[str, Any]:
        defaults, per_user = super().defaults(data), data.histories.size / data.n_users
        # A mean over n items moves n times less than the items do.
        defaults["history_lr"] = self.lr or defaults["lr"] * per_user / 6
        defaults["shrink"] = max(per_user / 10, 5.0) if self.reg is None else 0.0
        return defaults | {"history_reg": defaults["reg"] * (3 / per_user if self.reg is None else 1)}

    def arrays(self) -> Declared:
        return {**super().arrays(), "history_factors": Array("item", self.factors)}

    def trainer(self, data: Dataset, generator: np.random.Generator) -> Trainer:
        require_room(data, self.factors, tables=3)
        return _ConstrainedSGD(self, data, generator)

    def _pool_weights(self, histories: CSR) -> CSR:
        return by_length(histories.with_values(np.ones(histories.size)), 1, fewer=-self.shrink)


class _SGD(Trainer):
    """Tables are in the grid's numbering, and hold each vector less its prior's mean."""

    state: ClassVar[tuple[str, ...]] = ("_grid", "_users", "_items", "_user_prior", "_item_prior")

    def __init__(self, model: _Probabilistic, data: Dataset, generator: np.random.Generator) -> None:
        self._model, ratings, (low, high) = model, data.histories, (data.scale.low, data.scale.high)
        self._grid = grid = Grid(ratings.with_values((ratings.data - low) / (high - low)), generator)
        self._users = random_table(data.n_users, model.factors, model.init_sd, generator)
        self._items = random_table(data.n_items, model.factors, model.init_sd, generator)
        self._user_shares = shares_of(ratings.lengths(), grid.row_places)
        self._item_shares = shares_of(ratings.column_counts(), grid.column_places)
        self._user_prior, self._item_prior = padded_zeros(2, model.factors), padded_zeros(2, model.factors)
        self._user_prior[_PENALTY], self._item_prior[_PENALTY] = model.user_reg, model.item_reg
        if model.centred:
            mean = np.clip((data.mean - low) / (high - low), 0.01, 0.99)
            product = np.log(mean / (1 - mean)) if model.link == "logistic" else mean
            # With the means on different axes, each side can also lift or lower all of its ratings.
            reach = 1.5 * (data.spread / (high - low) / model._typical_slope) ** 0.5 if model.factors > 1 else 0
            self._user_prior[_MEAN, 0] = max(reach, abs(product) ** 0.5)
            self._item_prior[_MEAN, 0] = product / max(self._user_prior[_MEAN, 0], 1e-6)
            self._item_prior[_MEAN, 1] = reach

    def step(self, epoch: int) -> float:
        return self._sweep(self._model.lr * self._model.lr_decay**epoch)

    def _sweep(self, lr: float, pooled: Matrix = NO_TABLE, gains: Floats = NO_VALUES) -> float:
        grid = self._grid

        def work(blocks: Longs, losses: OutFloats) -> None:
            _descend(
                blocks, grid.starts, grid.rows, grid.columns, grid.values, self._users, self._items,
                self._user_shares, self._item_shares, self._user_prior, self._item_prior, pooled, gains,
                lr, self._model.link == "logistic", losses,
            )  # fmt: skip

        return grid.sweep(work) / len(grid.values)

    def _user_vectors(self) -> Matrix:
        return self._users + self._user_prior[_MEAN]

    def arrays(self) -> Arrays:
        size = self._model.factors
        return {
            "user_factors": self._user_vectors()[self._grid.row_places, :size],
            "item_factors": (self._items + self._item_prior[_MEAN])[self._grid.column_places, :size],
            "prior_of_users": self._user_prior[:, :size],
            "prior_of_items": self._item_prior[:, :size],
        }


class _AdaptiveSGD(_SGD):
    _model: PMF

    def step(self, epoch: int) -> float:
        model, loss = self._model, super().step(epoch)
        size, slope = model.factors, model._typical_slope**2
        sides = (self._users, self._user_prior, self._user_shares), (self._items, self._item_prior, self._item_shares)
        squares = [
            (1 / shares) @ np.square(table + prior[_MEAN]) / (1 / shares).sum() for table, prior, shares in sides
        ]
        # For each factor, the share of users or items for whom the ratings decide it, rather than the prior.
        settled = [
            (
                1 - prior[_PENALTY, :size] / (prior[_PENALTY, :size] + np.outer(slope / shares, theirs[:size]) + 1e-12)
            ).mean(axis=0)
            for (_, prior, shares), theirs in zip(sides, squares[::-1], strict=True)
        ]
        fitted = sum(len(table) * share.sum() for (table, _, _), share in zip(sides, settled, strict=True))
        noise = loss / max(1 - fitted / len(self._grid.values), 0.5)  # Training error flatters the noise.
        for (table, prior, _), share in zip(sides, settled, strict=True):
            shift = table.mean(axis=0)
            table -= shift
            prior[_MEAN] += shift
            posterior = noise * (1 - share) / (prior[_PENALTY, :size] + 1e-12)
            variances = np.square(table[:, :size]).mean(axis=0) + posterior + 1e-12
            variances = variances.mean() if model.covariance == "spherical" else variances
            prior[_PENALTY, :size] = np.minimum(noise / variances, 0.5 / model.lr)  # More would overshoot.
        return loss


class _ConstrainedSGD(_SGD):
    state = (*_SGD.state, "_history")

    _model: ConstrainedPMF

    def __init__(self, model: ConstrainedPMF, data: Dataset, generator: np.random.Generator) -> None:
        super().__init__(model, data, generator)
        weights = model._pool_weights(data.histories).renumbered(self._grid.row_places, self._grid.column_places)
        start = random_table(data.n_items, model.factors, model.init_sd, generator)
        self._history = PooledHistory(weights, start, self._users, model.history_lr / model.lr, True, None)
        self._counts = weights.lengths().astype(np.float32)

    def step(self, epoch: int) -> float:
        model, decay, counts = self._model, self._model.lr_decay**epoch, self._counts
        lr = model.lr * decay
        loss = self._sweep(lr, self._history.pooled, self._history.gains)
        curvature = curvature_bound(self._items + self._item_prior[_MEAN], 1 / self._item_shares)
        self._history.write_back(
            user_keep=(1 - lr * model.user_reg * self._user_shares) ** counts,
            stiffness=lr * counts * curvature * model._typical_slope**2,
            keep=np.ones_like(counts),
            pull=model.history_lr * decay * model.history_reg,
        )
        return loss

    def _user_vectors(self) -> Matrix:
        return super()._user_vectors() + self._history.pooled

    def arrays(self) -> Arrays:
        table = self._history.table()[self._grid.column_places, : self._model.factors]
        return super().arrays() | {"history_factors": table}


@kernel
def _descend(
    blocks: Longs, indptr: Longs, users: Ints, items: Ints, targets: Floats,
    user_table: OutMatrix, item_table: OutMatrix,
    user_shares: Floats, item_shares: Floats, user_prior: Matrix, item_prior: Matrix, pooled: Matrix, gains: Floats,
    lr: Single, squashed: bool, losses: OutFloats,
) -> None:  # fmt: skip
    width, one = user_table.shape[1], np.float32(1)
    for block in blocks:
        loss = 0.0
        for entry in range(np.uint64(indptr[block]), np.uint64(indptr[block + 1])):
            user, item = np.uint32(users[entry]), np.uint32(items[entry])
            product = splat(0)
            for f in range(0, width, LANES):
                u = (
                    load(user_table, user, f)
                    + load(user_prior, _MEAN, f)
                    + (load(pooled, user, f) if len(pooled) else splat(0))
                )
                product = fma(u, load(item_table, item, f) + load(item_prior, _MEAN, f), product)
            predicted, slope = total(product), one
            if squashed:
                predicted = logistic(predicted)
                slope = predicted * (one - predicted)
            error = targets[entry] - predicted
            loss += error * error
            step = splat(lr * error * slope)
            user_step = step * splat(gains[user]) if len(gains) else step
            user_pull, item_pull = splat(-lr * user_shares[user]), splat(-lr * item_shares[item])
            for f in range(0, width, LANES):
                own_u, own_v = load(user_table, user, f), load(item_table, item, f)
                u = own_u + load(user_prior, _MEAN, f) + (load(pooled, user, f) if len(pooled) else splat(0))
                v = own_v + load(item_prior, _MEAN, f)
                store(
                    user_table, user, f, fma(user_step, v, fma(user_pull * load(user_prior, _PENALTY, f), own_u, own_u))
                )
                store(item_table, item, f, fma(step, u, fma(item_pull * load(item_prior, _PENALTY, f), own_v, own_v)))
        losses[block] = loss


class _Scorer(DotScorer):
    """The link rises, so items are found by their dot products."""

    kept_as = ("user_factors",)

    def __init__(self, model: _Probabilistic, snapshot: Snapshot) -> None:
        super().__init__(
            snapshot.learned["user_factors"],
            snapshot.learned["item_factors"],
        )
        self._model, self._snapshot, self._low, self._range = (
            model,
            snapshot,
            snapshot.scale.low,
            snapshot.scale.high - snapshot.scale.low,
        )

    def _ratings(self, products: NDArray[np.float32]) -> NDArray[np.float32]:
        return (self._low + self._range * self._model._linked(products)).astype(np.float32)

    def score_pairs(self, queries: QueryVectors, which: Ints, items: Ints) -> Floats:
        return self._ratings(super().score_pairs(queries, which, items))

    def score_all(self, queries: QueryVectors, count: int) -> OutMatrix:
        return self._ratings(super().score_all(queries, count))

    def top_k(self, queries: QueryVectors, n: int, exclude: CSR, allowed: Flags | None) -> TopK:
        found = super().top_k(queries, n, exclude, allowed).rows(self.width)
        return top_k_of_rows(found.with_values(self._ratings(found.data)), n)  # Rounding can make new ties.

    top_k_for = Ranker.top_k_for

    @cached_property
    def _problem(self) -> tuple[LeastSquares, Floats, Matrix]:
        snapshot = self._snapshot
        mean, penalty = snapshot.learned["prior_of_users"]
        constrained = isinstance(self._model, ConstrainedPMF)
        table = padded(snapshot.learned["history_factors"]) if constrained else NO_TABLE
        return (
            LeastSquares(padded(self.item_factors), penalty, 0 * penalty, np.square(self.item_factors).mean(axis=0)),
            mean,
            table,
        )

    def fold_in(self, query: Query) -> QueryVectors:
        """Newton's method with the link's steepest slope for the curvature, which cannot overshoot."""
        histories = query.histories
        (problem, mean, table), model = self._problem, self._model
        centre = np.tile(mean, (len(histories), 1))
        if isinstance(model, ConstrainedPMF):
            centre += times_dense(model._pool_weights(histories), table)[:, : model.factors]
        owners, zeros, squashed = histories.row_indices(), np.zeros(len(centre), np.float32), model.link == "logistic"
        targets, weight = (histories.data - self._low) / self._range, 1 / 16 if squashed else 1.0
        vectors, at_centre = centre, super().score_pairs(QueryVectors(centre, zeros), owners, histories.indices)
        for _ in range(_NEWTON_STEPS if squashed else 1):
            products = super().score_pairs(QueryVectors(vectors, zeros), owners, histories.indices)
            predicted = model._linked(products)
            pulls = (targets - predicted) * (predicted * (1 - predicted) if squashed else 1) + weight * (
                products - at_centre
            )
            terms = Terms.of(histories.with_values(np.full(histories.size, weight)), pulls=pulls.astype(np.float32))
            vectors = centre + problem.solve(terms)[:, : model.factors]
        return QueryVectors(vectors, zeros)
