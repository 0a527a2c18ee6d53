"""Kernels on text as Arrow holds it: where each piece starts, and the bytes of them all."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from numba import types

from penchant.compute.jit import Bytes, Ints, Longs, OutInts, helper, kernel

_Encoded = Annotated[bytes, types.Bytes(types.uint8, 1, "C", readonly=True)]
_ZERO, _QUOTE, _FEED, _RETURN = b'0"\n\r'


def small_integers(starts: Longs, characters: Bytes) -> Ints | None:
    """The texts as numbers, if each is at most nine digits and has no zero in front."""
    numbers = np.empty(len(starts) - 1, np.int32)
    return numbers if _parse_integers(starts, characters, numbers) else None


@kernel
def _parse_integers(starts: Longs, characters: Bytes, numbers: OutInts) -> bool:
    for row in range(len(numbers)):
        first, length = np.uint64(starts[row]), starts[row + 1] - starts[row]
        if not 0 < length < 10 or (length > 1 and characters[first] == _ZERO):
            return False
        number = 0
        for step in range(np.uint64(length)):
            digit = np.int64(characters[first + step]) - _ZERO
            if not 0 <= digit <= 9:
                return False
            number = 10 * number + digit
        numbers[row] = number
    return True


@kernel
def scan_quotes(characters: Bytes, delimiter: int) -> tuple[int, int]:
    """Where the last whole row of CSV ends; and the first quote that is not closed on its line, or -1."""
    end, unclosed, opened, inside, may_open = 0, -1, 0, False, True
    for at in range(len(characters)):
        character = characters[at]
        ends_line = character == _FEED or character == _RETURN  # noqa: SIM109
        if character == _QUOTE:
            if may_open and not inside and (at == 0 or characters[at - 1] != _QUOTE):
                opened = at
            inside = may_open and not inside  # A doubled quote closes the cell and opens it again.
        elif not inside:
            may_open = ends_line or character == delimiter
            end = at + 1 if ends_line else end
        elif ends_line and unclosed < 0:
            unclosed = opened
    return end, unclosed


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
def _find_all(starts: Longs, characters: Bytes, by_length: bool, key_starts: Longs, keys: Bytes, found: OutInts) -> None:
    following = 0  # Keys mostly come in the same order, so the text after the last one found is tried first.
    for at in range(len(found)):
        guess = min(following, len(starts) - 2)
        index = _search(starts, characters, by_length, keys, key_starts[at], key_starts[at + 1], guess)
        found[at], following = index, index + 1 if index >= 0 else ~index
