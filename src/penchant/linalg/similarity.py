"""Each sparse row's most similar rows, found without ever holding more than one row of similarities."""

import numpy as np

from penchant.linalg.csr import CSR, one_hot
from penchant.linalg.sparse_search import SparseSearch
from penchant.linalg.topk import blank_lists, key_of, push_key, score_of, unload_buffer
from penchant.runtime.jit import (
    Floats,
    Ints,
    Longs,
    Matrix,
    OutIntMatrix,
    OutInts,
    OutLongMatrix,
    OutLongs,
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
        self._inverted_index, self._shrink, self._shared_only, self._centred = (
            members.transposed(),
            shrink,
            shared_only,
            centred,
        )
        self._moments, self._plain = self._moments_of(members), None
        if not (shrink or shared_only or centred):  # The cosines are then a product, with nothing else to count.
            self._plain = SparseSearch(self._inverted_index.scaled(columns=_inverse_norms(self._moments)))

    def nearest(self, rows: CSR, themselves: Ints, n: int) -> CSR:
        """For each row, up to n members of positive similarity, other than the member `themselves` names.

        They are best first where norms are `shared_only`, as the averages of ratings need, and otherwise in no order.
        """
        holders, moments = self._inverted_index, self._moments_of(rows)
        n = max(1, min(n, holders.width))
        if self._plain:
            units = rows.scaled(rows=_inverse_norms(moments))
            return self._plain.above_zero(units, n, one_hot(themselves, holders.width))
        best = blank_lists(len(rows), n)

        def work(span: slice) -> None:
            _nearest(
                rows.indptr[span.start : span.stop + 1], rows.indices, rows.data, moments[span], themselves[span],
                holders.indptr, holders.indices, holders.data, self._moments, self._shrink, self._shared_only,
                np.zeros((holders.width, 4 if self._shared_only else 2), np.float32),
                np.empty(holders.width + 1, np.int32), np.empty(3 * n, np.int64), np.empty((1, n), np.int64),
                best.indices[span], best.scores[span],
            )  # fmt: skip

        run(work, spans(len(rows), max(16, min(len(rows) // 64, 1024), holders.width // 500)))
        return best.rows(holders.width)

    def _moments_of(self, rows: CSR) -> Matrix:
        means = rows.row_sums() / np.sqrt(rows.width) * self._centred
        norms = np.sqrt(np.maximum(rows.with_values(np.square(rows.data)).row_sums() - means**2, 0))
        return np.column_stack([means, norms]).astype(np.float32)


def _inverse_norms(moments: Matrix) -> Floats:
    return np.reciprocal(np.where(moments[:, _NORM] > 0, moments[:, _NORM], np.float32(1)))


@helper
def _accumulate(
    own: np.float32, first: int, stop: int, holders: Ints, held: Floats, sums: OutMatrix, touched: OutInts, count: int,
    shared_only: bool, notes: bool,
) -> int:  # fmt: skip
    """One column's part in the sums. With `notes`, members join the first `count` of `touched` when first met."""
    for link in range(np.uint64(first), np.uint64(stop)):
        member, other = np.uint32(holders[link]), held[link]
        shared = sums[member, _SHARED]
        if notes:
            touched[np.uint64(count)] = member
            count += int(shared == 0)
        sums[member, _PRODUCT], sums[member, _SHARED] = fma(own, other, sums[member, _PRODUCT]), shared + np.float32(1)
        if shared_only:
            sums[member, _OWN_SQUARES] += own * own
            sums[member, _OTHER_SQUARES] = fma(other, other, sums[member, _OTHER_SQUARES])
    return count


@kernel
def _nearest(
    indptr: Longs, columns: Ints, values: Floats, moments: Matrix, themselves: Ints,
    holder_indptr: Longs, holders: Ints, held: Floats, member_moments: Matrix, shrink: Single, shared_only: bool,
    sums: OutMatrix, touched: OutInts, keys: OutLongs, heaps: OutLongMatrix, indices: OutIntMatrix, scores: OutMatrix,
) -> None:  # fmt: skip
    for row in range(len(indices)):
        steps = met = 0
        for column in columns[indptr[row] : indptr[row + 1]]:
            steps += holder_indptr[column + 1] - holder_indptr[column]
        is_few = steps < 2 * len(sums)  # Then it is quicker to note whom the row meets than to look at all.
        for entry in range(indptr[row], indptr[row + 1]):
            first, stop = holder_indptr[columns[entry]], holder_indptr[columns[entry] + 1]
            if is_few:
                met = _accumulate(values[entry], first, stop, holders, held, sums, touched, met, shared_only, True)
            else:
                _accumulate(values[entry], first, stop, holders, held, sums, touched, 0, shared_only, False)
        count, limit = 0, key_of(np.float32(0), 0)
        for at in range(met if is_few else len(sums)):
            member = np.uint32(touched[at] if is_few else at)
            shared = sums[member, _SHARED]
            product = sums[member, _PRODUCT] - moments[row, _MEAN] * member_moments[member, _MEAN]
            norms = moments[row, _NORM] * member_moments[member, _NORM]
            if shared_only:
                norms = np.sqrt(sums[member, _OWN_SQUARES]) * np.sqrt(sums[member, _OTHER_SQUARES])
                sums[member, _OWN_SQUARES] = sums[member, _OTHER_SQUARES] = 0
            sums[member, _PRODUCT] = sums[member, _SHARED] = 0
            similarity = product / norms * (shared / (shared + shrink))
            if similarity >= score_of(limit):
                counts = (shared > 0) & (norms > 0) & (np.int64(member) != themselves[row])
                count, limit = push_key(
                    keys, count, limit, heaps.shape[1], key_of(similarity, np.int64(member)), counts
                )
        unload_buffer(keys, count, shared_only, heaps, indices, scores, row)
