"""Delimited text files, with every cell read as text."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.csv

from penchant.data.column import MEND
from penchant.errors import DataError, SettingError
from penchant.io.layout import STAND_IN, Layout, delimiter_for, find_layout, with_stand_in
from penchant.io.quotes import Quotes
from penchant.io.tables import Block, ReadAgain
from penchant.io.text_stream import LONGEST_LINE, TextStream, count_lines, whole_lines

_MOST_CELLS = 200_000


@dataclass(frozen=True)
class TextOptions:
    separator: str | None = None
    header: bool | None = None
    encoding: str | None = None
    sheet: str | int | None = None
    of_titles: bool = False
    on_ragged: Callable[[Ragged], None] | None = None
    """Is told of the lines with too few or too many cells, which are then left out. Otherwise they are errors."""

    def __post_init__(self) -> None:
        for name, kind in (("separator", str), ("header", bool), ("encoding", str)):
            if not isinstance(getattr(self, name), kind | None):
                raise SettingError(f"{name} must be a {kind.__name__}, not {getattr(self, name)!r}.")


@dataclass(frozen=True)
class Ragged:
    """The lines of one block that have too few or too many cells."""

    block: tuple[str, int]
    count: int
    place: Callable[[], str]
    """Says where the first one is."""


class TextFile:
    def __init__(self, stream: TextStream, lines: list[str], options: TextOptions, chosen: Collection[str]) -> None:
        self.stream, self.label, self.expected_rows = stream, stream.label, stream.expected_rows(lines)
        if any(len(line) > _MOST_CELLS < max(map(line.count, ",;|\t ")) for line in lines):
            raise DataError(f"{self.label} has a line of over {_MOST_CELLS:,} cells. Save it with a row for each pair.")
        self.layout = layout = find_layout(lines, options.separator, options.header, chosen)
        self.lines, self._on_ragged = lines, options.on_ragged
        self._quoted, self._starts_quoted = layout.quoted, any('"' in line for line in lines)
        self._delimiter, self._quotes = delimiter_for(layout.separator), Quotes(layout.separator.encode()[-1])
        self._is_prepared = self._delimiter == layout.separator != " "
        self._is_tidy = self._is_prepared
        """Whether every quote so far closes at the end of its cell, on its own line. Then any line end ends a row."""
        self.separator: str | None = layout.separator
        self.named = layout.names is not None
        self.names = layout.names or [str(at) for at in range(layout.width)]

    def blocks(self, positions: Sequence[int]) -> Iterator[Block]:
        is_tidy = self._is_tidy
        for number, block in enumerate(self._blocks()):
            yield partial(self._cells, number, block, positions, is_tidy)

    def _blocks(self) -> Iterator[bytes]:
        return self.stream.blocks(self.layout.skipped_lines, self._end_of_rows)

    def _has_quotes(self, block: bytes) -> bool:
        return self._quoted and b'"' in block

    def _end_of_rows(self, block: bytes) -> int:
        lines = whole_lines(block)
        if self._is_tidy or not self._has_quotes(block):
            return lines
        self._notice_backslashes(block)
        end = self._quotes.rows_end(block.removesuffix(b"\r"))
        return end if end or len(block) < LONGEST_LINE // 2 else lines

    def _notice_backslashes(self, block: bytes) -> None:
        if not self._quotes.backslashes and b'\\"' in block:
            escaping = replace(self._quotes, backslashes=True)
            usual, other = (one.cells_end(block, multiline=True, goes_on=False) for one in (self._quotes, escaping))
            if other > usual and other >= escaping.rows_end(block):
                self._quotes = escaping

    def _cells(self, number: int, block: bytes, positions: Sequence[int], is_tidy: bool) -> list[Any]:
        if not self._is_prepared:
            block = with_stand_in(block.decode(), self.layout.separator).encode()
        quoted = self._has_quotes(block)
        if quoted and is_tidy and self._quotes.cells_end(block, multiline=False, goes_on=False) < len(block):
            self._is_tidy = False
            raise ReadAgain
        if quoted and not is_tidy:
            self._notice_backslashes(block)
        block = self._quotes.doubled(block) if quoted else block
        if quoted and not is_tidy:
            self._check_quotes(block, positions)
        cells, ragged = parse_block(self.stream, self.layout, block, positions, quoted)
        if ragged:
            place = partial(self._line, number, _lines_before(block, ragged[0].text))
            if self._on_ragged is None:
                raise ragged_error(place(), ragged[0], self.layout)
            self._on_ragged(Ragged((self.label, number), len(ragged), place))
        return cells

    def _line(self, number: int, within: int) -> str:
        """Lines are counted only when one has to be named, by reading up to it again."""
        before = self.layout.skipped_lines + sum(map(count_lines, islice(copy(self)._blocks(), number)))
        return f"line {before + within + 1:,} of {self.label}"

    def _check_quotes(self, block: bytes, positions: Sequence[int]) -> None:
        """A quote that is only text, as in "Weird Al, would swallow the rows up to the next one without an error."""
        quotes = Quotes(ord(self._delimiter))
        unclosed = quotes.cells_end(block, multiline=False, goes_on=True)
        if unclosed == len(block) and (self._starts_quoted or quotes.cells_end(block, False, False) == len(block)):
            return
        # Text that really spans lines does not look like whole rows.
        whole_rows = not parse_block(self.stream, self.layout, block, positions, quoted=False)[1]
        if whole_rows and not self._starts_quoted:
            self._quoted = False
            raise ReadAgain
        if unclosed < len(block) and (whole_rows or quotes.rows_end(block) < len(block) or block.count(b'"') % 2):
            start = block[unclosed + 1 : unclosed + 41].decode(errors="replace")
            raise DataError(
                f"A quote in {self.label} before {start!r} is never closed on its line. Close or remove it."
            )


def _lines_before(block: bytes, line: str) -> int:
    found = re.search(rb"(?<![^\r\n])" + re.escape(line.encode()) + rb"[\r\n]", block)
    return count_lines(block[: found.start()]) if found else 0


def ragged_error(place: str, row: Any, layout: Layout) -> DataError:
    text = row.text.replace(STAND_IN, layout.separator)[:80]
    return DataError(
        f"In {place}, {text!r} has {row.actual_columns} cells where the others have {layout.width}. {MEND}."
    )


def parse_block(
    stream: TextStream, layout: Layout, block: bytes, positions: Sequence[int], quoted: bool
) -> tuple[list[Any], list[Any]]:
    """The cells of whole rows, in which one character stands between cells; and the rows of another length."""
    delimiter, ragged = delimiter_for(layout.separator), []

    def on_ragged(row: Any) -> str:
        if row.text.strip(delimiter + " \t"):
            ragged.append(row)
        return "skip"

    names, wanted = [str(at) for at in range(layout.width)], [str(at) for at in positions]
    table = pyarrow.csv.read_csv(
        pa.BufferReader(block),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(block) + 1),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter, quote_char=quoted and '"', newlines_in_values=quoted, invalid_row_handler=on_ragged
        ),
        pyarrow.csv.ConvertOptions(
            include_columns=wanted, column_types=dict.fromkeys(wanted, pa.large_string()), check_utf8=False
        ),
    )
    try:
        table.validate(full=not block.isascii())
    except pa.ArrowInvalid:
        raise stream.undecodable() from None
    return table.columns, ragged
