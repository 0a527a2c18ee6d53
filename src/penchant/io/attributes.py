"""Reading attributes: from tables about users or items, from columns of context, and from a caller's dict."""

import re
import unicodedata
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from penchant.data.attributes import JOINER, Attribute
from penchant.data.ids import Ids, canonical
from penchant.data.roles import has_role, plain_name
from penchant.errors import DataError, SettingError, unknown_choice
from penchant.io.attribute_cells import tidied
from penchant.io.keyed import KeyedTable, advising, open_keyed
from penchant.io.sources import Source

_NO_NAME = re.compile(r"\s*|Unnamed: \d+")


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
    """The ids of a table of attributes, and its other columns in the order of their names."""
    with advising(side):
        return _features(source, side, known, must_match)


def _features(source: Any, side: str, known: Ids, must_match: bool) -> tuple[Ids, dict[str, Attribute]]:
    table, columns = open_keyed(source, side, known)
    key = columns["id"]
    ids, rows = Ids.encode(key)
    if len(ids) < len(rows):
        repeats = np.ones(len(rows), np.bool_)
        repeats[np.unique(rows, return_index=True)[1]] = False
        raise key.error(int(repeats.argmax()), f"repeats an id. Give each {side} one row, with values such as 'a|b'")
    if must_match and (known.find_all(ids) < 0).all():
        raise DataError(
            f"No id in column {key.name!r} of {table.label} is among the data's {side}s, such as {known.values[0]}. "
            "If another column has them, name it with id=."
        )
    # A column without a name is a frame's index, or comes of a separator at the end of each line.
    names = [name for name in table.names if name != key.name and not _NO_NAME.fullmatch(name)]
    names = sorted(names, key=plain_name) if table.named else names
    order, decimal = np.argsort(rows), source.decimal if isinstance(source, KeyedTable) else None
    found = {
        unicodedata.normalize("NFC", name): tidied(table.column(name, "feature"), decimal).take(order) for name in names
    }
    while not table.named and found and (last := found[names[len(found) - 1]].distinct).null_count == len(last):
        found.popitem()
    if not found:
        raise DataError(f"{table.label} has no column of attributes beside its ids.")
    return ids, found


def one_row(values: Any, what: str) -> dict[str, Attribute]:
    """A caller's {column: value}, where a value may be a list."""
    if not isinstance(values, Mapping):
        raise SettingError(f"{what} is a dict from column to value, not {values!r:.60}.")
    return {str(name): Attribute.of_cells([as_cell(value)]) for name, value in values.items()}


def as_cell(value: Any) -> Any:
    several = isinstance(value, list | tuple | set | np.ndarray)
    return JOINER.join(str(canonical(one)) for one in value) if several else value


def matched[Value](attributes: Mapping[str, Value], columns: Collection[str], what: str) -> dict[str, Value]:
    """Under the names of a model's own `columns`, which match in any letter case."""
    ours = {plain_name(name): name for name in columns}
    if times := [name for name in columns if has_role(name, "time")]:
        ours.setdefault("time", times[0])
    for name in attributes:
        if name not in columns and plain_name(name) not in ours:
            raise unknown_choice(f"column in {what}", name, list(columns) or ["(the model was trained with none)"])
    return {name if name in columns else ours[plain_name(name)]: one for name, one in attributes.items()}
