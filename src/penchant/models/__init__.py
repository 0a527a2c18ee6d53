"""The models, by their command-line names."""

import re

from penchant.errors import ModelFileError, unknown_choice
from penchant.io.write import StrPath
from penchant.model.base import Model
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
from penchant.store.file import open_model_file

_FOR_RANKING = (Popular, WMF, BPR, SLIM, EASE, FISM, CDAE)
_FOR_RATINGS = (Baseline, MF, SVDpp, AsymmetricSVD, Integrated, PMF, ConstrainedPMF, BayesianMF, RBM, AutoRec, MFNet)
_FOR_EITHER = (ItemKNN, UserKNN, TruncatedSVD, FM)

MODELS: dict[str, type[Model]] = {model.name: model for model in (*_FOR_RANKING, *_FOR_RATINGS, *_FOR_EITHER)}


def model_named(name: str) -> type[Model]:
    """However it is spelled: SVDpp, svd++, item-knn."""
    plain = re.sub(r"[-_ ]", "", name.lower()).replace("+", "p")
    if plain not in MODELS:
        raise unknown_choice("model", name, MODELS)
    return MODELS[plain]


def load(path: StrPath) -> Model:
    """Open a saved model. Its arrays are mapped into memory, and read and checked on first use."""
    description, arrays = open_model_file(path)
    try:
        kinds = MODELS | {Blend.name: Blend}
        if description["model"] not in kinds:
            raise ModelFileError(f"{path} holds a {description['model']!r} model, which needs a newer Penchant.")
        return kinds[description["model"]](**description["params"])._restore(description, arrays)
    except KeyError, TypeError, ValueError:
        raise arrays.damaged("description") from None
