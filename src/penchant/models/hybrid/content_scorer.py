"""New items in a hybrid's lists. Their curves are learned beside the others' settled scores, so the two compare."""

from functools import cached_property
from typing import Any

import numpy as np

from penchant.data.dataset import Dataset
from penchant.data.ids import Side
from penchant.linalg.csr import CSR
from penchant.linalg.topk import TopK, top_k_of_rows
from penchant.models.hybrid.backtest import Backtest
from penchant.models.hybrid.content import PRIORS, Content, guessed_vectors
from penchant.models.hybrid.curves import KNOTS, Choices, Curves, fitted
from penchant.models.hybrid.scorer import QUERIES_PER_TASK, HybridScorer, candidates, part_of
from penchant.runtime.jit import Flags, Floats, Ints, Matrix
from penchant.runtime.pool import run, spans
from penchant.scoring.query import Query
from penchant.scoring.scorer import Reasons, Scorer
from penchant.store.learned import Array, Arrays, Learned, optional

VECTORS = "content/vectors"
CONTENT_ARRAYS = optional(
    {
        VECTORS: Array("item", "content factors"),
        "content/knots": Array(len(PRIORS), KNOTS),
        "content/slopes": Array(len(PRIORS), KNOTS + 1),
    }
)
_HIDDEN_SHARE, _MOST_QUERIES, _RIVALS, _FEWEST_TARGETS = 0.2, 3000, 40, 30
_PRIOR = Curves.straight(np.array(list(PRIORS.values()), np.float32))


def _content(data: Dataset) -> CSR:
    return data.catalogue.content.part(slice(0, data.n_items))


def _signals(data: Dataset, taste: Scorer[Any], vectors: Matrix, is_new: Flags, proposed: int) -> Content:
    return Content(lambda: _content(data), taste, vectors, is_new, data.scale.usual_strength, proposed)


def content_vectors(data: Dataset, taste: Scorer[Any]) -> Arrays:
    is_new = data.item_counts == 0
    return {VECTORS: guessed_vectors(_content(data), taste, ~is_new, is_new)}


def content_curves(
    data: Dataset, held_out: Backtest | None, known: Scorer[Any], taste: Scorer[Any], proposed: int, seed: int
) -> Arrays:
    """A fifth of the items count as new in the backtest, with any that are. `known` scores the others."""
    if not data.attributes["item"]:
        return {}
    curves = _PRIOR
    if held_out is not None:
        generator = np.random.default_rng([seed, 3])
        is_new = (held_out.query.dataset.item_counts == 0) | (generator.random(data.n_items) < _HIDDEN_SHARE)
        content = _signals(data, taste, guessed_vectors(_content(data), taste, ~is_new, is_new), is_new, proposed)
        people = np.sort(generator.permutation(len(held_out.query))[:_MOST_QUERIES]).astype(np.int32)

        def work(span: slice) -> Choices:
            own = people[span]
            return _choices(held_out.query.take(own), held_out.targets.take(own), known, content, is_new)

        parts = [part for part in run(work, spans(len(people), QUERIES_PER_TASK)) if len(part.wanted)]
        if sum(np.count_nonzero(part.wanted * part.values[-1]) for part in parts) >= _FEWEST_TARGETS:
            curves = fitted(parts, _PRIOR.slopes[:, 0]).curves
    return {"content/knots": curves.knots, "content/slopes": curves.slopes}


