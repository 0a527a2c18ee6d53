"""JSON Lines, which Arrow parses a block at a time, and JSON documents, which it has no parser for."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import PurePath
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from penchant.data.ids import to_cells
from penchant.data.roles import is_known_name
from penchant.errors import DataError
from penchant.io.tables import Block, InMemory, Table, in_memory
from penchant.io.text_stream import TextStream

_LINE_ENDINGS = {".jsonl", ".ndjson"}
_START = re.compile(r'\s*(?:\{\s*"|\[\s*[\[\]{])')
_LARGEST_DOCUMENT = 1 << 28
_NO_TEXT = r"(-?\d[\d.eE+-]*|true|false)"


def is_json(name: str, lines: list[str]) -> bool:
    return bool({".json", *_LINE_ENDINGS} & set(PurePath(name).suffixes[-2:]) or _START.match("\n".join(lines)))


def open_json(stream: TextStream, lines: list[str]) -> Table:
    filled = [line.strip() for line in lines if line.strip()]
    starts_whole = len(filled) > 1 and filled[0].startswith("{") and filled[0].endswith("}")
    if starts_whole or _LINE_ENDINGS & set(PurePath(stream.label).suffixes):
        return _JsonLines(stream, lines)
    text = bytearray()
    for piece in stream.pieces():
        text += piece
        if len(text) > _LARGEST_DOCUMENT:
            raise DataError(
                f"{stream.label} is a JSON document of over {_LARGEST_DOCUMENT >> 20} MB. Save it as JSON Lines."
            )
    try:
        document = json.loads(text)
    except (json.JSONDecodeError, RecursionError) as error:
        raise DataError(f"{stream.label} is not valid JSON: {error}. Mend it.") from None
    if isinstance(document, dict):
        return _from_object(document, stream.label)
    if not _is_rows(document):
        raise DataError(f"{stream.label} should hold a list of rows, each an object with a user and an item.")
    return in_memory(document, stream.label)


def _from_object(document: dict[str, Any], label: str) -> Table:
    """Rows under one key, a list for each column, or what pandas' `to_json` writes."""
    names, rows = document.get("columns"), document.get("data")
    if isinstance(names, list) and isinstance(rows, list) and all(isinstance(row, list) for row in rows):
        if any(len(row) != len(names) for row in rows):
            raise DataError(f"The rows of {label} differ in length from its columns. Mend it.")
        return InMemory(label, names, [[row[at] for row in rows] for at in range(len(names))])
    tables = [name for name, part in document.items() if _is_rows(part)]
    if len(tables) > 1:
        raise DataError(f"{label} has rows under {' and '.join(map(repr, tables))}. Give a file with one.")
    kinds = {type(part) for part in document.values()}
    if tables or kinds not in ({list}, {dict}):
        return in_memory(document[tables[0]] if tables else [document], label)
    if kinds == {list}:
        return in_memory(document, label)
    inner = next(iter(document.values()))
    if any(part.keys() != inner.keys() for part in document.values()) and not any(map(is_known_name, inner)):
        raise DataError(f"{label} holds objects with differing keys, which make no table. Give a list of rows.")
    if _as_names(list(inner)) > _as_names(list(document)):
        return in_memory(list(document.values()), label)
    return InMemory(label, document, [[part.get(key) for key in inner] for part in document.values()])


def _as_names(keys: list[str]) -> tuple[bool, bool, int]:
    """How much these keys look like the names of columns, rather than the labels of rows."""
    return any(map(is_known_name, keys[:100])), not all(key.isdecimal() for key in keys[:100]), -len(keys)


def _is_rows(part: Any) -> bool:
    return isinstance(part, list) and {type(row) for row in part} in ({dict}, {list})


class _JsonLines:
    separator: str | None = None
    named = True

    def __init__(self, stream: TextStream, lines: list[str]) -> None:
        self._stream, self.label, self.expected_rows = stream, stream.label, stream.expected_rows(lines)
        # The first rows give the names and the types. Arrow would turn text that looks like a date into one.
        self._first = [self._record(line) for line in next(stream.blocks()).splitlines() if line.strip()]
        self.names = list(dict.fromkeys(name for record in self._first for name in record))

    def _record(self, line: bytes) -> dict[str, Any]:
        with suppress(json.JSONDecodeError, RecursionError):
            if isinstance(record := json.loads(line.decode()), dict):
                return record
        raise DataError(f"The line {line.decode()[:80]!r} of {self.label} is no JSON object. Mend or remove it.")

    def blocks(self, positions: Sequence[int]) -> Iterator[Block]:
        names = [self.names[at] for at in positions]
        fields = [(name, to_cells([record.get(name) for record in self._first]).type) for name in names]
        for block in self._stream.blocks():
            yield partial(self._cells, block, fields)

    def _cells(self, block: bytes, fields: list[tuple[str, Any]]) -> list[Any]:
        return _parsed(block, fields) or [self._column(block, *field) for field in fields]

    def _column(self, block: bytes, name: str, kind: Any) -> Any:
        """Arrow takes no column that mixes numbers and text, so there the numbers are put in quotes."""
        for tried in (kind, pa.int64(), pa.uint64(), pa.float64()):
            if cells := _parsed(block, [(name, tried)]):
                return cells[0]
        keys = "|".join(rf"\Q{json.dumps(name, ensure_ascii=escaped)}\E" for escaped in (True, False))
        text = pc.replace_substring_regex(pa.array([block.decode()]), rf"((?:{keys})\s*:\s*){_NO_TEXT}", r'\1"\2"')
        if cells := _parsed(text[0].as_py().encode(), [(name, pa.string())]):
            return cells[0]
        for line in filter(bytes.strip, block.splitlines()):
            self._record(line)
        raise DataError(f"Column {name!r} of {self.label} holds nested values in some rows. Give each cell one value.")


def _parsed(block: bytes, fields: list[tuple[str, Any]]) -> list[Any] | None:
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        table = pyarrow.json.read_json(
            pa.BufferReader(block),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(block) + 1),
            pyarrow.json.ParseOptions(pa.schema(fields), unexpected_field_behavior="ignore"),
        )
        table.validate(full=True)
        return table.columns
    return None
