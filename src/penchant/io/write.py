"""Writing tables a batch at a time."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from penchant.data.column import is_text
from penchant.data.spreadsheet import escaped
from penchant.errors import SettingError
from penchant.io.replace import StrPath, replacing, user_path


def table_format(path: StrPath) -> str:
    name = user_path(path).name.lower()
    for ending in (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet"):
        if name.endswith(ending):
            return ending
    raise SettingError(f"Cannot tell the format of {path}. End it in .csv, .tsv, .csv.gz or .parquet.")


def write_table(batches: Iterable[Any], path: StrPath, private: bool = False) -> int:
    """Write Arrow tables to one file, in the format that its name ends in, and count their rows.

    Only its owner can read a `private` one.
    """
    name = table_format(path)
    # Python opens it, since Arrow takes every name for UTF-8.
    with replacing(path, at_most=0o700 if private else 0o7777) as scratch, scratch.open("wb") as file:
        if name.endswith(".parquet"):
            return _write_parquet(iter(batches), file)
        with pa.output_stream(file, "gzip" if name.endswith(".gz") else None) as stream:
            return write_csv(batches, stream, "\t" if ".tsv" in name else ",")


def _write_parquet(batches: Iterator[Any], file: BinaryIO) -> int:
    import pyarrow.parquet

    first, rows = next(batches), 0
    with pyarrow.parquet.ParquetWriter(file, first.schema) as writer:
        for batch in chain([first], batches):
            writer.write_table(batch)
            rows += len(batch)
    return rows


def write_csv(batches: Iterable[Any], stream: BinaryIO, separator: str = ",") -> int:
    """Arrow quotes all text or none, so a batch is quoted only if some of its text needs it."""
    rows = 0
    for number, batch in enumerate(batches):
        texts = {
            at: column.combine_chunks().dictionary_encode()
            for at, column in enumerate(batch.columns)
            if is_text(column)
        }
        for at, text in texts.items():
            batch = batch.set_column(at, batch.column_names[at], escaped(text.dictionary).take(text.indices))
        options = csv.WriteOptions(
            include_header=number == 0, delimiter=separator, batch_size=1 << 14,
            quoting_header=_quoting([pa.array(batch.column_names)], separator),
            quoting_style=_quoting((text.dictionary for text in texts.values()), separator),
        )  # fmt: skip
        csv.write_csv(batch, buffer := pa.BufferOutputStream(), options)
        stream.write(buffer.getvalue())
        rows += len(batch)
    return rows


def _quoting(texts: Iterable[Any], separator: str) -> str:
    """Some spreadsheets also split at semicolons and tabs, after which a formula could start."""
    special = f'["\r\n;\t{separator}]'
    return "needed" if any(pc.any(pc.match_substring_regex(text, special)).as_py() for text in texts) else "none"
