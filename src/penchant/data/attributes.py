"""Columns that describe a user, an item or the circumstances of a row, before they are encoded."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from penchant.data.column import Column, is_number
from penchant.data.ids import to_cells
from penchant.runtime.jit import Ints

JOINER = "|"


@dataclass(frozen=True, eq=False)
class Attribute:
    distinct: Any
    """An Arrow array. Several values in one cell are text, joined by `JOINER`."""
    codes: Ints
    """Each row's index in `distinct`, or -1 where no cell was given."""
    separator: str | None = None
    kind: str | None = None
    """What the user has said that the column holds."""

    @classmethod
    def of(cls, column: Column) -> Self:
        if pa.types.is_list(column.cells.type) or pa.types.is_large_list(column.cells.type):
            lists = column.cells.cast(pa.large_list(pa.large_string()))
            column = replace(column, cells=pc.binary_join(lists, pa.scalar(JOINER, pa.large_string())))
        return cls(*column.encoded, column.separator)

    @classmethod
    def of_cells(cls, cells: Any) -> Self:
        return cls.of(Column("", to_cells(cells), str))

    @classmethod
    def blank(cls, count: int) -> Self:
        return cls(pa.array([], pa.large_string()), np.full(count, -1, np.int32))

    def take(self, rows: Any) -> Self:
        return replace(self, codes=self.codes[rows])

    def filled(self) -> Self:
        """With an empty cell for each row that has none."""
        if self.codes.min(initial=0) >= 0:
            return self
        distinct = pa.concat_arrays([self.distinct, pa.nulls(1, self.distinct.type)])
        return replace(
            self, distinct=distinct, codes=np.where(self.codes < 0, np.int32(len(self.distinct)), self.codes)
        )

    def compacted(self) -> Self:
        """Without the cells that no row has."""
        used = np.zeros(len(self.distinct) + 1, np.bool_)
        used[self.codes] = True
        if used[:-1].all():
            return self
        codes = np.append(used[:-1].cumsum() - 1, -1).astype(np.int32)[self.codes]
        # Arrow's filter may share its buffers with the cells that it has left out, and take does not.
        return replace(self, distinct=self.distinct.take(np.flatnonzero(used[:-1])), codes=codes)

    def joined(self, other: Self) -> Self:
        """These rows, and then the other's."""
        parts = [one.distinct for one in (self, other)]
        kinds = {part.type for part in parts if part.null_count < len(part)} or {self.distinct.type}
        kind = (
            next(iter(kinds)) if len(kinds) == 1 else pa.float64() if all(map(is_number, parts)) else pa.large_string()
        )
        parts = [
            part.cast(kind, safe=False) if part.null_count < len(part) else pa.nulls(len(part), kind) for part in parts
        ]
        both = pc.dictionary_encode(pa.concat_arrays(parts), null_encoding="encode")
        tables = np.split(both.indices.to_numpy(), [len(self.distinct)])
        codes = [np.append(table, np.int32(-1))[one.codes] for table, one in zip(tables, (self, other), strict=True)]
        return type(self)(both.dictionary, np.concatenate(codes), self.separator or other.separator, self.kind)

    def column(self, name: str) -> Column:
        """The distinct cells, for the readers of numbers and times."""
        return Column(name, pa.chunked_array([self.distinct]), lambda row: "the features", self.separator)


Attributes = Mapping[str, Attribute]


def revised(attributes: Attributes, count: int, places: Ints, new: Attributes) -> Attributes:
    """With the rows of `new` at these `places` among `count`. Columns that `new` lacks stay as they are."""
    rows = np.arange(count)
    rows[places] = count + np.arange(len(places))
    old = {name: attributes.get(name) or Attribute.blank(count) for name in new}
    return {**attributes, **{name: old[name].joined(one).take(rows).compacted() for name, one in new.items()}}
