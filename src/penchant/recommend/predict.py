"""Scores for given pairs of user and item."""

from dataclasses import replace
from numbers import Real
from statistics import NormalDist
from typing import Any

import numpy as np

from penchant.data.attributes import Attributes
from penchant.data.frames import Columns
from penchant.errors import SettingError
from penchant.io.read import read_items_in_context, read_pairs_in_context
from penchant.linalg.csr import CSR
from penchant.recommend.requests import RequestedIds, known_part
from penchant.runtime.jit import Flags, Floats, Ints
from penchant.runtime.pool import spans
from penchant.scoring.query import Query
from penchant.scoring.scorer import Scorer
from penchant.store.snapshot import Snapshot

_USERS_PER_BATCH = 1 << 15


def predictions(
    snapshot: Snapshot, pairs: Any, clip: bool, interval: float | None, history: Any = None, rating: bool = False
) -> Columns:
    data, rater = snapshot.dataset, rater_of(snapshot) if rating else None
    if history is not None and interval is not None:
        raise SettingError("Intervals are for stored users. Leave out interval=, or add the history with update.")
    read = read_pairs_in_context if history is None else read_items_in_context
    user_column, item_column, context = read(pairs, data.context_columns)
    users = RequestedIds.among(data.users, *user_column) if user_column else None
    items = RequestedIds.among(data.items, *item_column)
    item_indices = items.indices[items.codes]
    user_indices = users.indices[users.codes] if users else np.full_like(item_indices, -1)
    added = None if history is None else known_part(data, history)

    def scored(model: Snapshot, clip: bool) -> tuple[Floats, Flags]:
        if added is None:
            return score_pairs(model, user_indices, item_indices, clip, context)
        return _scores_with_history(model, user_indices, item_indices, added, clip, context)

    columns = ({"user": users.spelled.take(users.codes)} if users else {}) | {"item": items.spelled.take(items.codes)}
    if data.titles is not None:
        columns["title"] = np.where(item_indices < 0, "", data.titles.values[item_indices])
    scores, fallback = scored(snapshot, clip and interval is None)
    found: dict[str, Any] = {"score": scores}
    if interval is not None:
        reach = _reach(snapshot, user_indices, item_indices, fallback, interval)
        found |= {"low": scores - reach, "high": scores + reach}
        found = {name: ends.clip(data.scale.low, data.scale.high) if clip else ends for name, ends in found.items()}
    found |= {"fallback": fallback}
    return {**columns, **(with_rating(found, scored(rater, True)[0]) if rater else found)}


def with_rating(scores: Columns, ratings: Floats) -> Columns:
    """The ratings stand right after the score."""
    return {"score": scores["score"], "rating": ratings, **scores}


def rater_of(snapshot: Snapshot) -> Snapshot:
    """What predicts a model's ratings: itself, or its rating member."""
    if (rater := snapshot.rater) is None:
        raise SettingError(
            f"This {type(snapshot.model).__name__} ranks, and predicts no ratings. Train Hybrid on ratings for both, "
            "or a rating model such as MF."
        )
    return rater


def listed_ratings(snapshot: Snapshot, query: Query, which: Ints, items: Ints) -> Floats:
    """The predicted rating of each listed item, for its person `which` of the query."""
    return score_for_query(rater_of(snapshot), replace(query, memo={}), which.astype(np.int32), items, True)[0]


