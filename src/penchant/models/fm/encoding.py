"""From columns of attributes to sparse features, in a way that is learned once and stored with the model.

Each column's first feature stands for "not known": an empty cell, or a category that is rare or new.
"""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from penchant.data.attributes import Attribute, Attributes
from penchant.data.kinds import IGNORE, Cells
from penchant.data.words import Terms
from penchant.errors import DataError
from penchant.linalg.csr import CSR, indptr_of, one_hot
from penchant.runtime.jit import Bytes, Doubles, Flags, Ints, Longs

_FEWEST_USES = 2  # A category that one row has says no more than that row's id.
_OWN_SHARE = 0.9
_COMMON_SHARE = 0.9  # A word that more rows have tells them apart too little.
_MOST_LEVELS, _KNOTS, _NEAR_KNOT = 32, 12, 1e-4
_CALENDAR = {"day": (86400, 0), "weekday": (86400, 7), "hour": (3600, 24)}


@dataclass(frozen=True)
class Field:
    """One way of encoding one column."""

    column: str
    kind: str
    """One of category, text, number, date and flag, or a part of the calendar."""
    levels: list[Any]
    """The categories or words, or the knots between which a number is interpolated."""
    joiner: str = ""

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: 1 + at for at, name in enumerate(self.levels)}

    def encode(self, attribute: Attribute) -> CSR:
        cells = Cells(self.column, attribute)
        if self.kind in ("number", "date", "flag"):
            numbers = cells.read_as(self.kind)
            rows = _flags(numbers) if self.kind == "flag" else _interpolated(numbers, np.array(self.levels, float))
            return rows.take(attribute.codes)
        if not self.levels:
            return one_hot(np.zeros(len(attribute.codes), np.int32), 1)
        if self.kind == "text":
            (names, rows), codes = cells.words, attribute.codes
        else:
            lists, codes = _categories(cells, self.kind, self.joiner)
            names, rows = Terms.of_lists(lists)
        places = np.array([self._places.get(name, 0) for name in names.to_pylist()], np.int32)[rows.indices]
        rows = CSR(rows.indptr, places, rows.data, 1 + len(self.levels)).where(places > 0)
        rows = rows.union(one_hot(np.where(rows.lengths(), -1, 0), rows.width))
        return rows.with_values(np.repeat(rows.lengths() ** -0.5, rows.lengths())).take(codes)


@dataclass(frozen=True)
class Encoder:
    fields: tuple[Field, ...] = ()

    @classmethod
    def learned(cls, attributes: Attributes, calendar: bool) -> Self:
        """With `calendar`, a time is its day, weekday and hour; otherwise it is a number."""
        given = {name: one.take(one.codes >= 0).compacted() for name, one in attributes.items() if one.kind != IGNORE}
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
    cells = Cells(name, attribute)

    def categories(kind: str, joiner: str = "") -> Field:
        counts: Counter[str] = Counter()
        names, codes = _categories(cells, kind, joiner)
        for cell, count in zip(names, np.bincount(codes, minlength=len(names)).tolist(), strict=True):
            counts.update(dict.fromkeys(cell, count))
        return Field(name, kind, sorted(level for level, count in counts.items() if count >= _FEWEST_USES), joiner)

    if cells.kind == "date" and calendar:
        yield from map(categories, _CALENDAR)
    elif cells.kind in ("date", "number", "flag"):
        knots = [1.0] if cells.kind == "flag" else _knots(cells.read_as(cells.kind)[attribute.codes])
        yield Field(name, cells.kind, knots)
    elif cells.kind == "text":
        words, rows = cells.words
        uses = rows.take(attribute.codes).column_counts()
        telling = (uses >= _FEWEST_USES) & (uses <= _COMMON_SHARE * len(attribute.codes))
        yield Field(name, "text", sorted(words.filter(telling).to_pylist()))
    elif attribute.kind or cells.joiner or len(attribute.distinct) < max(_OWN_SHARE * len(attribute.codes), 50):
        yield categories("category", cells.joiner)
    else:  # Codes and addresses: the few that repeat do so by chance.
        yield Field(name, "category", [])


def _categories(cells: Cells, kind: str, joiner: str) -> tuple[list[list[str]], Ints]:
    """The names in each distinct cell, and each row's index among those."""
    if kind not in _CALENDAR:
        return cells.parted(joiner), cells.attribute.codes
    length, cycle = _CALENDAR[kind]
    if cells.seconds is None:
        first = cells.attribute.distinct[0].as_py()
        raise DataError(f"{cells.name!r} takes a date or an epoch time, not {first!r:.60}.")
    codes, steps = pd.factorize(cells.seconds // length, use_na_sentinel=False)
    names = [[] if step != step else [str(int(step % cycle if cycle else step))] for step in steps.tolist()]
    return names, codes[cells.attribute.codes]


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
