"""Sparse rows (CSR) with 64-bit offsets, in the form that kernels take."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from penchant.linalg.row_sort import merge_repeats, sort_rows
from penchant.runtime.jit import (
    Doubles,
    Flags,
    Floats,
    Ints,
    Longs,
    OutDoubles,
    OutFloats,
    OutInts,
    OutLongs,
    helper,
    kernel,
)
from penchant.runtime.pool import run, spans, spans_by_cost, thread_count

NO_VALUES = np.empty(0, np.float32)  # what a kernel is given for an array that it can do without
_ENTRIES_PER_THREAD = 200_000
_SPAN = 1 << 18


@dataclass(eq=False, slots=True)  # Never changed; but `frozen` would triple the cost of making one.
class CSR:
    """Row r holds the columns `indices[indptr[r] : indptr[r + 1]]` and their `data`, as in SciPy."""

    indptr: Longs
    indices: Ints
    data: Floats
    width: int

    @classmethod
    def group(cls, rows: Ints, columns: Ints | None, values: Floats | None, shape: tuple[int, int]) -> Self:
        """Gather entries by row, each row's in the order given.

        Without `columns`, an entry's is its position. Without `values` all are 1, in a form that no kernel takes.
        """
        return cls._grouped(rows, _positions if columns is None else columns.__getitem__, values, shape)

    @classmethod
    def _grouped(
        cls, rows: Ints, columns: Callable[[slice], Ints], values: Floats | None, shape: tuple[int, int]
    ) -> Self:
        """Columns and values are asked for a span at a time, so neither need exist whole."""
        height, width = shape
        parts = min(thread_count(), len(rows) // max(_ENTRIES_PER_THREAD, 4 * height)) or 1
        chunks = spans(len(rows), -(-len(rows) // parts) or 1)
        counts = np.zeros((len(chunks), height), np.int64)
        run(lambda at: _count(rows[chunks[at]], counts[at]), range(len(chunks)))
        indptr = indptr_of(counts.sum(axis=0))
        cursors = list(accumulate(counts[:-1], initial=indptr[:-1].copy()))
        indices, data = np.empty(len(rows), np.int32), np.empty(0 if values is None else len(rows), np.float32)

        def scatter(at: int) -> None:
            for first in range(chunks[at].start, chunks[at].stop, _SPAN):
                span = slice(first, min(first + _SPAN, chunks[at].stop))
                own = NO_VALUES if values is None else np.ascontiguousarray(values[span])
                _scatter(rows[span], columns(span), own, cursors[at], indices, data)

        run(scatter, range(len(chunks)))
        return cls(indptr, indices, ones(len(rows)) if values is None else data, width)

    @classmethod
    def merge(cls, rows: Ints, columns: Ints, values: Floats, shape: tuple[int, int], add: bool) -> Self:
        """Rows with rising columns, each once: repeats add up, or else the last one given wins."""
        return cls.group(rows, columns, values, shape).merged_in_place(add)

    def canonical(self, add: bool = False) -> Self:
        """A copy whose columns rise, with repeats merged as in `merge`."""
        arrays = np.array(self.indptr, np.int64), np.array(self.indices, np.int32), np.array(self.data, np.float32)
        return type(self)(*arrays, self.width).merged_in_place(add)

    def merged_in_place(self, add: bool) -> Self:
        """`merge` for entries that are grouped already, in arrays that nothing else refers to."""
        parts = spans_by_cost(self.indptr, 1 + self.size // _ENTRIES_PER_THREAD)
        run(lambda at: sort_rows(self.indptr[at.start : at.stop + 1], self.indices, self.data, self.width), parts)
        size = merge_repeats(self.indptr, self.indices, self.data, add)
        return type(self)(self.indptr, self.indices[:size], self.data[:size], self.width)

    @classmethod
    def from_scipy(cls, matrix: Any) -> Self:
        matrix = matrix.tocsr()
        arrays = zip((matrix.indptr, matrix.indices, matrix.data), (np.int64, np.int32, np.float32), strict=True)
        indptr, indices, data = (np.ascontiguousarray(array, dtype) for array, dtype in arrays)
        return cls(indptr, indices, data, matrix.shape[1])

    @classmethod
    def empty(cls, height: int, width: int) -> Self:
        return cls(np.zeros(height + 1, np.int64), np.empty(0, np.int32), np.empty(0, np.float32), width)

    @classmethod
    def identity(cls, size: int) -> Self:
        return cls(np.arange(size + 1), np.arange(size, dtype=np.int32), np.ones(size, np.float32), size)

    @classmethod
    def stacked(cls, parts: list[CSR]) -> Self:
        columns, values = (
            np.concatenate([part.indices for part in parts]),
            np.concatenate([part.data for part in parts]),
        )
        return cls(indptr_of(np.concatenate([part.lengths() for part in parts])), columns, values, parts[0].width)

    @classmethod
    def single(cls, columns: Ints, values: Floats, width: int) -> Self:
        return cls(np.array((0, len(columns))), columns, values, width)

    def __len__(self) -> int:
        return len(self.indptr) - 1

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    @property
    def size(self) -> int:
        return len(self.indices)

    def lengths(self) -> Longs:
        return self.indptr[1:] - self.indptr[:-1]

    def column_counts(self) -> Longs:
        counts = np.zeros(self.width, np.int64)
        _count(self.indices, counts)
        return counts

    def row_sums(self) -> Doubles:
        sums = np.empty(len(self))
        _sum_rows(self.indptr, self.data, sums)
        return sums

    def column_sums(self) -> Doubles:
        sums = np.zeros(self.width)
        _sum_columns(self.indices, self.data, sums)
        return sums

    def row_indices(self) -> Ints:
        """The row of each entry."""
        return np.arange(len(self), dtype=np.int32).repeat(self.lengths())

    def places(self) -> Longs:
        """The place of each entry in its row, from 0."""
        return ranges(0, self.lengths())

    def whole(self) -> CSR:
        """With all its entries in memory."""
        return self

    def row(self, index: int) -> CSR:
        entries = slice(self.indptr[index], self.indptr[index + 1])
        return CSR.single(self.indices[entries], self.data[entries], self.width)

    def part(self, span: slice) -> CSR:
        starts = self.indptr[span.start : span.stop + 1]
        entries = slice(starts[0], starts[-1])
        return CSR(starts - starts[0], self.indices[entries], self.data[entries], self.width)

    def take(self, indices: NDArray[np.integer]) -> CSR:
        """These rows, in this order; -1 gives an empty row."""
        firsts = self.indptr[indices]
        lengths = np.where(indices < 0, 0, self.indptr[indices + 1] - firsts)
        starts = indptr_of(lengths)
        taken = self._blank(starts)
        _copy_rows(firsts, self.indices, self.data, starts, taken.indices, taken.data)
        return taken

    def where(self, keep: Flags) -> CSR:
        """Only the entries that `keep` marks."""
        if keep.all():
            return self
        starts = np.empty_like(self.indptr)
        _count_kept(self.indptr, keep, starts)
        kept = self._blank(starts)
        _copy_kept(keep, self.indices, self.data, kept.indices, kept.data)
        return kept

    def _blank(self, starts: Longs) -> CSR:
        return CSR(starts, np.empty(starts[-1], np.int32), np.empty(starts[-1], np.float32), self.width)

    def with_values(self, values: NDArray[Any]) -> CSR:
        return CSR(self.indptr, self.indices, values.astype(np.float32, copy=False), self.width)

    def scaled(self, rows: NDArray[Any] | None = None, columns: NDArray[Any] | None = None) -> CSR:
        """Each entry times a number for its row, and one for its column."""
        data = self.data if rows is None else self.data * np.repeat(rows.astype(np.float32), self.lengths())
        return self.with_values(data if columns is None else data * columns.astype(np.float32)[self.indices])

    def is_valid(self) -> bool:
        """Whether a kernel can walk it and stay within its arrays."""
        indptr, indices = self.indptr, self.indices
        rises = indptr[0] == 0 and indptr[-1] == len(indices) == len(self.data) and (indptr[1:] >= indptr[:-1]).all()
        return bool(rises and (not len(indices) or 0 <= indices.min() <= indices.max() < self.width))

    def transposed(self) -> CSR:
        def row_indices(span: slice) -> Ints:
            first, last = self.indptr.searchsorted((span.start, span.stop - 1), "right") - 1
            lengths = np.diff(self.indptr[first : last + 2].clip(span.start, span.stop))
            return np.repeat(np.arange(first, last + 1, dtype=np.int32), lengths)

        return CSR._grouped(self.indices, row_indices, self.data, self.shape[::-1])

    def union(self, other: CSR, add: bool = False) -> CSR:
        """The entries of both. Where both have one, they add up or else `other`'s wins."""
        owners = np.concatenate([self.row_indices(), other.row_indices()])
        columns = np.concatenate([self.indices, other.indices])
        return CSR.merge(owners, columns, np.concatenate([self.data, other.data]), self.shape, add)

    def beside(self, other: CSR) -> CSR:
        """Both, with `other`'s columns after these."""
        owners = np.concatenate([self.row_indices(), other.row_indices()])
        columns = np.concatenate([self.indices, other.indices + np.int32(self.width)])
        return CSR.group(
            owners, columns, np.concatenate([self.data, other.data]), (len(self), self.width + other.width)
        )

    def renumbered(self, row_places: Ints, column_places: Ints) -> CSR:
        """Row r and column c moved to their places. Entries keep their order, so columns no longer rise."""
        moved = self.take(inverse(row_places))
        return CSR(moved.indptr, column_places[moved.indices], moved.data, self.width)

    def entries(self, indices: Ints) -> Longs:
        """The positions of these rows' entries."""
        return ranges(self.indptr[indices], self.indptr[indices + 1] - self.indptr[indices])

    def prefixes(self, indices: Ints, lengths: Longs) -> CSR:
        """The first `lengths` entries of these rows."""
        entries = ranges(self.indptr[indices], lengths)
        return CSR(indptr_of(lengths), self.indices[entries], self.data[entries], self.width)

    def one_each(self) -> CSR:
        """A row for each entry."""
        return CSR(np.arange(self.size + 1), self.indices, self.data, self.width)

    def gathered(self, columns: Ints, terms: NDArray[np.floating]) -> Doubles:
        """For each entry of a single row, the sum of the `terms` that are in its column."""
        return np.bincount(self.indices.searchsorted(columns), terms, self.size).astype(np.float64)

    def find(self, rows: Ints, columns: Ints) -> Longs:
        """The position of each (row, column), or -1; always that for -1. Columns must rise within rows."""
        found = np.empty(len(rows), np.int64)
        _find(self.indptr, self.indices, rows, columns, found)
        return found

    def holds(self, rows: Ints, columns: Ints) -> Flags:
        return self.find(rows, columns) >= 0

    def to_scipy(self) -> Any:
        from scipy.sparse import csr_array

        return csr_array((self.data, self.indices, self.indptr), shape=self.shape)


