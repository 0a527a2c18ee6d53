"""Each sparse row's most similar rows, found without ever holding more than one row of similarities."""

import numpy as np

from penchant.linalg.csr import CSR
from penchant.linalg.topk import TopK, blank_lists, clear, offer, unload
from penchant.runtime.jit import (
    Floats,
    Ints,
    Longs,
    Matrix,
    OutIntMatrix,
    OutLongMatrix,
    OutMatrix,
    Single,
    helper,
    kernel,
)  # fmt: skip
from penchant.runtime.pool import run, spans
from penchant.runtime.simd import fma

_PRODUCT, _SHARED, _OWN_SQUARES, _OTHER_SQUARES = range(4)
_MEAN, _NORM = range(2)


class Similarity:
    """Cosines with the rows of `members`, multiplied by n / (n + shrink) for n shared columns.

    Norms are taken over the `shared_only` columns, or else over whole rows, in which case the rows
    can also be `centred` on their means, zeros included: Pearson's correlation.
    """

    def __init__(self, members: CSR, shrink: float, shared_only: bool, centred: bool = False) -> None:
        self._holders, self._shrink, self._shared_only, self._centred = (
            members.transposed(),
            shrink,
            shared_only,
            centred,
        )
        self._moments = self._moments_of(members)

    def nearest(self, rows: CSR, themselves: Ints, n: int) -> TopK:
        """For each row, up to n members of positive similarity, other than the member `themselves` names."""
        holders, moments = self._holders, self._moments_of(rows)
        best = blank_lists(len(rows), max(1, min(n, holders.width)))

        def work(span: slice) -> None:
            _nearest(
                rows.indptr[span.start : span.stop + 1], rows.indices, rows.data, moments[span], themselves[span],
                holders.indptr, holders.indices, holders.data, self._moments, self._shrink, self._shared_only,
                np.zeros((holders.width, 4), np.float32), np.empty((1, best.indices.shape[1]), np.int64),
                best.indices[span], best.scores[span],
            )  # fmt: skip

        run(work, spans(len(rows), max(16, min(len(rows) // 64, 1024), holders.width // 500)))
        return best

    def _moments_of(self, rows: CSR) -> Matrix:
        means = rows.row_sums() / np.sqrt(rows.width) * self._centred
        norms = np.sqrt(np.maximum(rows.with_values(np.square(rows.data)).row_sums() - means**2, 0))
        return np.column_stack([means, norms]).astype(np.float32)


@helper
def _settle(
    sums: OutMatrix, member: int, row: int, moments: Matrix, member_moments: Matrix,
    shrink: float, shared_only: bool, wanted: bool, heaps: OutLongMatrix,
) -> None:  # fmt: skip
    """Offer a member's similarity, if it shares anything with the row, and clear its sums."""
    shared = sums[member, _SHARED]
    if shared:
        product = sums[member, _PRODUCT] - moments[row, _MEAN] * member_moments[member, _MEAN]
        norms = moments[row, _NORM] * member_moments[member, _NORM]
        if shared_only:
            norms = np.sqrt(sums[member, _OWN_SQUARES]) * np.sqrt(sums[member, _OTHER_SQUARES])
        if wanted and product > 0 and norms > 0:
            offer(heaps, 0, product / norms * (shared / (shared + shrink)), member)
        for column in range(4):
            sums[member, column] = 0


@kernel
def _nearest(
    indptr: Longs, columns: Ints, values: Floats, moments: Matrix, themselves: Ints,
    holder_indptr: Longs, holders: Ints, held: Floats, member_moments: Matrix, shrink: Single, shared_only: bool,
    sums: OutMatrix, heaps: OutLongMatrix, indices: OutIntMatrix, scores: OutMatrix,
) -> None:  # fmt: skip
    for row in range(len(indices)):
        steps = 0
        for entry in range(indptr[row], indptr[row + 1]):
            own, first, stop = values[entry], holder_indptr[columns[entry]], holder_indptr[columns[entry] + 1]
            steps += stop - first
            for link in range(np.uint64(first), np.uint64(stop)):
                cell, other = sums[np.uint32(holders[link])], held[link]
                cell[_PRODUCT] = fma(own, other, cell[_PRODUCT])
                cell[_SHARED] += np.float32(1)
                if shared_only:
                    cell[_OWN_SQUARES] += own * own
                    cell[_OTHER_SQUARES] = fma(other, other, cell[_OTHER_SQUARES])
        clear(heaps, 0)
        itself = themselves[row]
        if 2 * steps > len(sums):
            for member in range(len(sums)):
                _settle(sums, member, row, moments, member_moments, shrink, shared_only, member != itself, heaps)
        else:  # Few members were touched, so it is quicker to walk to them again.
            for column in columns[indptr[row] : indptr[row + 1]]:
                for holder in holders[holder_indptr[column] : holder_indptr[column + 1]]:
                    _settle(sums, holder, row, moments, member_moments, shrink, shared_only, holder != itself, heaps)
        unload(heaps, 0, indices, scores, row)
