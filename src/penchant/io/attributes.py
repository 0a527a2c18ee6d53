"""Reading attributes: from tables about users or items, from columns of context, and from a caller's dict."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from penchant.data.attributes import JOINER, Attribute, Attributes
from penchant.data.ids import Ids, canonical
from penchant.data.roles import has_role, plain_name
from penchant.errors import DataError, SettingError, unknown_choice
from penchant.io.sources import Source, open_keyed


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


def matched(attributes: Attributes, columns: Collection[str], what: str) -> dict[str, Attribute]:
    """Under the names of a model's own `columns`, which match in any letter case."""
    ours = {plain_name(name): name for name in columns}
    if times := [name for name in columns if has_role(name, "time")]:
        ours.setdefault("time", times[0])
    for name in attributes:
        if name not in columns and plain_name(name) not in ours:
            raise unknown_choice(f"column in {what}", name, list(columns) or ["(the model was trained with none)"])
    return {name if name in columns else ours[plain_name(name)]: one for name, one in attributes.items()}
