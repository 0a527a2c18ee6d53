"""What MF and Koren's three models share: μ + b_u + b_i + q_i·(the user's vector), and SGD on it."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from penchant.data.dataset import Dataset, rated
from penchant.data.ids import SIDES
from penchant.linalg.csr import CSR, NO_VALUES
from penchant.linalg.dot_search import QueryVectors
from penchant.linalg.least_squares import LeastSquares, Terms, dots
from penchant.model.iterative import IterativeModel
from penchant.models.factors.grid import Grid
from penchant.models.factors.pooled import PooledHistory, kernel_arrays, user_vector
from penchant.models.factors.tables import factor_arrays, factors_setting, random_table, shares_of
from penchant.runtime.jit import Flags, Floats, Ints, Longs, Matrix, OutFloats, OutMatrix, Single, helper, kernel
from penchant.runtime.simd import LANES, LINE, fma, load, padded, padded_zeros, prefetch, splat, store, total
from penchant.scoring.dot import DotScorer
from penchant.scoring.query import Query
from penchant.store.learned import Array, Arrays, Declared
from penchant.store.snapshot import Snapshot
from penchant.training.change import Change
from penchant.training.loop import Trainer
from penchant.training.settings import setting
from penchant.training.tags import Tags

_LOOKAHEAD = 4
_USER_STEPS, _ITEM_STEPS = 2, 1  # of conjugate gradient, for those whom an update changes little


class BiasedFactors(IterativeModel):
    tags = Tags(goals=("rating",))

    _ridges: ClassVar[tuple[str, ...]] = ("ridge", "bias_ridge")

    factors: int = factors_setting()
    lr: float = setting(float, "SGD's learning rate", above=0, is_learning_rate=True, search=(0.002, 0.05))
    lr_decay: float = setting(
        float, "Multiplies all learning rates after each epoch; 1 where lr is given", above=0, most=1
    )
    reg: float = setting(float, "The penalty on factors, for each rating", least=0, search=(0.005, 0.3))
    ridge: float = setting(
        float, "The penalty on factors, for each user and item; 0 where reg is given", least=0, search=(0.1, 50)
    )
    bias_lr: float = setting(
        float, "The learning rate of biases; lr where that is given", follows="lr", above=0, is_learning_rate=True
    )
    bias_reg: float = setting(
        float, "The penalty on biases, for each rating; reg where that is given", follows="reg", least=0
    )
    bias_ridge: float = setting(
        float, "The penalty on biases, for each user and item; 0 where reg is given", follows="ridge", least=0
    )
    init_sd: float = setting(float, "The standard deviation of the factors at the start", above=0)

    def _usual(self, data: Dataset) -> dict[str, Any]:
        """The defaults where neither lr nor reg is given."""
        unit = data.spread  # Ratings ten times as large give the same model, ten times as large.
        return {
            "factors": 128 if data.size > 300_000 and min(data.n_users, data.n_items) > 500 else 64,
            "lr": 0.01 / unit,
            "lr_decay": 1 - 0.01 / data.slowness,
            "reg": 0.03 * unit,
            "ridge": 3 * unit,
            "bias_lr": 0.01,
            "bias_reg": 0.0,
            "bias_ridge": 4.0,
            "init_sd": 0.02 * unit**0.5,
        }

    def defaults(self, data: Dataset) -> dict[str, Any]:
        """Given alone, lr and reg are the papers': one rate, and one penalty for each rating, on everything."""
        defaults = self._usual(data)
        for name, declared in self.settings.items():
            if declared.follows in ("lr", "reg") and (given := getattr(self, declared.follows)) is not None:
                defaults[name] = given
        defaults |= {} if self.lr is None else {"lr_decay": 1.0}
        defaults |= {} if self.reg is None else dict.fromkeys(self._ridges, 0.0)
        return defaults

    def arrays(self) -> Declared:
        biases = {"mean": Array(1), "user_biases": Array("user"), "item_biases": Array("item")}
        return factor_arrays(self.factors) | biases

    @property
    def _has_biases(self) -> bool:
        return True

    def _against(self, factors: Matrix, biases: Floats, mean: float, counts: Longs) -> LeastSquares:
        """The problem for one side's factors and, in the column after them, its bias."""
        ridge, per_rating = (
            np.append(np.full(self.factors, on_factors), on_bias)
            for on_factors, on_bias in ((self.ridge, self.bias_ridge), (self.reg, self.bias_reg))
        )
        offsets = np.float32(mean) + biases
        return LeastSquares.with_constant(factors, ridge, per_rating, offsets, self._has_biases, counts)

    @property
    def _converged_ridge(self) -> float:
        """The ridge that holds least squares back as far as its small start and its early stop hold SGD."""
        return 2 * self.ridge

    def _caught_up(self, change: Change, pool_moves: Matrix | None = None) -> Arrays:
        """Least squares for what has changed. `pool_moves` is the part of `change.users`' moves that is given.

        Training leaves a user near the least-squares vector and not on it. So each moves only by what is
        unexpected in their new ratings, while their old ratings hold those predictions where they are.
        """
        size, data, mean = self.factors, change.data, float(change.before.learned["mean"][0])
        users, items = (
            padded(np.column_stack([change.carried(f"{side}_factors"), change.carried(f"{side}_biases")]))
            for side in SIDES
        )
        ratings, added = data.histories.take(change.users), change.added.take(change.users)
        places, replaced, start = ratings.find(added.row_indices(), added.indices), change.replaced, users[change.users]
        given = padded_zeros(len(start), size + 1)
        given[:, :size] = 0 if pool_moves is None else pool_moves
        if change.removed:
            start += given + self._unlearned(change, start, given)
            users[change.users], given[:], pool_moves = start, 0, None

        def move_users(*groups: tuple[Flags, int | None]) -> None:
            if not added.size and pool_moves is None:
                return
            problem = self._against(items, np.zeros(len(items), np.float32), 0, data.item_counts)
            predicted = mean + items[added.indices, size] + dots(added, start, problem.fixed)
            surprises = np.zeros(ratings.size, np.float32)
            surprises[places] = added.data - np.where(np.isnan(replaced), predicted, replaced)
            for which, steps in groups:
                targets, moves = ratings.with_values(surprises).take(np.flatnonzero(which)), 0 * start[which]
                if pool_moves is not None:
                    targets = targets.with_values(targets.data - dots(targets, given[which], problem.fixed))
                problem.improve_all(Terms.of(targets), moves, steps)
                users[change.users[which]] = start[which] + given[which] + moves

        move_users((change.is_unsettled, None))
        problem = self.clone_with(ridge=self._converged_ridge)._against(users, users[:, size], mean, data.user_counts)
        audiences, is_young = change.audiences(change.items), change.is_young[change.items]
        for which, steps in ((is_young, None), (~is_young, _ITEM_STEPS)):
            vectors = items[change.items[which]]
            problem.improve_all(Terms.of(audiences.take(np.flatnonzero(which))), vectors, steps)
            items[change.items[which]] = vectors
        move_users((change.is_unsettled, None), (~change.is_unsettled, _USER_STEPS))
        return named(mean, users[:, :size], items[:, :size], users[:, size], items[:, size])

    def _unlearned(self, change: Change, start: Matrix, given: Matrix) -> Matrix:
        """How far `change.users` move, beyond what is `given`, once their removed ratings' errors no longer pull."""
        before, former = change.before, change.maps["user"].sources[change.users]
        learned, lost, ratings = before.learned, rated(change.lost(change.users)), before.dataset.histories.take(former)
        problem = self._against(learned["item_factors"], NO_VALUES, 0, ratings.column_counts())
        weights = np.ones(ratings.size, np.float32)
        pulls = -dots(ratings, given, problem.fixed) if given.any() else 0 * weights
        predicted = learned["mean"] + learned["item_biases"][lost.indices] + dots(lost, start, problem.fixed)
        places = ratings.find(lost.row_indices(), lost.indices)
        weights[places], pulls[places] = 0, predicted - lost.data
        moves, rows = 0 * given, np.flatnonzero(change.is_unsettled).astype(np.int32)
        weighted, exact = ratings.with_values(weights), moves[rows]
        problem.improve_all(Terms.of(weighted, pulls=pulls), moves, _USER_STEPS)
        problem.improve_all(Terms.of(weighted.take(rows), pulls=pulls[ratings.entries(rows)]), exact)
        moves[rows] = exact
        return moves


