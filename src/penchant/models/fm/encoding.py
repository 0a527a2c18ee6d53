"""From columns of attributes to sparse features, in a way that is learned once and stored with the model.

Each column's first feature stands for "not known": an empty cell, or a category that is rare or new.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from penchant.data.attributes import JOINER, Attribute, Attributes
from penchant.data.column import is_text
from penchant.data.ids import canonical
from penchant.data.roles import has_role
from penchant.data.times import in_seconds, read_times, ticks_per_day
from penchant.data.values import read_numbers
from penchant.errors import DataError
from penchant.linalg.csr import CSR, indptr_of, one_hot
from penchant.runtime.jit import Bytes, Doubles, Flags, Ints, Longs

_FEWEST_USES = 2  # A category that one row has says no more than that row's id.
_OWN_SHARE = 0.9
_is_date = re.compile(r"\w{1,9}[-/. ]\w{1,9}[-/.,]? ?\d{2,4}(?:[ T]\d.*)?").fullmatch
_MOST_LEVELS, _KNOTS, _NEAR_KNOT = 32, 12, 1e-4
_BLANKS = frozenset(("", "na", "n/a", "nan", "null", "none", "?", "-"))
_CODE_NAME = re.compile(r"(?:^|[\W_])(?i:id|no|nr)$|[a-z](?:Id|ID)$|(?i:code|zip|postal)")
_CALENDAR = {"day": (86400, 0), "weekday": (86400, 7), "hour": (3600, 24)}


@dataclass(frozen=True)
class Field:
    """One way of encoding one column."""

    column: str
    kind: str
    """One of category, number, date and flag, or a part of the calendar."""
    levels: list[Any]
    """The categories, or the knots between which a number is interpolated."""
    joiner: str = ""

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: 1 + at for at, name in enumerate(self.levels)}

    def encode(self, attribute: Attribute) -> CSR:
        if self.kind in ("number", "date", "flag"):
            numbers = _seconds(self.column, attribute) if self.kind == "date" else _numbers(self.column, attribute)
            if numbers is None:
                raise DataError(f"{self.column!r} takes a {self.kind}, not {_first_text(attribute)!r:.60}.")
            rows = _flags(numbers) if self.kind == "flag" else _interpolated(numbers, np.array(self.levels, float))
            return rows.take(attribute.codes)
        if not self.levels:
            return one_hot(np.zeros(len(attribute.codes), np.int32), 1)
        cells, codes = _categories(self.column, attribute, self.kind, self.joiner)
        places = [sorted({self._places.get(name, 0) for name in cell} - {0}) or [0] for cell in cells]
        lengths = np.array([len(cell) for cell in places], np.int64)
        columns = np.array([place for cell in places for place in cell], np.int32)
        shares = np.repeat(lengths**-0.5, lengths).astype(np.float32)
        return CSR(indptr_of(lengths), columns, shares, 1 + len(self.levels)).take(codes)


@dataclass(frozen=True)
class Encoder:
    fields: tuple[Field, ...] = ()

    @classmethod
    def learned(cls, attributes: Attributes, calendar: bool) -> Self:
        """With `calendar`, a time is its day, weekday and hour; otherwise it is a number."""
        given = {name: one.take(one.codes >= 0).compacted() for name, one in attributes.items()}
        return cls(tuple(field for item in given.items() for field in _fields(*item, calendar)))

    @classmethod
    def from_json(cls, text: Bytes) -> Self:
        fields = tuple(Field(**field) for field in json.loads(text.tobytes()))
        for field in fields:
            kind = float if field.kind in ("number", "date", "flag") else str
            sound = all(isinstance(level, kind) for level in field.levels) and (kind is str or field.levels)
            if not (sound and isinstance(field.column, str) and isinstance(field.joiner, str)):
                raise ValueError
        return cls(fields)

    def to_json(self) -> Bytes:
        return np.frombuffer(json.dumps([asdict(field) for field in self.fields]).encode(), np.uint8)

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(field.column for field in self.fields))

    @cached_property
    def edges(self) -> Longs:
        """Where each field's features start, and where the last one's end."""
        return indptr_of(np.array([1 + len(field.levels) for field in self.fields], np.int64))

    @property
    def width(self) -> int:
        return int(self.edges[-1])

    def groups(self) -> Ints:
        """Each feature's field, with all flags as one: they are the categories of a column spread out."""
        kinds = [field.kind for field in self.fields]
        numbers = [kinds.index(kind) if kind == "flag" else at for at, kind in enumerate(kinds)]
        return np.repeat(np.array(numbers, np.int32), np.diff(self.edges))

    def known(self, rows: CSR) -> CSR:
        """Without the features that stand for "not known"."""
        return rows.where(~np.isin(rows.indices, self.edges))

    def fields_of(self, features: Ints) -> Longs:
        return self.edges.searchsorted(features, "right") - 1

    def overlaid(self, old: CSR, new: CSR, given: Flags) -> CSR:
        """`new` in the `given` fields, and `old` in the others."""
        return old.where(~given[self.fields_of(old.indices)]).union(new.where(given[self.fields_of(new.indices)]))

    def stated(self, row: CSR) -> Flags:
        """Which fields of one row are known. A flag that is off has no feature at all."""
        return ~np.isin(self.edges[:-1], row.indices)

    def encode(self, attributes: Attributes, count: int) -> CSR:
        """A column that is left out is not known."""
        rows, unknown = CSR.empty(count, 0), np.zeros(count, np.int32)
        for field in self.fields:
            if field.column in attributes:
                rows = rows.beside(field.encode(attributes[field.column].filled()))
            else:
                rows = rows.beside(one_hot(unknown, 1 + len(field.levels)))
        return rows

    def outlives(self, rows: CSR) -> bool:
        """Whether it has a category, or a knot, that none of these encoded rows has."""
        if not self.fields:
            return False
        spelled = np.repeat([field.kind != "flag" for field in self.fields], np.diff(self.edges))
        spelled[self.edges[:-1]] = False
        between = np.repeat([field.kind in ("number", "date") for field in self.fields], np.diff(self.edges))
        on_level = rows.where(~between[rows.indices] | (rows.data > 1 - _NEAR_KNOT))
        return bool((spelled & (on_level.column_counts() == 0)).any())


