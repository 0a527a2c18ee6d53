"""Files, frames and sparse matrices behind one face: column names, and columns on request."""

import glob
import os
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from penchant.compute.jit import Flags
from penchant.compute.pool import run
from penchant.data import roles
from penchant.data.cells import Column
from penchant.data.ids import to_cells
from penchant.data.text_files import TextFile, TextOptions
from penchant.data.writer import user_path
from penchant.errors import DataError, PenchantError


class _Table(Protocol):
    label: str
    names: list[str]
    named: bool
    separator: str | None

    def fetch(self, positions: Sequence[int]) -> list[Any]: ...


class _InMemory:
    separator: str | None = None

    def __init__(self, label: str, names: Sequence[object], columns: Sequence[Any]) -> None:
        self.label, self.names, self._columns = label, [str(name) for name in names], columns
        self.named = self.names != [str(at) for at in range(len(names))]

    def fetch(self, positions: Sequence[int]) -> list[Any]:
        return [to_cells(self._columns[at]) for at in positions]


class _ParquetFile:
    separator: str | None = None
    named = True

    def __init__(self, path: Path) -> None:
        import pyarrow.parquet

        self.label, self._file = str(path), pyarrow.parquet.ParquetFile(path)
        self.names: list[str] = self._file.schema_arrow.names

    def fetch(self, positions: Sequence[int]) -> list[Any]:
        table = self._file.read([self.names[at] for at in positions])
        return [table[self.names[at]] for at in positions]


class Source:
    """One table, or several files with the same columns, with the roles of its columns settled."""

    def __init__(self, source: Any, choices: Mapping[str, roles.Choice], options: TextOptions) -> None:
        chosen = [str(choice).casefold() for choice in choices.values() if choice is not None and choice is not False]
        self._tables = _open(source, options, chosen)
        self._positions = [roles.assign(table.names, table.named, choices, table.label) for table in self._tables]
        first = self._tables[0]
        self.label, self.names, self.named = first.label, first.names, first.named
        self.separator, self.dropped = first.separator, 0
        self._lengths: Any = np.zeros(0, np.int64)
        self._kept: Any = range(0)
        self.roles = {role: first.names[at] for role, at in self._positions[0].items()}
        for table, positions in zip(self._tables, self._positions, strict=True):
            if table.named != first.named:
                raise DataError(f"Only one of {first.label} and {table.label} has a header. Give both one, or neither.")
            if set(positions) != set(self.roles):
                raise DataError(
                    f"{table.label} has columns for {', '.join(positions) or 'nothing'}, but {first.label} "
                    f"for {', '.join(self.roles)}. Files that are read together need the same ones."
                )

    def require(self, *needed: str) -> None:
        roles.require(self._positions[0], needed, self.names, self.label)

    def has(self, name: str) -> bool:
        return roles.plain_name(name) in map(roles.plain_name, self.names) or self.is_time(name)

    def is_time(self, name: str) -> bool:
        """Whether `name` stands for the column that has the role of the time."""
        others = (roles.plain_name(other) for other in self.names if other != self.roles.get("time"))
        spellings = ("time", roles.plain_name(self.roles.get("time", "")))
        return "time" in self.roles and roles.plain_name(name) in set(spellings) - set(others)

    def column(self, name: str, purpose: str) -> Column:
        """A column without a role, in the rows that `columns` has kept."""
        parts = []
        for table in self._tables:
            with _reading(table.label):
                parts += table.fetch([roles.position(table.names, name, purpose, table.label)])
        cells = _joined(parts)
        cells = cells if len(cells) == len(self._kept) else cells.take(self._kept)
        return Column(name, cells, self._place, self.separator)

    def _place(self, row: int) -> str:
        at = int(self._lengths.cumsum().searchsorted(self._kept[row], "right"))
        return f"row {self._kept[row] - self._lengths[:at].sum() + 1:,} of {self._tables[at].label}"

    def columns(self, needed: Collection[str] = ()) -> dict[str, Column]:
        """Each role's column over all the tables, without rows that are blank or repeat the header.

        Rows that lack one of the `needed` roles are left out too, and counted in `dropped`.
        """
        parts = []
        for table, positions in zip(self._tables, self._positions, strict=True):
            with _reading(table.label):
                parts.append(table.fetch(list(positions.values())))
        self._lengths = np.array([len(part[0]) for part in parts])
        self._kept = range(self._lengths.sum())
        separator = next((table.separator for table in self._tables if table.separator), None)
        columns = {
            role: Column(name, _joined([part[at] for part in parts]), self._place, separator)
            for at, (role, name) in enumerate(self.roles.items())
        }
        if any(len(column) != len(self._kept) for column in columns.values()):
            raise DataError(f"The columns of {self.label} differ in length.")
        # Times are not looked at yet: they have too many distinct cells for that to be cheap.
        probed = [column for role, column in columns.items() if role != "time"]
        if not any(run(lambda column: _void(column).any(), probed)):
            return columns
        void = {role: column.spread(_void(column).view(np.uint8)).view(np.bool_) for role, column in columns.items()}
        no_row = np.logical_and.reduce(list(void.values()))
        lacking = ~no_row & np.logical_or.reduce([no_row, *(void[role] for role in needed)])
        self._kept, self.dropped = np.flatnonzero(~no_row & ~lacking), int(lacking.sum())
        return {role: column.take(self._kept, self._place) for role, column in columns.items()}


