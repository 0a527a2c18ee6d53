"""The one chain that every list comes from: filter, top-k with its fallback, rerank."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np

from penchant.data.attributes import Attributes
from penchant.data.dataset import Dataset
from penchant.data.frames import Columns
from penchant.data.ids import Id, canonical
from penchant.linalg.csr import CSR
from penchant.linalg.topk import TopK, blank_lists
from penchant.recommend.filters import NO_FILTERS, Filters, check_include_seen
from penchant.recommend.predict import listed_ratings, with_rating
from penchant.recommend.requests import RequestedIds, query_of_one
from penchant.recommend.rerank import EXPLORED, FILLED, Pool, Reranker
from penchant.recommend.shown import Shown
from penchant.runtime.jit import Flags, Ints, Longs, Matrix
from penchant.runtime.random import scrambled
from penchant.scoring.query import IncludeSeen, Query
from penchant.scoring.scorer import Ranker
from penchant.store.snapshot import Snapshot


class Lists(NamedTuple):
    """A row for each person of a query, best first. Vacant places have index -1."""

    indices: Ints
    scores: Any
    known: Flags
    """For whom the model had anything to go on."""
    filled: Flags | None = None
    """The places in their lists that the fallback has filled, if there are any."""
    explored: Flags | None = None
    """The places that were drawn by lot, if that was asked for."""

    def long_form(self) -> tuple[Any, Columns, Ints, Columns]:
        """For each place that is taken: its row, its rank, its index, and its score and whether that is a fallback."""
        taken = self.indices >= 0
        rows, places = np.nonzero(taken)
        fallback = ~self.known[rows] if self.filled is None else ~self.known[rows] | self.filled[taken]
        scores = {"score": self.scores[taken], "fallback": fallback}
        scores |= {} if self.explored is None else {"explored": self.explored[taken]}
        return rows, {"rank": places + 1}, self.indices[taken], scores


class Recommendations(list[tuple[Id, float]]):
    """The result of `recommend_one`: a list of (item, score) pairs, best first.

    `fallback` says whether too little was known of the person. `titles`, `ratings` and `columns` have an entry for
    each item, or are None. `filled` has the positions of the popular items that only fill up the list, and `explored`
    those of the items that were drawn by lot.
    """

    fallback: bool = False
    """True if nothing was known of the person, so that these are the popular items."""
    filled: tuple[int, ...] = ()
    """The positions of popular items that only fill up the list, since nothing links the person to more."""
    explored: tuple[int, ...] = ()
    """The positions of the items that `explore` has put in."""
    titles: list[str] | None = None
    ratings: list[float] | None = None
    """The predicted ratings, if they were asked for."""
    columns: list[dict[str, Any]] | None = None
    """Each item's attributes, if `columns` asked for any."""

    @classmethod
    def of(cls, data: Dataset, lists: Lists, row: int = 0, shown: Shown | None = None) -> Recommendations:
        found = _named(data, lists.indices[row], lists.scores[row])
        found.fallback = not lists.known[row]
        if lists.filled is not None:
            found.filled = tuple(np.flatnonzero(lists.filled[row]).tolist())
        if lists.explored is not None:
            found.explored = tuple(np.flatnonzero(lists.explored[row]).tolist())
        if shown is not None:
            found.columns = shown.records(lists.indices[row, : len(found)])
        return found


def _named(data: Dataset, items: Ints, scores: Any) -> Recommendations:
    chosen = items if items[-1] >= 0 else items[items >= 0]
    found = Recommendations(zip(data.items.listed(chosen), scores.tolist(), strict=False))
    if data.titles is not None:
        found.titles = data.titles.listed(chosen)
    return found


