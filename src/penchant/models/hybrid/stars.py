"""A ranking model's rating member, which gives the stars that stand beside its lists."""

from dataclasses import dataclass, replace
from typing import Any, Self

from penchant.data.values import Scale
from penchant.errors import DataError, SettingError
from penchant.extend import Arrays, Change, Dataset, Declared, Loop, Model, Snapshot
from penchant.models.factors.mf import MF
from penchant.models.members import any_remembers, caught_up, members_of, own_loop, portable
from penchant.scoring.fallback import Fallback
from penchant.store.learned import nested, optional, scoped
from penchant.training.settings import Setting
from penchant.training.validation import Validation

_PREFIX = "rater"


@dataclass(frozen=True)
class _Rater(Setting):
    @property
    def allowed(self) -> str:
        return "a rating model, or false"

    def checked(self, name: str, value: object) -> Any:
        if value is not None and value is not False:
            try:
                (member,) = members_of([value], "hybrid")
            except SettingError as error:
                raise SettingError(f"{name}: {error}") from None
            if "rating" not in member.tags.goals or member.get_params().get("goal") == "ranking":
                raise SettingError(f"{name} must predict ratings, and {member!r} ranks.")
        return value

    def parsed(self, name: str, text: str) -> Any:
        return self.checked(name, False if text.lower() in ("false", "no", "none", "off") else text)


class WithRater(Model):
    """It adds the `_rater…` arrays to its own. They have no part in its lists."""

    rater: Any = _Rater(object, "The model that predicts ratings beside the lists; by default MF, given ratings")

    @property
    def _rater(self) -> Model | None:
        return members_of([self.rater], "hybrid")[0] if self.rater else None

    def portable_params(self) -> dict[str, Any]:
        return super().portable_params() | {"rater": portable([rater])[0] if (rater := self._rater) else self.rater}

    def rates(self, scale: Scale) -> bool:
        return self.rater is not False and scale.is_predictable

    def resolve(self, data: Dataset, loop: Loop, validation: Validation | None, lr_divisor: float) -> Self:
        resolved, rater = super().resolve(data, loop, validation, lr_divisor), self._rater
        if rater and not data.scale.is_predictable:
            raise DataError(f"The data has no ratings for {rater!r} to predict. Leave rater out.")
        if not self.rates(data.scale):
            return resolved.clone_with(rater=False)
        rater = (rater or MF(seed=self.seed)).aimed_at("rating")
        return resolved.clone_with(rater=portable([rater.resolve(data, _aside(loop, rater), None, lr_divisor)])[0])

    def _rater_arrays(self) -> Declared:
        return nested(_PREFIX, scoped(_PREFIX, optional(rater.arrays()))) if (rater := self._rater) else {}

    def _rater_trained(self, data: Dataset, loop: Loop) -> Arrays:
        """Nothing in a search, which judges only the lists."""
        rater = self._rater if loop.stage != "search" else None
        return nested(_PREFIX, rater.train(data, _aside(loop, rater))) if rater else {}

    def _rater_caught_up(self, change: Change) -> Arrays:
        if not (rater := self._rater) or not (own := change.before.rater):
            return {}
        return nested(_PREFIX, caught_up(rater, own, change))

    def remembers(self, snapshot: Snapshot) -> bool:
        return any_remembers([snapshot.member(_PREFIX, rater)] if (rater := self._rater) else [])

    def rating_member(self, snapshot: Snapshot) -> Snapshot | None:
        if not (rater := self._rater):
            return None
        own = snapshot.member(_PREFIX, rater)
        own.learned.ensure(len(own.learned) == len(own.learned.declared), _PREFIX)
        return replace(own, fallback=Fallback.of(own.dataset, "rating"), metadata=replace(own.metadata, goal="rating"))

    def info(self) -> dict[str, Any]:
        facts, rater = super().info(), self.snapshot.rater
        return facts | {"rater": type(rater.model).__name__} if rater else facts


def _aside(loop: Loop, rater: Model) -> Loop:
    """Its epochs stay out of the learning curve, which is the ranking's."""
    return replace(own_loop(loop, rater), curve=[])
