"""The last step of `tune` and `auto`: training what was chosen on all the rows."""

import math
from dataclasses import asdict, replace
from typing import Any

from penchant.data.interactions import Interactions
from penchant.model.base import Model
from penchant.model.choice import Choice
from penchant.training.loop import Loop
from penchant.training.update import origin_record


def with_choice(model: Model, choice: Choice) -> Model:
    model._fitted = replace(model.fitted, record=model.fitted.record | {"choice": asdict(choice)})
    return model


def too_small(model: Model, data: Interactions, extras: dict[str, Any], report: object) -> Model:
    reason = f"Of {len(data):,} rows, too few can be held out to choose by, so this is {model!r} with its defaults."
    reason += "" if report is None else " No report was written."
    return with_choice(model.fit(data, **extras), Choice([reason], None, None, {}, []))


def train_in_time(model: Model, data: Interactions, extras: dict[str, Any], deadline: float = math.inf) -> Model:
    """`fit` for a model whose settings are all in. At the deadline it stops, and its `epochs` say where."""
    with model._working():
        rows, corpus = model._gather(data, **extras)
        loop = Loop(type(model).__name__, False, deadline=deadline if "epochs" in model.settings else math.inf)
        resolved, state = model._learned_state(corpus, loop)
        if loop.curve and "epochs" in model.settings:
            resolved = resolved.clone_with(epochs=loop.curve[-1].epoch)
        return resolved.clone_with()._adopt(state, resolved, origin_record(rows) | {"curve": loop.curve})