def ones(count: int) -> Floats:
    """They take no memory."""
    return np.broadcast_to(np.float32(1), count)


def _positions(span: slice) -> Ints:
    return np.arange(span.start, span.stop, dtype=np.int32)


def one_hot(indices: NDArray[np.integer], width: int) -> CSR:
    """A row for each index, which is empty for -1."""
    rows = CSR(np.arange(len(indices) + 1), indices.astype(np.int32), np.ones(len(indices), np.float32), width)
    return rows.where(indices >= 0)


def binary_csr(rows: Ints, columns: Ints, shape: tuple[int, int]) -> CSR:
    """A 1 at each (row, column), however often it comes. Pairs with a -1 are left out."""
    known = (rows >= 0) & (columns >= 0)
    return CSR.merge(rows[known], columns[known], np.ones(known.sum(), np.float32), shape, add=False)


def inverse(permutation: Ints) -> Ints:
    places = np.empty_like(permutation)
    places[permutation] = np.arange(len(permutation))
    return places


def indptr_of(lengths: NDArray[np.integer | np.bool_]) -> Longs:
    starts = np.zeros(len(lengths) + 1, np.int64)
    lengths.cumsum(out=starts[1:])
    return starts


def ranges(firsts: NDArray[np.integer] | int, lengths: NDArray[np.integer]) -> Longs:
    """`arange(first, first + length)` for each, end to end."""
    indptr = indptr_of(lengths)
    return np.repeat(firsts - indptr[:-1], lengths) + np.arange(indptr[-1])


