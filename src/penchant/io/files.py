"""Opening whatever the user has as tables. A file is known by its content."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from penchant.data import roles
from penchant.errors import DataError
from penchant.io import workbooks
from penchant.io.archives import unpacked
from penchant.io.columnar import FeatherFile, ParquetFile, Partitioned, matrix_market
from penchant.io.json_files import is_json, open_json
from penchant.io.locations import File, find_files, reading, spooled
from penchant.io.netflix import NetflixFile, are_netflix_titles, netflix_names, netflix_titles
from penchant.io.options import is_chosen
from penchant.io.tables import Table, in_memory
from penchant.io.text_files import TextFile, TextOptions
from penchant.io.text_stream import TextStream

_HEAD, _MOST_PACKINGS = 512, 2
_COLUMNAR: dict[bytes, Callable[[File], Table]] = {
    b"PAR1": ParquetFile,
    b"ARROW1": FeatherFile,
    b"\xff\xff\xff\xff": FeatherFile,
}
_LOAD = "Load it in Python, and give the frame or the matrix"
_QUERY = "In Python, give the cursor of a query: read({}.connect(path).execute('SELECT * FROM ratings'))"
_UNREAD = {
    rb"SQLite format 3\0": ("a SQLite database", _QUERY.format("sqlite3")),
    rb".{8}DUCK.\0": ("a DuckDB database", _QUERY.format("duckdb")),
    rb'.{8}\{"__metadata__":': ("a saved model", "Give a table of rows"),
    rb"\x80[\x02-\x05]": ("a pickle, which can run code", _LOAD),
    rb"\x93NUMPY": ("a NumPy array", _LOAD),
    rb"\x89HDF|MATLAB \d": ("an HDF5 or MATLAB file", _LOAD),
    rb"Obj\x01": ("an Avro file", _LOAD),
    rb"ORC[\0-\x1f]": ("an ORC file", _LOAD),
    rb"FEA1": ("a Feather file of version 1", _LOAD),
    rb".{257}ustar[\0 ]|7z\xbc\xaf|Rar!\x1a": ("a tar, 7z or RAR archive", "Unpack it, and name the file to read"),
    rb"%PDF-": ("a PDF document", "Export the table as CSV"),
}


def held(source: Any) -> Any:
    """`source` in a form that can be opened several times, which a pipe or a cursor cannot."""
    return find_files(source) or in_memory(source)


def open_tables(source: Any, choices: Mapping[str, roles.Choice], options: TextOptions) -> Sequence[Table]:
    source = held(source)
    if not isinstance(source, list):
        return [source]
    return Partitioned.around([_open_file(file, choices, options) for file in source], source)


def _open_file(file: File, choices: Mapping[str, roles.Choice], options: TextOptions) -> Table:
    chosen = [str(choice).casefold() for choice in choices.values() if is_chosen(choice)]
    with reading(file.label):
        file, head = _unwrapped(file)
        if columnar := next((kind for start, kind in _COLUMNAR.items() if head.startswith(start)), None):
            return columnar(file)
        if head.startswith(workbooks.SIGNATURES):
            return workbooks.open_workbook(file, options, chosen, partial(_suits, choices))
        if head.lower().startswith(b"%%matrixmarket"):
            return matrix_market(file)
        for start, (kind, way_on) in _UNREAD.items():
            if re.match(start, head, re.DOTALL):
                raise DataError(f"{file.label} is {kind}. {way_on}.")
        stream = TextStream(file, options.encoding)
        lines = stream.first_lines()
        if options.separator is None and is_json(file.label, lines):
            return open_json(stream, lines)
        stream.require_short_lines()
        if options.separator is None and (names := netflix_names(lines)):
            return NetflixFile(stream, lines, names)
        if options.of_titles and are_netflix_titles(lines):
            return netflix_titles(stream)
        return TextFile(stream, lines, options, chosen)


def _unwrapped(file: File) -> tuple[File, bytes]:
    """The file without its packing, and how it starts."""
    head = file.head(_HEAD)
    for _ in range(_MOST_PACKINGS):
        if (inner := unpacked(file, head)) is None:
            break
        file, head = inner, inner.head(_HEAD)
        if head.startswith((*_COLUMNAR, *workbooks.SIGNATURES)):  # These are not read from front to back.
            with file.open() as stream:
                file = replace(spooled(file.label, stream), partition=file.partition)
    return file, head


def _suits(choices: Mapping[str, roles.Choice], sheet: Table) -> bool:
    """Whether a sheet's header has the kinds of id that are wanted, and no other."""

    def has(role: str) -> bool:
        chosen = choices.get(role)
        names = (roles.plain_name(name) for name in sheet.names)
        return any(
            name == roles.plain_name(chosen) if isinstance(chosen, str) else roles.has_role(name, role)
            for name in names
        )

    found, wanted = set(filter(has, ("user", "item"))), {"user", "item"} & set(choices)
    return sheet.named and (found == wanted or ("id" in choices and has("id") and found <= wanted))
