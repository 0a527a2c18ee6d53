"""What may be listed for whom, and choosing the best of it."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from penchant.data.ids import Ids
from penchant.io.id_lists import read_id_list
from penchant.linalg.csr import CSR
from penchant.linalg.topk import TopK, blank_lists, top_k_of_rows
from penchant.runtime.jit import Flags, Ints, OutMatrix
from penchant.scoring.scorer import Ranker, masked


@dataclass(frozen=True, eq=False)
class Filters:
    """The rows belong to the askers, in order. None restricts nothing."""

    allowed: Flags | None = None
    allowed_each: CSR | None = None
    excluded_each: CSR | None = None

    @classmethod
    def of(cls, allow: Any, deny: Any, askers: Ids, catalogue: Ids, pair: tuple[str, str] = ("user", "item")) -> Self:
        allowed = None if allow is None else read_id_list(allow, askers, catalogue, "allow", pair)
        denied = None if deny is None else read_id_list(deny, askers, catalogue, "deny", pair)
        for_all = allowed if isinstance(allowed, np.ndarray) else None
        if isinstance(denied, np.ndarray):
            for_all = ~denied if for_all is None else for_all & ~denied
        return cls(for_all, *(rows if isinstance(rows, CSR) else None for rows in (allowed, denied)))

    def take(self, askers: np.ndarray) -> Self:
        each = (None if rows is None else rows.take(askers) for rows in (self.allowed_each, self.excluded_each))
        return type(self)(self.allowed, *each)

    def barring(self, rows: CSR) -> Self:
        exclude = rows if self.excluded_each is None else self.excluded_each.union(rows)
        return type(self)(self.allowed, self.allowed_each, exclude)

    def top_k(self, ranker: Ranker[Any], queries: Any, count: int, n: int) -> TopK:
        if self.allowed_each is None:
            return ranker.top_k(queries, n, self._excluded(count, ranker.width), self.allowed)
        return top_k_of_rows(self._scored(self.allowed_each, ranker, queries), n)

    def scores(self, ranker: Ranker[Any], queries: Any, count: int) -> OutMatrix:
        """Every score, with −inf for what is no candidate."""
        if self.allowed_each is None:
            return masked(ranker.score_all(queries, count), self._excluded(count, ranker.width), self.allowed)
        scored = self._scored(self.allowed_each, ranker, queries)
        scores = np.full(scored.shape, -np.inf, np.float32)
        scores[scored.row_indices(), scored.indices] = scored.data
        return scores

    def _excluded(self, count: int, width: int) -> CSR:
        return CSR.empty(count, width) if self.excluded_each is None else self.excluded_each

    def _scored(self, listed: CSR, ranker: Ranker[Any], queries: Any) -> CSR:
        if self.allowed is not None:
            listed = listed.where(self.allowed[listed.indices])
        if self.excluded_each is not None:
            listed = listed.where(~self.excluded_each.holds(listed.row_indices(), listed.indices))
        return listed.with_values(ranker.score_pairs(queries, listed.row_indices(), listed.indices))


def best_or_fallback(
    ranker: Ranker[Any], fallback: Ranker[Any], indices: Ints, known: Flags, candidates: Filters, n: int
) -> TopK:
    """Lists from `ranker` for the `known` askers, and from `fallback` for the others."""
    n = min(n, ranker.width)
    best = blank_lists(len(indices), n)
    for chosen, marks in ((ranker, known), (fallback, ~known)):
        if len(group := np.flatnonzero(marks)):
            theirs = candidates if len(group) == len(indices) else candidates.take(group)
            best.indices[group], best.scores[group] = theirs.top_k(chosen, chosen.stored(indices[group]), len(group), n)
    return best
