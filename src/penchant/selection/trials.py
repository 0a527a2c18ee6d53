"""Trying models out on one validation split, against the clock. `tune` and `auto` share this."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, Self

import numpy as np

from penchant.data.dataset import Dataset, Goal
from penchant.data.ids import Ids
from penchant.errors import DataError, SettingError, TrainingError
from penchant.io.read import read
from penchant.metrics.names import parse_metrics
from penchant.metrics.ranking import HIT_METRICS
from penchant.metrics.rating import RATING_METRICS
from penchant.model.base import Model
from penchant.runtime.jit import work_clock
from penchant.runtime.pool import using_threads
from penchant.selection.results import ModelResult
from penchant.selection.suitable import trivial
from penchant.selection.targets import Conditions, Targets
from penchant.store.learned import Arrays
from penchant.store.metadata import Epoch
from penchant.store.snapshot import Snapshot
from penchant.training.fit import working
from penchant.training.holdout import hold_out
from penchant.training.loop import Loop
from penchant.training.search import validated, with_defaults
from penchant.training.validation import Validation

_PLAIN = Conditions()


def label_of(model: Model, params: dict[str, Any]) -> str:
    """The call that makes a model of this kind with these settings."""
    return f"{type(model).__name__}({', '.join(f'{name}={value!r}' for name, value in params.items())})"


def rounded(value: Any) -> Any:
    """Searches try values of three digits, so that a label is short and can be typed."""
    return float(f"{value:.3g}") if isinstance(value, float) else value


@dataclass(frozen=True, eq=False)
class Trial:
    model: Model
    """As it was asked for: the defaults are in, but not what training finds."""
    changes: dict[str, Any]
    seconds: float
    resolved: Model | None = None
    score: float = math.nan
    learned: Arrays | None = None
    curve: list[Epoch] = field(default_factory=list)
    fit_seconds: float = 0
    """What it would take to train `resolved` on the same rows."""
    outcome: str = "finished"

    @property
    def label(self) -> str:
        return label_of(self.model, self.changes)

    def row(self) -> dict[str, Any]:
        score = None if math.isnan(self.score) else self.score
        return {"model": self.label, "score": score, "seconds": round(self.seconds, 3), "outcome": self.outcome}


@dataclass(frozen=True, eq=False)
class TrialRunner:
    validation: Validation
    conditions: Conditions
    threads: int | None

    @classmethod
    def of(
        cls, model: Model, data: Dataset, metric: str | None, given: Any = None, conditions: Conditions = _PLAIN
    ) -> Self | None:
        """None where the data is too small to hold out enough. `given` are rows to validate on instead."""
        goal, seen = model.goal_for(data.scale), conditions.include_seen
        measure = None if metric is None else _measure(metric, goal)
        if goal == "rating" and (seen or conditions.is_filtered or conditions.rules):
            raise SettingError(f"{model!r} is chosen by its ratings, on which the options of lists have no bearing.")
        found = (
            hold_out(data, goal, model.seed, seen) if given is None else Validation.given(data, read(given), goal, seen)
        )
        if found is None:
            return None
        conditions = replace(conditions, catalogue=data.catalogue)
        validation = found.asking(seen, conditions.filters(data.users, data.items))
        if not validation.held_out.size:
            raise DataError("The filters leave none of the held-out likes, so there is nothing to choose by.")
        return cls(replace(validation, measure=measure), conditions, model.threads)

    @property
    def simplest(self) -> Model:
        return trivial(self.validation.goal)

    @property
    def training(self) -> Dataset:
        return self.validation.training

    def run(
        self,
        base: Model,
        changes: dict[str, Any],
        seconds: float = math.inf,
        watch: Callable[[Epoch], None] | None = None,
        as_given: bool = False,
    ) -> Trial:
        """`base` with its defaults and then `changes`, or the reverse `as_given`. A failure is an outcome too."""
        started, model = work_clock(), base
        loop = Loop(type(base).__name__, False, deadline=started + seconds, watch=watch, keeps=True)
        try:
            with using_threads(self.threads), working(base, base.threads):
                model = self.model_with(base, changes, as_given)
                found = validated(model, loop, self.validation)
        except TrainingError as error:
            return Trial(model, changes, work_clock() - started, outcome=f"failed: {error}")
        spent, resolved = work_clock() - started, type(model)(**found.params)
        epochs, ran = found.params.get("epochs"), len(found.curve)
        late = ran > 0 and spent + spent / ran > seconds
        if epochs and epochs > ran > 0:
            resolved, epochs = resolved.clone_with(epochs=ran), ran
        fit_seconds = spent - (found.curve[-1].seconds - found.curve[epochs - 1].seconds if epochs and ran else 0)
        outcome = "cut short" if late else "finished"
        return Trial(model, changes, spent, resolved, found.score, found.arrays, found.curve, fit_seconds, outcome)

    def model_with(self, base: Model, changes: dict[str, Any], as_given: bool) -> Model:
        data = self.training
        return (
            with_defaults(base.clone_with(**changes), data) if as_given else changed(with_defaults(base, data), changes)
        )

    def snapshot(self, trial: Trial) -> Snapshot:
        assert trial.resolved and trial.learned is not None
        return self.validation.snapshot(trial.resolved, trial.learned)

    def result(self, label: str, trial: Trial, users: Ids) -> ModelResult:
        """The trial's own score, with each user's part in it."""
        assert trial.resolved
        validation, data, snapshot = self.validation, self.training, self.snapshot(trial)
        model = trial.resolved.clone_with().adopt(
            replace(snapshot, metadata=replace(snapshot.metadata, curve=trial.curve))
        )
        held = validation.held_out
        if validation.goal == "ranking":
            held = held.where(np.isin(held.row_indices(), validation.ranked_users))
            held = held.with_values(np.full(held.size, data.scale.plain_like))
        rows = replace(data.interactions(held), protocol=validation.protocol)
        visits = None if validation.visits is None else data.interactions(validation.visits)
        metrics, targets = parse_metrics(validation.metric), Targets(rows, self.conditions, [data], visits)
        result = ModelResult.of(label, model, targets, metrics, users, trial.fit_seconds)
        return replace(result, scores={validation.metric: trial.score})

    def beats(self, trial: Trial, other: Trial, by: float = 0) -> bool:
        return not math.isnan(trial.score) and (
            math.isnan(other.score) or self.validation.gain(trial.score, other.score) > by
        )

    def describe(self) -> str:
        validation = self.validation
        return f"Validated by {validation.metric} on {validation.held_out.size:,} pairs: {validation.protocol}."


def changed(model: Model, changes: dict[str, Any]) -> Model:
    """A setting that has only followed another, as user_reg follows reg, goes on doing so."""
    params = model.get_params()
    followers = {
        other: value
        for name, value in changes.items()
        for other, declared in model.settings.items()
        if declared.follows == name and params[other] == params[name]
    }
    return model.clone_with(**followers | changes)


def search_ranges(base: Model, model: Model) -> dict[str, tuple[float, float]]:
    """Of the settings that `base` leaves open, where `model` is it with its defaults in. A declared range that misses
    the default is for another scale of data, or another form of the model, and is moved to have it in its middle.
    """
    ranges, fixed = {}, base.changed_params()
    for name, declared in model.settings.items():
        if (
            declared.search
            and name not in fixed
            and name not in model.inactive_params()
            and (value := getattr(model, name))
        ):
            low, high = declared.search
            if low > 0 and not low <= value <= high:
                low, high = value * (low / high) ** 0.5, value * (high / low) ** 0.5
            ranges[name] = declared.nearest(min(low, value)), declared.nearest(max(high, value))
    return {name: (low, high) for name, (low, high) in ranges.items() if low < high}


def check_seconds(seconds: Any) -> float:
    if isinstance(seconds, bool) or not isinstance(seconds, Real) or not 0 < float(seconds) < math.inf:
        raise SettingError(f"seconds must be a number above 0, not {seconds!r}.")
    return float(seconds)


def _measure(label: str, goal: Goal) -> tuple[str, int]:
    metric, known = parse_metrics(label)[0], RATING_METRICS if goal == "rating" else HIT_METRICS
    if metric.name not in known:
        raise SettingError(f"With goal={goal!r}, models are chosen by one of {', '.join(known)}, not {label!r}.")
    return metric.name, metric.n
