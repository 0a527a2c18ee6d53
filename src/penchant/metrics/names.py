"""Metrics as users name them, such as "rmse" and "ndcg@10"."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from penchant.errors import SettingError, unknown_choice
from penchant.metrics.ranking import CATALOGUE_METRICS, HIT_METRICS
from penchant.metrics.rating import RATING_METRICS

_OTHER_NAMES = {"hr": "hit_rate", "hit": "hit_rate", "hitrate": "hit_rate"}
_USUAL_LENGTH = 10


class Metric(NamedTuple):
    label: str
    name: str
    n: int
    function: Callable[[list[Any], set[Any]], float] | None = None
    """For a metric of the user's own: from one list's ids, and the relevant ids, to a number. Higher is better."""

    @property
    def ranks(self) -> bool:
        return self.name not in RATING_METRICS

    @property
    def sign(self) -> int:
        """Times this, a lower score is a better one."""
        return -1 if self.ranks else 1

    @property
    def power(self) -> int:
        """To this power, the metric is a mean."""
        return 2 if self.name == "rmse" else 1

    def of_sums(self, total: Any, count: Any) -> Any:
        """NaN where nothing was counted."""
        return (total / np.where(count > 0, count, np.nan)) ** (1 / self.power)


def parse_metrics(given: Any) -> list[Metric]:
    """From a label, a function, a dict from label to function, or a list of any of those."""
    metrics = []
    for one in [given] if isinstance(given, str | Mapping) or not isinstance(given, Iterable) else given:
        if isinstance(one, Mapping):
            metrics += [_own(str(label), function) for label, function in one.items()]
        else:
            metrics.append(_own(getattr(one, "__name__", "metric"), one) if callable(one) else _named(one))
    if not metrics:
        raise SettingError("Name at least one metric, such as 'rmse' or 'ndcg@10'.")
    if len({metric.label for metric in metrics}) < len(set(metrics)):
        raise SettingError("Two metrics have the same name. Give them as a dict from name to function.")
    return metrics


def _named(label: Any) -> Metric:
    name, at, _ = str(label).strip().lower().partition("@")
    name = _OTHER_NAMES.get(name, name)
    has_length = name in HIT_METRICS or name in CATALOGUE_METRICS or name == "diversity"
    if not has_length and name not in RATING_METRICS and name != "auc":
        raise unknown_choice("metric", name, [*RATING_METRICS, *HIT_METRICS, "auc", *CATALOGUE_METRICS, "diversity"])
    if at and not has_length:
        raise SettingError(f"{label!r} is not a metric. Write it like {name!r}.")
    return Metric(label, name, _length(str(label), name) if has_length else 1)


def _own(label: str, function: Any) -> Metric:
    if not callable(function):
        raise SettingError(f"The metric {label!r} must be a function of a list and a set of items, not {function!r}.")
    return Metric(label, "", _length(label, label.partition("@")[0]), function)


def _length(label: str, name: str) -> int:
    _, at, length = label.strip().partition("@")
    if at and not re.fullmatch(r"[1-9]\d{0,8}", length):
        raise SettingError(f"{label!r} is not a metric. Write it like '{name}@10'.")
    return int(length or _USUAL_LENGTH)
