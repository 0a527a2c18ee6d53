"""Writing files whole or not at all, and tables a batch at a time."""

import os
import secrets
import stat
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from penchant.data.column import is_text
from penchant.data.spreadsheet import escaped
from penchant.errors import PenchantError, SettingError, WriteError

StrPath = str | os.PathLike[str]


def user_path(path: StrPath) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise SettingError(f"A file is named by a path, not by {path!r}.")
    return Path(os.path.expanduser(path))  # noqa: PTH111  # Path's own raises on a name such as ~draft.


def check_writable(path: StrPath) -> None:
    """Fail before long work whose result could not be written."""
    target = user_path(path).resolve()
    if target.exists() and not target.is_file():
        raise WriteError(f"Cannot write {path}: it is a folder or a device. Name a file.")
    if not os.access(target.parent, os.W_OK):
        raise WriteError(
            f"Cannot write {path}: its folder {'is read-only' if target.parent.is_dir() else 'does not exist'}."
        )


@contextmanager
def replacing(path: StrPath, mode: int = 0o666) -> Iterator[Path]:
    """A scratch path that takes the place of `path` once the block has written it without error.

    A new file gets `mode`, less the umask; one that is replaced keeps its own.
    """
    target = user_path(path).resolve()
    scratch = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.part")
    try:
        check_writable(path)
        scratch.touch(mode, exist_ok=False)
        permissions = stat.S_IMODE((target if target.exists() else scratch).stat().st_mode)
        scratch.chmod(0o600)
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.chmod(permissions)
        scratch.replace(target)
    except PenchantError:
        raise
    except OSError as error:
        raise WriteError(f"Cannot write {path}: {error.strerror or error}.") from None
    finally:
        with suppress(OSError):
            scratch.unlink()


@contextmanager
def changing(path: StrPath) -> Iterator[None]:
    """Wait for other processes that change a file in the same folder. Of two at once, one's work would be lost."""
    with ExitStack() as stack:
        with suppress(ImportError, OSError):  # Where there are no such locks, or no such folder.
            import fcntl

            folder = os.open(user_path(path).resolve().parent, os.O_RDONLY)
            stack.callback(os.close, folder)
            fcntl.flock(folder, fcntl.LOCK_EX)
        yield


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
