"""Attributes as they are shown: beside lists, and in a summary of their columns."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from penchant.data.catalogue import Catalogue
from penchant.data.column import is_text
from penchant.data.dataset import Dataset
from penchant.data.frames import Columns, make_frame
from penchant.data.ids import SIDES, Side
from penchant.data.kinds import Cells
from penchant.errors import SettingError, check_choice
from penchant.recommend.where import remembered
from penchant.runtime.jit import Ints

_TAKEN = "user", "rank", "item", "similar", "score", "fallback", "explored", "rating", "because"
_NAMED = 5
_NULLABLE = {pa.bool_(): pd.BooleanDtype(), pa.int64(): pd.Int64Dtype()}


@dataclass(frozen=True, eq=False)
class Shown:
    columns: dict[str, Any]
    """Each has a cell for every item of the model."""

    @classmethod
    def of(cls, catalogue: Catalogue, names: Any) -> Self | None:
        """`names` are some columns, or True for all."""
        if names is None or names is False:
            return None
        names = (list(catalogue.columns) or [None]) if names is True else [names] if isinstance(names, str) else names
        if not isinstance(names, Collection):
            raise SettingError(f"columns names attributes, such as ['price'], or is True for all; not {names!r:.60}.")
        chosen = (catalogue.column(name, "columns") for name in names)
        return cls({cells.name: _column(catalogue, cells) for cells in chosen})

    def beside(self, columns: Columns, items: Ints) -> Columns:
        """An attribute with the name of one of a list's own columns gets `item_` in front."""
        own = {f"item_{name}" if name in (*_TAKEN, *columns) else name: one for name, one in self.columns.items()}
        return {**columns, **{name: cells.take(items) for name, cells in own.items()}}

    def records(self, items: Ints) -> list[dict[str, Any]]:
        columns = {name: cells.take(items) for name, cells in self.columns.items()}
        return make_frame(columns, "arrow").to_pylist() if columns else [{} for _ in items]


def _column(catalogue: Catalogue, cells: Cells) -> Any:
    def make() -> Any:
        codes = catalogue.codes(cells)
        whole = _typed(cells).take(pa.array(codes, mask=codes < 0))
        return whole.to_pandas(types_mapper=_NULLABLE.get if whole.null_count else None).array

    return remembered(catalogue, ("columns", cells.name), make)


def _typed(cells: Cells) -> Any:
    """A text file spells its numbers and dates, and they come back as what they are."""
    distinct = cells.attribute.distinct
    if not is_text(distinct) or cells.kind in ("category", "text"):
        return distinct
    numbers = cells.read_as(cells.kind)
    known, typed = numbers[~np.isnan(numbers)], pa.array(numbers, from_pandas=True)
    if cells.kind == "date":
        return pa.array((numbers * 1e6).round().astype("datetime64[us]"), from_pandas=True)
    if cells.kind == "flag" and any(text.isalpha() for text in cells.texts):
        return typed.cast(pa.bool_())
    return typed.cast(pa.int64()) if ((known % 1 == 0) & (abs(known) < 2**53)).all() else typed


def described_columns(data: Dataset, side: Side) -> Columns:
    check_choice("side", side, SIDES)
    catalogue = data.catalogue if side == "item" else Catalogue(data.users, data.attributes["user"])
    found = list(catalogue.summaries())
    types = {"column": str, "kind": str, "ignored": bool, "filled": int}
    columns: dict[str, Any] = {name: np.array([one[name] for one in found], kind) for name, kind in types.items()}
    return columns | {"values": np.array(list(map(_in_words, found)), str)}


def _in_words(summary: dict[str, Any]) -> str:
    if "min" in summary:
        return " to ".join(str(summary[end]).removesuffix(".0") for end in ("min", "max"))
    values, others = [one["value"] for one in summary.get("values", ())], summary.get("distinct", 0) - _NAMED
    return ", ".join(values[:_NAMED]) + (f" and {others:,} more" if others > 0 else "")
