"""What the models that are made of other models have in common."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from penchant.errors import SettingError
from penchant.model.base import Model
from penchant.model.registry import find_model, instance_of, model_named
from penchant.store.learned import Arrays, Declared, nested, scoped
from penchant.store.snapshot import Snapshot
from penchant.training.change import Change
from penchant.training.loop import Loop


def members_of(models: Any, whole: str) -> list[Model]:
    """Each is a model, a class, a name, or its name and settings as a model file has them."""
    if not isinstance(models, list | tuple) or not models:
        raise SettingError(f"A {whole} takes a list of models, such as [WMF(), SLIM()], not {models!r:.60}.")
    members = list(map(_member, models))
    for member in members:
        if not isinstance(member, Model) or len(member.parts()) > 1:
            raise SettingError(f"A {whole} is made of single models, and {member!r:.60} is not one.")
        if member.tags.uses_attributes or member.liked is not None:
            raise SettingError(f"{member!r} needs data of its own. Take other models, and give liked= to the {whole}.")
    return members


def _member(one: Any) -> Any:
    if isinstance(one, dict) and set(one) == {"model", "params"}:
        return (find_model(one["model"]) or model_named(one["model"]))(**one["params"])
    return instance_of(one)


def portable(members: Sequence[Model]) -> list[dict[str, Any]]:
    return [{"model": member.name, "params": member.portable_params()} for member in members]


def together(parts: Sequence[Mapping[str, Any]]) -> Arrays:
    """The arrays of several members, each under its number."""
    return {name: value for number, own in enumerate(parts) for name, value in nested(str(number), own).items()}


def declared_together(parts: Sequence[Declared]) -> Arrays:
    """The same for their declarations."""
    return together([scoped(str(number), own) for number, own in enumerate(parts)])


def caught_up(member: Model, own: Snapshot, change: Change) -> Arrays:
    """Its arrays after the change. If it cannot follow, it alone is trained again."""
    arrays = member.catch_up(replace(change, before=own))
    return member.train(change.data, Loop(type(member).__name__, False)) if arrays is None else arrays


def any_remembers(members: Sequence[Snapshot]) -> bool:
    return any(cast(Model, own.model).remembers(own) for own in members)


def snapshots_of(members: Sequence[Model], snapshot: Snapshot) -> list[Snapshot]:
    return [snapshot.member(str(number), member) for number, member in enumerate(members)]


def own_loop(loop: Loop, member: Model, stage: str = "fit") -> Loop:
    return replace(
        loop, label=type(member).__name__, stage=stage, validation=None, curve=loop.curve if stage == "fit" else []
    )
