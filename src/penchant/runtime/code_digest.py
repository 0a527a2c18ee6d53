"""A digest of all that Numba compiles into a function: its bytecode, and the constants and functions that it names.

It is taken from the objects in memory. The files may have been upgraded since they were imported.
"""

import hashlib
import re
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba.core.typing.templates import builtin_registry

# Their versions stand for their code.
_LIBRARIES = {"llvmlite", "numba", "numpy", *sys.stdlib_module_names} - {"__main__"}


def code_digest(*values: object) -> str:
    walk = _Walk()
    parts = [*walk.parts(values)]
    # What `@overload` teaches Numba, such as `+` for lanes, is compiled in without being named.
    for template in builtin_registry.functions:
        if (overload := getattr(template, "_overload_func", None)) and overload.__module__ in walk.modules:
            parts += walk.parts((template.key, overload))
    return hashlib.sha256("\0".join(parts).encode(errors="backslashreplace")).hexdigest()[:32]


def _is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


class _Walk:
    def __init__(self) -> None:
        self.modules: set[str] = set()
        self._seen: dict[FunctionType, int] = {}

    def parts(self, value: Any) -> Iterator[str]:
        yield type(value).__name__
        match value:
            case ModuleType():
                yield value.__name__
            case FunctionType() if not _is_library(value.__module__):
                yield from self._function(value)
            case CodeType():
                yield value.co_code.hex() + value.co_exceptiontable.hex()
                yield from self.parts((value.co_argcount, value.co_names, value.co_varnames, value.co_consts))
            case tuple() | list():
                yield f"{len(value)} {getattr(value, '_fields', '')}"
                for part in value:
                    yield from self.parts(part)
            case dict():
                yield from self.parts(list(value.items()))
            case frozenset() | set():
                yield from self.parts(sorted(value, key=repr))
            case np.ndarray():
                yield f"{value.dtype} {value.shape} {value.tobytes().hex()}"
            case _ if hasattr(value, "py_func"):  # A helper.
                yield from self.parts((value.py_func, value.targetoptions, value.locals))
            case _ if hasattr(value, "_defn"):  # An intrinsic.
                yield from self.parts(value._defn)
            case _:
                yield re.sub(r" at 0x\w+", "", repr(value))

    def _function(self, function: FunctionType) -> Iterator[str]:
        if function in self._seen:
            yield str(self._seen[function])
            return
        self._seen[function] = len(self._seen)
        self.modules.add(function.__module__)
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        yield f"{function.__module__}.{function.__qualname__}"
        yield from self.parts((function.__code__, function.__defaults__, cells))
        names, scopes = sorted(set(_names(function.__code__))), [function.__globals__]
        for scope in scopes:  # It grows, so that `module.name` is followed too.
            used = {name: scope[name] for name in names if name in scope}
            yield from self.parts(used)
            modules = (one for one in used.values() if isinstance(one, ModuleType) and not _is_library(one.__name__))
            scopes += [vars(one) for one in modules if not any(vars(one) is known for known in scopes)]
