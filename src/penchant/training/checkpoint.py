"""Keeping a long fit's work in a file, so that it can go on to the same bits after a kill.

A fit is a fixed sequence of runs. One that only searches is remembered by its learning curve. For the run in hand,
the trainer is made afresh, and what has changed in it since its first epoch is put back. No code is loaded.
"""

import time
from collections.abc import Callable
from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np

from penchant.data.dataset import Dataset
from penchant.errors import ModelFileError, SettingError
from penchant.io.write import StrPath, check_writable, user_path
from penchant.linalg.csr import CSR
from penchant.model.settings import Configurable
from penchant.runtime.simd import LANES
from penchant.store.arrays import Arrays, Named, checksum, nested, pack_csr
from penchant.store.file import open_model_file, write_model_file

_TIME_PER_SAVE = 10  # At most a tenth of the time goes on saving.
_KEPT = {"kept": True}


class Checkpoint:
    def __init__(self, path: StrPath, fingerprint: str) -> None:
        check_writable(path)
        self._path, self._runs, self._due, self.arrays = path, 0, 0.0, Arrays({})
        self.saved: dict[str, Any] = {
            "fit": f"{import_module('penchant').__version__} {LANES} {fingerprint}",
            "curves": {},
            "run": 0,
        }
        if user_path(path).exists():
            try:
                found, self.arrays = open_model_file(path)
            except ModelFileError:
                found = {}
            if found.get("fit") != self.saved["fit"]:
                raise SettingError(
                    f"{path} is not a checkpoint of this fit, with the same data, settings, version and kind of "
                    "processor. Delete it, or name another file."
                )
            self.saved = found

    def next_run(self) -> Saver:
        self._runs += 1
        return Saver(self, self._runs)

    def write(self, run: int, make: Callable[[], tuple[dict[str, Any], Named]]) -> None:
        """Unless it is too soon, or this run is only being repeated on the way to a later one."""
        started = time.monotonic()
        if started >= self._due and run >= self.saved["run"]:
            description, arrays = make()
            self.saved |= description | {"run": run}
            write_model_file(self._path, self.saved, Arrays(arrays))
            self._due = started + _TIME_PER_SAVE * (time.monotonic() - started)

    def discard(self) -> None:
        user_path(self._path).unlink(missing_ok=True)


class Saver:
    """One run's share of a checkpoint."""

    def __init__(self, checkpoint: Checkpoint, run: int) -> None:
        self._checkpoint, self._run, self._resumes = checkpoint, run, checkpoint.saved["run"] == run
        self._first: dict[str, int] | None = None

    def resume(self, trainer: Any, only_searches: bool) -> list[Any]:
        """The epochs that need not be run again."""
        saved = self._checkpoint.saved
        if only_searches and str(self._run) in saved["curves"]:
            return saved["curves"][str(self._run)]
        if not self._resumes:
            return []
        trainer.step(0)
        self._note_first(trainer)
        _restored(trainer, saved["trainer"], self._checkpoint.arrays)
        return saved["curve"]

    def _note_first(self, trainer: Any) -> None:
        arrays: Named = {}
        _outline(trainer, "", arrays, {}, set())
        self._first = {name: checksum(array) for name, array in arrays.items()}

    def offer(self, trainer: Any, curve: list[Any]) -> None:
        def make() -> tuple[dict[str, Any], Named]:
            arrays: Named = {}
            return {"trainer": _outline(trainer, "", arrays, self._first or {}, set()), "curve": curve}, arrays

        if self._first is None:
            self._note_first(trainer)
        self._checkpoint.write(self._run, make)

    def close(self, curve: list[Any]) -> None:
        self._checkpoint.saved["curves"][str(self._run)] = curve

    def resume_parts(self) -> list[CSR]:
        shapes = self._checkpoint.saved["parts"] if self._resumes else []
        return [self._checkpoint.arrays.rows(str(at), *shape) for at, shape in enumerate(shapes)]

    def offer_parts(self, parts: list[CSR]) -> None:
        arrays = {
            name: array for at, part in enumerate(parts) for name, array in nested(str(at), pack_csr(part)).items()
        }
        self._checkpoint.write(self._run, lambda: ({"parts": [part.shape for part in parts]}, arrays))


def _attributes(value: Any) -> list[str]:
    names = [*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ())]
    return [name for name in names if not isinstance(getattr(type(value), name, None), cached_property)]


def _outline(value: Any, path: str, arrays: Named, first: dict[str, int], seen: set[int]) -> Any:
    """`value` as JSON, with the bytes of each array that differs from its `first` put in `arrays`."""
    if isinstance(value, np.ndarray):
        raw = np.ascontiguousarray(value).reshape(-1).view(np.uint8)
        if path in first and first[path] == checksum(raw):
            return _KEPT
        arrays[path] = raw
        return {"array": path, "dtype": value.dtype.str, "shape": value.shape}
    if isinstance(value, np.generic):
        return {"number": value.item(), "dtype": value.dtype.str}
    if isinstance(value, np.random.Generator):
        return {"generator": value.bit_generator.state}
    if isinstance(value, list | tuple):
        return {"items": [_outline(item, f"{path}/{at}", arrays, first, seen) for at, item in enumerate(value)]}
    if value is None or isinstance(value, int | float):
        return value
    if id(value) in seen or callable(value) or isinstance(value, Configurable | Dataset):
        return _KEPT
    seen.add(id(value))
    parts = value.items() if isinstance(value, dict) else ((name, getattr(value, name)) for name in _attributes(value))
    return {"parts": [_outline(part, f"{path}/{name}", arrays, first, seen) for name, part in parts]}


def _restored(current: Any, outline: Any, arrays: Arrays) -> Any:
    """Arrays are filled in place where they can be, since a trainer may hold several views of one."""
    if not isinstance(outline, dict):
        return outline
    if "array" in outline:
        found = arrays[outline["array"]].view(outline["dtype"]).reshape(outline["shape"])
        if not (isinstance(current, np.ndarray) and current.shape == found.shape and current.flags.writeable):
            return found.copy()
        current[...] = found
    elif "number" in outline:
        return np.dtype(outline["dtype"]).type(outline["number"])
    elif "generator" in outline:
        current.bit_generator.state = outline["generator"]
    elif "items" in outline:
        ours = [*(current or ()), *[None] * len(outline["items"])]
        items = [_restored(own, item, arrays) for own, item in zip(ours, outline["items"], strict=False)]
        return items if isinstance(current, list) else getattr(current, "_make", tuple)(items)
    elif "parts" in outline and isinstance(current, dict):
        for name, part in zip(list(current), outline["parts"], strict=True):
            current[name] = _restored(current[name], part, arrays)
    elif "parts" in outline:
        for name, part in zip(_attributes(current), outline["parts"], strict=True):
            object.__setattr__(current, name, _restored(getattr(current, name), part, arrays))
    return current
