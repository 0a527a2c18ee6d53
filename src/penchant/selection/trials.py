"""Trying models out on one validation split, against the clock. `tune` and `auto` share this."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, Self

import numpy as np

from penchant.data.dataset import Dataset, Goal
from penchant.data.interactions import Interactions
from penchant.errors import SettingError, TrainingError
from penchant.io.read import read
from penchant.metrics.names import parse_metrics
from penchant.metrics.ranking import HIT_METRICS
from penchant.metrics.rating import RATING_METRICS
from penchant.model.base import Model
from penchant.runtime.jit import work_clock
from penchant.runtime.pool import using_threads
from penchant.store.learned import Arrays
from penchant.store.metadata import Epoch
from penchant.store.snapshot import Snapshot
from penchant.training.fit import working
from penchant.training.holdout import hold_out
from penchant.training.loop import Loop
from penchant.training.search import validated, with_defaults
from penchant.training.validation import Validation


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
        shown = (
            f"{name}={value:.3g}" if isinstance(value, float) else f"{name}={value}"
            for name, value in self.changes.items()
        )
        return f"{type(self.model).__name__}({', '.join(shown)})"

    def row(self) -> dict[str, Any]:
        score = None if math.isnan(self.score) else self.score
        return {"model": self.label, "score": score, "seconds": round(self.seconds, 3), "outcome": self.outcome}


@dataclass(frozen=True, eq=False)
class TrialRunner:
    validation: Validation
    held_out: Interactions
    threads: int | None

    @classmethod
    def of(cls, model: Model, data: Dataset, metric: str | None, given: Any = None) -> Self | None:
        """None where the data is too small to hold out enough. `given` are rows to validate on instead."""
        goal = model.goal_for(data.scale)
        measure = None if metric is None else _measure(metric, goal)
        if given is not None:
            validation = Validation.given(data, rows := read(given), goal)
        elif found := hold_out(data, goal, model.seed):
            validation, rows = found, data.interactions(found.held_out).take(np.ones(found.held_out.size, np.bool_))
        else:
            return None
        return cls(replace(validation, measure=measure), rows, model.threads)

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

    def to_repeat(self, base: Model, model: Model, changes: dict[str, Any]) -> dict[str, Any]:
        """The settings with which `base` is `model`. Giving one can move the defaults of others."""
        while True:
            found = with_defaults(base.clone_with(**changes), self.training).get_params()
            moved = {name: value for name, value in model.get_params().items() if value != found[name]}
            if not moved:
                return changes
            changes = changes | dict([min(moved.items(), key=lambda setting: not isinstance(setting[1], str))])

    def snapshot(self, trial: Trial) -> Snapshot:
        assert trial.resolved and trial.learned is not None
        return self.validation.snapshot(trial.resolved, trial.learned)

    def model(self, resolved: Model, learned: Arrays, curve: list[Epoch]) -> Model:
        """A whole model, trained without the validation rows."""
        snapshot = self.validation.snapshot(resolved, learned)
        return resolved.clone_with().adopt(replace(snapshot, metadata=replace(snapshot.metadata, curve=curve)))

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
    ranges, fixed = {}, {name for name, declared in base.settings.items() if getattr(base, name) != declared.default}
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