@kernel
def _count(keys: Ints, counts: OutLongs) -> None:
    for key in keys:
        counts[key] += 1


@kernel
def _scatter(
    rows: Ints, columns: Ints, values: Floats, cursors: OutLongs, out_columns: OutInts, out_values: OutFloats
) -> None:
    for entry in range(len(rows)):
        place = cursors[rows[entry]]
        cursors[rows[entry]] = place + 1
        out_columns[place] = columns[entry]
        if len(values):
            out_values[place] = values[entry]


@kernel
def _sum_rows(indptr: Longs, values: Floats, sums: OutDoubles) -> None:
    for row in range(len(sums)):
        running = 0.0
        for value in values[indptr[row] : indptr[row + 1]]:
            running += value
        sums[row] = running


@kernel
def _sum_columns(columns: Ints, values: Floats, sums: OutDoubles) -> None:
    for entry in range(len(columns)):
        sums[columns[entry]] += values[entry]


@kernel
def _copy_rows(
    firsts: Longs, columns: Ints, values: Floats, indptr: Longs, out_columns: OutInts, out_values: OutFloats
) -> None:
    for row in range(len(firsts)):
        source, target = np.uint64(firsts[row]), np.uint64(indptr[row])
        for step in range(np.uint64(indptr[row + 1] - indptr[row])):
            out_columns[target + step] = columns[source + step]
            out_values[target + step] = values[source + step]


