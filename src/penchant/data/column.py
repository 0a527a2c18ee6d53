"""One column of a source table, and how to point at a bad cell in it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from penchant.data.distinct import Coder
from penchant.errors import DataError
from penchant.linalg.indexing import looked_up, marked
from penchant.runtime.jit import Bytes, Flags, Ints, Longs

MEND = "Mend it, or leave such rows out with invalid='drop'"

_CHUNK_ROWS = 1 << 18
_VIEWS = (pa.string_view(), pa.binary_view())
_WIDE = {pa.string(): pa.large_string(), pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


def is_text(array: Any) -> bool:
    return pa.types.is_string(array.type) or pa.types.is_large_string(array.type)


def is_number(array: Any) -> bool:
    return pa.types.is_integer(array.type) or pa.types.is_floating(array.type)


def is_bytes(array: Any) -> bool:
    kind = getattr(array.type, "storage_type", array.type)
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(kind)


def decoded(categorical: Any) -> Any:
    kind = categorical.type.value_type
    kind = pa.large_string() if kind in (pa.string(), pa.string_view()) else kind  # Spelled out, text may pass 2 GB.
    return pa.chunked_array([chunk.dictionary.cast(kind).take(chunk.indices) for chunk in categorical.chunks], kind)


def text_buffers(text: Any) -> tuple[Longs, Bytes]:
    """Where each cell of a string array starts, and the bytes of them all."""
    _, starts, characters = text.buffers()
    offsets = np.frombuffer(starts, np.int32 if text.type == pa.string() else np.int64)[text.offset :][: len(text) + 1]
    return offsets.astype(np.int64, copy=False), np.frombuffer(characters or b"", np.uint8)[: offsets[-1]]


def _encode(cells: Any) -> tuple[Any, Ints]:
    if isinstance(cells.type, pa.BaseExtensionType):  # such as UUIDs
        cells = pa.chunked_array([chunk.storage for chunk in cells.chunks], cells.type.storage_type)
    if pa.types.is_null(cells.type):
        cells = cells.cast(pa.large_string())
    kind = _WIDE.get(cells.type, cells.type)
    if not len(cells):
        return pa.array([], kind), np.empty(0, np.int32)
    if pa.types.is_integer(kind) and not cells.null_count:
        numbers = cells.chunk(0).to_numpy() if cells.num_chunks == 1 else cells.to_numpy()
        if numbers.min() >= 0 and (limit := int(numbers.max()) + 1) < min(len(numbers) // 2 + (1 << 16), 1 << 31):
            return _used(limit, numbers)  # Small numbers need no hashing.
    coder = Coder(len(cells))
    for piece in (chunk[at : at + _CHUNK_ROWS] for chunk in cells.chunks for at in range(0, len(chunk), _CHUNK_ROWS)):
        coder.add(piece.cast(kind))
    return coder.finish()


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
            cells = self.cells.cast(_WIDE[self.cells.type]) if self.cells.type in _VIEWS else self.cells
            cells = decoded(cells) if pa.types.is_dictionary(cells.type) else cells
            return replace(self, cells=cells.filter(keep), place=place)
        categories = self.cells.chunk(0).dictionary
        used, codes = _used(len(categories), self.encoded[1][keep])
        coded = pa.DictionaryArray.from_arrays(codes, categories.take(used), safe=False)
        return replace(self, cells=pa.chunked_array([coded]), place=place)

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

    def rows_with(self, names: list[str]) -> Flags:
        """Which cells are among these ids."""
        distinct = self.encoded[0].cast(pa.large_string())
        listed = pc.is_in(distinct, pa.array([*names, *(f"{name}.0" for name in names)], distinct.type))
        return self.spread(listed.to_numpy(zero_copy_only=False))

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
