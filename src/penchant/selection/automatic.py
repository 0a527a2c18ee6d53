"""`auto`: the best model that can be found in a given time."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from penchant.data.dataset import Dataset
from penchant.data.interactions import Interactions
from penchant.io.read import read
from penchant.io.replace import StrPath
from penchant.model.base import Model
from penchant.models.blend import Blend
from penchant.models.blend_weights import Blender
from penchant.models.members import together
from penchant.runtime import progress as bars
from penchant.runtime.jit import Doubles, work_clock
from penchant.runtime.pool import single_threaded_blas, using_threads
from penchant.selection.final import as_typed, dataset_for, params_to_type, too_small, train_in_time, with_choice
from penchant.selection.report import Report
from penchant.selection.suitable import as_model, goal_for, suitable, trivial
from penchant.selection.trials import Trial, TrialRunner, check_seconds, label_of, rounded, search_ranges
from penchant.store.choice import Choice
from penchant.training.fit import snapshot_of
from penchant.training.search import LEAST_GAIN, line_search, with_defaults

_ROWS_A_SECOND = 25_000  # With more rows than this for each second, models are tried on a sample of the users.
_RACE_SHARE, _ONE_MODELS_SHARE = 0.5, 0.17
_LEADERS, _MOST_MEMBERS = 3, 5
_REFIT_MARGIN = 1.1
_WORTH_OVERRUNNING = 10  # times the least gain that counts
_STEP = 2.0
_MOST_STEPS, _MOST_SWEEPS = 20, 1000


def auto(
    data: Any, goal: str | None = None, seconds: float = 60, *, metric: str | None = None, models: Any = None,
    titles: Any = None, report: StrPath | Report | None = None, seed: int = 0, threads: int | None = None,
    progress: bool | None = None,
) -> Model:  # fmt: skip
    """Race the models that suit `data`, tune the leaders, blend them if that helps, and train on all the rows.

    The model's `choice` says what was chosen and why.

    Args:
        data: anything that `penchant.read` takes.
        goal: "rating" or "ranking"; by default rating, where the data holds ratings.
        seconds: for all of that, but not for reading, first-time compiling or the report.
        metric: what to choose by, on a part of `data`; by default rmse or ndcg@50.
        models: the ones to try, instead of those that suit the data.
        titles: a table or a dict of items' titles, as for `fit`.
        report: an HTML file to write.
        seed: of the held-out rows, and of every model.
        threads: how many to use; by default all.
        progress: whether to show a bar; by default, on a terminal.
    """
    budget, page, rows = check_seconds(seconds), None if report is None else Report.of(report), read(data)
    clock, given = _Clock(budget), [as_model(model) for model in models or ()]
    aim = goal_for(rows, goal, [model for model in given if len(model.tags.goals) == 1])
    base = trivial(aim).clone_with(seed=seed, threads=threads)
    candidates = [as_model(model, aim) for model in given] or suitable(rows, aim, budget * _ONE_MODELS_SHARE)
    candidates = [model.clone_with(seed=seed, threads=threads) for model in candidates]
    if models:
        Blend([base, *candidates]).goal_for(rows.scale)  # This refuses any that could not be blended.
    sample = _sample(rows, budget, seed)
    dataset = dataset_for(base, rows, {"titles": titles})
    if (runner := TrialRunner.of(base, dataset if sample is rows else dataset_for(base, sample, {}), metric)) is None:
        return too_small(candidates[0], dataset, page)
    with using_threads(threads), single_threaded_blas(), bars.progress_bar("Choosing", None, progress) as show:
        search = AutoSearch(runner, clock, dataset.size / runner.training.size, show)
        search.race([base, *candidates])
        if sample is rows:  # What is best for a sample is not best for all.
            search.improve()
        members, weights = search.blend()
        show(len(search.trials), "training on all rows")
        fitted, trained = _train_all(members, weights, dataset, search, sample is rows)
    params = [params_to_type(model, dataset, search.named(one)) for model, one in zip(trained, members, strict=True)]
    labels = [label_of(model, own) for model, own in zip(trained, params, strict=True)]
    choice = search.choice(members, labels, {model.name: own for model, own in zip(trained, params, strict=True)})
    if sample is not rows:
        choice.reasons.append(
            f"For want of time, models were tried on the {len(sample):,} rows of some users, and not tuned."
        )
    if page:
        page.on_search(with_choice(fitted, choice), rows, runner, search.field(members, labels, weights))
    return with_choice(fitted, choice)


class _Clock:
    def __init__(self, budget: float) -> None:
        self.budget, self._end = budget, work_clock() + budget

    @property
    def left(self) -> float:
        return self._end - work_clock()


def _sample(rows: Interactions, budget: float, seed: int) -> Interactions:
    share = max(_ROWS_A_SECOND * budget, 200_000) / len(rows)
    return (
        rows if share > 0.8 else rows.take((np.random.default_rng(seed).random(rows.n_users) < share)[rows.user_index])
    )


class AutoSearch:
    def __init__(self, runner: TrialRunner, clock: _Clock, growth: float, show: bars.Report) -> None:
        self.runner, self.clock, self._growth, self._show = runner, clock, growth, show
        self.trials: list[Trial] = []
        self._best: dict[Model, Trial] = {}
        self._least_gain = LEAST_GAIN[runner.validation.goal]
        self._blending_seconds, self._score, self._shares = 0.0, math.nan, np.ones(1)
        self.overruns = False

    def refit_seconds(self, trials: list[Trial]) -> float:
        return _REFIT_MARGIN * self._growth * sum(trial.fit_seconds for trial in trials)

    def base_of(self, best: Trial) -> Model:
        return next(base for base, trial in self._best.items() if trial is best)

    def named(self, best: Trial) -> list[str]:
        """The settings that were given or searched."""
        return [*self.base_of(best).changed_params(), *best.changes]

    def _ranked(self) -> list[Trial]:
        sign = 1 if self.runner.validation.goal == "rating" else -1
        return sorted(self._best.values(), key=lambda trial: sign * trial.score)

    def _try(self, base: Model, changes: dict[str, Any], seconds: float) -> bool:
        """Whether that has given a clearly better model of its kind."""
        self._show(len(self.trials), type(base).__name__)
        trial, earlier = self.runner.run(base, changes, seconds), self._best.get(base)
        self.trials.append(replace(trial, learned=None))
        better = trial.resolved is not None and (
            earlier is None or self.runner.beats(trial, earlier, self._least_gain / 2)
        )
        if better:
            self._best[base] = trial
        return better

    def race(self, candidates: list[Model]) -> None:
        """Each model once. None gets longer than it could have again, on all the rows."""
        clock = self.clock
        for at, base in enumerate(candidates):
            spare = clock.left - self.refit_seconds(self._ranked()[:_LEADERS])
            seconds = min(_ONE_MODELS_SHARE * clock.budget, spare / (1 + _REFIT_MARGIN * self._growth))
            if at > 1 and (clock.left < (1 - _RACE_SHARE) * clock.budget or seconds < 0.03 * clock.budget):
                self.trials.append(Trial(base, {}, 0, outcome="no time"))
            elif base.tags.averages_draws and base.get_params()["epochs"] is None:
                pace = self.runner.run(base, {"epochs": 4})
                sweep = float(np.diff([epoch.seconds for epoch in pace.curve]).min()) if pace.curve else math.inf
                self._try(base, {"epochs": int(np.clip(0.5 * seconds / sweep, 8, 200))}, seconds)
            else:
                self._try(base, {}, seconds)

    def improve(self) -> None:
        """The leaders of the blend take turns at a step in one setting, while there is time to spare."""
        started, (members, _) = self.clock.left, self.blend()
        self._blending_seconds = started - self.clock.left
        chosen = [self.base_of(member) for member in members]
        walks = {base: self._steps(base) for base in chosen[:_LEADERS]}
        while walks:
            for base, walk in list(walks.items()):
                best = self._best[base]
                spare = (
                    self.clock.left - self.refit_seconds([self._best[one] for one in chosen]) - self._blending_seconds
                )
                if any(one.tags.averages_draws for one in chosen):
                    spare -= 0.15 * self.clock.budget
                # A better model may also be slower to train again.
                seconds = min((spare + self.refit_seconds([best])) / (1 + _REFIT_MARGIN * self._growth), spare)
                if seconds < 1.3 * best.seconds or (changes := next(walk, None)) is None:
                    del walks[base]
                else:
                    self._try(base, changes, seconds)

    def _steps(self, base: Model) -> Iterator[dict[str, Any]]:
        """Up, or else down, in each setting for as long as that helps; and then once more in smaller steps."""
        usual = with_defaults(base, self.runner.training)
        ranges = search_ranges(base, usual)
        first = usual_search.names if (usual_search := usual.search(self.runner.training)) else ()
        for step in (_STEP, _STEP**0.5):
            for name in sorted(ranges, key=lambda name: name not in first):
                low, high = ranges[name]
                for factor in line_search(lambda: self._best[base], step, _MOST_STEPS):
                    best = self._best[base]
                    current = getattr(best.model, name)
                    value = base.settings[name].nearest(rounded(min(max(current * factor, low / _STEP), high * _STEP)))
                    if value != current:
                        yield best.changes | {name: value}

    def blend(self) -> tuple[list[Trial], Doubles]:
        """The members, by falling share. A model is left out if it adds next to nothing, or for want of time."""
        ranked, gain = self._ranked(), self.runner.validation.gain
        in_time = [one for one in ranked if self.refit_seconds([one]) < self.clock.left]
        # A model that is clearly better is worth more than the deadline.
        self.overruns = not in_time or gain(ranked[0].score, in_time[0].score) > _WORTH_OVERRUNNING * self._least_gain
        ranked = ranked[:1] if self.overruns else in_time[: _MOST_MEMBERS + 1]
        self._score, self._shares, leader = ranked[0].score, np.ones(1), ranked[0]
        # A blend scores every item, which would take a model that scores only its candidates far too long.
        if len(ranked := [one for one in ranked if not one.model.tags.reranks_candidates]) < 2:
            return [leader], np.ones(1)
        blender = Blender(self.runner.validation, [self.runner.snapshot(trial) for trial in ranked])
        weights, score = blender.best(range(len(ranked)))
        while len(used := np.flatnonzero(weights)) > 1:
            shares = blender.shares(weights)
            late = self.refit_seconds([ranked[at] for at in used]) > self.clock.left
            weakest = min(used, key=lambda at: shares[at] / (ranked[at].fit_seconds + 1e-3 if late else 1))
            if not late and len(used) <= _MOST_MEMBERS and shares[weakest] > 0.04:
                break
            weights, score = blender.best(int(at) for at in used if at != weakest)
        if gain(score, leader.score) <= self._least_gain:
            return [leader], np.ones(1)
        shares = blender.shares(weights)
        order = np.argsort(-shares, kind="stable")[: len(used)]
        self._score, self._shares = score, shares[order]
        return [ranked[at] for at in order], weights[order]

    def choice(self, members: list[Trial], labels: list[str], params: dict[str, Any]) -> Choice:
        metric, leader, base = self.runner.validation.metric, self._ranked()[0], self.trials[0]
        reason = f"Chose {labels[0]}: {metric} {self._score:.4f}"
        if len(members) > 1:
            parts = ", ".join(f"{share:.0%} {label}" for share, label in zip(self._shares, labels, strict=True))
            reason = f"Chose a blend of {parts}: {metric} {self._score:.4f}"
        others = [one for one in (leader, base) if len(members) > 1 or one.label != members[0].label]
        reason += "".join(
            f"; {one.label} alone has {one.score:.4f}" for one in {one.label: one for one in others}.values()
        )
        reasons = [f"{reason}.", self.runner.describe()]
        if self.overruns:
            reasons.append("Training it on all the rows took more than the time given, but nothing quicker came close.")
        elif leader not in members and self.runner.validation.gain(leader.score, self._score) > 0:
            reasons.append(
                f"There was no time to train {leader.label} on all the rows, and it was only a little ahead."
            )
        if skipped := [one.label for one in self.trials if one.outcome == "no time"]:
            reasons.append(f"There was no time for {', '.join(skipped)}.")
        return Choice(reasons, metric, self._score, params, [one.row() for one in self.trials])

    def field(self, members: list[Trial], labels: list[str], weights: Doubles) -> dict[str, Trial]:
        """By label: what was chosen, and then the best of each kind."""
        found = dict(zip(labels, members, strict=True))
        found |= {trial.label: trial for trial in self._ranked() if trial not in members}
        if len(members) == 1:
            return found
        blend = Blend([member.resolved for member in members], weights.tolist())
        learned, seconds = together([one.learned or {} for one in members]), sum(one.fit_seconds for one in members)
        label = f"A blend of {' and '.join(type(member.model).__name__ for member in members)}"
        return {label: Trial(blend, {}, seconds, blend, self._score, learned, fit_seconds=seconds)} | found


def _train_all(
    members: list[Trial], weights: Doubles, data: Dataset, search: AutoSearch, same_size: bool
) -> tuple[Model, list[Model]]:
    """The result and its members. Samplers go last, and take the time that is left."""
    trained: dict[Trial, Model] = {}
    waiting = sorted(members, key=lambda member: (member.model.tags.averages_draws, "epochs" in member.model.settings))
    while waiting:
        member = waiting.pop(0)
        assert member.resolved
        left = search.clock.left - search.refit_seconds(waiting)
        if same_size:
            model = as_typed(member.resolved, search.runner.training, search.named(member))
        else:  # Defaults that follow from the data's size must be found again.
            model = _at_full_size(member, search)
        if model.tags.averages_draws and not search.overruns:
            affordable = member.resolved.get_params()["epochs"] * left / search.refit_seconds([member])
            model = model.clone_with(epochs=int(np.clip(affordable, 4, _MOST_SWEEPS)))
        deadline = math.inf if search.overruns else work_clock() + left + 0.04 * search.clock.budget
        trained[member] = train_in_time(model, data, deadline)
    models = [trained[member] for member in members]
    if len(models) == 1:
        return models[0], models
    blend = Blend(
        [model.clone_with() for model in models], weights.tolist(), seed=models[0].seed, threads=models[0].threads
    )
    arrays = together([model.snapshot.learned for model in models])
    curve = [epoch for model in models for epoch in model.snapshot.metadata.curve]
    return blend.adopt(snapshot_of(blend, blend.clone_with(), data, arrays, curve)), models


def _at_full_size(member: Trial, search: AutoSearch) -> Model:
    assert member.resolved
    found = {name: value for name, value in member.resolved.get_params().items() if name in ("epochs", "factors")}
    return search.base_of(member).clone_with(**found)