def ranked(ranker: Ranker[Any], fallback: Ranker[Any], query: Query, known: Flags, filters: Filters, n: int) -> Lists:
    """Lists from `ranker` for those who are `known`, and from `fallback` for the others."""
    n, count = min(n, ranker.width), len(query)
    if count and np.count_nonzero(known) == count:
        top = filters.top_k(ranker, ranker.encode(query), count, n)
    else:
        top = blank_lists(count, n)
        for chosen, marks in ((ranker, known), (fallback, ~known)):
            if len(group := np.flatnonzero(marks).astype(np.int32)):
                encoded = chosen.encode(query.take(group))
                top.indices[group], top.scores[group] = filters.take(group).top_k(chosen, encoded, len(group), n)
    if not ranker.is_sparse or np.count_nonzero(top.scores) == top.scores.size:
        return Lists(top.indices, top.scores, known)
    unlinked = (top.scores == 0) & (top.indices >= 0) & known[:, None]
    if not ranker.is_signed:  # Otherwise a popular item that is not listed may be one that scores below zero.
        _fill(top, unlinked, fallback, query, filters)
    return Lists(top.indices, top.scores, known, unlinked)


def _fill(top: TopK, unlinked: Flags, fallback: Ranker[Any], query: Query, filters: Filters) -> None:
    """Put the fallback's best items in the places of those that nothing links to. They score 0 as well."""
    if len(short := np.flatnonzero(unlinked.any(axis=1)).astype(np.int32)):
        places, indices = unlinked[short], top.indices[short]
        linked = TopK(np.where(places, np.int32(-1), indices), top.scores[short]).rows(fallback.width)
        counts, filters = places.sum(axis=1), filters.take(short).excluding(linked)
        spare = filters.top_k(fallback, fallback.stored(query.users[short]), len(short), int(counts.max())).indices
        indices[places] = spare[np.arange(spare.shape[1]) < counts[:, None]]
        top.indices[short] = indices


def reranked(
    ranker: Ranker[Any], fallback: Ranker[Any], query: Query, known: Flags, filters: Filters, n: int,
    vectors: Matrix | None = None, names: Sequence[object] | None = None,
) -> Lists:  # fmt: skip
    """`ranked`, under the filters' further rules. With the seed, people's `names` decide what they explore."""
    if (rules := filters.reranking) is None or not len(query):
        lists = ranked(ranker, fallback, query, known, filters, n)
        return lists._replace(explored=lists.indices < -1) if rules and rules.explore else lists

    def best(people: Ints, filters: Filters, length: int) -> Pool:
        some = query if len(people) == len(query) else query.take(people)
        indices, scores, _, filled, _ = ranked(ranker, fallback, some, known[people], filters, length)
        return Pool(indices, scores, (indices < -1 if filled is None else filled) * np.uint8(FILLED))

    keys = _keys(query, names, rules.seed) if rules.explore else np.zeros(len(query), np.int64)
    indices, scores, marks = Reranker(rules, best, ranker.width, n, vectors).lists(filters, keys)
    explored = marks == EXPLORED
    for chosen, whose in ((ranker, known), (fallback, ~known)):
        if len(group := np.flatnonzero(whose & explored.any(axis=1)).astype(np.int32)):
            which, places = explored[group].nonzero()
            pairs = which.astype(np.int32), indices[group[which], places]
            scores[group[which], places] = chosen.score_pairs(chosen.encode(query.take(group)), *pairs)
    return Lists(indices, scores, known, marks == FILLED, explored if rules.explore else None)


def _keys(query: Query, names: Sequence[object] | None, seed: int) -> Longs:
    """A random number for each person, from their id and the items that came with them."""
    stored = query.dataset.users.listed(query.users.clip(0))
    people = zip(query.users.tolist(), stored, names or [None] * len(query), strict=True)
    texts = (f"{seed} {own if user >= 0 else canonical(name)}" for user, own, name in people)
    keys = np.array([crc32(text.encode(errors="replace")) for text in texts], np.int64)
    if (added := query.added) is not None:
        keys += added.with_values(added.indices + 1).row_sums().astype(np.int64) << 32
    return scrambled(keys, 0) >> 2


