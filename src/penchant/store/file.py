"""The model file: a safetensors container with one JSON description. See docs/model-file.md."""

import json
import mmap
import zlib
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from penchant.errors import ModelFileError, WriteError
from penchant.io.write import StrPath, replacing, user_path
from penchant.store.arrays import Arrays, checksum
from penchant.store.shards import bring, clear_out, shard_folder

FORMAT = 1
_DTYPES = {"F32": "<f4", "F64": "<f8", "I32": "<i4", "I64": "<i8", "U64": "<u8", "U8": "u1"}


def write_model_file(path: StrPath, description: dict[str, Any], arrays: Arrays) -> None:
    named = {name: arrays[name] for name in arrays}
    text = json.dumps(description | {"checksums": {name: checksum(array) for name, array in named.items()}})
    metadata = {"penchant": str(FORMAT), "description": text, "checksum": str(zlib.crc32(text.encode()))}
    with replacing(path, mode=0o600) as scratch:  # The file holds users' histories.
        bring(arrays.shards(), shard_folder(path))
        try:
            save_file(named, scratch, metadata)
        except SafetensorError as error:
            raise WriteError(f"Cannot write {path}: {error}.") from None
    clear_out(shard_folder(path), arrays.shards())


def is_model_file(path: StrPath) -> bool:
    try:
        with user_path(path).open("rb") as file:
            return file.read(24)[8:] == b'{"__metadata__":'
    except OSError:
        return False


def open_model_file(path: StrPath) -> tuple[dict[str, Any], Arrays]:
    """The description, and the arrays mapped into memory but not yet read."""
    file_path = user_path(path)
    try:
        with file_path.open("rb") as file:
            if not is_model_file(path):
                raise ModelFileError(f"{path} is not a Penchant model. `penchant train` or model.save() makes one.")
            memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        with safe_open(file_path, "np"):  # This checks the layout; its own arrays would be copies.
            pass
        return _parse(memory, str(path))
    except OSError as error:
        raise ModelFileError(f"Cannot open {path}: {error.strerror or error}.") from None
    except SafetensorError, ValueError, KeyError, TypeError, OverflowError, RecursionError:
        raise ModelFileError(f"{path} is cut short or damaged. Restore it from a copy, or train again.") from None


def _parse(memory: mmap.mmap, path: str) -> tuple[dict[str, Any], Arrays]:
    data_start = 8 + int.from_bytes(memory[:8], "little")
    header = json.loads(memory[8:data_start])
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
    return description, Arrays(arrays, checksums, path, shard_folder(path))