def _fields(name: str, attribute: Attribute, calendar: bool) -> Iterator[Field]:
    def categories(kind: str, joiner: str = "") -> Field:
        counts: Counter[str] = Counter()
        cells, codes = _categories(name, attribute, kind, joiner)
        for cell, count in zip(cells, np.bincount(codes, minlength=len(cells)).tolist(), strict=True):
            counts.update(dict.fromkeys(cell, count))
        return Field(name, kind, sorted(level for level, count in counts.items() if count >= _FEWEST_USES), joiner)

    is_time = pa.types.is_temporal(attribute.distinct.type) or has_role(name, "time") or _spells_dates(attribute)
    if is_time and (seconds := _seconds(name, attribute)) is not None:
        parts = (categories(part) for part in _CALENDAR)
        yield from parts if calendar else [Field(name, "date", _knots(seconds[attribute.codes]))]
    elif not _CODE_NAME.search(name) and (numbers := _numbers(name, attribute)) is not None:
        knots = _knots(numbers[attribute.codes])
        yield Field(name, "flag", [1.0]) if {*knots} <= {0, 1} else Field(name, "number", knots)
    elif (joiner := _joiner(_texts(attribute))) or len(attribute.distinct) < max(_OWN_SHARE * len(attribute.codes), 50):
        yield categories("category", joiner)
    else:  # Titles and addresses: the few that repeat do so by chance.
        yield Field(name, "category", [])


def _spells_dates(attribute: Attribute) -> bool:
    texts = attribute.distinct[:100].to_pylist() if is_text(attribute.distinct) else []
    filled = [text.strip() for text in texts if text and text.strip().casefold() not in _BLANKS]
    return bool(filled) and all(map(_is_date, filled))


def _texts(attribute: Attribute) -> list[str]:
    cells = attribute.distinct.to_pylist()
    return ["" if cell is None or cell != cell else str(canonical(cell)).strip().casefold() for cell in cells]


def _first_text(attribute: Attribute) -> str:
    return next((text for text in _texts(attribute) if re.search(r"[^\d.+-]", text) and text not in _BLANKS), "")


def _split(text: str, joiner: str) -> list[str]:
    return [name for part in (text.split(joiner) if joiner else [text]) if (name := part.strip())]