def _scores_with_history(
    snapshot: Snapshot, users: Ints, items: Ints, added: CSR, clip: bool, context: Attributes
) -> tuple[Floats, Flags]:
    """`added` follows each user's own history. With context, each pair is a query of its own."""
    _, firsts, which = np.unique(np.arange(len(users)) if context else users, return_index=True, return_inverse=True)
    by_person = CSR.group(which.astype(np.int32), None, None, (len(firsts), len(users)))
    scores, fallback = np.empty(len(users), np.float32), np.empty(len(users), np.bool_)
    for span in spans(len(firsts), max(1, _USERS_PER_BATCH // added.size)):
        batch, people = by_person.part(span), firsts[span]
        own = {name: one.take(people).compacted() for name, one in context.items()}
        query = Query(snapshot.dataset, users[people], added.take(np.zeros_like(people)), context=own or None)
        places = batch.indices
        scores[places], fallback[places] = score_for_query(snapshot, query, batch.row_indices(), items[places], clip)
    return scores, fallback


def _reach(snapshot: Snapshot, users: Ints, items: Ints, fallback: Flags, interval: float) -> Floats:
    """Half the width of each pair's interval. A fallback is as unsure as the ratings are spread."""
    if isinstance(interval, bool) or not isinstance(interval, Real) or not 0 < float(interval) < 1:
        raise SettingError(f"interval must be a share between 0 and 1, such as 0.9, not {interval!r}.")
    known = snapshot.scorer.variances(users[~fallback], items[~fallback])
    if known is None:
        raise SettingError("Intervals come from BayesianMF, and from FM by Gibbs sampling with goal='rating'.")
    variances = np.full(len(users), snapshot.dataset.spread**2 if fallback.any() else 0, np.float32)
    variances[~fallback] = known
    return np.float32(NormalDist().inv_cdf(0.5 + interval / 2)) * np.sqrt(variances)


def score_pairs(
    snapshot: Snapshot, users: Ints, items: Ints, clip: bool, context: Attributes | None = None
) -> tuple[Floats, Flags]:
    """Each pair's score, and whether that is a fallback. An unknown user or item is -1."""
    fallback, scorer = ~snapshot.informative[users] | (items < 0), snapshot.scorer
    scores = np.empty(len(users), np.float32)
    scores[fallback] = snapshot.for_strangers.score_pairs(users[fallback], items[fallback])
    known = np.flatnonzero(~fallback)
    users, items = users[known], items[known]
    if context:
        found = _scores_in_context(snapshot, users, items, {name: one.take(known) for name, one in context.items()})
    else:
        found = _known_scores(scorer, users, items, snapshot.n_users)
    scores[known] = scorer.outcomes(found, users, items) if clip else found
    return _on_scale(snapshot, scores) if clip else scores, fallback


def score_for_query(snapshot: Snapshot, query: Query, which: Ints, items: Ints, clip: bool) -> tuple[Floats, Flags]:
    """`score_pairs` for people who bring a history. Each pair's person is `which` of the query, and those rise."""
    users, scorer = query.users[which], snapshot.scorer
    scores, fallback = snapshot.for_strangers.score_pairs(users, items), ~snapshot.knows(query)[which] | (items < 0)
    if len(known := np.flatnonzero(~fallback)):
        found = scorer.score_pairs(scorer.encode(query), which[known], items[known])
        scores[known] = scorer.outcomes(found, users[known], items[known]) if clip else found
    return _on_scale(snapshot, scores) if clip else scores, fallback


def _on_scale(snapshot: Snapshot, scores: Floats) -> Floats:
    return scores.clip(snapshot.scale.low, snapshot.scale.high, out=scores) if snapshot.goal == "rating" else scores


def _scores_in_context(snapshot: Snapshot, users: Ints, items: Ints, context: Attributes) -> Floats:
    scores, scorer = np.empty(len(users), np.float32), snapshot.scorer
    for span in spans(len(users), _USERS_PER_BATCH):
        query = Query(
            snapshot.dataset, users[span], context={name: one.take(span).compacted() for name, one in context.items()}
        )
        scores[span] = scorer.score_pairs(scorer.encode(query), np.arange(len(query), dtype=np.int32), items[span])
    return scores


def _known_scores(scorer: Scorer[Any], users: Ints, items: Ints, n_users: int) -> Floats:
    """Pairs are grouped by user, so that each user's query is made once."""
    distinct = np.unique(users) if len(users) * 16 < n_users else np.flatnonzero(np.bincount(users))
    rank_of = np.empty(n_users, np.int32)
    rank_of[distinct] = np.arange(len(distinct))
    by_user = CSR.group(rank_of[users], None, None, (len(distinct), len(users)))
    scores = np.empty(len(users), np.float32)
    for span in spans(len(distinct), _USERS_PER_BATCH):
        batch, queries = by_user.part(span), scorer.stored(distinct[span].astype(np.int32))
        scores[batch.indices] = scorer.score_pairs(queries, batch.row_indices(), items[batch.indices])
    return scores
