"""Delimited text files: where the table starts, how it is separated, and its cells as text."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import charset_normalizer
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from penchant.data.roles import is_known_name
from penchant.errors import DataError, SettingError

_SEPARATORS = ("\t", "::", ";", ",", "|", " ")  # Earlier ones win ties: `1;2;3,5` has a decimal comma.
_STAND_IN = "\x1f"  # for separators of several characters, which CSV parsers do not take
_ENCODING_SAMPLE = 1 << 20
_LAYOUT_LINES = 100
_TITLE_LINES = 30
_is_number = re.compile(r"[+-]?[\d.,]*\d").fullmatch


@dataclass(frozen=True)
class TextOptions:
    separator: str | None = None
    header: bool | None = None
    encoding: str | None = None


@dataclass(frozen=True)
class _Layout:
    separator: str
    quoted: bool
    names: list[str] | None
    width: int
    skipped_lines: int
    evenness: float


class TextFile:
    def __init__(self, path: Path, options: TextOptions, chosen_names: Collection[str]) -> None:
        self.path, self.label = path, str(path)
        with pa.input_stream(path) as stream:
            head = stream.read(_ENCODING_SAMPLE)
        if len(head) == _ENCODING_SAMPLE:
            head = head[: max(head.rfind(b"\n"), head.rfind(b"\r"))]
        self._encoding = options.encoding or self._detect_encoding(head)
        try:
            start = head[: 1 << 18].decode(self._encoding, "replace").lstrip("\ufeff")
        except LookupError:
            raise SettingError(f"Unknown encoding {self._encoding!r}. Try 'utf-8' or 'cp1252'.") from None
        lines = re.split(r"\r\n|\r|\n", start, maxsplit=_LAYOUT_LINES)
        lines = lines[:-1] if len(lines) > _LAYOUT_LINES or len(head) > 1 << 18 else lines
        if not start.strip():
            raise DataError(f"{path} is empty.")
        layouts = [
            _layout(lines, separator, options.header, chosen_names)
            for separator in ([options.separator] if options.separator else _SEPARATORS)
        ]
        self._layout = max(layouts, key=lambda layout: _plausibility(layout, chosen_names))
        self.separator: str | None = self._layout.separator
        self.named = self._layout.names is not None
        self.names = self._layout.names or [str(at) for at in range(self._layout.width)]

    def _detect_encoding(self, head: bytes) -> str:
        found = charset_normalizer.from_bytes(head, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
        if found is None:
            raise DataError(f"{self.path} is not text in a usual encoding. Name its encoding with encoding=.")
        return found.encoding

    def fetch(self, positions: Sequence[int]) -> list[Any]:
        layout, last = self._layout, self._layout.width - 1
        wanted = [str(at) for at in dict.fromkeys([*positions, last])]
        source, encoding, delimiter = self._source()
        ragged: list[Any] = []

        def on_ragged(row: Any) -> str:
            if not row.text.strip(delimiter + " \t"):
                return "skip"
            ragged.append(row)
            return "error"

        def parse(newlines_in_cells: bool) -> Any:
            names = [str(at) for at in range(layout.width)]
            return pyarrow.csv.read_csv(
                source,
                pyarrow.csv.ReadOptions(column_names=names, skip_rows=layout.skipped_lines, encoding=encoding),
                pyarrow.csv.ParseOptions(
                    delimiter=delimiter,
                    quote_char=layout.quoted and '"',
                    newlines_in_values=newlines_in_cells,
                    invalid_row_handler=on_ragged,
                ),
                pyarrow.csv.ConvertOptions(
                    include_columns=wanted, column_types=dict.fromkeys(wanted, pa.large_string())
                ),
            )

        try:
            try:
                table = parse(False)
            except pa.ArrowInvalid:  # Cutting the file at any line end is faster, until one is inside quotes.
                ragged.clear()
                table = parse(True)
        except (pa.ArrowInvalid, UnicodeError) as error:
            raise self._unreadable(error, ragged) from None
        self._refuse_runaway_quote(table[str(last)], delimiter)
        return [table[str(at)] for at in positions]

    def _source(self) -> tuple[Any, str, str]:
        """What to parse, with its encoding and its one-character delimiter."""
        separator = self._layout.separator
        if len(separator.encode()) == 1 and separator != " ":
            return self.path, self._encoding, separator
        with pa.input_stream(self.path) as stream:
            text = _with_stand_in(stream.read().decode(self._encoding), separator)
        return pa.py_buffer(text.encode()), "utf8", _delimiter(separator)

    def _unreadable(self, error: Exception, ragged: list[Any]) -> DataError:
        if ragged:
            text = ragged[0].text.replace(_STAND_IN, self._layout.separator)
            return DataError(
                f"The line {text[:80]!r} of {self.path} has {ragged[0].actual_columns} cells where the others "
                f"have {self._layout.width}. Mend or remove it."
            )
        if isinstance(error, UnicodeError) or "UTF8" in str(error):
            return DataError(f"{self.path} is not all {self._encoding}. Name its encoding with encoding=.")
        if "Empty CSV" in str(error) or "skip initial" in str(error):
            return DataError(f"{self.path} has a header but no rows.")
        return DataError(f"{self.path} cannot be read as a table: {error}")

    def _refuse_runaway_quote(self, cells: Any, delimiter: str) -> None:
        """A quote left open in the last column swallows the following rows without a parse error."""
        row = rf"\n(?:[^\n{re.escape(delimiter)}]*{re.escape(delimiter)}){{{min(self._layout.width - 1, 99)}}}.*"
        for text in cells.chunks:
            if self._layout.width > 1 and len(text) and b"\n" in text.buffers()[2].to_pybytes():
                swallowed = text.filter(pc.match_substring_regex(text, rf"{row}(?:{row}|\n$)"))
                if len(swallowed):
                    start = swallowed[0].as_py()[:40]
                    raise DataError(f"A quote in {self.path} before {start!r} is never closed. Close or remove it.")


def _delimiter(separator: str) -> str:
    return separator if len(separator.encode()) == 1 else _STAND_IN


def _with_stand_in(text: str, separator: str) -> str:
    """`text` with one character between cells."""
    if separator != " ":
        return text.replace(separator, _delimiter(separator))
    text = text.replace("\t", " ")
    while "  " in text:
        text = text.replace("  ", " ")
    return text.replace(" \r", "\r").replace(" \n", "\n").replace("\n ", "\n").strip(" ")


def _split(lines: list[str], separator: str) -> tuple[list[tuple[int, int, list[str]]], bool]:
    """The rows that are not blank, each with its first and its next line, and whether quotes are CSV's."""
    prepared = [_with_stand_in(line, separator) + "\n" for line in lines]
    for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_NONE):
        reader = csv.reader(prepared, delimiter=_delimiter(separator), quoting=quoting, strict=True)
        rows, first = [], 0
        try:
            for cells in reader:
                if any(cell.strip() for cell in cells):
                    rows.append((first, reader.line_num, [cell.strip() for cell in cells]))
                first = reader.line_num
        except csv.Error as error:
            if "end of data" not in str(error):  # The sample may well end inside a quoted cell.
                continue
        break
    return rows, quoting == csv.QUOTE_MINIMAL


