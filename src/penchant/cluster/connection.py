"""Reaching Ray, and running plain functions on it.

Every task is a pure function of its arguments, so Ray can run it again if its worker or its result is lost.
"""

import logging
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import ray

from penchant.errors import PenchantError, SettingError, TrainingError, check_count
from penchant.runtime.pool import single_threaded_blas, using_threads

Ref = Any
"""To a value in Ray's object store."""

_RETRIES = 6


@contextmanager
def connected(address: str | None = None) -> Iterator[None]:
    """A context manager within which Ray is running. A connection that exists already is used as it is.

    Args:
        address: that of the cluster to join, or "local" to start one. By default a running one is looked for first.
    """
    started = join(address)
    try:
        yield
    finally:
        if started:
            ray.shutdown()


def join(address: str | None = None) -> bool:
    """Whether that took connecting. Without an address, a running cluster is looked for before one is started."""
    if ray.is_initialized():
        return False
    start = partial(ray.init, include_dashboard=False, logging_level=logging.ERROR, log_to_driver=False)
    if address != "local":
        try:
            start(address or "auto")
            return True
        except (ConnectionError, ValueError, RuntimeError) as error:
            if address or os.environ.get("RAY_ADDRESS"):
                raise SettingError(f"Cannot reach Ray: {str(error).splitlines()[0]}") from None
    keep_to_loopback()
    start("local")
    return True


def keep_to_loopback() -> None:
    """By default Ray announces itself on the network, and it runs the code of anyone who reaches it."""
    os.environ |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    ray._private.ray_constants.ENABLE_RAY_CLUSTER = False  # It read the variable when it was imported.


def _call(work: Callable[..., Any], *arguments: Any) -> Any:
    with using_threads(1), single_threaded_blas():
        return work(*arguments)


_task = ray.remote(num_cpus=1, max_retries=_RETRIES)(_call)


class Workers:
    """Tasks of one CPU each: at most `count` at a time, or else as many as the cluster has room for."""

    def __init__(self, count: int | None) -> None:
        self.limit = None if count is None else check_count("workers", count)
        join()
        self.count = self.capacity
        """How many the work is cut up for. It stays, though a cluster may grow."""

    @property
    def capacity(self) -> int:
        return self.limit or max(1, int(ray.cluster_resources().get("CPU", 1)))

    def submit(self, work: Any, *arguments: Any) -> Ref:
        return _task.remote(work, *arguments)

    def map(self, work: Callable[..., Any], *arguments: Iterable[Any], results: int = 1) -> list[Any]:
        """References to `work` on each set of arguments. It is sent to each node once, with all that it refers to."""
        shared, task = ray.put(work), _task.options(num_returns=results)
        refs, running = [], list[Ref]()
        for given in zip(*arguments, strict=True):
            if self.limit and len(running) >= self.limit:
                running = ray.wait(running, fetch_local=False)[1]
            refs.append(task.remote(shared, *given))
            running.append(refs[-1] if results == 1 else refs[-1][0])
        return refs


def stored(value: Any) -> Ref:
    return ray.put(value)


def fetched(refs: Any) -> Any:
    """The values. An error of ours in a task is raised as itself."""
    try:
        return ray.get(refs)
    except ray.exceptions.RayError as error:
        cause: Any = error
        while isinstance(cause, ray.exceptions.RayTaskError):
            cause = cause.cause
        if isinstance(cause, PenchantError):
            raise cause from None
        if cause is error or isinstance(cause, MemoryError):
            reason = str(cause).strip().partition("\n")[0]
            raise TrainingError(f"The cluster could not finish: {reason} Try more workers or more memory.") from error
        raise
