"""One function for each command."""

import inspect
import time
from argparse import Namespace
from contextlib import suppress
from functools import partial
from importlib import import_module
from itertools import groupby
from operator import itemgetter
from pkgutil import walk_packages
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

import penchant
from penchant.cli import inputs
from penchant.cli.choosing import auto as auto
from penchant.cli.choosing import compare as compare
from penchant.cli.choosing import evaluate as evaluate
from penchant.cli.choosing import tune as tune
from penchant.cli.correcting import dismiss as dismiss
from penchant.cli.correcting import dismissals as dismissals
from penchant.cli.correcting import merge_items as merge_items
from penchant.cli.correcting import remove as remove
from penchant.cli.correcting import remove_items as remove_items
from penchant.cli.events import erase_in_store, update_from_store
from penchant.cli.libfm import fm as fm
from penchant.cli.output import note, save, show
from penchant.cli.rules import rules, shown
from penchant.cli.serving import serve as serve
from penchant.data.frames import make_frame
from penchant.data.ids import SIDES, Side
from penchant.errors import SettingError, check_count
from penchant.io.later_rows import read_like
from penchant.io.read import read_with_context
from penchant.io.replace import changing
from penchant.model.base import Model
from penchant.model.files import load
from penchant.model.registry import all_models, model_named
from penchant.recommend.explain import because
from penchant.recommend.requests import query_of_one
from penchant.recommend.shown import Shown
from penchant.runtime.jit import compile_all
from penchant.store.snapshot import Snapshot


def train(arguments: Namespace) -> None:
    model = inputs.untrained_model(arguments)
    if arguments.ray:
        fit = inputs.cluster_fit(model, arguments)
    else:
        data = inputs.training_rows(arguments.data, arguments)
        validation = arguments.validation and inputs.rows(arguments.validation, arguments)
        fit = partial(
            model.fit, data, validation=validation, checkpoint=arguments.checkpoint, **inputs.extras(arguments)
        )
    started = time.perf_counter()
    fit()
    settings = ((name, value) for name, value in model.info().items() if name in model.settings)
    resolved = ", ".join(f"{name} {_short(value)}" for name, value in settings if value is not None)
    note(f"Trained {type(model).__name__} in {time.perf_counter() - started:.1f} s: {resolved}")
    _note_kinds(model)
    save(model, arguments.output)


def _note_kinds(model: Model) -> None:
    for side in SIDES:
        if len(found := model.describe_columns(side)):
            kinds = ", ".join(f"{row.column} ({row.kind}{', ignored' * row.ignored})" for row in found.itertuples())
            note(f"Attributes of {side}s: {kinds}. --kinds changes these.")


def update(arguments: Namespace) -> None:
    if arguments.events is not None:
        update_from_store(arguments)
        return
    inputs.refuse(arguments, ("half_life", "liked", "scale", "values"), "the model keeps what it was trained with")
    if not arguments.data and not inputs.extras(arguments):
        raise SettingError("Give new rows, --events STORE, or a table such as --item-features FILE.")
    with changing(arguments.output or arguments.model_file):
        model = load(arguments.model_file)
        rows = read_like(model.snapshot.dataset, arguments.data or None, **inputs.reading_options(arguments))
        report = model.update(rows, **inputs.extras(arguments)).last_update
        assert report
        how = ", by a refit" * report["refitted"] + " with settings chosen again" * report["settings_chosen"]
        done = (
            f"Added {report['rows']:,} rows, with {report['new_users']:,} new users and {report['new_items']:,} new "
            f"items{how}. Skipped {report['skipped']:,} that it had already."
        )
        done += f" Dropped {report['dropped']:,} invalid rows." if report["dropped"] else ""
        done = done if arguments.data else "Took in the tables, without new rows."
        save(model, arguments.output or arguments.model_file, done)


