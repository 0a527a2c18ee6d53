"""Sessions that resemble the one under way."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from penchant.extend import CSR, Arrays, Dataset, FromLikes, Loop, Query, Scorer, Snapshot, Tags, setting
from penchant.linalg.csr import indptr_of, ranges
from penchant.linalg.products import cells_of_product, times_sparse
from penchant.linalg.sparse_search import SparseSearch
from penchant.linalg.topk import TopK
from penchant.runtime.jit import Doubles, Flags, Floats, Ints, Longs, OutMatrix
from penchant.scoring.sequences import Sequences, timeline

_ITEM_EXPONENT = 0.3


class SessionKNN(FromLikes):
    """The items of the past sessions that are most like a person's latest events.

        s_v = Σ_j r_j · n_j^−0.3 · X_vj / √d_v;  score_i = Σ s_v² X_vi  over the `neighbors` largest s_v

    r weighs the person's events by exp(−steps back / memory), n is an item's number of sessions and d a session's
    number of items. A session is a user, or `length` events on end of one who has more. An item leads only to its
    `sample` latest sessions, and never to the person's own. Nothing is trained: a new session counts at once.

    Ludewig and Jannach 2018, "Evaluation of Session-based Recommendation Algorithms"; Garg et al. 2019.
    """

    name = "sessionknn"
    tags = Tags(goals=("ranking",), uses_order=True)

    neighbors: int = setting(
        int, "How many of the most similar sessions count", default=200, least=1, most=10**6, search=(30, 1000)
    )
    memory: float = setting(
        float, "The steps back over which a person's events fade", default=3.0, above=0, most=1e6, search=(0.5, 30)
    )
    length: int = setting(int, "The most events in a session", default=20, least=2, most=10**9, search=(5, 200))
    sample: int = setting(int, "The most sessions that one item leads to", default=500, least=1, most=10**9)

    def train(self, data: Dataset, loop: Loop) -> Arrays:
        return {}

    def scorer(self, snapshot: Snapshot) -> Scorer[CSR]:
        return _Scorer(self, snapshot.dataset)


class _Index(NamedTuple):
    sessions: CSR
    """Each one's items, rising."""
    first_session: Longs
    """For each user, and then their number."""
    postings: CSR
    """For each item its latest sessions, and what it adds to their likeness."""
    session_search: SparseSearch
    item_search: SparseSearch

    @classmethod
    def of(cls, likes: Sequences, length: int, sample: int) -> _Index:
        rows = likes.rows
        pieces = (rows.lengths() > 0).astype(np.int64) if likes.times is None else -(-rows.lengths() // length)
        first_session = indptr_of(pieces)
        # They are cut from the end, so that the latest is whole.
        later = np.repeat(first_session[1:], pieces) - 1 - np.arange(first_session[-1])
        ends = np.repeat(rows.indptr[1:], pieces) - length * later
        sessions = CSR(np.append(0, ends), rows.indices.copy(), rows.data.copy(), rows.width).merged_in_place(add=False)
        latest_first = (
            np.arange(len(ends)) if likes.times is None else np.argsort(-likes.times[ends - 1], kind="stable")
        )
        postings = sessions.take(latest_first).transposed()
        counts = postings.lengths()
        firsts = np.repeat(postings.indptr[:-1] - indptr_of(counts.clip(max=sample))[:-1], counts.clip(max=sample))
        kept = firsts + np.arange(len(firsts))
        numbers = latest_first.astype(np.int32)[postings.indices[kept]]
        postings = CSR(indptr_of(counts.clip(max=sample)), numbers, postings.data[kept], len(sessions))
        postings = postings.scaled(rows=counts.clip(1.0) ** -_ITEM_EXPONENT, columns=sessions.lengths() ** -0.5)
        return cls(sessions, first_session, postings, SparseSearch(postings), SparseSearch(sessions))

    def own_sessions(self, users: Ints) -> CSR:
        firsts = self.first_session[users]
        counts = np.where(users < 0, 0, self.first_session[users + 1] - firsts)
        numbers = ranges(firsts, counts).astype(np.int32)
        return CSR(indptr_of(counts), numbers, np.ones(len(numbers), np.float32), len(self.sessions))


class _Scorer(Scorer[CSR]):
    """A query is its neighbours, each with its vote."""

    is_sparse, stores_users = True, False

    def __init__(self, model: SessionKNN, data: Dataset) -> None:
        self._model, self._data, self.width = model, data, data.n_items
        if timeline(data):
            self.relation = "often goes with"

    @cached_property
    def _index(self) -> _Index:
        return _Index.of(Sequences.of(self._data, self._model.strength), self._model.length, self._model.sample)

    def _latest(self, query: Query) -> CSR:
        return Sequences.asked(query, self._model.strength).latest(self._model.memory)

    def stored(self, indices: Ints) -> CSR:
        return self.fold_in(Query(self._data, indices))

    def fold_in(self, query: Query) -> CSR:
        index = self._index
        count, own = max(min(self._model.neighbors, len(index.sessions)), 1), index.own_sessions(query.users)
        nearest = index.session_search.above_zero(self._latest(query), count, own)
        return nearest.with_values(np.square(nearest.data))

    def part(self, queries: CSR, span: slice) -> CSR:
        return queries.part(span)

    def score_pairs(self, queries: CSR, which: Ints, items: Ints) -> Floats:
        return cells_of_product(queries, self._index.sessions, which, items)

    def score_all(self, queries: CSR, count: int) -> OutMatrix:
        return times_sparse(queries, self._index.sessions)

    def top_k(self, queries: CSR, n: int, exclude: CSR, allowed: Flags | None) -> TopK:
        return self._index.item_search.top_k(queries, n, exclude, allowed)

    def contributions(self, query: Query, item: int) -> Doubles:
        """Each neighbour's vote is shared among the items that made it a neighbour."""
        index, latest, votes = self._index, self._latest(query), self.fold_in(query)
        places = index.sessions.find(votes.indices, np.full(votes.size, item, np.int32))
        pulls = np.zeros(len(index.sessions))
        pulls[votes.indices] = np.sqrt(votes.data) * np.append(index.sessions.data, 0)[places]
        postings = index.postings.take(latest.indices)
        terms = latest.data * postings.with_values(postings.data * pulls[postings.indices]).row_sums()
        return query.histories.gathered(latest.indices, terms)
