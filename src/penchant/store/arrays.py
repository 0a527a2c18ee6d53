"""A model's named arrays, each checked when it is first asked for."""

import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from penchant.data.column import text_buffers
from penchant.data.ids import Ids
from penchant.errors import ModelFileError
from penchant.linalg.csr import CSR
from penchant.store.shards import ShardedCSR, shard_names

Named = dict[str, NDArray[Any]]

LARGEST_WEIGHT = 1e15  # so that no sum of products can overflow float32


def checksum(array: NDArray[Any]) -> int:
    return zlib.crc32(array.reshape(-1).view(np.uint8).data)


def is_finite(array: NDArray[Any]) -> bool:
    return array.dtype.kind != "f" or not array.size or -LARGEST_WEIGHT < array.min() <= array.max() < LARGEST_WEIGHT


def nested(prefix: str, arrays: Named) -> Named:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def pack_csr(rows: CSR) -> Named:
    return {"starts": rows.indptr, "columns": rows.indices, "values": rows.data}


def pack_text(text: Any) -> Named:
    """From Python strings or from Arrow text."""
    starts, characters = text_buffers(text if isinstance(text, pa.Array) else pa.array(text, pa.large_string()))
    return {"starts": starts, "utf8": characters}


def pack_ids(ids: Ids) -> Named:
    return pack_text(ids.text) if ids.is_text else {"numbers": ids.values}


class Arrays:
    """Kernels check no bounds, so nothing from a file reaches one without passing through here.

    Arrays that come with `checksums` are from the file `origin`, and their contents are distrusted.
    """

    def __init__(
        self, arrays: Named, checksums: Mapping[str, int] | None = None, origin: str = "The model",
        shard_folder: Path = Path(),
    ) -> None:  # fmt: skip
        self._shard_folder = shard_folder
        self._arrays = {name: np.ascontiguousarray(array).view() for name, array in arrays.items()}
        for array in self._arrays.values():
            array.flags.writeable = False
        self._from_file, self._unchecked, self._origin = checksums is not None, dict(checksums or {}), origin

    def __contains__(self, name: str) -> bool:
        return name in self._arrays

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __getitem__(self, name: str) -> NDArray[Any]:
        self.ensure(name in self._arrays, name)
        array = self._arrays[name]
        if (expected := self._unchecked.get(name)) is not None:
            self.ensure(checksum(array) == expected and is_finite(array), name)
            self._unchecked.pop(name, None)
        return array

    def check_all(self) -> None:
        for name in self:
            self[name]

    def get(self, name: str, *shape: int | None, dtype: type = np.float32) -> NDArray[Any]:
        """The array, if it has this type and shape; None stands for any length."""
        array = self[name]
        fits = array.ndim == len(shape) and all(
            want in (None, have) for want, have in zip(shape, array.shape, strict=True)
        )
        self.ensure(fits and array.dtype == dtype, name)
        return array

    def rows(self, name: str, height: int, width: int) -> CSR:
        starts = self.get(f"{name}/starts", height + 1, dtype=np.int64)
        self.ensure(not self._from_file or (starts[0] == 0 and (starts[1:] >= starts[:-1]).all()), name)
        if f"{name}/shard_edges" in self:
            edges = self.get(f"{name}/shard_edges", None, dtype=np.int64)
            self.ensure(len(edges) > 1 and edges[0] == 0 and edges[-1] == height and (np.diff(edges) >= 0).all(), name)
            return ShardedCSR(starts, width, edges, self._shards_of(name))
        columns = self.get(f"{name}/columns", int(starts[-1]), dtype=np.int32)
        if self._from_file:
            self.ensure(not len(columns) or 0 <= columns.min() <= columns.max() < width, name)
        return CSR(starts, columns, self.get(f"{name}/values", len(columns)), width)

    def shards(self) -> list[Path]:
        """The files that go with these arrays."""
        sharded = (name.removesuffix("/shard_edges") for name in self if name.endswith("/shard_edges"))
        return [path for name in sharded for path in self._shards_of(name)]

    def _shards_of(self, name: str) -> list[Path]:
        token = int(self.get(f"{name}/shard_token", 1, dtype=np.uint64)[0])
        return [self._shard_folder / file for file in shard_names(token, self[f"{name}/shard_edges"].size - 1)]

    def text(self, name: str, length: int) -> NDArray[np.object_]:
        return self._arrow_text(name, length).to_numpy(zero_copy_only=False)

    def _arrow_text(self, name: str, length: int) -> Any:
        buffers = (
            self.get(f"{name}/starts", length + 1, dtype=np.int64),
            self.get(f"{name}/utf8", None, dtype=np.uint8),
        )
        try:
            text = pa.LargeStringArray.from_buffers(length, *map(pa.py_buffer, buffers))
            text.validate(full=True)
        except pa.ArrowException:
            raise self.damaged(name) from None
        return text

    def ids(self, name: str, length: int) -> Ids:
        if f"{name}/numbers" not in self:
            return Ids(self._arrow_text(name, length))
        unsigned = self[f"{name}/numbers"].dtype == np.uint64
        numbers = self.get(f"{name}/numbers", length, dtype=np.uint64 if unsigned else np.int64)
        self.ensure((numbers[1:] > numbers[:-1]).all(), name)
        return Ids(numbers)

    def ensure(self, holds: object, name: str) -> None:
        if not holds:
            raise self.damaged(name)

    def damaged(self, name: str) -> ModelFileError:
        return ModelFileError(f"{self._origin} is damaged, in {name!r}. Restore it from a copy, or train again.")
