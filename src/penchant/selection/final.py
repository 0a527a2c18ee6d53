"""The last step of `tune` and `auto`: training what was chosen on all the rows."""

import inspect
import math
from dataclasses import replace
from typing import Any

from penchant.data.dataset import Dataset
from penchant.data.interactions import Interactions
from penchant.errors import SettingError
from penchant.model.base import Model
from penchant.selection.report import Report
from penchant.selection.trials import rounded
from penchant.store.choice import Choice
from penchant.training.fit import fit, working
from penchant.training.gather import gather
from penchant.training.loop import Loop
from penchant.training.search import with_defaults


def with_choice(model: Model, choice: Choice) -> Model:
    return model.adopt(replace(model.snapshot, metadata=replace(model.snapshot.metadata, choice=choice)))


def dataset_for(model: Model, rows: Interactions, extras: dict[str, Any]) -> Dataset:
    if unknown := sorted(set(extras) - set(inspect.signature(gather).parameters)):
        raise SettingError(f"A search has no use for {unknown[0]}=. Leave it out.")
    with working(model, model.threads):
        return gather(model, rows, **extras)


def too_small(model: Model, data: Dataset, report: Report | None) -> Model:
    reason = f"Of {data.n_rows:,} rows, too few can be held out to choose by, so this is {model!r} with its defaults."
    with working(model, model.threads):
        model.adopt(fit(model, data, Loop(type(model).__name__, None)))
    if report:
        report.on_too_little(reason)
    return with_choice(model, Choice([reason], None, None, {}, []))


def params_to_type(resolved: Model, data: Dataset, named: list[str]) -> dict[str, Any]:
    """The `named` settings, and as few others as give this very model on `data` without a search."""
    params, search = resolved.portable_params(), resolved.search(data)
    names = dict.fromkeys([*named, *(search.names if search else ()), "epochs"])
    typed = {name: params[name] for name in names if params.get(name) is not None}
    while True:  # Giving one setting can move the defaults of others, and a choice of form moves most.
        found = with_defaults(type(resolved)(**typed), data).portable_params()
        if not (moved := [name for name, value in params.items() if value != found[name] and name not in typed]):
            return typed
        name = min(moved, key=lambda name: not isinstance(params[name], str))
        typed[name] = params[name]


def as_typed(tried: Model, training: Dataset, named: list[str]) -> Model:
    """A model from a trial, with just what its label must say. The other settings will follow from all the data."""
    params = params_to_type(tried, training, named)
    typed = {name: value if name in named else rounded(value) for name, value in params.items()}
    return type(tried)(**typed, threads=tried.threads)


def train_in_time(model: Model, data: Dataset, deadline: float) -> Model:
    """At the deadline a model with epochs stops, and its `epochs` say where."""
    loop = Loop(type(model).__name__, False, deadline=deadline if "epochs" in model.settings else math.inf)
    with working(model, model.threads):
        snapshot = fit(model, data, loop)
    params = snapshot.model.portable_params()
    return model.clone_with(**params).adopt(replace(snapshot, metadata=replace(snapshot.metadata, params=params)))
