"""Which models are worth trying on some data, most promising first."""

from typing import Any

from penchant.data.dataset import Goal
from penchant.data.interactions import Interactions
from penchant.errors import SettingError, check_choice
from penchant.model.base import Model
from penchant.model.registry import instance_of

_ORDER = {
    "rating": ("bayesianmf", "integrated", "autorec", "mf", "itemknn", "rbm", "svdpp", "constrainedpmf"),
    "ranking": ("hybrid", "wmf", "graphfilter", "ease", "slim", "rp3beta", "bpr", "itemknn", "cdae", "userknn", "fism"),
}
_TRIVIAL = {"rating": "baseline", "ranking": "popular"}


def goal_for(data: Interactions, goal: Any, models: Any = ()) -> Goal:
    """The one given; else rating, where the data holds ratings and each of `models` can predict them."""
    check_choice("goal", goal, (None, "rating", "ranking"))
    theirs = {model.goal_for(data.scale) for model in models}
    return goal or ("rating" if theirs == {"rating"} or (data.scale.is_predictable and not theirs) else "ranking")


def as_model(model: Any, goal: Goal | None = None) -> Model:
    """An unfitted model from a name, a class or a model. One that can have either goal gets `goal`."""
    model = instance_of(model)
    if not isinstance(model, Model):
        raise SettingError(f"{model!r:.60} is not a model. Give one such as WMF(), WMF or 'wmf'.")
    return model.aimed_at(goal)


def trivial(goal: Goal) -> Model:
    return as_model(_TRIVIAL[goal])


def suitable(data: Interactions, goal: Goal, seconds: float) -> list[Model]:
    """`seconds` is what one fit may take. It rules out only those whose training cannot be cut short."""
    models = (as_model(name, goal) for name in _ORDER[goal])
    return [model for model in models if model.is_feasible(data, seconds)]
