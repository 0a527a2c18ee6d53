"""Machine code on disk, in files that are named after all that it was compiled from.

Numba's own cache watches only the kernel's file, trusts an index that is written before the data, and is not read
where it cannot be written.
"""

import functools
import hashlib
import logging
import pickle
import secrets
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps
from numba.misc.appdirs import AppDirs

from penchant.runtime.code_digest import code_digest

_CHECKSUM_BYTES = 32


class CodeCache(NullCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        self._function, self._options = function, options
        beside = Path(function.__code__.co_filename).parent / "__pycache__"
        own = Path(AppDirs("penchant", appauthor=False).user_cache_dir)
        self._folders = [Path(numba.config.CACHE_DIR, "penchant")] if numba.config.CACHE_DIR else [beside, own]

    def _name(self, signature: Any, codegen: Any) -> str:
        versions = sys.version, numba.__version__, llvmlite.__version__, np.__version__
        target = codegen.magic_tuple(), numba.config.BOUNDSCHECK, numba.config.OPT
        digest = code_digest(self._function, self._options, signature, versions, target)
        return f"{self._function.__name__}-{digest}.nbc"

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first load all that it can compile, which kernels that never allocate do not need to run.
        name = self._name(signature, context.codegen())
        for folder in self._folders:
            with suppress(OSError):
                content = (folder / name).read_bytes()
                if _checksum(name, code := content[_CHECKSUM_BYTES:]) == content[:_CHECKSUM_BYTES]:
                    return CompileResult._rebuild(context, *pickle.loads(code))
        _announce_compiling()
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        """In the first folder that takes it. If none does, each process compiles for itself."""
        if result.library.has_dynamic_globals:  # Addresses in this process.
            return
        name, code = self._name(signature, result.codegen), dumps(result._reduce())
        for folder in self._folders:
            scratch = folder / f"{secrets.token_hex(8)}.part"
            try:
                folder.mkdir(parents=True, exist_ok=True)
                scratch.write_bytes(_checksum(name, code) + code)
                scratch.replace(folder / name)
                return
            except OSError:
                with suppress(OSError):
                    scratch.unlink()


def _checksum(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


@functools.cache
def _announce_compiling() -> None:
    logging.getLogger("penchant").warning("Compiling for this CPU: a few seconds, on first use only.")
