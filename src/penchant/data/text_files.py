"""Delimited text files, with every cell read as text."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import charset_normalizer
import pyarrow as pa
import pyarrow.csv

from penchant.data.layout import STAND_IN, delimiter_for, find_layout, with_stand_in
from penchant.errors import DataError, SettingError

_ENCODING_SAMPLE, _LAYOUT_SAMPLE = 1 << 20, 1 << 18
_LAYOUT_LINES = 100


@dataclass(frozen=True)
class TextOptions:
    separator: str | None = None
    header: bool | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        for name, kind in (("separator", str), ("header", bool), ("encoding", str)):
            if not isinstance(getattr(self, name), kind | None):
                raise SettingError(f"{name} must be a {kind.__name__}, not {getattr(self, name)!r}.")


class _Ragged(Exception):
    pass


def _chunk_with(table: Any, character: str) -> Any:
    chunks = (chunk for column in table.columns for chunk in column.chunks)
    return next((chunk for chunk in chunks if character.encode() in bytes(chunk.buffers()[2] or b"")), None)


class TextFile:
    def __init__(self, path: Path, gzipped: bool, options: TextOptions, chosen: Collection[str]) -> None:
        self.path, self.label, self._compression = path, str(path), "gzip" if gzipped else "detect"
        with self._open() as stream:
            head = stream.read(_ENCODING_SAMPLE)
        if len(head) == _ENCODING_SAMPLE:
            head = head[: max(head.rfind(b"\n"), head.rfind(b"\r"))]
        self._encoding = options.encoding or self._detect_encoding(head)
        try:
            start = head[:_LAYOUT_SAMPLE].decode(self._encoding, "replace").lstrip("\ufeff")
        except LookupError:
            raise SettingError(f"Unknown encoding {self._encoding!r}. Try 'utf-8' or 'cp1252'.") from None
        if not start.strip():
            raise DataError(f"{path} is empty.")
        lines = re.split(r"\r\n|\r|\n", start, maxsplit=_LAYOUT_LINES)
        lines = lines[:-1] if len(lines) > _LAYOUT_LINES or len(head) > _LAYOUT_SAMPLE else lines
        self._starts_quoted = any('"' in line for line in lines)
        self._layout = find_layout(lines, options.separator, options.header, chosen)
        self.separator: str | None = self._layout.separator
        self.named = self._layout.names is not None
        self.names = self._layout.names or [str(at) for at in range(self._layout.width)]

    def _open(self) -> Any:
        return pa.input_stream(self.path, self._compression)

    def _detect_encoding(self, head: bytes) -> str:
        found = charset_normalizer.from_bytes(head, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
        if found is None:
            raise DataError(f"{self.path} is not text in a usual encoding. Name its encoding with encoding=.")
        return found.encoding

    def fetch(self, positions: Sequence[int]) -> list[Any]:
        try:
            table = self._table(positions)
        except _Ragged as ragged:
            row = ragged.args[0]
            raise DataError(
                f"The line {row.text.replace(STAND_IN, self._layout.separator)[:80]!r} of {self.path} has "
                f"{row.actual_columns} cells where the others have {self._layout.width}. Mend or remove it."
            ) from None
        except (pa.ArrowInvalid, UnicodeError) as error:
            if isinstance(error, UnicodeError) or "UTF8" in str(error):
                raise DataError(f"{self.path} is not all {self._encoding}. Name its encoding with encoding=.") from None
            if "Empty CSV" in str(error) or "skip initial" in str(error):
                raise DataError(f"{self.path} has a header but no rows.") from None
            raise
        return [table[str(at)] for at in positions]

    def _table(self, positions: Sequence[int]) -> Any:
        """Parsing is faster without quotes, and a file that shows none at first seldom has any."""
        if not self._layout.quoted:
            return self._parse(positions, False)
        if not self._starts_quoted:
            with suppress(_Ragged):
                table = self._parse(positions, False)
                if _chunk_with(table, '"') is None:
                    return table
        return self._quoted_table()

    def _count_quotes(self) -> int:
        with self._open() as stream:
            return sum(block.count(b'"') for block in iter(lambda: stream.read(1 << 20), b""))

    def _quoted_table(self) -> Any:
        """A quote that is only text, as in 12" mix, would swallow the rows up to the next one without an error."""
        table = self._parse(range(self._layout.width), True)
        if (chunk := _chunk_with(table, "\n")) is None:
            return table
        literal = None
        with suppress(_Ragged):  # Text that really spans lines does not look like whole rows.
            literal = self._parse(range(self._layout.width), False)
        if literal is not None and not self._starts_quoted:
            return literal
        if literal is not None or self._count_quotes() % 2:
            start = next(cell for cell in chunk.to_pylist() if "\n" in cell)[:40]
            raise DataError(f"A quote in {self.path} before {start!r} is never closed on its line. Close or remove it.")
        return table

    def _parse(self, positions: Sequence[int], quoted: bool) -> Any:
        layout, ragged = self._layout, []
        source, encoding, delimiter = self._open(), self._encoding, delimiter_for(layout.separator)
        if delimiter != layout.separator or delimiter == " ":
            text = with_stand_in(source.read().decode(encoding), layout.separator)
            source, encoding = pa.py_buffer(text.encode()), "utf8"

        def on_ragged(row: Any) -> str:
            if not row.text.strip(delimiter + " \t"):
                return "skip"
            ragged.append(row)
            return "error"

        names, wanted = [str(at) for at in range(layout.width)], [str(at) for at in positions]
        try:
            return pyarrow.csv.read_csv(
                source,
                pyarrow.csv.ReadOptions(column_names=names, skip_rows=layout.skipped_lines, encoding=encoding),
                pyarrow.csv.ParseOptions(
                    delimiter=delimiter,
                    quote_char=quoted and '"',
                    newlines_in_values=quoted,
                    invalid_row_handler=on_ragged,
                ),
                pyarrow.csv.ConvertOptions(include_columns=wanted, column_types=dict.fromkeys(wanted, pa.string())),
            )
        except pa.ArrowInvalid:
            if ragged:
                raise _Ragged(ragged[0]) from None
            raise
