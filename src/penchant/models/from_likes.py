"""The bases of models that rank by a number for each like, and of those that can also predict ratings."""

from typing import Any

from penchant.core.model import Model
from penchant.core.settings import setting
from penchant.core.training_set import Goal, TrainingSet
from penchant.data.values import Scale, Strength


class FromLikes(Model):
    """A ranking model with one number for each like."""

    strength: Strength = setting(
        str,
        "A like is 1, log₂(1 + value) or its value; by default log for weighted or faded events",
        choices=("binary", "log", "raw"),
    )

    def _defaults(self, data: TrainingSet) -> dict[str, Any]:
        return {"strength": data.scale.usual_strength}


class EitherGoal(FromLikes):
    goals = ("rating", "ranking")

    goal: Goal = setting(str, "By default rating, where the data holds ratings", choices=("rating", "ranking"))

    def _goal(self, scale: Scale) -> Goal:
        return self.goal or ("rating" if scale.is_predictable else "ranking")

    def _defaults(self, data: TrainingSet) -> dict[str, Any]:
        return super()._defaults(data) | {"goal": self._goal(data.scale)}
