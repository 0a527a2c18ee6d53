"""Matrix factorization by Gibbs sampling."""

from functools import cached_property
from typing import Any

import numpy as np

from penchant.data.dataset import Dataset
from penchant.linalg.csr import CSR
from penchant.linalg.dot_search import QueryVectors
from penchant.linalg.products import times_dense
from penchant.model.iterative import MOST_EPOCHS, IterativeModel
from penchant.models.factors.pooled import pool_weights
from penchant.models.factors.tables import factor_arrays, random_table, require_room
from penchant.models.fm.folding import Folding, ridges, ridges_of_means
from penchant.models.fm.gaussian_rows import BIAS, FIRST_FACTOR, draw_rows
from penchant.models.fm.polynomials import Layout, as_expansions, as_vectors
from penchant.models.fm.posterior import (
    DRAWS,
    USUAL_VARIANCE,
    Posterior,
    averaged,
    declared_draws,
    draw_precisions,
    predictive_variances,
)
from penchant.runtime.jit import Floats, Ints, Longs, Matrix, OutMatrix, kernel
from penchant.runtime.pool import run
from penchant.runtime.simd import LANES, fma, load, padded, padded_zeros, splat, store
from penchant.runtime.state import Stateful
from penchant.scoring.dot import DotRanker, DotScorer
from penchant.scoring.query import Query
from penchant.store.learned import Array, Arrays, Declared
from penchant.store.snapshot import Snapshot
from penchant.training.loop import Trainer
from penchant.training.settings import setting
from penchant.training.tags import Tags

_NOISE_SHAPE = 8.0  # A user's own noise is believed as much as the common one after twice this many ratings.
_START = 30.0


class BayesianMF(IterativeModel):
    """Matrix factorization with nothing to tune, and with an interval around each prediction.

        r_ui ~ N(μ + b_u + b_i + p_u·q_i, 1 / a_u)
        (b_u, p_u) ~ N(m + |N(u)|^-½ Σ y_j, Λ⁻¹)  over the items j that u rated; and likewise for items

    An epoch is a Gibbs sweep over the vectors, the y, the priors and each user's noise precision.
    Predictions are averaged over all but the first fifth of the sweeps, and stored as vectors of
    twice `factors` or more. Eight whole draws are kept for `predict(pairs, interval=0.9)`.

    Salakhutdinov and Mnih 2008, "Bayesian Probabilistic Matrix Factorization"; Rendle 2013.
    """

    name = "bayesianmf"
    tags = Tags(goals=("rating",), averages_draws=True)

    factors: int = setting(int, "The length of each vector in a draw", least=1, most=512, search=(8, 96))
    history: bool = setting(bool, "Whether who rated what shapes the priors", default=True)
    epochs: int = setting(int, "The number of Gibbs sweeps; more are better", least=1, most=MOST_EPOCHS)

    def defaults(self, data: Dataset) -> dict[str, Any]:
        pairs = data.histories.size
        # With the bias and the target, these fill whole registers.
        return {"factors": 30, "epochs": int(np.clip(2e8 / pairs, 50, 200))}

    def arrays(self) -> Declared:
        rank = averaged(Layout((1, self.factors))).width - 1
        arrays = {"prior_mean": Array(rank + 1), "ridges": Array(rank + 1)} | declared_draws(1 + self.factors)
        arrays |= {"history_factors": Array("item", rank + 1)} if self.history else {}
        return factor_arrays(rank) | {"user_biases": Array("user"), "item_biases": Array("item")} | arrays

    def trainer(self, data: Dataset, generator: np.random.Generator) -> Trainer:
        require_room(data, self.factors, tables=DRAWS + 5)
        return _Gibbs(self, data, generator)

    def scorer(self, snapshot: Snapshot) -> DotScorer:
        return _Scorer(self, snapshot)


