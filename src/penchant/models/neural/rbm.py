"""A restricted Boltzmann machine with a softmax over the levels of each rating."""

from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np

from penchant.data.dataset import Dataset
from penchant.data.frames import FrameKind, make_frame
from penchant.data.ids import Side
from penchant.io.read import read_pairs
from penchant.linalg.csr import CSR, one_hot
from penchant.linalg.least_squares import LeastSquares, Terms
from penchant.model.iterative import IterativeModel
from penchant.models.factors.tables import random_table
from penchant.models.neural.adagrad import Adagrad
from penchant.models.neural.layers import (
    MOST_PAIRS_TO_SEARCH,
    Expected,
    InputLayer,
    activated,
    as_cases,
    averaging_setting,
    batch_setting,
    batches,
    by_setting,
    count_of,
    hidden_setting,
    other,
    outputs,
    require_units,
    usual_batch,
    usual_hidden,
    usual_side,
    widened,
)
from penchant.models.neural.levels import Levels, usual_levels
from penchant.recommend.requests import RequestedIds
from penchant.runtime.jit import Floats, Ints, Longs, Matrix, OutMatrix
from penchant.runtime.pool import spans, using_threads
from penchant.runtime.simd import padded, padded_zeros
from penchant.scoring.query import Query
from penchant.scoring.scorer import Scorer
from penchant.store.learned import Array, Arrays, Declared
from penchant.store.snapshot import Snapshot
from penchant.training.loop import Stopping, Trainer
from penchant.training.search import Search
from penchant.training.settings import setting
from penchant.training.tags import Tags

_PAIRS_PER_BATCH = 1 << 16
_MOST_USES_IN_A_BATCH = 150  # More ratings of a unit would make its step no better, and steps fewer.


