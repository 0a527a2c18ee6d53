"""The users who are most likely to want an item. It is the chain of lists with the two sides changed."""

from collections.abc import Iterator
from functools import partial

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
from penchant.runtime.pool import run, single_threaded_blas, spans
from penchant.scoring.dot import DotScorer, SameForAll
from penchant.scoring.query import Query
from penchant.scoring.scorer import Ranker
from penchant.store.snapshot import Snapshot

_USERS_AT_ONCE = 1 << 15
_CELLS_AT_ONCE = 1 << 22
_SPARE, _SHORTEST_SHORTLIST, _FOR_ROUNDING = 3, 5000, 100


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
    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        self._scorer, self.is_sparse = snapshot.scorer, snapshot.scorer.is_sparse

    @property
    def is_signed(self) -> bool:
        return self._scorer.is_signed

    def score_pairs(self, queries: Ints, which: Ints, items: Ints) -> Floats:
        return score_pairs(self._snapshot, items, queries[which], clip=False)[0]

    def score_all(self, queries: Ints, count: int) -> OutMatrix:
        scores = np.empty((count, self.width), np.float32)
        for span in spans(self.width, _USERS_AT_ONCE):
            users = np.arange(span.start, span.stop, dtype=np.int32)
            pairs = (users - users[0]).repeat(count), np.tile(queries, len(users))
            scores[:, span] = self._scorer.score_pairs(self._scorer.stored(users), *pairs).reshape(-1, count).T
        return scores


class _Shortlisted(_ByScore):
    """One matrix product proposes `length` users, and the model scores only those."""

    def __init__(self, snapshot: Snapshot, users: QueryVectors, items: Matrix, length: int) -> None:
        super().__init__(snapshot)
        self._users, self._items, self._length = users, items, min(length, self.width)

    def score_all(self, queries: Ints, count: int) -> OutMatrix:
        products, items = np.empty((count, self.width), np.float32), self._items[queries]

        def work(span: slice) -> None:
            np.add(items @ self._users.vectors[span].T, self._users.offsets[span], out=products[:, span])

        run(work, spans(self.width, _USERS_AT_ONCE))
        return products

    def top_k(self, queries: Ints, n: int, exclude: CSR, allowed: Flags | None) -> TopK:
        with single_threaded_blas():
            rows = super().top_k(queries, self._length, exclude, allowed).rows(self.width)
        return top_k_of_rows(rows.with_values(self.score_pairs(queries, rows.row_indices(), rows.indices)), n)


def _by_score(snapshot: Snapshot, n: int, reranks: bool) -> _ByScore:
    scorer = snapshot.scorer
    if isinstance(scorer, DotScorer) and type(scorer).stored is DotScorer.stored:
        # The product is three times as fast as the scorer's own sums, and differs from them only in its rounding.
        users = QueryVectors(scorer.user_factors, scorer.offsets)
        return _Shortlisted(snapshot, users, scorer.item_factors, n + _FOR_ROUNDING)
    if reranks and (vectors := scorer.vectors("user")) is not None and (items := scorer.vectors("item")) is not None:
        users = QueryVectors(vectors, np.zeros(len(vectors), np.float32))
        return _Shortlisted(snapshot, users, items, max(_SPARE * n, _SHORTEST_SHORTLIST))
    return _ByScore(snapshot)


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
    data, by_score = snapshot.dataset, _by_score(snapshot, n, reranks)
    busiest = SameForAll(snapshot.fallback.likes["user"])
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
