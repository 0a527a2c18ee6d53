"""Which of a person's items lead to a score, and by how much."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from penchant.data.frames import Columns
from penchant.recommend.predict import fallback_scores
from penchant.recommend.visitor import Person, identify
from penchant.runtime.jit import Doubles, Ints, Longs
from penchant.runtime.pool import spans
from penchant.scoring.scorer import Situation
from penchant.store.fitted import Fitted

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


def _parts(fitted: Fitted, person: Person, item: int) -> _Parts:
    users, items = np.array([person.user], np.int32), np.array([item], np.int32)
    if person.fallback or item < 0:
        return _Parts(np.arange(0), np.empty(0), fallback_scores(fitted.state, users, items)[0], True, True)
    score = person.scorer.score_pairs(person.query, np.zeros(1, np.int32), items)[0]
    entries, terms = np.arange(person.history.size), person.scorer.contributions(person.history, person.user, item)
    if terms is None and len(entries) > _MOST_LEFT_OUT:
        entries = _most_related(fitted, person.history.indices, items)
    shares = _left_out(person, item, entries) if terms is None else terms
    order = np.argsort(-shares, kind="stable")
    return _Parts(entries[order], shares[order], score, terms is not None, False)


def leading_items(fitted: Fitted, person: Person, item: object) -> Ints:
    """The few items of the history that do most for a score, if any help at all."""
    parts = _parts(fitted, person, fitted.state.items.find(item))
    return person.history.indices[parts.entries[parts.shares > 0][:_LEADING]]


def explanation(fitted: Fitted, user: object, item: object, history: Any, situation: Situation) -> Columns:
    state, person = fitted.state, identify(fitted, user, history, situation)
    entries, shares, score, exact, fallback = _parts(fitted, person, state.items.find(item))
    columns = {
        **state.item_columns(person.history.indices[entries]),
        "value": person.history.data[entries],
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


def _most_related(fitted: Fitted, history: Ints, item: Ints) -> Longs:
    cosine = fitted.cosine("item")[0]
    likeness = cosine.score_pairs(cosine.stored(item), np.zeros_like(history), history)
    return np.sort(np.argsort(-abs(likeness), kind="stable")[:_MOST_LEFT_OUT])


def _left_out(person: Person, item: int, entries: Longs) -> Doubles:
    """How far the score falls when the history is taken afresh without each of its `entries` in turn."""
    history, length, entries = person.history, person.history.size, np.append(entries, -1)
    scores = np.empty(len(entries))  # The last one leaves nothing out.
    for span in spans(len(entries), max(1, _ENTRIES_PER_BATCH // max(length, 1))):
        omitted = entries[span]
        copies = history.take(np.zeros_like(omitted)).where((np.arange(length) != omitted[:, None]).ravel())
        queries = person.scorer.fold_in(copies, np.full(len(omitted), person.user, np.int32))
        which = np.arange(len(omitted), dtype=np.int32)
        scores[span] = person.scorer.score_pairs(queries, which, np.full_like(which, item))
    return scores[-1] - scores[:-1]
