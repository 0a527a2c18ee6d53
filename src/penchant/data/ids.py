"""Users' own ids, and the dense indices that stand for them inside.

`1`, `1.0` and `"1"` name the same id; `"007"` and `"7"` do not.
"""

import re
from bisect import bisect_left
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from penchant.compute.jit import Ints
from penchant.data.cells import Column, is_text, matches, text_buffers
from penchant.data.spreadsheet import unescaped
from penchant.errors import SettingError

Id = int | str

_FEW = 200  # ids that are found sooner one by one
_PLAIN_INTEGER = r"(0|-?[1-9][0-9]{0,19})(?:\.0+)?"
_plain_integer = re.compile(_PLAIN_INTEGER).fullmatch


def canonical(name: object) -> Id:
    """The integer that `name` spells, or else its text."""
    if type(name) is int:
        return name
    if isinstance(name, str):
        return int(found[1]) if (found := _plain_integer(name)) else name
    if isinstance(name, int | np.integer) or (isinstance(name, float | np.floating) and name.is_integer()):
        return int(name)
    if isinstance(name, list | tuple | set | dict | np.ndarray | pd.Series):
        raise SettingError(f"An id is a whole number or text, not a {type(name).__name__}.")
    return str(name)


class Ids:
    """Distinct ids in a fixed order that depends on the ids alone: by number if all are numbers."""

    def __init__(self, values: NDArray[Any]) -> None:
        self.values = values
        self.is_text = values.dtype == object

    def __len__(self) -> int:
        return len(self.values)

    @classmethod
    def encode(cls, column: Column) -> tuple[Self, Ints]:
        """The column's distinct ids, and each row's index among them."""
        distinct, _ = column.encoded
        column.refuse(
            distinct.is_null(nan_is_null=True).to_numpy(False),
            "is empty; fill it in, remove the row or, when reading, pass invalid='drop'",
        )
        if pa.types.is_floating(distinct.type):
            distinct = _whole_numbers(column, distinct.to_numpy())
        elif not pa.types.is_integer(distinct.type) and not is_text(distinct):
            distinct = pa.array([str(cell) for cell in distinct.to_pylist()], pa.large_string())
        numbers = _integers(distinct)
        if numbers is None:
            distinct = _without_twins(unescaped(distinct) if column.separator else distinct)
            indices = pc.rank(distinct, tiebreaker="dense").to_numpy().astype(np.int64) - 1
            holders = np.empty(indices.max() + 1, np.int64)
            holders[indices] = np.arange(len(indices))
            values = distinct.take(holders).to_numpy(zero_copy_only=False)
        else:
            values, indices = np.unique(numbers, return_inverse=True)
            if is_text(distinct) and not column.separator:
                values = values.astype(str).astype(object)
        return cls(values), column.spread(indices.astype(np.int32))

    @classmethod
    def of(cls, names: Any, what: str) -> tuple[Self, Ints]:
        """`encode` for ids that a caller lists. One id alone counts as a list of one."""
        if isinstance(names, str | bytes) or not isinstance(names, Iterable):
            names = [names]
        return cls.encode(Column(what, to_cells(names), lambda row: f"position {row + 1}"))

    def find(self, name: object) -> int:
        """The index of one id, or -1."""
        key = canonical(name)
        if self.is_text:
            return self._indices.get(name if name in self._indices else str(key), -1)
        if isinstance(key, str):
            return -1
        numbers = self.values.data  # Its elements are Python integers, which no key can overflow.
        index = bisect_left(numbers, key)
        return index if index < len(numbers) and numbers[index] == key else -1

    def find_each(self, names: Any, what: str) -> Ints:
        """The index of each id that a caller lists, or -1."""
        if isinstance(names, list | tuple | set | frozenset) and len(names) < _FEW:
            return np.fromiter(map(self.find, names), np.int32, len(names))
        distinct, codes = self.of(names, what)
        return self.find_all(distinct)[codes]

    def find_all(self, others: "Ids") -> Ints:
        """The index of each of `others`, or -1."""
        if self.is_text or others.values.dtype != self.values.dtype or not len(self):
            return np.fromiter(map(self.find, others.values.tolist()), np.int32, len(others))
        indices = self.values.searchsorted(others.values).clip(max=len(self) - 1)
        return np.where(self.values[indices] == others.values, indices, -1).astype(np.int32)

    def restate(self, others: "Ids", found: Ints) -> NDArray[Any]:
        """`others` as these ids spell them, where `found` is `find_all(others)`."""
        if others.values.dtype == self.values.dtype and not self.is_text:
            return others.values
        spell = str if self.is_text else canonical
        names = np.array([spell(name) for name in others.values.tolist()], object)
        names[found >= 0] = self.values[found[found >= 0]]
        return pd.Series(names).infer_objects().to_numpy() if len(names) else self.values[:0]

    def union(self, other: "Ids") -> tuple["Ids", Ints, Ints]:
        """The ids of both, and the new index of each of these and of `other`."""
        found = self.find_all(other)
        if (found >= 0).all():
            return self, np.arange(len(self), dtype=np.int32), found
        theirs = self.restate(other, found)
        same = theirs.dtype == self.values.dtype
        both, indices = self.of(np.concatenate([self.values, theirs], dtype=None if same else object), "ids")
        return both, indices[: len(self)], indices[len(self) :]

    def take(self, indices: NDArray[np.integer]) -> Any:
        """These ids, as a frame's column."""
        return self._column.take(indices)

    @cached_property
    def _column(self) -> Any:
        return pd.Series(self.values).array if self.is_text else self.values

    @cached_property
    def _indices(self) -> dict[object, int]:
        return {name: index for index, name in enumerate(self.values.tolist())}


