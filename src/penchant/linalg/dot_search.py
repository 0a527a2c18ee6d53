"""Exact search for the largest values of offset + bias[j] + query·table[j].

Every score is the same chain of multiply-adds, whether it is asked for alone or in a block, so a
list never depends on its batch. Rows are visited by falling norm, and a query stops once
|query·row| ≤ |query||row| shows that no later row can make its list.
"""

import threading
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from penchant.linalg.csr import CSR
from penchant.linalg.topk import TopK, blank_lists, clear, offer, unload, worst_kept
from penchant.runtime.jit import (
    Doubles,
    Flags,
    Floats,
    Ints,
    Longs,
    Matrix,
    OutFloats,
    OutIntMatrix,
    OutInts,
    OutLongMatrix,
    OutLongs,
    OutMatrix,
    helper,
    kernel,
)
from penchant.runtime.pool import run, spans
from penchant.runtime.sharing import shared
from penchant.runtime.simd import LANES, Lanes, at_least, fma, load, lowest_bit, padded_zeros, splat, store

_PANEL = 2 * LANES  # rows scored at once; with four queries that is eight accumulators
_BLOCK = 64  # queries that share a panel while it is in the first-level cache
_PAIRS_PER_TASK = 1 << 15
_MOST_CACHED, _SPARSE = 64, 6  # A filter that keeps under a sixth of the rows is worth panels of its own.


class QueryVectors(NamedTuple):
    vectors: Matrix
    offsets: Floats


class _Panels(NamedTuple):
    """The table reordered, and transposed in panels so that a lane is a row."""

    factors: Matrix
    biases: Matrix
    norm_ahead: Floats
    bias_ahead: Floats
    row_at: Ints
    place_of: Ints


class DotSearch:
    def __init__(self, table: Matrix, biases: Floats) -> None:
        self.table, self.biases, self._per_thread = table, biases, threading.local()
        self._filter_cache: dict[int, tuple[Flags, _Panels, Longs, bool]] = {}

    def score_pairs(self, queries: QueryVectors, which: Ints, rows: Ints) -> Floats:
        """The score of each query `which[k]` with table row `rows[k]`."""
        scores = np.empty(len(rows), np.float32)

        def work(span: slice) -> None:
            _score_pairs(*queries, self.table, self.biases, which[span], rows[span], scores[span])

        run(work, spans(len(rows), _PAIRS_PER_TASK))
        return scores

    def score_all(self, queries: QueryVectors) -> OutMatrix:
        """The score of every query with every row."""
        panels = self._panels
        scores = np.empty((len(queries.vectors), panels.biases.size), np.float32)
        _score_panels(*queries, panels.factors, panels.biases, scores)
        return scores.take(panels.place_of, axis=1)

    def top_k(self, queries: QueryVectors, n: int, exclude: CSR, allowed: Flags | None) -> TopK:
        """Each query's n best rows, among those `allowed` to all and not `exclude` to it."""
        if (count := len(queries.vectors)) == 1:
            indices, scores = self.top_k_for(queries, 0, n, exclude, allowed)
            return TopK(indices.copy(), scores.copy())
        panels, open_to_all = (self._panels, self._all_open) if allowed is None else self._open(allowed)
        best, block = blank_lists(count, n), min(_BLOCK, count)

        def work(span: slice) -> None:
            _search(
                queries.vectors[span], queries.offsets[span], exclude.indptr[span.start : span.stop + 1],
                exclude.indices, *panels, open_to_all, *self._scratch(block, n),
                best.indices[span], best.scores[span],
            )  # fmt: skip

        run(work, spans(count, 4 * _BLOCK))
        return best

    def top_k_for(self, queries: QueryVectors, row: int, n: int, exclude: CSR, allowed: Flags | None = None) -> TopK:
        """`top_k` for one row of `queries` and of `exclude`, valid until this thread calls again.

        The search takes a few microseconds, which allocating its arrays would double.
        """
        kept = vars(self._per_thread)
        if kept.get("n") != n:
            best = blank_lists(1, n)
            kept.update(best=best, space=(*self._scratch(1, n), *best), n=n)
        one = slice(row, row + 1)
        panels, open_to_all = (self._panels, self._all_open) if allowed is None else self._open(allowed)
        _search(
            queries.vectors[one], queries.offsets[one], exclude.indptr[row:], exclude.indices, *panels, open_to_all,
            *kept["space"],
        )  # fmt: skip
        return kept["best"]

    def _open(self, allowed: Flags) -> tuple[_Panels, Longs]:
        """Reordering the flags takes longer than a search, so it is done once for flags that cannot change."""
        if (cached := self._filter_cache.get(id(allowed))) is None:
            bits = np.empty_like(self._all_open)
            count = _open_bits(np.ascontiguousarray(allowed), self._panels.row_at, bits)
            cached = allowed, self._panels, bits, 0 < count * _SPARSE < len(allowed)
        elif cached[3]:  # They have come again, so a copy of their rows will pay.
            rows = self._panels.row_at[allowed[self._panels.row_at]]
            cached = allowed, self._panels_of(rows), self._first_open(len(rows)), False
        else:
            return cached[1], cached[2]
        if allowed.flags.owndata and not allowed.flags.writeable:
            kept = list(self._filter_cache.values())
            copied = sum(len(one[1].row_at) for one in kept if one[1] is not self._panels)
            if len(kept) >= _MOST_CACHED or copied > len(allowed):
                self._filter_cache = {}
            self._filter_cache[id(allowed)] = cached
        return cached[1], cached[2]

    def _scratch(self, block: int, n: int) -> tuple[OutLongMatrix, OutLongMatrix, OutInts, OutMatrix]:
        heaps, closed = np.empty((block, n), np.int64), np.zeros((block, len(self._all_open)), np.int64)
        return heaps, closed, np.empty(block, np.int32), np.empty((3, _BLOCK), np.float32)

    @cached_property
    def _norms(self) -> Doubles:
        return np.sqrt(np.einsum("ij,ij->i", self.table, self.table, dtype=np.float64))

    @cached_property
    def _panels(self) -> _Panels:
        # Any order is exact; this one guesses that a query is as long as a typical row.
        row_at = np.argsort(-(self._norms * self._norms.mean() + self.biases), kind="stable").astype(np.int32)
        panels = self._panels_of(row_at)
        return panels._replace(factors=shared(panels.factors))

    def _panels_of(self, row_at: Ints) -> _Panels:
        """Of these rows. Any others have the place after the last, which is never open."""
        place_of = np.full(len(self.table), len(row_at), np.int32)
        place_of[row_at] = np.arange(len(row_at))
        firsts = np.arange(0, len(row_at), _PANEL)
        factors, biases = padded_zeros(len(firsts) * self.table.shape[1], _PANEL), padded_zeros(len(firsts), _PANEL)
        _pack(self.table, self.biases, row_at, factors, biases)
        norm_ahead, bias_ahead = (
            np.maximum.accumulate(values[row_at][::-1])[::-1][firsts].astype(np.float32)
            for values in (self._norms, self.biases)
        )
        return _Panels(factors, biases, norm_ahead, bias_ahead, row_at, place_of)

    @cached_property
    def _all_open(self) -> Longs:
        return self._first_open(len(self.table))

    @staticmethod
    def _first_open(count: int) -> Longs:
        """A word for each panel, with a bit for each of its rows."""
        return (1 << (count - np.arange(0, count, _PANEL)).clip(max=_PANEL)) - 1


