"""One copy, among several processes, of the large arrays that each of them derives from the same file."""

import hashlib
import mmap
import os
import weakref
from contextlib import suppress
from pathlib import Path

import numpy as np

from penchant.runtime.jit import Matrix

_LEAST_BYTES = 1 << 20
_folder: Path | None = None
_mapped: weakref.WeakValueDictionary[str, mmap.mmap] = weakref.WeakValueDictionary()


def share_through(folder: Path | None) -> None:
    """From now on, share with the processes that name the same folder. No one else may write to it."""
    global _folder
    _folder = folder


def shared(matrix: Matrix) -> Matrix:
    """The same values, which must not be changed. They are mapped from a file that is named after them."""
    if _folder is None or matrix.nbytes < _LEAST_BYTES:
        return matrix
    content = np.ascontiguousarray(matrix).data
    name = hashlib.sha256(content).hexdigest()
    if (memory := _mapped.get(name)) is None:
        try:
            # Everyone writes the same bytes and no one truncates, so there is nothing to lock.
            with os.fdopen(os.open(_folder / name, os.O_RDWR | os.O_CREAT, 0o600), "rb+") as file:
                file.write(content)
                file.flush()
                memory = _mapped[name] = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except OSError:  # A full disk costs only the saving.
            return matrix
        weakref.finalize(memory, _remove, _folder / name).atexit = False
    return np.frombuffer(memory, matrix.dtype).reshape(matrix.shape)


def _remove(path: Path) -> None:
    with suppress(OSError):  # On Windows, only the last process that maps it can.
        path.unlink()
