"""A sparse matrix cut into blocks, for stochastic gradient descent without races.

Rows and columns are dealt at random into `side` groups each. In stage s, row group r meets column
group r XOR s, so the blocks of a stage share nothing. Any schedule that shows each group its
blocks in stage order gives the same bits. With XOR, a whole square of blocks is such a run: T
threads need only T barriers an epoch, and within a square the order is friendly to every cache.
"""

from collections.abc import Callable

import numpy as np

from penchant.linalg.csr import CSR, indptr_of, inverse
from penchant.runtime.jit import Floats, Ints, Longs, OutFloats, OutInts, OutLongs, kernel
from penchant.runtime.pool import run, thread_count
from penchant.runtime.random import below, new_stream
from penchant.runtime.state import Stateful

_BLOCK_ENTRIES = 1500
_WIDE, _WIDE_BLOCK_ENTRIES = 65_536, 100  # Each entry samples many columns, so those are what must stay in cache.
_MOST_GROUPS = 256
_TASK_ENTRIES = range(10_000, 30_000_000)  # worth a thread, yet soon interrupted


class Grid(Stateful):
    """Block b holds entries `starts[b] : starts[b + 1]` of `rows`, `columns` and `values`, shuffled.

    Rows and columns are renumbered so that a group is contiguous and threads share no cache line:
    the original row r is `row_places[r]` here. A grid for sampling, with at most `sampled_groups`
    groups, keeps the original numbers, and gives each group about as many columns.
    """

    state = ("_generator",)

    def __init__(self, matrix: CSR, generator: np.random.Generator, sampled_groups: int | None = None) -> None:
        self._generator, self._stream = generator, new_stream(generator)
        filled = np.sqrt(
            matrix.size / (_WIDE_BLOCK_ENTRIES if matrix.width >= _WIDE and sampled_groups else _BLOCK_ENTRIES)
        )
        wanted = min(filled, *matrix.shape, sampled_groups or _MOST_GROUPS, _MOST_GROUPS)
        self.side = 1 << int(np.log2(max(wanted, 1)))
        column_sizes = np.ones(matrix.width, np.int64) if sampled_groups else matrix.column_counts()
        self.row_members, self.row_starts = self._deal(matrix.lengths())
        self.column_members, self.column_starts = self._deal(column_sizes)
        self.row_places, self.column_places = (
            np.arange(len(members), dtype=np.int32) if sampled_groups else inverse(members)
            for members in (self.row_members, self.column_members)
        )
        self.starts, self.rows, self.columns, self.values = self._filled(matrix)
        # Step t visits the row group made of t's even bits, in the stage made of its odd bits.
        steps = np.arange(self.side**2)
        self._row_group, self._stage = (
            sum(((steps >> 2 * bit + odd & 1) << bit for bit in range(self.side.bit_length())), 0 * steps)
            for odd in (0, 1)
        )

    def _deal(self, sizes: Longs) -> tuple[Ints, Longs]:
        """The indices in a random order, and where to cut that into groups of about equal size."""
        members = self._generator.permutation(len(sizes)).astype(np.int32)
        running = indptr_of(sizes[members])
        return members, np.append(running.searchsorted(np.arange(self.side) * running[-1] / self.side), len(sizes))

    def _filled(self, matrix: CSR) -> tuple[Longs, Ints, Ints, Floats]:
        side, groups = self.side, np.empty(matrix.width, np.int32)
        groups[self.column_members] = np.repeat(np.arange(side), np.diff(self.column_starts))
        firsts = indptr_of(matrix.lengths()[self.row_members])[self.row_starts]
        starts = np.full(side**2 + 1, matrix.size, np.int64)
        rows, columns, values = (
            np.empty_like(matrix.indices),
            np.empty_like(matrix.indices),
            np.empty_like(matrix.data),
        )

        def fill(group: int) -> None:
            members = self.row_members[self.row_starts[group] : self.row_starts[group + 1]]
            _fill_band(
                matrix.indptr, matrix.indices, matrix.data, members, self.row_places, self.column_places, groups,
                firsts[group], self._stream, np.zeros(side, np.int64), starts[group * side : (group + 1) * side],
                rows, columns, values,
            )  # fmt: skip

        run(fill, range(side))
        return starts, rows, columns, values

    def arranged(self, matrix: CSR) -> Floats:
        """The values of another matrix with the same entries, in the order of `values`."""
        return self._filled(matrix)[3]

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
    indptr: Longs, columns: Ints, values: Floats, members: Ints, row_places: Ints, column_places: Ints,
    column_groups: Ints, first: int, stream: int, sizes: OutLongs, block_starts: OutLongs,
    out_rows: OutInts, out_columns: OutInts, out_values: OutFloats,
) -> None:  # fmt: skip
    """Spread one row group over its blocks, shuffling on the way in (Fisher–Yates, inside out)."""
    for row in members:
        for entry in range(indptr[row], indptr[row + 1]):
            sizes[column_groups[columns[entry]]] += 1
    for group in range(len(sizes)):
        block_starts[group] = first
        first += sizes[group]
        sizes[group] = 0
    for row in members:
        for entry in range(indptr[row], indptr[row + 1]):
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
