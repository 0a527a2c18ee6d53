"""Where trials run: here, or on anything with `submit` as in `concurrent.futures`."""

from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future
from typing import Any, Protocol


class Executor(Protocol):
    def submit(self, function: Callable[..., Any], /, *arguments: Any) -> Future[Any]: ...


class Inline:
    def submit(self, function: Callable[..., Any], /, *arguments: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(function(*arguments))
        return future


def capacity(executor: Executor) -> int:
    """How many trials it runs at once."""
    return getattr(executor, "_max_workers", 1)


def submit(executor: Executor, function: Callable[..., Any], /, *arguments: Any) -> Future[Any]:
    """A pool of processes takes no more work once a worker has been killed. The work is then done here."""
    try:
        return executor.submit(function, *arguments)
    except BrokenExecutor:
        return Inline().submit(function, *arguments)


def described(error: BaseException) -> str:
    """In one line. A `MemoryError` has no words of its own."""
    return str(error).strip().partition("\n")[0] or type(error).__name__
