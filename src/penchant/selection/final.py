"""The last step of `tune` and `auto`: training what was chosen on all the rows."""

import math
from dataclasses import asdict, replace
from typing import Any

from penchant.core.choice import Choice
from penchant.core.model import Model
from penchant.core.training import Loop
from penchant.core.updates import origin_record
from penchant.data.interactions import Interactions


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
            resolved = resolved._but(epochs=loop.curve[-1].epoch)
        return resolved._but()._adopt(state, resolved, origin_record(rows) | {"curve": loop.curve})
