"""The server's private folder: copies of the user's files, and one small file that says which are in use."""

import gc
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from filelock import FileLock

from penchant.io.replace import rename_over, user_path
from penchant.serve.options import Options

_PREFIX, _OWNER, _CURRENT = "penchant-server-", "owner.lock", "current.json"

Stamp = tuple[int, ...] | None


def stamp(path: Path) -> Stamp:
    """It changes when the file does. The first number is the file's identity."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def sources(options: Options) -> dict[str, Path]:
    given = {"model": options.model_file, "deny": options.deny}
    return {kind: user_path(path) for kind, path in given.items() if path is not None}


class Current(msgspec.Struct, frozen=True):
    """Each copy has a name of its own, since Windows cannot replace a file that is mapped."""

    model: str = ""
    deny: tuple[str, ...] = ()
    """What any of these lists is denied."""
    noticed: dict[str, Stamp] = {}
    problems: dict[str, str] = {}

    @staticmethod
    def read(folder: Path) -> Current | None:
        try:
            return msgspec.json.decode((folder / _CURRENT).read_bytes(), type=Current)
        except OSError:
            return None

    def write(self, folder: Path) -> None:
        (scratch := folder / f"new-{_CURRENT}").write_bytes(msgspec.json.encode(self))
        rename_over(scratch, folder / _CURRENT)


class PrivateFolder:
    """A lock in it shows that its server lives."""

    def __init__(self, path: Path) -> None:
        self.path, self._lock = path, FileLock(path / _OWNER, timeout=1, thread_local=False, preserve_lock_file=True)
        self._made_by = path.stat().st_uid
        self._lock.acquire()

    def restore(self) -> None:
        """After the folder was cleared, as systemd does with what has not changed for ten days."""
        if not (self.path / _OWNER).exists():
            self.path.mkdir(0o700, exist_ok=True)
            if self.path.lstat().st_uid != self._made_by:
                raise PermissionError(f"{self.path} now belongs to another account")
            self._lock.release()
            self._lock.acquire()

    def remove(self) -> None:
        self._lock.release()
        gc.collect()  # Windows cannot remove a model that is still mapped.
        shutil.rmtree(self.path, ignore_errors=True)


@contextmanager
def private_folder() -> Iterator[PrivateFolder]:
    """It first removes what killed servers have left, which holds users' histories."""
    for lock in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/{_OWNER}"):
        with suppress(OSError):  # A timeout is one.
            with FileLock(lock, blocking=False):
                pass
            shutil.rmtree(lock.parent)
    folder = PrivateFolder(Path(os.path.realpath(tempfile.mkdtemp(prefix=_PREFIX))))
    try:
        yield folder
    finally:
        folder.remove()
