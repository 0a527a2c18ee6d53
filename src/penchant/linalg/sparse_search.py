"""The largest cells in rows of a sparse product, in time that follows the cells touched and not the width."""

import threading

import numpy as np

from penchant.linalg.csr import CSR
from penchant.linalg.products import spread
from penchant.linalg.topk import TopK, blank_lists, clear, offer, unload
from penchant.runtime.jit import Flags, Floats, Ints, Longs, OutFloats, OutIntMatrix, OutLongMatrix, OutMatrix, kernel
from penchant.runtime.pool import run, spans

_ROWS_PER_TASK = 256
_ALL = np.empty(0, np.bool_)


class SparseSearch(threading.local):
    """Each thread has its own row of sums, which is all zeros between calls."""

    def __init__(self, matrix: CSR) -> None:
        self._matrix, self._sums = matrix, np.zeros(matrix.width, np.float32)

    def suits(self, rows: CSR) -> bool:
        """Whether so few cells are touched that walking to them twice beats scanning all."""
        starts = self._matrix.indptr
        return 4 * int((starts[1:][rows.indices] - starts[rows.indices]).sum()) < len(rows) * self._matrix.width

    def top_k(self, rows: CSR, n: int, exclude: CSR, allowed: Flags | None) -> TopK:
        best, matrix = blank_lists(len(rows), n), self._matrix

        def work(span: slice) -> None:
            ends = slice(span.start, span.stop + 1)
            _search(
                rows.indptr[ends], rows.indices, rows.data, matrix.indptr, matrix.indices, matrix.data,
                exclude.indptr[ends], exclude.indices, _ALL if allowed is None else allowed,
                self._sums, np.empty((1, n), np.int64), best.indices[span], best.scores[span],
            )  # fmt: skip

        run(work, spans(len(rows), _ROWS_PER_TASK))
        return best

    def above_zero(self, rows: CSR, n: int, exclude: CSR) -> CSR:
        """Those of `top_k` that are, as rows."""
        found = self.top_k(rows, n, exclude, None).rows(self._matrix.width)
        return found.where(found.data > 0)


def top_k_of_product(left: CSR, right: CSR, n: int, exclude: CSR | None = None) -> CSR:
    """The n largest cells above zero in each row of left × right, but for those in `exclude`."""
    exclude = CSR.empty(len(left), right.width) if exclude is None else exclude
    if left.width != len(right) or exclude.shape != (len(left), right.width):
        raise ValueError(f"The shapes {left.shape}, {right.shape} and {exclude.shape} do not go together.")
    return SparseSearch(right).above_zero(left, min(n, right.width), exclude)


@kernel
def _search(
    indptr: Longs, columns: Ints, values: Floats, link_indptr: Longs, targets: Ints, weights: Floats,
    exclude_indptr: Longs, exclude: Ints, allowed: Flags,
    sums: OutFloats, heaps: OutLongMatrix, indices: OutIntMatrix, scores: OutMatrix,
) -> None:  # fmt: skip
    for row in range(len(indices)):
        for entry in range(indptr[row], indptr[row + 1]):
            spread(values[entry], columns[entry], link_indptr, targets, weights, sums)
        for column in exclude[exclude_indptr[row] : exclude_indptr[row + 1]]:
            sums[column] = -np.inf
        clear(heaps, 0)
        zeros = member = 0
        while zeros < heaps.shape[1] and member < len(
            sums
        ):  # Of the cells that are zero, only the first can be chosen.
            if sums[member] == 0 and (not len(allowed) or allowed[member]):
                offer(heaps, 0, sums[member], member)
                zeros += 1
            member += 1
        for source in columns[indptr[row] : indptr[row + 1]]:
            for target in targets[link_indptr[source] : link_indptr[source + 1]]:
                score, sums[np.uint32(target)] = sums[np.uint32(target)], 0
                if score != 0 and score > -np.inf and (not len(allowed) or allowed[target]):
                    offer(heaps, 0, score, target)
        for column in exclude[exclude_indptr[row] : exclude_indptr[row + 1]]:
            sums[column] = 0
        unload(heaps, 0, indices, scores, row)
