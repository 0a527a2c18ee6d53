"""Scores for given pairs of user and item."""

from numbers import Real
from statistics import NormalDist
from typing import Any

import numpy as np

from penchant.data.frames import Columns
from penchant.errors import SettingError
from penchant.io.read import read_pairs_in_context
from penchant.linalg.csr import CSR
from penchant.recommend.lists import RequestedIds
from penchant.runtime.jit import Flags, Floats, Ints
from penchant.runtime.pool import spans
from penchant.scoring.scorer import Scorer
from penchant.store.fitted import Fitted
from penchant.store.state import State

_USERS_PER_BATCH = 1 << 15


def predictions(fitted: Fitted, pairs: Any, clip: bool, interval: float | None) -> Columns:
    state, encoder = fitted.state, fitted.state.encoder("context")
    user_column, item_column, context = read_pairs_in_context(pairs, encoder.columns)
    users, items = RequestedIds.among(state.users, *user_column), RequestedIds.among(state.items, *item_column)
    user_indices, item_indices = users.indices[users.codes], items.indices[items.codes]
    contexts = encoder.encode(context, len(item_indices), "context") if context else None
    scores, fallback = score_pairs(fitted, user_indices, item_indices, clip and interval is None, contexts)
    columns = {"user": users.spelled.take(users.codes), "item": items.spelled.take(items.codes)}
    if state.titles is not None:
        columns["title"] = np.where(item_indices < 0, "", state.titles.values[item_indices])
    found = {"score": scores}
    if interval is not None:
        reach = _reach(fitted, user_indices, item_indices, fallback, interval)
        found |= {"low": scores - reach, "high": scores + reach}
        found = {name: ends.clip(state.scale.low, state.scale.high) if clip else ends for name, ends in found.items()}
    return columns | found | {"fallback": fallback}


def _reach(fitted: Fitted, users: Ints, items: Ints, fallback: Flags, interval: float) -> Floats:
    """Half the width of each pair's interval. A fallback is as unsure as the ratings are spread."""
    if isinstance(interval, bool) or not isinstance(interval, Real) or not 0 < float(interval) < 1:
        raise SettingError(f"interval must be a share between 0 and 1, such as 0.9, not {interval!r}.")
    known = fitted.scorer.variances(users[~fallback], items[~fallback])
    if known is None:
        raise SettingError("Intervals come from BayesianMF, and from FM by Gibbs sampling with goal='rating'.")
    variances = np.full(len(users), fitted.state.training_set().spread ** 2 if fallback.any() else 0, np.float32)
    variances[~fallback] = known
    return np.float32(NormalDist().inv_cdf(0.5 + interval / 2)) * np.sqrt(variances)


def score_pairs(
    fitted: Fitted, users: Ints, items: Ints, clip: bool, contexts: CSR | None = None
) -> tuple[Floats, Flags]:
    """Each pair's score, and whether that is a fallback. An unknown user or item is -1."""
    state = fitted.state
    fallback = ~state.informative[users] | (items < 0)
    scores = np.empty(len(users), np.float32)
    scores[fallback] = fallback_scores(state, users[fallback], items[fallback])
    known = np.flatnonzero(~fallback)
    users, items = users[known], items[known]
    if contexts is None:
        found = _known_scores(fitted.scorer, users, items, state.n_users)
    else:
        found = _scores_in_context(fitted.scorer, users, items, contexts.take(known))
    scores[known] = fitted.scorer.outcomes(found, users, items) if clip else found
    if clip and state.goal == "rating":
        scores.clip(state.scale.low, state.scale.high, out=scores)
    return scores, fallback


def _scores_in_context(scorer: Scorer[Any], users: Ints, items: Ints, contexts: CSR) -> Floats:
    scores = np.empty(len(users), np.float32)
    for span in spans(len(users), _USERS_PER_BATCH):
        queries = scorer.in_context(scorer.stored(users[span]), contexts.part(span))
        scores[span] = scorer.score_pairs(queries, np.arange(span.stop - span.start, dtype=np.int32), items[span])
    return scores


def fallback_scores(state: State, users: Ints, items: Ints) -> Floats:
    """The baseline rating, or for a ranking model the item's popularity."""

    def known_part(values: Floats, indices: Ints) -> Floats:
        return np.where(indices < 0, np.float32(0), values[indices])

    if state.goal == "ranking":
        return known_part(state.popularity, items)
    return np.float32(state.biases.mean) + known_part(state.biases.users, users) + known_part(state.biases.items, items)


def _known_scores(scorer: Scorer[Any], users: Ints, items: Ints, n_users: int) -> Floats:
    """Pairs are grouped by user, so that each user's query is made once."""
    distinct = np.unique(users) if len(users) * 16 < n_users else np.flatnonzero(np.bincount(users))
    rank_of = np.empty(n_users, np.int32)
    rank_of[distinct] = np.arange(len(distinct))
    positions, unused = np.arange(len(users), dtype=np.int32), np.empty(len(users), np.float32)
    by_user = CSR.group(rank_of[users], positions, unused, (len(distinct), len(users)))
    scores = np.empty(len(users), np.float32)
    for span in spans(len(distinct), _USERS_PER_BATCH):
        batch, queries = by_user.part(span), scorer.stored(distinct[span].astype(np.int32))
        scores[batch.indices] = scorer.score_pairs(queries, batch.row_indices(), items[batch.indices])
    return scores
