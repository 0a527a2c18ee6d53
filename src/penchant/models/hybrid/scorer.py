"""From candidates and their signals to lists and reasons."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from penchant.data.dataset import Dataset
from penchant.data.ids import Side
from penchant.linalg.csr import CSR, indptr_of
from penchant.linalg.topk import TopK, top_k_of_rows
from penchant.models.hybrid.curves import Curves
from penchant.models.hybrid.repeats import HAD_BEFORE
from penchant.models.hybrid.signals import Pairs, Signals
from penchant.runtime.jit import Flags, Floats, Ints, Matrix
from penchant.runtime.pool import run, spans, spans_by_cost
from penchant.scoring.query import Query
from penchant.scoring.scorer import Reasons, Scorer

QUERIES_PER_TASK = 128
_PAIRS_PER_QUERY = 256  # what a query costs before any pair is scored


def candidates(sources: Sequence[Signals], query: Query, n: int, exclude: CSR, allowed: Flags | None) -> Pairs:
    """What the sources propose among the items that are new to each person, and those of their own that are open."""
    own = closed = query.histories
    shut = own.find(exclude.row_indices(), exclude.indices)
    if np.count_nonzero(shut < 0):
        closed = own.union(exclude)
    found = np.hstack([one for source in sources if (one := source.proposals(query, n, closed, allowed)) is not None])
    filled = found >= 0
    items = found[filled]
    rows = CSR(indptr_of(filled.sum(axis=1)), items, np.zeros(len(items), np.float32), own.width)
    is_open = np.ones(own.size, np.bool_) if allowed is None else allowed[own.indices]
    is_open[shut[shut >= 0]] = False
    return Pairs.of(query, rows.union(own.where(is_open)) if is_open.any() else rows.merged_in_place(add=False))


def signal_values(sources: Sequence[Signals], query: Query, pairs: Pairs) -> Matrix:
    """A row for each signal and a column for each pair."""
    return np.concatenate([source.values(query, pairs) for source in sources], dtype=np.float32)


def part_of(query: Query, span: slice) -> Query:
    return (
        query if span.stop - span.start == len(query) else query.take(np.arange(span.start, span.stop, dtype=np.int32))
    )


class HybridScorer(Scorer[Query]):
    """One set of curves scores the items that are new to a person, and another their own."""

    def __init__(
        self,
        data: Dataset,
        sources: Sequence[Signals],
        new: Curves,
        own: Curves,
        taste: Scorer[Any],
        trend: Floats | None,
    ) -> None:
        self._data, self._sources, self._new, self._own, self._taste = data, sources, new, own, taste
        self.width, self.trend = data.n_items, trend

    def encode(self, query: Query) -> Query:
        return query

    def stored(self, indices: Ints) -> Query:
        return Query(self._data, indices)

    def fold_in(self, query: Query) -> Query:
        return query

    def part(self, queries: Query, span: slice) -> Query:
        return part_of(queries, span)

    def _scores(self, query: Query, pairs: Pairs) -> Floats:
        values, own = signal_values(self._sources, query, pairs), pairs.own >= 0
        scores = self._new.total(values)
        return np.where(own, self._own.total(values), scores) if own.any() else scores

    def top_k(self, queries: Query, n: int, exclude: CSR, allowed: Flags | None) -> TopK:
        def work(span: slice) -> TopK:
            query = part_of(queries, span)
            pairs = candidates(self._sources, query, n, exclude.part(span), allowed)
            return top_k_of_rows(pairs.rows.with_values(self._scores(query, pairs)), n)

        parts = run(work, spans(len(queries), max(1, QUERIES_PER_TASK * 64 // max(n, 64))))
        return parts[0] if len(parts) == 1 else TopK(*map(np.concatenate, zip(*parts, strict=True)))

    def score_pairs(self, queries: Query, which: Ints, items: Ints) -> Floats:
        scores, firsts = np.empty(len(items), np.float32), np.flatnonzero(np.diff(which, prepend=-1))
        asked = CSR(np.append(firsts, len(items)), items, scores, self.width)
        cost = asked.indptr + _PAIRS_PER_QUERY * np.arange(len(asked) + 1)

        def work(span: slice) -> None:
            query, rows = queries if len(queries) == 1 else queries.take(which[firsts[span]]), asked.part(span)
            rows.data[:] = self._scores(query, Pairs.of(query, rows))

        run(work, spans_by_cost(cost, 1 + int(cost[-1]) // (2 * _PAIRS_PER_QUERY * QUERIES_PER_TASK)))
        return scores

    def reasons(self, query: Query, item: int) -> list[Reasons]:
        pair = Pairs.of(query, CSR.single(np.array([item], np.int32), np.zeros(1, np.float32), self.width))
        terms = (self._own if pair.own[0] >= 0 else self._new).each(signal_values(self._sources, query, pair)[:, 0])
        parts = np.split(terms, np.cumsum([len(source.priors) for source in self._sources])[:-1])
        found, itself = [], query.histories.indices == item
        for source, own in zip(self._sources, parts, strict=True):
            for one in source.reasons(query, item, own):
                if np.ndim(one.terms):  # That an item is like itself only says that the person has had it.
                    found += [one._replace(terms=one.terms * ~itself), Reasons(*HAD_BEFORE, one.terms * itself)]
                else:
                    found.append(one)
        return found

    def vectors(self, side: Side) -> Matrix | None:
        return self._taste.vectors(side)
