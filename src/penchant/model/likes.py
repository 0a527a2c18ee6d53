"""The bases of models that rank by a number for each like, and of those that can also predict ratings."""

from typing import Any

from penchant.data.dataset import Dataset, Goal
from penchant.data.values import Scale, Strength
from penchant.model.base import Model
from penchant.training.settings import setting
from penchant.training.tags import Tags


class FromLikes(Model):
    """A ranking model with one number for each like."""

    strength: Strength = setting(
        str,
        "A like's weight: 1, log₂(1 + value) or its value; by default log for weighted or faded events",
        choices=("binary", "log", "raw"),
    )

    def defaults(self, data: Dataset) -> dict[str, Any]:
        return {"strength": data.scale.usual_strength}


class EitherGoal(FromLikes):
    tags = Tags(goals=("rating", "ranking"))

    goal: Goal = setting(
        str, "What to learn; by default rating, where the data holds ratings", choices=("rating", "ranking")
    )

    def goal_for(self, scale: Scale) -> Goal:
        return self.goal or ("rating" if scale.is_predictable else "ranking")

    def defaults(self, data: Dataset) -> dict[str, Any]:
        return super().defaults(data) | {"goal": self.goal_for(data.scale)}
