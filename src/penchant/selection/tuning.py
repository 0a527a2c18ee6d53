"""`tune`: a search over one model's settings."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from penchant.errors import SettingError, TrainingError, check_count, extra
from penchant.io.read import read
from penchant.io.replace import StrPath
from penchant.model.base import Model
from penchant.recommend.rules import popped_rules
from penchant.runtime.jit import work_clock
from penchant.runtime.progress import progress_bar
from penchant.scoring.query import IncludeSeen
from penchant.selection.executors import Executor, Inline, capacity, described, submit
from penchant.selection.final import as_typed, dataset_for, params_to_type, too_small, train_in_time, with_choice
from penchant.selection.grid import best_of_grid
from penchant.selection.report import Report
from penchant.selection.suitable import as_model
from penchant.selection.targets import Conditions
from penchant.selection.trials import Trial, TrialRunner, check_seconds, label_of, rounded, search_ranges
from penchant.store.choice import Choice
from penchant.store.metadata import Epoch
from penchant.training.checkpoint import fingerprint
from penchant.training.search import with_defaults

_USUAL_SECONDS = 60
_FIRST_STEP = 2.0
_PRUNED = "pruned"


def tune(
    model: Any, data: Any, seconds: float | None = None, trials: int | None = None, *,
    metric: str | None = None, ranges: dict[str, tuple[float, float]] | None = None,
    grid: dict[str, Sequence[Any]] | None = None, folds: int | None = None, by: str | None = None,
    liked: float | None = None, include_seen: IncludeSeen = False, allow: Any = None, deny: Any = None,
    study: StrPath | None = None, report: StrPath | Report | None = None, executor: Executor | None = None,
    progress: bool | None = None, **extras: Any,
) -> Model:  # fmt: skip
    """The model with the best settings that were found, trained on all of `data`. Its `choice` has the trials.

    Args:
        model: a class, a name, or a model whose given settings stay as they are.
        data: anything that `penchant.read` takes.
        seconds: the time to take, by default a minute. It includes the last fit.
        trials: the most settings to try.
        metric: what to choose by, on a part of `data`; by default rmse or ndcg@50.
        ranges: the settings to search, each with a tuple of its two ends, instead of those that the model declares.
        grid: the values to try for each setting, such as {"reg": [0.02, 0.1]}. Every combination is tried.
        folds: with a grid, cross-validate in this many folds.
        by: with a grid, how to split, as for `compare`.
        liked: the least value that is a like.
        include_seen: choose by lists that hold seen items, as in `evaluate`.
        allow: choose by lists of these items only, as in `evaluate`.
        deny: choose by lists without these items, as in `evaluate`.
        study: a file in which trials are kept. The same call again goes on from them.
        report: an HTML file to write.
        executor: where to run several trials at once, such as `penchant.cluster.executor()`.
        progress: whether to show a bar; by default, on a terminal.
        **extras: `validation` rows to choose by; and `titles`, `implicit`, attributes and context, as `fit` takes them.
            Also the rules of `recommend`, under which lists are then judged.
    """
    started, base, page = work_clock(), as_model(model), None if report is None else Report.of(report)
    base = base if liked is None else base.clone_with(liked=liked)
    conditions = Conditions(include_seen=include_seen, allow=allow, deny=deny, rules=popped_rules(extras))
    rows, validation = read(data, context=extras.pop("context", None) or ()), extras.pop("validation", None)
    unused = {"seconds": seconds, "trials": trials, "ranges": ranges, "study": study}
    for name, value in ({"folds": folds, "by": by} if grid is None else unused).items():
        if value is not None:
            raise SettingError(
                f"Leave {name}= out, since it does nothing {'without' if grid is None else 'with'} grid=."
            )
    if grid is not None:
        options = {"folds": folds, "by": by, "test": validation, "executor": executor, "progress": progress}
        return best_of_grid(base, rows, grid, metric, conditions, page, options, extras)
    optuna, is_open = extra("optuna", "tune"), seconds is None and trials is not None
    budget = math.inf if is_open else check_seconds(_USUAL_SECONDS if seconds is None else seconds)
    most_trials = math.inf if trials is None else check_count("trials", trials)
    dataset = dataset_for(base, rows, extras)
    if (runner := TrialRunner.of(base, dataset, metric, validation, conditions)) is None:
        return too_small(base, dataset, page)
    simplest = runner.run(runner.simplest, {})
    with _quiet(optuna):
        search = _Search(optuna, base, runner, ranges, study)
        with progress_bar(f"Tuning {type(base).__name__}", trials, progress) as show:
            for done in search.run(started + budget, most_trials, executor or Inline()):
                show(done, f"{runner.validation.metric} {search.best_score:.4f}")
    changes = search.best_changes()
    tried = runner.model_with(base, changes, ranges is not None)
    chosen = as_typed(tried, runner.training, [*base.changed_params(), *changes])
    fitted = train_in_time(chosen, dataset, started + 1.05 * budget)
    params = params_to_type(fitted, dataset, [*base.changed_params(), *changes])
    fitted = with_choice(fitted, search.choice(label_of(fitted, params), params, simplest))
    if page:
        page.on_search(fitted, rows, runner, {label_of(fitted, params): search.best_trial(), simplest.label: simplest})
    return fitted


@contextmanager
def _quiet(optuna: Any) -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)


class _Search:
    """The defaults come first, and then a step either way in each setting, which gives TPE a good place to start."""

    def __init__(self, optuna: Any, base: Model, runner: TrialRunner, ranges: Any, path: StrPath | None) -> None:
        self._optuna, self._base, self._runner = optuna, base, runner
        self._as_given = ranges is not None  # The user's own numbers mean what they would as arguments.
        self._usual = with_defaults(base, runner.training)
        self._ranges = search_ranges(base, self._usual) if ranges is None else _checked(base, ranges)
        if not self._ranges:
            raise SettingError(f"{base!r} has no setting left to tune. Leave some out, or choose another model.")
        self._best: Trial | None = None
        self._study = self._open(path)
        if not self._study.trials:
            usual = {
                name: min(max(getattr(self._usual, name) or 0, low), high) for name, (low, high) in self._ranges.items()
            }
            self._study.enqueue_trial(usual)
            for name, (low, high) in self._ranges.items():
                for factor in (_FIRST_STEP, 1 / _FIRST_STEP):
                    value = base.settings[name].nearest(min(max(usual[name] * factor, low), high))
                    self._study.enqueue_trial(usual | {name: value}, skip_if_exists=True)

    def _open(self, path: StrPath | None) -> Any:
        optuna, runner, storage = self._optuna, self._runner, None
        # Trials on other data or of another model do not compare, so they are another study in the same file.
        identity = fingerprint(
            self._base.name, self._base.portable_params(), runner.training, runner.validation.held_out
        )
        name = f"{identity} {runner.validation.metric} {self._ranges}"
        name += " with seen items" * bool(runner.conditions.include_seen) + " filtered" * runner.conditions.is_filtered
        name += f" {rules}" if (rules := runner.conditions.rules) else ""
        if path is not None:
            from penchant.selection.study_file import study_storage

            storage = study_storage(path)
        study = optuna.create_study(
            storage=storage, study_name=name, load_if_exists=True,
            direction="minimize" if runner.validation.goal == "rating" else "maximize",
            pruner=optuna.pruners.PercentilePruner(75, n_startup_trials=5, n_warmup_steps=2, n_min_trials=4),
        )  # fmt: skip
        study.sampler = optuna.samplers.TPESampler(
            n_startup_trials=4, seed=(self._base.seed + len(study.trials)) % 2**32
        )
        return study

    def _completed(self) -> list[Any]:
        return self._study.get_trials(False, [self._optuna.trial.TrialState.COMPLETE])

    @property
    def best_score(self) -> float:
        return self._study.best_value if self._completed() else math.nan

    def run(self, deadline: float, most_trials: float, executor: Executor) -> Iterator[int]:
        """Gives the number of trials done, after each."""
        running: dict[Future[Trial], Any] = {}
        done = 0
        while True:
            # A trial is of use only if there is time to train its model again afterwards.
            reserve = 1.2 * self._study.best_trial.user_attrs["fit_seconds"] if self._completed() else 0
            left = deadline - work_clock()
            seconds = min(left - reserve, left / 2.2)
            may_start = seconds > reserve / 2 or not (done or running or reserve)
            if may_start and done + len(running) < most_trials and len(running) < capacity(executor):
                trial = self._study.ask()
                changes = {name: self._suggest(trial, name) for name in self._ranges}
                watch = self._pruner(trial) if isinstance(executor, Inline) else None
                work = self._runner, self._base, changes, seconds, watch, self._as_given
                running[submit(executor, TrialRunner.run, *work)] = trial
            elif running:
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    self._record(trial := running.pop(future), future)
                    if isinstance(future.exception(), BrokenExecutor):  # One killed worker ends all of a pool's trials.
                        executor = Inline()
                        if not self._completed():
                            self._study.enqueue_trial(trial.params)
                            continue
                    done += 1
                    yield done
            else:
                return

    def _suggest(self, trial: Any, name: str) -> Any:
        suggest = trial.suggest_int if self._base.settings[name].kind is int else trial.suggest_float
        return self._typed(name, suggest(name, *self._ranges[name], log=self._ranges[name][0] > 0))

    def _typed(self, name: str, value: Any) -> Any:
        low, high = self._ranges[name]
        return min(max(rounded(value), low), high)

    def _pruner(self, trial: Any) -> Any:
        # A strong penalty or a low rate starts slowly, so a trial first gets most of the epochs that the best took.
        grace = 0.7 * (self._study.best_trial.user_attrs["epochs"] or 0) if self._completed() else 0

        def watch(epoch: Epoch) -> None:
            if epoch.validation is not None and epoch.epoch % 2 == 0:
                trial.report(epoch.validation, epoch.epoch)
                if epoch.epoch > grace and trial.should_prune():
                    raise TrainingError(_PRUNED)

        return watch

    def _record(self, trial: Any, future: Future[Trial]) -> None:
        states = self._optuna.trial.TrialState
        if error := future.exception():  # A worker that died, perhaps for want of memory.
            result = Trial(self._base, trial.params, 0, outcome=f"failed: {described(error)}")
        else:
            result = future.result()
        if pruned := result.outcome.endswith(_PRUNED):
            result = replace(result, outcome=_PRUNED)
        trial.set_user_attr("row", result.row())
        if result.resolved is None:
            self._study.tell(trial, state=states.PRUNED if pruned else states.FAIL)
            return
        trial.set_user_attr("fit_seconds", result.fit_seconds)
        trial.set_user_attr("epochs", result.resolved.get_params().get("epochs"))
        self._study.tell(trial, result.score)
        self._best = result if self._study.best_trial.number == trial.number else self._best

    def _rows(self) -> list[dict[str, Any]]:
        return [trial.user_attrs["row"] for trial in self._study.trials if "row" in trial.user_attrs]

    def best_changes(self) -> dict[str, Any]:
        if not self._completed():
            raise TrainingError(f"No trial finished. The first {self._rows()[0]['outcome']}")
        best = self._study.best_trial
        epochs = {"epochs": best.user_attrs["epochs"]} if best.user_attrs["epochs"] else {}
        return {name: self._typed(name, value) for name, value in best.params.items()} | epochs

    def best_trial(self) -> Trial:
        """One from an earlier run of the study is trained again."""
        trial = self._best or self._runner.run(self._base, self.best_changes(), as_given=self._as_given)
        return replace(trial, score=self.best_score)

    def choice(self, label: str, params: dict[str, Any], simplest: Trial) -> Choice:
        validation, rows, best = self._runner.validation, self._rows(), self.best_score
        reasons = [
            f"Chose {label}, the best of {len(rows):,} trials: {validation.metric} {best:.4f}, where the first had "
            f"{self._completed()[0].value:.4f}.",
            self._runner.describe(),
        ]
        if validation.gain(best, simplest.score) <= 0:
            reasons.insert(0, f"No trial did better than {simplest.label}, which has {simplest.score:.4f}.")
        return Choice(reasons, validation.metric, best, params, rows)


def _checked(model: Model, ranges: Any) -> dict[str, tuple[float, float]]:
    if not isinstance(ranges, dict) or not all(
        isinstance(ends, tuple | list) and len(ends) == 2 for ends in ranges.values()
    ):
        raise SettingError(
            f"ranges gives each setting its two ends, such as {{'reg': (1, 100)}}, not {ranges!r:.60}. To try listed "
            "values, use grid=."
        )
    if listed := [name for name, ends in ranges.items() if isinstance(ends, list)]:
        raise SettingError(f"Give the ends of {listed[0]} as a tuple. To try the listed values themselves, use grid=.")
    checked = {}
    for name, ends in ranges.items():
        low, high = (model.declared(name).checked(name, end) for end in ends)
        if model.declared(name).kind not in (int, float) or None in ends or not low < high:
            raise SettingError(f"The range of {name} must be two rising numbers, not {ends!r}.")
        checked[name] = low, high
    return checked
