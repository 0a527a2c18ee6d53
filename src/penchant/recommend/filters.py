"""What may be listed for whom."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from penchant.data.ids import Ids
from penchant.errors import SettingError
from penchant.io.id_lists import read_id_list
from penchant.linalg.csr import CSR
from penchant.linalg.topk import TopK, top_k_of_rows
from penchant.runtime.jit import Flags, Floats, Ints, OutMatrix
from penchant.scoring.query import IncludeSeen, Query
from penchant.scoring.scorer import Ranker, masked


class Caps(NamedTuple):
    """How many items with one value, such as a brand, a list may hold."""

    values: CSR
    """Each item's."""
    holders: CSR
    """Each value's items."""
    limits: Ints


class Reranking(NamedTuple):
    """The rules that do more than keep items out."""

    caps: Caps | None
    boosts: Floats | None
    diversity: float
    explore: float
    seed: int


@dataclass(frozen=True, eq=False)
class Filters:
    """The rows belong to the people of a query, in order. None restricts nothing."""

    allowed: Flags | None = None
    allowed_each: CSR | None = None
    excluded_each: CSR | None = None
    reranking: Reranking | None = None

    @classmethod
    def of(
        cls,
        allow: Any,
        deny: Any,
        people: Ids,
        catalogue: Ids,
        pair: tuple[str, str] = ("user", "item"),
        must_match: bool = True,
    ) -> Self:
        allowed = None if allow is None else read_id_list(allow, people, catalogue, "allow", pair)
        denied = None if deny is None else read_id_list(deny, people, catalogue, "deny", pair, must_match)
        for_all = allowed if isinstance(allowed, np.ndarray) else None
        if isinstance(denied, np.ndarray):
            for_all = ~denied if for_all is None else for_all & ~denied
        return cls(for_all, allowed if isinstance(allowed, CSR) else None, denied if isinstance(denied, CSR) else None)

    @property
    def is_for_all(self) -> bool:
        """Whether `allowed` is all that there is to it."""
        return self.allowed_each is None and self.excluded_each is None and self.reranking is None

    def take(self, people: np.ndarray) -> Self:
        each = (None if rows is None else rows.take(people) for rows in (self.allowed_each, self.excluded_each))
        return type(self)(self.allowed, next(each), next(each), self.reranking)

    def only(self, flags: Flags) -> Self:
        allowed = flags if self.allowed is None else self.allowed & flags
        return type(self)(allowed, self.allowed_each, self.excluded_each, self.reranking)

    def excluding(self, rows: CSR) -> Self:
        exclude = rows if self.excluded_each is None else self.excluded_each.union(rows)
        return type(self)(self.allowed, self.allowed_each, exclude, self.reranking)

    def for_query(self, query: Query) -> Self:
        """Without each person's seen items, or with nothing else, as the query asks; and never the dismissed ones."""
        filters = self if (dismissed := query.dismissed) is None else self.excluding(dismissed)
        if query.include_seen != "only":
            return filters if query.include_seen else filters.excluding(query.seen)
        own, listed = query.seen, self.allowed_each
        own = own if listed is None else listed.where(own.holds(listed.row_indices(), listed.indices))
        return replace(filters, allowed_each=own)

    def admits(self, people: Ints, items: Ints) -> Flags:
        """Whether each of these items may be listed for its person."""
        admitted = np.ones(len(items), np.bool_) if self.allowed is None else self.allowed[items]
        if self.allowed_each is not None:
            admitted &= self.allowed_each.holds(people, items)
        return admitted if self.excluded_each is None else admitted & ~self.excluded_each.holds(people, items)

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
        listed = listed.where(replace(self, allowed_each=None).admits(listed.row_indices(), listed.indices))
        return listed.with_values(ranker.score_pairs(queries, listed.row_indices(), listed.indices))


NO_FILTERS = Filters()


def check_include_seen(given: Any) -> IncludeSeen:
    if isinstance(given, str) and given != "only":
        raise SettingError(f"include_seen must be True, False or 'only', not {given!r}.")
    return "only" if isinstance(given, str) else bool(given)