def named(mean: float, user_factors: Matrix, item_factors: Matrix, user_biases: Floats, item_biases: Floats) -> Arrays:
    return {
        "mean": np.array([mean], np.float32),
        "user_factors": user_factors,
        "item_factors": item_factors,
        "user_biases": user_biases,
        "item_biases": item_biases,
    }


class BiasedScorer(DotScorer):
    """A visitor gets the least-squares vector and bias for their ratings."""

    kept_as = ("user_factors", "user_biases")

    def __init__(self, model: BiasedFactors, snapshot: Snapshot) -> None:
        super().__init__(
            snapshot.learned["user_factors"],
            snapshot.learned["item_factors"],
            snapshot.learned["user_biases"],
            snapshot.learned["mean"] + snapshot.learned["item_biases"],
        )
        self._model, self._snapshot = model, snapshot

    @cached_property
    def _problem(self) -> LeastSquares:
        return self._model._against(
            self.item_factors, self.biases, 0.0, self._snapshot.dataset.histories.column_counts()
        )

    def fold_in(self, query: Query) -> QueryVectors:
        return self._fitted_to(query.histories)

    def _fitted_to(self, ratings: CSR) -> QueryVectors:
        solutions, size = self._problem.solve(Terms.of(ratings)), self._model.factors
        return QueryVectors(solutions[:, :size].copy(), solutions[:, size].copy())


