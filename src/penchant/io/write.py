"""Writing tables a batch at a time."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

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


def write_table(batches: Iterable[Any], path: StrPath) -> int:
    """Write Arrow tables to one file, in the format that its name ends in, and count their rows."""
    name = table_format(path)
    with replacing(path) as scratch:
        if name.endswith(".parquet"):
            return _write_parquet(iter(batches), scratch)
        with pa.output_stream(scratch, "gzip" if name.endswith(".gz") else None) as stream:
            return write_csv(batches, stream, "\t" if ".tsv" in name else ",")


def _write_parquet(batches: Iterator[Any], path: Path) -> int:
    import pyarrow.parquet

    first, rows = next(batches), 0
    with pyarrow.parquet.ParquetWriter(path, first.schema) as writer:
        for batch in chain([first], batches):
            writer.write_table(batch)
            rows += len(batch)
    return rows


def write_csv(batches: Iterable[Any], stream: BinaryIO, separator: str = ",") -> int:
    """Arrow's own writer quotes all text or none; this one quotes only what needs it."""
    rows = 0
    for number, batch in enumerate(batches):
        if number == 0:
            stream.write(f"{separator.join(batch.column_names)}\n".encode())
        cells = [_as_csv(column, separator) for column in batch.columns]
        lines = _join(_join(*cells, separator), "", "\n")
        for chunk in filter(len, lines.chunks):
            stream.write(
                pc.binary_join(pa.LargeListArray.from_arrays([0, len(chunk)], chunk), _text(""))[0].as_buffer()
            )
        rows += len(batch)
    return rows


def _text(value: str) -> Any:
    return pa.scalar(value, pa.large_string())


def _join(*parts: Any) -> Any:
    """Cell by cell, all the parts but the last, with the last between them."""
    return pc.binary_join_element_wise(*(_text(part) if isinstance(part, str) else part for part in parts))


def _as_csv(column: Any, separator: str) -> Any:
    if not is_text(column):
        return column.cast(pa.large_string()).fill_null("")
    encoded = column.cast(pa.large_string()).fill_null("").combine_chunks().dictionary_encode()
    text = escaped(encoded.dictionary)
    quoted = _join('"', pc.replace_substring(text, '"', '""'), '"', "")
    needs_quotes = pc.match_substring_regex(text, f'["\r\n;\t{separator}]')
    return pa.chunked_array([pc.if_else(needs_quotes, quoted, text).take(encoded.indices)])
