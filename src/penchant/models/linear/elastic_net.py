"""Each column of a sparse matrix regressed on the others, by coordinate descent on the Gram matrix G.

    minimise  ½ |x − Xw|² + ½ l2 |w|² + l1 |w|₁

Descent runs on a small working set, whose part of G fits in the cache. The set then takes in the
coordinates that would gain most, until none would gain or it is full. Where G is sparse and weights
are positive, it also stops once it has as many weights as are kept.
"""

import numpy as np

from penchant.linalg.gram import Gram
from penchant.linalg.topk import TopK, blank_lists, clear, offer, unload
from penchant.runtime.jit import (
    Floats,
    Ints,
    Longs,
    Matrix,
    OutBytes,
    OutFloats,
    OutIntMatrix,
    OutInts,
    OutLongMatrix,
    OutMatrix,
    Single,
    helper,
    kernel,
)  # fmt: skip
from penchant.runtime.limits import require_memory
from penchant.runtime.pool import run, spans, thread_count
from penchant.runtime.simd import LANES, fma, load, padded_zeros, splat, store

_WEIGHTS, _GRADIENT, _CURVATURE = range(3)
_FIRST_SET = 128
_MARKS = 1 << 14
_SEARCH_COST = 12  # entries of a row that can be walked in the time of one search
_MOST_ROUNDS, _MOST_SWEEPS = 50, 2000


