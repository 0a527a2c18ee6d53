"""Sparse rows times a matrix. Each result is one chain of multiply-adds in the order of the row's entries."""

import numpy as np

from penchant.linalg.csr import CSR, four_columns
from penchant.runtime.jit import Floats, Ints, Longs, Matrix, OutFloats, OutMatrix, helper, kernel
from penchant.runtime.pool import run, spans, spans_by_cost
from penchant.runtime.simd import LANES, LINE, fma, load, padded_zeros, splat, store

_TILE_CELLS = 1 << 18  # of the dense matrix, so that they stay in the second-level cache
_ENTRIES_PER_TASK = 1 << 15


def _row_tasks(rows: CSR) -> list[slice]:
    return spans_by_cost(rows.indptr + np.arange(len(rows) + 1), min(rows.size // _ENTRIES_PER_TASK + 1, 256))


def times_dense(rows: CSR, table: Matrix) -> OutMatrix:
    """`table` and the result are padded to whole lanes."""
    result = padded_zeros(len(rows), table.shape[1])
    reused = rows.size > 8 * len(table)
    tiles = spans(table.shape[1], max(4, _TILE_CELLS // len(table) // LINE) * LINE if reused else table.shape[1] or 1)

    def work(task: tuple[slice, slice]) -> None:
        tile, span = task
        starts = rows.indptr[span.start : span.stop + 1]
        _times_dense(starts, rows.indices, rows.data, table, tile.start, tile.stop, result[span])

    run(work, [(tile, span) for tile in tiles for span in _row_tasks(rows)])
    return result


def times_sparse(rows: CSR, matrix: CSR, result: OutMatrix | None = None) -> OutMatrix:
    """Adds to `result`, which may be wider than `matrix`, if one is given."""
    sums = np.zeros((len(rows), matrix.width), np.float32) if result is None else result

    def work(span: slice) -> None:
        starts = rows.indptr[span.start : span.stop + 1]
        _times_sparse(starts, rows.indices, rows.data, matrix.indptr, matrix.indices, matrix.data, sums[span])

    run(work, _row_tasks(rows))
    return sums


def cells_of_product(rows: CSR, matrix: CSR | Matrix, which: Ints, wanted: Ints) -> Floats:
    """The cells (which, wanted) of rows × matrix, bit for bit. Equal `which` should come together."""
    cells = np.empty(len(which), np.float32)

    def work(span: slice) -> None:
        asked = rows.indptr, rows.indices, rows.data, which[span], wanted[span], cells[span]
        if isinstance(matrix, CSR):
            _sparse_cells(*asked, matrix.indptr, matrix.indices, matrix.data, np.zeros(matrix.width, np.float32))
        else:
            _dense_cells(*asked, matrix)

    run(work, spans(len(which), 1 << 14))
    return cells


@kernel
def _times_dense(
    indptr: Longs, columns: Ints, values: Floats, table: Matrix, left: int, right: int, result: OutMatrix
) -> None:
    for row in range(len(result)):
        add_row_product(indptr[row], indptr[row + 1], columns, values, table, left, right, result, row)


@helper
def add_row_product(
    first: int, stop: int, columns: Ints, values: Floats, table: Matrix, left: int, right: int,
    result: OutMatrix, row: int,
) -> None:  # fmt: skip
    """Add the entries first..stop, times `table`, to result[row, left:right]."""
    last = stop - 1
    for a in range(first, stop, 4):
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        value_a, value_b = splat(values[a]), splat(values[b] if b > a else 0)
        value_c, value_d = splat(values[c] if c > b else 0), splat(values[d] if d > c else 0)
        column_a, column_b, column_c, column_d = four_columns(columns, a, last)
        for f in range(left, right, LANES):
            sums = fma(value_a, load(table, column_a, f), load(result, row, f))
            sums = fma(value_b, load(table, column_b, f), sums)
            sums = fma(value_c, load(table, column_c, f), sums)
            store(result, row, f, fma(value_d, load(table, column_d, f), sums))


@kernel
def _times_sparse(
    indptr: Longs, columns: Ints, values: Floats, link_indptr: Longs, targets: Ints, weights: Floats, result: OutMatrix
) -> None:
    for row in range(len(result)):
        sums = result[row]
        for entry in range(indptr[row], indptr[row + 1]):
            spread(values[entry], columns[entry], link_indptr, targets, weights, sums)


@kernel
def _sparse_cells(
    indptr: Longs, columns: Ints, values: Floats, which: Ints, wanted: Ints, cells: OutFloats,
    link_indptr: Longs, targets: Ints, weights: Floats, sums: OutFloats,
) -> None:  # fmt: skip
    first = 0
    while first < len(which):
        row, stop = which[first], first
        while stop < len(which) and which[stop] == row:
            sums[wanted[stop]] = 0  # The other sums are never read, so they need no clearing.
            stop += 1
        for entry in range(indptr[row], indptr[row + 1]):
            spread(values[entry], columns[entry], link_indptr, targets, weights, sums)
        for pair in range(first, stop):
            cells[pair] = sums[wanted[pair]]
        first = stop


@kernel
def _dense_cells(
    indptr: Longs, columns: Ints, values: Floats, which: Ints, wanted: Ints, cells: OutFloats, table: Matrix
) -> None:
    for pair in range(len(which)):
        cell = np.float32(0)
        for entry in range(indptr[which[pair]], indptr[which[pair] + 1]):
            cell = fma(values[entry], table[columns[entry], wanted[pair]], cell)
        cells[pair] = cell


@helper
def spread(value: np.float32, source: int, link_indptr: Longs, targets: Ints, weights: Floats, sums: OutFloats) -> None:
    for link in range(np.uint64(link_indptr[source]), np.uint64(link_indptr[source + 1])):
        target = np.uint32(targets[link])
        sums[target] = fma(value, weights[link], sums[target])
