"""Switching to a new model or deny file while requests go on.

One `FileWatcher` watches the user's files. It copies each new one into a private folder, tries it, and
only then gives it the name that every worker's `Reloader` watches. So a bad file never reaches a
worker, even one that starts later, and a file that is overwritten in place is not one that is mapped.
"""

import gc
import json
import logging
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from penchant.data.ids import Ids
from penchant.errors import DataError, PenchantError
from penchant.io.replace import user_path
from penchant.serve.answers import warmed
from penchant.serve.deployment import Deployment, read_deny_file
from penchant.serve.options import Options
from penchant.store.shards import shard_folder

_POLL_SECONDS, _RETRY_SECONDS = 0.1, 5.0
_PROBLEMS = "problems.json"
_log = logging.getLogger("penchant")

Stamp = tuple[int, ...] | None


def _stamp(path: Path) -> Stamp:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _sources(options: Options) -> dict[str, Path]:
    given = {"model": options.model_file, "deny": options.deny}
    return {kind: user_path(path) for kind, path in given.items() if path is not None}


def _copies(options: Options, folder: Path) -> dict[str, Path]:
    """A copy keeps its ending, which tells its format."""
    return {kind: folder / (kind + "".join(path.suffixes)) for kind, path in _sources(options).items()}


def _link_shards(source: Path, copy: Path) -> None:
    """Shards are never rewritten, so they need no copy."""
    if shard_folder(source).exists():
        link = copy.with_name("new-link")
        link.symlink_to(shard_folder(source))
        link.replace(shard_folder(copy))


def _described(error: Exception) -> str:
    return str(error) if isinstance(error, PenchantError) else repr(error)


def _give_back_memory() -> None:
    """An old model may be held in a cycle, and the C library keeps what is freed until it is asked."""
    gc.collect()
    pa.system_memory_pool().release_unused()


@contextmanager
def polling(check: Callable[[], None]) -> Iterator[None]:
    """Call `check` again and again in the background."""
    stopped = threading.Event()

    def poll() -> None:
        while not stopped.wait(_POLL_SECONDS):
            try:
                check()
            except Exception:  # What is in use stays, and the next file may be better.
                _log.exception("Could not switch files.")

    thread = threading.Thread(target=poll, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()


class FileWatcher:
    def __init__(self, options: Options, folder: Path) -> None:
        self._options, self._folder = options, folder
        self._sources, self._copies = _sources(options), _copies(options, folder)
        self._tried = {kind: _stamp(path) for kind, path in self._sources.items()}
        self._seen = dict(self._tried)
        self._problems: dict[str, str] = {}
        self._items: Ids
        for kind in self._sources:
            self._admit(kind)
        self._report()
        _give_back_memory()

    def check(self) -> None:
        for kind, source in self._sources.items():
            before, self._seen[kind] = self._seen[kind], _stamp(source)
            if before != self._seen[kind] or before == self._tried[kind]:  # It is still being written, or is old news.
                continue
            self._tried[kind] = before
            try:
                self._admit(kind)
            except Exception as error:
                self._problems[kind] = _described(error)
                _log.warning("Keeping the old %s file: %s", kind, self._problems[kind])
            else:
                self._problems.pop(kind, None)
                _log.info("Switching to the new %s.", source)
            self._report()
            if kind == "model":
                _give_back_memory()

    def _admit(self, kind: str) -> None:
        source, copy = self._sources[kind], self._copies[kind]
        trial = copy.with_name(f"new-{copy.name}")
        try:
            shutil.copyfile(source, trial)
            if _stamp(source) != self._tried[kind]:
                raise DataError(f"{source} changed while it was read.")
            if kind == "model":
                _link_shards(source, trial)
                items = warmed(Deployment.opened(trial, self._options)).model.snapshot.dataset.items
                if "deny" in self._copies and self._copies["deny"].exists():
                    read_deny_file(self._copies["deny"], items)
                self._items = Ids(items.values.copy())  # A view would keep the file mapped.
                _link_shards(source, copy)
            else:
                read_deny_file(trial, self._items, must_match=True)
            trial.replace(copy)
        except PenchantError as error:
            message = str(error).replace(str(trial), str(source)).replace(trial.name, source.name)
            raise type(error)(message) from None
        except OSError as error:
            readable = source.is_file() and os.access(source, os.R_OK)
            what = f"copy {source} to {self._folder}, under TMPDIR" if readable else f"open {source}"
            raise DataError(f"Cannot {what}: {error.strerror or error}.") from None
        finally:
            trial.unlink(missing_ok=True)

    def _report(self) -> None:
        scratch = self._folder / f"new-{_PROBLEMS}"
        scratch.write_text(json.dumps(self._problems))
        scratch.replace(self._folder / _PROBLEMS)


class Reloader:
    deployment: Deployment
    problems: dict[str, str]

    def __init__(self, options: Options, folder: Path) -> None:
        self.options, self._files = options, _copies(options, folder) | {"problems": folder / _PROBLEMS}
        self._stamps: dict[str, Stamp] = {}
        self._retry_at = 0.0
        self._follow()

    def check(self) -> None:
        """A file that the keeper has tried can still fail here, as for want of memory. It is tried again."""
        if time.monotonic() >= self._retry_at:
            try:
                self._follow()
            except Exception as error:
                self.problems = self.problems | {"worker": _described(error)}
                self._stamps["problems"], self._retry_at = None, time.monotonic() + _RETRY_SECONDS
                _log.warning("Keeping the old files for now: %s", self.problems["worker"])

    def _follow(self) -> None:
        before, stamps = self._stamps, {kind: _stamp(path) for kind, path in self._files.items()}
        changed = {kind for kind, stamp in stamps.items() if stamp and stamp != before.get(kind)}
        if changed & {"model", "deny"}:
            deployment = (
                warmed(Deployment.opened(self._files["model"], self.options)) if "model" in changed else self.deployment
            )
            self.deployment = deployment.denying(self._files["deny"]) if "deny" in self._files else deployment
        if "problems" in changed:
            self.problems = json.loads(self._files["problems"].read_text())
        self._stamps = stamps
        if "model" in changed and before:
            _give_back_memory()