def top_items(
    snapshot: Snapshot, query: Query, n: int, filters: Filters = NO_FILTERS, names: Sequence[object] | None = None
) -> Lists:
    vectors = snapshot.likeness if filters.reranking and filters.reranking.diversity else None
    rankers = snapshot.scorer, snapshot.for_strangers.popular
    lists = reranked(*rankers, query, snapshot.knows(query), filters.for_query(query), n, vectors, names)
    return _in_one_unit(snapshot, query, lists)


def _in_one_unit(snapshot: Snapshot, query: Query, lists: Lists) -> Lists:
    """A rating model's scores are ratings, for the popular items that strangers get as well."""
    if snapshot.goal == "rating" and not lists.known.all():
        rows, places = np.nonzero((lists.indices >= 0) & ~lists.known[:, None])
        lists.scores[rows, places] = snapshot.fallback.score_pairs(query.users[rows], lists.indices[rows, places])
    return lists


def rated_list(snapshot: Snapshot, query: Query, found: Recommendations) -> Recommendations:
    """One person's list, with their predicted ratings."""
    items = snapshot.dataset.items.find_singly([item for item, _ in found])
    found.ratings = listed_ratings(snapshot, query, np.zeros_like(items), items).tolist()
    return found


def recommend_one(
    snapshot: Snapshot, user: object, n: int, include_seen: IncludeSeen = False, filters: Filters = NO_FILTERS,
    history: Any = None, attributes: Any = None, context: Any = None, shown: Shown | None = None,
) -> Recommendations:  # fmt: skip
    """`top_items` for a batch of one. The commonest request takes a few microseconds, which a `Query` would double."""
    data, scorer = snapshot.dataset, snapshot.scorer
    plain = history is None and attributes is None and context is None and shown is None and not include_seen
    plain = plain and (filters is NO_FILTERS or filters.is_for_all)
    if plain and user is not None and not scorer.is_sparse and type(data.seen) is CSR:
        index = data.users.find(user)
        if snapshot.informative[index]:
            items, scores = scorer.top_k_for(index, min(n, scorer.width), data.unlisted, filters.allowed)
            return _named(data, items[0], scores[0])
    query = query_of_one(data, user, history, attributes, context)
    query.include_seen = check_include_seen(include_seen)
    return Recommendations.of(data, top_items(snapshot, query, n, filters, [user]), shown=shown)


def recommendations(
    snapshot: Snapshot,
    users: RequestedIds,
    n: int,
    include_seen: IncludeSeen,
    filters: Filters,
    context: Attributes | None = None,
    shown: Shown | None = None,
    rating: bool = False,
) -> Iterator[Columns]:
    data = snapshot.dataset
    for codes in users.batches(min(n, data.n_items)):
        query = Query(data, users.indices[codes], context=context, include_seen=check_include_seen(include_seen))
        names = users.distinct.listed(codes) if filters.reranking and filters.reranking.explore else None
        rows, ranks, items, scores = top_items(snapshot, query, n, filters.take(codes), names).long_form()
        scores = with_rating(scores, listed_ratings(snapshot, query, rows, items)) if rating else scores
        columns = {"user": users.spelled.take(codes[rows]), **ranks, **data.item_columns(items), **scores}
        yield columns if shown is None else shown.beside(columns, items)


def by_groups(marks: Flags, lists_of: Callable[[bool, Ints], Lists]) -> Lists:
    """The lists of those who are marked and of the others, which come from different rankers, in one."""
    groups = [(mark, np.flatnonzero(marks == mark).astype(np.int32)) for mark in np.unique(marks).tolist() or [False]]
    found, order = [lists_of(*group) for group in groups], np.argsort(np.concatenate([rows for _, rows in groups]))
    parts = ((*lists[:3], lists.indices < -1 if lists.filled is None else lists.filled) for lists in found)
    return Lists(*(np.concatenate(part)[order] for part in zip(*parts, strict=True)))
