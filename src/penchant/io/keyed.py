"""Tables with a row for each user or item: of titles, or of attributes."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from penchant.data import roles
from penchant.data.column import Column
from penchant.data.ids import Ids
from penchant.errors import DataError, check_choice
from penchant.io.files import open_tables
from penchant.io.sources import Opened, Source, is_total
from penchant.io.text_files import TextOptions

_is_unit = re.compile(r"(?i)[(\[].*[)\]]|-+|#|units?|id|text|string|int(?:eger)?|number").fullmatch


@dataclass(frozen=True)
class KeyedTable:
    """A table about users or items, with how to read it. `item_table` and `user_table` make one."""

    source: Any
    id: str | int | None = None
    title: str | int | None = None
    text: TextOptions = field(default_factory=TextOptions)
    decimal: str | None = None

    def __post_init__(self) -> None:
        check_choice("decimal mark", self.decimal, (None, ".", ","))


def item_table(
    source: Any, *, id: str | int | None = None, title: str | int | None = None, separator: str | None = None,
    header: bool | None = None, encoding: str | None = None, sheet: str | int | None = None,
    decimal: str | None = None,
) -> KeyedTable:  # fmt: skip
    """A table for `titles=` or `item_features=`, where something about it has to be said.

    Args:
        source: a file or a frame.
        id, title: the name or position of the column of ids, and of the one of titles.
        separator, header, encoding, sheet, decimal: as for `read`.
    """
    return KeyedTable(source, id, title, TextOptions(separator, header, encoding, sheet), decimal)


def user_table(
    source: Any, *, id: str | int | None = None, separator: str | None = None, header: bool | None = None,
    encoding: str | None = None, sheet: str | int | None = None,
    decimal: str | None = None,
) -> KeyedTable:  # fmt: skip
    """A table for `user_features=`, where something about it has to be said.

    Args:
        source: a file or a frame.
        id: the name or position of the column of ids.
        separator, header, encoding, sheet, decimal: as for `read`.
    """
    return KeyedTable(source, id, None, TextOptions(separator, header, encoding, sheet), decimal)


@contextmanager
def advising(side: str) -> Iterator[None]:
    """Within the block, errors name the options of such a table instead of those of `read`."""
    try:
        yield
    except DataError as error:
        message = re.sub(r", or leave such rows out with (?:read\()?invalid='drop'\)?", "", str(error))
        raise DataError(
            re.sub(r" ((?:id|title|encoding|sheet|decimal)=(?:'.')?)", rf" {side}_table(\1)", message)
        ) from None


def open_keyed(source: Any, side: str, known: Ids, titled: bool = False) -> tuple[Source, dict[str, Column]]:
    """The table; and its ids and, if it is `titled`, its titles, without a row of units or of totals."""
    given = source if isinstance(source, KeyedTable) else KeyedTable(source)
    options = replace(given.text, of_titles=titled)
    opened = Opened(open_tables(given.source, {"title": given.title, side: given.id, "id": given.id}, options))
    table = Source(opened, {}, options)
    key = given.id if given.id is not None or not table.named else _key(table, side, known, titled)
    table.assign({"id": key} | ({"title": given.title} if titled else {}))
    table.require(*["id", "title"][: 1 + titled])
    columns = table.columns()
    if count := len(columns["id"]):
        ends = {0: _is_unit, count - 1: is_total}
        cells = {row: str(columns["id"].cells[row].as_py()).strip() for row in ends}
        table.leave_out(
            np.array([row for row in ends if ends[row](cells[row]) and known.find(cells[row]) < 0], int), columns
        )
    return table, columns


def _key(table: Source, side: str, known: Ids, titled: bool) -> str | None:
    """Of the columns whose names suit, the one with the most of the `known` ids."""
    names = [name for name in table.names if roles.has_role(name, side) or roles.has_role(name, "id")]
    names = [name for name in names if not roles.has_role(name, "title")] or names * (not titled)
    # In a table of new items, the numbers in stock could match more known ids than the ids do.
    names = [name for name in names if roles.plain_name(name) not in ("stock", "content")] or names
    if len(names) < 2:
        return next(iter(names), None)
    matches = {name: _matches(table, name, known) for name in names}
    best = [name for name in names if matches[name] == max(matches.values())]
    best = [best[at] for at in roles.best_named(best, range(len(best)), side)] or best
    if len(best) > 1:
        raise DataError(
            f"Columns {' and '.join(map(repr, best))} of {table.label} could each hold the ids. Choose one with id=."
        )
    return best[0]


def _matches(table: Source, name: str, known: Ids) -> int:
    table.assign({"id": name})
    try:
        return int(np.count_nonzero(known.find_all(Ids.encode(table.columns()["id"])[0]) >= 0))
    except DataError:
        return -1
