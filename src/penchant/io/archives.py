"""Compressed files and zip archives, as the file inside."""

import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from penchant.errors import DataError
from penchant.io.locations import File

_ZIP = b"PK\x03\x04"
_LEAST_ZIP = 98  # bytes
_CODECS = {rb"\x1f\x8b": "gzip", rb"BZh\d1AY&SY": "bz2", rb"\x28\xb5\x2f\xfd": "zstd", rb"\x04\x22\x4d\x18": "lz4"}
_NO_TABLE = re.compile(r"(?i)(?:^|/)(?:\.|__MACOSX/|readme|licen[sc]e|$)")
_OF_WORKBOOKS = {"[Content_Types].xml", "mimetype"}


def unpacked(file: File, head: bytes) -> File | None:
    """None where `file`, which starts with `head`, is not packed, or is a workbook."""
    if codec := next((codec for start, codec in _CODECS.items() if re.match(start, head)), None):
        return _through(file, partial(pa.CompressedInputStream, compression=codec))
    if head.startswith(b"\xfd7zXZ\0"):
        return _through(file, lzma.open)
    if not head.startswith(_ZIP) or len(head) < _LEAST_ZIP:
        return None
    with _opened(file, zipfile.ZipFile) as archive:
        names = archive.namelist()
    if _OF_WORKBOOKS & set(names):
        return None
    if "format.npy" in names:
        raise DataError(f"{file.label} is a SciPy matrix. Load it with scipy.sparse.load_npz, and give the matrix.")
    tables = [name for name in names if not _NO_TABLE.search(name)]
    if len(tables) != 1:
        listed = ", ".join(map(repr, tables[:6])) + " and more" * (len(tables) > 6) or "no table"
        raise DataError(f"{file.label} is a zip archive of {listed}. Unpack it, and name the file to read.")
    return _through(file, lambda raw: zipfile.ZipFile(raw).open(tables[0]))


def _through(file: File, unpack: Callable[[Any], Any]) -> File:
    return replace(file, open=partial(_opened, file, unpack), size=4 * file.size)


@contextmanager
def _opened(file: File, unpack: Callable[[Any], Any]) -> Iterator[Any]:
    try:
        with file.open() as raw, unpack(raw) as stream:
            yield stream
    except (lzma.LZMAError, zlib.error, zipfile.BadZipFile, RuntimeError) as error:  # The last asks for a password.
        raise DataError(f"{file.label} is a damaged or locked archive or workbook: {error}. Save it again.") from None
