"""`compare`: several models on the same targets."""

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from penchant.data.catalogue import Catalogue
from penchant.data.dataset import Dataset
from penchant.data.ids import Ids
from penchant.data.interactions import Interactions
from penchant.errors import PenchantError, SettingError, TrainingError, check_count
from penchant.io.later_rows import read_test_rows
from penchant.io.read import read
from penchant.io.replace import StrPath
from penchant.metrics.names import Metric, parse_metrics
from penchant.model.base import Model
from penchant.recommend.rules import popped_rules
from penchant.runtime.jit import work_clock
from penchant.runtime.progress import progress_bar
from penchant.scoring.query import IncludeSeen
from penchant.selection.comparison import Comparison, Details
from penchant.selection.executors import Executor, Inline, described, submit
from penchant.selection.field import Entrant, Field, entrants_of, is_field, is_fitted, needs_training, usable
from penchant.selection.folds import Fold, make_folds
from penchant.selection.report import Report
from penchant.selection.results import ModelResult
from penchant.selection.splits import USUALLY_GIVEN, split, with_histories
from penchant.selection.targets import Conditions, Protocol, Targets
from penchant.training.gather import read_catalogue

USUAL_METRICS = {"rating": ("rmse", "mae"), "ranking": ("ndcg@10", "recall@10")}
_EXTRAS = ("titles", "implicit", "user_features", "item_features", "kinds", "validation")
_MOST_SEEDS = 100

type Outcome = tuple[ModelResult, Model | None]


def compare(
    models: Any = None, data: Any = None, *, test: Any = None, by: Any = None, folds: int | None = None,
    seeds: int | Sequence[int] | None = None, grid: dict[str, Sequence[Any]] | None = None, metrics: Any = None,
    goal: str | None = None, seed: int = 0, protocol: Protocol = "future", liked: float | None = None,
    include_seen: IncludeSeen = False, allow: Any = None, deny: Any = None, report: StrPath | Report | None = None,
    executor: Executor | None = None, progress: bool | None = None, **extras: Any,
) -> Comparison:  # fmt: skip
    """Measure each of `models`, and the simplest rule, on the same targets. `compare(data)` takes those that suit it.

    Args:
        models: models, classes or names, or a dict from label to those. Copies of them are trained on `data`. A
            fitted model is measured as it is, and so is a table of lists with the columns user, item and rank.
        data: the rows to split, or with test rows, to train on. Fitted models and lists need none.
        test: the size of the test part, as for `split`; or rows of your own.
        by: how to split, as for `split`.
        folds: cross-validate instead. Data with times is cut by time, unless `by` is "random".
        seeds: repeat everything this many times, or for each of these seeds, which both split and train.
        grid: the values to try for each setting, such as {"reg": [0.02, 0.1]}. Every combination takes part.
        metrics: as for `evaluate`. The first one ranks the models.
        goal: "rating" or "ranking"; by default what the metrics measure, or else rating where there are ratings.
        seed: of the split.
        protocol: "future" or "next", as for `evaluate`.
        liked: the least value that is a like, in training and in testing.
        include_seen: as for `evaluate`.
        allow: as for `evaluate`.
        deny: as for `evaluate`.
        report: an HTML file to write.
        executor: where to run several fits at once, such as `penchant.cluster.executor()`.
        progress: whether to show a bar; by default, on a terminal.
        **extras: what else `fit` takes, such as `titles`; each model gets those that it has a use for. And the rules
            `where`, `max_per`, `boost`, `diversity` and `explore`, as for `evaluate`.
    """
    if data is None and not is_field(models):
        models, data = None, models
    page = None if report is None else Report.of(report)
    conditions = Conditions(protocol, liked, include_seen, allow, deny, popped_rules(extras))
    entrants = entrants_of(models, grid)
    options = extras | {"by": by, "folds": folds}
    _check(entrants, data, test, options, seeds, ("item_features", "kinds") if conditions.rules else ())
    context = extras.pop("context", None) or ()
    fitted = [one.snapshot.dataset for _, one in entrants if isinstance(one, Model) and is_fitted(one)]
    rows = read(data, context=context) if data is not None else None
    if rows is not None and liked is not None:
        rows = replace(rows, scale=replace(rows.scale, liked=liked))
    if test is not None and not isinstance(test, Real):
        like = rows or max(fitted, key=lambda one: len(one.context_columns), default=None)
        test = read(test) if like is None else read_test_rows(like, test)
    if conditions.rules:
        conditions = replace(conditions, catalogue=_catalogue(entrants, rows or test, extras))

    wanted = None if metrics is None else parse_metrics(metrics)
    if goal is None and (wanted or protocol == "next" or conditions.about_lists):
        goal = "ranking" if all(metric.ranks for metric in wanted or ()) else "rating"
    field = Field.of(entrants, rows or test, goal, trains=rows is not None)
    conditions.check_metrics(wanted := wanted or parse_metrics(USUAL_METRICS[field.goal]))
    conditions = replace(conditions, liked=field.liked if liked is None else liked)
    splits = {
        (one, at): fold
        for one in _seeds(seeds, seed)
        for at, fold in enumerate(_splits(rows, test, by, folds, one, protocol))
    }
    held = next(iter(splits.values()))[1]
    if rows is not None and not all(map(needs_training, field.entrants.values())):
        fitted.append(Dataset.of(rows))
    users = held.users if rows is None else rows.users.union(held.users)[0]
    runner = _Runner(wanted, conditions, fitted, users, extras)
    results, best = _measure(field, splits, runner, seeds is not None, executor or Inline(), progress)
    comparison = Comparison.of(Details(results, runner.metrics, rows or held, field.models, best, field.baseline))
    if page:
        page.on_comparison(comparison)
    return comparison


