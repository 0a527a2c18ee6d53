"""From what a caller gives, such as ids, a history or attributes, to indices and queries."""

from array import array
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd

from penchant.data.attributes import Attributes
from penchant.data.dataset import Dataset
from penchant.data.ids import Ids
from penchant.data.roles import has_role
from penchant.data.values import LARGEST_VALUE
from penchant.errors import DataError, SettingError
from penchant.io.attributes import matched, one_row
from penchant.linalg.csr import CSR
from penchant.runtime.jit import Ints, Longs, OutInts, kernel
from penchant.runtime.pool import spans
from penchant.scoring.query import Query

_PLACES_PER_BATCH = 1 << 18


@dataclass(frozen=True, eq=False)
class RequestedIds:
    """The users or items that a request names, who may repeat or be unknown."""

    distinct: Ids
    codes: Ints
    """For each one named, its index in `distinct`."""
    indices: Ints
    """For each of `distinct`, its index in the model, or -1."""
    spelled: Ids
    """`distinct` as the model spells them."""

    @classmethod
    def among(cls, known: Ids, distinct: Ids, codes: Ints) -> Self:
        indices = known.find_all(distinct)
        return cls(distinct, codes, indices, Ids(known.restate(distinct, indices)))

    @classmethod
    def of(cls, names: Any, known: Ids, what: str) -> Self:
        """Those named, or for None all that are `known`."""
        if names is None:
            everyone = np.arange(len(known), dtype=np.int32)
            return cls(known, everyone, everyone, known)
        return cls.among(known, *Ids.of(names, what))

    def batches(self, n: int) -> list[Ints]:
        """The codes, few enough at a time to bound memory. There is one batch at least."""
        return [self.codes[span] for span in spans(len(self.codes), max(1, _PLACES_PER_BATCH // n))] or [self.codes]


def query_of_one(
    data: Dataset, user: object, history: Any = None, attributes: Any = None, context: Any = None
) -> Query:
    if user is None and history is None and attributes is None:
        raise SettingError("Give a user, a history or both.")
    users = np.array([-1 if user is None else data.users.find(user)], np.int32)
    added = None if history is None else known_part(data, history)
    if attributes is None and context is None:
        return Query(data, users, added)
    return Query(data, users, added, attributes_given(data, attributes), context_given(data, context))


def attributes_given(data: Dataset, values: Any) -> Attributes | None:
    return None if values is None else matched(one_row(values, "attributes"), data.attributes["user"], "attributes")


def context_given(data: Dataset, values: Any) -> Attributes | None:
    return None if values is None else matched(one_row(values, "context"), data.context_columns, "context")


def known_part(data: Dataset, history: Any) -> CSR | None:
    """A history's known items in order, with their values. None if there are none."""
    if type(history) is not list:
        if isinstance(history, CSR):  # It has been looked up already.
            return history if history.size else None
        if hasattr(history, "columns"):
            raise SettingError("A history is a list of items, or a dict from item to value, not a frame.")
        if isinstance(history, pd.Series) and _holds_values(history, data):
            return _with_values(data, history.index.tolist(), history.tolist())
        if isinstance(history, Mapping):
            return _with_values(data, list(history), list(history.values()))
    items, unknown = _find(data.items, history)
    items = items[items >= 0] if unknown else items
    values = np.empty(len(items), np.float32)
    values.fill(data.scale.plain_like)
    return CSR.single(items, values, data.n_items) if len(items) else None


def _holds_values(series: Any, data: Dataset) -> bool:
    """Whether it has a value for each item of its index, as a dict has, and is not a column of items."""

    def names(name: object, role: Any) -> bool:
        return name is not None and (has_role(str(name), role) or name == data.reading.columns.get(role))

    if names(series.name, "item") or not pd.api.types.is_numeric_dtype(series):
        return False
    if names(series.index.name, "item") or names(series.name, "value"):
        return True
    return series.name is None and not series.index.equals(pd.RangeIndex(len(series)))


def _with_values(data: Dataset, names: list[Any], given: list[Any]) -> CSR | None:
    scale = data.scale
    for item, value in zip(names, given, strict=True):
        if not (value is None or (isinstance(value, Real | np.bool_) and abs(float(value)) <= LARGEST_VALUE)):
            raise DataError(f"The history's value for {item!r} is {value!r}, which is not a usable number.")
    values, like = np.empty(len(given), np.float32), scale.plain_like
    values[:] = [like if value is None else value for value in given]
    if scale.is_predictable and np.count_nonzero(outside := scale.outside(values)):
        at = int(outside.argmax())
        raise DataError(
            f"The history's value for {names[at]!r} is {given[at]!r}, but the model has ratings from {scale.low:g} "
            f"to {scale.high:g}."
        )
    items, unknown = _find(data.items, names)
    if unknown:
        items, values = items[items >= 0], values[items >= 0]
    return CSR.single(items, values, data.n_items) if len(items) else None


def _find(items: Ids, names: Any) -> tuple[Ints, int]:
    """Each index or -1, and how many are -1. A list of integers is looked up several times faster than any ids."""
    if type(names) is list and not items.is_text and items.values.dtype == np.int64:
        try:
            numbers, indices = np.frombuffer(array("q", names), np.int64), np.empty(len(names), np.int32)
        except TypeError, OverflowError:
            pass
        else:
            return indices, _look_up(items.values, numbers, indices)
    indices = items.find_each(names, "history")
    return indices, int(np.count_nonzero(indices < 0))


@kernel
def _look_up(rising: Longs, numbers: Longs, indices: OutInts) -> int:
    """Binary searches side by side, so that none waits for memory or guesses a branch."""
    for at in range(len(numbers)):
        indices[at] = 0
    left, unknown = len(rising), 0
    while left > 1:
        half = left // 2
        for at in range(len(numbers)):
            indices[at] += half * (rising[indices[at] + half] <= numbers[at])
        left -= half
    for at in range(len(numbers)):
        if rising[indices[at]] != numbers[at]:
            indices[at], unknown = -1, unknown + 1
    return unknown
