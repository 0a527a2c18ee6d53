"""The commands that measure models and choose between them."""

import argparse
from argparse import Namespace
from pathlib import Path
from typing import Any

import pandas as pd

from penchant.cli import flags, inputs
from penchant.cli.flags import PAPER_ENDINGS
from penchant.cli.output import note, save, show
from penchant.cli.rules import rules
from penchant.data.frames import make_frame
from penchant.data.ids import Ids
from penchant.data.interactions import Interactions
from penchant.errors import SettingError
from penchant.metrics.names import parse_metrics
from penchant.model.base import Model
from penchant.model.files import load
from penchant.selection import automatic, comparing, evaluation, tuning
from penchant.selection.comparison import Comparison
from penchant.selection.report import Report
from penchant.selection.splits import split
from penchant.selection.suitable import as_model, trivial
from penchant.store.file import is_model_file

_FOR_TRAINING = ("implicit", "user_features", "item_features", "kinds")
WORSE = 3
"""The exit status of `compare --fail-if-worse`."""


def evaluate(arguments: Namespace) -> None:
    metrics = arguments.metrics and inputs.listed(arguments.metrics)
    first = arguments.files[0]
    test_size = arguments.test and inputs.number_or_text(arguments.test)
    if isinstance(test_size, str):
        inputs.refuse(arguments, ("by",), "the test rows are given")
    measured: Any
    options: dict[str, Any]
    training: Interactions | None
    if arguments.lists:
        unused = (name for name in _FOR_TRAINING if name != "item_features" or not arguments.where)
        inputs.refuse(arguments, ("model", "test", "by", *unused), "the lists are measured on all of TEST")
        label, measured, test = "lists", Path(arguments.lists), inputs.training_rows(arguments.files, arguments)
        training = arguments.train and inputs.rows(arguments.train, arguments)
        options = {"train": training}
    else:
        inputs.refuse(arguments, ("train",), "it goes with --lists")
        measured, training, test = (
            _saved(arguments, test_size) if is_model_file(first) else _trained(arguments, test_size)
        )
        label, options = measured.name, {}
    conditions = _conditions(arguments, test.items if training is None else training.items, "protocol")
    attributes = inputs.extras(arguments).get("item_features") if arguments.lists else measured.snapshot.catalogue
    conditions["item_features"] = attributes  # The baseline is held to the rules too.
    results = {label: evaluation.evaluate(measured, test, metrics, **conditions, **options)}
    rates = not all(metric.ranks for metric in parse_metrics(list(results[label])))
    if training and type(simplest := trivial("rating" if rates else "ranking")) is not type(measured):
        results[simplest.name] = evaluation.evaluate(simplest.fit(training), test, list(results[label]), **conditions)
    table = pd.concat({name: result.to_frame() for name, result in results.items()}, names=["model", None])
    note(results[label].summary())
    if arguments.per_user:
        _show(results[label].per_user.reset_index(), arguments.per_user)
    _show(table.reset_index("model"), arguments.output)


def _saved(arguments: Namespace, test: Any) -> tuple[Any, Interactions, Interactions]:
    first, *others = arguments.files
    if not (others or isinstance(test, str)) or arguments.model or arguments.by or inputs.settings(arguments):
        raise SettingError("A saved model takes test rows and no settings: penchant evaluate MODEL TEST.")
    inputs.refuse(
        arguments, (*_FOR_TRAINING, *["test"] * bool(others)), "a saved model is measured as it is, on all of TEST"
    )
    model = load(first)
    rows = inputs.test_rows(model, others or test, arguments)
    return model, model.snapshot.dataset.interactions(), rows


def _trained(arguments: Namespace, test: Any) -> tuple[Any, Interactions, Interactions]:
    model, training = inputs.untrained_model(arguments), inputs.training_rows(arguments.files, arguments)
    if isinstance(test, str):
        test = inputs.rows(test, arguments)
    else:
        training, test = split(training, arguments.by, test, model.seed)
    return model.fit(training, **inputs.extras(arguments)), training, test