def _catalogue(entrants: list[tuple[str, Entrant]], rows: Interactions, extras: dict[str, Any]) -> Catalogue | None:
    """The table that is given, or else that of the last fitted model that has one."""
    if extras.get("item_features") is not None:
        return read_catalogue(extras["item_features"], rows.items, extras.get("kinds"))
    own = (one.snapshot.catalogue for _, one in entrants[::-1] if isinstance(one, Model) and is_fitted(one))
    return next((catalogue for catalogue in own if catalogue.attributes), None)


def _check(
    entrants: list[tuple[str, Entrant]],
    data: Any,
    test: Any,
    options: dict[str, Any],
    seeds: Any,
    for_rules: Sequence[str],
) -> None:
    if unknown := sorted(set(options) - {*_EXTRAS, "context", "by", "folds"}):
        raise SettingError(f"compare has no use for {unknown[0]}=. Leave it out.")
    has_rows = test is not None and not isinstance(test, Real)
    for label, one in entrants:
        if needs_training(one) and data is None:
            raise SettingError(f"{label} has not been trained. Give the rows to train it on as data.")
        if not needs_training(one) and not has_rows:
            again = " To train it again, give model.clone_with()." if is_fitted(one) else ""
            raise SettingError(f"{label} is measured as it is, so it needs rows that it has not had, as test=.{again}")
    given = [
        name for name, value in (options | {"seeds": seeds}).items() if value is not None and name not in for_rules
    ]
    if data is None and given:
        raise SettingError(f"Nothing is split or trained here, so {given[0]}= would do nothing. Leave it out.")


def _seeds(seeds: Any, seed: int) -> list[int]:
    if seeds is None:
        return [seed]
    listed = seeds if hasattr(seeds, "__len__") else range(seed, seed + check_count("seeds", seeds))
    if not 0 < len(listed) <= _MOST_SEEDS or len(set(listed)) < len(listed):
        raise SettingError(f"seeds takes from 1 to {_MOST_SEEDS} different seeds, not {seeds!r:.60}.")
    return [check_count("seed", one, 0) for one in listed]


