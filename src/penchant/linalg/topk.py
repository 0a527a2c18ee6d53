"""The n best of many scores, with ties going to the lower index.

A score and its index are packed into one int64 key that sorts in that order, and the best so
far are a min-heap of keys.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from penchant.linalg.csr import CSR, indptr_of
from penchant.runtime.jit import (
    Floats,
    Ints,
    Longs,
    Matrix,
    OutIntMatrix,
    OutLongMatrix,
    OutLongs,
    OutMatrix,
    helper,
    kernel,
)
from penchant.runtime.simd import LANES, at_least, load, lowest_bit, splat

_MAGNITUDE = 0x7FFFFFFF
_VACANT = (-0x7F800001 << 32) | 0x80000000  # the key of score −inf at index −1


class TopK(NamedTuple):
    """A row of indices and a row of scores for each query, best first. Vacant places have index -1."""

    indices: NDArray[np.int32]
    scores: NDArray[np.float32]

    def rows(self, width: int) -> CSR:
        """Without the vacant places, and still best first."""
        filled = self.indices >= 0
        return CSR(indptr_of(filled.sum(axis=1)), self.indices[filled], self.scores[filled], width)


def blank_lists(rows: int, n: int) -> TopK:
    return TopK(np.empty((rows, n), np.int32), np.empty((rows, n), np.float32))


def top_k_of_rows(scored: CSR, n: int) -> TopK:
    """The best entries of each sparse row."""
    best = blank_lists(len(scored), n)
    _choose_entries(scored.indptr, scored.indices, scored.data, np.empty((1, n), np.int64), *best)
    return best


def top_k_of_matrix(scores: Matrix, n: int) -> TopK:
    """The best columns of each row. A score of −inf is never chosen."""
    best = blank_lists(len(scores), n)
    _choose_columns(scores, np.empty((1, n), np.int64), *best)
    return best


@helper
def clear(heaps: OutLongMatrix, heap: int) -> None:
    for place in range(heaps.shape[1]):
        heaps[heap, place] = _VACANT


@helper
def worst_kept(heaps: OutLongMatrix, heap: int) -> np.float32:
    """The score to reach for a place in the heap."""
    return score_of(heaps[heap, 0])


@helper
def key_of(score: np.float32, index: int) -> int:
    bits = np.int64(np.float32(score + np.float32(0)).view(np.int32))  # Adding zero makes −0 equal +0.
    return int((bits ^ (bits >> 31 & _MAGNITUDE)) << 32 | _MAGNITUDE - index)


@helper
def score_of(key: int) -> np.float32:
    order = key >> 32
    return np.int32(order ^ (order >> 31 & _MAGNITUDE)).view(np.float32)


@helper
def index_of(key: int) -> int:
    return _MAGNITUDE - (key & 0xFFFFFFFF)


@helper
def offer(heaps: OutLongMatrix, heap: int, score: np.float32, index: int) -> None:
    key = key_of(score, index)
    if key > heaps[heap, 0]:
        _replace_worst(heaps, heap, key, heaps.shape[1])


@helper
def keep_largest(keys: OutLongs, count: int, n: int) -> int:
    """Move the n largest of the first `count` keys, which all differ, to the front, and return the least of those.

    It is a quickselect without branches, and beats a heap where more than a few are kept.
    """
    low, high = 0, count - 1
    while low < high:
        middle = (low + high) >> 1
        a, b, c = keys[low], keys[middle], keys[high]
        pivot = max(min(a, b), min(max(a, b), c))
        keys[low if pivot == a else middle if pivot == b else high] = c
        edge = np.uint64(low)
        for at in range(np.uint64(low), np.uint64(high)):
            key = keys[at]
            keys[at], keys[edge] = keys[edge], key
            edge += np.uint64(key > pivot)
        keys[high], keys[edge] = keys[edge], pivot
        place: Any = np.int64(edge)
        low, high = place + 1 if place < n else low, place - 1 if place >= n - 1 else high
    return keys[n - 1]


@helper
def unload(heaps: OutLongMatrix, heap: int, indices: OutIntMatrix, scores: OutMatrix, row: int) -> None:
    """Empty the heap into a row of the lists, best first."""
    for last in range(heaps.shape[1] - 1, -1, -1):
        indices[row, last] = index_of(heaps[heap, 0])
        scores[row, last] = worst_kept(heaps, heap)
        _replace_worst(heaps, heap, heaps[heap, last], last)


@helper
def push_key(keys: OutLongs, count: int, limit: int, n: int, key: int, counts: bool) -> tuple[int, int]:
    """Keys above the limit go into a buffer. Whenever that is full, all but the n largest go and the limit rises."""
    keys[np.uint64(count)] = key
    count += int(counts & (key > limit))
    return (n, keep_largest(keys, count, n)) if count == len(keys) else (count, limit)


@helper
def unload_buffer(
    keys: OutLongs, count: int, ordered: bool, heaps: OutLongMatrix, indices: OutIntMatrix, scores: OutMatrix, row: int
) -> None:
    """Fill a row of the lists with the largest in the buffer. To put them best first takes longer than to find them."""
    n = heaps.shape[1]
    if count > n:
        keep_largest(keys, count, n)
    if ordered:
        clear(heaps, 0)
        for key in keys[: min(count, n)]:
            offer(heaps, 0, score_of(key), index_of(key))
        unload(heaps, 0, indices, scores, row)
    else:
        for place in range(n):
            indices[row, place] = index_of(keys[place]) if place < count else -1
            scores[row, place] = score_of(keys[place])


@helper
def _replace_worst(heaps: OutLongMatrix, heap: int, key: Any, size: int) -> None:
    place, child = 0, 1
    while child < size:
        child += heaps[heap, min(child + 1, size - 1)] < heaps[heap, child]
        if heaps[heap, child] >= key:
            break
        heaps[heap, place] = heaps[heap, child]
        place, child = child, 2 * child + 1
    heaps[heap, place] = key


@kernel
def _choose_entries(
    indptr: Longs,
    columns: Ints,
    values: Floats,
    heaps: OutLongMatrix,
    indices: OutIntMatrix,
    scores: OutMatrix,
) -> None:
    for row in range(len(indices)):
        clear(heaps, 0)
        for entry in range(indptr[row], indptr[row + 1]):
            offer(heaps, 0, values[entry], columns[entry])
        unload(heaps, 0, indices, scores, row)


@kernel
def _choose_columns(values: Matrix, heaps: OutLongMatrix, indices: OutIntMatrix, scores: OutMatrix) -> None:
    for row in range(len(indices)):
        clear(heaps, 0)
        whole = values.shape[1] // LANES * LANES
        for first in range(0, whole, LANES):
            # Columns come in order, so a tie with the worst loses; skipping those saves sparse rows much work.
            hits = ~at_least(splat(worst_kept(heaps, 0)), load(values, row, first)) & (1 << LANES) - 1
            while hits:
                column = first + lowest_bit(hits)
                hits &= hits - 1
                offer(heaps, 0, values[row, column], column)
        for column in range(whole, values.shape[1]):
            offer(heaps, 0, values[row, column], column)
        unload(heaps, 0, indices, scores, row)
