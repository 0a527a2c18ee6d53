"""Changes to large sparse rows that need only one pass, since they touch few of the entries."""

import numpy as np

from penchant.compute.jit import Floats, Ints, Longs, OutFloats, OutInts, OutLongs, kernel
from penchant.compute.rows import Rows, starts_of


def merged_rows(many: Rows, few: Rows, add: bool) -> Rows:
    """`many.union(few, add)`, for rows whose columns rise."""
    owners = few.owners()
    places = many.find(owners, few.columns)
    is_new = places < 0
    values = many.values
    if not is_new.all():
        values = values.copy()
        values[places[~is_new]] = few.values[~is_new] + (values[places[~is_new]] if add else 0)
    new = few.where(is_new)
    result = Rows(
        many.starts + new.starts,
        np.empty(many.size + new.size, np.int32),
        np.empty(many.size + new.size, np.float32),
        many.width,
    )
    _interleave(many.starts, many.columns, values, new.starts, new.columns, new.values, result.columns, result.values)
    return result


def chosen_columns(rows: Rows, chosen: Ints, counts: Longs) -> Rows:
    """`rows.transposed().take(chosen)`, given how many entries each column has. None may be chosen twice."""
    starts, cursors = starts_of(counts[chosen]), np.full(rows.width, -1)
    cursors[chosen] = starts[:-1]
    result = Rows(starts, np.empty(starts[-1], np.int32), np.empty(starts[-1], np.float32), len(rows))
    _collect(rows.starts, rows.columns, rows.values, cursors, result.columns, result.values)
    return result


@kernel
def _interleave(
    starts: Longs, columns: Ints, values: Floats, new_starts: Longs, new_columns: Ints, new_values: Floats,
    out_columns: OutInts, out_values: OutFloats,
) -> None:  # fmt: skip
    done = 0
    for row in range(len(starts) - 1):
        for new in range(new_starts[row], new_starts[row + 1] + 1):
            is_last = new == new_starts[row + 1]
            stop = starts[row + 1]
            if not is_last:
                stop = done
                while stop < starts[row + 1] and columns[np.uint64(stop)] < new_columns[new]:
                    stop += 1
            for entry in range(np.uint64(done), np.uint64(stop)):
                out_columns[entry + np.uint64(new)], out_values[entry + np.uint64(new)] = columns[entry], values[entry]
            done = stop
            if not is_last:
                out_columns[done + new], out_values[done + new] = new_columns[new], new_values[new]


@kernel
def _collect(
    starts: Longs, columns: Ints, values: Floats, cursors: OutLongs, out_rows: OutInts, out_values: OutFloats
) -> None:
    for row in range(len(starts) - 1):
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            column = np.uint32(columns[entry])
            if cursors[column] >= 0:
                out_rows[cursors[column]], out_values[cursors[column]] = row, values[entry]
                cursors[column] += 1
