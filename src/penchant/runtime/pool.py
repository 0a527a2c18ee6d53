"""One thread pool for all kernels.

Work is cut into tasks by the data alone and results come back in task order, so the number of
threads never changes a bit. Numba's own `prange` is avoided: its fallback threading layer aborts
the process when two threads enter it.
"""

import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from penchant.runtime.limits import cpu_quota

MAX_THREADS = 1024
_threads: ContextVar[int | None] = ContextVar("threads", default=None)


@contextmanager
def using_threads(threads: int | None) -> Iterator[None]:
    """Within the block, `run` uses this many threads. None keeps the number in force."""
    token = _threads.set(threads or _threads.get())
    try:
        yield
    finally:
        _threads.reset(token)


def thread_count() -> int:
    """The number in force, or else the cores that this process may use."""
    if threads := _threads.get():
        return threads
    return int(min(os.process_cpu_count() or 1, cpu_quota()))


@functools.cache
def _executor() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(MAX_THREADS, "penchant")  # Threads start only as they are needed.


def after_fork(reset: Callable[[], object]) -> None:
    """A forked child has none of its parent's other threads, so it must let go of what they held."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)


after_fork(_executor.cache_clear)


class ForkSafeLock:
    def __init__(self) -> None:
        self._reset()
        after_fork(self._reset)

    def _reset(self) -> None:
        self._lock = threading.RLock()

    @contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            yield


def run[Task, Result](work: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    """`work` on every task. The caller takes tasks too, so one task costs no hand-over."""
    helpers = min(thread_count(), len(tasks)) - 1 if len(tasks) > 1 else 0
    if not helpers:
        return [work(task) for task in tasks]
    results: list[Any] = [None] * len(tasks)
    waiting = iter(range(len(tasks)))

    def drain() -> None:
        try:
            with using_threads(1):
                for index in waiting:
                    results[index] = work(tasks[index])
        finally:
            for _ in waiting:  # After an error or Ctrl-C the other threads find nothing left.
                pass

    futures = []
    with suppress(RuntimeError):  # Once Python has begun to exit, the caller does all the work.
        for _ in range(helpers):
            futures.append(_executor().submit(drain))
    try:
        drain()
    finally:
        wait(futures)
    for future in futures:
        future.result()
    return results


def spans(length: int, size: int) -> list[slice]:
    """0..length in slices of `size`."""
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def spans_by_cost(running_cost: NDArray[np.integer], parts: int) -> list[slice]:
    """At most `parts` slices of about equal cost, where `running_cost[i]` is the cost of all before i."""
    if parts == 1:  # The rest would take longer than many a request.
        return spans(len(running_cost) - 1, len(running_cost))
    inner = np.searchsorted(running_cost, np.arange(1, parts) * (running_cost[-1] / parts))
    edges = sorted({0, *inner.tolist(), len(running_cost) - 1})
    return [slice(start, stop) for start, stop in pairwise(edges)]


def _loaded_blas() -> Any:
    """SciPy has a BLAS of its own, which is slow to load and can be found only then."""
    return _find_blas("scipy.linalg" in sys.modules)


@functools.cache
def _find_blas(with_scipy: bool) -> Any:
    return ThreadpoolController().select(user_api="blas")


class _BlasLimit:
    """The limit is process-wide, so the first thread in sets it and the last one out restores it."""

    def __init__(self) -> None:
        self._lock, self._holders = threading.Lock(), 0
        after_fork(self._reset)

    def _reset(self) -> None:
        if self._holders:
            self._limit.restore_original_limits()
        self._lock, self._holders = threading.Lock(), 0

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                self._limit: Any = _loaded_blas().limit(limits=1)
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders = max(self._holders - 1, 0)
                if not self._holders:
                    self._limit.restore_original_limits()


single_threaded_blas = _BlasLimit()


def threaded_blas() -> AbstractContextManager[Any]:
    """Within `single_threaded_blas`, hand the threads to one large LAPACK call."""
    return _loaded_blas().limit(limits=thread_count())
