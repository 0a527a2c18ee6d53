"""Metrics as users name them, such as "rmse" and "ndcg@10"."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from penchant.errors import SettingError, unknown_choice
from penchant.metrics.ranking import CATALOGUE_METRICS, HIT_METRICS
from penchant.metrics.rating import RATING_METRICS

_OTHER_NAMES = {"hr": "hit_rate", "hit": "hit_rate", "hitrate": "hit_rate"}


class Metric(NamedTuple):
    label: str
    name: str
    n: int

    @property
    def sign(self) -> int:
        """Times this, a lower score is a better one."""
        return 1 if self.name in RATING_METRICS else -1


def parse_metrics(labels: Iterable[str] | str) -> list[Metric]:
    metrics = []
    for label in [labels] if isinstance(labels, str) or not isinstance(labels, Iterable) else labels:
        name, at, length = str(label).strip().lower().partition("@")
        name = _OTHER_NAMES.get(name, name)
        has_length = name in HIT_METRICS or name in CATALOGUE_METRICS
        if not has_length and name not in RATING_METRICS and name != "auc":
            raise unknown_choice("metric", name, [*RATING_METRICS, *HIT_METRICS, "auc", *CATALOGUE_METRICS])
        if at and not (has_length and re.fullmatch(r"[1-9]\d{0,8}", length)):
            example = f"{name}@10" if has_length else name
            raise SettingError(f"{label!r} is not a metric. Write it like {example!r}.")
        metrics.append(Metric(label, name, int(length or 10) if has_length else 1))
    if not metrics:
        raise SettingError("Name at least one metric, such as 'rmse' or 'ndcg@10'.")
    return metrics