def open_keyed(source: Any, side: str, *others: str) -> tuple[Source, str]:
    """A table about users or items, and the role under which its ids were found. `item_id` beats a bare `id`."""
    table = Source(source, dict.fromkeys(("title", side, "id")), TextOptions())
    key = side if side in table.roles and table.named else "id"
    table = Source(source, dict.fromkeys((*others, key) if table.named else (key, *others)), TextOptions())
    if key not in table.roles:
        raise DataError(
            f"{table.label} needs a column of ids, such as '{side}' or 'id'; "
            f"it has {', '.join(map(repr, table.names[:20]))}."
        )
    return table, key


def _void(column: Column) -> Flags:
    """Which distinct cells are blank or, in a text file, the column's own name."""
    distinct = column.encoded[0]
    void = distinct.is_null(nan_is_null=True)
    if column.separator and not column.name.isdecimal():
        void = pc.or_kleene(void, pc.equal(distinct, column.name))
    return void.to_numpy(zero_copy_only=False)


def _joined(parts: list[Any]) -> Any:
    if len({part.type for part in parts}) > 1:
        parts = [pc.cast(part, pa.large_string()) for part in parts]
    return pa.chunked_array([chunk for part in parts for chunk in part.chunks], parts[0].type)


@contextmanager
def _reading(label: object) -> Iterator[None]:
    try:
        yield
    except PenchantError:
        raise
    except UnicodeError:
        raise DataError(f"{label} is not all in one encoding. Name its encoding with encoding=.") from None
    except (OSError, pa.ArrowException) as error:
        raise DataError(f"Cannot read {label}: {str(error).splitlines()[0]}") from None


def _open(source: Any, options: TextOptions, chosen_names: Collection[str]) -> Sequence[_Table]:
    if isinstance(source, str | os.PathLike):
        source = [source]
    if isinstance(source, list | tuple) and source and all(isinstance(part, str | os.PathLike) for part in source):
        return [_open_file(path, options, chosen_names) for pattern in source for path in expand(pattern)]
    return [_in_memory(source)]


def expand(pattern: str | os.PathLike[str]) -> list[Path]:
    path = user_path(pattern)
    with _reading(pattern):
        if path.is_dir():
            raise DataError(f"{pattern} is a folder. Name a file, or a pattern such as '{path / '*.csv'}'.")
        if path.exists():
            return [path]
    found = sorted(Path(name) for name in glob.glob(str(path), recursive=True))  # noqa: PTH207
    if not (files := [match for match in found if match.is_file()]):
        raise DataError(f"There is no file {pattern}.")
    return files


def _open_file(path: Path, options: TextOptions, chosen_names: Collection[str]) -> _Table:
    with _reading(path):
        if not path.is_file():
            raise DataError(f"{path} is a pipe or a device, which cannot be read twice. Save it to a file first.")
        with path.open("rb") as file:
            signature = file.read(4)
        if signature == b"PAR1":
            return _ParquetFile(path)
        if signature == b"PK\x03\x04":
            raise DataError(f"{path} is a workbook or a zip archive. Save the table as CSV or Parquet.")
        return TextFile(path, signature.startswith(b"\x1f\x8b"), options, chosen_names)


def _in_memory(source: Any) -> _Table:
    if (sparse := sys.modules.get("scipy.sparse")) and sparse.issparse(source) and source.ndim == 2:
        entries = source.tocoo()
        return _InMemory("the matrix", ["user", "item", "value"], [entries.row, entries.col, entries.data])
    if isinstance(source, list | tuple) and all(isinstance(row, list | tuple | dict) for row in source):
        source = pd.DataFrame(list(source), dtype=object)
    if isinstance(source, pd.DataFrame):
        if any(name is not None and name not in source.columns for name in source.index.names):
            source = source.reset_index(allow_duplicates=True)
        return _InMemory("the frame", source.columns, [source.iloc[:, at] for at in range(source.shape[1])])
    if isinstance(source, Mapping):
        if not all(isinstance(cells, Iterable) and not isinstance(cells, str) for cells in source.values()):
            raise DataError("A dict must hold a list of cells for each column.")
        return _InMemory("the columns", list(source), list(source.values()))
    if hasattr(source, "__arrow_c_stream__") and hasattr(source, "schema"):
        table = pa.table(source)
        return _InMemory("the frame", table.column_names, table.columns)
    raise DataError(
        f"Cannot read a table from {type(source).__name__}. Give a path or pattern, a pandas, polars or Arrow "
        "frame, a SciPy sparse matrix, a list of rows or a dict of columns."
    )