@kernel
def _open_bits(allowed: Flags, row_at: Ints, bits: OutLongs) -> int:
    """Returns how many are set."""
    count = 0
    for panel in range(len(bits)):
        word = 0
        for place in range(min((panel + 1) * _PANEL, len(row_at)) - 1, panel * _PANEL - 1, -1):
            is_open = int(allowed[np.uint32(row_at[np.uint64(place)])])
            word, count = word << 1 | is_open, count + is_open
        bits[panel] = word
    return count


@kernel
def _pack(table: Matrix, biases: Floats, row_at: Ints, factors: OutMatrix, panel_biases: OutMatrix) -> None:
    width = table.shape[1]
    for place in range(len(row_at)):
        panel, lane = place // _PANEL, place % _PANEL
        panel_biases[panel, lane] = biases[row_at[place]]
        for f in range(width):
            factors[panel * width + f, lane] = table[row_at[place], f]


@kernel
def _score_pairs(
    vectors: Matrix,
    offsets: Floats,
    table: Matrix,
    biases: Floats,
    which: Ints,
    rows: Ints,
    scores: OutFloats,
) -> None:
    last = len(rows) - 1
    for a in range(0, len(rows), 4):  # Four chains at once hide the latency of each.
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        score_a, score_b = offsets[which[a]] + biases[rows[a]], offsets[which[b]] + biases[rows[b]]
        score_c, score_d = offsets[which[c]] + biases[rows[c]], offsets[which[d]] + biases[rows[d]]
        for f in range(table.shape[1]):
            score_a = fma(vectors[which[a], f], table[rows[a], f], score_a)
            score_b = fma(vectors[which[b], f], table[rows[b], f], score_b)
            score_c = fma(vectors[which[c], f], table[rows[c], f], score_c)
            score_d = fma(vectors[which[d], f], table[rows[d], f], score_d)
        scores[a], scores[b], scores[c], scores[d] = score_a, score_b, score_c, score_d


