"""Factored item similarities."""

from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from penchant.data.dataset import Dataset
from penchant.data.ids import Side
from penchant.linalg.csr import CSR
from penchant.linalg.dot_search import QueryVectors
from penchant.linalg.products import times_dense
from penchant.linalg.topk import TopK
from penchant.model.iterative import IterativeModel
from penchant.model.likes import FromLikes
from penchant.models.factors.pooled import PooledHistory, by_length, curvature_bound
from penchant.models.factors.sampled import Rates, SampledSGD
from penchant.models.factors.tables import factors_setting, random_table, require_room
from penchant.runtime.jit import Doubles, Flags, Floats, Ints, Matrix, OutMatrix
from penchant.runtime.simd import padded, padded_zeros
from penchant.scoring.dot import DotRanker
from penchant.scoring.query import Query
from penchant.scoring.scorer import Scorer
from penchant.store.learned import Array, Arrays, Declared
from penchant.store.snapshot import Snapshot
from penchant.training.loop import Stopping, Trainer
from penchant.training.settings import setting
from penchant.training.tags import Tags


class FISM(FromLikes, IterativeModel):
    """SLIM with the weights factorized as W_ji = y_j·q_i, so that items with no user in common can be linked.

        s_ui = b_i + c^-alpha q_i·Σ r_uj y_j  over the user's c likes other than i

    The squared loss pulls each like to 1 and `negatives` sampled items to 0. The pairwise loss is
    BPR's, against the hardest of `negatives` draws, and leaves the like out of both scores.

    Kabbur, Ning and Karypis 2013, "FISM: Factored Item Similarity Models for Top-N Recommender Systems".
    """

    name = "fism"
    tags = Tags(goals=("ranking",))

    factors: int = factors_setting()
    loss: Literal["pairwise", "squared"] = setting(
        str, "What to minimise", default="pairwise", choices=("pairwise", "squared")
    )
    negatives: int = setting(int, "Items drawn for each like", least=1, most=1000, search=(2, 32))
    alpha: float = setting(
        float, "How much a long history is scaled down", default=0.5, least=0, most=1, search=(0.2, 0.9)
    )
    lr: float = setting(float, "SGD's learning rate", above=0, is_learning_rate=True, search=(0.002, 0.1))
    lr_decay: float = setting(
        float, "What the learning rate is multiplied by after each epoch; 1 where lr is given", above=0, most=1
    )
    reg: float = setting(float, "The penalty on q_i and b_i, each time they are used", least=0, search=(0.001, 0.1))
    history_reg: float = setting(
        float,
        "The penalty on y_j, for each user who likes j; reg where that is given",
        follows="reg",
        least=0,
        search=(0.001, 1),
    )
    init_sd: float = setting(float, "The standard deviation of the factors at the start", default=0.02, above=0)

    def defaults(self, data: Dataset) -> dict[str, Any]:
        pairwise, lengths = self.loss == "pairwise", data.likes.lengths().astype(np.float64)
        usual_length = lengths @ lengths / lengths.sum()  # The pool's size grows as this to the ½ − alpha.
        return super().defaults(data) | {
            "factors": 128 if data.likes.size > 300_000 else 64,
            "negatives": int(np.clip(1 / data.density**0.5, 2, 16)),
            "lr": (0.07 if pairwise else 0.03) * min(float(usual_length ** (self.alpha - 0.5)), 3),
            "lr_decay": 0.93 if self.lr is None else 1.0,
            "reg": 0.01,
            "history_reg": 0.03 if self.reg is None else self.reg,
        }

    def stopping(self, data: Dataset) -> Stopping:
        return Stopping(usual=40, fewest=10, most=60, patience=5, least_gain=2e-3)

    def arrays(self) -> Declared:
        tables = dict.fromkeys(("item_factors", "history_factors"), Array("item", self.factors))
        return tables | {"item_biases": Array("item")}

    def trainer(self, data: Dataset, generator: np.random.Generator) -> Trainer:
        require_room(data, self.factors, tables=3)
        return _Trainer(self, data, generator)

    def scorer(self, snapshot: Snapshot) -> Scorer[Any]:
        return _Scorer(self, snapshot)


