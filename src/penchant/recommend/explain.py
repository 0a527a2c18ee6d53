"""Which of a person's items lead to a score, and by how much."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from penchant.data.frames import Columns
from penchant.runtime.jit import Doubles, Ints, Longs
from penchant.runtime.pool import spans
from penchant.scoring.query import Query
from penchant.scoring.scorer import Scorer
from penchant.store.snapshot import Snapshot

_ENTRIES_PER_BATCH = 1 << 20
_ROUNDING = 1e-4
_LEADING = 2
_MOST_LEFT_OUT = 500  # Each costs a pass over the whole history.


class _Parts(NamedTuple):
    entries: Longs
    """Of the person's history, largest share first."""
    shares: Doubles
    score: np.float32
    exact: bool
    fallback: bool


def _parts(snapshot: Snapshot, query: Query, item: int) -> _Parts:
    items, scorer = np.array([item], np.int32), snapshot.scorer
    if not snapshot.knows(query)[0] or item < 0:
        score = snapshot.for_strangers.score_pairs(query.users, items)[0]
        return _Parts(np.arange(0), np.empty(0), score, True, True)
    if "encoded" not in query.memo:  # Reasons for a whole list ask about one person many times.
        query.memo["encoded"] = scorer.encode(query)
    score = scorer.score_pairs(query.memo["encoded"], np.zeros(1, np.int32), items)[0]
    entries, terms = np.arange(query.histories.size), scorer.contributions(query, item)
    if terms is None and len(entries) > _MOST_LEFT_OUT:
        entries = _most_related(snapshot, query.histories.indices, items)
    shares = _left_out(scorer, query, item, entries) if terms is None else terms
    order = np.argsort(-shares, kind="stable")
    return _Parts(entries[order], shares[order], score, terms is not None, False)


def leading_items(snapshot: Snapshot, query: Query, item: object) -> Ints:
    """The few items of one person's history that do most for a score, if any help at all."""
    parts = _parts(snapshot, query, snapshot.dataset.items.find(item))
    return query.histories.indices[parts.entries[parts.shares > 0][:_LEADING]]


def explanation(snapshot: Snapshot, query: Query, item: object) -> Columns:
    data = snapshot.dataset
    entries, shares, score, exact, fallback = _parts(snapshot, query, data.items.find(item))
    columns = {
        **data.item_columns(query.histories.indices[entries]),
        "value": query.histories.data[entries],
        "contribution": shares,
    }
    base = score - shares.sum()
    if not len(shares) or (exact and abs(base) > _ROUNDING * abs(shares).sum()):
        columns = {name: _with_blank(cells) for name, cells in columns.items()}
        columns["contribution"][-1] = base
    rows = len(columns["contribution"])
    return {
        "source": np.where(np.arange(rows) < len(shares), "history", "base"),
        **columns,
        "method": np.full(rows, "exact" if exact else "leave-one-out"),
        "score": np.full(rows, score),
        "fallback": np.full(rows, fallback),
    }


def _with_blank(cells: Any) -> Any:
    if cells.dtype.kind == "f":
        return np.append(cells, cells.dtype.type("nan"))
    return pd.array(cells).take([*range(len(cells)), -1], allow_fill=True)


def _most_related(snapshot: Snapshot, history: Ints, item: Ints) -> Longs:
    cosine = snapshot.cosine("item")[0]
    likeness = cosine.score_pairs(cosine.stored(item), np.zeros_like(history), history)
    return np.sort(np.argsort(-abs(likeness), kind="stable")[:_MOST_LEFT_OUT])


def _left_out(scorer: Scorer[Any], query: Query, item: int, entries: Longs) -> Doubles:
    """How far the score falls when the history is taken afresh without each of its `entries` in turn."""
    history, length, entries = query.histories, query.histories.size, np.append(entries, -1)
    scores = np.empty(len(entries))  # The last one leaves nothing out.
    for span in spans(len(entries), max(1, _ENTRIES_PER_BATCH // max(length, 1))):
        omitted = entries[span]
        copies = history.take(np.zeros_like(omitted)).where((np.arange(length) != omitted[:, None]).ravel())
        queries = scorer.fold_in(query.take(np.zeros(len(omitted), np.int32)).with_histories(copies))
        which = np.arange(len(omitted), dtype=np.int32)
        scores[span] = scorer.score_pairs(queries, which, np.full_like(which, item))
    return scores[-1] - scores[:-1]
