"""A sparse matrix cut into blocks, for stochastic gradient descent without races.

Rows and columns are dealt at random into `side` groups each. In stage s, row group r meets column
group r XOR s, so the blocks of a stage share nothing. Any schedule that shows each group its
blocks in stage order gives the same bits. With XOR, a whole square of blocks is such a run: T
threads need only T barriers an epoch, and within a square the order is friendly to every cache.
"""

from collections.abc import Callable

import numpy as np

from penchant.compute.jit import Floats, Ints, Longs, OutFloats, OutInts, OutLongs, kernel
from penchant.compute.pool import run, spans_by_cost, thread_count
from penchant.compute.random import below, new_stream
from penchant.compute.rows import Rows, starts_of

_BLOCK_ENTRIES = 1500
_MOST_GROUPS = 256
_TASK_ENTRIES = range(10_000, 30_000_000)  # worth a thread, yet soon interrupted


class Grid:
    """Block b holds entries `starts[b] : starts[b + 1]` of `rows`, `columns` and `values`, shuffled.

    Rows and columns are renumbered so that a group is contiguous and threads share no cache line:
    the original row r is `row_places[r]` here.
    """

    def __init__(self, matrix: Rows, generator: np.random.Generator) -> None:
        self._generator = generator
        wanted = min(np.sqrt(matrix.size / _BLOCK_ENTRIES), *matrix.shape, _MOST_GROUPS)
        self.side = 1 << int(np.log2(max(wanted, 1)))
        self.row_places, row_groups = self._deal(matrix.lengths())
        self.column_places, column_groups = self._deal(matrix.column_counts())
        members = [np.flatnonzero(row_groups == group).astype(np.int32) for group in range(self.side)]
        firsts = starts_of(np.bincount(row_groups, matrix.lengths(), self.side).astype(np.int64))
        self.starts = np.full(self.side**2 + 1, matrix.size, np.int64)
        self.rows, self.columns = np.empty_like(matrix.columns), np.empty_like(matrix.columns)
        self.values = np.empty_like(matrix.values)
        stream = new_stream(generator)

        def fill(group: int) -> None:
            _fill_band(
                matrix.starts, matrix.columns, matrix.values, members[group], self.row_places,
                self.column_places, column_groups, firsts[group], stream, np.zeros(self.side, np.int64),
                self.starts[group * self.side : (group + 1) * self.side], self.rows, self.columns, self.values,
            )  # fmt: skip

        run(fill, range(self.side))
        # Step t visits the row group made of t's even bits, in the stage made of its odd bits.
        steps = np.arange(self.side**2)
        self._row_group, self._stage = (
            sum(((steps >> 2 * bit + odd & 1) << bit for bit in range(self.side.bit_length())), 0 * steps)
            for odd in (0, 1)
        )

    def _deal(self, sizes: Longs) -> tuple[Ints, Ints]:
        """A new number and a group for each index, with about as many entries in each group."""
        order = self._generator.permutation(len(sizes))
        places, groups = np.empty(len(sizes), np.int32), np.empty(len(sizes), np.int32)
        places[order] = np.arange(len(sizes))
        for group, span in enumerate(spans_by_cost(starts_of(sizes[order]), self.side)):
            groups[order[span]] = group
        return places, groups

    def sweep(self, work: Callable[[Longs, OutFloats], None]) -> float:
        """Visit every block once, and return the sum of their losses.

        `work(blocks, losses)` goes through `blocks` in order, and sets `losses[block]` for each.
        """
        column_group = self._row_group ^ self._stage ^ self._generator.integers(self.side)
        blocks = self._row_group * self.side + column_group
        losses = np.zeros(len(blocks), np.float32)
        for squares in self._rounds(blocks):
            run(lambda square: work(square, losses), list(squares))
        return float(losses.sum(dtype=np.float64))

    def _rounds(self, blocks: Longs) -> Longs:
        """The blocks as [round, square, step]; the squares of a round share no row or column."""
        size, threads, across = len(self.values), thread_count(), 1
        while across < self.side and (
            size // across**2 >= _TASK_ENTRIES.stop
            or (across < threads and size // (2 * across) ** 2 >= _TASK_ENTRIES.start)
        ):
            across *= 2
        return blocks.reshape(across, across, -1)


@kernel
def _fill_band(
    starts: Longs, columns: Ints, values: Floats, members: Ints, row_places: Ints, column_places: Ints,
    column_groups: Ints, first: int, stream: int, sizes: OutLongs, block_starts: OutLongs,
    out_rows: OutInts, out_columns: OutInts, out_values: OutFloats,
) -> None:  # fmt: skip
    """Spread one row group over its blocks, shuffling on the way in (Fisher–Yates, inside out)."""
    for row in members:
        for entry in range(starts[row], starts[row + 1]):
            sizes[column_groups[columns[entry]]] += 1
    for group in range(len(sizes)):
        block_starts[group] = first
        first += sizes[group]
        sizes[group] = 0
    for row in members:
        for entry in range(starts[row], starts[row + 1]):
            group = column_groups[columns[entry]]
            end = block_starts[group] + sizes[group]
            sizes[group] += 1
            place = block_starts[group] + below(sizes[group], stream + entry)
            out_rows[end], out_columns[end], out_values[end] = (
                out_rows[place],
                out_columns[place],
                out_values[place],
            )
            out_rows[place], out_columns[place] = row_places[row], column_places[columns[entry]]
            out_values[place] = values[entry]