def to_cells(values: Any) -> Any:
    """Any sequence as an Arrow chunked array. Mixed types become text, which loses no id."""
    if hasattr(values, "__arrow_c_stream__") and not isinstance(values, pd.Series):
        return pa.chunked_array(values)
    if not isinstance(values, np.ndarray | pd.Series | pd.Index | pa.Array):
        values = list(values)
    try:
        cells = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        cells = pa.array([None if pd.isna(cell) is True else str(canonical(cell)) for cell in values])
    return cells if isinstance(cells, pa.ChunkedArray) else pa.chunked_array([cells])


def _without_twins(text: Any) -> Any:
    """Among other text, "1.0" is kept as typed unless "1" is there too."""
    if not pc.any(pc.ends_with(text, ".0")).as_py():
        return text
    plain = pc.replace_substring_regex(text, f"^{_PLAIN_INTEGER}$", r"\1")
    return pc.if_else(pc.is_in(plain, text), plain, text)


def _whole_numbers(column: Column, numbers: NDArray[np.floating]) -> Any:
    column.refuse(numbers != np.floor(numbers), "is not a whole number or text, so it is no id")
    exact_below = 2.0 ** (np.finfo(numbers.dtype).nmant + 1)
    column.refuse(abs(numbers) >= exact_below, "is too large for a float to hold exactly; load ids as integers or text")
    return pa.array(numbers.astype(np.int64))


def _integers(distinct: Any) -> NDArray[np.integer] | None:
    """The ids as 64-bit integers, if every one is plainly such a number."""
    if is_text(distinct):
        if not matches(distinct[:1], _PLAIN_INTEGER).all():
            return None
        if ord(".") in text_buffers(distinct)[1]:
            distinct = pc.replace_substring_regex(distinct, r"\.0+$", "")
    for kind in (pa.int64(), pa.uint64()):
        with suppress(pa.ArrowInvalid):
            numbers = distinct.cast(kind)
            # Text such as 007 or 0x7 casts too, but does not come back the same.
            return numbers.to_numpy() if numbers.cast(distinct.type).equals(distinct) else None
    return None
