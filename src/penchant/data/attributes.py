"""Columns that describe a user, an item or the circumstances of a row, before they are encoded."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from penchant.data.column import Column
from penchant.data.ids import Ids, canonical, to_cells
from penchant.errors import DataError, SettingError
from penchant.io.sources import Source, open_keyed
from penchant.runtime.jit import Ints

JOINER = "|"


@dataclass(frozen=True, eq=False)
class Attribute:
    distinct: Any
    """An Arrow array. Several values in one cell are text, joined by `JOINER`."""
    codes: Ints
    separator: str | None = None

    @classmethod
    def of(cls, column: Column) -> Self:
        if pa.types.is_list(column.cells.type) or pa.types.is_large_list(column.cells.type):
            lists = column.cells.cast(pa.large_list(pa.large_string()))
            column = replace(column, cells=pc.binary_join(lists, pa.scalar(JOINER, pa.large_string())))
        return cls(*column.encoded, column.separator)

    @classmethod
    def of_cells(cls, cells: Any) -> Self:
        return cls.of(Column("", to_cells(cells), str))

    def take(self, rows: Any) -> Self:
        return replace(self, codes=self.codes[rows])

    def column(self, name: str) -> Column:
        """The distinct cells, for the readers of numbers and times."""
        return Column(name, pa.chunked_array([self.distinct]), lambda row: "the features", self.separator)


Attributes = Mapping[str, Attribute]


def context_names(context: Any) -> list[str]:
    names = [context] if isinstance(context, str | int) else context
    if not isinstance(names, Collection) or not all(isinstance(name, str | int) for name in names):
        raise SettingError(f"context names columns of the data, such as ['time', 'device'], not {context!r:.60}.")
    return [str(name) for name in names]


def read_context(table: Source, names: Collection[str], times: Callable[[], Any]) -> dict[str, Attribute]:
    """Call it after `table.columns()`. The time column, under its own name or as "time", comes from `times`."""
    return {
        name: Attribute.of_cells(times()) if table.is_time(name) else Attribute.of(table.column(name, "context"))
        for name in names
    }


def read_features(source: Any, side: str, known: Ids, must_match: bool) -> tuple[Ids, dict[str, Attribute]]:
    """The ids of a table of attributes, and its other columns in their order."""
    table, role = open_keyed(source, side, known)
    key = table.columns()[role]
    ids, rows = Ids.encode(key)
    if len(ids) < len(rows):
        repeats = np.ones(len(rows), np.bool_)
        repeats[np.unique(rows, return_index=True)[1]] = False
        raise key.error(int(repeats.argmax()), f"repeats an id. Give each {side} one row, with values such as 'a|b'")
    if must_match and (known.find_all(ids) < 0).all():
        raise DataError(
            f"No id in column {key.name!r} of {table.label} is among the data's {side}s, such as {known.values[0]}."
        )
    names = [name for name in table.names if name != key.name]
    if not names:
        raise DataError(f"{table.label} has no column of attributes beside its ids.")
    order = np.argsort(rows)
    return ids, {name: Attribute.of(table.column(name, "feature")).take(order) for name in names}


def one_row(values: Any, what: str) -> dict[str, Attribute]:
    """A caller's {column: value}, where a value may be a list."""
    if not isinstance(values, Mapping):
        raise SettingError(f"{what} is a dict from column to value, not {values!r:.60}.")
    return {str(name): Attribute.of_cells([as_cell(value)]) for name, value in values.items()}


def as_cell(value: Any) -> Any:
    several = isinstance(value, list | tuple | set | np.ndarray)
    return JOINER.join(str(canonical(one)) for one in value) if several else value