class BiasedSGD(Trainer):
    """All tables are in the grid's numbering."""

    state: ClassVar[tuple[str, ...]] = ("_grid", "_user_factors", "_item_factors", "_user_biases", "_item_biases")

    def __init__(self, model: BiasedFactors, data: Dataset, generator: np.random.Generator) -> None:
        self._model, self._mean = model, data.mean if model._has_biases else 0.0
        self._grid = grid = Grid(data.histories, generator)
        self._user_factors = random_table(data.n_users, model.factors, model.init_sd, generator)
        self._item_factors = random_table(data.n_items, model.factors, model.init_sd, generator)
        self._user_biases, self._item_biases = np.zeros(data.n_users, np.float32), np.zeros(data.n_items, np.float32)
        self._user_shares = shares_of(data.histories.lengths(), grid.row_places)
        self._item_shares = shares_of(data.histories.column_counts(), grid.column_places)

    def step(self, epoch: int) -> float:
        return self._sweep(self._model.lr_decay**epoch, self._grid.values)

    def _sweep(
        self, decay: float, targets: Floats, history: PooledHistory | None = None, own_weights: Floats = NO_VALUES
    ) -> float:
        model, grid = self._model, self._grid
        pooled, gains, own, own_moves = kernel_arrays(history)

        def work(blocks: Longs, losses: OutFloats) -> None:
            _descend(
                blocks, grid.starts, grid.rows, grid.columns, targets, self._mean,
                self._user_factors, self._item_factors, self._user_biases, self._item_biases,
                self._user_shares, self._item_shares, pooled, gains, own, own_moves, own_weights,
                model.lr * decay, model.reg, model.ridge,
                model.bias_lr * decay * model._has_biases, model.bias_reg, model.bias_ridge, losses,
            )  # fmt: skip

        return grid.sweep(work) / len(targets)

    def _user_vectors(self, places: Ints, size: int) -> OutMatrix:
        return self._user_factors[places, :size]

    def arrays(self) -> Arrays:
        users, items, size = self._grid.row_places, self._grid.column_places, self._model.factors
        factors = self._user_vectors(users, size), self._item_factors[items, :size]
        return named(self._mean, *factors, self._user_biases[users], self._item_biases[items])


