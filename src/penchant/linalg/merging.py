"""Changes to large sparse rows that need only one pass, since they touch few of the entries."""

import numpy as np

from penchant.linalg.csr import CSR, indptr_of
from penchant.linalg.segments import deleted
from penchant.runtime.jit import Flags, Floats, Ints, Longs, OutFloats, OutInts, OutLongs, kernel


def merged_csr(many: CSR, few: CSR, add: bool) -> CSR:
    """`many.union(few, add)`, for rows whose columns rise."""
    owners = few.row_indices()
    places = many.find(owners, few.indices)
    is_new = places < 0
    values = many.data
    if not is_new.all():
        values = values.copy()
        values[places[~is_new]] = few.data[~is_new] + (values[places[~is_new]] if add else 0)
    new = few.where(is_new)
    result = CSR(
        many.indptr + new.indptr,
        np.empty(many.size + new.size, np.int32),
        np.empty(many.size + new.size, np.float32),
        many.width,
    )
    _interleave(many.indptr, many.indices, values, new.indptr, new.indices, new.data, result.indices, result.data)
    return result


def without_entries(rows: CSR, places: Longs) -> CSR:
    """Less the entries at these rising positions."""
    indptr = rows.indptr - places.searchsorted(rows.indptr)
    return CSR(indptr, deleted(rows.indices, places), deleted(rows.data, places), rows.width)


def only_entries(rows: CSR, places: Longs) -> CSR:
    """Nothing but the entries at these rising positions."""
    return CSR(places.searchsorted(rows.indptr), rows.indices[places], rows.data[places], rows.width)


def entries_in(columns: Flags, rows: CSR) -> Longs:
    """The positions of the entries in the marked columns."""
    places = np.empty(rows.size, np.int64)  # Only as much of it as is written takes memory.
    return places[: _entries_in(columns, rows.indices, places)].copy()


def chosen_columns(rows: CSR, chosen: Ints, counts: Longs) -> CSR:
    """`rows.transposed().take(chosen)`, given how many entries each column has. None may be chosen twice."""
    starts, cursors = indptr_of(counts[chosen]), np.full(rows.width, -1)
    cursors[chosen] = starts[:-1]
    result = CSR(starts, np.empty(starts[-1], np.int32), np.empty(starts[-1], np.float32), len(rows))
    _collect(rows.indptr, rows.indices, rows.data, cursors, result.indices, result.data)
    return result


@kernel
def _interleave(
    indptr: Longs, columns: Ints, values: Floats, new_indptr: Longs, new_columns: Ints, new_values: Floats,
    out_columns: OutInts, out_values: OutFloats,
) -> None:  # fmt: skip
    done = 0
    for row in range(len(indptr) - 1):
        for new in range(new_indptr[row], new_indptr[row + 1] + 1):
            is_last = new == new_indptr[row + 1]
            stop = indptr[row + 1]
            if not is_last:
                stop = done
                while stop < indptr[row + 1] and columns[np.uint64(stop)] < new_columns[new]:
                    stop += 1
            for entry in range(np.uint64(done), np.uint64(stop)):
                out_columns[entry + np.uint64(new)], out_values[entry + np.uint64(new)] = columns[entry], values[entry]
            done = stop
            if not is_last:
                out_columns[done + new], out_values[done + new] = new_columns[new], new_values[new]


@kernel
def _entries_in(marked: Flags, columns: Ints, places: OutLongs) -> int:
    count = 0
    for entry in range(len(columns)):
        if marked[np.uint32(columns[entry])]:
            places[count] = entry
            count += 1
    return count


@kernel
def _collect(
    indptr: Longs, columns: Ints, values: Floats, cursors: OutLongs, out_rows: OutInts, out_values: OutFloats
) -> None:
    for row in range(len(indptr) - 1):
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            column = np.uint32(columns[entry])
            if cursors[column] >= 0:
                out_rows[cursors[column]], out_values[cursors[column]] = row, values[entry]
                cursors[column] += 1
