"""`evaluate`: a fitted model's accuracy on held-out rows."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from penchant.errors import DataError, SettingError
from penchant.io.read import read_with_context
from penchant.metrics.names import parse_metrics
from penchant.metrics.rating import RATING_METRICS
from penchant.model.base import Model
from penchant.runtime.pool import single_threaded_blas, using_threads
from penchant.scoring.query import IncludeSeen
from penchant.selection.evaluator import Evaluator

DEFAULT_METRICS = {
    "rating": ("rmse", "mae"),
    "ranking": ("ndcg@10", "recall@10", "precision@10", "coverage@10"),
}


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Mapping[str, float]):
    """Each metric over all test users, and apart for those who are `known` to the model and `new`."""

    overall: dict[str, float]
    known: dict[str, float]
    new: dict[str, float]
    """Like `known`, it lacks a metric for which there is nobody to measure."""
    counts: dict[str, int]
    protocol: str

    def __getitem__(self, metric: str) -> float:
        return self.overall[metric]

    def __iter__(self) -> Iterator[str]:
        return iter(self.overall)

    def __len__(self) -> int:
        return len(self.overall)

    def to_frame(self) -> Any:
        groups = {"all": self.overall, "known_users": self.known, "new_users": self.new}
        return pd.DataFrame(groups, index=list(self), dtype=float).rename_axis("metric").reset_index()

    def summary(self) -> str:
        counts = self.counts
        return (
            f"Protocol: {self.protocol}.\n{counts['rows']:,} test pairs of {counts['users']:,} users: "
            f"{counts['new_user_rows']:,} of {counts['new_users']:,} new users, {counts['new_item_rows']:,} of new "
            f"items, {counts['overlap_rows']:,} also in the training data."
        )

    def __repr__(self) -> str:
        table = self.to_frame().to_string(index=False, na_rep="", float_format="{:.4f}".format)
        return f"{table}\n{self.summary()}"


def evaluate(
    model: Model,
    test: Any,
    metrics: Iterable[str] | str | None = None,
    *,
    liked: float | None = None,
    include_seen: IncludeSeen = False,
    allow: Any = None,
    deny: Any = None,
) -> Evaluation:
    """Measure `model` on `test`, which is whatever `penchant.read` takes.

    Args:
        metrics: rmse, mae, auc, and with a list length such as "@10": precision, recall, ndcg, map,
            mrr, hit_rate, coverage and novelty. By default, the usual ones for the model's goal.
        liked: the least test value that is relevant; by default, as in the model's training data.
        include_seen, allow, deny: the candidates to rank, as for `recommend`.
    """
    if not isinstance(model, Model):
        raise SettingError(f"evaluate takes a fitted model, such as penchant.load(path), not {model!r:.60}.")
    snapshot = model.snapshot
    wanted = parse_metrics(DEFAULT_METRICS[snapshot.goal] if metrics is None else metrics)
    with using_threads(model.threads), single_threaded_blas():
        rows = read_with_context(test, snapshot.dataset.context_columns)
        trial = Evaluator(snapshot, rows, max(metric.n for metric in wanted), liked, include_seen, allow, deny)
        results = {metric.label: trial.measure(metric) for metric in wanted}
    groups = ({label: found[at] for label, found in results.items() if not np.isnan(found[at])} for at in range(3))
    overall, known, new = groups
    if missing := set(results) - set(overall):
        raise DataError(f"{missing.pop()} needs a user with both a relevant and an irrelevant candidate, and none has.")
    protocol = trial.rows.protocol or "the given test rows"
    if any(metric.name not in RATING_METRICS for metric in wanted):
        which = "the allowed" if allow is not None or deny is not None else "all"
        protocol += f"; ranking {which} {'seen ' if include_seen == 'only' else '' if include_seen else 'unseen '}items"
        trial.counts["ranked_users"] = len(trial.ranked)
    return Evaluation(overall, known, new, trial.counts, protocol)
