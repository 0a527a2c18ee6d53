"""Which items meet conditions on their attributes."""

import operator
import re
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from datetime import date, datetime
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from penchant.data.catalogue import Catalogue
from penchant.data.kinds import ANSWERS, Cells, plain_text
from penchant.errors import SettingError, unknown_choice
from penchant.runtime.jit import Doubles, Flags, Ints, OutBytes, kernel

_BOUNDS = {"min": operator.ge, "max": operator.le, "above": operator.gt, "below": operator.lt}
OPERATORS = (*_BOUNDS, "in", "not", "all")
_REMEMBERED = 64
_DAY = 86400
_SEVERAL = list, tuple, set, frozenset, range, np.ndarray, pd.Series, pd.Index, pd.api.extensions.ExtensionArray
_is_iso_date = re.compile(r"\d{4}-\d\d-\d\d([ T].+)?").fullmatch


def remembered[Value](catalogue: Catalogue, key: Hashable, make: Callable[[], Value]) -> Value:
    """A shop asks for the same few rules again and again."""
    memo = catalogue.memo
    if (value := memo.get(key)) is None:
        if len(memo) >= _REMEMBERED:
            memo.clear()
        value = memo[key] = make()
    return value


def meeting(catalogue: Catalogue, where: Any) -> Flags:
    """Which of the model's items meet every condition. The flags are read-only, so that a search can keep them."""
    if not isinstance(where, Mapping):
        raise SettingError(f"where is a dict such as {{'brand': 'acme', 'price': {{'max': 50}}}}, not {where!r:.60}.")

    def make() -> Flags:
        flags = np.ones(len(catalogue.listed), np.bool_)
        for name, condition in where.items():
            cells = catalogue.column(name, "where")
            _narrow(_cells_meeting(cells, condition), catalogue.codes(cells), flags.view(np.uint8))
        flags.flags.writeable = False
        return flags

    return remembered(catalogue, ("where", _frozen(where)), make)


@kernel
def _narrow(by_cell: Flags, codes: Ints, flags: OutBytes) -> None:
    for item in range(len(flags)):
        flags[item] &= by_cell[codes[item]]  # No cell is -1, and so the last.


def _frozen(given: Any) -> Hashable:
    if type(given) in (str, int, float):
        return repr(given)
    if isinstance(given, Mapping):
        return dict, *[(key, _frozen(one)) for key, one in given.items()]
    if isinstance(given, _SEVERAL):
        return tuple(map(_frozen, given))
    if not (given is None or given is pd.NA or isinstance(given, str | Real | np.generic | date)):
        raise SettingError(f"where takes text, numbers, dates and lists of those, not {given!r:.60}.")
    return repr(given)  # True equals 1, and means something else.


def _cells_meeting(cells: Cells, condition: Any) -> Flags:
    if not isinstance(condition, Mapping):
        return having(cells, condition)
    if not condition:
        raise SettingError(f"The condition on {cells.name!r} is empty. Give one of: {', '.join(OPERATORS)}.")
    found = np.ones(len(cells.attribute.distinct) + 1, np.bool_)
    for name, value in condition.items():
        if name in _BOUNDS:
            found &= _within(cells, name, value)
        elif name == "all":
            for one in _listed(value):
                found &= having(cells, one)
        elif name in ("in", "not"):
            found &= having(cells, value) == (name == "in")
        else:
            raise unknown_choice(f"operator on {cells.name!r}", name, OPERATORS)
    return found


def _listed(values: Any) -> list[Any]:
    return list(values) if isinstance(values, _SEVERAL) else [values]


def having(cells: Cells, wanted: Any) -> Flags:
    """Which cells have any of these values, and last whether no cell does. None stands for "not known"."""
    listed = _listed(wanted)
    if any(isinstance(one, (Mapping, *_SEVERAL)) for one in listed):
        raise SettingError(f"{cells.name!r} is compared with a value or a list of values, not {wanted!r:.60}.")
    values = [one for one in listed if not pd.isna(one)]
    if cells.kind in ("category", "text"):
        names, rows = cells.categories
        texts = pa.array([plain_text(value) for value in values], pa.large_string())
        found, blank = pc.is_in(cells.whole_texts, texts).to_numpy(zero_copy_only=False), rows.lengths() == 0
        if cells.joiner:
            is_named = pc.is_in(names, texts).to_numpy(zero_copy_only=False)
            found = found | (rows.with_values(is_named[rows.indices]).row_sums() > 0)
    else:
        numbers = cells.read_as(cells.kind)
        found, blank = _equal(cells, numbers, values), np.isnan(numbers)
    return np.append(found, False) if len(values) == len(listed) else np.append(found | blank, True)


def _equal(cells: Cells, numbers: Doubles, values: list[Any]) -> Flags:
    if cells.kind == "date":
        spans = [_moment(cells, value) for value in values]
        on_day = np.isin(numbers // _DAY * _DAY, [start for start, is_day in spans if is_day])
        return on_day | np.isin(numbers, [start for start, _ in spans])
    return np.isin(numbers, [_number(cells, value) for value in values])


def _within(cells: Cells, bound: str, value: Any) -> Flags:
    if cells.kind == "date":
        numbers, (limit, is_day) = cells.read_as("date"), _moment(cells, value)
        numbers = numbers // _DAY * _DAY if is_day else numbers
    elif cells.numbers is None:
        raise SettingError(
            f"{bound!r} compares numbers or dates, and {cells.name!r} is of the kind {cells.kind!r}. "
            f"If it holds numbers, say so with kinds={{{cells.name!r}: 'number'}}."
        )
    else:
        numbers, limit = cells.numbers, _number(cells, value)
    return np.append(_BOUNDS[bound](numbers, limit), False)


def _number(cells: Cells, value: Any) -> float:
    text = str(value).strip().casefold()  # A float32 then is what it is written as, such as 19.99.
    if text in ANSWERS:
        if cells.kind != "flag":
            raise SettingError(f"{cells.name!r} holds numbers, not yes or no. Write such as {{'above': 0}}.")
        return ANSWERS[text]
    with suppress(ValueError):
        if not np.isnan(number := float(text)):
            return number
    raise SettingError(f"{cells.name!r} is compared with a number, not {value!r:.60}.")


def _moment(cells: Cells, value: Any) -> tuple[float, bool]:
    """In epoch seconds; and whether it stands for a whole day."""
    spelled = _is_iso_date(value.strip()) if isinstance(value, str) else None
    with suppress(ValueError):
        if spelled or isinstance(value, date | np.datetime64):
            is_day = not spelled[1] if spelled else isinstance(value, date) and not isinstance(value, datetime)
            return pd.Timestamp(value).timestamp(), is_day
    raise SettingError(f"{cells.name!r} is compared with a date such as '2024-01-31', not {value!r:.60}.")
