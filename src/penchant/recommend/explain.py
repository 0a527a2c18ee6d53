"""Which of a person's items lead to a score, and by how much."""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from penchant.data.frames import Columns
from penchant.runtime.jit import Doubles, Flags, Ints, Longs
from penchant.runtime.pool import spans
from penchant.scoring.query import Query
from penchant.scoring.scorer import Reasons, Scorer
from penchant.store.snapshot import Snapshot

_ENTRIES_PER_BATCH = 1 << 20
_ROUNDING = 1e-4
_LEADING = 2
_NAMED = {"history": 2, "order": 1}  # items, after the words of a reason from each source
_SLIGHT = 0.2  # of the largest part, and so not worth a word
_NO_REASON = "it does well with everyone"
_FEWEST_LEFT_OUT, _MOST_LEFT_OUT = 10, 500  # Each costs a pass over the whole history.


class _Parts(NamedTuple):
    """The rows of an explanation, largest share first."""

    entries: Longs
    """Of the person's history, or -1 for a part that no item brings."""
    shares: Doubles
    score: np.float32
    exact: bool
    fallback: bool = False
    kinds: list[tuple[str, str]] | None = None
    """Each one's source and words, where the score is a sum of signals."""


def _parts(snapshot: Snapshot, query: Query, item: int, most_entries: float = math.inf) -> _Parts:
    items, scorer = np.array([item], np.int32), snapshot.scorer
    if not snapshot.knows(query)[0] or item < 0:
        score = snapshot.for_strangers.score_pairs(query.users, items)[0]
        return _Parts(np.arange(0), np.empty(0), score, exact=True, fallback=True)
    if "encoded" not in query.memo:  # Reasons for a whole list ask about one person many times.
        query.memo["encoded"] = scorer.encode(query)
    score = scorer.score_pairs(query.memo["encoded"], np.zeros(1, np.int32), items)[0]
    if (reasons := scorer.reasons(query, item)) is not None:
        return _by_signal(reasons, score)
    entries, terms = np.arange(query.histories.size), scorer.contributions(query, item)
    most = int(min(max(most_entries / max(len(entries), 1), _FEWEST_LEFT_OUT), _MOST_LEFT_OUT))
    if terms is None and len(entries) > most:
        entries = _most_related(snapshot, query.histories.indices, items, most)
    shares = _left_out(scorer, query, item, entries) if terms is None else terms
    order = np.argsort(-shares, kind="stable")
    return _Parts(entries[order], shares[order], score, terms is not None)


def _by_signal(reasons: list[Reasons], score: np.float32) -> _Parts:
    """The whole history is listed once, and under other sources only the items that have a part."""
    sums: dict[tuple[str, str], Any] = {}
    for source, words, terms in reasons:
        sums[source, words] = sums.get((source, words), 0) + terms
    rows = [
        (entry if np.ndim(terms) else -1, share, kind)
        for kind, terms in sums.items()
        for entry, share in enumerate(np.atleast_1d(terms).tolist())
        if share or kind[0] == "history"
    ]
    rows.sort(key=lambda row: -row[1])
    entries, shares = np.array([row[0] for row in rows], np.int64), np.array([row[1] for row in rows])
    return _Parts(entries, shares, score, exact=True, kinds=[row[2] for row in rows])


def because(snapshot: Snapshot, query: Query, item: object) -> str:
    """The main reasons for one person's score, in a few words."""
    data = snapshot.dataset
    parts = _parts(snapshot, query, data.items.find(item))

    def names(entries: Longs) -> str:
        return " + ".join(data.item_names(query.histories.indices[entries[:_LEADING]]))

    if parts.kinds is None:
        return names(parts.entries[parts.shares > 0]) or _NO_REASON
    groups = {kind: np.array([other == kind for other in parts.kinds]) for kind in dict.fromkeys(parts.kinds)}
    totals, phrases = {kind: parts.shares[rows].sum() for kind, rows in groups.items()}, []
    for source, words in sorted(totals, key=lambda kind: -totals[kind]):
        rows = groups[source, words]
        if words and totals[source, words] > _SLIGHT * max(*totals.values(), 0):
            named = parts.entries[rows & (parts.shares > _SLIGHT * parts.shares[rows].max())]
            phrases.append(f"{words} {names(named[: _NAMED.get(source, 0)])}".strip())
    return "; ".join(phrases[:_LEADING]) or _NO_REASON


def explanation(snapshot: Snapshot, query: Query, item: object, most_entries: float = math.inf) -> Columns:
    """Where items must be left out in turn, all those copies of the history hold about `most_entries` at most."""
    data, history = snapshot.dataset, query.histories
    entries, shares, score, exact, fallback, kinds = _parts(snapshot, query, data.items.find(item), most_entries)
    sources = ["history"] * len(shares) if kinds is None else [source for source, _ in kinds]
    base = score - shares.sum()
    if not len(shares) or (exact and kinds is None and abs(base) > _ROUNDING * abs(shares).sum()):
        entries, shares, sources = np.append(entries, -1), np.append(shares, base), [*sources, "base"]
    named = entries >= 0
    columns = {**data.item_columns(history.indices[entries[named]]), "value": history.data[entries[named]]}
    return {
        "source": np.array(sources),
        **({"reason": np.array([words for _, words in kinds])} if kinds else {}),
        **{name: cells if named.all() else _with_blanks(cells, named) for name, cells in columns.items()},
        "contribution": shares,
        "method": np.full(len(shares), "exact" if exact else "leave-one-out"),
        "score": np.full(len(shares), score),
        "fallback": np.full(len(shares), fallback),
    }


def _with_blanks(cells: Any, filled: Flags) -> Any:
    places = np.where(filled, filled.cumsum() - 1, -1)
    if cells.dtype.kind == "f":
        return np.append(cells, cells.dtype.type("nan"))[places]
    return pd.array(cells).take(places, allow_fill=True)


def _most_related(snapshot: Snapshot, history: Ints, item: Ints, count: int) -> Longs:
    cosine = snapshot.cosine("item")[0]
    likeness = cosine.score_pairs(cosine.stored(item), np.zeros_like(history), history)
    return np.sort(np.argsort(-abs(likeness), kind="stable")[:count])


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
