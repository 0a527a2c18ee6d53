"""Finding a model's class by its name. A file names its model, and never says what to import."""

import functools
import re
from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import Any

from penchant.errors import PenchantError, unknown_choice
from penchant.training.settings import Configurable

ENTRY_POINTS = "penchant.models"
BUILT_IN = {
    "Popular": "popular", "WMF": "factors.wmf", "BPR": "factors.bpr", "SLIM": "linear.slim", "EASE": "linear.ease",
    "RP3beta": "neighbors.rp3beta", "GraphFilter": "linear.graph_filter",
    "FISM": "factors.fism", "CDAE": "neural.cdae",
    "Trending": "sequence.trending", "Repeat": "sequence.repeat", "Transitions": "sequence.transitions",
    "SessionKNN": "sequence.session_knn", "Hybrid": "hybrid.hybrid",
    "Baseline": "baseline", "MF": "factors.mf", "SVDpp": "factors.svdpp", "AsymmetricSVD": "factors.svdpp",
    "Integrated": "factors.integrated", "PMF": "factors.pmf", "ConstrainedPMF": "factors.pmf",
    "BayesianMF": "fm.bayesian_mf", "RBM": "neural.rbm", "AutoRec": "neural.autorec", "MFNet": "neural.mfnet",
    "ItemKNN": "neighbors.knn", "UserKNN": "neighbors.knn", "TruncatedSVD": "factors.truncated_svd", "FM": "fm.fm",
}  # fmt: skip
"""Each class's module under `penchant.models`. Its name is the class's, in lower case."""
COMPOSITE = {"Blend": "blend"}
"""These need members, so they cannot be made from a name alone."""

_defined: dict[str, type] = {}


def register(kind: type[Any]) -> None:
    """A class that is defined in this process can be loaded in it, with no entry point."""
    _defined[kind.name] = kind


def _import_strings(classes: dict[str, str]) -> dict[str, str]:
    return {name.lower(): f"penchant.models.{module}:{name}" for name, module in classes.items()}


@functools.cache
def _installed() -> dict[str, str]:
    return {point.name: point.value for point in entry_points(group=ENTRY_POINTS)}


def is_built_in(name: str) -> bool:
    return name in _import_strings(BUILT_IN | COMPOSITE)


def model_names() -> list[str]:
    return list(_import_strings(BUILT_IN) | _installed())


def find_model(name: str) -> Any:
    """The class, or None. Only its own module is imported."""
    if ours := _import_strings(BUILT_IN | COMPOSITE).get(name):
        return resolve_name(ours)
    if name not in _installed():
        return _defined.get(name)
    try:
        kind = resolve_name(_installed()[name])
    except Exception as error:
        raise PenchantError(f"The package that has the model {name!r} cannot be imported: {error!r}") from error
    if getattr(kind, "name", None) != name:
        raise PenchantError(f"The entry point {name!r} must lead to a model of that name, and {kind!r} is not one.")
    return kind


def model_named(name: str) -> Any:
    """However it is spelled: SVDpp, svd++, item-knn."""
    if (plain := _plain(name)) in _import_strings(BUILT_IN):  # Looking for entry points takes a while.
        return find_model(plain)
    for other in model_names():
        if _plain(other) == plain:
            return find_model(other)
    raise unknown_choice("model", name, model_names())


def instance_of(given: Any) -> Any:
    """A model with no settings given, for its name or its class. Anything else is returned as it is."""
    given = model_named(given) if isinstance(given, str) else given
    return given() if isinstance(given, type) and issubclass(given, Configurable) else given


def all_models() -> dict[str, Any]:
    return {name: find_model(name) for name in model_names()}


def _plain(name: str) -> str:
    return re.sub(r"[-_ ]", "", name.lower()).replace("+", "p")
