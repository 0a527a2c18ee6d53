"""Several models as one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from penchant.data.dataset import Dataset, Goal
from penchant.data.values import Scale
from penchant.errors import SettingError
from penchant.model.base import Model
from penchant.model.learner import Learner
from penchant.models.blend_weights import Blender
from penchant.models.members import (
    any_remembers,
    declared_together,
    members_of,
    own_loop,
    portable,
    snapshots_of,
    together,
)
from penchant.scoring.scorer import Scorer
from penchant.scoring.sums import SumScorer
from penchant.store.learned import Arrays, Declared
from penchant.store.snapshot import Snapshot
from penchant.training.change import Change
from penchant.training.holdout import hold_out
from penchant.training.loop import Loop
from penchant.training.tags import Tags
from penchant.training.validation import Validation


class Blend(Model):
    """A weighted sum of the scores of several models, which all predict ratings or all rank.

    `models` is a list of models, classes or names, and `weights` has a number for each. Weights that are left out are
    chosen on held-out rows, which costs one more fit of each model. For ratings they are the least-squares ones that
    are not negative and add up to 1; for ranking, those that give the best lists. The other `settings` are those that
    every model has.
    """

    name = "blend"
    tags = Tags(goals=("rating", "ranking"))

    def __init__(self, models: Sequence[Any], weights: Sequence[float] | None = None, **settings: Any) -> None:
        super().__init__(**settings)
        self.set_params(models=models, weights=weights)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {"models": self.models, "weights": self.weights} | super().get_params()

    def set_params(self, **params: Any) -> Self:
        if {"models", "weights"} & set(params):
            models, weights = (params.pop(name, getattr(self, name, None)) for name in ("models", "weights"))
            members = members_of(models, "blend")
            _check_weights(weights, len(members))
            self._members = members
            self.models: Sequence[Any] = models
            self.weights: Sequence[float] | None = weights
        return super().set_params(**params)

    def __repr__(self) -> str:
        weights = "" if self.weights is None else f", weights=[{', '.join(f'{weight:.3g}' for weight in self.weights)}]"
        return f"Blend({self._members!r}{weights})"

    def portable_params(self) -> dict[str, Any]:
        weights = None if self.weights is None else [float(weight) for weight in self.weights]
        return super().portable_params() | {"models": portable(self._members), "weights": weights}

    def goal_for(self, scale: Scale) -> Goal:
        fixed = {member.goal_for(scale) for member in self._members if not member.goal_is_open}
        if len(fixed) > 1:
            raise SettingError("A blend's models must all predict ratings, or all rank. Take out those of one kind.")
        return fixed.pop() if fixed else self._members[0].goal_for(scale)

    def parts(self) -> list[Learner]:
        return [self, *self._members]

    def resolve(self, data: Dataset, loop: Loop, validation: Validation | None, lr_divisor: float) -> Self:
        goal = self.goal_for(data.scale)
        validation = validation or hold_out(data, goal, self.seed)
        members = [member.aimed_at(goal) for member in self._members]
        members = [member.resolve(data, own_loop(loop, member), validation, lr_divisor) for member in members]
        weights = self.weights
        if weights is None and validation is None:
            weights = [1 / len(members)] * len(members)
        elif weights is None and validation:
            trained = [one.train(validation.training, own_loop(loop, one, "search")) for one in members]
            snapshots = list(map(validation.snapshot, members, trained, strict=True))
            weights = Blender(validation, snapshots).best(range(len(members)))[0].tolist()
        return self.clone_with(models=members, weights=weights)

    def arrays(self) -> Declared:
        return declared_together([member.arrays() for member in self._members])

    def train(self, data: Dataset, loop: Loop) -> Arrays:
        return together([member.train(data, own_loop(loop, member)) for member in self._members])

    def catch_up(self, change: Change) -> Arrays | None:
        learned = []
        for member, own in zip(self._members, snapshots_of(self._members, change.before), strict=True):
            if (arrays := member.catch_up(replace(change, before=own))) is None:
                return None
            learned.append(arrays)
        return together(learned)

    def remembers(self, snapshot: Snapshot) -> bool:
        return any_remembers(snapshots_of(self._members, snapshot))

    def scorer(self, snapshot: Snapshot) -> Scorer[Any]:
        return SumScorer(
            [own.scorer for own in snapshots_of(self._members, snapshot)], np.array(self.weights, np.float32)
        )


def _check_weights(weights: Any, count: int) -> None:
    numbers = np.array([1] * count if weights is None else weights)
    if numbers.shape != (count,) or numbers.dtype.kind not in "iuf" or not (abs(numbers) < 1e9).all():
        raise SettingError(f"weights needs a number for each of the {count} models, not {weights!r:.60}.")
