"""The steps between a model's best items and a list: boosts, then diversity under the caps, then exploration.

They go by places and never by scores, so they mean the same on every model. No row depends on another.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from penchant.linalg.csr import CSR, indptr_of, ranges
from penchant.linalg.topk import TopK, top_k_of_rows
from penchant.recommend.filters import Caps, Filters, Reranking
from penchant.runtime.jit import (
    Flags,
    IntMatrix,
    Ints,
    Longs,
    Matrix,
    OutFloats,
    OutIntMatrix,
    OutInts,
    Single,
    helper,
    kernel,
)
from penchant.runtime.pool import run, spans
from penchant.runtime.random import scrambled
from penchant.runtime.simd import LANES, fma, load, splat, total

FILLED, EXPLORED = 1, 2
LAST_PLACE = 1000
"""For boosts, any later place counts as this one."""

_SPARE, _DEEP = 4, 32  # times a list's length: the candidates of a first look, and of a second
_NARROWEST_WINDOW = 50
_PLACES_AT_ONCE = 1 << 20
_NO_VECTORS = np.empty((0, LANES), np.float32)


class Pool(NamedTuple):
    """A row of items for each person. Vacant places have index -1."""

    indices: Any
    scores: Any
    marks: Any
    """FILLED, EXPLORED or 0."""

    def rows(self, people: Ints) -> Pool:
        return Pool(*(part[people] for part in self))

    def at(self, places: NDArray[np.integer]) -> Pool:
        """These places of each row; -1 gives a vacant one."""
        indices, scores, marks = (np.take_along_axis(part, places, axis=1) for part in self)
        return Pool(np.where(places < 0, np.int32(-1), indices), scores, marks * (places >= 0))

    def beside(self, other: Pool) -> Pool:
        return Pool(*map(np.hstack, zip(self, other, strict=True)))

    def listed(self, width: int) -> CSR:
        return TopK(self.indices, self.scores).rows(width)


type Source = Callable[[Ints, Filters, int], Pool]
"""Given some of the people, their filters and a length: that many of their first items, or all that there are."""


class Reranker:
    def __init__(self, rules: Reranking, best: Source, width: int, n: int, vectors: Matrix | None = None) -> None:
        """`vectors` are the items', at unit length and padded. Diversity needs them."""
        self._rules, self._best, self._width, self._n = rules, best, width, min(n, width)
        self._vectors = _NO_VECTORS if vectors is None else vectors
        self._window = max(_NARROWEST_WINDOW, (1 + _SPARE) * self._n) if rules.diversity else 0
        reach = max(self._window, self._n * (1 if rules.caps is None and rules.boosts is None else _SPARE))
        depth = reach
        if (boosts := rules.boosts) is not None:
            depth = max(reach, int(min(LAST_PLACE, reach * float(boosts.max()) / min(1, float(boosts.min())))))
        self._reach, self._depth = reach, min(depth, width)

    def lists(self, filters: Filters, keys: Longs) -> Pool:
        """Each person has a key, from which their luck follows. What was explored has no score yet."""
        everyone, parts = np.arange(len(keys), dtype=np.int32), []
        for span in spans(len(keys), max(1, _PLACES_AT_ONCE // max(self._depth, _DEEP * self._n // _SPARE))):
            people = everyone[span]
            own = filters if len(people) == len(keys) else filters.take(people)
            lists = self._ordered(people, own)
            parts.append(self._explored(lists, people, own, keys) if self._rules.explore else lists)
        return parts[0] if len(parts) == 1 else Pool(*map(np.concatenate, zip(*parts, strict=True)))

    def _ordered(self, people: Ints, filters: Filters) -> Pool:
        pool = self._best(people, filters, self._depth)
        has_more = (pool.indices[:, -1] >= 0) & (self._depth < self._width)
        if self._rules.boosts is not None:
            pool = self._boosted(pool, self._rules.boosts, people, filters)
        return self._completed(self._picked(pool, self._rules.diversity), self._best, people, filters, has_more)

    def _boosted(self, pool: Pool, boosts: NDArray[np.float32], people: Ints, filters: Filters) -> Pool:
        """Each place is divided by its item's boost."""
        last = max(LAST_PLACE, self._depth)
        if self._depth < self._width and (strong := boosts * self._reach > last).any():
            others = filters.only(strong).excluding(pool.listed(self._width))
            pool = pool.beside(self._best(people, others, min(LAST_PLACE, int(strong.sum()))))
        places, factors = np.arange(1, pool.indices.shape[1] + 1).clip(max=last), boosts[pool.indices]
        order = np.lexsort((-factors, np.where(pool.indices < 0, np.inf, places / factors)))
        return pool.at(order)

    def _picked(self, pool: Pool, diversity: float = 0) -> Pool:
        caps = self._rules.caps or Caps(CSR.empty(0, 0), CSR.empty(0, 0), np.empty(0, np.int32))
        places, items = np.empty((len(pool.indices), self._n), np.int32), np.ascontiguousarray(pool.indices)
        window = min(self._window, items.shape[1]) if diversity else 0

        def work(span: slice) -> None:
            _pick(
                items[span], caps.values.indptr, caps.values.indices, caps.limits.copy(), self._vectors, diversity,
                self._window, np.empty(window, np.float32), places[span],
            )  # fmt: skip

        run(work, spans(len(items), 256))
        return pool.at(places)

    def _completed(self, lists: Pool, source: Source, people: Ints, filters: Filters, has_more: Flags) -> Pool:
        """Short lists go on with what `source` has further down. After one deep look, full values are left out."""
        has_more = has_more.copy()
        looked = source is not self._best
        while len(short := np.flatnonzero(has_more & (lists.indices[:, -1] < 0)).astype(np.int32)):
            length = min((_SPARE if looked else _DEEP) * self._n, self._width)
            for rows, is_open in self._alike(lists, short) if looked else [(short, None)]:
                own = lists.rows(rows)
                others = filters.take(rows).excluding(own.listed(self._width))
                others = others if is_open is None else others.only(is_open)
                if others.allowed is not None and not others.allowed.any():
                    has_more[rows] = False
                    continue
                more = source(people[rows], others, length)
                has_more[rows] = (more.indices[:, -1] >= 0) & (length < self._width)
                for whole, part in zip(lists, self._picked(own.beside(more)), strict=True):
                    whole[rows] = part
            looked = True
        return lists

    def _alike(self, lists: Pool, rows: Ints) -> Iterator[tuple[Ints, Flags | None]]:
        """The rows whose lists have used up the same values, and the items that have none of those."""
        if (caps := self._rules.caps) is None:
            yield rows, None
            return
        listed = lists.rows(rows).listed(self._width)
        values = caps.values.take(listed.indices)
        used = CSR(values.indptr[listed.indptr], values.indices, np.ones(values.size, np.float32), values.width)
        used = used.merged_in_place(add=True)
        full, groups = used.where(used.data >= caps.limits[used.indices]), dict[bytes, list[int]]()
        for at, row in enumerate(rows.tolist()):
            groups.setdefault(full.row(at).indices.tobytes(), []).append(row)
        for key, group in groups.items():
            is_open = np.ones(self._width, np.bool_)
            is_open[caps.holders.take(np.frombuffer(key, np.int32)).indices] = False
            yield np.array(group, np.int32), is_open

    def _explored(self, lists: Pool, people: Ints, filters: Filters, keys: Longs) -> Pool:
        """The last items give way to some that are drawn by lot, and those then move to places drawn by lot."""
        n, places = self._n, np.arange(self._n)
        luck = _shares(keys[people, None] + np.arange(1, n + 2))
        stays = places < n - (n * self._rules.explore + luck[:, n:]).astype(int)
        kept, dropped = lists.at(np.where(stays, places, -1)), lists.at(np.where(stays, -1, places))
        everyone, others = np.ones(len(people), np.bool_), filters.excluding(lists.listed(self._width))

        def lottery(people: Ints, filters: Filters, length: int) -> Pool:
            top = top_k_of_rows(_drawn(keys[people], filters, length, self._width), length)
            return Pool(*top, np.full(top.indices.shape, EXPLORED, np.uint8))

        lists = self._picked(self._completed(kept, lottery, people, others, everyone).beside(dropped))
        lists = self._completed(lists, self._best, people, filters, everyone & (self._rules.caps is not None))
        is_drawn = lists.marks == EXPLORED
        turns = np.where(lists.indices < 0, 3, luck[:, :n] + (places == 0)).argsort(axis=1).argsort(axis=1)
        is_for_drawn, order = turns < is_drawn.sum(axis=1, keepdims=True), np.empty(is_drawn.shape, np.int64)
        order[is_for_drawn], order[~is_for_drawn] = is_drawn.nonzero()[1], (~is_drawn).nonzero()[1]
        return lists.at(order)


def _shares(counters: Longs) -> NDArray[np.float64]:
    """A random number from 0 to 1 for each."""
    return (scrambled(counters.ravel(), 0).view(np.uint64) >> 11).reshape(counters.shape) / 2.0**53


def _drawn(keys: Longs, filters: Filters, length: int, width: int) -> CSR:
    """For each person `length` or more of the items that are open to them, with the highest value for the first."""
    if (rows := filters.allowed_each) is not None:
        rows = rows.with_values(_shares(keys[rows.row_indices()] - rows.indices))
    else:
        items = np.arange(width) if filters.allowed is None else np.flatnonzero(filters.allowed)
        excluded = np.zeros(len(keys), np.int64) if filters.excluded_each is None else filters.excluded_each.lengths()
        indptr = indptr_of(lengths := np.minimum(length + excluded, len(items)))
        steps = ranges(0, lengths)
        starts, strides = (_shares(keys[:, None] - np.arange(2)) * len(items)).astype(np.int64).T
        while (repeats := np.gcd(strides, len(items) or 1) > 1).any():  # Others pass every item before one repeats.
            strides += repeats
        drawn = items[(starts.repeat(lengths) + steps * strides.repeat(lengths)) % (len(items) or 1)]
        rows = CSR(indptr, drawn.astype(np.int32), -steps.astype(np.float32), width)
    return rows.where(replace(filters, allowed_each=None).admits(rows.row_indices(), rows.indices))


@helper
def _has_room(item: int, indptr: Longs, values: Ints, room: OutInts) -> bool:
    fits = item >= 0
    if fits and len(room):
        for value in values[indptr[item] : indptr[item + 1]]:
            fits &= room[value] > 0
    return fits


@helper
def _change_room(item: int, by: int, indptr: Longs, values: Ints, room: OutInts) -> None:
    if len(room):
        for value in values[indptr[item] : indptr[item + 1]]:
            room[value] += by


@kernel
def _pick(
    pool: IntMatrix, indptr: Longs, values: Ints, room: OutInts, vectors: Matrix, diversity: Single, span: int,
    nearest: OutFloats, places: OutIntMatrix,
) -> None:  # fmt: skip
    """Maximal marginal relevance (Carbonell and Goldstein 1998) in a window, where relevance falls evenly over `span`
    places; and after it, in order. An item is passed over if one of its values has no `room` left.
    """
    window = len(nearest)
    for row in range(len(pool)):
        nearest[:] = 0
        count, later = 0, window
        while count < places.shape[1]:
            chosen, most = -1, -np.inf
            for place in range(window):
                if nearest[place] < np.inf and _has_room(pool[row, place], indptr, values, room):
                    worth = -(1 - diversity) * place / span - diversity * nearest[place]
                    chosen, most = (place, worth) if worth > most else (chosen, most)
            while chosen < 0 and later < pool.shape[1]:
                chosen, later = later if _has_room(pool[row, later], indptr, values, room) else -1, later + 1
            if chosen < 0:
                break
            item = pool[row, chosen]
            places[row, count], count = chosen, count + 1
            _change_room(item, -1, indptr, values, room)
            if chosen < window:
                nearest[chosen] = np.inf
                for place in range(window):
                    sums = splat(0)
                    for f in range(0, vectors.shape[1], LANES):
                        sums = fma(load(vectors, item, f), load(vectors, max(pool[row, place], 0), f), sums)
                    nearest[place] = max(nearest[place], total(sums))
        for place in places[row, :count]:
            _change_room(pool[row, place], 1, indptr, values, room)
        places[row, count:] = -1
