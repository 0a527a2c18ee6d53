"""Scores for given pairs of user and item."""

from typing import Any

import numpy as np

from penchant.compute.jit import Flags, Floats, Ints
from penchant.compute.pool import spans
from penchant.compute.rows import Rows
from penchant.core.fitted import Fitted
from penchant.core.lists import Askers
from penchant.core.scorer import Scorer
from penchant.core.state import State
from penchant.data.frames import Columns
from penchant.data.reader import read_pairs

_USERS_PER_BATCH = 1 << 15


def predictions(fitted: Fitted, pairs: Any, clip: bool) -> Columns:
    state = fitted.state
    user_column, item_column = read_pairs(pairs)
    users, items = Askers.among(state.users, *user_column), Askers.among(state.items, *item_column)
    item_indices = items.indices[items.codes]
    scores, fallback = score_pairs(fitted, users.indices[users.codes], item_indices, clip)
    columns = {"user": users.spelled.take(users.codes), "item": items.spelled.take(items.codes)}
    if state.titles is not None:
        columns["title"] = np.where(item_indices < 0, "", state.titles.values[item_indices])
    return columns | {"score": scores, "fallback": fallback}


def score_pairs(fitted: Fitted, users: Ints, items: Ints, clip: bool) -> tuple[Floats, Flags]:
    """Each pair's score, and whether that is a fallback. An unknown user or item is -1."""
    state = fitted.state
    fallback = ~state.informative[users] | (items < 0)
    scores = np.empty(len(users), np.float32)
    scores[fallback] = fallback_scores(state, users[fallback], items[fallback])
    known = np.flatnonzero(~fallback)
    scores[known] = _known_scores(fitted.scorer, users[known], items[known], state.n_users)
    if clip and state.goal == "rating":
        scores.clip(state.scale.low, state.scale.high, out=scores)
    return scores, fallback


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
    by_user = Rows.group(rank_of[users], positions, unused, (len(distinct), len(users)))
    scores = np.empty(len(users), np.float32)
    for span in spans(len(distinct), _USERS_PER_BATCH):
        batch, queries = by_user.part(span), scorer.stored(distinct[span].astype(np.int32))
        scores[batch.columns] = scorer.pairs(queries, batch.owners(), items[batch.columns])
    return scores
