"""Delimited text files, with every cell read as text."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from penchant.errors import DataError, SettingError
from penchant.io.layout import STAND_IN, Layout, delimiter_for, find_layout, with_stand_in
from penchant.io.tables import Block, ReadAgain
from penchant.io.text_stream import TextStream, whole_lines
from penchant.io.tokenizer import plain_columns, scan_quotes

_LONGEST_CELL = 1 << 24
_SMALL_BLOCK = 1 << 17  # not worth loading a kernel for


@dataclass(frozen=True)
class TextOptions:
    separator: str | None = None
    header: bool | None = None
    encoding: str | None = None
    sheet: str | int | None = None
    of_titles: bool = False

    def __post_init__(self) -> None:
        for name, kind in (("separator", str), ("header", bool), ("encoding", str)):
            if not isinstance(getattr(self, name), kind | None):
                raise SettingError(f"{name} must be a {kind.__name__}, not {getattr(self, name)!r}.")


class _Ragged(DataError):
    pass


class TextFile:
    def __init__(self, stream: TextStream, lines: list[str], options: TextOptions, chosen: Collection[str]) -> None:
        self._stream, self.label, self.expected_rows = stream, str(stream.path), stream.expected_rows(lines)
        self._layout = layout = find_layout(lines, options.separator, options.header, chosen)
        self._quoted, self._starts_quoted = layout.quoted, any('"' in line for line in lines)
        self._delimiter = delimiter_for(layout.separator)
        self.separator: str | None = layout.separator
        self.named = layout.names is not None
        self.names = layout.names or [str(at) for at in range(layout.width)]

    def blocks(self, positions: Sequence[int]) -> Iterator[Block]:
        for block in self._stream.blocks(self._layout.skipped_lines, self._end_of_rows):
            yield partial(self._cells, block, positions)

    def _has_quotes(self, block: bytes) -> bool:
        return self._quoted and b'"' in block

    def _end_of_rows(self, block: bytes) -> int:
        if not self._has_quotes(block):
            return whole_lines(block)
        end, *_ = scan_quotes(np.frombuffer(block, np.uint8), self._layout.separator.encode()[-1])
        return end if end or len(block) < _LONGEST_CELL else whole_lines(block)

    def _cells(self, block: bytes, positions: Sequence[int]) -> list[Any]:
        if self._delimiter != self._layout.separator or self._delimiter == " ":
            block = with_stand_in(block.decode(), self._layout.separator).encode()
        parse = partial(parse_block, self._stream, self._layout, block, positions)
        if not self._has_quotes(block):
            return parse(quoted=False)
        end, unclosed, goes_on = scan_quotes(np.frombuffer(block, np.uint8), ord(self._delimiter))
        if unclosed < 0 and (self._starts_quoted or not goes_on):
            return parse(quoted=True)
        # A quote that is only text, as in "Weird Al, would swallow the rows up to the next one without an error.
        whole_rows = False
        with suppress(_Ragged):  # Text that really spans lines does not look like whole rows.
            whole_rows = bool(parse(quoted=False))
        if whole_rows and not self._starts_quoted:
            self._quoted = False
            raise ReadAgain
        if unclosed >= 0 and (whole_rows or end < len(block) or block.count(b'"') % 2):
            start = block[unclosed + 1 : unclosed + 41].decode(errors="replace")
            raise DataError(
                f"A quote in {self.label} before {start!r} is never closed on its line. Close or remove it."
            )
        return parse(quoted=True)


def _plain_cells(block: bytes, delimiter: str, width: int, positions: Sequence[int]) -> list[Any] | None:
    """Most blocks of a large file are even rows of short cells, on which Arrow's parser takes three times as long."""
    if width == 1 or len(block) < _SMALL_BLOCK or not (cut := plain_columns(block, ord(delimiter), width, positions)):
        return None
    texts = [pa.LargeStringArray.from_buffers(len(one[0]) - 1, *map(pa.py_buffer, one)) for one in cut]
    try:
        for text in () if block.isascii() else texts:
            text.validate(full=True)
    except pa.ArrowInvalid:
        return None
    return [pa.chunked_array([text]) for text in texts]


def parse_block(stream: TextStream, layout: Layout, block: bytes, positions: Sequence[int], quoted: bool) -> list[Any]:
    """The cells of whole rows, in which one character stands between cells."""
    delimiter, ragged = delimiter_for(layout.separator), []
    if not quoted and (cells := _plain_cells(block, delimiter, layout.width, positions)):
        return cells

    def on_ragged(row: Any) -> str:
        if not row.text.strip(delimiter + " \t"):
            return "skip"
        ragged.append(row)
        return "error"

    names, wanted = [str(at) for at in range(layout.width)], [str(at) for at in positions]
    try:
        return pyarrow.csv.read_csv(
            pa.BufferReader(block),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(block) + 1),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter, quote_char=quoted and '"', newlines_in_values=quoted, invalid_row_handler=on_ragged
            ),
            pyarrow.csv.ConvertOptions(include_columns=wanted, column_types=dict.fromkeys(wanted, pa.large_string())),
        ).columns
    except pa.ArrowInvalid as error:
        if ragged:
            raise _Ragged(
                f"The line {ragged[0].text.replace(STAND_IN, layout.separator)[:80]!r} of {stream.path} has "
                f"{ragged[0].actual_columns} cells where the others have {layout.width}. Mend or remove it."
            ) from None
        if "UTF8" in str(error):
            raise stream.undecodable() from None
        raise
