"""What every kind of table offers, and the tables that are in memory already."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

import pandas as pd
import pyarrow as pa

from penchant.data.ids import to_cells
from penchant.errors import DataError

Block = Callable[[], list[Any]]
"""Gives some rows, as an Arrow chunked array for each column. Several blocks can be called at once."""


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


class InMemory:
    expected_rows = 0

    def __init__(self, label: str, names: Iterable[object], columns: Sequence[Any], separator: str | None = None):
        self.label, self.names, self._columns = label, [str(name) for name in names], columns
        self.named, self.separator = self.names != [str(at) for at in range(len(self.names))], separator

    @property
    def is_uneven(self) -> bool:
        return len(set(map(len, self._columns))) > 1

    def fetch(self, positions: Sequence[int], count: int | None = None) -> list[Any]:
        """These columns, or their first `count` rows."""
        columns = (self._columns[at] for at in positions)
        return [to_cells(cells if count is None else getattr(cells, "iloc", cells)[:count]) for cells in columns]

    def blocks(self, positions: Sequence[int]) -> Iterator[Block]:
        yield partial(self.fetch, positions)


def in_memory(source: Any, label: str | None = None) -> InMemory:
    if isinstance(source, InMemory):
        return source
    if (sparse := sys.modules.get("scipy.sparse")) and sparse.issparse(source) and source.ndim == 2:
        entries = source.tocoo()
        return InMemory("the matrix", ["user", "item", "value"], [entries.row, entries.col, entries.data])
    if isinstance(source, list | tuple) and all(isinstance(row, list | tuple | dict) for row in source):
        width = max(map(len, source), default=0)
        rows = [
            row if isinstance(row, dict) or len(row) == width else [*row, *[None] * (width - len(row))]
            for row in source
        ]
        source = pd.DataFrame(rows, dtype=object)
    if isinstance(source, pd.DataFrame):
        if any(name is not None and name not in source.columns for name in source.index.names):
            source = source.reset_index(allow_duplicates=True)
        return InMemory(label or "the frame", source.columns, [source.iloc[:, at] for at in range(source.shape[1])])
    if isinstance(source, Mapping):
        if not all(isinstance(cells, Iterable) and not isinstance(cells, str) for cells in source.values()):
            raise DataError("A dict must hold a list of cells for each column.")
        columns = [
            cells if hasattr(cells, "__getitem__") and not isinstance(cells, Mapping) else list(cells)
            for cells in source.values()
        ]
        return InMemory(label or "the columns", list(source), columns)
    if (polars := sys.modules.get("polars")) and isinstance(source, polars.DataFrame | polars.LazyFrame):
        source = source.lazy().collect()  # Column by column, since Arrow does not know all of polars' types.
        return InMemory("the frame", source.columns, source.get_columns())
    if hasattr(source, "__arrow_c_stream__") and not isinstance(source, pd.Series | pa.ChunkedArray):
        with suppress(pa.ArrowInvalid):
            table = pa.table(source)
            return InMemory("the frame", table.column_names, table.columns)
    if hasattr(source, "fetchall"):
        return _from_cursor(source)
    raise DataError(
        f"Cannot read a table from {type(source).__name__}. Give a path or pattern, a pandas, polars or Arrow "
        "frame, a SciPy sparse matrix, a database cursor, a list of rows or a dict of columns."
    )


def _from_cursor(cursor: Any) -> InMemory:
    """A cursor of Python's database API, or a result of SQLAlchemy."""
    names = list(cursor.keys()) if hasattr(cursor, "keys") else [column[0] for column in cursor.description or ()]
    if not names:
        raise DataError("The cursor has no rows to give. Execute a query with it first.")
    rows = [tuple(row.values()) if isinstance(row, Mapping) else row for row in cursor.fetchall()]
    return InMemory("the query", names, [[row[at] for row in rows] for at in range(len(names))])
