"""What every kind of table offers, and the two kinds that need no parsing: frames and Parquet."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import pandas as pd
import pyarrow as pa

from penchant.data.ids import to_cells
from penchant.errors import DataError, PenchantError

Block = Callable[[], list[Any]]
"""Gives some rows, as an Arrow chunked array for each column. Several blocks can be called at once."""

_PARQUET_ROWS = 1 << 16


class Table(Protocol):
    label: str
    names: list[str]
    named: bool
    separator: str | None
    """Not None where every cell is text, whatever it means."""
    expected_rows: int

    def blocks(self, positions: Sequence[int]) -> Iterator[Block]: ...


class ReadAgain(Exception):
    """A later block has shown that the earlier ones were read in the wrong way, which has been put right."""


@contextmanager
def reading(label: object) -> Iterator[None]:
    try:
        yield
    except PenchantError:
        raise
    except UnicodeError:
        raise DataError(f"{label} is not all in one encoding. Name its encoding with encoding=.") from None
    except (OSError, pa.ArrowException) as error:
        raise DataError(f"Cannot read {label}: {str(error).splitlines()[0]}") from None


class InMemory:
    expected_rows = 0

    def __init__(self, label: str, names: Iterable[object], columns: Sequence[Any], separator: str | None = None):
        self.label, self.names, self._columns = label, [str(name) for name in names], columns
        self.named, self.separator = self.names != [str(at) for at in range(len(self.names))], separator

    def fetch(self, positions: Sequence[int]) -> list[Any]:
        return [to_cells(self._columns[at]) for at in positions]

    def blocks(self, positions: Sequence[int]) -> Iterator[Block]:
        yield partial(self.fetch, positions)


class RowGroups(NamedTuple):
    """A part of a Parquet file, which `read` takes as it does a path."""

    path: Path
    numbers: list[int]


class ParquetFile:
    separator: str | None = None
    named = True

    def __init__(self, path: Path, groups: list[int] | None = None) -> None:
        self.label, self._groups = str(path), groups
        with self._open() as file:
            self.names: list[str] = file.schema_arrow.names
            self.group_sizes = [file.metadata.row_group(at).num_rows for at in range(file.num_row_groups)]
        self.expected_rows = sum(self.group_sizes if groups is None else (self.group_sizes[at] for at in groups))

    def _open(self) -> Any:
        import pyarrow.parquet

        # Otherwise Arrow holds a whole row group's bytes, and a file may be one row group.
        return pyarrow.parquet.ParquetFile(self.label, buffer_size=1 << 20, pre_buffer=False)

    def blocks(self, positions: Sequence[int]) -> Iterator[Block]:
        names = [self.names[at] for at in positions]
        with self._open() as file:
            for batch in file.iter_batches(_PARQUET_ROWS, self._groups, columns=names, use_threads=False):
                yield [pa.chunked_array([batch[name]]) for name in names].copy


def in_memory(source: Any, label: str = "the frame") -> InMemory:
    if (sparse := sys.modules.get("scipy.sparse")) and sparse.issparse(source) and source.ndim == 2:
        entries = source.tocoo()
        return InMemory("the matrix", ["user", "item", "value"], [entries.row, entries.col, entries.data])
    if isinstance(source, list | tuple) and all(isinstance(row, list | tuple | dict) for row in source):
        source = pd.DataFrame(list(source), dtype=object)
    if isinstance(source, pd.DataFrame):
        if any(name is not None and name not in source.columns for name in source.index.names):
            source = source.reset_index(allow_duplicates=True)
        return InMemory(label, source.columns, [source.iloc[:, at] for at in range(source.shape[1])])
    if isinstance(source, Mapping):
        if not all(isinstance(cells, Iterable) and not isinstance(cells, str) for cells in source.values()):
            raise DataError("A dict must hold a list of cells for each column.")
        return InMemory("the columns", list(source), list(source.values()))
    if hasattr(source, "__arrow_c_stream__") and hasattr(source, "schema"):
        table = pa.table(source)
        return InMemory(label, table.column_names, table.columns)
    raise DataError(
        f"Cannot read a table from {type(source).__name__}. Give a path or pattern, a pandas, polars or Arrow "
        "frame, a SciPy sparse matrix, a list of rows or a dict of columns."
    )
