"""Histories too large for one machine: Parquet files in a folder beside the model file, read as they are needed.

Shard n holds the entries of the users `edges[n] : edges[n + 1]`, in order. Its name starts with a token that the
model file also has, so a model never reads another's.
"""

import os
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from penchant.errors import ModelFileError
from penchant.io.replace import StrPath, replacing, user_path
from penchant.linalg.csr import CSR, indptr_of, ranges
from penchant.runtime.jit import Ints, Longs
from penchant.runtime.limits import require_memory

_GROUP = 1 << 15  # entries in a row group, which is the least that can be read
_is_shard = re.compile(r"[0-9a-f]{16}-\d+\.parquet").fullmatch


def shard_folder(model_file: StrPath) -> Path:
    path = user_path(model_file).resolve()
    return path.with_name(f"{path.name}.histories")


def shard_paths(folder: Path, token: int, count: int) -> list[Path]:
    return [folder / f"{token:016x}-{number:05}.parquet" for number in range(count)]


def write_shard(path: Path, rows: CSR, first_user: int) -> None:
    import pyarrow.parquet

    table = pa.table(
        {"user_index": rows.row_indices() + np.int32(first_user), "item_index": rows.indices, "value": rows.data}
    )
    with replacing(path, mode=0o600) as scratch:
        pyarrow.parquet.write_table(table, scratch, row_group_size=_GROUP, write_page_checksum=True)


def bring(paths: Iterable[Path], folder: Path) -> None:
    """Into `folder`, unless they are there."""
    for path in paths:
        if not (target := folder / path.name).exists():
            folder.mkdir(0o700, exist_ok=True)
            try:
                os.link(path, target)
            except OSError:
                with replacing(target, mode=0o600) as scratch:
                    shutil.copyfile(path, scratch)


def clear_out(folder: Path, kept: Iterable[Path]) -> None:
    """Delete the shards of a model that has been replaced. They may hold people who have been forgotten."""
    names = {path.name for path in kept}
    with suppress(OSError):
        for path in folder.iterdir():
            if _is_shard(path.name) and path.name not in names:
                path.unlink()
        folder.rmdir()


def _mapped(path: Path) -> Any:
    with suppress(OSError), pa.memory_map(str(path)) as file:
        return file.read_buffer()
    return b""


class ShardedCSR(CSR):
    """Rows are read on request. Only `indices` and `data` read them all."""

    def __init__(self, indptr: Longs, width: int, edges: Longs, token: int, paths: list[Path]) -> None:
        self.indptr, self.width, self.edges, self.token, self.paths = indptr, width, edges, token, paths
        self._mapped = list(map(_mapped, paths))  # Mapped now, they outlive the saving of a newer model.

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.indptr, self.width, self.edges, self.token, self.paths)

    @cached_property
    def _whole(self) -> CSR:
        way_out = "That is why they are kept in shards. Fit again on the cluster instead."
        require_memory(24 * self.size, "Holding all the histories", way_out)
        return self.part(slice(0, len(self)))

    def whole(self) -> CSR:
        return self._whole

    indices = property(lambda self: self._whole.indices)
    data = property(lambda self: self._whole.data)

    @property
    def size(self) -> int:
        return int(self.indptr[-1])

    def find(self, rows: Ints, columns: Ints) -> Longs:
        found, order = np.full(len(rows), -1), np.argsort(rows, kind="stable")
        for pairs in filter(len, np.split(order, rows[order].searchsorted(self.edges[:-1]))[1:]):
            users, which = np.unique(rows[pairs], return_inverse=True)
            part = self.take(users)
            places = part.find(which.astype(np.int32), columns[pairs])
            found[pairs] = np.where(places < 0, -1, places - part.indptr[which] + self.indptr[users][which])
        return found

    def column_counts(self) -> Longs:
        parts = (self.part(slice(*self.edges[at : at + 2])) for at in range(len(self.paths)))
        return sum((part.column_counts() for part in parts), np.zeros(self.width, np.int64))

    def row(self, index: int) -> CSR:
        return self.take(np.array([index]))

    def part(self, span: slice) -> CSR:
        return self.take(np.arange(span.start, span.stop))

    def take(self, indices: NDArray[np.integer]) -> CSR:
        wanted = np.unique(indices[indices >= 0])
        cuts = wanted.searchsorted(self.edges)
        parts = [self._read(at, wanted[cuts[at] : cuts[at + 1]]) for at in np.flatnonzero(np.diff(cuts)).tolist()]
        found = CSR.stacked([CSR.empty(0, self.width), *parts])
        return found.take(np.where(indices < 0, -1, wanted.searchsorted(indices)))

    def _read(self, shard: int, users: NDArray[np.integer]) -> CSR:
        import pyarrow.parquet

        lengths = self.indptr[users + 1] - self.indptr[users]
        starts, path = indptr_of(lengths), self.paths[shard]
        entries = ranges(self.indptr[users] - self.indptr[self.edges[shard]], lengths)
        groups = np.flatnonzero(np.bincount(entries // _GROUP))
        places = groups.searchsorted(entries // _GROUP) * _GROUP + entries % _GROUP
        try:
            with pyarrow.parquet.ParquetFile(
                pa.BufferReader(self._mapped[shard]), page_checksum_verification=True
            ) as file:
                table = file.read_row_groups(groups.tolist(), ["item_index", "value"]).take(places)
            columns, values = (table[name].to_numpy() for name in ("item_index", "value"))
            fits = (columns.dtype, values.dtype) == (np.int32, np.float32) and np.isfinite(values).all()
            if fits and 0 <= columns.min(initial=0) <= columns.max(initial=0) < self.width:
                return CSR(starts, columns, values, self.width)
        except OSError, KeyError, pa.ArrowException:
            pass
        raise ModelFileError(f"{path} is missing or damaged. The folder of histories must stay beside the model file.")
