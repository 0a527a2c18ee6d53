"""The answers to a set of targets: from one of our models, or from lists that another library has made."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from penchant.data.dataset import Dataset
from penchant.data.ids import Ids
from penchant.errors import DataError, SettingError
from penchant.io.read import context_of, read_pairs_in_context
from penchant.linalg.csr import CSR, indptr_of, ones
from penchant.metrics.ranking import auc
from penchant.recommend.filters import Filters
from penchant.recommend.lists import top_items
from penchant.recommend.predict import score_for_query, score_pairs
from penchant.runtime.jit import Doubles, Floats, Ints, Longs
from penchant.runtime.pool import run, spans, spans_by_cost
from penchant.scoring.query import Query
from penchant.scoring.scorer import CELLS_PER_BLOCK
from penchant.selection.targets import Targets, has_scale_of
from penchant.store.snapshot import Snapshot

_ENTRIES_PER_BATCH = 1 << 18


class Answers(ABC):
    """Lists hold indices of `items`, best first, and -1 in vacant places."""

    def __init__(self, targets: Targets, items: Ids, data: Dataset | None) -> None:
        self.targets, self.items, self.data = targets, items, data
        self.item_of = items.find_all(targets.rows.items)
        """For each of the targets' items."""

    @abstractmethod
    def lists(self, cases: Ints, n: int) -> Ints: ...

    def predictions(self, pairs: Longs) -> Floats:
        """The ratings of these entries of the targets' pairs."""
        raise SettingError("Lists hold no ratings, so rmse and mae do not apply. Try 'ndcg@10'.")

    def auc(self, cases: Ints, relevant: CSR) -> Doubles:
        raise SettingError("auc needs a score for every item, and lists have none. Try 'ndcg@10'.")

    def _filters(self, must_match: bool) -> Filters:
        """With a row for each test user. What the other training data has seen is left out, as it is not asked for."""
        targets, conditions = self.targets, self.targets.conditions
        filters = conditions.filters(targets.rows.users, self.items, must_match)
        for data in targets.trained if not conditions.include_seen else ():
            if data is not self.data or not must_match:
                seen = data.seen.take(data.users.find_all(targets.rows.users))
                filters = filters.excluding(translated(seen, self.items.find_all(data.items), len(self.items)))
        return filters


def translated(rows: CSR, columns: Ints, width: int, in_order: bool = False) -> CSR:
    """With other indices for the columns, and without those that are -1. They rise, unless they stay `in_order`."""
    moved = CSR(rows.indptr, columns[rows.indices], rows.data, width)
    moved = moved.where(moved.indices >= 0)
    return moved if in_order else moved.canonical()


