"""One column of a source table, and how to point at a bad cell in it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from penchant.compute.distinct import number_texts
from penchant.compute.jit import Bytes, Flags, Ints, Longs
from penchant.compute.pool import spans
from penchant.errors import DataError


def is_text(array: Any) -> bool:
    return pa.types.is_string(array.type) or pa.types.is_large_string(array.type)


def decoded(categorical: Any) -> Any:
    kind = categorical.type.value_type
    kind = pa.large_string() if pa.types.is_string_view(kind) else kind
    return pa.chunked_array([chunk.dictionary.cast(kind).take(chunk.indices) for chunk in categorical.chunks], kind)


def text_buffers(text: Any) -> tuple[Longs, Bytes]:
    """Where each cell of a string array starts, and the bytes of them all."""
    _, starts, characters = text.buffers()
    offsets = np.frombuffer(starts, np.int32 if text.type == pa.string() else np.int64)[text.offset :][: len(text) + 1]
    return offsets.astype(np.int64, copy=False), np.frombuffer(characters or b"", np.uint8)[: offsets[-1]]


def _rising_rows(text: Any, rows: Longs) -> Any:
    """`text.take(rows)`, which in Arrow would first copy all the chunks into one."""
    edges = np.cumsum([0, *map(len, text.chunks)])
    parts = zip(text.chunks, edges, np.split(rows, rows.searchsorted(edges[1:-1])), strict=False)
    taken = pa.chunked_array([chunk.take(inside - edge) for chunk, edge, inside in parts], text.type)
    return taken.cast(pa.large_string()).combine_chunks()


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

    def __len__(self) -> int:
        return len(self.cells)

    @cached_property
    def encoded(self) -> tuple[Any, Ints]:
        """The distinct cells as an Arrow array (blank ones null), and each row's index among them."""
        cells = self.cells
        if pa.types.is_dictionary(cells.type):
            cells = decoded(cells)  # Categories may include unused ones.
        if pa.types.is_nested(cells.type):
            raise self.error(0, "holds several values, where one is expected")
        if is_text(cells) or pa.types.is_string_view(cells.type) or pa.types.is_null(cells.type):
            text = cells if is_text(cells) else cells.cast(pa.large_string())
            text = text.fill_null("") if text.null_count else text
            firsts, codes = number_texts(map(text_buffers, filter(len, text.chunks)), len(text))
            return self._tidied(_rising_rows(text, firsts)), codes
        whole = pc.dictionary_encode(cells, null_encoding="encode").combine_chunks()
        return whole.dictionary, whole.indices.to_numpy()

    def spread(self, by_distinct: NDArray[Any]) -> NDArray[Any]:
        """A number for each row, given one for each distinct cell."""
        codes = self.encoded[1]
        by_row = np.empty(len(codes), by_distinct.dtype)
        for span in spans(len(codes), 1 << 15):  # NumPy first widens the indices, which then stay in the cache.
            by_distinct.take(codes[span], out=by_row[span], mode="clip")
        return by_row

    def take(self, rows: NDArray[np.integer], place: Callable[[int], str]) -> "Column":
        """These rows alone; `place` knows them by their new numbers."""
        distinct, codes = self.encoded
        return Column(self.name, pa.chunked_array([distinct.take(codes[rows])]), place, self.separator)

    def _tidied(self, cells: Any) -> Any:
        """`cells` with blank text made null and, from a text file, without spaces around them."""
        trimmed = pc.utf8_trim_whitespace(cells)
        blank, kept = pc.equal(trimmed, ""), trimmed if self.separator else cells
        return pc.if_else(blank, None, kept) if pc.any(blank).as_py() else kept

    def refuse(self, bad_distinct: Flags, problem: str) -> None:
        """Raise for the first row whose distinct cell is marked."""
        if bad_distinct.any():
            raise self.error(int(bad_distinct[self.encoded[1]].argmax()), problem)

    def error(self, row: int, problem: str) -> DataError:
        cell = self.cells[row].as_py()
        shown = "" if cell is None or cell == "" else f" ({cell!r:.60})"
        return DataError(f"Column {self.name!r} in {self.place(row)}{shown} {problem}.")
