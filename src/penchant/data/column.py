"""One column of a source table, and how to point at a bad cell in it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from penchant.data.distinct import Numbering
from penchant.errors import DataError
from penchant.linalg.indexing import looked_up, marked
from penchant.runtime.jit import Bytes, Flags, Ints, Longs, OutInts

_CHUNK_ROWS = 1 << 18


def is_text(array: Any) -> bool:
    return pa.types.is_string(array.type) or pa.types.is_large_string(array.type)


def is_number(array: Any) -> bool:
    return pa.types.is_integer(array.type) or pa.types.is_floating(array.type)


def decoded(categorical: Any) -> Any:
    kind = categorical.type.value_type
    kind = pa.large_string() if kind in (pa.string(), pa.string_view()) else kind  # Spelled out, text may pass 2 GB.
    return pa.chunked_array([chunk.dictionary.cast(kind).take(chunk.indices) for chunk in categorical.chunks], kind)


def text_buffers(text: Any) -> tuple[Longs, Bytes]:
    """Where each cell of a string array starts, and the bytes of them all."""
    _, starts, characters = text.buffers()
    offsets = np.frombuffer(starts, np.int32 if text.type == pa.string() else np.int64)[text.offset :][: len(text) + 1]
    return offsets.astype(np.int64, copy=False), np.frombuffer(characters or b"", np.uint8)[: offsets[-1]]


class Coder:
    """Finds the distinct cells of a column that comes in pieces."""

    def __init__(self) -> None:
        self._numbering, self._found = Numbering(), list[Any]()

    @staticmethod
    def takes(cells: Any) -> bool:
        return is_text(cells) or (pa.types.is_integer(cells.type) and not cells.null_count)

    def add(self, cells: Any, codes: OutInts) -> None:
        if is_text(cells):
            cells = cells.fill_null("") if cells.null_count else cells
            buffers = text_buffers(cells)
        else:
            buffers = np.arange(len(cells) + 1) * cells.type.byte_width, cells.to_numpy().view(np.uint8)
        if len(firsts := self._numbering.add(*buffers, codes)):
            self._found.append(cells.take(firsts).cast(pa.large_string() if is_text(cells) else cells.type))

    def distinct(self) -> Any:
        return pa.concat_arrays(self._found) if self._found else pa.array([], pa.large_string())


def _encode(cells: Any) -> tuple[Any, Ints]:
    if pa.types.is_string_view(cells.type) or pa.types.is_null(cells.type):
        cells = cells.cast(pa.large_string())
    if not Coder.takes(cells) or not len(cells):
        whole = pc.dictionary_encode(cells.combine_chunks(), null_encoding="encode")
        return whole.dictionary, whole.indices.to_numpy()
    if not is_text(cells):
        numbers = cells.chunk(0).to_numpy() if cells.num_chunks == 1 else cells.to_numpy()
        if numbers.min() >= 0 and (limit := int(numbers.max()) + 1) < min(len(numbers) // 2 + (1 << 16), 1 << 31):
            return _used(limit, numbers)  # Small numbers need no hashing.
    coder, codes, row = Coder(), np.empty(len(cells), np.int32), 0
    for piece in (chunk[at : at + _CHUNK_ROWS] for chunk in cells.chunks for at in range(0, len(chunk), _CHUNK_ROWS)):
        coder.add(piece, codes[row : row + len(piece)])
        row += len(piece)
    return coder.distinct(), codes


def _used(limit: int, numbers: NDArray[np.integer]) -> tuple[Any, Ints]:
    used = marked(numbers, limit)
    return pa.array(np.flatnonzero(used)), looked_up(used.cumsum(dtype=np.int32) - 1, numbers)


def matches(text: Any, pattern: str) -> Flags:
    """Which cells match the whole regular expression; an empty cell never does."""
    return pc.match_substring_regex(text, f"^(?:{pattern})$").fill_null(False).to_numpy(zero_copy_only=False)


@dataclass(frozen=True)
class Column:
    """Cells as they were found. Most checks run on the distinct cells, which are far fewer."""

    name: str
    cells: Any
    """An Arrow chunked array."""
    place: Callable[[int], str]
    """Says where a row is, such as "row 7 of ratings.csv"."""
    separator: str | None = None
    """That of the text file which it came from, where every cell is text whatever it means."""
    gathered: bool = False
    """Whether the cells were collected from files: nobody else holds them, and each category is in use."""

    def __len__(self) -> int:
        return len(self.cells)

    @cached_property
    def encoded(self) -> tuple[Any, Ints]:
        """The distinct cells as an Arrow array (blank ones null), and each row's index among them."""
        cells = self.cells
        if pa.types.is_nested(cells.type):
            raise self.error(0, "holds several values, where one is expected")
        if not pa.types.is_dictionary(cells.type):
            distinct, codes = _encode(cells)
        elif self.gathered:
            distinct, codes = cells.chunk(0).dictionary, cells.chunk(0).indices.to_numpy()
        else:
            distinct, codes = _encode(decoded(cells))  # Categories may include unused ones.
        return self._tidied(distinct) if is_text(distinct) else distinct, codes

    def spread(self, by_distinct: NDArray[Any]) -> NDArray[Any]:
        """A number for each row, given one for each distinct cell."""
        return looked_up(by_distinct, self.encoded[1])

    def kept(self, keep: Flags, place: Callable[[int], str]) -> Column:
        """The marked rows alone; `place` knows them by their new numbers."""
        if not (self.gathered and pa.types.is_dictionary(self.cells.type)):
            cells = self.cells.cast(pa.large_string()) if pa.types.is_string_view(self.cells.type) else self.cells
            cells = decoded(cells) if pa.types.is_dictionary(cells.type) else cells
            return replace(self, cells=cells.filter(keep), place=place)
        categories = self.cells.chunk(0).dictionary
        used, codes = _used(len(categories), self.encoded[1][keep])
        coded = pa.DictionaryArray.from_arrays(codes, categories.take(used), safe=False)
        return replace(self, cells=pa.chunked_array([coded]), place=place)

    def head(self) -> Column:
        """The first rows, for a guess at what the column holds."""
        return replace(self, cells=self.cells[:100], gathered=False)

    def void_rows(self) -> Flags | None:
        """Which cells are blank or, in a text file, the column's own name; None if none is."""
        if is_number(self.cells) or pa.types.is_temporal(self.cells.type):
            if not self.cells.null_count and not pa.types.is_floating(self.cells.type):
                return None
            void = self.cells.is_null(nan_is_null=True)
            return void.to_numpy() if pc.any(void).as_py() else None
        distinct = self.encoded[0]
        void = distinct.is_null(nan_is_null=True)
        if self.separator and is_text(distinct) and not self.name.isdecimal():
            void = pc.or_kleene(void, pc.equal(distinct, self.name))
        return self.spread(void.to_numpy(zero_copy_only=False)) if pc.any(void).as_py() else None

    def _tidied(self, cells: Any) -> Any:
        """`cells` with blank text made null and, from a text file, without spaces around them."""
        trimmed = pc.utf8_trim_whitespace(cells)
        blank, kept = pc.equal(trimmed, ""), trimmed if self.separator else cells
        return pc.if_else(blank, None, kept) if pc.any(blank).as_py() else kept

    def refuse(self, bad_distinct: Flags, problem: str) -> None:
        """Raise for the first row whose distinct cell is marked."""
        if bad_distinct.any():
            raise self.error(int(self.spread(bad_distinct).argmax()), problem)

    def error(self, row: int, problem: str) -> DataError:
        cell = self.cells[row].as_py()
        shown = "" if cell is None or cell == "" else f" ({cell!r:.60})"
        return DataError(f"Column {self.name!r} in {self.place(row)}{shown} {problem}.")
