"""The integrated model's neighbourhood terms: |Rᵏ|^-½ Σ residual_j w_ij + |Nᵏ|^-½ Σ c_ij.

A history here holds residuals, with NaN for an item that was touched but not rated.
"""

from functools import cached_property

import numpy as np

from penchant.linalg.csr import CSR
from penchant.runtime.jit import (
    Doubles,
    Floats,
    Ints,
    Longs,
    OutFloats,
    OutMatrix,
    helper,
    kernel,
)  # fmt: skip
from penchant.runtime.pool import run, spans

_RESIDUAL, _RATED, _TOUCHED = range(3)
_WEIGHTED, _RATINGS, _OFFSETS, _TOUCHES = range(4)


class Neighborhood:
    """Row i of `links` holds i's neighbours, rising, with their w; `offsets` are their c."""

    def __init__(self, links: CSR, offsets: Floats) -> None:
        self._links, self._offsets = links, offsets

    def score_pairs(self, histories: CSR, which: Ints, items: Ints) -> Floats:
        links, result = self._links, np.empty(len(which), np.float32)

        def work(span: slice) -> None:
            _pairs(
                histories.indptr, histories.indices, histories.data, which[span], items[span],
                links.indptr, links.indices, links.data, self._offsets,
                np.zeros((links.width, 4), np.float32), result[span],
            )  # fmt: skip

        run(work, spans(len(which), 4096))
        return result

    def score_all(self, histories: CSR) -> OutMatrix:
        """The same sums in the same order, for all items at once."""
        links, offsets = self._reversed
        result = np.empty(histories.shape, np.float32)
        _block(
            histories.indptr, histories.indices, histories.data, links.indptr, links.indices, links.data, offsets,
            np.empty((links.width, 4), np.float32), result,
        )  # fmt: skip
        return result

    def contributions(self, history: CSR, item: int) -> Doubles:
        own = slice(*self._links.indptr[item : item + 2])
        _, entries, found = np.intersect1d(history.indices, self._links.indices[own], return_indices=True)
        residuals, shares = history.data[entries], np.zeros(history.size)
        from_ratings = np.nan_to_num(residuals) * self._links.data[own][found]
        ratings, touches = max(int((~np.isnan(residuals)).sum()), 1), max(len(entries), 1)
        shares[entries] = from_ratings / np.sqrt(ratings) + self._offsets[own][found] / np.sqrt(touches)
        return shares

    @cached_property
    def _reversed(self) -> tuple[CSR, Floats]:
        return self._links.transposed(), self._links.with_values(self._offsets).transposed().data


@helper
def _mark(first: int, stop: int, columns: Ints, residuals: Floats, present: bool, spread: OutMatrix) -> None:
    """Write one history out in full, or rub it out again."""
    for entry in range(first, stop):
        is_rated = present and not np.isnan(residuals[entry])
        cell = spread[columns[entry]]
        cell[_RESIDUAL], cell[_RATED], cell[_TOUCHED] = residuals[entry] if is_rated else 0, is_rated, present


@helper
def neighborhood_term(
    weighted: np.float32, ratings: np.float32, offsets: np.float32, touches: np.float32
) -> np.float32:
    one = np.float32(1)
    return weighted / np.sqrt(max(ratings, one)) + offsets / np.sqrt(max(touches, one))


@kernel
def _pairs(
    indptr: Longs, columns: Ints, residuals: Floats, which: Ints, items: Ints,
    link_indptr: Longs, links: Ints, weights: Floats, offsets: Floats, spread: OutMatrix, result: OutFloats,
) -> None:  # fmt: skip
    held = which[0]
    for pair in range(len(which)):
        if pair == 0 or which[pair] != held:
            _mark(indptr[held], indptr[held + 1], columns, residuals, False, spread)
            held = which[pair]
            _mark(indptr[held], indptr[held + 1], columns, residuals, True, spread)
        weighted = ratings = offset = touches = np.float32(0)
        for link in range(np.uint64(link_indptr[items[pair]]), np.uint64(link_indptr[items[pair] + 1])):
            cell = spread[np.uint32(links[link])]
            weighted += cell[_RESIDUAL] * weights[link]
            offset += cell[_TOUCHED] * offsets[link]
            ratings += cell[_RATED]
            touches += cell[_TOUCHED]
        result[pair] = neighborhood_term(weighted, ratings, offset, touches)


@kernel
def _block(
    indptr: Longs, columns: Ints, residuals: Floats, link_indptr: Longs, items: Ints, weights: Floats, offsets: Floats,
    sums: OutMatrix, result: OutMatrix,
) -> None:  # fmt: skip
    for row in range(len(result)):
        for item in range(len(sums)):
            sums[item, _WEIGHTED] = sums[item, _RATINGS] = sums[item, _OFFSETS] = sums[item, _TOUCHES] = 0
        for entry in range(indptr[row], indptr[row + 1]):
            is_rated = np.float32(not np.isnan(residuals[entry]))
            residual = residuals[entry] if is_rated else np.float32(0)
            for link in range(np.uint64(link_indptr[columns[entry]]), np.uint64(link_indptr[columns[entry] + 1])):
                cell = sums[np.uint32(items[link])]
                cell[_WEIGHTED] += residual * weights[link]
                cell[_RATINGS] += is_rated
                cell[_OFFSETS] += offsets[link]
                cell[_TOUCHES] += np.float32(1)
        for item in range(len(sums)):
            cell = sums[item]
            result[row, item] = neighborhood_term(cell[_WEIGHTED], cell[_RATINGS], cell[_OFFSETS], cell[_TOUCHES])
