"""Filling in the settings that are left out: by rules about the data, and where no rule will do, on held-out rows."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from penchant.data.dataset import Dataset
from penchant.runtime.jit import Doubles
from penchant.store.learned import Arrays
from penchant.store.metadata import Epoch
from penchant.training.holdout import hold_out
from penchant.training.loop import Loop, Stopping
from penchant.training.protocol import Trainable
from penchant.training.validation import Validation

LEAST_GAIN = {"rating": 3e-4, "ranking": 3e-3}
_STANDARD_ERRORS = 2


class Probe(NamedTuple):
    """A quick look at whether a rule is far off, with a cheap form of the model. Only a clear gain changes it."""

    params: Mapping[str, Any]
    """What makes the model cheap."""
    steps: tuple[float, ...]
    """The factors to apply, one after another."""


class Search(NamedTuple):
    """Settings that are worth a few steps up or down from their defaults, together, when the user leaves them out."""

    names: tuple[str, ...]
    step: float = 1.6
    most_steps: int = 3
    most_pairs: int = 3_000_000
    trusts_rule: bool = False
    """Whether the defaults are so near the best that they are searched from only on the user's own validation rows."""
    probe: Probe | None = None
    """What is done instead, where the rule is trusted."""


class Validated(NamedTuple):
    params: dict[str, Any]
    score: float
    curve: list[Epoch]
    arrays: Arrays | None
    """Where the loop was asked to keep them."""


def line_search(best: Callable[[], object], step: float, most_steps: int) -> Iterator[float]:
    """Factors to try on the `best` so far: up, or else down, for as long as each gives a new best."""
    start = best()
    for factor in (step, 1 / step):
        for _ in range(most_steps):
            before = best()
            yield factor
            if best() is before:
                break
        if best() is not start:
            return


def given_params(model: Trainable) -> dict[str, Any]:
    return {name: value for name, value in model.get_params().items() if value is not None}


def with_defaults[Model: Trainable](model: Model, data: Dataset, lr_divisor: float = 1) -> Model:
    defaults = {
        name: value / lr_divisor if model.settings[name].is_learning_rate else value
        for name, value in model.defaults(data).items()
    }
    completed = {name: value for name, value in defaults.items() if model.settings[name].is_completed}
    return model.clone_with(**defaults | given_params(model) | completed)


def validated(model: Trainable, loop: Loop, validation: Validation) -> Validated:
    """Train once on the validation's training rows, until they stop helping if the epochs are open."""
    data, loop = validation.training, replace(loop, curve=[], stage="search", validation=None)
    if stopping := _open_stopping(model, data):
        trainer = model.trainer(data, np.random.default_rng(model.seed))
        judged = model.clone_with(epochs=stopping.usual)  # A scorer may train its visitors for as long.
        best = replace(loop, validation=validation).run(trainer, stopping.most, judged, stopping)
        return Validated(
            model.get_params() | {"epochs": best.epoch.epoch}, best.epoch.validation or 0, loop.curve, best.arrays
        )
    arrays = loop.check_finite(model.train(data, loop))
    return Validated(model.get_params(), validation.score(model, arrays), loop.curve, arrays if loop.keeps else None)


def _open_stopping(model: Trainable, data: Dataset) -> Stopping | None:
    return None if "epochs" in given_params(model) else model.stopping(data)


def resolved[Model: Trainable](
    model: Model, data: Dataset, loop: Loop, validation: Validation | None, lr_divisor: float
) -> Model:
    """A copy with every setting filled in. Given `epochs`, nothing is searched for."""
    usual = with_defaults(model, data, lr_divisor)
    search, stopping = usual.search(data), _open_stopping(usual, data)
    if search and ({*search.names, "epochs"} & set(given_params(model)) or data.size > search.most_pairs):
        search = None
    doubts = stopping and stopping.trusted_unless
    if validation is None and stopping and doubts is not None and given_params(model).keys().isdisjoint(doubts):
        usual, stopping = usual.clone_with(epochs=stopping.usual), None
    if validation is None and search and search.trusts_rule:
        usual, search = _probed(usual, data, loop, search.names, search.probe) if search.probe else usual, None
    if not (search or stopping):
        return usual
    if (validation := validation or hold_out(data, model.goal_for(data.scale), model.seed)) is None:
        return usual.clone_with(epochs=stopping.usual) if stopping else usual
    bests, search = [validated(usual, loop, validation)], search or Search((), most_steps=0)
    for factor in line_search(lambda: bests[-1], search.step, search.most_steps):
        changes = _scaled(model, bests[-1].params, search.names, factor)
        if not changes.items() <= bests[-1].params.items():
            trial = validated(usual.clone_with(**changes), loop, validation)
            if validation.gain(trial.score, bests[-1].score) > LEAST_GAIN[validation.goal]:
                bests.append(trial)
    loop.curve += bests[-1].curve
    return usual.clone_with(**bests[-1].params)


def _scaled(model: Trainable, params: Mapping[str, Any], names: tuple[str, ...], factor: float) -> dict[str, Any]:
    return {name: model.settings[name].nearest(params[name] * factor) for name in names}


def _probed[Model: Trainable](model: Model, data: Dataset, loop: Loop, names: tuple[str, ...], probe: Probe) -> Model:
    if (validation := hold_out(data, model.goal_for(data.scale), model.seed)) is None:
        return model

    def scores(model: Model) -> Doubles:
        cheap = model.clone_with(**probe.params)
        arrays = cheap.train(validation.training, replace(loop, curve=[], stage="probe", validation=None))
        return validation.merits(cheap, loop.check_finite(arrays))

    best = scores(model)
    for factor in probe.steps:
        other = model.clone_with(**_scaled(model, model.get_params(), names, factor))
        gains = (theirs := scores(other)) - best
        if not gains.mean() > _STANDARD_ERRORS * gains.std() / len(gains) ** 0.5:
            break
        model, best = other, theirs
    return model
