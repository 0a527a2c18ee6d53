"""The users who are most likely to want an item. It is the chain of lists with the two sides changed."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from penchant.data.dataset import Dataset
from penchant.data.frames import Columns
from penchant.errors import SettingError
from penchant.linalg.csr import CSR
from penchant.linalg.dot_search import QueryVectors
from penchant.linalg.merging import chosen_columns
from penchant.linalg.products import times_sparse
from penchant.linalg.topk import TopK, top_k_of_rows
from penchant.recommend.filters import Filters
from penchant.recommend.lists import Lists, by_groups, ranked
from penchant.recommend.predict import score_pairs
from penchant.recommend.requests import RequestedIds
from penchant.runtime.jit import Flags, Floats, Ints, Matrix, OutMatrix
from penchant.runtime.pool import spans
from penchant.scoring.dot import DotRanker, SameForAll
from penchant.scoring.query import Query
from penchant.scoring.scorer import Ranker
from penchant.store.snapshot import Snapshot

_USERS_AT_ONCE = 1 << 15
_CELLS_AT_ONCE = 1 << 22
_SPARE, _SHORTEST_SHORTLIST = 3, 5000


class _OfUsers(Ranker[Ints]):
    """Its queries are items, and what it ranks are users."""

    cells_per_block = _CELLS_AT_ONCE

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self.width = snapshot, snapshot.n_users

    def stored(self, indices: Ints) -> Ints:
        return indices

    def part(self, queries: Ints, span: slice) -> Ints:
        return queries[span]

    def score_pairs(self, queries: Ints, which: Ints, items: Ints) -> Floats:
        return self.score_all(queries, len(queries))[which, items]


class _ByScore(_OfUsers):
    def __init__(self, snapshot: Snapshot, ranker: Ranker[Any]) -> None:
        super().__init__(snapshot)
        self._ranker, self.is_sparse = ranker, ranker.is_sparse

    @property
    def is_signed(self) -> bool:
        return self._ranker.is_signed

    def score_pairs(self, queries: Ints, which: Ints, items: Ints) -> Floats:
        return score_pairs(self._snapshot, items, queries[which], clip=False)[0]

    def score_all(self, queries: Ints, count: int) -> OutMatrix:
        scores = np.empty((count, self.width), np.float32)
        for span, users in self._stored_users():
            size = span.stop - span.start
            which, items = np.arange(size, dtype=np.int32), np.broadcast_to(queries, (size, count)).ravel()
            found = self._ranker.score_pairs(users, which if count == 1 else which.repeat(count), items)
            scores[:, span] = found.reshape(size, count).T
        return scores

    def _stored_users(self) -> Iterator[tuple[slice, Any]]:
        ranker = self._ranker
        if isinstance(ranker, DotRanker) and type(ranker).stored is DotRanker.stored:  # A copy would take most time.
            yield slice(0, self.width), QueryVectors(ranker.user_factors, ranker.offsets)
            return
        for span in spans(self.width, _USERS_AT_ONCE):
            yield span, ranker.stored(np.arange(span.start, span.stop, dtype=np.int32))


class _Shortlisted(_ByScore):
    """For a model that is too slow to ask about everyone: the best of those whom its vectors propose."""

    def top_k(self, queries: Ints, n: int, exclude: CSR, allowed: Flags | None) -> TopK:
        length = min(max(_SPARE * n, _SHORTEST_SHORTLIST), self.width)
        rows = super().top_k(queries, length, exclude, allowed).rows(self.width)
        return top_k_of_rows(rows.with_values(self.score_pairs(queries, rows.row_indices(), rows.indices)), n)


class _ByContent(_OfUsers):
    """For an item that the model cannot score: the squared cosines of its attributes to those of a user's likes."""

    is_sparse = True

    def score_all(self, queries: Ints, count: int) -> OutMatrix:
        cosine, data = self._snapshot.content_cosine, self._snapshot.dataset
        squares = np.square(times_sparse(cosine.stored(queries), cosine.holders)).T

        def work(histories: CSR) -> Matrix:
            likes = data.scale.strengths(histories, "binary")
            return likes.to_scipy() @ squares / np.sqrt(likes.lengths().clip(1))[:, None]

        return np.ascontiguousarray(data.per_user(work).T, np.float32)


def audiences(
    snapshot: Snapshot, asked: RequestedIds, n: int, include_seen: bool, filters: Filters, personal: bool, reranks: bool
) -> Iterator[Columns]:
    """A model that is not `personal` tells no user from another, and one that `reranks` scores only a shortlist."""
    if include_seen not in (True, False):
        raise SettingError(f"For an audience, include_seen is True or False, not {include_seen!r}.")
    data, scorer, busiest = snapshot.dataset, snapshot.scorer, SameForAll(snapshot.fallback.likes["user"])
    by_score = _ByScore(snapshot, scorer)
    if reranks and (users := scorer.vectors("user")) is not None and (items := scorer.vectors("item")) is not None:
        by_score = _Shortlisted(snapshot, DotRanker(users, items))
    rows, is_scored = snapshot.catalogue.find_all(asked.distinct), (asked.indices >= 0) & personal
    is_described = snapshot.catalogue.describes(np.where(is_scored, -1, rows))

    def lists_of(codes: Ints, scored: bool, group: Ints) -> Lists:
        codes = codes[group]
        query, own = Query(data, rows[codes]), filters.take(codes)
        own = own if include_seen else own.excluding(_holders(data, asked.indices[codes]))
        if dismissals := data.dismissals:
            own = own.excluding(dismissals.pairs.transposed().take(dismissals.items.find_all(asked.distinct)[codes]))
        if not scored:
            return ranked(_ByContent(snapshot), busiest, query, is_described[codes], own, n)
        known = snapshot.informative[:-1]  # The others' scores are the fallback's, and mean something else.
        return ranked(by_score, busiest, query, is_scored[codes], own if known.all() else own.only(known), n)

    for codes in asked.batches(min(n, data.n_users)):
        which, ranks, found, scores = by_groups(is_scored[codes], partial(lists_of, codes)).long_form()
        yield {"item": asked.spelled.take(codes[which]), **ranks, "user": data.users.take(found), **scores}


def _holders(data: Dataset, items: Ints) -> CSR:
    """A row for each item, with the users who have seen it."""
    seen, distinct = data.seen.whole(), np.unique(items[items >= 0])
    counts = data.item_counts if data.seen_pairs is None else seen.column_counts()
    return chosen_columns(seen, distinct, counts).take(np.where(items < 0, -1, distinct.searchsorted(items)))
