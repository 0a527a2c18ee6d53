"""The two decorators that turn Python into machine code.

A `kernel` is called from Python and runs without the GIL. Its annotations are its one compiled
signature, so read-only and writable arrays share a copy and a wrong dtype is an error rather
than a second compilation. A `helper` is inlined into kernels. Neither can allocate: callers pass
scratch arrays in, which spares the inner loops all reference counting.
"""

import functools
import inspect
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any, cast, get_args

import numba
import numpy as np
from numba import types
from numba.core import event
from numpy.typing import NDArray

from penchant.runtime.code_cache import CodeCache


def _array(dtype: Any, dimensions: int = 1, writable: bool = False) -> Any:
    return types.Array(dtype, dimensions, "C", readonly=not writable)


Floats = Annotated[NDArray[np.float32], _array(types.float32)]
Doubles = Annotated[NDArray[np.float64], _array(types.float64)]
Ints = Annotated[NDArray[np.int32], _array(types.int32)]
Longs = Annotated[NDArray[np.int64], _array(types.int64)]
Flags = Annotated[NDArray[np.bool_], _array(types.boolean)]
Bytes = Annotated[NDArray[np.uint8], _array(types.uint8)]
Matrix = Annotated[NDArray[np.float32], _array(types.float32, 2)]
IntMatrix = Annotated[NDArray[np.int32], _array(types.int32, 2)]
OutFloats = Annotated[NDArray[np.float32], _array(types.float32, writable=True)]
OutDoubles = Annotated[NDArray[np.float64], _array(types.float64, writable=True)]
OutInts = Annotated[NDArray[np.int32], _array(types.int32, writable=True)]
OutLongs = Annotated[NDArray[np.int64], _array(types.int64, writable=True)]
OutBytes = Annotated[NDArray[np.uint8], _array(types.uint8, writable=True)]
OutMatrix = Annotated[NDArray[np.float32], _array(types.float32, 2, writable=True)]
OutIntMatrix = Annotated[NDArray[np.int32], _array(types.int32, 2, writable=True)]
OutLongMatrix = Annotated[NDArray[np.int64], _array(types.int64, 2, writable=True)]
Single = Annotated[float, types.float32]

_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean}
# No fastmath: it deletes NaN checks, and reordered sums would make a score depend on its loop.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_compiling = threading.Lock()
_compile_times: list[float] = []
_kernels: list[Callable[[], Any]] = []
if hasattr(os, "register_at_fork"):  # A child forked in the middle of compiling would wait for Numba's lock for ever.
    os.register_at_fork(
        before=_compiling.acquire, after_in_parent=_compiling.release, after_in_child=_compiling.release
    )


def work_clock() -> float:
    """Seconds that stand still while code is compiled, for budgets and for judging a model's speed."""
    return time.monotonic() - sum(_compile_times)


def helper(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` into each kernel that calls it, for whatever widths of number that passes."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` when it is first called, and keep the machine code on disk."""
    compiled = None

    def prepare() -> Any:
        nonlocal compiled
        with _compiling:
            started = time.monotonic()
            compiled = compiled or _compile(function)
            if (seconds := time.monotonic() - started) > 0.15:  # Loading from the cache is quicker, and counts.
                _compile_times.append(seconds)
        return compiled

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        return (prepare() if compiled is None else compiled)(*arguments)

    _kernels.append(prepare)
    return cast(Function, call)


def compile_all() -> int:
    """Compile every kernel that has been imported, and count them."""
    return len([prepare() for prepare in _kernels])


def _compile(function: Callable[..., Any]) -> Any:
    dispatcher = numba.njit(**_OPTIONS)(function)
    dispatcher._cache = CodeCache(function, _OPTIONS)
    annotations = [parameter.annotation for parameter in inspect.signature(function).parameters.values()]
    signature = tuple(_SCALARS.get(annotation) or get_args(annotation)[1] for annotation in annotations)
    with _HeldInterrupt().holding():
        dispatcher.compile(signature)
    dispatcher.disable_compile()
    return dispatcher


class _HeldInterrupt(event.Listener):  # type: ignore[misc]
    """Ctrl-C waits for the compiler's next pass. Raised in one of LLVM's callbacks it is lost, and spoils the code."""

    @contextmanager
    def holding(self) -> Iterator[None]:
        self._handler: Any = signal.getsignal(signal.SIGINT)
        self._held: list[Any] = []
        if threading.current_thread() is not threading.main_thread() or not callable(self._handler):
            yield
            return
        signal.signal(signal.SIGINT, lambda *arguments: self._held.append(arguments))
        try:
            with event.install_listener("numba:run_pass", self):
                yield
        finally:
            signal.signal(signal.SIGINT, self._handler)
            self.on_start(None)

    def on_start(self, event: object) -> None:
        if self._held and threading.current_thread() is threading.main_thread():
            held, self._held = self._held, []
            self._handler(*held[0])

    def on_end(self, event: object) -> None:
        pass
