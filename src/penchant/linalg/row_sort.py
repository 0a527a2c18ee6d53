"""Sorting the entries of sparse rows by column, and merging the repeats. Both work in place."""

import numpy as np

from penchant.runtime.jit import Floats, Ints, Longs, OutFloats, OutInts, OutLongs, helper, kernel

_SHORT_ROW, _DIGIT_BITS = 32, 8


def sort_rows(indptr: Longs, columns: OutInts, values: OutFloats, width: int) -> None:
    longest = (indptr[1:] - indptr[:-1]).max()
    spare = np.empty(longest, np.int32), np.empty(longest, np.float32), np.empty(1 << _DIGIT_BITS, np.int64)
    _sort_rows(indptr, columns, values, int(width).bit_length(), *spare)


@kernel
def _sort_rows(
    indptr: Longs, columns: OutInts, values: OutFloats, bits: int,
    spare_columns: OutInts, spare_values: OutFloats, cursors: OutLongs,
) -> None:  # fmt: skip
    """A stable sort of each row in place, by radix where the row is long."""
    for row in range(len(indptr) - 1):
        keys, carried = columns[indptr[row] : indptr[row + 1]], values[indptr[row] : indptr[row + 1]]
        falls = 0
        for at in range(1, len(keys)):
            falls += int(keys[np.uint64(at)] < keys[np.uint64(at - 1)])
        if falls and len(keys) <= _SHORT_ROW:
            _insertion_sort(keys, carried)
        elif falls:
            for shift in range(0, bits, 2 * _DIGIT_BITS):
                _sort_by_digit(keys, carried, shift, spare_columns, spare_values, cursors)
                _sort_by_digit(spare_columns[: len(keys)], spare_values, shift + _DIGIT_BITS, keys, carried, cursors)


@helper
def _insertion_sort(keys: OutInts, carried: OutFloats) -> None:
    for at in range(1, len(keys)):
        key, value, place = keys[at], carried[at], at
        while place and keys[np.uint64(place - 1)] > key:
            keys[np.uint64(place)], carried[np.uint64(place)] = (
                keys[np.uint64(place - 1)],
                carried[np.uint64(place - 1)],
            )
            place -= 1
        keys[place], carried[place] = key, value


@helper
def _sort_by_digit(
    keys: Ints, carried: Floats, shift: int, out_keys: OutInts, out_carried: OutFloats, cursors: OutLongs
) -> None:
    mask, before = (1 << _DIGIT_BITS) - 1, 0
    for digit in range(mask + 1):
        cursors[digit] = 0
    for at in range(len(keys)):
        cursors[np.uint64(keys[at] >> shift & mask)] += 1
    for digit in range(mask + 1):
        cursors[digit], before = before, before + cursors[digit]
    for at in range(len(keys)):
        own = np.uint64(keys[at] >> shift & mask)
        place = np.uint64(cursors[own])
        cursors[own] += 1
        out_keys[place], out_carried[place] = keys[at], carried[at]


@kernel
def merge_repeats(indptr: OutLongs, columns: OutInts, values: OutFloats, add: bool) -> int:
    size = first = 0
    for row in range(len(indptr) - 1):
        previous, running = -1, 0.0
        for entry in range(first, indptr[row + 1]):
            repeat = columns[entry] == previous
            running = running + values[entry] if repeat and add else np.float64(values[entry])
            size += not repeat
            previous = columns[entry]
            columns[size - 1] = previous
            values[size - 1] = running
        first = indptr[row + 1]
        indptr[row + 1] = size
    return size