@kernel
def _descend(
    blocks: Longs, indptr: Longs, users: Ints, items: Ints, ratings: Floats, mean: Single,
    user_factors: OutMatrix, item_factors: OutMatrix, user_biases: OutFloats, item_biases: OutFloats,
    user_shares: Floats, item_shares: Floats,
    pooled: Matrix, gains: Floats, own: Matrix, own_moves: OutMatrix, own_weights: Floats,
    lr: Single, reg: Single, ridge: Single, bias_lr: Single, bias_reg: Single, bias_ridge: Single, losses: OutFloats,
) -> None:  # fmt: skip
    entries = blocks, indptr, users, items, ratings, mean, losses
    tables = user_factors, item_factors, user_biases, item_biases, user_shares, item_shares
    history, rates = (pooled, gains, own, own_moves, own_weights), (lr, reg, ridge, bias_lr, bias_reg, bias_ridge)
    # Each call is compiled for its own flags, so that MF pays nothing for the others' histories.
    if len(own):
        _steps(entries, tables, history, rates, True, True)
    elif len(pooled):
        _steps(entries, tables, history, rates, True, False)
    else:
        _steps(entries, tables, history, rates, False, False)


@helper
def _steps(entries: Any, tables: Any, history: Any, rates: Any, pools: bool, leaves_out: bool) -> None:
    blocks, starts, users, items, ratings, mean, losses = entries
    user_factors, item_factors, user_biases, item_biases, user_shares, item_shares = tables
    pooled, gains, own, own_moves, own_weights = history
    lr, reg, ridge, bias_lr, bias_reg, bias_ridge = rates
    width, one = user_factors.shape[1], np.float32(1)
    keep, pull = one - lr * reg, lr * ridge
    bias_keep, bias_pull = one - bias_lr * bias_reg, bias_lr * bias_ridge
    for block in blocks:
        loss = 0.0
        for entry in range(np.uint64(starts[block]), np.uint64(starts[block + 1])):
            user, item = np.uint32(users[entry]), np.uint32(items[entry])
            ahead = min(entry + np.uint64(_LOOKAHEAD), np.uint64(len(users) - 1))
            for f in range(0, width, LINE):
                prefetch(user_factors, users[ahead], f)
                prefetch(item_factors, items[ahead], f)
            own_weight = own_weights[entry] if leaves_out else np.float32(0)
            product = splat(0)
            for f in range(0, width, LANES):
                p = load(user_factors, user, f)
                vector = user_vector(p, pooled, user, own, item, own_weight, f, pools, leaves_out)
                product = fma(vector, load(item_factors, item, f), product)
            error = ratings[entry] - mean - user_biases[user] - item_biases[item] - total(product)
            loss += error * error
            user_share, item_share = user_shares[user], item_shares[item]
            user_biases[user] = fma(user_biases[user], fma(-bias_pull, user_share, bias_keep), bias_lr * error)
            item_biases[item] = fma(item_biases[item], fma(-bias_pull, item_share, bias_keep), bias_lr * error)
            step = splat(lr * error)
            user_step = step * splat(gains[user]) if pools else step
            user_keep, item_keep = splat(fma(-pull, user_share, keep)), splat(fma(-pull, item_share, keep))
            for f in range(0, width, LANES):
                p, q = load(user_factors, user, f), load(item_factors, item, f)
                vector = user_vector(p, pooled, user, own, item, own_weight, f, pools, leaves_out)
                store(user_factors, user, f, fma(user_step, q, user_keep * p))
                store(item_factors, item, f, fma(step, vector, item_keep * q))
                if leaves_out:
                    store(own_moves, item, f, fma(step * splat(own_weight), q, load(own_moves, item, f)))
        losses[block] = loss