class _Side(Stateful):
    """Users or items: their vectors and the prior on them."""

    state = (
        "_generator",
        "table",
        "weights",
        "mean",
        "history_factors",
        "_pooled",
        "_precisions",
        "_history_precisions",
        "_noise",
    )

    def __init__(self, ratings: CSR, model: BayesianMF, generator: np.random.Generator) -> None:
        self.ratings, self._generator, self._size = ratings, generator, FIRST_FACTOR + model.factors
        self.table = random_table(len(ratings), self._size, 0.1, generator)
        self.weights = np.ones(len(ratings), np.float32)
        self._pooled, self.mean = padded_zeros(*self.table.shape), np.zeros(self.table.shape[1], np.float32)
        self.history_factors = padded_zeros(ratings.width * model.history, self._size)
        self._precisions = np.full(self.table.shape[1], _START, np.float32)
        self._history_precisions = np.full(self.table.shape[1], _START, np.float32)
        self._holders = pool_weights(ratings).transposed() if model.history else CSR.empty(0, len(ratings))
        self._squares = self._holders.with_values(self._holders.data**2).row_sums().astype(np.float32)[:, None]
        self._noise = self._normal(len(ratings))

    @property
    def prior_means(self) -> Matrix:
        return self._pooled + self.mean

    def _normal(self, rows: int) -> Matrix:
        noise = padded_zeros(rows, self._size)
        noise[:, BIAS : self._size] = self._generator.standard_normal((rows, self._size - BIAS), np.float32)
        return noise

    def draw_vectors(self, other: _Side) -> Floats:
        prior = self.prior_means, self._precisions[: self._size]
        return draw_rows(self.ratings, other.table, self.weights, other.weights, *prior, self._noise, self.table)

    def draw_prior(self) -> None:
        """Given the vectors, each factor's y is a regression of its own, so all of them share a pass."""
        generator, holders, own = self._generator, self._holders, self.table - self.prior_means
        if len(holders):
            posterior: Any = self._history_precisions + self._precisions * self._squares
            gains, noise = self._precisions / posterior, self._normal(len(holders)) / np.sqrt(posterior)
            _draw_history(
                holders.indptr, holders.indices, holders.data, self._squares, gains, noise, self.history_factors, own
            )
            self._pooled = self.table - self.mean - own
            squares = np.einsum("ij,ij->j", self.history_factors, self.history_factors)
            self._history_precisions = draw_precisions(squares, len(holders), USUAL_VARIANCE, generator)
        posterior = 1 + self._precisions * len(own)
        mean = self._precisions * (own.sum(axis=0) + len(own) * self.mean) / posterior
        mean += self._normal(1)[0] / np.sqrt(posterior)
        own -= mean - self.mean
        self.mean, self._noise = mean, self._normal(len(own))
        self._precisions = draw_precisions(np.einsum("ij,ij->j", own, own), len(own), USUAL_VARIANCE, generator)


@kernel
def _draw_history(
    indptr: Longs, holders: Ints, weights: Floats, squares: Matrix, gains: Matrix, noise: Matrix,
    history_factors: OutMatrix, own: OutMatrix,
) -> None:  # fmt: skip
    for row in range(len(history_factors)):
        for f in range(0, own.shape[1], LANES):
            old = load(history_factors, row, f)
            evidence = splat(squares[row, 0]) * old
            for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
                evidence = fma(splat(weights[entry]), load(own, holders[entry], f), evidence)
            new = fma(load(gains, row, f), evidence, load(noise, row, f))
            store(history_factors, row, f, new)
            for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
                store(own, holders[entry], f, fma(splat(weights[entry]), old - new, load(own, holders[entry], f)))


