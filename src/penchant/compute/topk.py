"""The n best of many scores, with ties going to the lower index.

A score and its index are packed into one int64 key that sorts in that order, and each row keeps
a min-heap of keys.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from penchant.compute.jit import Floats, Ints, Longs, Matrix, OutLongMatrix, helper, kernel
from penchant.compute.rows import Rows

_MAGNITUDE = 0x7FFFFFFF
_VACANT = (-0x7F800001 << 32) | 0x80000000  # the key of score −inf at index −1


class Best(NamedTuple):
    """A row of indices and a row of scores for each query, best first. Vacant places have index -1."""

    indices: NDArray[np.int32]
    scores: NDArray[np.float32]


def empty_heaps(rows: int, n: int) -> OutLongMatrix:
    return np.full((rows, n), _VACANT, np.int64)


def sort_heaps(heaps: OutLongMatrix) -> Best:
    heaps.sort(axis=1)
    keys = heaps[:, ::-1]
    order = (keys >> 32).astype(np.int32)
    scores = (order ^ (order >> 31 & _MAGNITUDE)).view(np.float32)
    return Best(_MAGNITUDE - keys.astype(np.int32), scores)


def best_of_rows(scored: Rows, n: int) -> Best:
    """The best entries of each sparse row."""
    heaps = empty_heaps(len(scored), n)
    _offer_entries(scored.starts, scored.columns, scored.values, heaps)
    return sort_heaps(heaps)


def best_of_matrix(scores: Matrix, n: int) -> Best:
    """The best columns of each row. A score of −inf is never chosen."""
    heaps = empty_heaps(len(scores), n)
    _offer_columns(scores, heaps)
    return sort_heaps(heaps)


@helper
def worst_kept(heaps: OutLongMatrix, row: int) -> np.float32:
    """The score to reach for a place in the row's heap."""
    order = heaps[row, 0] >> 32
    return np.int32(order ^ (order >> 31 & _MAGNITUDE)).view(np.float32)


@helper
def offer(heaps: OutLongMatrix, row: int, score: np.float32, index: int) -> None:
    bits = np.int64(np.float32(score + np.float32(0)).view(np.int32))  # Adding zero makes −0 equal +0.
    key = (bits ^ (bits >> 31 & _MAGNITUDE)) << 32 | _MAGNITUDE - index
    if key <= heaps[row, 0]:
        return
    size, place, child = heaps.shape[1], 0, 1
    while child < size:
        child += heaps[row, min(child + 1, size - 1)] < heaps[row, child]
        if heaps[row, child] >= key:
            break
        heaps[row, place] = heaps[row, child]
        place, child = child, 2 * child + 1
    heaps[row, place] = key


@kernel
def _offer_entries(starts: Longs, columns: Ints, scores: Floats, heaps: OutLongMatrix) -> None:
    for row in range(len(heaps)):
        for entry in range(starts[row], starts[row + 1]):
            offer(heaps, row, scores[entry], columns[entry])


@kernel
def _offer_columns(scores: Matrix, heaps: OutLongMatrix) -> None:
    for row in range(len(heaps)):
        limit = worst_kept(heaps, row)
        for column in range(scores.shape[1]):
            if scores[row, column] > limit:
                offer(heaps, row, scores[row, column], column)
                limit = worst_kept(heaps, row)
