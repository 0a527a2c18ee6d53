"""The model file: a safetensors container with one JSON description. See docs/model-file.md."""

import json
import mmap
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from penchant.errors import ModelFileError, WriteError
from penchant.io.replace import StrPath, changing, check_writable, clear_scratch, replacing, user_path
from penchant.store.arrays import FileArrays, Packed, checksum
from penchant.store.shards import bring, clear_out, shard_folder

FORMAT = 2
_DTYPES = {"F32": "<f4", "F64": "<f8", "I32": "<i4", "I64": "<i8", "U64": "<u8", "U8": "u1"}
_DTYPES |= {"F16": "<f2", "I8": "i1", "I16": "<i2", "U16": "<u2", "U32": "<u4", "BOOL": "?"}


def write_model_file(path: StrPath, description: dict[str, Any], arrays: Packed, shards: Sequence[Path] = ()) -> None:
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    text = json.dumps(description | {"checksums": {name: checksum(array) for name, array in arrays.items()}})
    metadata = {"penchant": str(FORMAT), "description": text, "checksum": str(zlib.crc32(text.encode()))}
    with changing(path):
        check_replaceable(path)
        clear_scratch(path)  # A writer that was killed has left a copy of users' histories.
        with replacing(path, mode=0o600) as scratch:
            bring(shards, shard_folder(path))
            try:
                save_file(arrays, scratch, metadata)
            except SafetensorError as error:
                raise WriteError(f"Cannot write {path}: {error}.") from None
        clear_out(shard_folder(path), shards)


def check_replaceable(path: StrPath) -> None:
    """Fail before long work whose model could not be saved here."""
    check_writable(path)
    target = user_path(path)
    if target.exists() and target.stat().st_size and not is_model_file(path):
        raise WriteError(f"{path} is not a Penchant model, and would be replaced. Delete it, or choose another name.")


def is_model_file(path: StrPath) -> bool:
    try:
        with user_path(path).open("rb") as file:
            start = file.read(24)
    except OSError:
        return False
    return start[8:] == b'{"__metadata__":'


def open_model_file(path: StrPath, mapped: bool = False) -> tuple[int, dict[str, Any], FileArrays]:
    """The format, the description and the arrays. Unless they are `mapped`, they no longer depend on the file."""
    file_path = user_path(path)
    try:
        with file_path.open("rb") as file:
            if not is_model_file(path):
                raise ModelFileError(f"{path} is not a Penchant model. `penchant train` or model.save() makes one.")
            memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if mapped else np.fromfile(file, np.uint8)
        with safe_open(file_path, "np"):  # This checks the layout; its own arrays would be copies.
            pass
        return _parse(memoryview(memory).toreadonly(), str(path))
    except OSError as error:
        raise ModelFileError(f"Cannot open {path}: {error.strerror or error}.") from None
    except SafetensorError, ValueError, KeyError, TypeError, OverflowError, RecursionError:
        raise ModelFileError(f"{path} is cut short or damaged. Restore it from a copy, or train again.") from None


def _parse(memory: memoryview, path: str) -> tuple[int, dict[str, Any], FileArrays]:
    data_start = 8 + int.from_bytes(memory[:8], "little")
    header = json.loads(bytes(memory[8:data_start]))
    metadata = header.pop("__metadata__")
    if int(metadata["penchant"]) > FORMAT:
        raise ModelFileError(
            f"{path} has format {metadata['penchant']}, and this Penchant reads up to {FORMAT}. Upgrade Penchant."
        )
    if zlib.crc32(metadata["description"].encode()) != int(metadata["checksum"]):
        raise ValueError
    description = json.loads(metadata["description"])
    checksums = {name: int(value) for name, value in dict(description["checksums"]).items()}
    if set(checksums) != set(header):
        raise ValueError
    arrays = {}
    for name, entry in header.items():
        first, stop = entry["data_offsets"]
        raw = np.frombuffer(memory, np.uint8, stop - first, data_start + first)
        arrays[name] = np.require(raw.view(_DTYPES[entry["dtype"]]).reshape(entry["shape"]), requirements="A")
    return int(metadata["penchant"]), description, FileArrays(arrays, path, checksums, shard_folder(path))
