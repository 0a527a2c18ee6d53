"""Files, frames and sparse matrices behind one face: column names, and columns on request."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from penchant.data import roles
from penchant.data.column import Column
from penchant.errors import DataError
from penchant.io.files import open_tables
from penchant.io.forms import forms_for
from penchant.io.gathering import gather
from penchant.io.locations import reading
from penchant.io.samples import Sample, samples_of
from penchant.io.tables import InMemory, Table
from penchant.io.text_files import TextOptions
from penchant.runtime.jit import Flags, Longs
from penchant.runtime.pool import run

is_total = re.compile(r"(?i)(?:(?:grand |sub-?)?totals?|sum|summe|gesamt|average|mean)(?: ?[:(].*)?").fullmatch
_MANY_ROWS = 1 << 21


class Opened(NamedTuple):
    """Tables that are open already."""

    tables: Sequence[Table]


class Source:
    """One table, or several files with the same columns, with the roles of its columns settled."""

    def __init__(self, source: Any, choices: Mapping[str, roles.Choice], options: TextOptions) -> None:
        self.dropped, self.first_dropped = 0, ""
        self._ends = self._left_out = np.zeros(0, np.int64)
        self.tables = source.tables if isinstance(source, Opened) else open_tables(source, choices, options)
        first = self.tables[0]
        self.label, self.names, self.named, self.separator = first.label, first.names, first.named, first.separator
        self._samples: dict[int, Sample] = {}
        self.assign(choices)

    def assign(self, choices: Mapping[str, roles.Choice]) -> None:
        first = self.tables[0]
        self._positions = [roles.assign(table.names, table.named, choices, table.label) for table in self.tables]
        self.positions = self._positions[0]
        self.roles = {role: first.names[at] for role, at in self.positions.items()}
        for table, positions in zip(self.tables, self._positions, strict=True):
            if table.named != first.named:
                raise DataError(f"Only one of {first.label} and {table.label} has a header. Give both one, or neither.")
            if set(positions) != set(self.roles):
                raise DataError(
                    f"{table.label} has columns for {', '.join(positions) or 'nothing'}, but {first.label} "
                    f"for {', '.join(self.roles)}. Files that are read together need the same ones."
                )

    def require(self, *needed: str) -> None:
        roles.require(self._positions[0], needed, self.names, self.label)

    def samples(self, positions: Sequence[int]) -> dict[int, Sample]:
        self._samples |= samples_of(self.tables[0], [at for at in positions if at not in self._samples])
        return {at: self._samples[at] for at in positions}

    def has(self, name: str) -> bool:
        return roles.plain_name(name) in map(roles.plain_name, self.names) or self.is_time(name)

    def is_time(self, name: str) -> bool:
        """Whether `name` stands for the column that has the role of the time."""
        others = (roles.plain_name(other) for other in self.names if other != self.roles.get("time"))
        spellings = ("time", roles.plain_name(self.roles.get("time", "")))
        is_alias = roles.plain_name(name) in spellings or roles.has_role(name, "time")
        return "time" in self.roles and is_alias and roles.plain_name(name) not in others

    def column(self, name: str, purpose: str) -> Column:
        """A column without a role, in the rows that `columns` has kept."""
        positions = [[roles.position(table.names, name, purpose, table.label)] for table in self.tables]
        (column,), lengths = self._fetch({"": name}, positions, None)
        if sum(lengths) != self._ends[-1]:
            raise DataError(f"The columns of {self.label} differ in length.")
        return column.kept(self._keep(), self._place()) if len(self._left_out) else column

    def columns(self, needed: Collection[str] = (), decimal: str | None = None) -> dict[str, Column]:
        """Each role's column over all the tables, without rows that are blank or repeat the header.

        Rows that lack one of the `needed` roles are left out too, and counted in `dropped`.
        """
        self._left_out = np.zeros(0, np.int64)
        fetched, _ = self._fetch(self.roles, [list(found.values()) for found in self._positions], decimal)
        columns = dict(zip(self.roles, fetched, strict=True))
        del fetched
        if any(len(column) != self._ends[-1] for column in columns.values()):
            raise DataError(f"The columns of {self.label} differ in length.")
        # Times are not looked at yet: they have too many distinct cells for that to be cheap.
        probed = [role for role in columns if role != "time"]
        void = dict(zip(probed, run(lambda role: columns[role].void_rows(), probed), strict=True))
        if all(rows is None for rows in void.values()):
            return columns
        void |= {"time": columns["time"].void_rows()} if "time" in columns else {}
        marks = {role: np.zeros(0, np.int64) if rows is None else np.flatnonzero(rows) for role, rows in void.items()}
        no_row = reduce(np.intersect1d, marks.values())
        for role in ("user", "item"):
            if role in marks and len(marks[role]) == self._ends[-1] > len(no_row):
                raise DataError(f"Column {self.roles[role]!r} of {self.label} is empty. Name another with {role}=.")
        left_out = reduce(np.union1d, (marks[role] for role in needed), no_row)
        self.dropped = len(left_out) - len(no_row)
        self.first_dropped = self._place()(int(np.setdiff1d(left_out, no_row)[0])) if self.dropped else ""
        self.leave_out(left_out, columns)
        return columns

    def settle_totals(self, columns: dict[str, Column], totals: bool | None) -> None:
        """Refuse, or with `totals` take out of `columns`, a text table's last row if it reads like its totals."""
        ends = self._ends - self._left_out.searchsorted(self._ends)
        filled = (table.separator and size for table, size in zip(self.tables, np.diff(ends, prepend=0), strict=True))
        lasts = (int(end) - 1 for end, is_text in zip(ends, filled, strict=True) if is_text and totals is not False)
        found = [row for row in lasts if _reads_like_totals(columns, row)]
        if found and totals is None:
            keep = ", or keep it with totals=False" * all(_ids_in(columns, found[0]))
            raise DataError(
                f"The last row, {self._place()(found[0])}, looks like totals. Leave it out with totals=True{keep}."
            )
        self.dropped += len(found)
        self.leave_out(np.array(found, np.int64), columns)

    def _fetch(
        self, names: Mapping[str, str], positions: Sequence[Sequence[int]], decimal: str | None
    ) -> tuple[list[Column], list[int]]:
        first, separator = self.tables[0], next((table.separator for table in self.tables if table.separator), None)
        if isinstance(first, InMemory) and len(self.tables) == 1:
            with reading(first.label):
                cells, gathered = first.fetch(positions[0]), False
            lengths = [len(cells[0])]
        else:
            points = decimal == "." or (decimal is None and separator != ";")
            forms = [forms_for(role, name, separator is not None, points) for role, name in names.items()]
            (cells, lengths), gathered = gather(self.tables, positions, forms), True
            if sum(lengths) > _MANY_ROWS:
                pa.default_memory_pool().release_unused()
        if names is self.roles:
            self._ends = np.cumsum(lengths)
        place = self._place()
        return [Column(*pair, place, separator, gathered) for pair in zip(names.values(), cells, strict=True)], lengths

    def _keep(self) -> Flags:
        keep = np.ones(self._ends[-1], np.bool_)
        keep[self._left_out] = False
        return keep

    def leave_out(self, rows: Longs, columns: dict[str, Column]) -> None:
        if len(rows):
            keep = np.ones(self._ends[-1] - len(self._left_out), np.bool_)
            keep[rows] = False
            self._left_out = np.union1d(self._left_out, _original(rows, self._left_out))
            for role in columns:  # One at a time, so that only one is ever held twice.
                columns[role] = columns[role].kept(keep, self._place())

    def _place(self) -> Callable[[int], str]:
        return partial(_place, [table.label for table in self.tables], self._ends, self._left_out)


def _original(rows: Any, left_out: Longs) -> Any:
    """The numbers that rows had before others were left out."""
    return rows + (left_out - np.arange(len(left_out))).searchsorted(rows, "right")


def _place(labels: list[str], ends: Longs, left_out: Longs, row: int) -> str:
    row = _original(row, left_out)
    at = int(ends.searchsorted(row, "right"))
    return f"row {row - (ends[at - 1] if at else 0) + 1:,} of {labels[at]}"


def _reads_like_totals(columns: Mapping[str, Column], row: int) -> bool:
    """Whether a row has no ids, or has a word such as Total for one."""
    ids = _ids_in(columns, row)
    return not any(ids) or any(map(is_total, ids))


def _ids_in(columns: Mapping[str, Column], row: int) -> list[str]:
    cells = (columns[role].cells[row].as_py() for role in ("user", "item"))
    return ["" if cell is None else str(cell).strip() for cell in cells]
