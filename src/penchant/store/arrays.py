"""Ids, text, sparse matrices and attributes as the plain arrays of a file, and back again."""

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from penchant.data.attributes import Attribute
from penchant.data.column import text_buffers
from penchant.data.ids import Ids
from penchant.data.kinds import KINDS
from penchant.errors import ModelFileError
from penchant.linalg.csr import CSR
from penchant.runtime.jit import Ints, Longs
from penchant.store.learned import damaged, is_finite
from penchant.store.shards import ShardedCSR, shard_paths

type Packed = dict[str, NDArray[Any]]


def checksum(array: NDArray[Any]) -> int:
    return zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)


def pack_csr(matrix: CSR) -> Packed:
    if isinstance(matrix, ShardedCSR):
        return {
            "indptr": matrix.indptr,
            "shard_edges": matrix.edges,
            "shard_token": np.array([matrix.token], np.uint64),
        }
    return {"indptr": matrix.indptr, "indices": matrix.indices, "data": matrix.data}


def pack_text(text: Any) -> Packed:
    starts, characters = text_buffers(text)
    return {"starts": starts, "utf8": characters}


def pack_ids(ids: Ids) -> Packed:
    return pack_text(ids.text) if ids.is_text else {"numbers": ids.values}


def pack_attribute(attribute: Attribute) -> Packed:
    """Cells can be of any of Arrow's plain types, so they are kept in its own format."""
    notes = {"separator": attribute.separator or ""} | ({"kind": attribute.kind} if attribute.kind else {})
    schema = pa.schema([("cells", attribute.distinct.type)], notes)
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), schema) as stream:
        stream.write_batch(pa.record_batch([attribute.distinct], schema))
    return {"cells": np.frombuffer(sink.getvalue(), np.uint8), "codes": attribute.codes}


@dataclass(frozen=True, eq=False)
class FileArrays(Mapping[str, NDArray[Any]]):
    """Kernels check no bounds, so nothing from a file reaches one without passing through here."""

    _arrays: Packed
    file: str
    _unchecked: dict[str, int] = field(default_factory=dict)
    """The checksums of those that have not been asked for yet."""
    shard_folder: Path = Path()

    def __contains__(self, name: object) -> bool:
        return name in self._arrays

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def __getitem__(self, name: str) -> NDArray[Any]:
        self.ensure(name in self._arrays, name)
        array = self._arrays[name]
        if (expected := self._unchecked.get(name)) is not None:
            self.ensure(checksum(array) == expected and is_finite(array), name)
            self._unchecked.pop(name, None)
        return array

    def only(self, prefix: str) -> Self:
        return replace(self, _arrays={name: one for name, one in self._arrays.items() if name.startswith(prefix)})

    def replaced(self, arrays: Packed) -> Self:
        """Other arrays of the same file, which have been checked."""
        return replace(self, _arrays=arrays, _unchecked={})

    def array(self, name: str, *shape: int | None, dtype: type = np.float32) -> NDArray[Any]:
        """The array, if it has this type and shape; None stands for any length."""
        array = self[name]
        fits = array.ndim == len(shape) and all(
            want in (None, have) for want, have in zip(shape, array.shape, strict=True)
        )
        self.ensure(fits and array.dtype == dtype, name)
        return array

    def indptr(self, name: str, rows: int) -> Longs:
        indptr = self.array(name, rows + 1, dtype=np.int64)
        self.ensure(indptr[0] == 0 and (indptr[1:] >= indptr[:-1]).all(), name)
        return indptr

    def indices(self, name: str, count: int, limit: int, least: int = 0) -> Ints:
        indices = self.array(name, count, dtype=np.int32)
        self.ensure(not count or least <= indices.min() <= indices.max() < limit, name)
        return indices

    def csr(self, name: str, height: int, width: int) -> CSR:
        indptr = self.indptr(f"{name}/indptr", height)
        if f"{name}/shard_edges" in self:
            edges = self.array(f"{name}/shard_edges", None, dtype=np.int64)
            self.ensure(len(edges) > 1 and edges[0] == 0 and edges[-1] == height and (np.diff(edges) >= 0).all(), name)
            token = int(self.array(f"{name}/shard_token", 1, dtype=np.uint64)[0])
            return ShardedCSR(indptr, width, edges, token, shard_paths(self.shard_folder, token, len(edges) - 1))
        size = int(indptr[-1])
        return CSR(indptr, self.indices(f"{name}/indices", size, width), self.array(f"{name}/data", size), width)

    def pairs(self, name: str, height: int, width: int) -> CSR:
        """A matrix whose rows are searched, so that their columns must rise."""
        matrix = self.csr(name, height, width)
        if not isinstance(matrix, ShardedCSR):
            falls = np.flatnonzero(matrix.indices[1:] <= matrix.indices[:-1]) + 1
            self.ensure((matrix.indptr[matrix.indptr.searchsorted(falls)] == falls).all(), f"{name}/indices")
        return matrix

    def text(self, name: str, length: int) -> Any:
        buffers = (
            self.array(f"{name}/starts", length + 1, dtype=np.int64),
            self.array(f"{name}/utf8", None, dtype=np.uint8),
        )
        try:
            text = pa.LargeStringArray.from_buffers(length, *map(pa.py_buffer, buffers))
            text.validate(full=True)
        except pa.ArrowException:
            raise self.damaged(name) from None
        return text

    def ids(self, name: str, length: int) -> Ids:
        if f"{name}/numbers" not in self:
            return Ids(self.text(name, length))
        unsigned = self[f"{name}/numbers"].dtype == np.uint64
        numbers = self.array(f"{name}/numbers", length, dtype=np.uint64 if unsigned else np.int64)
        self.ensure((numbers[1:] > numbers[:-1]).all(), name)
        return Ids(numbers)

    def attribute(self, name: str, count: int) -> Attribute:
        stream = pa.py_buffer(self.array(f"{name}/cells", None, dtype=np.uint8))
        try:
            batch = pa.ipc.open_stream(stream).read_next_batch()
            batch.validate(full=True)
            cells, separator = batch["cells"], batch.schema.metadata[b"separator"].decode()
            kind = batch.schema.metadata.get(b"kind", b"").decode() or None
        except pa.ArrowException, OSError, KeyError, TypeError, ValueError, StopIteration:
            raise self.damaged(name) from None
        self.ensure(not pa.types.is_nested(cells.type) and kind in (None, *KINDS), name)
        return Attribute(cells, self.indices(f"{name}/codes", count, len(cells), least=-1), separator or None, kind)

    def ensure(self, holds: object, name: str) -> None:
        if not holds:
            raise self.damaged(name)

    def damaged(self, name: str) -> ModelFileError:
        return damaged(self.file, name)