@helper
def _tile(
    vectors: Matrix, offsets: Floats, a: int, b: int, c: int, d: int, factors: Matrix, biases: Matrix, panel: int
) -> Any:
    """For each of four queries, its scores with the lower and with the upper half of a panel."""
    width, low, high = vectors.shape[1], load(biases, panel, 0), load(biases, panel, LANES)
    low_a, high_a = splat(offsets[a]) + low, splat(offsets[a]) + high
    low_b, high_b = splat(offsets[b]) + low, splat(offsets[b]) + high
    low_c, high_c = splat(offsets[c]) + low, splat(offsets[c]) + high
    low_d, high_d = splat(offsets[d]) + low, splat(offsets[d]) + high
    for f in range(width):
        low, high = load(factors, panel * width + f, 0), load(factors, panel * width + f, LANES)
        x_a, x_b, x_c, x_d = splat(vectors[a, f]), splat(vectors[b, f]), splat(vectors[c, f]), splat(vectors[d, f])
        low_a, high_a = fma(x_a, low, low_a), fma(x_a, high, high_a)
        low_b, high_b = fma(x_b, low, low_b), fma(x_b, high, high_b)
        low_c, high_c = fma(x_c, low, low_c), fma(x_c, high, high_c)
        low_d, high_d = fma(x_d, low, low_d), fma(x_d, high, high_d)
    return (low_a, high_a), (low_b, high_b), (low_c, high_c), (low_d, high_d)


@kernel
def _score_panels(vectors: Matrix, offsets: Floats, factors: Matrix, biases: Matrix, scores: OutMatrix) -> None:
    last = len(vectors) - 1
    for panel in range(len(biases)):
        for a in range(0, len(vectors), 4):
            b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
            tile = _tile(vectors, offsets, a, b, c, d, factors, biases, panel)
            for member in range(d - a + 1):
                low, high = tile[member]
                store(scores, a + member, panel * _PANEL, low)
                store(scores, a + member, panel * _PANEL + LANES, high)


_LIMITS, _NORMS, _SCORES = range(3)


@helper
def _keep(
    low: Lanes, high: Lanes, open_bits: int, slot: int, first_place: int,
    row_at: Ints, heaps: OutLongMatrix, scratch: OutMatrix,
) -> None:  # fmt: skip
    """Offer a query's heap those of a panel's scores that are open to it and high enough."""
    limit = splat(scratch[_LIMITS, slot])
    hits = (at_least(low, limit) | at_least(high, limit) << LANES) & open_bits
    if hits:
        store(scratch, _SCORES, 0, low)
        store(scratch, _SCORES, LANES, high)
        while hits:
            lane = lowest_bit(hits)
            hits &= hits - 1
            offer(heaps, slot, scratch[_SCORES, lane], row_at[first_place + lane])
        scratch[_LIMITS, slot] = worst_kept(heaps, slot)


@kernel
def _search(
    vectors: Matrix, offsets: Floats, exclude_indptr: Longs, exclude: Ints,
    factors: Matrix, biases: Matrix, norm_ahead: Floats, bias_ahead: Floats, row_at: Ints, place_of: Ints,
    open_to_all: Longs, heaps: OutLongMatrix, closed: OutLongMatrix, active: OutInts, scratch: OutMatrix,
    indices: OutIntMatrix, scores: OutMatrix,
) -> None:  # fmt: skip
    width = vectors.shape[1]
    rounding = (width + 4) * 2.4e-7  # Twice the most that a chain of float32 steps can be off by.
    for first in range(0, len(vectors), _BLOCK):
        block = searching = min(_BLOCK, len(vectors) - first)
        for slot in range(block):
            active[slot] = slot
            clear(heaps, slot)
            squares = 0.0
            for f in range(width):
                squares += np.float64(vectors[first + slot, f]) * vectors[first + slot, f]
            scratch[_NORMS, slot], scratch[_LIMITS, slot] = np.sqrt(squares), -np.inf
            for entry in range(exclude_indptr[first + slot], exclude_indptr[first + slot + 1]):
                place = place_of[exclude[entry]]
                closed[slot, place // _PANEL] |= 1 << place % _PANEL
        for panel in range(len(biases)):
            if not open_to_all[panel]:
                continue
            kept = 0
            for slot in active[:searching]:
                reach, offset = scratch[_NORMS, slot] * norm_ahead[panel], offsets[first + slot]
                slack = rounding * (reach + abs(offset) + abs(bias_ahead[panel]))
                active[kept] = slot
                kept += slack + reach + offset + bias_ahead[panel] >= scratch[_LIMITS, slot]
            searching = kept
            if not searching:
                break
            for at in range(0, searching, 4):
                last = searching - 1
                a, b = active[at], active[min(at + 1, last)]
                c, d = active[min(at + 2, last)], active[min(at + 3, last)]
                slots = a, b, c, d
                tile = _tile(vectors, offsets, first + a, first + b, first + c, first + d, factors, biases, panel)
                for member in range(min(4, searching - at)):
                    slot, (low, high) = slots[member], tile[member]
                    open_bits = open_to_all[panel] & ~closed[slot, panel]
                    _keep(low, high, open_bits, slot, panel * _PANEL, row_at, heaps, scratch)
        for slot in range(block):
            unload(heaps, slot, indices, scores, first + slot)
            for entry in range(exclude_indptr[first + slot], exclude_indptr[first + slot + 1]):
                closed[slot, place_of[exclude[entry]] // _PANEL] = 0
