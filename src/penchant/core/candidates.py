"""What may be listed for whom, and choosing the best of it."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from penchant.compute.jit import Flags, Ints, OutMatrix
from penchant.compute.rows import Rows
from penchant.compute.topk import Best, best_of_rows, blank_lists
from penchant.core.scorer import Ranker, masked
from penchant.data.id_lists import read_id_list
from penchant.data.ids import Ids


@dataclass(frozen=True, eq=False)
class Candidates:
    """The rows belong to the askers, in order. None restricts nothing."""

    allowed: Flags | None = None
    allowed_each: Rows | None = None
    barred_each: Rows | None = None

    @classmethod
    def of(cls, allow: Any, deny: Any, askers: Ids, catalogue: Ids, pair: tuple[str, str] = ("user", "item")) -> Self:
        allowed = None if allow is None else read_id_list(allow, askers, catalogue, "allow", pair)
        denied = None if deny is None else read_id_list(deny, askers, catalogue, "deny", pair)
        for_all = allowed if isinstance(allowed, np.ndarray) else None
        if isinstance(denied, np.ndarray):
            for_all = ~denied if for_all is None else for_all & ~denied
        return cls(for_all, *(rows if isinstance(rows, Rows) else None for rows in (allowed, denied)))

    def take(self, askers: np.ndarray) -> Self:
        each = (None if rows is None else rows.take(askers) for rows in (self.allowed_each, self.barred_each))
        return type(self)(self.allowed, *each)

    def barring(self, rows: Rows) -> Self:
        barred = rows if self.barred_each is None else self.barred_each.union(rows)
        return type(self)(self.allowed, self.allowed_each, barred)

    def best(self, ranker: Ranker[Any], queries: Any, count: int, n: int) -> Best:
        if self.allowed_each is None:
            return ranker.best(queries, n, self._barred(count, ranker.width), self.allowed)
        return best_of_rows(self._scored(self.allowed_each, ranker, queries), n)

    def scores(self, ranker: Ranker[Any], queries: Any, count: int) -> OutMatrix:
        """Every score, with −inf for what is no candidate."""
        if self.allowed_each is None:
            return masked(ranker.block(queries, count), self._barred(count, ranker.width), self.allowed)
        scored = self._scored(self.allowed_each, ranker, queries)
        scores = np.full(scored.shape, -np.inf, np.float32)
        scores[scored.owners(), scored.columns] = scored.values
        return scores

    def _barred(self, count: int, width: int) -> Rows:
        return Rows.empty(count, width) if self.barred_each is None else self.barred_each

    def _scored(self, listed: Rows, ranker: Ranker[Any], queries: Any) -> Rows:
        if self.allowed is not None:
            listed = listed.where(self.allowed[listed.columns])
        if self.barred_each is not None:
            listed = listed.where(~self.barred_each.holds(listed.owners(), listed.columns))
        return listed.with_values(ranker.pairs(queries, listed.owners(), listed.columns))


def best_or_fallback(
    ranker: Ranker[Any], fallback: Ranker[Any], indices: Ints, known: Flags, candidates: Candidates, n: int
) -> Best:
    """Lists from `ranker` for the `known` askers, and from `fallback` for the others."""
    n = min(n, ranker.width)
    best = blank_lists(len(indices), n)
    for chosen, marks in ((ranker, known), (fallback, ~known)):
        if len(group := np.flatnonzero(marks)):
            theirs = candidates if len(group) == len(indices) else candidates.take(group)
            best.indices[group], best.scores[group] = theirs.best(chosen, chosen.stored(indices[group]), len(group), n)
    return best
