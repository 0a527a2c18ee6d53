"""How one model did on the test rows, with what is needed for intervals and paired tests.

Users are the independent units. A metric is a ratio of two sums over users, so to first order its error is a sum of
one term for each user. Those terms give its standard error, and their differences that of a gap between two models.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np

from penchant.data.ids import Ids
from penchant.errors import DataError
from penchant.metrics.names import Metric
from penchant.metrics.ranking import CATALOGUE_METRICS
from penchant.model.base import Model
from penchant.runtime.jit import Doubles, Flags
from penchant.runtime.pool import single_threaded_blas, using_threads
from penchant.selection.answers import GivenLists
from penchant.selection.evaluation import user_frame
from penchant.selection.evaluator import Evaluator
from penchant.selection.targets import Targets
from penchant.store.layout import packed
from penchant.store.metadata import Epoch

ACTIVITY_EDGES = (0, 1, 3, 6, 11, 21, 41, 81, 161, 321, 641)
"""Users are grouped by their number of training pairs, from each of these up to the next."""
FEWEST_USERS = 20
"""Fewer give no interval and no test that could be trusted, and a group of fewer may give a person away."""
LEVEL = 0.05
"""A gap is taken to be real where its p-value is lower."""
_MOST_USERS_FOR_COVERAGE = 2000


@dataclass(frozen=True, eq=False)
class ModelResult:
    label: str
    scores: dict[str, float] = field(default_factory=dict)
    terms: Doubles = field(default_factory=lambda: np.empty(0))
    """Each user's term in the error of the first metric."""
    measured: Flags = field(default_factory=lambda: np.empty(0, np.bool_))
    """The users who count in it."""
    by_activity: Doubles = field(default_factory=lambda: np.empty(0))
    """That metric's two sums and the number of users, for each group of users."""
    by_repeats: Doubles = field(default_factory=lambda: np.zeros((3, 2)))
    """The same where only new items are listed and asked for, and where only repeated ones are."""
    coverage: float = np.nan
    seconds: float = np.nan
    size: float = np.nan
    curve: list[Epoch] = field(default_factory=list)
    counts: dict[str, int] = field(default_factory=dict)
    protocol: str = ""
    per_user: Any = None
    runs: Mapping[tuple[int, int], ModelResult] = field(default_factory=dict)
    """Those of which it is the mean, by seed and fold."""
    error: str = ""

    @classmethod
    def of(
        cls, label: str, source: Model | GivenLists, targets: Targets, metrics: list[Metric], users: Ids,
        seconds: float = np.nan,
    ) -> Self:  # fmt: skip
        """`users` are all who are tested in any run."""
        first, model = metrics[0], source if isinstance(source, Model) else None
        if first.name in CATALOGUE_METRICS:
            raise DataError(f"{first.label} cannot rank models. Put a metric of accuracy first.")
        answering = source.snapshot if isinstance(source, Model) else source
        with using_threads(model.threads if model else None), single_threaded_blas():
            evaluator = Evaluator(answering, targets, max(metric.n for metric in metrics))
            scores = {metric.label: evaluator.measure(metric)[0] for metric in metrics}
            sums, by_repeats = _with_users(evaluator, first), np.zeros((3, 2))
            for at, part in enumerate(targets.new_and_repeated if first.ranks else ()):
                own = sums if part is targets else _with_users(Evaluator(answering, part, first.n), first)
                by_repeats[:, at] = own.sum(axis=1)
        (tops, bottoms, _), places = sums, users.find_all(targets.rows.users)
        ratio, terms, measured = tops.sum() / bottoms.sum(), np.zeros(len(users)), np.zeros(len(users), np.bool_)
        slope = max(ratio, 1e-30) ** (1 / first.power - 1) / first.power
        terms[places], measured[places] = slope * (tops - ratio * bottoms) / bottoms.sum(), bottoms > 0
        groups = np.searchsorted(ACTIVITY_EDGES, evaluator.activity, "right") - 1
        by_activity = np.stack([np.bincount(groups, part, len(ACTIVITY_EDGES)) for part in sums], dtype=np.float64)
        ranks = any(metric.ranks for metric in metrics)
        result = cls(
            label, scores, terms, measured, by_activity, by_repeats, seconds=seconds, counts=evaluator.counts(ranks),
            protocol=targets.described(ranks), per_user=user_frame(targets.rows.users, evaluator.per_user(metrics)),
        )  # fmt: skip
        return result if model is None else result._about(model)

    def _about(self, model: Model) -> Self:
        snapshot = model.snapshot
        asked = snapshot.dataset.users.values[:: -(-snapshot.n_users // _MOST_USERS_FOR_COVERAGE)]
        coverage = model.recommend(asked).item.nunique() / snapshot.n_items
        size = sum(array.nbytes for array in packed(model.name, snapshot)[1].values())
        return replace(self, coverage=coverage, size=size, curve=snapshot.metadata.curve)

    @classmethod
    def mean(cls, runs: dict[tuple[int, int], Self]) -> Self:
        each = list(runs.values())
        if failed := [run for run in each if run.error]:
            return failed[0]

        def gathered(name: str, how: Any) -> dict[str, Any]:
            return {name: how([getattr(run, name) for run in each], axis=0)}

        first, merged = each[0], gathered("measured", np.any)
        for name in ("terms", "by_activity", "by_repeats", "coverage", "seconds", "size"):
            merged |= gathered(name, np.mean)
        scores = {name: float(np.mean([run.scores[name] for run in each])) for name in first.scores}
        kept = {
            key: cls(run.label, run.scores, seconds=run.seconds, per_user=run.per_user) for key, run in runs.items()
        }
        return replace(first, scores=scores, runs=kept, **merged)

    @property
    def n_users(self) -> int:
        return int(self.measured.sum())

    @property
    def half_width(self) -> float:
        """Of the first metric's 95% interval."""
        from scipy.special import stdtrit

        return float(stdtrit(self.n_users - 1, 0.975) * self._error(self.terms))

    def p_value(self, other: Self, metric: Metric) -> float:
        """Of Student's two-sided test, paired by user."""
        from scipy.special import stdtr

        gap, error = abs(self.scores[metric.label] - other.scores[metric.label]), self._error(self.terms - other.terms)
        return float(2 * stdtr(self.n_users - 1, -gap / np.maximum(error, 1e-300)))

    def _error(self, terms: Doubles) -> float:
        if self.n_users < FEWEST_USERS:
            return np.nan
        return float(np.linalg.norm(terms)) * (self.n_users / (self.n_users - 1)) ** 0.5


def _with_users(evaluator: Evaluator, metric: Metric) -> Doubles:
    tops, bottoms = evaluator.sums(metric)
    return np.stack([tops, bottoms, bottoms > 0])


def holm(p_values: Doubles) -> Doubles:
    """Raised for there being several."""
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(p_values), 0, -1))
    return adjusted.clip(max=1)


def by_activity(results: list[ModelResult]) -> tuple[list[str], Doubles]:
    """The groups' names, and each result's sums for them. A group that is too small joins its neighbour."""
    firsts, size = [0], 0.0
    for at, users in enumerate(results[0].by_activity[2]):
        if size >= FEWEST_USERS and users and results[0].by_activity[2, at:].sum() >= FEWEST_USERS:
            firsts, size = [*firsts, at], 0
        size += users
    edges = [ACTIVITY_EDGES[at] for at in firsts]
    names = [str(low) if low == end - 1 else f"{low}–{end - 1}" for low, end in pairwise(edges)]
    return [*names, f"{edges[-1]}+"], np.add.reduceat([result.by_activity for result in results], firsts, axis=2)
