"""Factorization machines over ids, attributes, histories and context."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np

from penchant.data.dataset import Dataset, Goal
from penchant.data.values import Scale
from penchant.errors import DataError, SettingError
from penchant.linalg.csr import CSR, one_hot
from penchant.model.iterative import IterativeModel
from penchant.model.likes import FromLikes
from penchant.models.factors.bpr import usual_draws
from penchant.models.factors.tables import factor_arrays
from penchant.models.fm.design import Design, placed
from penchant.models.fm.encoding import Encoder
from penchant.models.fm.folding import ridges_of_means
from penchant.models.fm.machine import Machine, MachineTrainer
from penchant.models.fm.pairwise import Pairwise
from penchant.models.fm.penalty import MOST_CASES
from penchant.models.fm.polynomials import as_vectors, power_sums
from penchant.models.fm.posterior import declared_draws
from penchant.models.fm.problem import Problem
from penchant.models.fm.scorer import SHARED_FEATURES, FMScorer, Recipe, kept_encoders
from penchant.models.fm.solver import Solver
from penchant.runtime.jit import Ints
from penchant.scoring.scorer import Scorer
from penchant.store.learned import Array, Arrays, Declared
from penchant.store.snapshot import Snapshot
from penchant.training.loop import Stopping, Trainer
from penchant.training.search import Search, given_params
from penchant.training.settings import setting
from penchant.training.tags import Tags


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
    tags = Tags(goals=("rating", "ranking"), uses_attributes=True, scores_new_items=True, uses_order=True)

    goal: Literal["rating", "ranking", "binary"] = setting(
        str, "What to learn; by default rating, where the data holds ratings", choices=("rating", "ranking", "binary")
    )
    other_items: bool = setting(bool, "Whether the user's other items are features, each 1/√count", default=False)
    other_users: bool = setting(
        bool, "Whether the item's other users are features, counted as at least 30", default=False
    )
    last_item: bool = setting(
        bool, "Whether the user's previous item, by time or else by row, is a feature", default=False
    )
    draws: int = setting(int, "Ranking: how many random items each negative is chosen from", least=1, most=1000)

    def goal_for(self, scale: Scale) -> Goal:
        if self.goal == "ranking" and self.solver in ("gibbs", "als"):
            raise SettingError("FM learns to rank by SGD alone. Leave the solver out, or use goal='rating'.")
        rates = self.solver in ("gibbs", "als") or scale.is_predictable
        return "ranking" if self.goal == "ranking" or not (self.goal or rates) else "rating"

    def prepare(self, data: Dataset) -> Dataset:
        if self.goal != "binary":
            return data
        labels = data.events.filled("values")
        if not np.isin(labels, (0, 1)).all():
            raise DataError(f"goal='binary' takes values of 0 and 1, not {labels[~np.isin(labels, (0, 1))][0]:g}.")
        histories = data.histories.with_values(np.minimum(data.histories.data, 1))
        return replace(data, histories=histories, scale=replace(data.scale, low=0.0, high=1.0))

    def check_data(self, data: Dataset) -> None:
        for attributes in filter(None, data.attributes.values()):
            fields = Encoder.learned(attributes, calendar=False).fields
            if fields and not any(field.levels for field in fields):
                raise DataError(f"No two rows share a value in {', '.join(attributes)}, so nothing can be learned.")

    def defaults(self, data: Dataset) -> dict[str, Any]:
        goal, pairs = self.goal or self.goal_for(data.scale), data.histories.size
        solver = self.solver or ("sgd" if goal == "ranking" else "gibbs")
        defaults = super().defaults(data) | self._usual(solver, data.spread if goal == "rating" else 1)
        defaults |= {"goal": goal, "factors": 32 if pairs > 300_000 else 16, "draws": 1}
        if goal == "ranking":
            reg = 0.01 if self.reg is None else self.reg
            defaults |= {"factors": 64, "draws": usual_draws(data), "reg": reg, "bias_reg": reg}
        if solver == "als" and self.reg is None and data.n_rows <= MOST_CASES:
            usual = self.clone_with(**defaults | given_params(self))
            problem = Problem(usual, data)
            defaults["reg"] = usual._chosen_reg(problem.design, problem.targets)
        return defaults | ({"epochs": int(np.clip(1e8 / pairs, 50, 200))} if solver == "gibbs" else {})

    def stopping(self, data: Dataset) -> Stopping:
        if self.solver == "als":
            return Stopping(usual=15, fewest=3, most=40, patience=2, least_gain=1e-4)
        return Stopping(usual=30, fewest=6, most=80, patience=4, least_gain=2e-3 if self.goal == "ranking" else 1e-4)

    def search(self, data: Dataset) -> Search | None:
        return Search(("reg",)) if self.solver == "als" else None

    def inactive_params(self) -> set[str]:
        return {"gibbs": {"reg", "lr"}, "als": {"lr"}, "sgd": set[str]()}[self.solver]

    def arrays(self) -> Declared:
        width, histories = self._layout.width, {"other_item": self.other_items, "last_item": self.last_item}
        arrays = factor_arrays(width - 1) | {"user_biases": Array("user"), "item_biases": Array("item")}
        arrays |= {f"{kind}_features": Array(kind, width) for kind in ("attribute", "context")}
        arrays |= {f"{kind}_features": Array("item" if used else 0, width) for kind, used in histories.items()}
        arrays |= {f"{kind}_encoder": Array(f"{kind} JSON", dtype=np.uint8) for kind in ("user", "context")}
        arrays |= {} if self.goal == "ranking" else {"ridges": Array(width)}
        return arrays | (declared_draws(self._drawn_layout.width) if self.solver == "gibbs" else {})

    def trainer(self, data: Dataset, generator: np.random.Generator) -> Trainer:
        return _Trainer(self, data, generator)

    def scorer(self, snapshot: Snapshot) -> Scorer[Any]:
        return FMScorer(self._recipe, snapshot)

    def remembers(self, snapshot: Snapshot) -> bool:
        data, users, context = snapshot.dataset, *kept_encoders(snapshot.learned)
        if users.outlives(users.encode(data.attributes["user"], data.n_users)):
            return True
        return context.outlives(context.encode(data.events.context, data.events.size))

    @property
    def _recipe(self) -> Recipe:
        return Recipe(
            self._layout, self.goal, self.solver, self.other_items, self.last_item,
            self.strength, self.draws, self.reg,
        )  # fmt: skip


class _Trainer(Trainer):
    """Its outputs are each user, with their last item and the usual context; each item; and each shared feature."""

    state = ("_inner",)

    def __init__(self, model: FM, data: Dataset, generator: np.random.Generator) -> None:
        self._model, self._data, self._recipe, problem = model, data, model._recipe, Problem(model, data)
        rows, blocks, design = problem.cases, problem.blocks, problem.design
        self._sides, self._context_encoder = problem.sides, rows.context_encoder
        self._shared = self._recipe.user_parts(
            self._sides["user"].rows, rows.pairs, rows.last_items, rows.context_encoder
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
        solver = self._solver(problem, generator)
        self._inner = MachineTrainer(solver, sweeps, CSR.stacked(outputs), weights, len(sides), self._stand_ins(design))

    def _solver(self, problem: Problem, generator: np.random.Generator) -> Solver:
        model, design, targets = self._model, problem.design, problem.targets
        if model.goal != "ranking":
            return model._solver(design, targets, generator)
        start, touched = model._start(design, targets, generator), self._data.histories.column_counts() > 0
        return Pairwise(*start, model._penalties(targets), model.lr, problem.cases.pairs, touched, model.draws)

    def _stand_ins(self, design: Design) -> tuple[Ints, CSR] | None:
        """Where no case has shown what "not known" means, it is the mean of the column's other features."""
        shares = design.feature_totals(1) / design.n_cases
        encoders = {f"{side}_attributes": own.encoder for side, own in self._sides.items()} | {
            "context": self._context_encoder
        }
        fields = [
            design.features[name].start + np.arange(first, stop, dtype=np.int32)
            for name, encoder in encoders.items()
            for first, stop in zip(encoder.edges, encoder.edges[1:], strict=False)
        ]
        fields = [field for field in fields if not shares[field[0]]]
        means = [CSR.single(field, shares[field].astype(np.float32), len(shares)) for field in fields]
        return (np.array([field[0] for field in fields], np.int32), CSR.stacked(means)) if fields else None

    def step(self, epoch: int) -> float:
        return self._inner.step(epoch)

    def arrays(self) -> Arrays:
        edges = np.cumsum([1, *self._data.histories.shape])
        intercept, users, items, shared = np.split(self._inner.arrays()["expansions"], edges)
        items = self._model._layout.facing(items)
        heights = [self._shared[part].width if part in self._shared else 0 for part in SHARED_FEATURES.values()]
        tables = dict(zip(SHARED_FEATURES, np.split(shared, np.cumsum(heights)[:-1]), strict=True))
        return tables | {
            "user_encoder": self._sides["user"].encoder.to_json(), "context_encoder": self._context_encoder.to_json(),
            "user_factors": users[:, 1:], "user_biases": users[:, 0],
            "item_factors": items[:, 1:], "item_biases": items[:, 0] + intercept[0, 0],
        }  # fmt: skip

    def finish(self) -> Arrays:
        arrays, model, inner, data = self.arrays(), self._model, self._inner, self._data
        if model.goal == "ranking":  # The loss leaves each user's level open, and an audience compares users.
            arrays["item_factors"] = arrays["item_factors"] - arrays["item_factors"].mean(axis=0)
            arrays["user_biases"] = np.zeros_like(arrays["user_biases"])
        else:
            layout, users = model._layout, np.column_stack([arrays["user_biases"], arrays["user_factors"]])
            tables = layout.tables(np.concatenate([arrays[name] for name in SHARED_FEATURES]))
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