def forget(arguments: Namespace) -> None:
    if not (words := [*arguments.ids, *(arguments.user or ())]):
        raise SettingError("Name the users to forget: their ids, or a file of them.")
    with changing(arguments.output or arguments.model_file):
        model = load(arguments.model_file)
        before = model.snapshot.dataset
        after = model.forget(users := inputs.id_list(words, before.users)).snapshot.dataset
        done = f"Forgot {before.n_users - after.n_users:,} of the model's {before.n_users:,} users"
        done += f", and {gone:,} items that nobody else had." if (gone := before.n_items - after.n_items) else "."
        done += erase_in_store(arguments, before, model.snapshot.metadata.event_mark is not None, users)
        save(model, arguments.output or arguments.model_file, done)


def _short(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def recommend(arguments: Namespace) -> None:
    # For one answer, reading a large file would take most of the time.
    model = load(arguments.model_file, mmap=arguments.history is not None or len(arguments.user or ()) == 1)
    items = model.snapshot.dataset.items
    users, history = (
        inputs.requested_ids(arguments.user, model.snapshot.dataset.users, "user"),
        inputs.history(arguments.history, items),
    )
    lists = {name: inputs.id_list(getattr(arguments, name), items) for name in ("allow", "deny")}
    options = {"n": arguments.n, "include_seen": arguments.include_seen, "rating": arguments.rating, **lists}
    options |= rules(arguments) | shown(arguments)
    person = {"history": history, **inputs.attributes_and_context(arguments)}
    is_visitor = history is not None or person["attributes"] is not None
    if arguments.reasons and users is None and not is_visitor:
        raise SettingError("--reasons needs --user or --history.")
    if arguments.ray:
        if users is not None or arguments.reasons or any(person.values()) or not arguments.output:
            raise SettingError("With --ray, lists are made for all users and go to a folder: give only -o FOLDER.")
        with inputs.cluster(arguments) as cluster:
            count = cluster.recommend(model, arguments.output, workers=arguments.workers, **options)
        return note(f"Wrote {count:,} rows to {arguments.output}.")
    if not is_visitor:
        batches = model.recommend_batches(users, **options, context=person["context"], frame="arrow")
    elif users is None or len(users) == 1:
        batches = iter([_visitor_table(model, users[0] if users else None, options | person)])
    else:
        raise SettingError("--history and --attributes go with one --user at most.")
    if arguments.reasons:
        batches = (batch.append_column("because", _reasons(model.snapshot, batch, person)) for batch in batches)
    reveals = arguments.reasons or arguments.include_seen == "only"
    return show(batches, arguments.output, arguments.model_file if reveals else None)


def _visitor_table(model: Model, user: str | None, options: dict[str, Any]) -> Any:
    found, snapshot = model.recommend_one(user, **options), model.snapshot
    items = snapshot.dataset.items.find_each([item for item, _ in found], "items")
    columns: Any = {
        "user": pd.array([user] * len(found), "string"),
        "rank": np.arange(len(found)) + 1,
        **snapshot.dataset.item_columns(items),
        "score": np.array([score for _, score in found], np.float32),
        **({} if found.ratings is None else {"rating": np.array(found.ratings, np.float32)}),
        "fallback": np.isin(np.arange(len(found)), found.filled) | found.fallback,
    }
    columns |= {"explored": np.isin(np.arange(len(found)), found.explored)} if options.get("explore") else {}
    asked = Shown.of(snapshot.catalogue, options.get("columns"))
    return make_frame(asked.beside(columns, items) if asked else columns, "arrow")


def _reasons(snapshot: Snapshot, batch: Any, asked: dict[str, Any]) -> Any:
    reasons = []
    for user, rows in groupby(batch.select(["user", "item"]).to_pylist(), itemgetter("user")):
        query = query_of_one(snapshot.dataset, user, **asked)
        reasons += [because(snapshot, query, row["item"]) for row in rows]
    return pa.array(reasons, pa.string())


def predict(arguments: Namespace) -> None:
    model = load(arguments.model_file)
    data = model.snapshot.dataset
    history = inputs.history(arguments.history, data.items)
    if history is None or inputs.reading_options(arguments):
        untimed = {} if data.context_columns else {"time": False}
        reading = inputs.reading_options(arguments) | untimed
        pairs: Any = read_with_context(arguments.pairs, data.context_columns, **reading, value=False)
    else:
        pairs = inputs.id_list(arguments.pairs, data.items)
    options = {"history": history, "rating": arguments.rating, "interval": arguments.interval}
    show([model.predict(pairs, **options, frame="arrow")], arguments.output)


def similar(arguments: Namespace) -> None:
    model = load(arguments.model_file)
    side: Side = "item" if arguments.user is None else "user"
    known = model.snapshot.dataset.ids(side)
    names = inputs.requested_ids([*arguments.ids, *(arguments.user or arguments.item or ())] or None, known, side)
    allow, deny = (inputs.id_list(words, known) for words in (arguments.allow, arguments.deny))
    find = model.similar_users if side == "user" else model.similar_items
    if side == "user":
        inputs.refuse(arguments, ("where", "max_per", "columns"), "rules are about items")
    show(
        [find(names, arguments.n, allow, deny, frame="arrow", **rules(arguments), **shown(arguments))], arguments.output
    )


def audience(arguments: Namespace) -> None:
    if not (words := [*arguments.ids, *(arguments.item or ())]):
        raise SettingError("Name the items: their ids, or a file of them.")
    model = load(arguments.model_file)
    data = model.snapshot.dataset
    allow, deny = (inputs.id_list(listed, data.users) for listed in (arguments.allow, arguments.deny))
    items = inputs.requested_ids(words, data.items, "item")
    found = model.audience(items, arguments.n, arguments.include_seen, allow, deny, frame="arrow")
    show([found], arguments.output, arguments.model_file)


def embeddings(arguments: Namespace) -> None:
    vectors = load(arguments.model_file).embeddings(arguments.side, biases=arguments.biases, frame="arrow")
    show([vectors], arguments.output, arguments.model_file if arguments.side == "user" else None)


def explain(arguments: Namespace) -> None:
    model = load(arguments.model_file, mmap=True)
    history = inputs.history(arguments.history, model.snapshot.dataset.items)
    parts = model.explain(
        arguments.user, arguments.item, history=history, **inputs.attributes_and_context(arguments), frame="arrow"
    )
    parts = parts if arguments.n is None else parts[: check_count("-n", arguments.n)]
    show([parts], arguments.output, arguments.model_file)


def info(arguments: Namespace) -> None:
    if inputs.names_data(arguments.model_file):
        inputs.refuse(arguments, ("output", "curve", "columns"), "this is a data file, whose summary is printed")
        return print(inputs.summary(inputs.rows(arguments.model_file, arguments)))
    inputs.refuse(arguments, tuple(inputs.reading_options(arguments)), "this is a model, not a data file")
    model = load(arguments.model_file)
    model.snapshot.check_all()
    if arguments.columns:
        return show([model.describe_columns(frame="arrow")], arguments.output)
    facts = model.info() | ({"choice": " ".join(model.choice.reasons)} if model.choice else {})
    table = {"property": list(facts), "value": [_short(value) for value in facts.values()]}
    return show(
        [make_frame(dict(model.learning_curve.items()) if arguments.curve else table, "arrow")],
        arguments.output,
    )


def models(arguments: Namespace) -> None:
    if arguments.name is None:
        rows = [
            {
                "model": name,
                "goal": " or ".join(model.tags.goals),
                "description": inspect.cleandoc(model.__doc__ or "").split("\n")[0],
            }
            for name, model in all_models().items()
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


def compile(arguments: Namespace) -> None:
    all_models()  # Other packages' too.
    for module in walk_packages(penchant.__path__, "penchant."):
        with suppress(ModuleNotFoundError):  # It needs an extra that is not installed.
            if module.name != "penchant.__main__":
                import_module(module.name)
    note(f"{compile_all():,} kernels are compiled.")
