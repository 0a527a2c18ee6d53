"""The largest cells in rows of a sparse product, in time that follows the cells touched and not the width."""

import threading

import numpy as np

from penchant.linalg.csr import CSR
from penchant.linalg.products import spread
from penchant.linalg.topk import TopK, blank_lists, key_of, push_key, score_of, unload_buffer
from penchant.runtime.jit import (
    Flags,
    Floats,
    Ints,
    Longs,
    OutIntMatrix,
    OutLongMatrix,
    OutLongs,
    OutMatrix,
    kernel,
)
from penchant.runtime.pool import run, spans
from penchant.runtime.simd import LANES, at_least, load, lowest_bit, padded_zeros, splat, store

_ROWS_PER_TASK = 32
_CELLS_PER_TOUCH = 8  # that are scanned in the time that it takes to walk to one
_ALL = np.empty(0, np.bool_)


class SparseSearch(threading.local):
    """Each thread has its own row of sums, which is all zeros between calls."""

    def __init__(self, matrix: CSR) -> None:
        self._matrix, self._sums = matrix, padded_zeros(1, matrix.width)

    def top_k(self, rows: CSR, n: int, exclude: CSR, allowed: Flags | None) -> TopK:
        return self._best(rows, n, exclude, _ALL if allowed is None else allowed, False)

    def above_zero(self, rows: CSR, n: int, exclude: CSR) -> CSR:
        """Those of `top_k` that are, as rows in no order."""
        return self._best(rows, n, exclude, _ALL, True).rows(self._matrix.width)

    def _best(self, rows: CSR, n: int, exclude: CSR, allowed: Flags, positive: bool) -> TopK:
        best, matrix = blank_lists(len(rows), n), self._matrix

        def work(span: slice) -> None:
            ends = slice(span.start, span.stop + 1)
            _search(
                rows.indptr[ends], rows.indices, rows.data, matrix.indptr, matrix.indices, matrix.data, matrix.width,
                exclude.indptr[ends], exclude.indices, allowed, positive,
                self._sums, np.empty(3 * n, np.int64), np.empty((1, n), np.int64),
                best.indices[span], best.scores[span],
            )  # fmt: skip

        run(work, spans(len(rows), _ROWS_PER_TASK))
        return best


def top_k_of_product(left: CSR, right: CSR, n: int, exclude: CSR | None = None) -> CSR:
    """The `n` largest cells above zero in each row of `left` × `right`, leaving out those in `exclude`."""
    exclude = CSR.empty(len(left), right.width) if exclude is None else exclude
    if left.width != len(right) or exclude.shape != (len(left), right.width):
        raise ValueError(f"The shapes {left.shape}, {right.shape} and {exclude.shape} do not go together.")
    return SparseSearch(right).above_zero(left, min(n, right.width), exclude)


@kernel
def _search(
    indptr: Longs, columns: Ints, values: Floats, link_indptr: Longs, targets: Ints, weights: Floats, width: int,
    exclude_indptr: Longs, exclude: Ints, allowed: Flags, positive: bool,
    table: OutMatrix, keys: OutLongs, heaps: OutLongMatrix, indices: OutIntMatrix, scores: OutMatrix,
) -> None:  # fmt: skip
    sums, n, any_item = table[0], heaps.shape[1], not len(allowed)
    for row in range(len(indices)):
        touches = 0
        for entry in range(indptr[row], indptr[row + 1]):
            spread(values[entry], columns[entry], link_indptr, targets, weights, sums)
            touches += link_indptr[columns[entry] + 1] - link_indptr[columns[entry]]
        for column in exclude[exclude_indptr[row] : exclude_indptr[row + 1]]:
            sums[column] = -np.inf
        count, limit = 0, key_of(np.float32(0 if positive else -np.inf), 0)
        if touches * _CELLS_PER_TOUCH > width:
            for first in range(0, width, LANES):
                # Columns come in order, so a tie with the limit loses.
                hits = ~at_least(splat(score_of(limit)), load(table, 0, first)) & (1 << min(LANES, width - first)) - 1
                while hits:
                    cell = first + lowest_bit(hits)
                    hits &= hits - 1
                    count, limit = push_key(keys, count, limit, n, key_of(sums[cell], cell), any_item or allowed[cell])
                store(table, 0, first, splat(0))
        else:
            cell = 0
            while not positive and count < n and cell < width:  # Of the zeros, only the first can be chosen.
                keys[count] = key_of(np.float32(0), cell)
                count, cell = count + int(sums[cell] == 0 and (any_item or allowed[cell])), cell + 1
            for source in columns[indptr[row] : indptr[row + 1]]:
                for target in targets[link_indptr[source] : link_indptr[source + 1]]:
                    score, sums[np.uint32(target)] = sums[np.uint32(target)], 0
                    counts = (score != 0) & (any_item or allowed[target])
                    count, limit = push_key(keys, count, limit, n, key_of(score, target), counts)
            for column in exclude[exclude_indptr[row] : exclude_indptr[row + 1]]:
                sums[column] = 0
        unload_buffer(keys, count, not positive, heaps, indices, scores, row)
