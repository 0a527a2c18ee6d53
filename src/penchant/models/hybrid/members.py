"""The models that a hybrid is made of when it is not told. None of them searches for a setting."""

from penchant.data.dataset import Dataset
from penchant.model.base import Model
from penchant.models.factors.wmf import WMF
from penchant.models.neighbors.rp3beta import RP3beta
from penchant.models.sequence.session_knn import SessionKNN
from penchant.models.sequence.transitions import Transitions

_EPOCHS = 7


def usual_members(data: Dataset, ordered: bool, seed: int) -> list[Model]:
    members: list[Model] = [taste(data, seed), RP3beta()]
    if ordered:
        for direction in ("forward", "backward"):
            members.append(Transitions(reach=1, steps=4, memory=1, direction=direction))
            members.append(Transitions(direction=direction))
        members.append(SessionKNN())
    return members


def taste(data: Dataset, seed: int) -> WMF:
    likes = data.tally.size
    factors = min(64 if likes <= 100_000 else 96 if likes <= 300_000 else 128, data.n_users, data.n_items)
    # Dense data wants less than the penalty from which WMF's own search starts.
    easing = min(1, (0.8 / data.density**0.5 / 16) ** 0.25)
    reg = easing * WMF().defaults(data)["reg"]
    return WMF(factors=factors, reg=reg, reg_exponent=1, epochs=_EPOCHS, seed=seed)
