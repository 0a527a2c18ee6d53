"""The arrays that a model learns. It declares them, and they are checked, saved and renumbered by that."""

from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from penchant.data.id_map import IdMap
from penchant.data.ids import SIDES, Side
from penchant.errors import ModelFileError, TrainingError
from penchant.linalg.csr import CSR
from penchant.runtime.simd import padded, padded_width

type Axis = int | str
"""A length; "user" or "item"; or any other name, for a length that is the same wherever it stands."""
type Arrays = dict[str, Any]
"""NumPy arrays and sparse matrices by name."""
type Declared = Mapping[str, Array | Sparse]

LARGEST_WEIGHT = 1e15  # so that no sum of products can overflow float32


class Array:
    """A dense array with these axes. The rows of a `padded` matrix are kept in whole SIMD registers."""

    optional = False

    def __init__(self, *axes: Axis, dtype: type = np.float32, padded: bool = False) -> None:
        self.axes, self.dtype, self.padded = axes, dtype, padded

    def converted(self, value: Any) -> NDArray[Any]:
        array = np.asarray(value)
        if array.dtype.kind not in ("biuf" if np.dtype(self.dtype).kind == "f" else "biu"):
            raise TypeError
        array = np.ascontiguousarray(array, self.dtype)
        array = (padded(array) if self.padded and array.ndim == 2 else array).view()
        array.flags.writeable = False
        return array

    def moved(self, array: NDArray[Any], maps: Mapping[Any, IdMap]) -> NDArray[Any]:
        moved = array[:, : len(maps[self.axes[1]].places)] if self.padded and self.axes[1] in maps else array
        for at, axis in enumerate(self.axes):
            moved = maps[axis].along(moved, at) if axis in maps and not maps[axis].is_identity else moved
        return moved


class Sparse:
    """A sparse matrix, as a `CSR` or one of SciPy's, whose rows and columns are each "user", "item" or a number."""

    padded = optional = False

    def __init__(self, rows: Axis, columns: Axis) -> None:
        self.axes: tuple[Axis, ...] = rows, columns

    def converted(self, value: Any) -> CSR:
        if not (isinstance(value, CSR) or hasattr(value, "tocsr")):
            raise TypeError
        if not isinstance(value, CSR):
            return CSR.from_scipy(value)
        indptr, indices = np.ascontiguousarray(value.indptr, np.int64), np.ascontiguousarray(value.indices, np.int32)
        return CSR(indptr, indices, np.ascontiguousarray(value.data, np.float32), value.width)

    def moved(self, matrix: CSR, maps: Mapping[Any, IdMap]) -> CSR:
        rows, columns = self.axes
        matrix = maps[rows].rows(matrix) if rows in maps else matrix
        return maps[columns].columns(matrix) if columns in maps else matrix


def is_finite(value: Any) -> bool:
    array = np.asarray(value.data if isinstance(value, CSR) or hasattr(value, "tocsr") else value)
    return array.dtype.kind != "f" or not array.size or -LARGEST_WEIGHT < array.min() <= array.max() < LARGEST_WEIGHT


def optional(declared: Declared) -> Declared:
    """The same, for arrays that a fit may leave out."""
    copies = {name: copy(spec) for name, spec in declared.items()}
    for spec in copies.values():
        spec.optional = True
    return copies


def scoped(prefix: str, declared: Declared) -> Declared:
    """The same for one member of several, whose named axes need not be as long as another's of that name."""
    copies = {name: copy(spec) for name, spec in declared.items()}
    for spec in copies.values():
        spec.axes = tuple(axis if isinstance(axis, int) or axis in SIDES else f"{prefix}/{axis}" for axis in spec.axes)
    return copies


def nested[Value](prefix: str, values: Mapping[str, Value]) -> dict[str, Value]:
    return {f"{prefix}/{name}": value for name, value in values.items()}


def under[Value](prefix: str, values: Mapping[str, Value]) -> dict[str, Value]:
    """The reverse of `nested`."""
    return {name.removeprefix(f"{prefix}/"): value for name, value in values.items() if name.startswith(f"{prefix}/")}


@dataclass(frozen=True, eq=False)
class Learned(Mapping[str, Any]):
    """Kernels check no bounds, so each of these has the type and the shape that was declared."""

    _values: Arrays
    declared: Declared
    file: str | None = None
    """The one that they came from, if any."""

    @classmethod
    def checked(
        cls, values: Arrays, declared: Declared, n_users: int, n_items: int, file: str | None = None, whole: bool = True
    ) -> Self:
        """Until training ends they need not be `whole`."""
        learned, sizes = cls({}, declared, file), dict[Axis, int](user=n_users, item=n_items)
        for name in declared if whole else ():
            learned.ensure(
                name in values or declared[name].optional, name, "is declared in arrays(), but was not learned"
            )
        for name, value in values.items():
            learned.ensure(name in declared, name, "was learned, but is not declared in arrays()")
            spec = declared[name]
            try:
                learned._values[name] = value = spec.converted(value)
            except TypeError, ValueError:
                raise learned.error(name, f"is not of the type that its {type(spec).__name__} declares") from None
            lengths = zip(spec.axes, (*value.shape, *[-1] * len(spec.axes)), strict=False)
            wanted = [axis if isinstance(axis, int) else sizes.setdefault(axis, length) for axis, length in lengths]
            wanted[-1:] = map(padded_width, wanted[-1:]) if spec.padded else wanted[-1:]
            learned.ensure(value.shape == tuple(wanted), name, f"has the shape {value.shape}, and not {tuple(wanted)}")
            learned.ensure(not isinstance(value, CSR) or value.is_valid(), name, "has indices outside its shape")
        return learned

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def under(self, prefix: str) -> Self:
        """Those of one member of a model that is made of several."""
        return replace(self, _values=under(prefix, self._values), declared=under(prefix, self.declared))

    def along(self, side: Side) -> list[str]:
        """The names of those that have this axis."""
        return [name for name in self if side in self.declared[name].axes]

    def may_hide(self, n_users: int, n_items: int) -> bool:
        """Whether an axis under another name is as long as the users or the items, so that `moved` may miss it."""
        lengths = (pair for name in self for pair in zip(self.declared[name].axes, self[name].shape, strict=True))
        return any(isinstance(axis, str) and axis not in SIDES and size in (n_users, n_items) for axis, size in lengths)

    def moved(self, maps: Mapping[Side, IdMap]) -> Arrays:
        """For other ids, with zeros for the new ones."""
        return {name: self.declared[name].moved(value, maps) for name, value in self.items()}

    def ensure(self, holds: object, name: str, problem: str = "does not go with the others") -> None:
        if not holds:
            raise self.error(name, problem)

    def error(self, name: str, problem: str) -> Exception:
        if self.file is None:
            return TrainingError(f"The model's array {name!r} {problem}.")
        return damaged(self.file, f"model/{name}")


def damaged(file: str, name: str) -> ModelFileError:
    return ModelFileError(f"{file} is damaged, in {name!r}. Restore it from a copy, or train again.")