class _Trainer(Trainer):
    """The pool is scaled for c − 1 likes, as a like's own score needs it."""

    state = ("_sgd", "_history")

    def __init__(self, model: FISM, data: Dataset, generator: np.random.Generator) -> None:
        self._model, likes = model, data.scale.strengths(data.histories, model.strength)
        self._typical = np.sqrt([np.square(likes.data).mean(dtype=np.float64)]).astype(np.float32)
        weights = by_length(likes.with_values(likes.data / self._typical), model.alpha, fewer=1)
        items, start = (random_table(data.n_items, model.factors, model.init_sd, generator) for _ in range(2))
        self._sgd = SampledSGD(weights, padded_zeros(data.n_users, model.factors), items, generator)
        self._history = PooledHistory(weights, start, self._sgd.users, 1.0, free=False, own_from=0)
        self._counts, self._popularity = likes.lengths().astype(np.float32), likes.column_counts().astype(np.float32)
        self._rescales = ((np.maximum(self._counts - 1, 1) / np.maximum(self._counts, 1)) ** model.alpha).astype(
            np.float32
        )

    def step(self, epoch: int) -> float:
        model, lr, pairwise = self._model, self._model.lr * self._model.lr_decay**epoch, self._model.loss == "pairwise"
        rates = Rates(lr, 0.0, model.reg, model.reg, lr)
        loss = self._sgd.sweep(epoch, rates, pairwise, model.negatives, self._history, self._rescales)
        items, ones = self._sgd.items, np.ones_like(self._counts)
        of_likes, of_any = (
            curvature_bound(items, self._popularity),
            curvature_bound(items, np.ones(len(items), np.float32)),
        )
        curvature = (of_likes + of_any) / 4 if pairwise else of_likes + model.negatives * of_any
        self._history.write_back(ones, lr * self._counts * curvature, ones * (1 - lr * model.history_reg), 0)
        return loss

    def arrays(self) -> Arrays:
        size = self._model.factors
        return {
            "item_factors": self._sgd.items[:, :size],
            "item_biases": self._sgd.biases,
            "history_factors": self._history.table()[:, :size] / self._typical,
        }


class _Queries(NamedTuple):
    factors: QueryVectors
    weights: CSR
    """The likes, each with its weight in the vector."""


class _Scorer(Scorer[_Queries]):
    """A dot product, but for the user's own likes, which are taken out of their own scores."""

    def __init__(self, model: FISM, snapshot: Snapshot) -> None:
        self._model, self._snapshot, self.width = model, snapshot, snapshot.n_items
        self._items, self._biases = (
            snapshot.learned["item_factors"],
            snapshot.learned["item_biases"],
        )
        self._dot = DotRanker(self._items[:0], self._items, biases=self._biases)

    @cached_property
    def _table(self) -> Matrix:
        return padded(self._snapshot.learned["history_factors"])

    def stored(self, indices: Ints) -> _Queries:
        return self.fold_in(Query(self._snapshot.dataset, indices))

    def fold_in(self, query: Query) -> _Queries:
        weights = by_length(self._snapshot.scale.strengths(query.histories, self._model.strength), self._model.alpha)
        vectors = np.ascontiguousarray(times_dense(weights, self._table)[:, : self._model.factors])
        return _Queries(QueryVectors(vectors, np.zeros(len(vectors), np.float32)), weights)

    def part(self, queries: _Queries, span: slice) -> _Queries:
        return _Queries(self._dot.part(queries.factors, span), queries.weights.part(span))

    def score_pairs(self, queries: _Queries, which: Ints, items: Ints) -> Floats:
        scores, entries = self._dot.score_pairs(queries.factors, which, items), queries.weights.find(which, items)
        own = np.flatnonzero(entries >= 0)
        items, others = items[own], queries.weights.lengths()[which[own]] - 1
        itself = queries.weights.data[entries[own]] * self._self_weights[items]
        rescales = np.where(others, ((others + 1) / np.maximum(others, 1)) ** self._model.alpha, 0)
        scores[own] = self._biases[items] + rescales * (scores[own] - self._biases[items] - itself)
        return scores

    @cached_property
    def _self_weights(self) -> Floats:
        return np.einsum("ij,ij->i", self._table[:, : self._model.factors], self._items)

    def score_all(self, queries: _Queries, count: int) -> OutMatrix:
        scores, own = (
            self._dot.score_all(queries.factors, count),
            (queries.weights.row_indices(), queries.weights.indices),
        )
        scores[own] = self.score_pairs(queries, *own)
        return scores

    def top_k(self, queries: _Queries, n: int, exclude: CSR, allowed: Flags | None) -> TopK:
        if exclude.holds(queries.weights.row_indices(), queries.weights.indices).all():
            return self._dot.top_k(queries.factors, n, exclude, allowed)
        return super().top_k(queries, n, exclude, allowed)

    def contributions(self, query: Query, item: int) -> Doubles:
        likes = self._snapshot.scale.strengths(query.histories, self._model.strength)
        others = by_length(likes.where(likes.indices != item), self._model.alpha)
        terms = others.data * (self._table[others.indices, : self._model.factors] @ self._items[item].astype(float))
        return query.histories.gathered(others.indices, terms)

    def vectors(self, side: Side) -> Matrix:
        return (
            self._items
            if side == "item"
            else self.stored(np.arange(self._snapshot.n_users, dtype=np.int32)).factors.vectors
        )