@kernel
def _count_kept(indptr: Longs, keep: Flags, kept_indptr: OutLongs) -> None:
    kept = kept_indptr[0] = 0
    for row in range(len(indptr) - 1):
        for entry in range(indptr[row], indptr[row + 1]):
            kept += int(keep[entry])
        kept_indptr[row + 1] = kept


@kernel
def _copy_kept(keep: Flags, columns: Ints, values: Floats, out_columns: OutInts, out_values: OutFloats) -> None:
    entry = kept = np.uint64(0)
    while kept < len(out_columns):  # Every entry is written, and the next covers it unless it is kept: no branch.
        out_columns[kept], out_values[kept] = columns[entry], values[entry]
        kept, entry = kept + np.uint64(keep[entry]), entry + np.uint64(1)


@kernel
def _find(indptr: Longs, columns: Ints, rows: Ints, wanted: Ints, found: OutLongs) -> None:
    for pair in range(len(rows)):
        first, count = (indptr[rows[pair]], indptr[rows[pair] + 1] - indptr[rows[pair]]) if rows[pair] >= 0 else (0, 0)
        found[pair] = position(columns, first, count, wanted[pair])


@helper
def position(columns: Ints, first: int, count: int, wanted: int) -> int:
    """Where `wanted` is among `count` rising columns from `first`, or -1."""
    while count > 1:
        half = count >> 1
        first += half * (columns[np.uint64(first + half)] <= wanted)
        count -= half
    return first if count and columns[first] == wanted else -1


@helper
def four_columns(columns: Ints, first: int, last: int) -> Any:
    """From `first` on, with `last` for any beyond it. Unsigned, so that none is checked for being negative."""
    a, b = columns[np.uint64(min(first, last))], columns[np.uint64(min(first + 1, last))]
    c, d = columns[np.uint64(min(first + 2, last))], columns[np.uint64(min(first + 3, last))]
    return np.uint32(a), np.uint32(b), np.uint32(c), np.uint32(d)
