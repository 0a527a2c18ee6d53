"""Exact draws from many small Bayesian regressions against one fixed table, each through a Cholesky factor.

A table's row is (unused, bias, factors…). Row r is drawn given its entries j with values v_j, where

    v_j ~ N(bias_j + bias_r + factors_j·factors_r, 1 / (weight_r weight_j)),  row_r ~ N(means_r, 1 / precisions)

With the target in the unused column, one Gram matrix holds the system, its right side and the squared error.
"""

import numpy as np

from penchant.linalg.csr import CSR
from penchant.linalg.least_squares import row_spans
from penchant.linalg.tall import add_gram
from penchant.runtime.jit import Floats, Ints, Longs, Matrix, OutFloats, OutMatrix, helper, kernel
from penchant.runtime.pool import run
from penchant.runtime.simd import LANES, LINE, fma, load, padded_zeros, prefetch, splat, store, total

TARGET, BIAS, FIRST_FACTOR = range(3)
_BATCH = 96  # entries gathered at a time, so that they stay in the first-level cache
_LOOKAHEAD = 8


def draw_rows(
    rows: CSR, fixed: Matrix, row_weights: Floats, column_weights: Floats,
    means: Matrix, precisions: Floats, noise: Matrix, drawn: OutMatrix,
) -> Floats:  # fmt: skip
    """Fill `drawn`, and return each row's weighted squared error. `noise` is standard normal, or 0 for the mean."""
    errors, width = np.empty(len(rows), np.float32), fixed.shape[1]
    row_roots, column_roots = np.sqrt(row_weights), np.sqrt(column_weights)

    def work(span: slice) -> None:
        _draw(
            rows.indptr[span.start : span.stop + 1], rows.indices, rows.data, fixed, row_roots[span], column_roots,
            means[span], precisions, noise[span], padded_zeros(_BATCH, width), padded_zeros(width, width),
            drawn[span], errors[span],
        )  # fmt: skip

    run(work, row_spans(rows))
    return errors


@helper
def _factorise(gram: OutMatrix, precisions: Floats) -> None:
    """Cholesky from the last row up, which leaves the solved right side in the target's column."""
    for j in range(len(precisions) - 1, TARGET, -1):
        root = np.sqrt(max(gram[j, j], precisions[j]))  # Only rounding could make it less than the prior's.
        scale = splat(np.float32(1) / root)
        for f in range(0, j + 1, LANES):
            pivot = scale * load(gram, j, f)
            store(gram, j, f, pivot)
        gram[j, j] = root
        for f in range(0, j, LANES):
            pivot = splat(0) - load(gram, j, f)
            for i in range(np.uint64(f), np.uint64(j)):
                store(gram, i, f, fma(splat(gram[j, i]), pivot, load(gram, i, f)))


@kernel
def _draw(
    indptr: Longs, columns: Ints, values: Floats, fixed: Matrix, row_roots: Floats, column_roots: Floats,
    means: Matrix, precisions: Floats, noise: Matrix, batch: OutMatrix, gram: OutMatrix,
    drawn: OutMatrix, errors: OutFloats,
) -> None:  # fmt: skip
    size, width = len(precisions), fixed.shape[1]
    for row in range(len(drawn)):
        for i in range(width):
            for f in range(0, i + 1, LANES):
                store(gram, i, f, splat(0))
        for j in range(BIAS, size):
            gram[j, j], gram[j, TARGET] = precisions[j], precisions[j] * means[row, j]
            gram[TARGET, TARGET] += precisions[j] * means[row, j] * means[row, j]
        for first in range(indptr[row], indptr[row + 1], _BATCH):
            count = min(_BATCH, indptr[row + 1] - first)
            for at in range(count):
                column, ahead = np.uint32(columns[first + at]), columns[min(first + at + _LOOKAHEAD, len(columns) - 1)]
                root = row_roots[row] * column_roots[column]
                for f in range(0, width, LINE):
                    prefetch(fixed, ahead, f)
                for f in range(0, width, LANES):
                    store(batch, at, f, splat(root) * load(fixed, column, f))
                batch[at, TARGET], batch[at, BIAS] = root * (values[first + at] - fixed[column, BIAS]), root
            add_gram(batch, count, size, gram)
        _factorise(gram, precisions)
        for f in range(0, width, LANES):
            store(drawn, row, f, splat(0))
        error = gram[TARGET, TARGET]
        for j in range(BIAS, size):
            known = splat(0)
            for f in range(0, j, LANES):
                known = fma(load(gram, j, f), load(drawn, row, f), known)
            value = (gram[j, TARGET] + noise[row, j] - total(known)) / gram[j, j]
            drawn[row, j] = value
            error += noise[row, j] * noise[row, j] - precisions[j] * (value - means[row, j]) * (value - means[row, j])
        errors[row] = max(error, np.float32(0))
