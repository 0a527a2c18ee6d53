"""From paths, patterns, folders, URIs and pipes to files that can be opened again and again."""

import glob
import mmap
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath
from shutil import copyfileobj
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from penchant.errors import DataError, PenchantError
from penchant.io.replace import user_path

_URI = re.compile(r"(?P<scheme>[A-Za-z][\w+.-]+://)(?:[^/?]*@)?(?P<place>[^?]*)")
_PARTITION = re.compile(r"([^=]+)=(.*)")
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_TABLE_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata": "Iceberg"}


@dataclass(frozen=True)
class File:
    """Bytes from anywhere. `read` takes one as it does a path."""

    label: str
    open: Callable[[], Any]
    size: int
    partition: dict[str, str | None] = field(default_factory=dict)
    """The columns that its folders' names give, as in `day=2024-01-31/`."""
    row_groups: list[int] | None = None
    """Of a Parquet file, the part to read."""

    def head(self, size: int) -> bytes:
        with self.open() as stream:
            return stream.read(size)


@contextmanager
def reading(label: object) -> Iterator[None]:
    try:
        yield
    except PenchantError:
        raise
    except UnicodeDecodeError:
        raise DataError(f"{label} is not all in one encoding. Name its encoding with encoding=.") from None
    except (OSError, EOFError, pa.ArrowException) as error:
        raise DataError(f"Cannot read {label}: {str(error).partition('\n')[0]}") from None


def find_files(source: Any) -> list[File] | None:
    """The files that `source` names, or None if it is something else, such as a frame."""
    parts = source if isinstance(source, list | tuple) else [source]
    if not parts or not all(isinstance(part, str | os.PathLike | File) or _is_open_file(part) for part in parts):
        return None
    return [file for part in parts for file in _files(part)]


def spooled(label: str, stream: Any) -> File:
    """What can be read only once is copied to a temporary file, which has no name and so is never left behind."""
    with reading(label), tempfile.TemporaryFile() as copy:
        copyfileobj(stream, copy)
        copy.flush()
        content = mmap.mmap(copy.fileno(), 0, access=mmap.ACCESS_READ) if copy.tell() else b""
    return File(label, partial(pa.BufferReader, pa.py_buffer(content)), len(content))


def is_pipe(word: str | os.PathLike[str]) -> bool:
    return word == "-" or ((path := user_path(word)).exists() and not path.is_file() and not path.is_dir())


def _is_open_file(part: Any) -> bool:
    return hasattr(type(part), "read") and hasattr(part, "readable")


def _files(part: Any) -> list[File]:
    if isinstance(part, File):
        return [part]
    if _is_open_file(part):
        if isinstance(part.read(0), str):
            part = pa.BufferReader(part.read().encode("utf-8", "replace"))
        return [spooled("the open file", part)]
    if isinstance(part, str) and (uri := _URI.match(part)):
        label = uri["scheme"] + uri["place"]  # without a password
        with reading(label):
            return _remote(part, label)
    with reading(part):
        if part == "-":
            return [spooled("standard input", sys.stdin.buffer)]
        if is_pipe(part):
            with user_path(part).open("rb") as stream:
                if not user_path(part).is_char_device() or stream.isatty():
                    return [spooled(str(part), stream)]
            raise DataError(f"{part} is a device. Name a file or a pipe.")
        return [_local(path) for path in expand(part)]


def expand(pattern: str | os.PathLike[str]) -> list[Path]:
    """The files on this machine that a path, a pattern or a folder stands for."""
    path = user_path(pattern)
    found = [path] if path.exists() else sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    files = [match for match in found if match.is_file() and (match == path or match.name != "_SUCCESS")]
    # A pattern such as day=* names folders. Among files, a folder is not what was meant.
    folders = [] if files else [match for match in found if match.is_dir() and (match == path or match.name[0] != "_")]
    for folder in folders:
        from pyarrow import fs

        whole = folder.absolute()
        if os.fsencode(whole) != str(whole).encode(errors="replace"):  # Arrow takes only names in UTF-8.
            inside = sorted(one.relative_to(folder) for one in folder.rglob("*") if one.is_file())
            files += [folder / one for one in inside if not any(part[0] in "._" for part in one.parts)]
            continue
        listed = _in_folder(fs.LocalFileSystem(), whole.as_posix(), str(folder))
        files += [folder / Path(entry.path).relative_to(whole) for entry in listed]
    if not files:
        raise DataError(f"There is no file {pattern}.")
    return files


def _local(path: Path) -> File:
    whole = path.absolute()
    opener = partial(pa.OSFile, os.fsencode(whole))  # As bytes, since a name need not be UTF-8.
    return File(str(path), opener, path.stat().st_size, _partition(whole.as_posix()))


def _remote(uri: str, label: str) -> list[File]:
    from pyarrow import fs

    if uri.lower().startswith(("http://", "https://")):
        raise DataError(f"{label} is a web address. Download the file, or pipe it in.")
    try:
        system, path = fs.FileSystem.from_uri(uri)
    except pa.ArrowInvalid as error:
        raise DataError(f"Cannot read {label}: {str(error).replace(uri, label)}") from None
    if "*" in path:
        below = fs.FileSelector(path[: path.index("*")].rpartition("/")[0], allow_not_found=True, recursive=True)
        listed = (entry for entry in system.get_file_info(below) if entry.is_file and entry.base_name != "_SUCCESS")
        entries = sorted((one for one in listed if PurePosixPath(one.path).full_match(path)), key=lambda one: one.path)
    elif (entry := system.get_file_info(path)).type == fs.FileType.Directory:
        entries = _in_folder(system, path.rstrip("/"), label)
    else:
        entries = [entry] if entry.is_file else []
    if not entries:
        raise DataError(f"There is no file {label}.")
    scheme = label.partition("://")[0]
    return [
        File(f"{scheme}://{one.path}", partial(_open_remote, system, one.path), one.size, _partition(one.path))
        for one in entries
    ]


def _open_remote(system: Any, path: str) -> Any:
    return system.open_input_file(path)


def _in_folder(system: Any, path: str, label: str) -> list[Any]:
    """The parts of one table, without what Spark and Hive leave beside them, such as `_SUCCESS`."""
    import pyarrow.dataset
    from pyarrow import fs

    for name, kind in _TABLE_LOGS.items():
        if system.get_file_info(f"{path}/{name}").type == fs.FileType.Directory:
            raise DataError(
                f"{label} looks like a table of {kind}, whose files include deleted rows. "
                "Load it with that format's own library, and give the frame."
            )
    paths = pyarrow.dataset.dataset(path, pa.schema([]), filesystem=system).files  # With a schema, none is opened.
    entries = [entry for entry in system.get_file_info(sorted(paths)) if entry.size]
    if not entries:
        raise DataError(f"The folder {label} holds no data.")
    endings = {entry.extension for entry in entries}
    if len(endings) > 1 or {"train", "test"} <= {entry.base_name.partition(".")[0].lower() for entry in entries}:
        names = ", ".join(entry.base_name for entry in entries[:6]) + " and more" * (len(entries) > 6)
        raise DataError(
            f"The folder {label} holds {names}, which are not parts of one table. Name a file or a pattern."
        )
    return entries


def _partition(path: str) -> dict[str, str | None]:
    columns: dict[str, str | None] = {}
    for folder in reversed(path.split("/")[:-1]):
        if not (found := _PARTITION.fullmatch(folder)):
            break
        columns = {unquote(found[1]): None if found[2] == _NO_PARTITION else unquote(found[2])} | columns
    return columns
