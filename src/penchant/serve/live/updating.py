"""The server's own calls of `penchant update --events`. A process of their own keeps them from slowing the answers."""

import logging
import math
import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

from penchant.errors import PenchantError
from penchant.io.replace import user_path
from penchant.serve.folder import stamp
from penchant.serve.live.store import EventStore, without_password
from penchant.serve.options import TOKEN_VARIABLE, Options

_log = logging.getLogger("penchant")


class Updater:
    def __init__(self, options: Options) -> None:
        assert options.events
        self._running = set[subprocess.Popen[str]]()
        location, password = without_password(options.events)
        self._command = [
            sys.executable,
            "-P",
            "-m",
            "penchant",
            "update",
            f"--events={location}",
            "--",
            options.model_file,
        ]
        self._environment = {name: value for name, value in os.environ.items() if name != TOKEN_VARIABLE}
        self._environment |= {"PYTHONIOENCODING": "utf-8"} | ({"PGPASSWORD": password} if password else {})

    def run(self) -> str:
        """What it did."""
        with subprocess.Popen(
            self._command, env=self._environment, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, encoding="utf-8"
        ) as process:
            self._running.add(process)
            with suppress(psutil.Error):
                psutil.Process(process.pid).nice(getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", 10))
            lines = process.communicate()[1].splitlines()
            self._running.discard(process)
        if process.returncode:
            cause = lines[-1].removeprefix("penchant: ") if process.returncode == 1 and lines else "It was killed."
            raise PenchantError(f"The model was not updated. {cause}")
        return " ".join(lines)

    def stop(self) -> None:
        for process in list(self._running):
            process.terminate()


class Schedule:
    """`--update-every`. It spares the process while neither the store nor the model file has changed."""

    def __init__(self, options: Options, store: EventStore, report: Callable[[str, str | None], None]) -> None:
        self._updater, self._store, self._report = Updater(options), store, report
        self._path, self._seconds = user_path(options.model_file), options.update_every or 0
        self._due, self._done = time.monotonic() + self._seconds, object()

    def check(self) -> None:
        if time.monotonic() < self._due:
            return
        problem = None
        try:
            if (last := self._store.last()) and (last, stamp(self._path)) != self._done:
                _log.info("%s", self._updater.run())
                self._done = last, stamp(self._path)
        except PenchantError as error:
            problem = str(error)
        if self._due < math.inf:
            if problem:
                _log.warning("%s", problem)
            self._report("update", problem)
            self._due = time.monotonic() + self._seconds

    def stop(self) -> None:
        self._due = math.inf
        self._updater.stop()
