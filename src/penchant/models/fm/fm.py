"""Factorization machines over ids, attributes, histories and context."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np

from penchant.data.dataset import Dataset, Goal
from penchant.data.features import Features, read_tables
from penchant.data.interactions import Interactions
from penchant.data.values import Scale
from penchant.errors import DataError, SettingError
from penchant.linalg.csr import CSR, one_hot
from penchant.model.iterative import IterativeModel
from penchant.model.settings import setting
from penchant.models.factors.bpr import like_weights, usual_draws
from penchant.models.factors.pooled import pool_weights
from penchant.models.fm.design import Block, Design, Part, distinct_rows, placed
from penchant.models.fm.folding import ridges_of_means
from penchant.models.fm.machine import Machine, MachineTrainer
from penchant.models.fm.pairwise import Pairwise
from penchant.models.fm.polynomials import as_vectors, power_sums
from penchant.models.fm.scorer import FMScorer, Recipe
from penchant.models.fm.solver import Solver, Targets
from penchant.models.from_likes import FromLikes
from penchant.runtime.jit import Floats, Ints
from penchant.scoring.scorer import Scorer
from penchant.store.arrays import Named
from penchant.store.state import State
from penchant.training.loop import Stopping, Trainer
from penchant.training.search import Search


class FM(Machine, FromLikes, IterativeModel):
    """A factorization machine: ids, attributes and context all interact, through a vector for each feature.

        ŷ = w₀ + Σ w_p x_p + Σ_{p<p'} (v_p·v_p') x_p x_p'  + the like for three features and more, up to `degree`

    The features are the user, the item, and what `fit` is given as `user_features`, `item_features` and `context`.
    Gibbs sampling learns a prior for each column and factor, and averages its draws as `BayesianMF` does. ALS
    minimises Σ e² + reg |V|² + bias_reg |w|². Ranking has BPR's loss and hard sampler. With `goal="binary"` the values
    are 0 and 1, each row counts on its own, and `predict` gives the probability of 1.

    Rendle 2010, "Factorization Machines"; Rendle 2013; Blondel et al. 2016.
    """

    name = "fm"
    goals = ("rating", "ranking")
    takes_features = True

    goal: Literal["rating", "ranking", "binary"] = setting(
        str, "By default rating, where the data holds ratings", choices=("rating", "ranking", "binary")
    )
    other_items: bool = setting(bool, "Whether the user's other items are features, each 1/√count", default=False)
    other_users: bool = setting(bool, "The same for the item's other users", default=False)
    last_item: bool = setting(bool, "Whether the user's previous item is, by time or else by row", default=False)
    draws: int = setting(int, "Ranking: how many items a negative is the best-scoring of", least=1, most=1000)

    def _goal(self, scale: Scale) -> Goal:
        if self.goal == "ranking" and self.solver in ("gibbs", "als"):
            raise SettingError("FM learns to rank by SGD alone. Leave the solver out, or use goal='rating'.")
        rates = self.solver in ("gibbs", "als") or scale.is_predictable
        return "ranking" if self.goal == "ranking" or not (self.goal or rates) else "rating"

    def _with_features(self, rows: Interactions, sources: dict[str, Any]) -> tuple[Interactions, Features]:
        tables, ids = read_tables(sources, {"user": rows.users, "item": rows.items}, must_match=True)
        rows = rows.among(ids["user"], ids["item"]) if tables else rows
        return rows, Features.of(rows, tables, ordered=self.last_item or self.goal == "binary")

    def _targets(self, data: Dataset) -> Dataset:
        if self.goal != "binary":
            return data
        labels = _features(data).events.data
        if not np.isin(labels, (0, 1)).all():
            raise DataError(f"goal='binary' takes values of 0 and 1, not {labels[~np.isin(labels, (0, 1))][0]:g}.")
        histories = data.histories.with_values(np.minimum(data.histories.data, 1))
        return replace(data, histories=histories, scale=replace(data.scale, low=0.0, high=1.0))

    def _defaults(self, data: Dataset) -> dict[str, Any]:
        goal, pairs = self.goal or self._goal(data.scale), data.histories.size
        solver = self.solver or ("sgd" if goal == "ranking" else "gibbs")
        defaults = super()._defaults(data) | self._usual(solver, data.spread if goal == "rating" else 1)
        defaults |= {"goal": goal, "factors": 32 if pairs > 300_000 else 16, "draws": 1}
        if goal == "ranking":
            reg = 0.01 if self.reg is None else self.reg
            defaults |= {"factors": 64, "draws": usual_draws(data), "reg": reg, "bias_reg": reg}
        return defaults | ({"epochs": int(np.clip(1e8 / pairs, 50, 200))} if solver == "gibbs" else {})

    def _stopping(self, data: Dataset) -> Stopping:
        if self.solver == "als":
            return Stopping(usual=15, fewest=3, most=40, patience=2, least_gain=1e-4)
        return Stopping(usual=30, fewest=6, most=80, patience=4, least_gain=2e-3 if self.goal == "ranking" else 1e-4)

    def _search(self, data: Dataset) -> Search | None:
        return Search(("reg",)) if self.solver == "als" else None

    def inactive_params(self) -> set[str]:
        return {"gibbs": {"reg", "lr"}, "als": {"lr"}, "sgd": set[str]()}[self.solver]

    def _trainer(self, data: Dataset, generator: np.random.Generator) -> Trainer:
        return _Trainer(self, data, generator)

    def _scorer(self, state: State) -> Scorer[Any]:
        return FMScorer(self._recipe, state)

    @property
    def _recipe(self) -> Recipe:
        return Recipe(
            self._layout, self._drawn_layout.width, self.goal, self.solver, self.other_items, self.last_item,
            self.strength, self.draws, self.reg,
        )  # fmt: skip


def _features(data: Dataset) -> Features:
    assert data.features
    return data.features


class _Rows:
    """The cases to learn from: a pair each, or with context or order, the rows as they happened."""

    def __init__(self, model: FM, data: Dataset) -> None:
        features, pairs = _features(data), data.histories
        if model.goal == "ranking":
            pairs = like_weights(pairs, data.scale, model.strength)
        self.pairs, events = pairs, features.events
        self.previous = self.contexts = None
        self.users, self.items, self.values = pairs.row_indices(), pairs.indices, pairs.data
        self.last_items = np.full(len(pairs), -1)
        if not events.size:
            return
        present = data.histories.holds(events.row_indices(), events.indices)  # Validation may have held some out.
        events = events.where(present)
        self.last_items = replace(features, events=events).last_items()
        owners, previous = events.row_indices(), np.roll(events.indices, 1)
        previous[np.diff(owners, prepend=-1) > 0] = -1
        places = pairs.find(owners, events.indices)
        chosen = self._chosen(model, data.scale, places, events.data)
        self.users, self.items, self.previous = owners[chosen], events.indices[chosen], previous[chosen]
        self.values = events.data if model.goal == "binary" else pairs.data[places[chosen]]
        self.contexts = features.context.rows.take(np.flatnonzero(present)[chosen])
        if model.goal == "ranking":  # A pair's weight is shared between its rows.
            self.values = self.values / np.bincount(places[chosen])[places[chosen]].astype(np.float32)

    @staticmethod
    def _chosen(model: FM, scale: Scale, places: np.ndarray, values: Floats) -> np.ndarray:
        if model.goal == "binary":
            return np.arange(len(places))
        if model.goal == "ranking" and scale.kind == "counts":
            return np.flatnonzero((places >= 0) & (values > 0))
        latest = np.full(places.max() + 2, -1)
        latest[places] = np.arange(len(places))
        return np.sort(latest[:-1][latest[:-1] >= 0])


class _Trainer(Trainer):
    """Its outputs are each user, with their last item and the usual context; each item; and each shared feature."""

    def __init__(self, model: FM, data: Dataset, generator: np.random.Generator) -> None:
        self._model, self._data, features, rows = model, data, _features(data), _Rows(model, data)
        blocks = self._blocks(rows)
        design, self._recipe = Design.of(blocks), model._recipe
        self._shared = self._recipe.user_parts(
            features.user.rows, rows.pairs, rows.last_items, features.context.encoder
        )
        width, shared = design.matrix.width, [design.features[name] for name in self._shared]
        outputs = [
            placed({"user": blocks[0].parts["user"].rows} | self._shared, design.features, width),
            design.matrix.part(design.row_spans[1]),
            one_hot(np.r_[tuple(shared)], width),
        ]
        sides = design.row_uses[: design.row_spans[1].stop]
        weights = np.concatenate([sides, design.feature_totals(2)[np.r_[tuple(shared)]] * 0.1])
        sweeps = model.epochs if model.solver == "gibbs" else None
        solver = self._solver(design, rows, generator)
        self._inner = MachineTrainer(solver, sweeps, CSR.stacked(outputs), weights, len(sides), self._stand_ins(design))

    def _blocks(self, rows: _Rows) -> list[Block]:
        model, features, (n_users, n_items) = self._model, _features(self._data), rows.pairs.shape
        blocks = []
        for side, count, cases in (("user", n_users, rows.users), ("item", n_items, rows.items)):
            encoded = getattr(features, side)
            parts = {side: Part(one_hot(np.arange(count), count))}
            parts[f"{side}_attributes"] = Part(encoded.rows, encoded.encoder.groups())
            if getattr(model, name := "other_items" if side == "user" else "other_users"):
                parts[name] = Part(
                    pool_weights(rows.pairs if side == "user" else rows.pairs.transposed()), centred=True
                )
            blocks.append(Block(parts, cases))
        if model.last_item and rows.previous is not None:
            blocks.append(Block({"last_item": Part(one_hot(np.arange(-1, n_items), n_items))}, rows.previous + 1))
        if (encoder := features.context.encoder).width and rows.contexts is not None:
            distinct, codes = distinct_rows(encoder.known(rows.contexts))
            blocks.append(Block({"context": Part(distinct, encoder.groups())}, codes))
        return blocks

    def _solver(self, design: Design, rows: _Rows, generator: np.random.Generator) -> Solver:
        model = self._model
        if model.goal != "ranking":
            return model._solver(design, Targets.of(rows.values, model.goal == "binary"), generator)
        weights = Targets(rows.values, binary=False)
        start = model._start(design, weights, generator)
        return Pairwise(*start, model._penalties(weights), model.lr, rows.pairs, model.draws)

    def _stand_ins(self, design: Design) -> tuple[Ints, CSR] | None:
        """Where no case has shown what "not known" means, it is the mean of the column's other features."""
        features, shares = _features(self._data), design.feature_totals(1) / design.n_cases
        encoders = {"user_attributes": features.user, "item_attributes": features.item, "context": features.context}
        fields = [
            design.features[name].start + np.arange(first, stop, dtype=np.int32)
            for name, encoded in encoders.items()
            for first, stop in zip(encoded.encoder.edges, encoded.encoder.edges[1:], strict=False)
        ]
        fields = [field for field in fields if not shares[field[0]]]
        means = [CSR.single(field, shares[field].astype(np.float32), len(shares)) for field in fields]
        return (np.array([field[0] for field in fields], np.int32), CSR.stacked(means)) if fields else None

    def step(self, epoch: int) -> float:
        return self._inner.step(epoch)

    def arrays(self) -> Named:
        edges = np.cumsum([1, *self._data.histories.shape])
        intercept, users, items, shared = np.split(self._inner.arrays()["expansions"], edges)
        items = self._model._layout.facing(items)
        return {
            "user_factors": users[:, 1:], "user_biases": users[:, 0], "shared_features": shared,
            "item_factors": items[:, 1:], "item_biases": items[:, 0] + intercept[0, 0],
        }  # fmt: skip

    def finish(self) -> Named:
        arrays, model, inner, data = self.arrays(), self._model, self._inner, self._data
        if model.goal != "ranking":
            layout, users = model._layout, np.column_stack([arrays["user_biases"], arrays["user_factors"]])
            tables = layout.tables(arrays["shared_features"])
            own = users - layout.expansion(power_sums(Recipe.joined(self._shared), tables))
            noise = 1 if model.goal == "binary" else max(inner.noise, 1e-4 * data.spread**2)
            raters = [as_vectors(part[data.histories.lengths() > 0]) for part in (own, users)]
            arrays["ridges"] = ridges_of_means(raters[0], raters[1], noise, arrays["item_factors"], data.histories)
        if inner.posterior:
            intercepts, user_draws, item_draws = np.split(inner.posterior.draws, [1, 1 + data.n_users])
            item_draws = model._drawn_layout.facing(item_draws)
            item_draws[:, :, 0] += intercepts[:, :, 0]
            noises = np.full(data.n_users, inner.noise, np.float32)
            arrays |= {"user_draws": user_draws, "item_draws": item_draws, "user_noise": noises}
        return arrays
