"""One function for each command."""

import inspect
import time
from argparse import Namespace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from penchant.cli import inputs
from penchant.cli.output import note, show
from penchant.cli.serving import serve as serve
from penchant.core.model import Model
from penchant.core.model_file import is_model_file
from penchant.data.frames import make_frame
from penchant.data.splits import split
from penchant.errors import SettingError, check_count
from penchant.metrics.rating import RATING_METRICS
from penchant.models import MODELS, load, model_named
from penchant.models.baseline import Baseline
from penchant.models.popular import Popular
from penchant.selection import evaluation

_REASONS = 2


def train(arguments: Namespace) -> None:
    model = inputs.untrained_model(arguments)
    data = inputs.filtered_rows(arguments.data, arguments)
    note(data)
    validation = arguments.validation and inputs.rows(arguments.validation, arguments)
    started = time.perf_counter()
    model.fit(data, implicit=arguments.implicit, titles=arguments.items, validation=validation)
    settings = model.resolved_params.items()
    resolved = ", ".join(f"{name} {_short(value)}" for name, value in settings if value is not None)
    note(f"Trained {type(model).__name__} in {time.perf_counter() - started:.1f} s: {resolved}")
    model.save(arguments.output)
    note(f"Saved {arguments.output}")


def _short(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def recommend(arguments: Namespace) -> None:
    model = load(arguments.model_file)
    items = model.fitted.state.items
    users, history = (
        arguments.user and inputs.ids(arguments.user, model.fitted.state.users),
        inputs.history(arguments.history, items),
    )
    lists = {name: inputs.id_list(getattr(arguments, name), items) for name in ("allow", "deny")}
    options = {"n": arguments.n, "include_seen": arguments.include_seen, **lists}
    if arguments.reasons and users is None and history is None:
        raise SettingError("--reasons needs --user or --history.")
    if history is None:
        batches = model.recommend_batches(users, **options, frame="arrow")
    elif users is None or len(users) == 1:
        batches = iter([_visitor_table(model, users[0] if users else None, history, options)])
    else:
        raise SettingError("--history goes with one --user at most.")
    if arguments.reasons:
        batches = (batch.append_column("because", _reasons(model, batch, history)) for batch in batches)
    show(batches, arguments.output)


def _visitor_table(model: Model, user: str | None, history: Any, options: dict[str, Any]) -> Any:
    found, state = model.recommend_one(user, history=history, **options), model.fitted.state
    columns = {
        "user": pd.array([user] * len(found), "string"),
        "rank": np.arange(len(found)) + 1,
        **state.item_columns(state.items.find_each([item for item, _ in found], "items")),
        "score": np.array([score for _, score in found], np.float32),
        "fallback": np.full(len(found), found.fallback),
    }
    return make_frame(columns, "arrow")


def _reasons(model: Model, batch: Any, history: Any) -> Any:
    reasons = []
    for row in batch.to_pylist():
        parts = model.explain(row["user"], row["item"], history=history, frame="arrow").to_pylist()
        helpful = [part for part in parts if part["source"] == "history" and part["contribution"] > 0]
        names = (part.get("title") or str(part["item"]) for part in helpful[:_REASONS])
        reasons.append(" + ".join(names) or "it does well with everyone")
    return pa.array(reasons, pa.string())


def predict(arguments: Namespace) -> None:
    model = load(arguments.model_file)
    pairs = inputs.rows(arguments.pairs, arguments, value=False, time=False)
    show([model.predict(pairs, frame="arrow")], arguments.output)


def similar(arguments: Namespace) -> None:
    model = load(arguments.model_file)
    of_users = arguments.user is not None
    known = model.fitted.state.ids("user" if of_users else "item")
    names = inputs.ids([*arguments.ids, *(arguments.user or arguments.item or ())], known) or None
    allow, deny = (inputs.id_list(words, known) for words in (arguments.allow, arguments.deny))
    find = model.similar_users if of_users else model.similar_items
    show([find(names, arguments.n, allow, deny, frame="arrow")], arguments.output)


def explain(arguments: Namespace) -> None:
    model = load(arguments.model_file)
    history = inputs.history(arguments.history, model.fitted.state.items)
    parts = model.explain(arguments.user, arguments.item, history=history, frame="arrow")
    show([parts if arguments.n is None else parts[: check_count("-n", arguments.n)]], arguments.output)


def evaluate(arguments: Namespace) -> None:
    metrics = arguments.metrics and inputs.listed(arguments.metrics)
    names = [metric.name for metric in evaluation.parse_metrics(metrics)] if metrics else []
    first, *others = arguments.files
    test_size = arguments.test and inputs.number_or_text(arguments.test)
    if is_model_file(first):
        if (
            len(others) + isinstance(test_size, str) == 0
            or arguments.model
            or arguments.by
            or inputs.settings(arguments)
        ):
            raise SettingError("A saved model takes test rows and no settings: penchant evaluate MODEL TEST.")
        model = load(first)
        training, test = (
            model.fitted.state.interactions(),
            inputs.filtered_rows(others or test_size, arguments),
        )
    else:
        model, training = inputs.untrained_model(arguments), inputs.filtered_rows(arguments.files, arguments)
        note(training)
        if isinstance(test_size, str):
            test = inputs.rows(test_size, arguments)
        else:
            training, test = split(training, arguments.by, test_size, model.seed)
        model.fit(training, implicit=arguments.implicit)
    rates = any(name in RATING_METRICS for name in names) if names else model.fitted.state.goal == "rating"
    results = {model.name: evaluation.evaluate(model, test, metrics)}
    if (trivial := Baseline() if rates else Popular()).name != model.name:
        results[trivial.name] = evaluation.evaluate(trivial.fit(training), test, list(results[model.name]))
    table = pd.concat({name: result.to_frame() for name, result in results.items()}, names=["model", None])
    note(results[model.name].summary())
    show([make_frame(dict(table.reset_index("model").items()), "arrow")], arguments.output)


def info(arguments: Namespace) -> None:
    model = load(arguments.model_file)
    model.fitted.state.arrays.check_all()
    facts = model.info()
    table = {"property": list(facts), "value": [_short(value) for value in facts.values()]}
    show(
        [make_frame(dict(model.learning_curve.items()) if arguments.curve else table, "arrow")],
        arguments.output,
    )


def models(arguments: Namespace) -> None:
    if arguments.name is None:
        rows = [
            {
                "model": name,
                "goal": " or ".join(model.goals),
                "description": inspect.cleandoc(model.__doc__ or "").split("\n")[0],
            }
            for name, model in MODELS.items()
        ]
    else:
        rows = [
            {
                "setting": name,
                "default": declared.shown_default,
                "allowed": declared.allowed,
                "meaning": declared.help,
            }
            for name, declared in model_named(arguments.name).settings.items()
        ]
    show([pa.Table.from_pylist(rows)], arguments.output)
