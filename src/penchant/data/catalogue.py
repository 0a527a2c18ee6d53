"""The attributes of all items, also of those that a model cannot list until they have rows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from penchant.data.attributes import Attribute, Attributes, revised
from penchant.data.ids import Ids
from penchant.data.kinds import Cells
from penchant.data.roles import plain_name
from penchant.errors import SettingError, unknown_choice
from penchant.linalg.csr import CSR, one_hot
from penchant.runtime.jit import Doubles, Flags, Ints

_BINS = 8
_MOST_LISTED = 50


class Described(NamedTuple):
    """Ids, and a row of attributes for each."""

    ids: Ids
    columns: Attributes

    def subset(self, keep: Flags) -> Described:
        return Described(
            self.ids.subset(keep), {name: one.take(keep).compacted() for name, one in self.columns.items()}
        )

    def revised(self, new: Described) -> Described:
        """With the ids and the cells of both; where both have one, with the `new` cell."""
        ids, old_places, new_places = self.ids.union(new.ids)
        return Described(
            ids, revised(revised({}, len(ids), old_places, self.columns), len(ids), new_places, new.columns)
        )


@dataclass(frozen=True, eq=False)
class Catalogue:
    """Its rows are a model's items, and then those that are `waiting` for their first rows."""

    items: Ids
    attributes: Attributes
    waiting: Described | None = None
    others: Ids | None = None
    """The items that rules are applied to, where those are not its own: another model's, or a test's."""

    def __len__(self) -> int:
        return len(self.items) + (len(self.waiting.ids) if self.waiting else 0)

    @cached_property
    def columns(self) -> Mapping[str, Cells]:
        if (waiting := self.waiting) is None:
            return {name: Cells(name, own) for name, own in self.attributes.items()}
        blank = Attribute.blank(len(waiting.ids))
        return {
            name: Cells(name, own.joined(waiting.columns.get(name, blank))) for name, own in self.attributes.items()
        }

    def column(self, name: object, what: str) -> Cells:
        """In any letter case."""
        if not self.columns:
            raise SettingError(f"{what} needs the items' attributes. Give item_features= to fit or to update.")
        if isinstance(name, str) and name in self.columns:
            return self.columns[name]
        for own, cells in self.columns.items():
            if plain_name(own) == plain_name(str(name)):
                return cells
        raise unknown_choice(f"column in {what}", name, self.columns)

    def find_all(self, ids: Ids) -> Ints:
        """The row of each, or -1."""
        rows = self.items.find_all(ids)
        if self.waiting is None:
            return rows
        later = self.waiting.ids.find_all(ids)
        return np.where((rows < 0) & (later >= 0), later + np.int32(len(self.items)), rows)

    def over(self, items: Ids) -> Self:
        return self if items is self.items else replace(self, others=items)

    @property
    def listed(self) -> Ids:
        return self.items if self.others is None else self.others

    def codes(self, cells: Cells) -> Ints:
        """For each of `listed`, its cell or -1."""
        if self.others is None:
            return cells.attribute.codes[: len(self.items)]
        return np.append(cells.attribute.codes, np.int32(-1))[self.find_all(self.others)]

    def describes(self, rows: Ints) -> Flags:
        """Which of these rows have an attribute in common with another. -1 has not."""
        return self.content.take(rows).lengths() > 0 if self.attributes and rows.max(initial=-1) >= 0 else rows < -1

    @cached_property
    def memo(self) -> dict[Any, Any]:
        """For what rules derive from it."""
        return {}

    @cached_property
    def content(self) -> CSR:
        """Each row's words, categories and ranges of numbers by TF-IDF, at unit length. Two rows have each at least."""
        parts = [_terms(cells) for cells in self.columns.values() if not cells.is_ignored]
        rows = reduce(CSR.beside, parts) if parts else CSR.empty(len(self), 0)
        uses = rows.column_counts()
        described = np.count_nonzero(rows.lengths())
        telling = (uses > 1) & (uses < described)
        rows = rows.where(telling[rows.indices])
        rows = CSR(rows.indptr, (telling.cumsum(dtype=np.int32) - 1)[rows.indices], rows.data, int(telling.sum()) or 1)
        rows = rows.scaled(columns=np.log(described / uses[telling]))
        return rows.scaled(rows.with_values(np.square(rows.data)).row_sums().clip(1e-30) ** -0.5)

    def summaries(self) -> Iterator[dict[str, Any]]:
        """For each column its kind, how many rows have a value, and the range or the commonest values."""
        for name, cells in self.columns.items():
            summary: dict[str, Any] = {"column": name, "kind": cells.kind, "ignored": cells.is_ignored}
            if cells.kind in ("number", "date", "flag"):
                known = ~np.isnan(numbers := cells.read_as(cells.kind)) & (cells.counts > 0)
                summary["filled"] = int(cells.counts[known].sum())
                if known.any() and cells.kind != "flag":
                    spell = _date if cells.kind == "date" else float
                    summary |= {"min": spell(numbers[known].min()), "max": spell(numbers[known].max())}
            else:
                summary["filled"] = int(cells.counts[np.array([bool(text) for text in cells.texts], np.bool_)].sum())
                summary |= _commonest(cells) if cells.kind == "category" else {}
            yield summary


def _date(seconds: float) -> str:
    return pd.Timestamp(seconds, unit="s").isoformat().removesuffix("T00:00:00")


def _commonest(cells: Cells) -> dict[str, Any]:
    """Each value as the table first spells it."""
    names, rows = cells.categories
    counts = rows.with_values(np.repeat(cells.counts, rows.lengths())).column_sums()
    chosen = np.argsort(-counts, kind="stable")[: min(_MOST_LISTED, np.count_nonzero(counts))]
    holders, values = rows.transposed(), []
    for index in chosen.tolist():
        cell, name = str(cells.attribute.distinct[holders.row(index).indices[0]].as_py()), names[index].as_py()
        start = cell.casefold().find(name) if len(cell.casefold()) == len(cell) else -1
        values.append({"value": name if start < 0 else cell[start : start + len(name)], "count": int(counts[index])})
    return {"distinct": int(np.count_nonzero(counts)), "values": values}


def _terms(cells: Cells) -> CSR:
    codes = cells.attribute.codes
    if cells.kind in ("text", "category"):
        rows = (cells.words if cells.kind == "text" else cells.categories).rows
        return rows.with_values(1 + np.log(rows.data)).take(codes)
    return _ranges(cells.read_as(cells.kind), cells).take(codes)


def _ranges(numbers: Doubles, cells: Cells) -> CSR:
    """Each number's place among the quantiles, twice with the edges shifted, so that near numbers share a range."""
    known = ~np.isnan(numbers)
    order = np.argsort(numbers)
    counts = (cells.counts * known)[order]
    places = np.empty(len(numbers))
    places[order] = _BINS * (counts.cumsum() - counts / 2) / max(int(counts.sum()), 1)
    rows = reduce(
        CSR.beside, (one_hot(np.where(known, places + shift, -1).astype(int), _BINS + 1) for shift in (0, 0.5))
    )
    return rows.with_values(rows.data * 0.5**0.5)
