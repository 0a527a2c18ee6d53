"""Cutting delimited text into cells, and cells into numbers, for the plain cases that need no full parser."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from penchant.runtime.jit import Bytes, Ints, Longs, OutBytes, OutInts, OutLongs, helper, kernel
from penchant.runtime.simd import lowest_bit
from penchant.runtime.words import STRETCH, places_of, put_word, word_at

_ZERO, _QUOTE, _FEED, _RETURN = b'0"\n\r'
_EACH_BYTE = 0x0101010101010101
_MOST_DIGITS = 16


def plain_columns(block: bytes, delimiter: int, width: int, wanted: Sequence[int]) -> list[tuple[Longs, Bytes]] | None:
    """Each wanted column's starts and bytes, if every line has `width` cells and ends in a line feed."""
    characters, ends = np.frombuffer(block, np.uint8), np.empty(len(block) + 2, np.int32)
    rows, returns = (int(np.count_nonzero(characters == end)) if end in block else 0 for end in (_FEED, _RETURN))
    if not _find_ends(characters, delimiter, width, rows, returns, ends):
        return None
    columns = []
    for position in wanted:
        starts, cells = np.empty(rows + 1, np.int64), np.empty(len(block) + 8, np.uint8)
        _copy_column(characters, ends, width, position, starts, cells)
        columns.append((starts, cells[: starts[-1]]))
    return columns


@kernel
def _find_ends(characters: Bytes, delimiter: int, width: int, feeds: int, returns: int, ends: OutInts) -> bool:
    """Where each cell ends, after a first entry of -1. Returns whether the lines are even."""
    ends[0], count = -1, np.uint64(1)
    for start in range(0, len(characters), STRETCH):
        bits = places_of(characters, start, delimiter) | places_of(characters, start, _FEED)
        while bits:
            ends[count], count, bits = start + lowest_bit(bits), count + np.uint64(1), bits & bits - 1
    if np.int64(count) != feeds * width + 1 or ends[np.int64(count) - 1] != len(characters) - 1:
        return False
    for row in range(1, feeds + 1):
        end = ends[np.uint64(row * width)]
        if characters[np.uint64(end)] != _FEED:
            return False
        returns -= int(characters[end - 1] == _RETURN)
    return not returns


@kernel
def _copy_column(characters: Bytes, ends: Ints, width: int, position: int, starts: OutLongs, cells: OutBytes) -> None:
    size = starts[0] = 0
    for row in range(len(starts) - 1):
        cell = np.uint64(row * width + position)
        first, stop = ends[cell] + 1, np.int64(ends[cell + np.uint64(1)])
        stop -= int(position == width - 1 and characters[np.uint64(stop - 1)] == _RETURN)
        put_word(cells, size, word_at(characters, first))  # The next cell overwrites what is too much.
        for at in range(first + 8, stop, 8):
            put_word(cells, size + at - first, word_at(characters, at))
        size += stop - first
        starts[np.uint64(row + 1)] = size


def plain_integers(starts: Longs, characters: Bytes) -> Longs | None:
    """The texts as numbers, if each is at most 16 digits and has no zero in front."""
    numbers = np.empty(len(starts) - 1, np.int64)
    return numbers if _parse_integers(starts, characters, numbers) else None


@helper
def _digits(characters: Bytes, start: int, length: int) -> tuple[Any, Any]:
    """One to eight digits as a number, in three multiplications; and bits that are set if any is no digit."""
    word = (word_at(characters, start) ^ _ZERO * _EACH_BYTE) << 64 - 8 * length
    faults = (word | word + 0x76 * _EACH_BYTE) & ~(0x7F * _EACH_BYTE)
    word = (word * 10 + (word >> 8)) & 0x00FF00FF00FF00FF
    word = (word * 100 + (word >> 16)) & 0x0000FFFF0000FFFF
    return (word * 10_000 + (word >> 32)) & 0xFFFFFFFF, faults


@kernel
def _parse_integers(starts: Longs, characters: Bytes, numbers: OutLongs) -> bool:
    for row in range(np.uint64(len(numbers))):
        first, stop = starts[row], starts[row + np.uint64(1)]
        if not 0 < stop - first <= _MOST_DIGITS:
            return False
        number, faults = _digits(characters, max(first, stop - 8), min(stop - first, 8))
        if stop - first > 8:
            front, front_faults = _digits(characters, first, stop - first - 8)
            number, faults = front * 10**8 + number, faults | front_faults
        if (faults != 0) | ((characters[np.uint64(first)] == _ZERO) & (stop - first > 1)):
            return False
        numbers[row] = number
    return True


@kernel
def scan_quotes(characters: Bytes, delimiter: int) -> tuple[int, int, bool]:
    """Where the last whole row of CSV ends; the first quote that is not closed on its line, or -1; and whether
    any cell goes on after its closing quote.
    """
    end, unclosed, opened, inside, may_open, goes_on = 0, -1, 0, False, True, False
    for at in range(len(characters)):
        character = characters[at]
        ends_line = (character == _FEED) | (character == _RETURN)
        if character == _QUOTE:
            if may_open and not inside and (at == 0 or characters[at - 1] != _QUOTE):
                opened = at
            inside = may_open and not inside  # A doubled quote closes the cell and opens it again.
        elif not inside:
            goes_on |= may_open and at > 0 and characters[at - 1] == _QUOTE and not ends_line and character != delimiter
            may_open = ends_line or character == delimiter
            end = at + 1 if ends_line else end
        elif ends_line and unclosed < 0:
            unclosed = opened
    return end, unclosed, goes_on
