"""How one model did on the test rows, with what is needed for intervals and paired tests.

Users are the independent units. A metric is a ratio of two sums over users, so to first order its error is a sum of
one term for each user. Those terms give its standard error, and their differences that of a gap between two models.
"""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from penchant.data.ids import Ids
from penchant.data.interactions import Interactions
from penchant.errors import DataError
from penchant.metrics.names import Metric
from penchant.metrics.ranking import CATALOGUE_METRICS
from penchant.model.base import Model
from penchant.runtime.jit import Doubles
from penchant.runtime.pool import single_threaded_blas, using_threads
from penchant.selection.evaluator import Evaluator
from penchant.store.layout import packed
from penchant.store.metadata import Epoch

ACTIVITY_EDGES = (0, 1, 3, 6, 11, 21, 41, 81, 161, 321, 641)
"""Users are grouped by their number of training rows, from each of these up to the next."""
_MOST_USERS_FOR_COVERAGE = 2000


@dataclass(frozen=True, eq=False)
class ModelResult:
    label: str
    scores: dict[str, float] = field(default_factory=dict)
    terms: Doubles | None = None
    """Each user's term in the error of the first metric."""
    by_activity: Doubles | None = None
    """That metric's two sums, for each group of users."""
    coverage: float = np.nan
    seconds: float = np.nan
    size: float = np.nan
    curve: list[Epoch] = field(default_factory=list)
    error: str = ""

    @classmethod
    def of(
        cls, label: str, model: Model, seconds: float, test: Interactions, metrics: list[Metric], users: Ids
    ) -> Self:
        snapshot = model.snapshot
        with using_threads(model.threads), single_threaded_blas():
            evaluator = Evaluator(snapshot, test, max(metric.n for metric in metrics))
            scores = {metric.label: evaluator.measure(metric)[0] for metric in metrics}
            if (sums := evaluator.by_user(metrics[0])) is None:
                raise DataError(f"{metrics[0].label} cannot rank models. Put a metric of accuracy first.")
            asked = snapshot.dataset.users.values[:: -(-snapshot.n_users // _MOST_USERS_FOR_COVERAGE)]
            listed = snapshot.dataset.items.find_each(model.recommend(asked).item, "items")
        tops, bottoms = sums
        ratio, terms = tops.sum() / bottoms.sum(), np.zeros(len(users))
        slope = 0.5 / max(ratio, 1e-30) ** 0.5 if metrics[0].name == "rmse" else 1
        terms[users.find_all(test.users)] = slope * (tops - ratio * bottoms) / bottoms.sum()
        activity = np.append(snapshot.dataset.histories.lengths(), 0)[snapshot.dataset.users.find_all(test.users)]
        groups = np.searchsorted(ACTIVITY_EDGES, activity, "right") - 1
        by_activity = np.stack([np.bincount(groups, part, len(ACTIVITY_EDGES)) for part in sums], dtype=np.float64)
        coverage = CATALOGUE_METRICS["coverage"](listed, np.empty(snapshot.n_items))
        size = sum(array.nbytes for array in packed(model.name, snapshot)[1].values())
        return cls(label, scores, terms, by_activity, coverage, seconds, size, snapshot.metadata.curve)

    @classmethod
    def mean(cls, folds: list[ModelResult]) -> ModelResult:
        if failed := [fold for fold in folds if fold.error]:
            return failed[0]
        first = folds[0]
        scores = {name: float(np.mean([fold.scores[name] for fold in folds])) for name in first.scores}
        names = ("terms", "by_activity", "coverage", "seconds", "size")
        means: dict[str, Any] = {name: np.mean([getattr(fold, name) for fold in folds], axis=0) for name in names}
        means["by_activity"] *= len(folds)
        return cls(first.label, scores, curve=first.curve, **means)


def half_width(terms: Doubles) -> float:
    """Of the 95% interval."""
    return 1.96 * float(np.linalg.norm(terms))


def p_values(gaps: Doubles, terms: list[Doubles], best: Doubles) -> Doubles:
    """Two-sided, of each gap to the best model, and raised by Holm's method for there being several."""
    from scipy.special import ndtr

    errors = np.array([np.linalg.norm(own - best) for own in terms])
    plain = np.where(gaps == 0, 1, 2 * ndtr(-abs(gaps) / np.maximum(errors, 1e-300)))
    order, adjusted = np.argsort(plain), np.empty(len(plain))
    adjusted[order] = np.maximum.accumulate(plain[order] * np.arange(len(plain), 0, -1))
    return adjusted.clip(max=1)
