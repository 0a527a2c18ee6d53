"""Where trials run: here, or on anything with `submit` as in `concurrent.futures`."""

from collections.abc import Callable
from concurrent.futures import Future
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
