"""The commands that measure models and choose between them."""

from argparse import Namespace
from typing import Any

import pandas as pd

from penchant.cli import inputs
from penchant.cli.output import note, save, show
from penchant.data.frames import make_frame
from penchant.errors import SettingError
from penchant.metrics.names import parse_metrics
from penchant.metrics.rating import RATING_METRICS
from penchant.model.base import Model
from penchant.model.files import load
from penchant.models.baseline import Baseline
from penchant.models.popular import Popular
from penchant.selection import automatic, comparing, evaluation, tuning
from penchant.selection.splits import split
from penchant.store.file import is_model_file


def evaluate(arguments: Namespace) -> None:
    metrics = arguments.metrics and inputs.listed(arguments.metrics)
    names = [metric.name for metric in parse_metrics(metrics)] if metrics else []
    first, *others = arguments.files
    test_size = arguments.test and inputs.number_or_text(arguments.test)
    if isinstance(test_size, str):
        inputs.refuse(arguments, ("by",), "the test rows are given")
    if is_model_file(first):
        if (
            len(others) + isinstance(test_size, str) == 0
            or arguments.model
            or arguments.by
            or inputs.settings(arguments)
        ):
            raise SettingError("A saved model takes test rows and no settings: penchant evaluate MODEL TEST.")
        unused = ("implicit", "user_features", "item_features", *["test"] * bool(others))
        inputs.refuse(arguments, unused, "a saved model is measured as it is, on all of TEST")
        model = load(first)
        training, test = (
            model.snapshot.dataset.interactions(),
            inputs.filtered(inputs.rows_for(model, others or test_size, arguments), arguments),
        )
    else:
        model, training = inputs.untrained_model(arguments), inputs.training_rows(arguments.files, arguments)
        if isinstance(test_size, str):
            test = inputs.rows(test_size, arguments)
        else:
            training, test = split(training, arguments.by, test_size, model.seed)
        model.fit(training, **inputs.extras(arguments))
    rates = any(name in RATING_METRICS for name in names) if names else model.snapshot.goal == "rating"
    results = {model.name: evaluation.evaluate(model, test, metrics)}
    if type(trivial := Baseline() if rates else Popular()) is not type(model):
        results[trivial.name] = evaluation.evaluate(trivial.fit(training), test, list(results[model.name]))
    table = pd.concat({name: result.to_frame() for name, result in results.items()}, names=["model", None])
    note(results[model.name].summary())
    show([make_frame(dict(table.reset_index("model").items()), "arrow")], arguments.output)


def compare(arguments: Namespace) -> None:
    data, test = inputs.training_rows(arguments.data, arguments), arguments.test
    test = test and inputs.number_or_text(test)
    options = _lists(arguments, "models", "metrics") | _options(arguments, "by", "folds", "goal", "seed", "report")
    options["test"] = inputs.rows(test, arguments) if isinstance(test, str) else test
    with inputs.executor(arguments) as executor:
        result = comparing.compare(data=data, executor=executor, **options, **inputs.extras(arguments))
    note(f"Protocol: {result.protocol}.")
    show([make_frame(dict(result.to_frame().items()), "arrow")], arguments.output)


def tune(arguments: Namespace) -> None:
    model, data = inputs.untrained_model(arguments), inputs.training_rows(arguments.data, arguments)
    options = _options(arguments, "seconds", "trials", "metric", "study", "report")
    with inputs.executor(arguments) as executor:
        _finish(tuning.tune(model, data, executor=executor, **options, **inputs.extras(arguments)), arguments)


def auto(arguments: Namespace) -> None:
    options = _lists(arguments, "models") | _options(
        arguments, "goal", "seconds", "metric", "report", "seed", "threads"
    )
    data = inputs.training_rows(arguments.data, arguments)
    _finish(automatic.auto(data, titles=arguments.items, **options), arguments)


def _options(arguments: Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def _lists(arguments: Namespace, *names: str) -> dict[str, Any]:
    return {name: inputs.listed(words) for name, words in _options(arguments, *names).items()}


def _finish(model: Model, arguments: Namespace) -> None:
    assert model.choice
    note(model.choice)
    save(model, arguments.output)
    show([make_frame(dict(model.choice.to_frame().items()), "arrow")], None)