class ModelAnswers(Answers):
    def __init__(self, targets: Targets, snapshot: Snapshot) -> None:
        super().__init__(targets, snapshot.dataset.items, snapshot.dataset)
        self._snapshot, self._users = snapshot, snapshot.dataset.users.find_all(targets.rows.users)

    def _batches(self, cases: Ints, places: int) -> Iterator[Longs]:
        """Positions in `cases`, few enough to bound memory. Those with and without a given history come apart."""
        given = self.targets.given[cases]
        for group in (np.flatnonzero(given == 0), np.flatnonzero(given)):
            cost = indptr_of(given[group] + places)
            yield from (group[span] for span in spans_by_cost(cost, 1 + cost[-1] // _ENTRIES_PER_BATCH))

    def _query(self, cases: Ints) -> Query:
        targets, data, added = self.targets, self._snapshot.dataset, None
        if targets.given[cases].any():
            added = translated(targets.histories(cases), self.item_of, data.n_items, in_order=True)
            unvalued = np.isnan(added.data) | (not has_scale_of(targets.rows, data.scale))
            added = added.with_values(np.where(unvalued, np.float32(data.scale.plain_like), added.data))
        return Query(data, self._users[targets.owners[cases]], added, include_seen=targets.conditions.include_seen)

    def lists(self, cases: Ints, n: int) -> Ints:
        filters, n = self._filters(must_match=True), min(n, len(self.items))
        lists = np.empty((len(cases), n), np.int32)
        for batch in self._batches(cases, n):
            owners = self.targets.owners[cases[batch]]
            names = self.targets.rows.users.listed(owners) if filters.reranking else None
            lists[batch] = top_items(self._snapshot, self._query(cases[batch]), n, filters.take(owners), names).indices
        return lists

    def predictions(self, pairs: Longs) -> Floats:
        targets, snapshot = self.targets, self._snapshot.rater
        if snapshot is None:
            raise SettingError("A ranking model's scores are not ratings, so rmse and mae do not apply. Try 'ndcg@10'.")
        cases, items = targets.pair_cases[pairs], self.item_of[targets.pairs.indices[pairs]]
        context = context_of(targets.rows, snapshot.dataset.context_columns)
        context = {name: one.take(targets.row_of_pair[pairs]) for name, one in context.items()}
        scores = score_pairs(snapshot, self._users[targets.owners[cases]], items, True, context)[0]
        visiting = np.flatnonzero(targets.given[cases])
        # With context each pair is a query of its own.
        _, firsts, which = np.unique(visiting if context else cases[visiting], return_index=True, return_inverse=True)
        asked, edges = cases[visiting[firsts]], np.append(firsts, len(visiting))
        for batch in self._batches(asked, 1):
            own = slice(edges[batch[0]], edges[batch[-1] + 1])
            places, query = visiting[own], self._query(asked[batch])
            query.context = {name: one.take(places).compacted() for name, one in context.items()} or None
            people = (which[own] - batch[0]).astype(np.int32)
            scores[places] = score_for_query(snapshot, query, people, items[places], True)[0]
        return scores

    def auc(self, cases: Ints, relevant: CSR) -> Doubles:
        snapshot, filters, result = self._snapshot, self._filters(must_match=True), np.empty(len(cases))
        if filters.reranking:
            raise SettingError("auc goes by scores, which of all the rules only where= bears on. Try 'ndcg@10'.")

        def work(batch: Longs) -> None:
            query = self._query(cases[batch])
            known, own = snapshot.knows(query), filters.take(self.targets.owners[cases[batch]]).for_query(query)
            for scorer, marks in ((snapshot.scorer, known), (snapshot.for_strangers.popular, ~known)):
                if len(group := np.flatnonzero(marks).astype(np.int32)):
                    scores = own.take(group).scores(scorer, scorer.encode(query.take(group)), len(group))
                    result[batch[group]] = auc(scores, relevant.take(batch[group]))

        size = max(1, CELLS_PER_BLOCK // snapshot.n_items)
        run(work, [batch[span] for batch in self._batches(cases, 1) for span in spans(len(batch), size)])
        return result


@dataclass(frozen=True, eq=False)
class GivenLists:
    """Ranked lists from anywhere: a row of `rows` for each of `users`, best first."""

    users: Ids
    items: Ids
    rows: CSR

    @classmethod
    def of(cls, source: Any) -> Self:
        """From a table of user, item and rank; or score, where it has no rank."""
        (users, owners), (items, listed), columns = read_pairs_in_context(source, ("rank", "score"))
        name = next((name for name in ("rank", "score") if name in columns), None)
        if name is None:
            raise DataError("Lists need the columns user, item and rank, or score. These have neither rank nor score.")
        try:
            keys = columns[name].distinct.cast(pa.float64()).to_numpy(zero_copy_only=False)
        except pa.ArrowException:
            raise DataError(f"The lists' column {name!r} must hold numbers.") from None
        keys = np.append(keys, np.nan)[columns[name].codes]
        if np.isnan(keys).any():
            raise DataError(f"Row {np.isnan(keys).argmax() + 1:,} of the lists has no {name}.")
        order, shape = np.lexsort((keys if name == "rank" else -keys, owners)), (len(users), len(items))
        rows = CSR.group(owners[order], listed[order], ones(len(order)), shape)
        if len(repeats := np.flatnonzero(rows.canonical().lengths() < rows.lengths())):
            raise DataError(f"The list of user {users.listed(repeats[:1])[0]!r} holds an item twice.")
        return cls(users, items, rows)


class ListAnswers(Answers):
    def __init__(self, targets: Targets, lists: GivenLists) -> None:
        if targets.conditions.protocol == "next":
            raise SettingError("There is one list for each user, and protocol='next' needs one for each row.")
        if others := sorted(set(targets.conditions.rules) - {"where"}):
            raise SettingError(f"{others[0]}= needs a model, which has more items to offer than finished lists do.")
        data = targets.trained[-1] if targets.trained else None
        items = lists.items if data is None else data.items.union(lists.items)[0]
        super().__init__(targets, items, data)
        users = lists.users.find_all(targets.rows.users)
        if (users < 0).all() or (self.item_of < 0).all():
            raise DataError("The lists have no user, or no item, of the test rows. Give ids, and not indices.")
        self.is_missing, self.longest = users < 0, int(lists.rows.lengths().max())
        self._rows = translated(lists.rows.take(users), items.find_all(lists.items), len(items), in_order=True)

    def lists(self, cases: Ints, n: int) -> Ints:
        """What a model could not have listed is taken out, and the rest moves up."""
        targets, rows, filters = self.targets, self._rows, self._filters(must_match=False)
        if not targets.conditions.include_seen:
            filters = filters.excluding(translated(targets.past, self.item_of, rows.width))
        rows = rows.where(filters.admits(rows.row_indices(), rows.indices)).take(targets.owners[cases])
        owners, places = rows.row_indices(), rows.places()
        lists = np.full((len(cases), min(n, max(1, int(rows.lengths().max())))), -1, np.int32)
        lists[owners[places < n], places[places < n]] = rows.indices[places < n]
        return lists
