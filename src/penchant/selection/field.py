"""Who takes part in a comparison: models to train, fitted models, other libraries' lists, and the simplest rule."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any, Self

from penchant.data.dataset import Goal
from penchant.data.interactions import Interactions
from penchant.errors import SettingError
from penchant.model.base import Model
from penchant.selection.answers import GivenLists
from penchant.selection.evaluation import is_table
from penchant.selection.suitable import as_model, goal_for, suitable, trivial

type Entrant = Model | GivenLists

_SECONDS_A_FIT = 60
_ROWS_FOR_ALL_MODELS, _FEWEST_MODELS = 5_000_000, 4
_MOST_COMBINATIONS = 10_000


def is_fitted(entrant: Any) -> bool:
    return isinstance(entrant, Model) and hasattr(entrant, "snapshot")


def needs_training(entrant: Entrant) -> bool:
    return isinstance(entrant, Model) and not is_fitted(entrant)


def usable(model: Model, extras: dict[str, Any]) -> dict[str, Any]:
    """Those of `fit`'s further arguments that this model has a use for."""
    used = dict.fromkeys(("user_features", "context"), model.tags.uses_attributes)
    used["kinds"] = model.tags.uses_attributes or "item_features" in extras
    return {
        name: one for name, one in extras.items() if (used | {"implicit": model.tags.uses_implicit}).get(name, True)
    }


def is_field(given: Any) -> bool:
    """Whether the only argument of `compare` is what to compare, and not data."""
    if isinstance(given, Mapping):
        return any(isinstance(one, Model) or is_table(one) for one in given.values())
    return any(isinstance(one, Model) for one in (given[:1] if isinstance(given, list | tuple) else [given]))


def entrants_of(given: Any, grid: Any) -> list[tuple[str, Entrant]]:
    named = isinstance(given, Mapping)
    listed = list(given.values()) if named else given if isinstance(given, list | tuple) else [given]
    entrants = [_entrant(one) for one in listed if one is not None]
    labels = map(str, given) if named else (repr(one) if isinstance(one, Model) else "lists" for one in entrants)
    labelled = list(zip(labels, entrants, strict=True))
    if grid is None:
        return labelled
    if not (models := [(label, one) for label, one in labelled if isinstance(one, Model) and needs_training(one)]):
        raise SettingError("grid= needs a model to train, such as MF().")
    varied: list[tuple[str, Entrant]] = []
    for (label, model), settings in product(models, combinations(grid)):
        one = model.clone_with(**settings)
        varied.append((f"{label} {one!r}" if named else repr(one), one))
    return varied + [(label, one) for label, one in labelled if not needs_training(one)]


def _entrant(given: Any) -> Entrant:
    if is_fitted(given):
        return given
    names_a_model = isinstance(given, str) and given.isidentifier()
    return GivenLists.of(given) if is_table(given) and not names_a_model else as_model(given)


def combinations(grid: Any) -> list[dict[str, Any]]:
    is_grid = isinstance(grid, Mapping) and grid
    if not is_grid or not all(
        hasattr(one, "__len__") and len(one) and not isinstance(one, str) for one in grid.values()
    ):
        raise SettingError(f"grid lists each setting's values, such as {{'reg': [0.02, 0.1]}}, not {grid!r:.60}.")
    if (count := math.prod(map(len, grid.values()))) > _MOST_COMBINATIONS:
        raise SettingError(f"The grid has {count:,} combinations, and can have {_MOST_COMBINATIONS:,} at most.")
    return [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]


@dataclass(frozen=True, eq=False)
class Field:
    entrants: dict[str, Entrant]
    goal: Goal
    baseline: str | None
    liked: float | None
    """What the models that are to be trained take as a like, if they say."""

    @classmethod
    def of(cls, labelled: list[tuple[str, Entrant]], rows: Interactions, goal: Any, trains: bool) -> Self:
        """Without any entrants, those that suit `rows`. Unless it `trains`, those are the test rows."""
        given = [one for _, one in labelled]
        untrained = [one for one in given if isinstance(one, Model) and needs_training(one)]
        fitted = [one.snapshot for one in given if isinstance(one, Model) and is_fitted(one)]
        if len(untrained) + len(fitted) < len(given) or any(one.goal == "ranking" for one in fitted):
            goal = goal or "ranking"
        aim = goal_for(rows, goal, [model for model in untrained if not model.goal_is_open])
        if not given:
            models = suitable(rows, aim, _SECONDS_A_FIT)[: None if len(rows) < _ROWS_FOR_ALL_MODELS else _FEWEST_MODELS]
            labelled = [(f"{type(model).__name__}()", model) for model in models]
        entrants, copies = dict[str, Entrant](), Counter[str]()
        for label, one in labelled:
            copies[label] += 1
            one = as_model(one, aim) if needs_training(one) else one
            entrants[label if copies[label] == 1 else f"{label} #{copies[label]}"] = one
            if aim == "rating" and not (isinstance(one, Model) and _rates(one, rows)):
                raise SettingError(
                    f"{label} ranks and does not predict ratings. Compare by a metric such as 'ndcg@10'."
                )
        if len(thresholds := {model.liked for model in untrained}) > 1:
            raise SettingError(
                "The models differ in what they take as a like, so they have no test in common. Give read liked=."
            )
        base = trivial(aim).clone_with(liked=next(iter(thresholds), None))
        baseline = next((label for label, one in entrants.items() if type(one) is type(base)), None)
        if baseline is None and (trains or fitted):
            if not trains:
                base.fit(
                    max((one.dataset for one in fitted), key=lambda data: data.n_rows).interactions(), progress=False
                )
            entrants[baseline := f"{type(base).__name__}()"] = base
        return cls(entrants, aim, baseline, base.liked)

    @property
    def models(self) -> dict[str, Model]:
        return {label: one for label, one in self.entrants.items() if isinstance(one, Model)}


def _rates(model: Model, rows: Interactions) -> bool:
    return model.snapshot.rater is not None if is_fitted(model) else model.rates(rows.scale)
