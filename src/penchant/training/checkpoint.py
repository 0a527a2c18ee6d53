"""Keeping a long fit's work in a file, so that it can go on to the same bits after a kill.

A fit is a fixed sequence of runs. One that only searches is remembered by its learning curve. For the run in hand,
the trainer is made afresh and given its `state_dict` back. No code is loaded.
"""

import time
import zlib
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from penchant.data.dataset import Dataset
from penchant.errors import ModelFileError, SettingError
from penchant.io.replace import StrPath, check_writable, user_path
from penchant.linalg.csr import CSR
from penchant.runtime.simd import LANES
from penchant.runtime.state import Stateful
from penchant.store.arrays import FileArrays, Packed, checksum, pack_attribute, pack_csr
from penchant.store.file import open_model_file, write_model_file
from penchant.store.layout import pack_events
from penchant.store.learned import nested

TIME_PER_SAVE = 10  # At most a tenth of the time goes on saving.


def fingerprint(name: str, params: dict[str, Any], data: Dataset, held_out: CSR | None) -> str:
    """Text that changes with the model, its data or the rows that judge it."""
    arrays = [*pack_events(data.events).values()]
    arrays += [array for rows in (data.histories, data.views, held_out) if rows for array in pack_csr(rows).values()]
    columns = (one for own in data.attributes.values() for one in own.values())
    arrays += [array for one in columns for array in pack_attribute(one).values()]
    return f"{name} {params} {zlib.crc32(repr((data.scale, list(map(checksum, arrays)))).encode())}"


class Checkpoint:
    def __init__(self, path: StrPath, fingerprint: str) -> None:
        check_writable(path)
        self._path, self._runs, self._due, self.arrays = path, 0, 0.0, FileArrays({}, str(path))
        fit = f"{import_module('penchant').__version__} {LANES} {fingerprint}"
        self.saved: dict[str, Any] = {"fit": fit, "curves": {}, "run": 0}
        if user_path(path).exists():
            try:
                _, found, self.arrays = open_model_file(path)
            except ModelFileError:
                found = {}
            if found.get("fit") != fit:
                raise SettingError(
                    f"{path} is not a checkpoint of this fit, with the same data, settings, version and kind of "
                    "processor. Delete it, or name another file."
                )
            self.saved = found

    def next_run(self) -> Saver:
        self._runs += 1
        return Saver(self, self._runs)

    def write(self, run: int, make: Callable[[], tuple[dict[str, Any], Packed]]) -> None:
        """Unless it is too soon, or this run is only being repeated on the way to a later one."""
        started = time.monotonic()
        if started >= self._due and run >= self.saved["run"]:
            description, arrays = make()
            self.saved |= description | {"run": run}
            write_model_file(self._path, self.saved, arrays)
            self._due = started + TIME_PER_SAVE * (time.monotonic() - started)

    def discard(self) -> None:
        user_path(self._path).unlink(missing_ok=True)


class Saver:
    """One run's share of a checkpoint."""

    def __init__(self, checkpoint: Checkpoint, run: int) -> None:
        self._checkpoint, self._run, self._resumes = checkpoint, run, checkpoint.saved["run"] == run

    def resume(self, trainer: Stateful, only_searches: bool) -> list[Any]:
        """The epochs that need not be run again."""
        saved = self._checkpoint.saved
        if not hasattr(trainer, "state") and type(trainer).state_dict is Stateful.state_dict:
            raise SettingError(f"{type(trainer).__name__} has no state or state_dict, so it cannot keep a checkpoint.")
        if only_searches and str(self._run) in saved["curves"]:
            return saved["curves"][str(self._run)]
        if not self._resumes:
            return []
        trainer.load_state_dict(_decoded(saved["trainer"], self._checkpoint.arrays))
        return saved["curve"]

    def offer(self, trainer: Stateful, curve: list[Any]) -> None:
        def make() -> tuple[dict[str, Any], Packed]:
            arrays: Packed = {}
            return {"trainer": _encoded(trainer.state_dict(), "state", arrays), "curve": curve}, arrays

        self._checkpoint.write(self._run, make)

    def close(self, curve: list[Any]) -> None:
        self._checkpoint.saved["curves"][str(self._run)] = curve

    def resume_parts(self) -> list[CSR]:
        shapes = self._checkpoint.saved["parts"] if self._resumes else []
        return [self._checkpoint.arrays.csr(str(at), *shape) for at, shape in enumerate(shapes)]

    def offer_parts(self, parts: list[CSR]) -> None:
        arrays = {
            name: array for at, part in enumerate(parts) for name, array in nested(str(at), pack_csr(part)).items()
        }
        self._checkpoint.write(self._run, lambda: ({"parts": [part.shape for part in parts]}, arrays))


def _encoded(value: Any, place: str, arrays: Packed) -> Any:
    """`value` as JSON, with the bytes of each array put in `arrays`."""
    match value:
        case np.ndarray() if not value.dtype.hasobject:
            arrays[name := str(len(arrays))] = np.ascontiguousarray(value).reshape(-1).view(np.uint8)
            return {"array": name, "dtype": value.dtype.str, "shape": value.shape}
        case np.generic():
            return {"number": value.item(), "dtype": value.dtype.str}
        case None | int() | float() | str():
            return value
        case list():
            return [_encoded(part, place, arrays) for part in value]
        case tuple():
            return {"tuple": [_encoded(part, place, arrays) for part in value]}
        case dict():
            return {
                "dict": [
                    [_encoded(key, place, arrays), _encoded(part, f"{place}/{key}", arrays)]
                    for key, part in value.items()
                ]
            }
    raise SettingError(f"A checkpoint cannot hold the {type(value).__name__} in the trainer's {place}.")


def _decoded(value: Any, arrays: FileArrays) -> Any:
    match value:
        case {"array": name, "dtype": dtype, "shape": shape}:
            return arrays[name].view(dtype).reshape(shape).copy()
        case {"number": number, "dtype": dtype}:
            return np.dtype(dtype).type(number)
        case {"tuple": parts}:
            return tuple(_decoded(parts, arrays))
        case {"dict": items}:
            return dict(_decoded(items, arrays))
        case list():
            return [_decoded(part, arrays) for part in value]
    return value
