"""The last step of `tune` and `auto`: training what was chosen on all the rows."""

import inspect
import math
from dataclasses import replace
from typing import Any

from penchant.data.dataset import Dataset
from penchant.data.interactions import Interactions
from penchant.errors import SettingError
from penchant.model.base import Model
from penchant.store.choice import Choice
from penchant.training.fit import fit, working
from penchant.training.gather import gather
from penchant.training.loop import Loop


def with_choice(model: Model, choice: Choice) -> Model:
    return model.adopt(replace(model.snapshot, metadata=replace(model.snapshot.metadata, choice=choice)))


def dataset_for(model: Model, rows: Interactions, extras: dict[str, Any]) -> Dataset:
    if unknown := sorted(set(extras) - set(inspect.signature(gather).parameters)):
        raise SettingError(f"A search has no use for {unknown[0]}=. Leave it out.")
    with working(model, model.threads):
        return gather(model, rows, **extras)


def too_small(model: Model, data: Dataset, report: object) -> Model:
    reason = f"Of {data.n_rows:,} rows, too few can be held out to choose by, so this is {model!r} with its defaults."
    reason += "" if report is None else " No report was written."
    with working(model, model.threads):
        model.adopt(fit(model, data, Loop(type(model).__name__, None)))
    return with_choice(model, Choice([reason], None, None, {}, []))


def train_in_time(model: Model, data: Dataset, deadline: float) -> Model:
    """At the deadline a model with epochs stops, and its `epochs` say where."""
    loop = Loop(type(model).__name__, False, deadline=deadline if "epochs" in model.settings else math.inf)
    with working(model, model.threads):
        snapshot = fit(model, data, loop)
    params = snapshot.model.portable_params()
    return model.clone_with(**params).adopt(replace(snapshot, metadata=replace(snapshot.metadata, params=params)))
