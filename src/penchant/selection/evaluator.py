"""One set of answers against its targets."""

from functools import cached_property
from typing import Any

import numpy as np

from penchant.data.dataset import Dataset
from penchant.data.ids import Ids
from penchant.errors import DataError, SettingError
from penchant.linalg.csr import CSR
from penchant.metrics.names import Metric
from penchant.metrics.ranking import CATALOGUE_METRICS, HIT_METRICS, diversity, find_hits
from penchant.metrics.rating import RATING_METRICS
from penchant.runtime.jit import Doubles, Flags, Ints, Longs
from penchant.selection.answers import Answers, GivenLists, ListAnswers, ModelAnswers, translated
from penchant.selection.targets import Targets
from penchant.store.snapshot import Snapshot

type Sums = tuple[Doubles, Doubles]
"""For each test user, two sums. Their ratio over any users is a metric, or for rmse its square."""


class Evaluator:
    def __init__(self, source: Snapshot | GivenLists, targets: Targets, longest: int) -> None:
        """Ratings that any of several models was trained on are left out, since they would flatter that one."""
        self.targets, self._longest, self._sums = targets, longest, dict[Metric, Sums]()
        self.answers: Answers = (
            ListAnswers(targets, source) if isinstance(source, GivenLists) else ModelAnswers(targets, source)
        )
        data, users = self.answers.data, targets.rows.users
        self.activity: Longs = (
            np.zeros(len(users), np.int64)
            if data is None
            else np.append(data.histories.lengths(), 0)[data.users.find_all(users)]
        )
        """Each test user's pairs in the training data. Someone who is known by their attributes alone has none."""
        self.is_new: Flags = (self.activity == 0) & (data is not None)

    def counts(self, ranks: bool) -> dict[str, int]:
        targets, answers = self.targets, self.answers
        tested = np.bincount(targets.pair_users, minlength=targets.rows.n_users) > 0
        counts: dict[str, Any] = {
            "rows": targets.pairs.size,
            "users": tested.sum(),
            "new_users": (self.is_new & tested).sum(),
            "new_user_rows": self.is_new[targets.pair_users].sum(),
            "new_item_rows": (answers.item_of[targets.pairs.indices] < 0).sum() if answers.data else 0,
            "overlap_rows": targets.is_seen.sum(),
        }
        if ranks:
            counts["ranked_users"] = len(np.unique(targets.owners[targets.ranked]))
            counts |= {"filtered_rows": targets.is_filtered.sum()} if targets.conditions.is_filtered else {}
        counts |= {"first_rows": targets.first_rows} if targets.conditions.protocol == "next" else {}
        if isinstance(answers, ListAnswers):
            counts["users_without_a_list"] = (answers.is_missing & tested).sum()
            counts |= {"longest_list": answers.longest} if answers.longest < self._longest else {}
        return {name: int(count) for name, count in counts.items()}

    def measure(self, metric: Metric) -> list[float]:
        """For all users, the known ones and the new ones; NaN for nobody."""
        groups = np.ones_like(self.is_new), ~self.is_new, self.is_new
        if metric.name not in CATALOGUE_METRICS:
            tops, bottoms = self.sums(metric)
            return [float(metric.of_sums(tops[group].sum(), bottoms[group].sum())) for group in groups]
        data = self._training(metric)
        fans = np.append(data.histories.column_counts(), 0)[data.items.find_all(self.answers.items)]
        owners, audience = self.targets.owners[self.targets.ranked], np.maximum(fans, 1) / data.n_users
        parts = (self._lists[group[owners], : metric.n] for group in groups)
        return [CATALOGUE_METRICS[metric.name](lists, audience) if len(lists) else np.nan for lists in parts]

    def _training(self, metric: Metric) -> Dataset:
        if self.answers.data is None:
            raise SettingError(f"{metric.label} needs the rows that the lists were made from. Give them as train=.")
        return self.answers.data

    def sums(self, metric: Metric) -> Sums:
        if metric not in self._sums:
            if metric.name in RATING_METRICS:
                users, values = self.targets.pair_users[self._rated], abs(self._errors) ** metric.power
            else:
                users, values = self.targets.owners[self.targets.ranked], self._case_values(metric)
            counted, size = ~np.isnan(values), self.targets.rows.n_users
            tops, bottoms = (np.bincount(users[counted], part, size) for part in (values[counted], None))
            self._sums[metric] = tops.astype(np.float64), bottoms.astype(np.float64)
        return self._sums[metric]

    def per_user(self, metrics: list[Metric]) -> dict[str, Doubles]:
        """Those that one user can have, with NaN for the users who were not measured."""
        return {one.label: one.of_sums(*self.sums(one)) for one in metrics if one.name not in CATALOGUE_METRICS}

    def _case_values(self, metric: Metric) -> Doubles:
        if metric.function:
            return self._own_values(metric)
        if metric.name == "auc":
            return self.answers.auc(self.targets.ranked, self._relevant)
        if metric.name == "diversity":
            data, items = self._training(metric), self.answers.items
            owned = translated(data.histories.whole(), items.find_all(data.items), len(items), in_order=True)
            return diversity(self._lists[:, : metric.n], owned)
        counts = self.targets.relevant.lengths()[self.targets.ranked]
        return HIT_METRICS[metric.name](self._hits[:, : metric.n], counts, metric.n)

    def _own_values(self, metric: Metric) -> Doubles:
        assert metric.function
        targets, items = self.targets, self.answers.items
        # Spelled as the lists spell them, where they have them.
        names = Ids(items.restate(targets.rows.items, self.answers.item_of))
        values = (
            metric.function(items.listed(row[row >= 0]), set(names.listed(targets.relevant.row(case).indices)))
            for case, row in zip(targets.ranked, self._lists[:, : metric.n], strict=True)
        )
        return np.fromiter(values, np.float64, len(targets.ranked))

    @cached_property
    def _rated(self) -> Longs:
        targets = self.targets
        rated = np.flatnonzero(~targets.is_trained_on | (len(targets.trained) < 2))
        if not len(rated):
            raise DataError("Every test row is in the training data of one of the models. Test on later rows.")
        return rated

    @cached_property
    def _errors(self) -> Doubles:
        predictions = self.answers.predictions(self._rated)
        if self.targets.rows.values is None:
            raise DataError("The test data has no ratings. Name their column with read(value=).")
        return (predictions - self.targets.pairs.data[self._rated]).astype(np.float64)

    @cached_property
    def _relevant(self) -> CSR:
        """For each ranked case, the relevant items that could be listed."""
        relevant = self.targets.relevant.take(self.targets.ranked)
        return translated(relevant, self.answers.item_of, len(self.answers.items))

    @cached_property
    def _lists(self) -> Ints:
        return self.answers.lists(self.targets.ranked, self._longest)

    @cached_property
    def _hits(self) -> Flags:
        return find_hits(self._lists, self._relevant)