class _Gibbs(Trainer):
    """It works on ratings with mean 0 and variance 1."""

    state = ("_generator", "_users", "_items", "_posterior", "_noise_rate", "_noise_sums")

    def __init__(self, model: BayesianMF, data: Dataset, generator: np.random.Generator) -> None:
        self._model, self._generator, self._mean, self._unit = model, generator, data.mean, data.spread
        ratings = data.histories.with_values((data.histories.data - np.float32(data.mean)) / np.float32(data.spread))
        self._users, self._items = map(
            _Side, (ratings, ratings.transposed()), (model, model), generator.spawn(2), strict=True
        )
        counts = [ratings.lengths(), ratings.column_counts(), np.zeros(len(self._users.history_factors) + 1)]
        self._edges = np.cumsum([len(part) for part in counts[:2]])
        self._posterior = Posterior(model.epochs, Layout((1, model.factors)), np.concatenate(counts), self._edges[1])
        self._noise_rate, self._noise_sums = _NOISE_SHAPE, np.zeros(data.n_users)

    def step(self, epoch: int) -> float:
        users, items, generator, counts = self._users, self._items, self._generator, self._users.ratings.lengths()
        items.draw_vectors(users)
        errors = users.draw_vectors(items) / users.weights
        users.weights = (generator.standard_gamma(_NOISE_SHAPE + counts / 2) / (self._noise_rate + errors / 2)).astype(
            np.float32
        )
        rate = generator.standard_gamma(1 + _NOISE_SHAPE * len(counts)) / (1 + users.weights.sum(dtype=np.float64))
        self._noise_rate = max(rate, 1e-3)  # Ratings without noise would drive it to 0.
        run(_Side.draw_prior, [users, items])
        drawn = np.concatenate([users.table, items.table, users.history_factors, users.mean[None]])
        drawn = drawn[:, BIAS : FIRST_FACTOR + self._model.factors]
        self._posterior.add(epoch, drawn)
        self._noise_sums = self._noise_sums * (self._posterior.count > 1) + 1 / users.weights
        return float(errors.sum(dtype=np.float64)) / counts.sum() * self._unit**2

    def arrays(self) -> Arrays:
        def in_rating_units(table: Matrix) -> list[Matrix]:
            units = np.full(table.shape[-1], self._unit**0.5, np.float32)
            units[0] = self._unit
            return np.split(table * units, self._edges)

        users, items, prior = in_rating_units(self._posterior.mean())
        user_draws, item_draws, _ = in_rating_units(self._posterior.draws)
        noise = (self._noise_sums / self._posterior.count * self._unit**2).astype(np.float32)
        own = users - prior[-1]
        if self._model.history:
            own -= times_dense(pool_weights(self._users.ratings), padded(prior[:-1]))[:, : own.shape[1]]
        ratings = self._users.ratings
        for_visitors = ridges_of_means(as_vectors(own), as_vectors(users), float(noise.mean()), items[:, 1:], ratings)
        items[:, 0] += np.float32(self._mean)
        item_draws[:, :, 0] += np.float32(self._mean)
        return {
            "user_factors": users[:, 1:], "user_biases": users[:, 0], "user_draws": user_draws, "user_noise": noise,
            "item_factors": items[:, 1:], "item_biases": items[:, 0], "item_draws": item_draws,
            "prior_mean": prior[-1],
            "ridges": for_visitors,
        } | ({"history_factors": prior[:-1]} if self._model.history else {})  # fmt: skip


class _Scorer(DotScorer):
    def __init__(self, model: BayesianMF, snapshot: Snapshot) -> None:
        self._model, self._snapshot, self._rank = model, snapshot, snapshot.learned["item_factors"].shape[1]
        super().__init__(
            snapshot.learned["user_factors"],
            snapshot.learned["item_factors"],
            snapshot.learned["user_biases"],
            snapshot.learned["item_biases"],
        )

    @cached_property
    def _folding(self) -> Folding:
        return Folding(self, self._snapshot.learned["ridges"])

    @cached_property
    def _history_factors(self) -> Matrix:
        return padded(self._snapshot.learned["history_factors"])

    def fold_in(self, query: Query) -> QueryVectors:
        prior = np.tile(self._snapshot.learned["prior_mean"], (len(query), 1))
        if self._model.history:
            prior += times_dense(pool_weights(query.histories), self._history_factors)[:, : self._rank + 1]
        return self._folding.completed(as_vectors(prior), query.histories)

    def user_rows(self, query: Query) -> Arrays:
        (vectors, biases), noise = (
            self.fold_in(query),
            self._snapshot.learned["user_noise"],
        )
        draws = np.stack(
            [self._drawn(query.histories, query.users, draw, float(noise.mean())) for draw in range(DRAWS)], axis=1
        )
        noises = np.full(len(query), noise.mean())
        return {"user_factors": vectors, "user_biases": biases, "user_draws": draws, "user_noise": noises}

    def _drawn(self, histories: CSR, users: Ints, draw: int, noise: float) -> Matrix:
        """A user's own draw, moved towards the ratings. For a new user, a stored one's stands for the prior."""
        snapshot = self._snapshot
        theirs = snapshot.learned["user_draws"][:, draw]
        items = as_vectors(snapshot.learned["item_draws"][:, draw])
        ranker = DotRanker(items.vectors[:0], items.vectors, biases=items.offsets)
        anyone = np.random.default_rng(draw).integers(len(theirs), size=len(users))
        starts = as_vectors(theirs[np.where(users < 0, anyone, users)])
        folding = Folding(ranker, ridges(as_vectors(theirs - theirs.mean(axis=0)), noise))
        return as_expansions(folding.completed(starts, histories))

    def variances(self, users: Ints, items: Ints) -> Floats:
        return predictive_variances(self._snapshot, self, users, items)
