"""Model-based collaborative filtering: ratings or clicks in, recommendations and their reasons out."""

import concurrent.futures.thread  # noqa: F401  # Once Python begins to exit it cannot be imported, and Arrow needs it.

import lazy_loader

from penchant.errors import extra

__version__ = "0.2.0"

# The names in __init__.pyi are imported when first used, so that `penchant --help` does not wait for Numba.
_lazy, _, _names = lazy_loader.attach_stub(__name__, __file__)
_ESTIMATORS = ("FMClassifier", "FMRegressor")  # They need an extra, so `import *` leaves them out.
__all__ = ["MODELS", *(name for name in _names if name not in _ESTIMATORS)]


def __getattr__(name: str) -> object:
    if name in ("plots", "cluster"):
        return extra(f"penchant.{name}", name.removesuffix("s"))
    if name in _ESTIMATORS:
        extra("sklearn", "sklearn")
    if name == "MODELS":
        from penchant.model.registry import all_models

        return globals().setdefault(name, all_models())
    return _lazy(name)


def __dir__() -> list[str]:
    return [*__all__, *_ESTIMATORS]