def _joiner(texts: list[str]) -> str:
    """Commas and semicolons also occur inside one value, so they join several only if that gives fewer names."""
    if any(JOINER in text for text in texts):
        return JOINER
    distinct = set(texts) - {""}
    shorter = (mark for mark in ";," if len({name for text in distinct for name in _split(text, mark)}) < len(distinct))
    return next(shorter, "")


def _categories(name: str, attribute: Attribute, kind: str, joiner: str) -> tuple[list[list[str]], Ints]:
    """The names in each distinct cell, and each row's index among those."""
    if kind not in _CALENDAR:
        return [_split(text.replace(joiner or JOINER, JOINER), JOINER) for text in _texts(attribute)], attribute.codes
    seconds, (length, cycle) = _seconds(name, attribute), _CALENDAR[kind]
    if seconds is None:
        raise DataError(f"{name!r} takes a date or an epoch time, not {attribute.distinct[0].as_py()!r:.60}.")
    codes, steps = pd.factorize(seconds // length, use_na_sentinel=False)
    cells = [[] if step != step else [str(int(step % cycle if cycle else step))] for step in steps.tolist()]
    return cells, codes[attribute.codes]


def _numbers(name: str, attribute: Attribute) -> Doubles | None:
    """The distinct cells as numbers, with NaN for blanks; None if any is something else."""
    cells = attribute.distinct
    if pa.types.is_temporal(cells.type) or pa.types.is_binary(cells.type):
        return None
    if not is_text(cells):
        numbers = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        return np.where(np.isfinite(numbers), numbers, np.nan)
    try:
        numbers = read_numbers(attribute.column(name), None, np.nan).astype(np.float64)
    except DataError:  # 1,234 could be one number or two categories, and as a category it does no harm.
        return None
    unread = (text for text, number in zip(_texts(attribute), numbers.tolist(), strict=True) if number != number)
    return numbers if all(text in _BLANKS for text in unread) else None


def _seconds(name: str, attribute: Attribute) -> Doubles | None:
    """The distinct cells as epoch seconds, with NaN for blanks; None if they are no dates or epoch times."""
    if attribute.distinct.null_count == len(attribute.distinct):
        return np.full(len(attribute.distinct), np.nan)
    if pa.types.is_time(attribute.distinct.type) or pa.types.is_duration(attribute.distinct.type):
        return None
    try:
        times = read_times(attribute.column(name), None)
    except DataError:
        return None
    known, seconds = np.isfinite(times), np.full(len(times), np.nan)
    if not known.any() or (per_day := ticks_per_day(times[known])) is None:
        return None
    seconds[known] = in_seconds(times[known], per_day)
    return seconds


def _knots(numbers: Doubles) -> list[float]:
    """Few values are levels of their own. Quantiles make the encoding blind to scale, skew and outliers."""
    known = numbers[~np.isnan(numbers)]
    levels = np.unique(known) if len(known) else np.zeros(1)
    if len(levels) > _MOST_LEVELS:
        knots = np.unique(np.quantile(known, np.linspace(0, 1, _KNOTS), method="nearest"))
        crowded = len(knots) < _KNOTS // 2  # Most rows have one value, such as 0.
        levels = np.quantile(levels, np.linspace(0, 1, _KNOTS), method="nearest") if crowded else knots
    return [float(level) for level in levels]


def _flags(numbers: Doubles) -> CSR:
    marked = np.isnan(numbers) | (numbers > 0.5)
    columns = (~np.isnan(numbers[marked])).astype(np.int32)
    return CSR(indptr_of(marked), columns, np.ones(len(columns), np.float32), 2)


def _interpolated(numbers: Doubles, knots: Doubles) -> CSR:
    """Each number shared between the two knots around it, so that its effect can be any curve."""
    place = np.where(np.isnan(numbers), 0, 1 + np.interp(numbers, knots, np.arange(len(knots)))).clip(0, len(knots))
    lower, upper_share = place.astype(np.int32), (place % 1).astype(np.float32)
    upper_share[upper_share < _NEAR_KNOT] = 0  # Text is read as float32, and should still land on its knot.
    columns, shares = np.column_stack([lower, lower + 1]), np.column_stack([1 - upper_share, upper_share])
    rows = CSR(2 * np.arange(len(numbers) + 1), columns.ravel(), shares.ravel(), 1 + len(knots))
    return rows.where(rows.data > _NEAR_KNOT)
