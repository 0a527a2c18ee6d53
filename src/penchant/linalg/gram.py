"""XᵀX for a sparse X: dense where enough of it is filled, and otherwise sparse."""

from typing import Any, NamedTuple, Self

import numpy as np

from penchant.linalg.csr import CSR
from penchant.linalg.products import times_sparse
from penchant.runtime.jit import Floats, Matrix, OutMatrix
from penchant.runtime.limits import require_memory
from penchant.runtime.pool import run, spans
from penchant.runtime.simd import padded_zeros

_DENSE_FROM = 0.15  # the share of cells in use
_SAMPLE_ROWS = 200


def dense_gram(matrix: CSR) -> OutMatrix:
    """XᵀX, padded to whole lanes."""
    return times_sparse(matrix.transposed(), matrix, padded_zeros(matrix.width, matrix.width))


def sparse_product(left: Any, right: Any) -> CSR:
    """Of two SciPy matrices."""
    product = left @ right
    product.sort_indices()
    return CSR.from_scipy(product)


class Gram(NamedTuple):
    """One of `dense` and `sparse` is empty. The columns of `sparse` rise."""

    dense: Matrix
    sparse: CSR
    diagonal: Floats

    @classmethod
    def of(cls, matrix: CSR, way_out: str) -> Self:
        size, by_row = matrix.width, matrix.to_scipy()
        diagonal = matrix.with_values(np.square(matrix.data)).column_sums().astype(np.float32)
        sampled = np.zeros(size, np.bool_)
        sampled[np.random.default_rng(0).choice(size, min(size, _SAMPLE_ROWS), replace=False)] = True
        sample = matrix.where(sampled[matrix.indices]).transposed().to_scipy() @ by_row
        if is_dense(sample.nnz * size / sampled.sum(), size, way_out):
            return cls(dense_gram(matrix), CSR.empty(size, size), diagonal)
        by_column = by_row.T.tocsr()
        parts = run(lambda span: sparse_product(by_column[span], by_row), spans(size, max(1024, size // 256)))
        return cls(padded_zeros(0, size), CSR.stacked(parts), diagonal)

    @classmethod
    def from_bands(cls, bands: list[CSR], way_out: str) -> Self:
        """From its rows, a band at a time."""
        size, firsts = bands[0].width, np.cumsum([0, *map(len, bands)])
        pairs = list(zip(bands, firsts, strict=False))
        diagonal = np.concatenate([band.to_scipy().diagonal(first) for band, first in pairs])
        if not is_dense(sum(band.size for band in bands), size, way_out):
            return cls(padded_zeros(0, size), CSR.stacked(bands), diagonal)
        dense = padded_zeros(size, size)
        for band, first in pairs:
            dense[first : first + len(band), :size] = band.to_scipy().toarray()
        return cls(dense, CSR.empty(size, size), diagonal)


def is_dense(cells: float, size: int, way_out: str) -> bool:
    """It refuses one that would not fit either way."""
    dense = cells > _DENSE_FROM * size**2
    require_memory(4 * size**2 if dense else 16 * cells, f"The Gram matrix of {size:,} items", way_out)
    return dense
