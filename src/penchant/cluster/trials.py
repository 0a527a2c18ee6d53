"""`cluster.executor`: `tune` and `compare` trials as Ray tasks."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from penchant.cluster.connection import Ref, Workers, fetched, stored
from penchant.runtime.pool import MAX_THREADS


class _RayExecutor:
    def __init__(self, workers: Workers) -> None:
        self._workers, self._waiters = workers, ThreadPoolExecutor(workers.limit or MAX_THREADS, "penchant-trial")
        self._sent: dict[int, tuple[Any, Ref]] = {}

    @property
    def _max_workers(self) -> int:
        return self._workers.capacity

    def submit(self, function: Callable[..., Any], /, *arguments: Any) -> Future[Any]:
        refs = [self._once(argument) for argument in arguments]
        return self._waiters.submit(lambda: fetched(self._workers.submit(function, *refs)))

    def _once(self, argument: Any) -> Any:
        """Every trial has the same data, which is sent once. Holding on to it keeps its id from being reused."""
        if id(argument) not in self._sent:
            self._sent[id(argument)] = argument, stored(argument)
        return self._sent[id(argument)][1]


def executor(workers: int | None = None) -> _RayExecutor:
    """An `executor` for `tune` and `compare`. Each trial gets one CPU and a copy of the data.

    Args:
        workers: how many trials run at once; by default one for each CPU of the cluster.
    """
    return _RayExecutor(Workers(workers))
