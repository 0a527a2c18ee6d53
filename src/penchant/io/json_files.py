"""JSON Lines, read a block at a time, and JSON documents that hold a list of rows."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.json

from penchant.data.ids import to_cells
from penchant.errors import DataError
from penchant.io.tables import Block, Table, in_memory
from penchant.io.text_stream import TextStream

_LINE_ENDINGS = {".jsonl", ".ndjson"}
_START = re.compile(r'\s*(?:\{\s*"|\[\s*[\[\]{])')


def is_json(path: Path, lines: list[str]) -> bool:
    return Path(path.name.removesuffix(".gz")).suffix in (".json", *_LINE_ENDINGS) or bool(
        _START.match("\n".join(lines))
    )


def open_json(stream: TextStream, lines: list[str]) -> Table:
    filled = [line.strip() for line in lines if line.strip()]
    starts_whole = len(filled) > 1 and filled[0].startswith("{") and filled[0].endswith("}")
    if starts_whole or _LINE_ENDINGS & set(stream.path.suffixes):
        return _JsonLines(stream, lines)
    try:
        document = json.loads(b"".join(stream.blocks()))
    except (json.JSONDecodeError, RecursionError) as error:
        raise DataError(f"{stream.path} is not valid JSON: {error}. Mend it.") from None
    if isinstance(document, dict):
        tables = [name for name, part in document.items() if _is_rows(part)]
        if len(tables) > 1:
            raise DataError(f"{stream.path} has rows under {' and '.join(map(repr, tables))}. Give a file with one.")
        if not tables and all(isinstance(part, list) for part in document.values()):
            return in_memory(document)
        document = document[tables[0]] if tables else [document]
    if not _is_rows(document):
        raise DataError(f"{stream.path} should hold a list of rows, each an object with a user and an item.")
    return in_memory(document, str(stream.path))


def _is_rows(part: Any) -> bool:
    return isinstance(part, list) and {type(row) for row in part} in ({dict}, {list})


class _JsonLines:
    separator: str | None = None
    named = True

    def __init__(self, stream: TextStream, lines: list[str]) -> None:
        self._stream, self.label, self.expected_rows = stream, str(stream.path), stream.expected_rows(lines)
        self.names = list(dict.fromkeys(name for record in self._first_records() for name in record))

    def _first_records(self) -> list[dict[str, Any]]:
        return self._records(next(self._stream.blocks()))

    def blocks(self, positions: Sequence[int]) -> Iterator[Block]:
        # Left to infer types, Arrow would turn text that looks like a date into one.
        first = self._first_records()
        schema = pa.schema([(self.names[at], _column(first, self.names[at]).type) for at in positions])
        for block in self._stream.blocks():
            yield partial(self._cells, block, schema)

    def _cells(self, block: bytes, schema: Any) -> list[Any]:
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            table = pyarrow.json.read_json(
                pa.BufferReader(block),
                pyarrow.json.ReadOptions(use_threads=False, block_size=len(block) + 1),
                pyarrow.json.ParseOptions(schema, unexpected_field_behavior="ignore"),
            )
            table.validate(full=True)
            return table.columns
        records = self._records(block)  # Arrow takes no column that mixes numbers and text, and names no line.
        return [_column(records, name) for name in schema.names]

    def _records(self, block: bytes) -> list[dict[str, Any]]:
        records = []
        for line in filter(bytes.strip, block.splitlines()):
            try:
                record = json.loads(line.decode())
            except json.JSONDecodeError, RecursionError:
                record = None
            if not isinstance(record, dict):
                raise DataError(
                    f"The line {line.decode()[:80]!r} of {self.label} is no JSON object. Mend or remove it."
                )
            records.append(record)
        return records


def _column(records: list[dict[str, Any]], name: str) -> Any:
    return to_cells([record.get(name) for record in records])
