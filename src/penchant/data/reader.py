"""`read`: from whatever the user has to `Interactions`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from penchant.compute.pool import run
from penchant.data import roles
from penchant.data.cells import Column
from penchant.data.ids import Ids
from penchant.data.interactions import Interactions, Origin
from penchant.data.roles import Choice
from penchant.data.sources import Source
from penchant.data.text_files import TextOptions
from penchant.data.times import looks_like_times, read_times
from penchant.data.values import LARGEST_VALUE, Kind, Scale, read_numbers
from penchant.errors import DataError, SettingError, check_choice


def read(
    source: Any,
    *,
    user: Choice = None,
    item: Choice = None,
    value: Choice = None,
    time: Choice = None,
    values: Kind | None = None,
    liked: float | None = None,
    scale: tuple[float, float] | None = None,
    invalid: Literal["error", "drop"] = "error",
    separator: str | None = None,
    header: bool | None = None,
    encoding: str | None = None,
    decimal: Literal[".", ","] | None = None,
    dayfirst: bool | None = None,
) -> Interactions:
    """Read ratings or clicks from a file, a pattern of files, a frame or a sparse matrix.

    Args:
        user, item, value, time: a column's name or position, where its name is not obvious.
            `value=False` and `time=False` leave such a column unused.
        values: whether the values are "ratings" or "counts", where name and spread mislead.
        liked: the least value that ranking models and metrics take as a like.
        scale: the lowest and the highest rating, where the data does not reach both.
        invalid: "drop" leaves out, and counts, rows whose value or time is missing or unreadable.
        separator, header, encoding, decimal, dayfirst: how a text file is written, where that
            cannot be seen from the file.
    """
    arguments = dict(locals())
    check_choice("way with invalid rows", invalid, ("error", "drop"))
    check_choice("decimal mark", decimal, (None, ".", ","))
    if isinstance(source, Interactions):
        if all(arguments[name] == default for name, default in (read.__kwdefaults__ or {}).items()):
            return source
        source = source.to_frame()
        values = values or (arguments["source"].scale.kind if value is not False else None)

    choices = {"user": user, "item": item, "value": value, "time": time}
    table = Source(source, choices, TextOptions(separator, header, encoding))
    table.require("user", "item")
    columns = table.columns()
    if not len(columns["user"]):
        raise DataError(f"There are no rows in {table.label}.")
    three_by_position = not table.named and value is time is None and list(columns) == ["user", "item", "value"]
    if three_by_position and looks_like_times(columns["value"]):
        columns["time"] = columns.pop("value")
    if values == "ratings" and "value" not in columns:
        table.require("value")

    parsers: dict[str, Callable[[Column], Any]] = {
        "user": Ids.encode,
        "item": Ids.encode,
        "value": partial(read_numbers, decimal=decimal),
        "time": partial(read_times, dayfirst=dayfirst),
    }
    parsed = dict(zip(columns, run(lambda role: parsers[role](columns[role]), list(columns)), strict=True))
    used = {role: column.name for role, column in columns.items()}
    origin = Origin(used, tuple(name for name in table.names if name not in used.values()))
    (users, user_index), (items, item_index) = parsed["user"], parsed["item"]
    data = Interactions(
        users,
        items,
        user_index,
        item_index,
        parsed.get("value"),
        parsed.get("time"),
        Scale.of(None, None, liked),
        origin,
    )
    data = _without_invalid(data, columns, invalid == "drop")
    found = Scale.of(data.values, values or ("ratings" if scale else roles.kind_named(used.get("value", ""))), liked)
    return replace(data, scale=found if scale is None else _stated(found, scale))


def _without_invalid(data: Interactions, columns: dict[str, Column], drop: bool) -> Interactions:
    checks = (("value", data.values, f"a number within ±{LARGEST_VALUE:g}"), ("time", data.times, "a time"))
    valid = np.ones(len(data), np.bool_)
    for role, cells, expected in checks:
        if cells is not None and cells.dtype.kind in "fM":
            valid &= np.isfinite(cells)
            if not valid.any() or not (drop or valid.all()):
                way_out = (
                    "Mend it, or leave such rows out with invalid='drop'"
                    if valid.any()
                    else (f"No row has one: name another column with {role}=, or none with {role}=False")
                )
                raise columns[role].error(int(valid.argmin()), f"is not {expected}. {way_out}")
    if valid.all():
        return data
    return replace(data.take(valid), origin=replace(data.origin, dropped=int((~valid).sum())))


def _stated(found: Scale, scale: tuple[float, float]) -> Scale:
    try:
        low, high = (float(np.float32(end)) for end in scale)
    except (TypeError, ValueError):
        raise SettingError(f"scale must be the lowest and the highest rating, such as (1, 5), not {scale!r}.") from None
    if not -LARGEST_VALUE <= low <= found.low <= found.high <= high <= LARGEST_VALUE:
        raise DataError(f"The values run from {found.low:g} to {found.high:g}, outside the scale {scale}.")
    return replace(found, low=low, high=high, stated=True)


def read_pairs(source: Any) -> tuple[tuple[Ids, Any], tuple[Ids, Any]]:
    """The encoded users and items of a table, whatever else it holds."""
    if isinstance(source, Interactions):
        return (source.users, source.user_index), (source.items, source.item_index)
    if isinstance(source, list | tuple) and not source:
        source = {"user": [], "item": []}
    table = Source(source, {"user": None, "item": None}, TextOptions())
    table.require("user", "item")
    columns = table.columns()
    return Ids.encode(columns["user"]), Ids.encode(columns["item"])