class RBM(IterativeModel):
    """Binary hidden units h, and for each rating of an item (or by a user) a softmax v_j over the levels l_k.

        P(h_f = 1 | v) = σ(a_f + Σ_j W_jkf + Σ_j D_jf)  over the ratings j, each at its level k
        P(v_j = k | h) ∝ exp(c_k + t l_k b_ui + b_jk + W_jk·h)
        r̂ = Σ l_k P(v_j = k | h), with each h_f at its chance of being on

    D is the conditional form's input from what was rated, however highly. c and t are frozen, and
    make the machine start at the baseline b_ui. Training is by contrastive divergence and Adagrad.

    Salakhutdinov, Mnih and Hinton 2007, "Restricted Boltzmann Machines for Collaborative Filtering".
    """

    name = "rbm"
    tags = Tags(goals=("rating",))

    by: Side = by_setting()
    hidden: int = hidden_setting()
    levels: int = setting(int, "The most levels; more distinct ratings than this are binned", least=2, most=256)
    conditional: bool = setting(
        bool, "Whether the hidden units also see what was rated; without it, D is 0", default=True
    )
    baseline: bool = setting(bool, "Whether the machine starts at the baseline; without it, t is 0", default=True)
    steps: int = setting(int, "Gibbs steps for each gradient", default=1, least=1, most=1000)
    lr: float = setting(float, "Adagrad's learning rate", above=0, is_learning_rate=True, search=(0.01, 0.3))
    reg: float = setting(float, "The penalty on a weight, each time it is used", least=0, search=(0.001, 0.1))
    ridge: float = setting(
        float, "The penalty on a weight, for each epoch; 0 where reg is given", least=0, search=(0.1, 20)
    )
    batch: int = batch_setting()
    averaging: float = averaging_setting(0.8)
    init_sd: float = setting(float, "The standard deviation of the weights at the start", default=0.02, above=0)

    def defaults(self, data: Dataset) -> dict[str, Any]:
        by = self.by or usual_side(data)
        pairs, cases = data.histories.size, count_of(by, data)
        per_unit = pairs // count_of(other(by), data)
        return {
            "by": by,
            "hidden": usual_hidden(data.histories, 191 if by == "item" else 111),
            "levels": usual_levels(data.histories.data),
            "lr": 0.07 * min(1, (1000 * cases / pairs) ** 0.5),  # A hidden unit sums over a whole case, however long.
            "reg": 0.003,
            "ridge": min(0.5 * pairs**0.25, 12.0) if self.reg is None else 0.0,
            "batch": usual_batch(cases, max(16, per_unit // _MOST_USES_IN_A_BATCH)),
        }

    def search(self, data: Dataset) -> Search:
        return Search(("ridge",), step=2, most_steps=2, most_pairs=MOST_PAIRS_TO_SEARCH)

    def stopping(self, data: Dataset) -> Stopping:
        return Stopping(usual=25, fewest=2, most=30, patience=2, least_gain=3e-4)

    def arrays(self) -> Declared:
        units, size = other(self.by), self.hidden
        arrays = {f"{self.by}_codes": Array(self.by, size), f"{units}_weights": Array(units, "level", size + 1)}
        arrays |= {"item_presence": Array("item", size)} if self.conditional and self.by == "user" else {}
        return arrays | {"hidden_biases": Array(size)} | Expected.declared() | Levels.declared()

    def trainer(self, data: Dataset, generator: np.random.Generator) -> Trainer:
        require_units(5 * (self.levels + 1) * count_of(other(self.by), data) + 2 * count_of(self.by, data), self.hidden)
        return _Trainer(self, data, generator)

    def scorer(self, snapshot: Snapshot) -> _Scorer:
        return _ByUser(self, snapshot) if self.by == "user" else _ByItem(self, snapshot)

    def probabilities(self, pairs: Any, *, frame: FrameKind = "pandas") -> Any:
        """A `frame` of user, item, level, probability and fallback, with a row for each level of each of `pairs`.

        Where the user or the item is unknown, the probabilities follow from the baseline alone.
        """
        snapshot, (user_column, item_column) = self.snapshot, read_pairs(pairs)
        users, items = (
            RequestedIds.among(snapshot.dataset.users, *user_column),
            RequestedIds.among(snapshot.dataset.items, *item_column),
        )
        scorer = cast(_Scorer, snapshot.scorer)
        at_users, at_items = users.indices[users.codes], items.indices[items.codes]
        fallback, levels = ~snapshot.informative[at_users] | (at_items < 0), scorer.levels
        chances = levels.chances(snapshot.fallback.score_pairs(at_users, at_items))
        known = np.flatnonzero(~fallback)
        with using_threads(self.threads):
            queries, which = scorer.stored(at_users[known]), np.arange(len(known), dtype=np.int32)
            chances[:, known] = scorer.chances(queries, which, at_items[known])
        depth = len(chances)
        columns = {
            "user": users.spelled.take(users.codes.repeat(depth)),
            "item": items.spelled.take(items.codes.repeat(depth)),
            "level": np.tile(levels.values, len(fallback)),
            "probability": chances.T.ravel(),
            "fallback": fallback.repeat(depth),
        }
        return make_frame(columns, frame)


class _Machine(NamedTuple):
    """Each unit has a row of `weights` for each level."""

    weights: Matrix
    presence: Matrix
    """D, which has no rows without the conditional form."""
    biases: Matrix

    def resting(self, ratings: CSR) -> Matrix:
        """The part of the hidden units' sums that no level changes."""
        return InputLayer(self.presence, self.biases).sums(_ones(ratings)) if len(self.presence) else self.biases

    def codes(self, visible: CSR, resting: Matrix, hidden: int) -> OutMatrix:
        """Each hidden unit's chance of being on, less a half."""
        return activated(InputLayer(self.weights, resting).sums(visible), "sigmoid", hidden)


def _ones(rows: CSR) -> CSR:
    return rows.with_values(np.ones(rows.size, np.float32))


def _visible(ratings: CSR, levels: Ints, depth: int) -> CSR:
    """A column for each level of each unit, with 1 where a rating is at that level."""
    columns = ratings.indices * np.int32(depth) + levels
    return _ones(CSR(ratings.indptr, columns, ratings.data, ratings.width * depth))


class _Trainer(Trainer):
    state = ("_generator", "_weights", "_presence", "_biases")

    def __init__(self, model: RBM, data: Dataset, generator: np.random.Generator) -> None:
        self._model, self._generator, by_user = model, generator, data.histories
        self._expected = Expected.of(data, True)
        expected = self._expected.at(by_user)
        self._levels = levels = Levels.of(by_user.data, expected, model.levels, model.baseline)
        ratings = as_cases(by_user, model.by)
        self._baselines = as_cases(by_user.with_values(expected), model.by)
        self._visible = _visible(ratings, levels.nearest(ratings.data), len(levels.values))

        def optimizer(table: OutMatrix, uses: Longs) -> Adagrad:
            return Adagrad(table, model.lr, model.reg + model.ridge / np.maximum(uses, 1))

        start = random_table(self._visible.width, model.hidden, model.init_sd, generator, spare=1)
        counts = ratings.column_counts()[: None if model.conditional else 0]
        self._weights = optimizer(start, 2 * self._visible.column_counts())
        self._presence = optimizer(padded_zeros(len(counts), model.hidden + 1), counts)
        self._biases = Adagrad(padded_zeros(1, model.hidden + 1), model.lr, 0.0)

    def step(self, epoch: int) -> float:
        loss = sum(self._descend(cases) for cases in batches(self._visible, self._model.batch, self._generator))
        for part in (self._weights, self._presence, self._biases):
            part.update_average(epoch, self._model.averaging)
        return loss / self._visible.size

    def _descend(self, cases: Ints) -> float:
        """One step on a batch. Returns the squared error of the reconstruction."""
        model, levels, random = self._model, self._levels, self._generator.random
        machine = _Machine(self._weights.table, self._presence.table, self._biases.table)
        visible, baselines, depth = self._visible.take(cases), self._baselines.take(cases), len(levels.values)
        resting, owners, hidden = machine.resting(baselines), baselines.row_indices(), model.hidden
        codes = dreamt_codes = machine.codes(visible, resting, hidden)
        for _ in range(model.steps):
            states = dreamt_codes.copy()
            states[:, :hidden] = (random((len(cases), hidden), np.float32) - 0.5 < states[:, :hidden]) - 0.5
            chances = levels.chances(baselines.data, outputs(states, owners, machine.weights, baselines.indices, depth))
            dreamt = _visible(baselines, levels.drawn(chances, random(visible.size, np.float32)), depth)
            dreamt_codes = machine.codes(dreamt, resting, hidden)

        self._weights.descend(CSR.stacked([dreamt, visible]), np.concatenate([dreamt_codes, -codes]))
        if model.conditional:
            self._presence.descend(_ones(baselines), dreamt_codes - codes)
        self._biases.descend(one_hot(np.zeros_like(cases), 1), dreamt_codes - codes)
        errors = levels.values[dreamt.indices % depth] - levels.values[visible.indices % depth]
        return float(np.square(errors).sum())

    def arrays(self) -> Arrays:
        model, size = self._model, self._model.hidden
        machine = _Machine(self._weights.average, self._presence.average, self._biases.average)
        codes, units = machine.codes(self._visible, machine.resting(self._baselines), size), other(model.by)
        return (
            self._expected.arrays()
            | self._levels.arrays()
            | {
                f"{model.by}_codes": codes[:, :size],
                f"{units}_weights": machine.weights[:, : size + 1].reshape(self._baselines.width, -1, size + 1),
                "hidden_biases": machine.biases[0, :size],
            }
            | ({f"{units}_presence": machine.presence[:, :size]} if model.conditional and model.by == "user" else {})
        )


class _Queries(NamedTuple):
    table: Matrix
    """The users' codes, or their weights."""
    places: Ints
    offsets: Floats


class _Scorer(Scorer[_Queries]):
    def __init__(self, model: RBM, snapshot: Snapshot) -> None:
        self._model, self._snapshot, self.width = model, snapshot, snapshot.n_items
        self.levels, self._expected = Levels.kept(snapshot), Expected.kept(snapshot, True)
        self._depth, units = len(self.levels.values), other(model.by)
        self._plain_codes = snapshot.learned[f"{model.by}_codes"]
        self._unit_weights = snapshot.learned[f"{units}_weights"]

    @cached_property
    def _codes(self) -> Matrix:
        codes = widened(self._plain_codes)
        codes[:, self._model.hidden] = 1
        return codes

    @cached_property
    def _weights(self) -> Matrix:
        return padded(self._unit_weights.reshape(-1, self._model.hidden + 1))

    def stored(self, indices: Ints) -> _Queries:
        return _Queries(
            self._codes if self._model.by == "user" else self._weights, indices, self._expected.users[indices]
        )

    def part(self, queries: _Queries, span: slice) -> _Queries:
        return _Queries(queries.table, queries.places[span], queries.offsets[span])

    def chances(self, queries: _Queries, which: Ints, items: Ints) -> Matrix:
        """A row for each level."""
        if self._model.by == "user":
            sums = outputs(queries.table, queries.places[which], self._weights, items, self._depth)
        else:
            sums = outputs(self._codes, items, queries.table, queries.places[which], self._depth)
        return self.levels.chances(queries.offsets[which] + self._expected.centres.items[items], sums)

    def score_pairs(self, queries: _Queries, which: Ints, items: Ints) -> Floats:
        scores = np.empty(len(items), np.float32)
        for span in spans(len(items), _PAIRS_PER_BATCH):
            scores[span] = self.levels.mean(self.chances(queries, which[span], items[span]))
        return scores

    def user_rows(self, query: Query) -> Arrays:
        (table, _, offsets), size = self.fold_in(query), self._model.hidden
        if self._model.by == "user":
            return {"user_codes": table[:, :size], "user_offsets": offsets}
        return {"user_weights": table[:, : size + 1].reshape(len(query), self._depth, -1), "user_offsets": offsets}

    def vectors(self, side: Side) -> Matrix:
        """A case's code; for a unit, how its weights rise with the level."""
        if side == self._model.by:
            return self._plain_codes
        return np.einsum("jkf,k->jf", self._unit_weights[:, :, :-1], self.levels.slopes, order="C")


class _ByUser(_Scorer):
    @cached_property
    def _machine(self) -> _Machine:
        snapshot = self._snapshot
        presence = snapshot.learned["item_presence"] if self._model.conditional else self._plain_codes[:0]
        return _Machine(self._weights, widened(presence), widened(snapshot.learned["hidden_biases"][None]))

    def fold_in(self, query: Query) -> _Queries:
        histories = query.histories
        visible = _visible(histories, self.levels.nearest(histories.data), self._depth)
        codes = self._machine.codes(visible, self._machine.resting(histories), self._model.hidden)
        return _Queries(codes, np.arange(len(query), dtype=np.int32), self._expected.centres.offsets(histories))


class _ByItem(_Scorer):
    """A visitor is a new softmax, whose weights rise evenly with the level. That rise is a ridge regression."""

    @cached_property
    def _problem(self) -> LeastSquares:
        # Codes are near ±½ in every unit, so a ridge of one for each unit keeps the prior on a score the same.
        ridge = np.full(self._model.hidden + 1, float(self._model.hidden))
        return LeastSquares.with_constant(self._plain_codes, ridge, np.zeros_like(ridge))

    def fold_in(self, query: Query) -> _Queries:
        histories = query.histories
        deviations, offsets = self._expected.centres.deviations(histories)
        if not self._model.baseline:
            deviations = histories.with_values(histories.data - self.levels.tilting[0])
        rises = self._problem.solve(Terms.of(deviations))
        weights = (rises[:, None] * self.levels.slopes[:, None]).reshape(-1, rises.shape[1])
        return _Queries(weights, np.arange(len(query), dtype=np.int32), offsets)
