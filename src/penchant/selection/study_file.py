"""The file in which `tune` keeps its trials: Optuna's journal, made to outlast a kill at any moment."""

import json
import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from optuna.storages.journal import JournalFileBackend, JournalStorage

from penchant.errors import SettingError
from penchant.io.replace import StrPath, changing, user_path

_START = b'{"op_code"'


def study_storage(path: StrPath) -> JournalStorage:
    file_path = user_path(path).absolute()
    with changing(path), file_path.open("ab+") as file:
        file.seek(0)
        if not _START.startswith(file.read(len(_START))):
            raise SettingError(f"{path} is not a study, and would be spoiled. Name another file.")
        _cut_torn_end(file)
    return JournalStorage(JournalFileBackend(str(file_path), _FileLock(file_path)))


def _cut_torn_end(file: Any) -> None:
    whole = file.seek(0)
    for line in file:
        try:
            json.loads(line if line.endswith(b"\n") else b"")
        except ValueError:
            break
        whole += len(line)
    file.truncate(whole)


class _FileLock:
    """The system lets go of this lock when its process dies. Optuna's own is a link, which stays."""

    def __init__(self, path: Path) -> None:
        self._path, self._held = path, ExitStack()

    def acquire(self) -> bool:
        self._held.enter_context(changing(self._path))
        with self._path.open("rb+") as file:  # Another search that shares the file may have been killed since.
            file.seek(max(0, file.seek(0, os.SEEK_END) - 1))
            if file.read(1) != b"\n":
                _cut_torn_end(file)
        return True

    def release(self) -> None:
        self._held.close()