def _choices(query: Query, targets: CSR, known: Scorer[Any], content: Content, is_new: Flags) -> Choices:
    """Each person's new candidates, and then one that stands for the best of the other items."""
    rivals = known.top_k(query, min(_RIVALS, len(is_new)), query.histories, ~is_new).rows(len(is_new))
    pairs, count = candidates([content], query, 1, query.histories, is_new), len(query)
    odds = np.bincount(rivals.row_indices(), np.exp(rivals.data.clip(-300, 300), dtype=np.float64), count)
    others = np.bincount(rivals.row_indices(), targets.holds(rivals.row_indices(), rivals.indices), count)
    which = np.concatenate([pairs.which, np.arange(count, dtype=np.int32)])
    wanted: Any = np.append(targets.holds(pairs.which, pairs.rows.indices), others)
    totals = np.bincount(which, wanted)
    order = np.argsort(which, kind="stable")
    order = order[totals[which[order]] > 0]
    values = np.hstack([content.values(query, pairs), np.zeros((len(PRIORS), count), np.float32)])
    offsets = np.append(np.zeros(pairs.rows.size), np.log(odds.clip(1e-300))).astype(np.float32)
    indptr = np.append(np.flatnonzero(np.diff(which[order], prepend=-1)), len(order))
    wanted = (wanted * totals.clip(1)[which] ** -0.5).astype(np.float32)
    return Choices(indptr, values.take(order, axis=1), wanted[order], offsets[order])


def with_new_items(
    data: Dataset, learned: Learned, known: HybridScorer, taste: Scorer[Any], proposed: int
) -> Scorer[Any]:
    if (vectors := learned.get(VECTORS)) is None:
        return known
    factors = taste.vectors("item")
    learned.ensure(not vectors.shape[1] or (factors is not None and factors.shape == vectors.shape), VECTORS)
    learned.ensure("content/knots" in learned and "content/slopes" in learned, "content/slopes")
    curves, is_new = Curves(learned["content/knots"], learned["content/slopes"]), data.item_counts == 0
    new = HybridScorer(data, [_signals(data, taste, vectors, is_new, proposed)], curves, curves, taste, known.trend)
    return _Both(known, new, is_new, vectors)


class _Both(Scorer[Query]):
    def __init__(self, known: HybridScorer, new: HybridScorer, is_new: Flags, vectors: Matrix) -> None:
        self._known, self._new, self._is_new, self._vectors = known, new, is_new, vectors
        self.width, self.trend = known.width, known.trend
        is_new.flags.writeable = False  # A search can then keep what it derives from them.

    def encode(self, query: Query) -> Query:
        return query

    def fold_in(self, query: Query) -> Query:
        return query

    def stored(self, indices: Ints) -> Query:
        return self._known.stored(indices)

    def part(self, queries: Query, span: slice) -> Query:
        return part_of(queries, span)

    def score_pairs(self, queries: Query, which: Ints, items: Ints) -> Floats:
        scores, is_new = np.empty(len(items), np.float32), self._is_new[items]
        for scorer, own in ((self._known, ~is_new), (self._new, is_new)):
            if own.any():
                scores[own] = scorer.score_pairs(queries, which[own], items[own])
        return scores

    def top_k(self, queries: Query, n: int, exclude: CSR, allowed: Flags | None) -> TopK:
        new = self._new.top_k(queries, n, exclude, self._is_new if allowed is None else allowed & self._is_new)
        known = self._known.top_k(queries, n, exclude, allowed if allowed is None else allowed & ~self._is_new)
        # A filter costs each member a second search, and few lists need one.
        if len(mixed := np.flatnonzero((self._is_new[known.indices] & (known.indices >= 0)).any(axis=1))):
            again = self._known.top_k(queries.take(mixed.astype(np.int32)), n, exclude.take(mixed), ~self._is_new)
            known.indices[mixed], known.scores[mixed] = again
        both = TopK(np.hstack([known.indices, new.indices]), np.hstack([known.scores, new.scores]))
        return top_k_of_rows(both.rows(self.width), n)

    def reasons(self, query: Query, item: int) -> list[Reasons]:
        return (self._new if self._is_new[item] else self._known).reasons(query, item)

    def vectors(self, side: Side) -> Matrix | None:
        return self._item_vectors if side == "item" else self._known.vectors(side)

    @cached_property
    def _item_vectors(self) -> Matrix | None:
        vectors = self._known.vectors("item")
        if vectors is None or not self._vectors.shape[1]:
            return vectors
        return np.where(self._is_new[:, None], self._vectors, vectors)
