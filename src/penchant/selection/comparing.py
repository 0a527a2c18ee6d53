"""`compare`: several models on the same splits."""

from collections import Counter
from concurrent.futures import Future
from typing import Any

from penchant.data.ids import Ids
from penchant.data.interactions import Interactions
from penchant.errors import PenchantError, SettingError, TrainingError
from penchant.io.read import read, read_with_context
from penchant.io.replace import StrPath
from penchant.metrics.names import Metric, parse_metrics
from penchant.metrics.rating import RATING_METRICS
from penchant.model.base import Model
from penchant.runtime.jit import work_clock
from penchant.runtime.progress import progress_bar
from penchant.selection.comparison import Comparison
from penchant.selection.executors import Executor, Inline, described, submit
from penchant.selection.folds import Fold, make_folds
from penchant.selection.report import check_report
from penchant.selection.results import ModelResult
from penchant.selection.splits import split
from penchant.selection.suitable import as_model, goal_for, suitable, trivial

USUAL_METRICS = {"rating": ("rmse", "mae"), "ranking": ("ndcg@10", "recall@10")}
_SECONDS_A_FIT = 60
_ROWS_FOR_ALL_MODELS, _FEWEST_MODELS = 5_000_000, 4


def compare(
    models: Any = None, data: Any = None, *, test: Any = None, by: Any = None, folds: int | None = None,
    metrics: Any = None, goal: str | None = None, seed: int = 0, report: StrPath | None = None,
    executor: Executor | None = None, progress: bool | None = None, **extras: Any,
) -> Comparison:  # fmt: skip
    """Train and measure each of `models`, and the trivial one. `compare(data)` takes those that suit the data.

    Args:
        models: models, classes or names; or a dict from label to those. They are copied, not trained in place.
        test, by, seed: how to split, as for `split`; or as `test`, rows of your own.
        folds: cross-validate instead. Data with times is cut by time, unless `by` is "random".
        metrics: as for `evaluate`. The first one ranks the models.
        report: an HTML file to write.
        executor: where to run several fits at once, such as `penchant.cluster.executor()`.
        extras: what else `fit` takes, such as `titles`. Each model gets those that it has a use for.
    """
    if data is None:
        models, data = None, models
    check_report(report)
    rows = read(data, context=extras.pop("context", None) or ())
    wanted = None if metrics is None else parse_metrics(metrics)
    if wanted and goal is None:
        goal = "rating" if any(metric.name in RATING_METRICS for metric in wanted) else "ranking"
    field, aim = _field(models, rows, goal)
    wanted, splits = wanted or parse_metrics(USUAL_METRICS[aim]), _splits(rows, test, by, folds, seed)
    users, executor = rows.users.union(splits[0][1].users)[0], executor or Inline()
    results, best = list[ModelResult](), dict[str, Any]()
    with progress_bar("Comparing", len(field), progress) as show:
        started = (
            (
                label,
                [
                    submit(executor, _run, label, model, fold, wanted, users, extras, not at)
                    for at, fold in enumerate(splits)
                ],
            )
            for label, model in field.items()
        )
        for label, futures in started if isinstance(executor, Inline) else list(started):
            outcomes = [_outcome(label, future) for future in futures]
            results.append(ModelResult.mean([result for result, _ in outcomes]))
            best = _leader(best | {label: outcomes[0][1]}, results, wanted[0])
            show(len(results), label)
    protocol = splits[0][1].protocol or "the given test rows"
    comparison = Comparison.of(results, wanted[0], protocol, rows, best.get)
    if report is not None:
        comparison.report(report)
    return comparison


def _field(models: Any, rows: Interactions, goal: Any) -> tuple[dict[str, Model], Any]:
    """The models by their labels, and the goal that they are judged by."""
    listed = (
        list(models.values()) if isinstance(models, dict) else models if isinstance(models, list | tuple) else [models]
    )
    given = [as_model(model) for model in listed if model is not None]
    aim = goal_for(rows, goal, [model for model in given if not model.goal_is_open])
    labels = [str(label) for label in models] if isinstance(models, dict) else [repr(model) for model in given]
    if not given:
        given = suitable(rows, aim, _SECONDS_A_FIT)[: None if len(rows) < _ROWS_FOR_ALL_MODELS else _FEWEST_MODELS]
        labels = [f"{type(model).__name__}()" for model in given]
    field, copies = {}, Counter[str]()
    for label, model in zip(labels, given, strict=True):
        copies[label] += 1
        field[label if copies[label] == 1 else f"{label} #{copies[label]}"] = model = as_model(model, aim)
        if aim == "rating" and model.goal_for(rows.scale) != "rating":
            raise SettingError(f"{label} ranks and does not predict ratings. Compare by a metric such as 'ndcg@10'.")
    base = trivial(aim).clone_with(liked=next((model.liked for model in given if model.liked is not None), None))
    if len({model.liked for model in given}) > 1:
        raise SettingError(
            "The models differ in what they take as a like, so they have no test in common. Give read liked=."
        )
    if not any(type(model) is type(base) for model in given):
        field[f"{type(base).__name__}()"] = base
    return field, aim


def _splits(rows: Interactions, test: Any, by: Any, folds: int | None, seed: int) -> list[Fold]:
    if folds is not None:
        if test is not None:
            raise SettingError("Give folds= or test=, not both.")
        return make_folds(rows, folds, by, seed)
    if test is None or isinstance(test, int | float):
        return [split(rows, by, test, seed)]
    if by is not None:
        raise SettingError("Give by= or test rows, not both.")
    return [(rows, read_with_context(test, list(rows.context)))]


def _run(
    label: str, model: Model, fold: Fold, metrics: list[Metric], users: Ids, extras: dict[str, Any], keep: bool
) -> tuple[ModelResult, Model | None]:
    unused = {"implicit": not model.tags.uses_implicit} | dict.fromkeys(
        ("user_features", "item_features"), not model.tags.uses_attributes
    )
    started = work_clock()
    try:
        fitted = model.clone_with().fit(
            fold[0], progress=False, **{name: one for name, one in extras.items() if not unused.get(name)}
        )
    except TrainingError as error:
        return ModelResult(label, error=str(error)), None
    return ModelResult.of(label, fitted, work_clock() - started, fold[1], metrics, users), fitted if keep else None


def _outcome(label: str, future: Future[tuple[ModelResult, Model | None]]) -> tuple[ModelResult, Model | None]:
    error = future.exception()
    worker_died = error is not None and not isinstance(error, PenchantError)  # perhaps for want of memory
    if error and (worker_died or isinstance(error, TrainingError)):
        return ModelResult(label, error=described(error)), None
    return future.result()


def _leader(models: dict[str, Any], results: list[ModelResult], metric: Metric) -> dict[str, Any]:
    """Only the best model so far is kept in memory."""
    sound = [one for one in results if not one.error]
    leader = min(sound, key=lambda one: metric.sign * one.scores[metric.label], default=None)
    return {} if leader is None else {leader.label: models[leader.label]}
