"""From a merchant's rules, as a caller writes them, to filters and a reranking."""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from numbers import Real
from typing import Any, TypedDict

import numpy as np
import pandas as pd

from penchant.data.catalogue import Catalogue
from penchant.errors import SettingError, check_count, unknown_choice
from penchant.io.id_lists import require_known
from penchant.linalg.csr import CSR, one_hot
from penchant.recommend.filters import Caps, Filters, Reranking
from penchant.recommend.where import having, meeting, remembered
from penchant.runtime.jit import Floats

_MOST_BOOST = 1e6


class Rules(TypedDict, total=False):
    """The keywords that shape lists. `Model.recommend` explains each."""

    where: Mapping[str, Any] | None
    max_per: Mapping[str, int] | None
    boost: Mapping[Any, Any] | None
    diversity: float | None
    explore: float | None
    seed: int | None


RULES = tuple(Rules.__annotations__)


def given_rules(rules: Mapping[str, Any]) -> dict[str, Any]:
    for name in rules:
        if name not in RULES:
            raise SettingError(f"{unknown_choice('argument', name, RULES)} help() lists the call's other arguments.")
    return {name: value for name, value in rules.items() if value is not None}


def popped_rules(options: dict[str, Any]) -> dict[str, Any]:
    """Taken out of the keywords of a function that has a seed of its own."""
    return {name: options.pop(name) for name in RULES if name in options and name != "seed"}


def with_rules(filters: Filters, catalogue: Catalogue, rules: Mapping[str, Any], must_match: bool = True) -> Filters:
    rules = given_rules(rules)
    if "where" in rules:
        filters = filters.only(meeting(catalogue, rules.pop("where")))
    if not rules:
        return filters
    reranking = Reranking(
        _caps(catalogue, rules.get("max_per", {})), _boosts(catalogue, rules.get("boost", {}), must_match),
        _share("diversity", rules.get("diversity", 0)), _share("explore", rules.get("explore", 0)),
        check_count("seed", rules.get("seed", 0), 0),
    )  # fmt: skip
    is_idle = reranking.caps is None and reranking.boosts is None and not reranking.diversity and not reranking.explore
    return replace(filters, reranking=None if is_idle else reranking)


def _share(name: str, given: Any) -> float:
    if isinstance(given, bool) or not isinstance(given, Real) or not 0 <= given <= 1:  # type: ignore[operator]
        raise SettingError(f"{name} is a share from 0 to 1, such as 0.2, not {given!r:.60}.")
    return float(given)


def _caps(catalogue: Catalogue, max_per: Any) -> Caps | None:
    if not isinstance(max_per, Mapping):
        raise SettingError(f"max_per is a dict from column to count, such as {{'brand': 2}}, not {max_per!r:.60}.")
    limits = {
        catalogue.column(name, "max_per").name: min(check_count(f"max_per[{name!r}]", limit), len(catalogue))
        for name, limit in max_per.items()
    }

    def make() -> Caps:
        parts = [_values_of(catalogue, name) for name in limits]
        values = reduce(CSR.beside, parts)
        each = np.repeat(np.array(list(limits.values()), np.int32), [part.width for part in parts])
        return Caps(values, values.transposed(), each)

    return remembered(catalogue, ("max_per", *limits.items()), make) if limits else None


def _values_of(catalogue: Catalogue, name: str) -> CSR:
    """A row for each of the model's items, with a column for each value that it has."""
    cells = catalogue.columns[name]
    if cells.kind in ("category", "text"):
        return cells.categories.rows.take(catalogue.codes(cells))
    codes, numbers = pd.factorize(cells.read_as(cells.kind))
    return one_hot(codes, len(numbers)).take(catalogue.codes(cells))


def _boosts(catalogue: Catalogue, boost: Any, must_match: bool) -> Floats | None:
    boost = boost.to_dict() if isinstance(boost, pd.Series) else boost
    if not isinstance(boost, Mapping):
        raise SettingError(f"boost is a dict such as {{'sku-1': 2}} or {{'brand': {{'acme': 2}}}}, not {boost!r:.60}.")
    if not boost:
        return None
    factors, by_item = np.ones(len(catalogue.listed)), {}
    for key, factor in boost.items():
        if not isinstance(factor, Mapping):
            by_item[key] = _factor(key, factor)
            continue
        cells = catalogue.column(key, "boost")
        by_cell = np.ones(len(cells.attribute.distinct) + 1)
        for value, own in factor.items():
            by_cell[having(cells, value)] *= _factor(value, own)
        factors *= by_cell[catalogue.codes(cells)]
    items = catalogue.listed.find_singly(by_item)
    require_known(items if must_match else items[:0], "boost")
    factors[items[items >= 0]] *= np.array(list(by_item.values()))[items >= 0]
    return None if (factors == 1).all() else factors.clip(1 / _MOST_BOOST, _MOST_BOOST).astype(np.float32)


def _factor(key: object, given: Any) -> float:
    if isinstance(given, bool) or not isinstance(given, Real) or not 0 < given < np.inf:  # type: ignore[operator]
        raise SettingError(f"The boost of {key!r} must be a number above 0, not {given!r:.60}. deny= keeps items out.")
    return _MOST_BOOST if given > _MOST_BOOST else float(given)  # type: ignore[operator]
