"""Model-based collaborative filtering: ratings or clicks in, recommendations and their reasons out."""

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
    from penchant.data.splits import split
    from penchant.estimators import FMClassifier as FMClassifier
    from penchant.estimators import FMRegressor as FMRegressor
    from penchant.io.read import read
    from penchant.model.base import Model
    from penchant.model.choice import Choice
    from penchant.models import MODELS, load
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
    from penchant.models.fm.fm import FM
    from penchant.models.linear.ease import EASE
    from penchant.models.linear.slim import SLIM
    from penchant.models.neighbors.knn import ItemKNN, UserKNN
    from penchant.models.neural.autorec import AutoRec
    from penchant.models.neural.cdae import CDAE
    from penchant.models.neural.mfnet import MFNet
    from penchant.models.neural.rbm import RBM
    from penchant.models.popular import Popular
    from penchant.selection.automatic import auto
    from penchant.selection.comparing import compare
    from penchant.selection.comparison import Comparison
    from penchant.selection.evaluation import Evaluation, evaluate
    from penchant.selection.tuning import tune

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
    "Interactions": "data.interactions",
    "read": "io.read",
    "split": "data.splits",
    "Evaluation": "selection.evaluation",
    "evaluate": "selection.evaluation",
    "Choice": "model.choice",
    "Comparison": "selection.comparison",
    "compare": "selection.comparing",
    "tune": "selection.tuning",
    "auto": "selection.automatic",
}


def __getattr__(name: str) -> Any:
    if name in ("plots", "cluster"):
        return extra(f"penchant.{name}", name.removesuffix("s"))
    if name in _ESTIMATORS:
        return getattr(extra("penchant.estimators", "sklearn"), name)
    if name not in __all__:
        raise AttributeError(f"module 'penchant' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"penchant.{_HOMES.get(name, 'models')}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, *_ESTIMATORS]
