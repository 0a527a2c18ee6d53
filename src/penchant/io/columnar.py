"""Files whose cells have types: Parquet, Feather and Matrix Market; and the columns that folders' names hold."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from penchant.data.ids import canonical
from penchant.errors import DataError
from penchant.io.locations import File
from penchant.io.tables import Block, InMemory, Table

_BLOCK_ROWS = 1 << 16


def _cells(batch: Any, names: Sequence[str]) -> Block:
    return [pa.chunked_array([batch[name]]) for name in names].copy


class ParquetFile:
    """Read by `pyarrow.parquet`, since a dataset's scanner holds whole row groups, and a file may be one."""

    separator: str | None = None
    named = True

    def __init__(self, file: File) -> None:
        self.label, self._file, groups = file.label, file, file.row_groups
        with file.open() as raw:
            parquet = self._opened(raw)
            self.names: list[str] = parquet.schema_arrow.names
            self.group_sizes = [parquet.metadata.row_group(at).num_rows for at in range(parquet.num_row_groups)]
        self.expected_rows = sum(self.group_sizes if groups is None else (self.group_sizes[at] for at in groups))

    def _opened(self, raw: Any) -> Any:
        import pyarrow.parquet

        try:
            return pyarrow.parquet.ParquetFile(raw, buffer_size=1 << 20, pre_buffer=False)
        except pa.ArrowNotImplementedError as error:
            raise DataError(
                f"Arrow cannot open {self.label}: {error}. Load it with polars, and give the frame."
            ) from None

    def blocks(self, positions: Sequence[int]) -> Iterator[Block]:
        names = [self.names[at] for at in positions]
        with self._file.open() as raw:
            for batch in self._opened(raw).iter_batches(_BLOCK_ROWS, self._file.row_groups, names, use_threads=False):
                yield _cells(batch, names)


class FeatherFile:
    """Arrow's own format, as a file or as a stream."""

    separator: str | None = None
    named = True

    def __init__(self, file: File) -> None:
        self.label, self._file, self.expected_rows = file.label, file, file.size // 8
        self._is_stream = not file.head(6).startswith(b"ARROW")
        with file.open() as raw:
            self.names: list[str] = self._opened(raw).schema.names

    def _opened(self, raw: Any, positions: Sequence[int] = ()) -> Any:
        options = pa.ipc.IpcReadOptions(included_fields=sorted(set(positions)))
        return (pa.ipc.open_stream if self._is_stream else pa.ipc.open_file)(raw, options=options)

    def blocks(self, positions: Sequence[int]) -> Iterator[Block]:
        with self._file.open() as raw:
            reader = self._opened(raw, positions)
            for batch in reader if self._is_stream else map(reader.get_batch, range(reader.num_record_batches)):
                batch.validate(full=True)  # Its offsets come straight from the file.
                yield _cells(batch, [self.names[at] for at in positions])


def matrix_market(file: File) -> InMemory:
    """The ids are the numbers as the file has them, from 1."""
    from scipy import io, sparse

    try:
        with file.open() as raw:
            entries = sparse.coo_array(io.mmread(pa.BufferReader(raw.read()), spmatrix=False))
    except (ValueError, OverflowError, MemoryError) as error:
        raise DataError(f"{file.label} is not a whole Matrix Market file: {error} Mend it.") from None
    return InMemory(file.label, ["user", "item", "value"], [entries.row + 1, entries.col + 1, entries.data])


class Partitioned:
    """A table with more columns, each of which has one value in all its rows."""

    def __init__(self, table: Table, constants: dict[str, Any]) -> None:
        self._table, self._constants = table, [one for name, one in constants.items() if name not in table.names]
        self.label, self.named, self.separator = table.label, table.named, table.separator
        self.names = [*table.names, *(name for name in constants if name not in table.names)]
        self.expected_rows = table.expected_rows

    @classmethod
    def around(cls, tables: Sequence[Table], files: Sequence[File]) -> list[Table]:
        """The tables of these files, with the columns of their partitions."""
        cells = [pair for file in files for pair in file.partition.items() if pair[1] is not None]
        texts = {name for name, cell in cells if str(canonical(cell)) != cell or not cell.isdecimal() or len(cell) > 18}

        def constant(name: str, cell: str | None) -> Any:
            return pa.scalar(cell, pa.large_string()).cast(pa.large_string() if name in texts else pa.int64())

        return [
            cls(table, {name: constant(name, cell) for name, cell in file.partition.items()})
            if file.partition and table.named
            else table
            for table, file in zip(tables, files, strict=True)
        ]

    def blocks(self, positions: Sequence[int]) -> Iterator[Block]:
        own = [at for at in positions if at < len(self._table.names)] or [0]
        for block in self._table.blocks(own):
            yield partial(self._widened, block, own, positions)

    def _widened(self, block: Block, own: list[int], positions: Sequence[int]) -> list[Any]:
        cells = dict(zip(own, block(), strict=True))
        count, width = len(cells[own[0]]), len(self._table.names)
        return [
            cells[at] if at < width else pa.chunked_array([pa.repeat(self._constants[at - width], count)])
            for at in positions
        ]
