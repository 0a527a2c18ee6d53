"""One fitted model against one set of test rows."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from penchant.data.interactions import Interactions
from penchant.errors import DataError, SettingError
from penchant.io.read import context_of
from penchant.linalg.csr import CSR
from penchant.metrics.names import Metric
from penchant.metrics.ranking import CATALOGUE_METRICS, HIT_METRICS, auc, find_hits
from penchant.metrics.rating import RATING_METRICS
from penchant.recommend.filters import Filters, check_include_seen
from penchant.recommend.lists import top_items
from penchant.recommend.predict import score_pairs
from penchant.recommend.requests import RequestedIds
from penchant.runtime.jit import Doubles, Flags, Ints
from penchant.runtime.pool import run, spans
from penchant.scoring.query import IncludeSeen, Query
from penchant.scoring.scorer import CELLS_PER_BLOCK
from penchant.store.snapshot import Snapshot


class Evaluator:
    """The test rows in the model's terms. Each measure is (all users, known ones, new ones), NaN for nobody."""

    def __init__(
        self,
        snapshot: Snapshot,
        rows: Interactions,
        longest: int,
        liked: float | None = None,
        include_seen: IncludeSeen = False,
        allow: Any = None,
        deny: Any = None,
    ) -> None:
        if rows.lacks_weights(snapshot.scale):
            raise DataError("The model was trained on weighted events. Read the test rows with the same weights=.")
        self.snapshot, self.rows, self._include_seen, self._longest = (
            snapshot,
            rows,
            check_include_seen(include_seen),
            longest,
        )
        # A few test rows say little about the scale; but clicks can test a model of ratings, and the reverse.
        comparable = rows.values is not None and (
            snapshot.scale.low < snapshot.scale.high or rows.scale.kind == "counts"
        )
        scale = snapshot.scale if comparable else rows.scale
        self._scale = replace(
            scale, liked=next((x for x in (liked, rows.scale.liked, scale.liked) if x is not None), None)
        )
        self._pairs = replace(rows, scale=self._scale).histories()
        self._users = snapshot.dataset.users.find_all(rows.users)
        self._pair_users = self._users[self._pairs.row_indices()]
        self._pair_items = snapshot.dataset.items.find_all(rows.items)[self._pairs.indices]
        self._overlap = snapshot.dataset.seen.holds(self._pair_users, self._pair_items)
        self._filters = Filters.of(allow, deny, rows.users, snapshot.dataset.items)
        # Someone who is known by their attributes alone is new too.
        self._is_new = self._users < 0
        if snapshot.dataset.attributes["user"]:
            self._is_new |= snapshot.dataset.histories.lengths()[self._users] == 0
        self._pair_is_new = self._is_new[self._pairs.row_indices()]
        self.counts = {
            "rows": self._pairs.size,
            "users": rows.n_users,
            "new_users": int(self._is_new.sum()),
            "new_user_rows": int(self._pair_is_new.sum()),
            "new_item_rows": int((self._pair_items < 0).sum()),
            "overlap_rows": int(self._overlap.sum()),
        }

    def measure(self, metric: Metric) -> list[float]:
        if metric.name in RATING_METRICS:
            return _by_group(RATING_METRICS[metric.name], self._errors, self._pair_is_new)
        is_new = self._is_new[self.ranked]
        if metric.name not in CATALOGUE_METRICS:
            values = self._user_values(metric)
            return _by_group(np.mean, values[~np.isnan(values)], is_new[~np.isnan(values)])
        snapshot = self.snapshot
        audience = np.maximum(snapshot.dataset.histories.column_counts(), 1) / snapshot.n_users
        return _by_group(
            lambda lists: CATALOGUE_METRICS[metric.name](lists, audience), self._lists[:, : metric.n], is_new
        )

    def by_user(self, metric: Metric) -> tuple[Doubles, Doubles] | None:
        """For each test user, the two sums whose ratio over all users is the metric, or for rmse its square."""
        if metric.name in RATING_METRICS:
            errors = self._pairs.with_values(abs(self._errors) ** (2 if metric.name == "rmse" else 1))
            return errors.row_sums(), errors.lengths().astype(np.float64)
        if metric.name in CATALOGUE_METRICS:
            return None
        values = np.full(self.rows.n_users, np.nan)
        values[self.ranked] = self._user_values(metric)
        return np.nan_to_num(values), np.isfinite(values).astype(np.float64)

    def _user_values(self, metric: Metric) -> Doubles:
        if metric.name == "auc":
            return self._auc
        return HIT_METRICS[metric.name](self._hits[:, : metric.n], self._relevant_counts[self.ranked], metric.n)

    @cached_property
    def _errors(self) -> Any:
        if self.snapshot.goal != "rating":
            raise SettingError("A ranking model's scores are not ratings, so rmse and mae do not apply. Try 'ndcg@10'.")
        if self.rows.values is None:
            raise DataError("The test data has no ratings. Name their column with read(value=).")
        if context := context_of(self.rows, self.snapshot.dataset.context_columns):
            order, latest = self.rows.in_order(), np.empty(self._pairs.size, np.int64)
            latest[self._pairs.find(self.rows.user_index[order], self.rows.item_index[order])] = order
            context = {name: one.take(latest) for name, one in context.items()}
        return score_pairs(self.snapshot, self._pair_users, self._pair_items, True, context)[0] - self._pairs.data

    @cached_property
    def _is_relevant(self) -> Flags:
        """A pair from the training data cannot be listed, so it is not asked for either."""
        return self._scale.is_like(self._pairs.data) & (
            self._overlap if self._include_seen == "only" else ~self._overlap | self._include_seen
        )

    @cached_property
    def _relevant_counts(self) -> Any:
        return self._pairs.where(self._is_relevant).lengths()

    @cached_property
    def ranked(self) -> Ints:
        """The test users who have a relevant item."""
        if not self._is_relevant.any():
            raise DataError(
                "No test row is both a like and absent from the training data, so there is nothing to rank. "
                "Test on held-out rows, or lower liked=."
            )
        return np.flatnonzero(self._relevant_counts).astype(np.int32)

    @cached_property
    def _relevant(self) -> CSR:
        """For each ranked user, the relevant items that the model has."""
        listable = self._is_relevant & (self._pair_items >= 0)
        entries = self._pairs.row_indices()[listable], self._pair_items[listable], self._pairs.data[listable]
        return CSR.merge(*entries, (self.rows.n_users, self.snapshot.n_items), add=False).take(self.ranked)

    @cached_property
    def _lists(self) -> Any:
        askers = RequestedIds(self.rows.users, self.ranked, self._users, self.rows.users)
        n = min(self._longest, self.snapshot.n_items)
        lists = (
            top_items(
                self.snapshot,
                Query(self.snapshot.dataset, self._users[codes], include_seen=self._include_seen),
                n,
                self._filters.take(codes),
            )
            for codes in askers.batches(n)
        )
        return np.concatenate([best.indices for best in lists])

    @cached_property
    def _hits(self) -> Flags:
        return find_hits(self._lists, self._relevant)

    @cached_property
    def _auc(self) -> Doubles:
        snapshot, relevant, result = self.snapshot, self._relevant, np.empty(len(self.ranked))

        def work(task: tuple[Any, Any]) -> None:
            scorer, places = task
            users, filters = self._users[self.ranked[places]], self._filters.take(self.ranked[places])
            query = Query(snapshot.dataset, users, include_seen=self._include_seen)
            filters = filters.for_query(query)
            result[places] = auc(filters.scores(scorer, scorer.encode(query), len(users)), relevant.take(places))

        known = snapshot.informative[self._users[self.ranked]]
        groups = (snapshot.scorer, np.flatnonzero(known)), (snapshot.fallback.popular, np.flatnonzero(~known))
        size = max(1, CELLS_PER_BLOCK // snapshot.n_items)
        run(work, [(scorer, places[span]) for scorer, places in groups for span in spans(len(places), size)])
        return result


def _by_group(measure: Any, values: Any, is_new: Flags) -> list[float]:
    return [float(measure(part)) if len(part) else np.nan for part in (values, values[~is_new], values[is_new])]
