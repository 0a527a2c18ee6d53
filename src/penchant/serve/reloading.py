"""Switching a worker to the files that the `FileWatcher` has tried, while requests go on."""

import gc
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from penchant.errors import PenchantError
from penchant.serve.deployment import Deployment
from penchant.serve.folder import Current, sources, stamp
from penchant.serve.live.store import EventStore
from penchant.serve.live.tail import Tail
from penchant.serve.options import Options
from penchant.serve.warmup import warmed

_POLL_SECONDS, _RETRY_SECONDS = 0.1, 5.0
_POLLS_TO_NOTICE = 4
is_proxied = ContextVar("is_proxied", default=False)
_log = logging.getLogger("penchant")


def error_message(error: Exception) -> str:
    return str(error) if isinstance(error, PenchantError) else repr(error)


def give_back_memory() -> None:
    """An old model may be held in a cycle, and the C library keeps what is freed until it is asked."""
    gc.collect()
    pa.system_memory_pool().release_unused()


@contextmanager
def polling(check: Callable[[], None], seconds: float = _POLL_SECONDS) -> Iterator[None]:
    """Call `check` again and again in the background."""
    stopped = threading.Event()

    def poll() -> None:
        while not stopped.wait(seconds):
            try:
                check()
            except Exception:  # What is in use stays, and the next time may be better.
                _log.exception("Work in the background failed.")

    thread = threading.Thread(target=poll, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()


class Reloader:
    deployment: Deployment

    def __init__(self, options: Options, folder: Path) -> None:
        self.options, self._folder, self._sources = options, folder, sources(options)
        self._in_use = self._failed = Current()
        self._failure: dict[str, str] = {}
        self._unnoticed = dict.fromkeys(self._sources, 0)
        self._retry_at = 0.0
        while not (current := Current.read(folder)) or not (folder / current.model).exists():
            time.sleep(_POLL_SECONDS)  # The folder was cleared, and is being filled again.
        self._current = current
        self._store = EventStore(options.events, create=True) if options.events else None
        self._follow()

    @property
    def problems(self) -> dict[str, str]:
        """The watcher cannot say that it is unable to write, so its silence about a change is a problem too."""
        silent = {
            kind: f"{self._sources[kind]} has changed and is not in use. Check that {self._folder} can be written."
            for kind, polls in self._unnoticed.items()
            if polls >= _POLLS_TO_NOTICE
        }
        tail = self.deployment.tail
        return (
            self._current.problems
            | silent
            | self._failure
            | ({"events": tail.problem} if tail and tail.problem else {})
        )

    def caught_up(self) -> Deployment:
        """With every event that has been acknowledged."""
        deployment = self.deployment
        if deployment.tail:
            deployment.tail.catch_up()
        return deployment

    def current(self) -> Deployment:
        """For one answer: caught up, and as open as its request may have it."""
        return self.caught_up().for_others if is_proxied.get() else self.caught_up()

    def catch_up(self) -> None:
        """In the background, so that no request has much to read."""
        if tail := self.deployment.tail:
            tail.catch_up(retry=True)

    def check(self) -> None:
        """A file that the watcher has tried can still fail here, as for want of memory. It is tried again."""
        self._current = current = Current.read(self._folder) or self._current
        for kind, path in self._sources.items():
            self._unnoticed[kind] = 0 if stamp(path) == current.noticed[kind] else self._unnoticed[kind] + 1
        if current != self._failed or time.monotonic() >= self._retry_at:
            try:
                self._follow()
                self._failure = {}
            except Exception as error:
                self._failure = {"worker": error_message(error)}
                self._failed, self._retry_at = current, time.monotonic() + _RETRY_SECONDS
                _log.warning("Keeping the old files for now: %s", error_message(error))

    def _follow(self) -> None:
        current, before = self._current, self._in_use
        if is_new := current.model != before.model:
            deployment = warmed(Deployment.opened(self._folder / current.model, self.options))
            if self._store:  # The model and the events that it lacks come into use together.
                deployment = replace(deployment, tail=Tail(deployment.model.snapshot, self._store))
        elif current.deny != before.deny:
            deployment = self.deployment
        else:
            return
        self.deployment, self._in_use = deployment.denying([self._folder / name for name in current.deny]), current
        if is_new and before.model:
            give_back_memory()
