"""Model-based collaborative filtering: ratings or clicks in, recommendations and their reasons out."""

import concurrent.futures.thread  # noqa: F401  # Once Python begins to exit it cannot be imported, and Arrow needs it.
from importlib import import_module
from typing import TYPE_CHECKING, Any

from penchant.errors import (
    DataError,
    ModelFileError,
    NotFittedError,
    PenchantError,
    SettingError,
    TrainingError,
    WriteError,
    extra,
)

if TYPE_CHECKING:
    from penchant.data.interactions import Interactions
    from penchant.io.read import read
    from penchant.model.base import Model
    from penchant.model.files import load
    from penchant.models.baseline import Baseline
    from penchant.models.blend import Blend
    from penchant.models.factors.bpr import BPR
    from penchant.models.factors.fism import FISM
    from penchant.models.factors.integrated import Integrated
    from penchant.models.factors.mf import MF
    from penchant.models.factors.pmf import PMF, ConstrainedPMF
    from penchant.models.factors.svdpp import AsymmetricSVD, SVDpp
    from penchant.models.factors.truncated_svd import TruncatedSVD
    from penchant.models.factors.wmf import WMF
    from penchant.models.fm.bayesian_mf import BayesianMF
    from penchant.models.fm.estimators import FMClassifier as FMClassifier
    from penchant.models.fm.estimators import FMRegressor as FMRegressor
    from penchant.models.fm.fm import FM
    from penchant.models.linear.ease import EASE
    from penchant.models.linear.slim import SLIM
    from penchant.models.neighbors.knn import ItemKNN, UserKNN
    from penchant.models.neighbors.rp3beta import RP3beta
    from penchant.models.neural.autorec import AutoRec
    from penchant.models.neural.cdae import CDAE
    from penchant.models.neural.mfnet import MFNet
    from penchant.models.neural.rbm import RBM
    from penchant.models.popular import Popular
    from penchant.selection.automatic import auto
    from penchant.selection.comparing import compare
    from penchant.selection.comparison import Comparison
    from penchant.selection.evaluation import Evaluation, evaluate
    from penchant.selection.splits import split
    from penchant.selection.tuning import tune
    from penchant.store.choice import Choice

    MODELS: dict[str, type[Model]]

__version__ = "0.1.0"

__all__ = [
    "BPR",
    "CDAE",
    "EASE",
    "FISM",
    "FM",
    "MF",
    "MODELS",
    "PMF",
    "RBM",
    "SLIM",
    "WMF",
    "AsymmetricSVD",
    "AutoRec",
    "Baseline",
    "BayesianMF",
    "Blend",
    "Choice",
    "Comparison",
    "ConstrainedPMF",
    "DataError",
    "Evaluation",
    "Integrated",
    "Interactions",
    "ItemKNN",
    "MFNet",
    "Model",
    "ModelFileError",
    "NotFittedError",
    "PenchantError",
    "Popular",
    "RP3beta",
    "SVDpp",
    "SettingError",
    "TrainingError",
    "TruncatedSVD",
    "UserKNN",
    "WriteError",
    "auto",
    "compare",
    "evaluate",
    "load",
    "read",
    "split",
    "tune",
]  # fmt: skip

_ESTIMATORS = ("FMClassifier", "FMRegressor")  # Not in __all__, since they need an extra.
# Names are imported when first used, so that `penchant --help` does not wait for Numba.
_HOMES = {
    "Model": "model.base",
    "load": "model.files",
    "Interactions": "data.interactions",
    "read": "io.read",
    "split": "selection.splits",
    "Evaluation": "selection.evaluation",
    "evaluate": "selection.evaluation",
    "Choice": "store.choice",
    "Comparison": "selection.comparison",
    "compare": "selection.comparing",
    "tune": "selection.tuning",
    "auto": "selection.automatic",
}


def __getattr__(name: str) -> Any:
    if name in ("plots", "cluster"):
        return extra(f"penchant.{name}", name.removesuffix("s"))
    if name in _ESTIMATORS:
        return getattr(extra("penchant.models.fm.estimators", "sklearn"), name)
    if name not in __all__:
        raise AttributeError(f"module 'penchant' has no attribute {name!r}")
    if name in _HOMES:
        globals()[name] = getattr(import_module(f"penchant.{_HOMES[name]}"), name)
    else:
        registry = import_module("penchant.model.registry")
        globals()[name] = registry.all_models() if name == "MODELS" else registry.find_model(name.lower())
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, *_ESTIMATORS]
