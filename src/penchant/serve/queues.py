"""Who waits for whom. Cheap requests never queue behind costly ones, and those that come together share their work."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any

from penchant.serve.schemas import Refusal

_MOST_WAITING = 2000


def _too_busy() -> Refusal:
    return Refusal(None, "Too many requests of this kind are waiting. Try again in a moment.", 503)


class Queue:
    """So many at a time. More threads would only take the interpreter from the event loop more often."""

    def __init__(self, width: int, most_waiting: int = _MOST_WAITING) -> None:
        self._places, self._room = asyncio.Semaphore(width), width + most_waiting

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        if not self._room:
            raise _too_busy()
        self._room -= 1
        try:
            async with self._places:
                yield
        finally:
            self._room += 1


class Batcher[Task, Result]:
    """Does `work` on all the tasks that have come since it last did, without ever waiting for more.

    Sixteen lists at once cost a fraction of sixteen in turn, and a hundred writes share one flush to disk.
    """

    def __init__(
        self, work: Callable[[list[Task]], list[Result]], most: int, is_quick: Callable[[], bool] = lambda: False
    ) -> None:
        self._work, self._most, self._is_quick, self._thread = work, most, is_quick, ThreadPoolExecutor(1, "worker")
        self._waiting: list[tuple[Task, asyncio.Future[Result]]] = []
        self._draining: Any = None

    def submit(self, task: Task) -> asyncio.Future[Result]:
        if len(self._waiting) >= _MOST_WAITING:
            raise _too_busy()
        loop = asyncio.get_running_loop()
        self._waiting.append((task, future := loop.create_future()))
        if self._draining is None:
            self._draining = loop.create_task(self._drain())
        return future

    async def _drain(self) -> None:
        try:
            while self._waiting:
                await self._gather()
                batch, self._waiting = self._waiting[: self._most], self._waiting[self._most :]
                await self._do([task for task, _ in batch], [future for _, future in batch])
        finally:
            self._draining = None

    async def _gather(self) -> None:
        """Take in what is already on its way. A request needs two turns of the loop from its socket to here."""
        count = 0
        while count < len(self._waiting) and count < self._most:
            count = len(self._waiting)
            for _ in range(2):
                await asyncio.sleep(0)

    async def _do(self, tasks: list[Task], futures: list[asyncio.Future[Result]]) -> None:
        outcomes: list[Any]
        try:
            outcomes = (
                self._work(tasks)
                if self._is_quick()
                else await asyncio.wrap_future(self._thread.submit(self._work, tasks))
            )
        except Exception as error:
            outcomes = [error] * len(tasks)
        for future, outcome in zip(futures, outcomes, strict=True):
            if future.cancelled():
                continue
            if isinstance(outcome, Exception):
                future.set_exception(outcome)
            else:
                future.set_result(outcome)
