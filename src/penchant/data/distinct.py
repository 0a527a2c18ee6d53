"""Numbering the distinct cells of a column that comes in pieces, without holding all of them."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from penchant.runtime.jit import Ints

# Arrow hashes the known cells again with each lot of new ones, so a lot is much larger than they are.
_LEAST_BYTES, _AMPLE_BYTES = 1 << 18, 1 << 25
_AMPLE_RATIO, _LEAST_RATIO = 200, 6


class Growing:
    """An array that is written from the front. Its unwritten end takes no memory."""

    def __init__(self, room: int, dtype: Any) -> None:
        self._array, self.size = np.empty(min(room, 1 << 28), dtype), 0

    def more(self, count: int) -> NDArray[Any]:
        if self.size + count > len(self._array):
            smaller, self._array = self._array, np.empty(2 * (self.size + count), self._array.dtype)
            self._array[: self.size] = smaller[: self.size]
        self.size += count
        return self._array[self.size - count : self.size]

    def finish(self) -> NDArray[Any]:
        self._array.resize(self.size, refcheck=False)
        return self._array


class Coder:
    """Numbers cells of one type in the order in which they first come. `room` is how many to expect."""

    def __init__(self, room: int) -> None:
        self._codes, self._known, self._waiting, self._bytes = Growing(room, np.int32), list[Any](), list[Any](), 0

    def add(self, cells: Any) -> None:
        self._waiting.append(cells)
        self._bytes += cells.nbytes
        known = sum(part.nbytes for part in self._known)
        if self._bytes > max(_LEAST_BYTES, _LEAST_RATIO * known, min(_AMPLE_RATIO * known, _AMPLE_BYTES)):
            self._encode()

    def finish(self) -> tuple[Any, Ints]:
        """The distinct cells, and each row's index among them."""
        if self._waiting:
            self._encode()
        return self._known[0], self._codes.finish()

    def _encode(self) -> None:
        coded = pa.chunked_array([*self._known, *self._waiting]).dictionary_encode("encode").chunks
        for chunk in coded[len(self._known) :]:
            self._codes.more(len(chunk))[:] = chunk.indices.to_numpy()
        self._known, self._waiting, self._bytes = [coded[-1].dictionary], [], 0
