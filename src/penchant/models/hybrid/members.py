"""The models that a hybrid is made of. None of them searches for a setting."""

from dataclasses import dataclass
from typing import Any

from penchant.data.dataset import Dataset
from penchant.errors import SettingError
from penchant.model.base import Model
from penchant.models.factors.wmf import WMF
from penchant.models.hybrid.horizon import ANY, NEXT, WORDS
from penchant.models.hybrid.recent import RecentWMF
from penchant.models.members import members_of
from penchant.models.neighbors.rp3beta import RP3beta
from penchant.models.sequence.durations import as_setting, on_clock
from penchant.models.sequence.session_knn import SessionKNN
from penchant.models.sequence.transitions import Transitions
from penchant.training.search import with_defaults
from penchant.training.settings import Setting

_SMALL = {"factors": 48, "epochs": 5}
_RECENT_HORIZONS = 3
_SPARSE = 0.003
_MOST_LONG_VECTORS = 1 << 18  # of 256 factors: a quarter of a gigabyte


def usual_members(data: Dataset, horizon: float | str, seed: int) -> list[Model]:
    """The first gives the embeddings. A member that adds nothing costs one fit, and is then left out."""
    taste = _taste(data, horizon, seed)
    members: list[Model] = [taste, RP3beta(), SessionKNN()]
    small: dict[str, Any] = _SMALL | {"factors": min(_SMALL["factors"], taste.factors)}
    if horizon not in WORDS and data.clock:
        half_life = as_setting(_RECENT_HORIZONS * on_clock("horizon", horizon, data.clock), data.clock)
        members.append(RecentWMF(half_life=half_life, seed=seed, **small))
    elif horizon != NEXT:  # Weighing a smoother form against the first does what a search of reg would.
        members.append(taste.clone_with(reg=2.5 * taste.reg, **small))
    for direction in ("forward", "backward") if horizon != ANY else ():
        members += [Transitions(reach=1, steps=4, memory=1, direction=direction), Transitions(direction=direction)]
    return members


def _taste(data: Dataset, horizon: float | str, seed: int) -> WMF:
    usual = with_defaults(WMF(), data)
    factors = usual.factors
    # Sparse likes fall into many small communities. There is time for those unless repeats and trends take it.
    if horizon in (ANY, NEXT) and factors == 128 and data.density < _SPARSE:
        factors = 256 if data.n_users + data.n_items <= _MOST_LONG_VECTORS else factors
    factors, epochs = min(factors, data.n_users, data.n_items), 7 if factors < 256 else 4
    return WMF(factors=factors, reg=usual.reg, reg_exponent=1, epochs=epochs, seed=seed)


def filled(member: Model, data: Dataset) -> Model:
    """With every setting taken from a rule."""
    member = with_defaults(member.aimed_at("ranking"), data)
    if "epochs" in member.settings and member.get_params()["epochs"] is None and (stopping := member.stopping(data)):
        return member.clone_with(epochs=stopping.usual)
    return member


@dataclass(frozen=True)
class Members(Setting):
    @property
    def allowed(self) -> str:
        return "a list of ranking models"

    def checked(self, name: str, value: object) -> Any:
        try:
            members = [] if value is None else members_of(value, "hybrid")
        except SettingError as error:
            raise SettingError(f"{name}: {error}") from None
        for member in members:
            if "ranking" not in member.tags.goals or member.get_params().get("goal") == "rating":
                raise SettingError(f"{name} must all rank, and {member!r} predicts ratings.")
            if member.tags.reranks_candidates:
                raise SettingError(f"{name} must be single models, and {member!r} is made of others. Blend takes it.")
        return value

    def parsed(self, name: str, text: str) -> Any:
        return self.checked(name, text.split(","))
