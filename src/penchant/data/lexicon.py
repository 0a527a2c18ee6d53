"""Sorting and searching text as Arrow holds it: where each piece starts, and the bytes of them all."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from numba import types

from penchant.runtime.jit import Bytes, Ints, Longs, OutInts, OutLongs, helper, kernel

_Encoded = Annotated[bytes, types.Bytes(types.uint8, 1, "C", readonly=True)]


@dataclass(frozen=True, eq=False)
class Lexicon:
    """Rising texts, which can be searched where they lie."""

    starts: Longs
    characters: Bytes
    by_length: bool
    """Whether shorter ones come first, as among whole numbers."""

    @classmethod
    def of(cls, starts: Longs, characters: Bytes) -> Self | None:
        orders = (by_length for by_length in (False, True) if _is_rising(starts, characters, by_length))
        return next((cls(starts, characters, by_length) for by_length in orders), None)

    def find(self, text: bytes) -> int:
        """The index of `text` or, if it is not here, the complement (~) of the index that it would get."""
        return _find_one(self.starts, self.characters, self.by_length, text)

    def find_all(self, starts: Longs, characters: Bytes) -> Ints:
        found = np.empty(len(starts) - 1, np.int32)
        _find_all(self.starts, self.characters, self.by_length, starts, characters, found)
        return found


def sorting_keys(starts: Longs, characters: Bytes) -> Longs:
    """Numbers that never fall where the texts rise: the first bytes after those that all share."""
    keys = np.empty(len(starts) - 1, np.int64)
    _sorting_keys(starts, characters, keys)
    return keys


@kernel
def _sorting_keys(starts: Longs, characters: Bytes, keys: OutLongs) -> None:
    shared = starts[1] - starts[0] if len(keys) else 0
    for index in range(len(keys)):
        limit, shared = min(shared, starts[index + 1] - starts[index]), 0
        while shared < limit and characters[starts[index] + shared] == characters[starts[0] + shared]:
            shared += 1
    for index in range(len(keys)):
        key, first = 0, starts[index] + shared
        for at in range(first, first + 8):
            key = key << 8 | (characters[at] if at < starts[index + 1] else 0)
        keys[index] = key ^ -1 << 63


@helper
def _compare(starts: Longs, characters: Bytes, index: int, by_length: bool, key: Bytes, first: int, stop: int) -> int:
    """Below zero if the text at `index` comes before `key[first:stop]`, and zero if they are equal."""
    start = starts[index]
    length, longer = starts[index + 1] - start, starts[index + 1] - start - (stop - first)
    if by_length and longer:
        return longer
    for step in range(min(length, stop - first)):
        difference = np.int64(characters[np.uint64(start + step)]) - np.int64(key[np.uint64(first + step)])
        if difference:
            return int(difference)
    return longer


@helper
def _search(starts: Longs, characters: Bytes, by_length: bool, key: Bytes, first: int, stop: int, guess: int) -> int:
    low, high, middle = 0, len(starts) - 1, guess
    while low < high:
        order = _compare(starts, characters, middle, by_length, key, first, stop)
        if order == 0:
            return middle
        low, high = (middle + 1, high) if order < 0 else (low, middle)
        middle = (low + high) >> 1
    return ~low


@kernel
def _is_rising(starts: Longs, characters: Bytes, by_length: bool) -> bool:
    for index in range(1, len(starts) - 1):
        if _compare(starts, characters, index - 1, by_length, characters, starts[index], starts[index + 1]) >= 0:
            return False
    return True


@kernel
def _find_one(starts: Longs, characters: Bytes, by_length: bool, key: _Encoded) -> int:
    return _search(starts, characters, by_length, key, 0, len(key), (len(starts) - 1) >> 1)


@kernel
def _find_all(
    starts: Longs, characters: Bytes, by_length: bool, key_starts: Longs, keys: Bytes, found: OutInts
) -> None:
    following = 0  # Keys mostly come in the same order, so the text after the last one found is tried first.
    for at in range(len(found)):
        guess = min(following, len(starts) - 2)
        index = _search(starts, characters, by_length, keys, key_starts[at], key_starts[at + 1], guess)
        found[at], following = index, index + 1 if index >= 0 else ~index