def _known_names(cells: Sequence[str], chosen_names: Collection[str]) -> int:
    return sum(cell.casefold() in chosen_names or is_known_name(cell) for cell in cells)


def _layout(lines: list[str], separator: str, header: bool | None, chosen_names: Collection[str]) -> _Layout:
    rows, quoted = _split(lines, separator)
    if not rows:
        return _Layout(separator, quoted, None, 1, 0, 0.0)
    width, agreeing = Counter(len(cells) for *_, cells in reversed(rows)).most_common(1)[0]
    # A header settles where the table starts. Without one, only lines of a single text are titles.
    headers = (
        at
        for at, (*_, cells) in enumerate(islice(rows, _TITLE_LINES))
        if len(cells) > 1 and not any(map(_is_number, cells)) and _known_names(cells, chosen_names) >= 2
    )
    tables = (at for at, (*_, cells) in enumerate(rows) if sum(map(bool, cells)) > 1 or any(map(_is_number, cells)))
    start = next(headers if header is not False else iter(()), None)
    if start is None:
        start = next(tables, 0) if width > 1 else 0
    first, following, cells = rows[start]
    if header is None:
        header = _is_header(cells, [later for *_, later in rows[start + 1 :]], chosen_names)
    evenness = min(1.0, agreeing / (len(rows) - start))
    if header:
        return _Layout(separator, quoted, cells, max(width, len(cells)), following, evenness)
    return _Layout(separator, quoted, None, width, first, evenness)


def _is_header(cells: list[str], below: list[list[str]], chosen_names: Collection[str]) -> bool:
    known = _known_names(cells, chosen_names)
    if known >= 2 or any(map(_is_number, cells)):
        return known >= 2
    return known > 0 or any(map(_is_number, below[0] if below else ()))


def _plausibility(layout: _Layout, chosen_names: Collection[str]) -> tuple[bool, bool, bool, float]:
    known = _known_names(layout.names or (), chosen_names)
    is_table = layout.width > 1 and layout.evenness > 0.5
    # Spaces also occur inside cells, so they separate only where nothing else does.
    return known >= 2, is_table, is_table and layout.separator != " ", round(layout.evenness, 1)
