"""Numbering the distinct texts of a column.

Arrow can do this too, but its hash table took longer than parsing the file that the ids came from.
Here a key is two words in the table itself: a text of up to 14 bytes, or a salted 127-bit digest
of a longer one.
"""

import secrets
from typing import Any

import numpy as np

from penchant.runtime.jit import Bytes, Longs, OutInts, OutLongMatrix, OutLongs, helper, kernel
from penchant.runtime.random import scramble
from penchant.runtime.simd import prefetch
from penchant.runtime.words import word_at

_HEAD, _TAIL, _NUMBER = range(3)
_BATCH = 128
_DIGEST = -1 << 63


class Numbering:
    """Numbers texts in the order in which they first come, a chunk at a time."""

    def __init__(self) -> None:
        self._salt = secrets.randbits(62) | 1  # It changes no result, but keeps crafted ids from all colliding.
        self._table, self._keys = np.zeros((1 << 9, 3), np.int64), np.empty((_BATCH, 3), np.int64)
        self._count = 0

    def add(self, starts: Longs, characters: Bytes, numbers: OutInts) -> Longs:
        """Write each text's number, and return the rows that bring a new one."""
        firsts, row, before = np.empty(len(numbers), np.int64), 0, self._count
        while row < len(numbers):
            if len(self._table) // 2 - self._count < _BATCH:
                smaller, self._table = self._table, np.zeros((4 * len(self._table), 3), np.int64)
                _move(smaller, self._table, self._salt)
            scratch = self._table, self._keys, firsts[self._count - before :]
            row, self._count = _number(starts[row:], characters, self._salt, row, self._count, *scratch, numbers)
        return firsts[: self._count - before]


@helper
def _word(characters: Bytes, start: int, stop: int) -> Any:
    """Up to seven bytes, with their count above them."""
    length = min(stop - start, 7)
    return word_at(characters, start) & (1 << 8 * length) - 1 | (length + 1) << 56


@helper
def _key(characters: Bytes, start: int, stop: int, salt: int) -> tuple[Any, Any]:
    head = _word(characters, start, stop)
    if stop - start <= 7:
        return head, 0
    tail = _word(characters, start + 7, stop)
    for at in range(start + 14, stop, 7):
        word = _word(characters, at, stop)
        head = np.int64(scramble(head + salt)) ^ word | _DIGEST
        tail = np.int64(scramble(tail - salt)) + word
    return head, tail


@helper
def _home(table: OutLongMatrix, head: int, tail: int, salt: int) -> Any:
    return np.int64(scramble(head + tail * salt)) & len(table) - 1


@helper
def _probe(table: OutLongMatrix, head: int, tail: int, home: int) -> np.uint64:
    """The slot where the key is, or else where it belongs."""
    slot = np.uint64(home)
    while (table[slot, _HEAD] ^ head | table[slot, _TAIL] ^ tail) != 0 and table[slot, _HEAD] != 0:
        slot = slot + np.uint64(1) & np.uint64(len(table) - 1)
    return slot


@kernel
def _move(smaller: OutLongMatrix, table: OutLongMatrix, salt: int) -> None:
    for old in range(len(smaller)):
        head, tail = smaller[old, _HEAD], smaller[old, _TAIL]
        if head:
            slot = _probe(table, head, tail, _home(table, head, tail, salt))
            table[slot, _HEAD], table[slot, _TAIL], table[slot, _NUMBER] = head, tail, smaller[old, _NUMBER]


@kernel
def _number(
    starts: Longs, characters: Bytes, salt: int, row: int, count: int,
    table: OutLongMatrix, keys: OutLongMatrix, firsts: OutLongs, numbers: OutInts,
) -> tuple[int, int]:  # fmt: skip
    """Number texts from `row` on, while the table has room. Returns the next row and the new count."""
    before = count
    for first in range(0, len(starts) - 1, _BATCH):
        if len(table) // 2 - count < _BATCH:
            break
        batch = starts[first : first + _BATCH + 1]
        for at in range(len(batch) - 1):  # Slots are fetched for a whole batch before any is read.
            head, tail = _key(characters, batch[at], batch[at + 1], salt)
            home = _home(table, head, tail, salt)
            keys[at, _HEAD], keys[at, _TAIL], keys[at, _NUMBER] = head, tail, home
            prefetch(table, home, 0)
        for at in range(len(batch) - 1):
            head, tail = keys[at, _HEAD], keys[at, _TAIL]
            slot = _probe(table, head, tail, keys[at, _NUMBER])
            if not table[slot, _HEAD]:
                table[slot, _HEAD], table[slot, _TAIL], table[slot, _NUMBER] = head, tail, count
                firsts[count - before] = row
                count += 1
            numbers[np.uint64(row)] = table[slot, _NUMBER]
            row += 1
    return row, count