def regressions(gram: Gram, targets: slice, l1: float, l2: float, signed: bool, most: int, tolerance: float) -> TopK:
    """The `most` weights of largest size for each target column, whose own weight is zero."""
    (dense, sparse, diagonal), size = gram, len(gram.diagonal)
    room = min(size, max(2 * most, _FIRST_SET))
    require_memory(4 * room**2 * thread_count(), f"A working set of {room:,} items", "Lower max_weights.")
    best = blank_lists(targets.stop - targets.start, min(most, size))

    def work(span: slice) -> None:
        _solve(
            targets.start + span.start, dense, sparse.indptr, sparse.indices, sparse.data, diagonal,
            l1, l2, signed, tolerance, padded_zeros(1, size), np.full(size, -1, np.int32), padded_zeros(3, room),
            padded_zeros(room, room), np.empty((4, room), np.int32), np.empty((2, room), np.float32),
            np.empty((1, room), np.int64), np.zeros(_MARKS, np.uint8), best.indices[span], best.scores[span],
        )  # fmt: skip

    run(work, spans(len(best.indices), max(32, size // 1000)))  # A task's scratch is as wide as the matrix.
    return best


@helper
def _excess(gradient: np.float32, l1: float, signed: bool) -> np.float32:
    """The soft threshold: how far the gradient passes l1."""
    above = max(gradient - l1, np.float32(0))
    return above + min(gradient + l1, np.float32(0)) if signed else above


@helper
def _descend(
    count: int, small: OutMatrix, state: OutMatrix, l1: float, l2: float, signed: bool, tolerance: float
) -> np.float32:
    """Converge on the working set, and return the largest weight's size."""
    largest = np.float32(0)
    for _ in range(_MOST_SWEEPS):
        largest = moved = np.float32(0)
        for at in range(count):
            old, curvature = state[_WEIGHTS, at], state[_CURVATURE, at]
            new = _excess(fma(old, curvature - l2, state[_GRADIENT, at]), l1, signed) / curvature
            if new != old:
                state[_WEIGHTS, at] = new
                for f in range(0, count, LANES):
                    store(state, _GRADIENT, f, fma(splat(old - new), load(small, at, f), load(state, _GRADIENT, f)))
            largest, moved = max(largest, abs(new)), max(moved, abs(new - old))
        if moved <= tolerance * largest:
            break
    return largest


@helper
def _look_up(
    first: int, stop: int, columns: Ints, values: Floats, wanted: Ints, places: OutInts, found: OutFloats
) -> None:
    """A row's values in the `wanted` columns, by binary searches side by side, so that none waits for memory."""
    row, left = columns[first:stop], stop - first
    for at in range(len(wanted)):
        places[at] = 0
    while left > 1:
        half = left >> 1
        for at in range(len(wanted)):
            places[at] += half * (row[np.uint32(places[at] + half)] <= wanted[at])
        left -= half
    for at in range(len(wanted)):
        found[at] = values[first + places[at]] if row[np.uint32(places[at])] == wanted[at] else 0


@helper
def _full_gradient(
    target: int, count: int, members: OutInts, state: OutMatrix, dense: Matrix,
    indptr: Longs, columns: Ints, values: Floats, signed: bool, places: OutInts, found: OutFloats, gradient: OutMatrix,
) -> None:  # fmt: skip
    """G's row for `target`, less G w. Unless `signed`, it is right only where that row has entries."""
    if len(dense):
        for f in range(0, dense.shape[1], LANES):
            store(gradient, 0, f, load(dense, target, f))
        for a in range(0, count, 2):
            b = min(a + 1, count - 1)
            weight_a, weight_b = splat(-state[_WEIGHTS, a]), splat(-state[_WEIGHTS, b] if b > a else 0)
            for f in range(0, dense.shape[1], LANES):
                partial = fma(weight_a, load(dense, members[a], f), load(gradient, 0, f))
                store(gradient, 0, f, fma(weight_b, load(dense, members[b], f), partial))
        return
    for f in range(0, gradient.shape[1] if signed else 0, LANES):
        store(gradient, 0, f, splat(0))
    for link in range(indptr[target], indptr[target + 1]):
        gradient[0, columns[link]] = values[link]
    candidates = columns[indptr[target] : indptr[target + 1]]
    for at in range(count):
        first, stop = indptr[members[at]], indptr[members[at] + 1]
        if signed or stop - first < _SEARCH_COST * len(candidates):
            for entry in range(np.uint64(first), np.uint64(stop)):
                gradient[0, np.uint32(columns[entry])] -= state[_WEIGHTS, at] * values[entry]
            continue
        for done in range(0, len(candidates), len(places)):
            some = candidates[done : done + len(places)]
            _look_up(first, stop, columns, values, some, places, found)
            for place in range(len(some)):
                gradient[0, some[place]] -= state[_WEIGHTS, at] * found[place]


@helper
def _gather(
    count: int, members: OutInts, slots: OutInts, dense: Matrix, indptr: Longs, columns: Ints, values: Floats,
    marks: OutBytes, lists: OutIntMatrix, found: OutFloats, small: OutMatrix,
) -> None:  # fmt: skip
    """The working set's part of G. `marks` rules most columns out, and unlike `slots` it stays in the cache."""
    for at in range(count):
        for f in range(0, count, LANES):
            store(small, at, f, splat(0))
        if len(dense):
            row, source = small[at], dense[members[at]]
            for other in range(np.uint64(count)):
                row[other] = source[np.uint32(members[other])]
    if len(dense):
        return
    # G is symmetric, so each cell is taken from the shorter of its two rows.
    places, lengths, by_length = lists[1], lists[2], lists[3]
    for at in range(count):
        lengths[at] = indptr[members[at] + 1] - indptr[members[at]]
    for at in range(count):
        rank = 0
        for other in range(np.uint64(count)):
            rank += (lengths[other] > lengths[at]) | ((lengths[other] == lengths[at]) & (np.int64(other) < at))
        by_length[rank] = members[at]
    for rank in range(count):
        member, wanted = by_length[rank], by_length[: rank + 1]
        at, first, stop = slots[member], indptr[member], indptr[member + 1]
        marks[member & _MARKS - 1] = 1
        if stop - first > _SEARCH_COST * len(wanted):
            _look_up(first, stop, columns, values, wanted, places, found)
            for place in range(len(wanted)):
                small[at, slots[wanted[place]]] = small[slots[wanted[place]], at] = found[place]
        else:
            for entry in range(np.uint64(first), np.uint64(stop)):
                column = np.uint32(columns[entry])
                if marks[column & np.uint32(_MARKS - 1)] and slots[column] >= 0:
                    small[at, np.uint32(slots[column])] = small[np.uint32(slots[column]), at] = values[entry]
    for member in members[:count]:
        marks[member & _MARKS - 1] = 0


@kernel
def _solve(
    first_target: int, dense: Matrix, indptr: Longs, columns: Ints, values: Floats, diagonal: Floats,
    l1: Single, l2: Single, signed: bool, tolerance: Single, gradient: OutMatrix, slots: OutInts, state: OutMatrix,
    small: OutMatrix, lists: OutIntMatrix, gains: OutMatrix, heaps: OutLongMatrix,
    marks: OutBytes, indices: OutIntMatrix, weights: OutMatrix,
) -> None:  # fmt: skip
    members, room = lists[0], lists.shape[1]
    for row in range(len(indices)):
        target, count, largest = first_target + row, 0, np.float32(0)
        for _ in range(_MOST_ROUNDS):
            heap = heaps[:, : min(room - count, max(count, _FIRST_SET))]
            # On a sparse G another round costs as much as the first, and once the list is full it changes little.
            if heap.shape[1] <= room // 16 or (count >= indices.shape[1] and not (signed or len(dense))):
                break
            _full_gradient(
                target, count, members, state, dense, indptr, columns, values, signed, lists[1], gains[0], gradient
            )
            clear(heap, 0)
            anywhere = signed or len(dense) > 0
            for place in range(len(diagonal) if anywhere else indptr[target + 1] - indptr[target]):
                other = place if anywhere else columns[indptr[target] + place]
                excess, curvature = _excess(gradient[0, other], l1, signed), diagonal[other] + l2
                if abs(excess) > tolerance * largest * curvature and slots[other] < 0 and other != target:
                    offer(heap, 0, excess * excess / curvature, other)
            unload(heap, 0, lists, gains, 1)
            if lists[1, 0] < 0:
                break
            for other in lists[1, : heap.shape[1]]:
                if other >= 0:
                    members[count], slots[other], state[_WEIGHTS, count] = other, count, 0
                    count += 1
            for at in range(count):
                state[_GRADIENT, at], state[_CURVATURE, at] = gradient[0, members[at]], diagonal[members[at]] + l2
            _gather(count, members, slots, dense, indptr, columns, values, marks, lists, gains[0], small)
            largest = _descend(count, small, state, l1, l2, signed, tolerance)
            kept = 0
            for at in range(count):
                slots[members[at]] = -1
                if state[_WEIGHTS, at]:
                    members[kept], state[_WEIGHTS, kept] = members[at], state[_WEIGHTS, at]
                    slots[members[kept]] = kept
                    kept += 1
            count = kept
        heap = heaps[:, : indices.shape[1]]
        clear(heap, 0)
        for at in range(count):
            offer(heap, 0, abs(state[_WEIGHTS, at]), members[at])
        unload(heap, 0, indices, weights, row)
        for place in range(min(count, indices.shape[1])):
            weights[row, place] = state[_WEIGHTS, slots[indices[row, place]]]
        for member in members[:count]:
            slots[member] = -1
