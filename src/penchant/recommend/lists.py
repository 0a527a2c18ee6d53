"""Ranked lists for many askers at once: recommendations, and similar items or users."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from penchant.data.frames import Columns
from penchant.data.ids import Ids
from penchant.linalg.csr import CSR, indptr_of
from penchant.linalg.topk import TopK
from penchant.recommend.filters import Filters, best_or_fallback
from penchant.runtime.jit import Flags, Ints
from penchant.runtime.pool import spans
from penchant.scoring.dot import SameForAll
from penchant.store.fitted import Fitted
from penchant.store.state import Side

_PLACES_PER_BATCH = 1 << 18


@dataclass(frozen=True, eq=False)
class RequestedIds:
    """Those whom a request is about, who may repeat or be unknown."""

    distinct: Ids
    codes: Ints
    """For each asker, its index in `distinct`."""
    indices: Ints
    """For each of `distinct`, its index in the model, or -1."""
    spelled: Ids
    """`distinct` as the model spells them."""

    @classmethod
    def among(cls, known: Ids, distinct: Ids, codes: Ints) -> Self:
        indices = known.find_all(distinct)
        return cls(distinct, codes, indices, Ids(known.restate(distinct, indices)))

    @classmethod
    def of(cls, names: Any, known: Ids, what: str) -> Self:
        """Those named, or for None all that are `known`."""
        if names is None:
            everyone = np.arange(len(known), dtype=np.int32)
            return cls(known, everyone, everyone, known)
        return cls.among(known, *Ids.of(names, what))

    def batches(self, n: int) -> list[Ints]:
        """The codes, few enough at a time to bound memory. There is one batch at least."""
        return [self.codes[span] for span in spans(len(self.codes), max(1, _PLACES_PER_BATCH // n))] or [self.codes]


def best_items(fitted: Fitted, users: Ints, n: int, include_seen: bool, candidates: Filters) -> TopK:
    if not include_seen:
        candidates = candidates.barring(fitted.state.seen.take(users))
    return best_or_fallback(fitted.scorer, fitted.popular, users, fitted.state.informative[users], candidates, n)


def recommendations(
    fitted: Fitted, askers: RequestedIds, n: int, include_seen: bool, candidates: Filters
) -> Iterator[Columns]:
    state = fitted.state
    for codes in askers.batches(min(n, state.n_items)):
        users = askers.indices[codes]
        best = best_items(fitted, users, n, include_seen, candidates.take(codes))
        yield _long_form(best, "user", askers.spelled, codes, ~state.informative[users], state.item_columns)


def similarities(fitted: Fitted, side: Side, askers: RequestedIds, n: int, candidates: Filters) -> Iterator[Columns]:
    state = fitted.state
    cosine, has_direction = fitted.cosine(side)
    comparable, busiest = np.append(has_direction, False), SameForAll(state.likes_of(side))

    def member_columns(members: NDArray[np.integer]) -> Columns:
        return state.item_columns(members, "similar") if side == "item" else {"similar": state.users.take(members)}

    for codes in askers.batches(min(n, cosine.width)):
        indices = askers.indices[codes]
        own = indices[indices >= 0]
        themselves = CSR(indptr_of(indices >= 0), own, np.ones(len(own), np.float32), cosine.width)
        known = comparable[indices]
        best = best_or_fallback(cosine, busiest, indices, known, candidates.take(codes).barring(themselves), n)
        best = TopK(best.indices, np.where(known[:, None], best.scores.clip(-1, 1), np.float32(0)))
        yield _long_form(best, side, askers.spelled, codes, ~known, member_columns)


def _long_form(best: TopK, side: Side, askers: Ids, codes: Ints, fallback: Flags, member_columns: Any) -> Columns:
    filled = best.indices >= 0
    rows, places = np.nonzero(filled)
    return {
        side: askers.take(codes[rows]),
        "rank": places + 1,
        **member_columns(best.indices[filled]),
        "score": best.scores[filled],
        "fallback": fallback[rows],
    }
