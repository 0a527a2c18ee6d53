"""The models, by their command-line names."""

from penchant.core.model import Model
from penchant.core.model_file import open_model_file
from penchant.data.writer import StrPath
from penchant.errors import ModelFileError, unknown_choice
from penchant.models.baseline import Baseline
from penchant.models.factors.mf import MF
from penchant.models.factors.wmf import WMF
from penchant.models.popular import Popular

__all__ = ["MF", "MODELS", "WMF", "Baseline", "Popular", "load"]

MODELS: dict[str, type[Model]] = {model.name: model for model in (Popular, WMF, Baseline, MF)}


def model_named(name: str) -> type[Model]:
    """By its command-line name or its class name, in any letter case."""
    for model in MODELS.values():
        if name.lower() in (model.name, model.__name__.lower()):
            return model
    raise unknown_choice("model", name, MODELS)


def load(path: StrPath) -> Model:
    """Open a saved model. Its arrays are mapped into memory, and read and checked on first use."""
    description, arrays = open_model_file(path)
    try:
        if description["model"] not in MODELS:
            raise ModelFileError(f"{path} holds a {description['model']!r} model, which needs a newer Penchant.")
        return MODELS[description["model"]](**description["params"])._restore(description, arrays)
    except (KeyError, TypeError, ValueError):
        raise arrays.damaged("description") from None