def _splits(rows: Interactions | None, test: Any, by: Any, folds: int | None, seed: int, protocol: str) -> list[Fold]:
    if folds is not None and test is not None:
        raise SettingError("Give folds= or test=, not both.")
    if rows is None or isinstance(test, Interactions):
        if by is not None:
            raise SettingError("Give by= or test rows, not both.")
        return [(rows or test, test)]
    made = [split(rows, by, test, seed)] if folds is None else make_folds(rows, folds, by, seed)
    by_time = by == "time" or (by is None and rows.times is not None)
    return _with_newcomers_histories(made, seed) if by_time and protocol == "future" else made


def _with_newcomers_histories(folds: list[Fold], seed: int) -> list[Fold]:
    """Every model gives new users the same fallback, so where most rows are theirs, the models would only tie."""
    new = [training.users.find_all(test.users) < 0 for training, test in folds]
    if np.concatenate([marks[test.user_index] for marks, (_, test) in zip(new, folds, strict=True)]).mean() <= 0.5:
        return folds
    protocol = f"{folds[0][1].protocol}; new users are judged from the first {USUALLY_GIVEN:.0%} of their own rows"
    return [
        (training, with_histories(replace(test, protocol=protocol), marks, USUALLY_GIVEN, seed))
        for marks, (training, test) in zip(new, folds, strict=True)
    ]


@dataclass(frozen=True, eq=False)
class _Runner:
    metrics: list[Metric]
    conditions: Conditions
    trained: list[Dataset]
    """Where any entrant is measured as it is, the training data of them all."""
    users: Ids
    extras: dict[str, Any]

    def run(self, label: str, entrant: Entrant, fold: Fold, keep: bool) -> Outcome:
        seconds, trained = np.nan, self.trained
        if isinstance(entrant, Model) and needs_training(entrant):
            started = work_clock()
            try:
                entrant = entrant.clone_with().fit(fold[0], progress=False, **usable(entrant, self.extras))
            except TrainingError as error:
                return ModelResult(label, error=str(error)), None
            seconds, trained = work_clock() - started, trained or [entrant.snapshot.dataset]
        targets = Targets(fold[1], self.conditions, trained)
        result = ModelResult.of(label, entrant, targets, self.metrics, self.users, seconds)
        return result, entrant if keep and isinstance(entrant, Model) else None


def _measure(
    field: Field, splits: dict[tuple[int, int], Fold], runner: _Runner, reseeds: bool, executor: Executor,
    progress: bool | None,
) -> tuple[list[ModelResult], Model | None]:  # fmt: skip
    """Each entrant's result, and the best one as a fitted model. No other is kept in memory."""

    def started(label: str, entrant: Entrant) -> dict[tuple[int, int], Future[Outcome]]:
        futures: dict[tuple[int, int], Future[Outcome]] = {}
        for key, fold in splits.items():
            if reseeds and isinstance(entrant, Model) and needs_training(entrant):
                entrant = entrant.clone_with(seed=key[0])
            where = executor if needs_training(entrant) else Inline()
            futures[key] = submit(where, _Runner.run, runner, label, entrant, fold, not futures)
        return futures

    results, best, least, first = list[ModelResult](), None, np.inf, runner.metrics[0]
    with progress_bar("Comparing", len(field.entrants), progress) as show:
        work = ((label, started(label, entrant)) for label, entrant in field.entrants.items())
        for label, futures in work if isinstance(executor, Inline) else list(work):
            outcomes = {key: _outcome(label, future) for key, future in futures.items()}
            results.append(result := ModelResult.mean({key: outcome[0] for key, outcome in outcomes.items()}))
            if not result.error and (loss := first.sign * result.scores[first.label]) < least:
                best, least = next(iter(outcomes.values()))[1], loss
            show(len(results), label)
    return results, best


def _outcome(label: str, future: Future[Outcome]) -> Outcome:
    error = future.exception()
    worker_died = error is not None and not isinstance(error, PenchantError)  # perhaps for want of memory
    if error and (worker_died or isinstance(error, TrainingError)):
        return ModelResult(label, error=described(error)), None
    return future.result()
