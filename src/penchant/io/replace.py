"""Writing a file whole or not at all, and taking turns at changing one."""

import gc
import glob
import os
import secrets
import shutil
import stat
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from penchant.errors import PenchantError, SettingError, WriteError

StrPath = str | os.PathLike[str]

_SECONDS_FOR_READERS = 10.0
_IN_USE = (5, 32)  # Windows' "access is denied" and "sharing violation".
_locked: ContextVar[frozenset[Path]] = ContextVar("locked files", default=frozenset())


def user_path(path: StrPath) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise SettingError(f"A file is named by a path, not by {path!r}.")
    return Path(os.path.expanduser(path))  # noqa: PTH111  # Path's own raises on a name such as ~draft.


def check_writable(path: StrPath) -> None:
    """Fail before long work whose result could not be written."""
    target = user_path(path).resolve()
    if target.exists() and not target.is_file():
        raise WriteError(f"Cannot write {path}: it is a folder or a device. Name a file.")
    if not os.access(target.parent, os.W_OK):
        raise WriteError(
            f"Cannot write {path}: its folder {'is read-only' if target.parent.is_dir() else 'does not exist'}."
        )
    if target.exists() and not target.stat().st_mode & (stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH):
        raise WriteError(f"Cannot write {path}: {target} is read-only. Make it writable, or choose another name.")


@contextmanager
def replacing(path: StrPath, mode: int = 0o666, at_most: int = 0o7777) -> Iterator[Path]:
    """A scratch path that takes the place of `path` once the block has written it without error.

    A new file gets `mode`, less the umask. One that is replaced keeps its mode and, where we may set them, its owner
    and group. Neither has more rights than `at_most`. The scratch path is in a folder of its own, which also catches
    the temporary files of libraries.
    """
    target = user_path(path).resolve()
    folder = target.with_name(f"{_scratch_prefix(target)}{secrets.token_hex(4)}.part")
    scratch = folder / "new"
    try:
        check_writable(path)
        folder.mkdir()
        folder.chmod(folder.stat().st_mode & stat.S_ISGID | stat.S_IRWXU)
        scratch.touch(mode)
        former = (target if target.exists() else scratch).stat()
        scratch.chmod(0o600)
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        for owner, group in ((-1, former.st_gid), (former.st_uid, -1)):
            with suppress(AttributeError, OSError):
                os.chown(scratch, owner, group)
        scratch.chmod(stat.S_IMODE(former.st_mode) & at_most)
        rename_over(scratch, target)
    except PenchantError:
        raise
    except OSError as error:
        raise WriteError(f"Cannot write {path}: {error.strerror or error}.") from None
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def rename_over(source: Path, target: Path) -> None:
    """Windows refuses while anyone reads `target`, as a server or a virus scanner does for a moment."""
    deadline = time.monotonic() + _SECONDS_FOR_READERS
    while True:
        try:
            source.replace(target)
            return
        except PermissionError as error:
            if getattr(error, "winerror", None) not in _IN_USE:
                raise
            if time.monotonic() > deadline:
                raise WriteError(
                    f"Cannot write {target}: a program has it open, or has loaded it with mmap. Close it there."
                ) from None
            gc.collect()  # A mapped model that this process has dropped may be held in a cycle.
            time.sleep(0.05)


def _scratch_prefix(target: Path) -> str:
    return f".{target.name[:50]}."  # A character may take four of a name's 255 bytes.


def clear_scratch(path: StrPath) -> None:
    """Delete what killed writers of this file have left. Call it within `changing`, so that none is at work."""
    target = user_path(path).resolve()
    for left in target.parent.glob(f"{glob.escape(_scratch_prefix(target))}{'[0-9a-f]' * 8}.part"):
        with suppress(OSError):
            shutil.rmtree(left) if left.is_dir() else left.unlink()


@contextmanager
def changing(path: StrPath) -> Iterator[None]:
    """Wait for others who change this file. Of two at once, one's work would be lost."""
    from filelock import FileLock

    target, held = user_path(path).resolve(), _locked.get()
    lock = target.with_name(f"{_scratch_prefix(target)}lock")
    with ExitStack() as stack:
        if lock not in held:
            stack.enter_context(_locked.set(held | {lock}))
            check_writable(path)
            try:
                stack.enter_context(FileLock(lock, mode=0o666))  # Root and a server's account may both need it.
            except OSError as error:
                raise WriteError(f"Cannot write {path}: {lock} cannot be locked: {error.strerror or error}.") from None
            stack.callback(_remove_lock, lock)
        yield


def _remove_lock(lock: Path) -> None:
    """While it is held, so that those who wait notice and make another. On Windows, filelock removes it afterwards."""
    with suppress(OSError):
        lock.unlink()
