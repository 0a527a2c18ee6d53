"""The public names, in the order and the parts in which the reference shows them."""

import inspect
from functools import cached_property

import penchant as pc
from penchant import extend, testing
from penchant.recommend.lists import Recommendations

_MEMBERS = {
    pc.Interactions: ["n_users", "n_items", "n_repeats", "filter", "to_frame"],
    pc.Model: [
        *(name for name in vars(pc.Model) if name not in ("adopt", "snapshot")),
        *("get_params", "set_params", "clone_with"),
    ],
    pc.Blend: [],
    extend.Trainer: ["step", "arrays", "finish"],
    extend.Scorer: ["stored", "fold_in", "part", "score_pairs", "contributions", "vectors"],
    pc.BPR: ["preference"],
    pc.RBM: ["probabilities"],
}
"""Where a class has further members, which only Penchant itself calls."""


def _members(owner: type, names: list[str] | None = None) -> dict[str, object]:
    found = {name: inspect.getattr_static(owner, name) for name in names or _MEMBERS.get(owner, vars(owner))}
    return {
        f"{owner.__name__}.{name}": member
        for name, member in found.items()
        if name[0] != "_" and (inspect.isfunction(member) or isinstance(member, property | cached_property))
    }


def _named(module: object, prefix: str, names: str | list[str]) -> dict[str, object]:
    found = {}
    for name in names.split() if isinstance(names, str) else names:
        found[f"{prefix}.{name}"] = thing = getattr(module, name)
        found |= _members(thing) if inspect.isclass(thing) else {}
    return found


def public_names() -> dict[str, dict[str, object]]:
    """For each part, its functions, classes, methods and properties by their names. Models have a page of their own."""
    errors = [one.__name__ for one in (pc.PenchantError, *pc.PenchantError.__subclasses__())]
    return {
        "Data": _named(pc, "pc", "read item_table user_table split Interactions"),
        "Models": _named(pc, "pc", "load Model Blend")
        | _members(pc.BPR)
        | _members(pc.RBM)
        | {"Recommendations": Recommendations},
        "Measuring and choosing": _named(pc, "pc", "evaluate Evaluation compare Comparison tune auto Choice"),
        "Plots": _named(pc.plots, "pc.plots", pc.plots.__all__),
        "Clusters": _named(pc.cluster, "pc.cluster", pc.cluster.__all__),
        "Estimators for scikit-learn": _named(pc, "pc", "FMRegressor FMClassifier"),
        "Models of your own": _members(pc.Model, ["defaults", "arrays", "train", "trainer", "scorer", "catch_up"])
        | _named(extend, "extend", "setting Trainer Scorer top_k_of_product")
        | _named(testing, "testing", "check_model checks_for ConformanceError"),
        "Errors": _named(pc, "pc", [name for name in errors if name in pc.__all__]),
    }
