"""Watching the user's model and deny files.

One `FileWatcher` copies each new file into the private folder, tries it, and only then names it to the workers. So a
bad file never reaches a worker, even one that starts later, and a file that is overwritten is not one that is mapped.
"""

import logging
import math
import os
import secrets
import shutil
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from penchant.data.ids import Ids
from penchant.errors import DataError, PenchantError
from penchant.serve.deployment import Deployment, read_deny_file
from penchant.serve.folder import Current, PrivateFolder, Stamp, sources, stamp
from penchant.serve.options import Options
from penchant.serve.reloading import error_message, give_back_memory
from penchant.serve.warmup import warmed
from penchant.store.shards import shard_folder

_RETRY_SECONDS = 1.0
_QUIET_SECONDS = 30.0
_log = logging.getLogger("penchant")


class _TransientError(DataError):
    """It is no fault of the file's, so the same file is tried again."""


def _has_writer(path: Path) -> bool | None:
    """None where the system will not say. Linux gives a file's owner a lease only while nobody has it open to write."""
    if sys.platform != "linux":
        return None
    import fcntl

    try:
        with path.open("rb") as file:
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # The usual signal for a broken lease would be fatal.
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError as error:
        return True if isinstance(error, BlockingIOError) else None
    return False


class FileWatcher:
    def __init__(self, options: Options, folder: PrivateFolder) -> None:
        self._options, self._folder, self._sources = options, folder, sources(options)
        self._tried = {kind: stamp(path) for kind, path in self._sources.items()}
        self._current = Current(noticed=dict(self._tried))
        self._retry_at: dict[str, float] = {}
        self._deny_lists: dict[str, bytes] = {}
        self._deny_whole_at = 0.0
        self._reported: dict[str, str | None] = {}
        self._items: Ids
        for kind in self._sources:
            self._admit(kind)
        self._current.write(folder.path)
        give_back_memory()

    def report(self, kind: str, problem: str | None) -> None:
        """For other threads: a problem that workers should show, or None once it is over."""
        self._reported = self._reported | {kind: problem}

    def check(self) -> None:
        before, now = self._current.noticed, {kind: stamp(path) for kind, path in self._sources.items()}
        problems = (self._current.problems | self._reported).items()
        self._publish(noticed=now, problems={kind: problem for kind, problem in problems if problem})
        if not (self._folder.path / self._current.model).exists():
            self._retry_at.setdefault("model", 0)
        for kind in self._sources:
            is_due = now[kind] != self._tried[kind] or time.monotonic() >= self._retry_at.get(kind, math.inf)
            if is_due and now[kind] == before[kind]:  # Otherwise it is still being written.
                self._try(kind, now[kind])
        if len(self._current.deny) > 1 and now["deny"] == self._tried["deny"] and self._deny_is_whole():
            self._publish(deny=self._current.deny[-1:])
        self._clear_out()

    def _try(self, kind: str, version: Stamp) -> None:
        former, self._tried[kind], started = self._tried[kind], version, time.monotonic()
        if kind == "deny":
            was_renamed = former and version and former[0] != version[0] and version[1]
            self._deny_whole_at = 0 if was_renamed else started + _QUIET_SECONDS
        problems = {other: problem for other, problem in self._current.problems.items() if other != kind}
        try:
            self._admit(kind)
        except Exception as error:
            problems[kind], ended = error_message(error), time.monotonic()
            passes = isinstance(error, _TransientError) or not isinstance(error, PenchantError)
            self._retry_at[kind] = ended + _RETRY_SECONDS * max(1, 5 * (ended - started)) if passes else math.inf
            if problems != self._current.problems:
                _log.warning("Keeping the old %s file: %s", kind, problems[kind])
        else:
            self._retry_at.pop(kind, None)
            _log.info("Switching to the new %s.", self._sources[kind])
        self._publish(problems=problems)
        if kind == "model":
            give_back_memory()

    def _deny_is_whole(self) -> bool:
        """Half a list cannot be told from a short one, so what the old one denied stays denied until then."""
        writes = _has_writer(self._sources["deny"])
        is_over = time.monotonic() >= self._deny_whole_at if writes is None else not writes
        return is_over and "deny" not in self._current.problems and stamp(self._sources["deny"]) == self._tried["deny"]

    def _admit(self, kind: str) -> None:
        source, current = self._sources[kind], self._current
        copy = self._folder.path / f"{kind}-{secrets.token_hex(4)}{''.join(source.suffixes)}"  # It tells the format.
        try:
            shutil.copyfile(source, copy)
            if stamp(source) != self._tried[kind]:
                raise DataError(f"{source} changed while it was read.")
            if kind == "model":
                if shard_folder(source).exists():  # Shards are never rewritten, so they need no copy.
                    shard_folder(copy).symlink_to(shard_folder(source))
                items = warmed(Deployment.opened(copy, self._options)).model.snapshot.dataset.items
                for name in current.deny:
                    read_deny_file(self._folder.path / name, items)
                self._items = Ids(items.values.copy())  # A view would keep the file mapped.
                self._current = replace(current, model=copy.name)
            else:
                read_deny_file(copy, self._items, must_match=True)
                self._deny_lists[copy.name] = copy.read_bytes()
                self._current = replace(current, deny=(*current.deny[:1], copy.name))
        except PenchantError as error:
            message = str(error).replace(str(copy), str(source)).replace(copy.name, source.name)
            raise type(error)(message) from None
        except OSError as error:
            readable = source.is_file() and os.access(source, os.R_OK)
            what = f"copy {source} to {self._folder.path}, under TMPDIR" if readable else f"open {source}"
            raise _TransientError(f"Cannot {what}: {error.strerror or error}.") from None

    def _publish(self, **changes: object) -> None:
        """If that fails, the workers report that a change has gone unnoticed, and the next check tries again."""
        self._current, folder = replace(self._current, **changes), self._folder.path
        self._deny_lists = {name: self._deny_lists[name] for name in self._current.deny}
        with suppress(OSError):
            self._folder.restore()
            for name, content in self._deny_lists.items():
                if not (folder / name).exists():
                    (scratch := folder / "deny-restored").write_bytes(content)
                    scratch.replace(folder / name)
            if Current.read(folder) != self._current:
                self._current.write(folder)

    def _clear_out(self) -> None:
        """On Windows a copy can go only once every worker has let go of it."""
        if Current.read(folder := self._folder.path) == self._current:
            for path in (*folder.glob("model-*"), *folder.glob("deny-*")):
                if not path.name.startswith((self._current.model, *self._current.deny)):
                    with suppress(OSError):
                        path.unlink()