def compare(arguments: Namespace) -> int:
    files = {path: path for path in arguments.data if is_model_file(path)}
    data_files, margin = [path for path in arguments.data if path not in files], _margin(arguments, len(files))
    fitted, test = {path: load(path) for path in files}, arguments.test and inputs.number_or_text(arguments.test)
    data = inputs.training_rows(data_files, arguments) if data_files else None
    if data is None:
        if not isinstance(test, str):
            raise SettingError("Saved models are measured as they are, on rows that they have not had: --test FILE.")
        first = next(iter(fitted.values()))
        test = inputs.test_rows(first, test, arguments)
    elif isinstance(test, str):
        test = inputs.rows(test, arguments)
    named = [as_model(name) for name in inputs.listed(arguments.models or [])]
    others = fitted | {path: Path(path) for path in arguments.lists or ()}
    models = {repr(model): model for model in named} | others if others else named or None
    options = _lists(arguments, "metrics") | _options(arguments, "by", "folds", "seeds", "goal", "seed")
    options |= _conditions(arguments, data.items if data else first.snapshot.dataset.items, "protocol") | _grid(
        arguments, named
    )
    report = _report(arguments, data_files, files=files)
    with inputs.executor(arguments) as executor:
        table = comparing.compare(
            models, data, test=test, report=report, executor=executor, **options, **inputs.extras(arguments)
        )
    note(table.summary())
    if arguments.per_user:
        _show(table.per_user, arguments.per_user)
    if ending := next((end for end in PAPER_ENDINGS if (arguments.output or "").lower().endswith(end)), None):
        (table.to_markdown if ending == ".md" else table.to_latex)(arguments.output)
    else:
        _show(table.to_frame(), arguments.output)
    return 0 if margin is None else _gate(table, *files, margin=margin)


def _margin(arguments: Namespace, n_models: int) -> float | None:
    if (text := arguments.fail_if_worse) is None:
        return None
    if n_models != 2:
        raise SettingError("--fail-if-worse needs two saved models: penchant compare OLD NEW --test FILE.")
    if isinstance(margin := inputs.number_or_text(text), str) or not 0 <= margin < 1:
        raise SettingError(f"--fail-if-worse takes a share such as 2% or 0.02, not {text}.")
    return margin


def _gate(table: Comparison, old: str, new: str, *, margin: float) -> int:
    gain = table.gain(new, old)
    change = f"{new} is {abs(gain):.1%} {'worse' if gain < 0 else 'better'} than {old} by {table.details.metric.label}"
    note(f"{change}, which is {'more' if gain < -margin else 'no worse'} than the {margin * 100:g}% allowed.")
    return WORSE if gain < -margin else 0


def tune(arguments: Namespace) -> None:
    model, data = inputs.untrained_model(arguments), inputs.training_rows(arguments.data, arguments)
    options = _options(arguments, "seconds", "trials", "metric", "study", "folds", "by") | _grid(arguments, [model])
    options |= _conditions(arguments, data.items) | {"report": _report(arguments, arguments.data, arguments.output)}
    with inputs.executor(arguments) as executor:
        _finish(tuning.tune(model, data, executor=executor, **options, **inputs.extras(arguments)), arguments)


def auto(arguments: Namespace) -> None:
    options = _lists(arguments, "models") | _options(arguments, "goal", "seconds", "metric", "seed", "threads")
    data, report = inputs.training_rows(arguments.data, arguments), _report(arguments, arguments.data, arguments.output)
    _finish(automatic.auto(data, titles=inputs.extras(arguments).get("titles"), report=report, **options), arguments)


def _conditions(arguments: Namespace, items: Ids, *others: str) -> dict[str, Any]:
    filters = {name: inputs.id_list(words, items) for name, words in _options(arguments, "allow", "deny").items()}
    return filters | _options(arguments, "include_seen", *others) | rules(arguments)


def _grid(arguments: Namespace, models: list[Model]) -> dict[str, Any]:
    if not arguments.grid:
        return {}
    pairs = [word.partition("=") for word in arguments.grid]
    if not models or not all(values for _, _, values in pairs):
        raise SettingError("Name a model, and write --grid like factors=16,32 reg=0.02,0.1.")
    grid = {name.replace("-", "_"): inputs.listed([values]) for name, _, values in pairs}
    return {"grid": {name: [models[0].declared(name).parsed(name, text) for text in grid[name]] for name in grid}}


def _report(arguments: Namespace, data: list[str], model_file: str | None = None, **others: Any) -> Report | None:
    """It knows how the data was read, so that the command that it advises reads it in the same way."""
    if arguments.report is None:
        return None
    reading, words = argparse.ArgumentParser(add_help=False), [*data]
    flags.add_filters(reading)
    for action in reading._actions:
        if (value := getattr(arguments, action.dest)) != action.default:
            values = [] if action.nargs == 0 else value if isinstance(value, list) else [value]
            words += [action.option_strings[0], *("no" if one is False else str(one) for one in values)]
    tables = inputs.extras(arguments) | _options(arguments, *["context"] * hasattr(arguments, "context"))
    return Report(arguments.report, words, tables, model_file, **others)


def _show(frame: Any, path: str | None) -> None:
    show([make_frame(dict(frame.items()), "arrow")], path)


def _options(arguments: Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def _lists(arguments: Namespace, *names: str) -> dict[str, Any]:
    return {name: inputs.listed(words) for name, words in _options(arguments, *names).items()}


def _finish(model: Model, arguments: Namespace) -> None:
    assert model.choice
    note(model.choice)
    save(model, arguments.output)
    _show(model.choice.to_frame(), None)
