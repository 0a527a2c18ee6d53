"""From paths and patterns to tables."""

import glob
import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from penchant.data import roles
from penchant.errors import DataError
from penchant.io import workbooks
from penchant.io.json_files import is_json, open_json
from penchant.io.netflix import NetflixFile, are_netflix_titles, netflix_names, netflix_titles
from penchant.io.replace import user_path
from penchant.io.tables import ParquetFile, RowGroups, Table, in_memory, reading
from penchant.io.text_files import TextFile, TextOptions
from penchant.io.text_stream import TextStream


def open_tables(source: Any, choices: Mapping[str, roles.Choice], options: TextOptions) -> Sequence[Table]:
    if isinstance(source, RowGroups):
        with reading(source.path):
            return [ParquetFile(*source)]
    if isinstance(source, str | os.PathLike):
        source = [source]
    if isinstance(source, list | tuple) and source and all(isinstance(part, str | os.PathLike) for part in source):
        return [_open_file(path, choices, options) for pattern in source for path in expand(pattern)]
    return [in_memory(source)]


def expand(pattern: str | os.PathLike[str]) -> list[Path]:
    path = user_path(pattern)
    with reading(pattern):
        if path.is_dir():
            raise DataError(f"{pattern} is a folder. Name a file, or a pattern such as '{path / '*.csv'}'.")
        if path.exists():
            return [path]
    found = sorted(Path(name) for name in glob.glob(str(path), recursive=True))  # noqa: PTH207
    if not (files := [match for match in found if match.is_file()]):
        raise DataError(f"There is no file {pattern}.")
    return files


def _open_file(path: Path, choices: Mapping[str, roles.Choice], options: TextOptions) -> Table:
    chosen = [str(choice).casefold() for choice in choices.values() if choice is not None and choice is not False]
    with reading(path):
        if not path.is_file():
            raise DataError(f"{path} is a pipe or a device, which cannot be read twice. Save it to a file first.")
        with path.open("rb") as file:
            signature = file.read(4)
        if signature == b"PAR1":
            return ParquetFile(path)
        if signature in workbooks.SIGNATURES:
            return workbooks.open_workbook(path, options, chosen, partial(_suits, choices))
        stream = TextStream(path, signature.startswith(b"\x1f\x8b"), options.encoding)
        lines = stream.first_lines()
        if options.separator is None and is_json(path, lines):
            return open_json(stream, lines)
        if options.separator is None and (names := netflix_names(lines)):
            return NetflixFile(stream, lines, names)
        if options.of_titles and are_netflix_titles(lines):
            return netflix_titles(stream)
        return TextFile(stream, lines, options, chosen)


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
