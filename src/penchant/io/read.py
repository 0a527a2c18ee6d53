"""`read`: from whatever the user has to `Interactions`."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any, Literal

import numpy as np

from penchant.data import roles
from penchant.data.attributes import Attribute
from penchant.data.column import Column
from penchant.data.event_weights import event_options, half_life_in_ticks, read_events, times_quantity
from penchant.data.ids import Ids
from penchant.data.interactions import Interactions, Origin
from penchant.data.roles import Choice
from penchant.data.times import Times, are_days, looks_like_times, read_times, times_of_day
from penchant.data.values import LARGEST_VALUE, Kind, Scale, read_numbers
from penchant.errors import DataError, SettingError, check_choice
from penchant.io.attributes import context_names, read_context
from penchant.io.files import held
from penchant.io.sources import Source
from penchant.io.text_files import TextOptions

_MEND = "Mend it, or leave such rows out with invalid='drop'"


class NoRows(DataError):
    pass


def read(
    source: Any,
    *,
    user: Choice = None,
    item: Choice = None,
    value: Choice = None,
    time: Choice = None,
    event: Choice = None,
    context: Iterable[str] | str = (),
    weights: Mapping[Any, float] | None = None,
    seen: Iterable[Any] | None = None,
    half_life: float | str | timedelta | None = None,
    values: Kind | None = None,
    liked: float | None = None,
    scale: tuple[float, float] | None = None,
    invalid: Literal["error", "drop"] = "error",
    separator: str | None = None,
    header: bool | None = None,
    encoding: str | None = None,
    decimal: Literal[".", ","] | None = None,
    dayfirst: bool | None = None,
    sheet: str | int | None = None,
    totals: bool | None = None,
) -> Interactions:
    """Read ratings or clicks from a file, a pattern of files, a frame or a sparse matrix.

    Args:
        user, item, value, time: a column's name or position, where its name is not obvious.
            `value=False` and `time=False` leave such a column unused.
        event, weights: the column with each row's type, and what each type counts for.
        context: columns, such as "time" or "device", to keep for `FM`.
        seen: the types that keep an item out of the user's lists; by default all.
        half_life: the days, or a span such as "12h", after which a count is worth half.
        values: whether the values are "ratings" or "counts", where name and spread mislead.
        liked: the least value that ranking models and metrics take as a like.
        scale: the lowest and the highest rating, where the data does not reach both.
        invalid: "drop" leaves out, and counts, rows with an empty id, or a value or time that is missing or unreadable.
        separator, header, encoding, decimal, dayfirst: how a text file is written, where that
            cannot be seen from the file.
        sheet: a workbook's sheet, by name or position, where several could be the table.
        totals: whether a last row that reads like totals is one, and so is left out.
    """
    check_choice("way with invalid rows", invalid, ("error", "drop"))
    check_choice("decimal mark", decimal, (None, ".", ","))
    seen = seen if seen is None or isinstance(seen, str) or not isinstance(seen, Iterable) else list(seen)
    choices = {"user": user, "item": item, "value": value, "time": time}
    if weights is not None or seen is not None or (event is not None and event is not False):
        choices["event"] = event
    if isinstance(source, Interactions):
        if "event" in choices or any(choice is not None for choice in choices.values()):
            raise SettingError("These rows have been read already, so their columns cannot be chosen again.")
        source = replace(source, context=source.context | _time_context(source, context_names(context)))
        found = source.scale
        meaning = replace(
            found, kind=values or found.kind, liked=found.liked if liked is None else Scale.of(None, None, liked).liked
        )
        return _with_meaning(source, meaning, scale, half_life)

    table = Source(source, choices, TextOptions(separator, header, encoding, sheet))
    table.require(
        "user", "item", *(["event"] if "event" in choices else []), *(["value"] if values == "ratings" else [])
    )
    columns = table.columns(("user", "item") if invalid == "drop" else (), decimal)
    table.settle_totals(columns, totals)
    columns = _settled(table, columns, choices)
    parsers: dict[str, Callable[[Column], Any]] = {
        "user": Ids.encode,
        "item": Ids.encode,
        "value": partial(read_numbers, decimal=decimal, blank=1 if "event" in columns else np.nan),
        "time": partial(read_times, dayfirst=dayfirst),
        "event": partial(read_events, weights=weights, seen=seen),
    }
    used: dict[Any, str] = {role: column.name for role, column in columns.items()}
    # One at a time, and the ids' cells are let go at once, so that only one column is ever held twice.
    parsed = {role: parsers[role](columns.pop(role) if role in ("user", "item") else columns[role]) for role in used}
    clock = None
    if "time" in parsed:
        parsed["time"], clock = _with_time_of_day(table, used["time"], parsed["time"], invalid == "drop")
    circumstances = read_context(table, context_names(context), lambda: parsed["time"])
    unused = tuple(name for name in table.names if name not in (*used.values(), *circumstances, clock))
    options = event_options(weights, seen) | {"decimal": decimal, "dayfirst": dayfirst}
    options |= {"invalid": invalid if invalid == "drop" else None, "time": False if time is False else None}
    repeated: Any = {name: value for name, value in options.items() if value is not None}
    positions = {role: table.names.index(name) for role, name in used.items()}
    origin = Origin(used, repeated, positions, len(table.names), unused, table.dropped, clock)
    (users, user_index), (items, item_index) = parsed["user"], parsed["item"]
    numbers, barring = parsed.get("event", (parsed.get("value"), None))
    if "event" in parsed and "value" in parsed:
        numbers = times_quantity(numbers, parsed["value"])
    provisional = Scale.of(None, None, liked)
    data = Interactions(
        users,
        items,
        user_index,
        item_index,
        numbers,
        parsed.get("time"),
        provisional,
        origin,
        seen=barring,
        context=circumstances,
    )
    data = _without_invalid(data, columns, invalid == "drop")
    kind = values or (
        "ratings" if scale else "counts" if "event" in columns else roles.kind_named(used.get("value", ""))
    )
    return _with_meaning(
        data, replace(Scale.of(data.values, kind, liked), weighted="event" in columns), scale, half_life
    )


def _with_time_of_day(table: Source, date: str, times: Times, drop: bool) -> tuple[Times, str | None]:
    """Plain dates joined with a column of times of day, if there is one; and that column's name."""
    beside = table.names[table.names.index(date) + 1 :][:1]
    names = [name for name in table.names if roles.has_role(name, "clock")] if table.named else beside
    names = [name for name in names if name not in table.roles.values() or (name != date and not table.named)]
    for name in names if names and are_days(times) else ():
        column = table.column(name, "time of day")
        if (since_midnight := times_of_day(column)) is not None:
            if not drop and (unread := np.isnat(since_midnight)).any():
                raise column.error(int(unread.argmax()), f"is not a time of day. {_MEND}")
            return np.add(times, since_midnight, out=since_midnight.view(times.dtype)), name
    return times, None


def _time_context(data: Interactions, names: list[str]) -> dict[str, Attribute]:
    """Of rows that have been read, only the time can still become context."""
    missing = [name for name in names if name not in data.context]
    for name in missing:
        if name not in ("time", data.origin.columns.get("time")):
            raise SettingError(f"These rows were read without {name!r}. Pass context= to read, which keeps it.")
    return {name: Attribute.of_cells(data.required_times()) for name in missing}


def _settled(table: Source, columns: dict[str, Column], choices: Mapping[str, Choice]) -> dict[str, Column]:
    """Correct the roles that names and positions alone get wrong."""
    if not len(columns["user"]):
        raise NoRows(f"There are no rows in {table.label}.")
    if "value" in columns and choices["value"] is None:
        free = "time" not in columns or (not table.named and times_of_day(columns["time"].head()) is not None)
        if not table.named and choices["time"] is None and free and looks_like_times(columns["value"]):
            columns["time"] = columns.pop("value")
        elif "event" in columns and roles.kind_named(columns["value"].name) != "counts":
            del columns["value"]  # A quantity multiplies an event's weight; a price or a rating does not.
    return columns


def _with_meaning(
    data: Interactions, found: Scale, stated: tuple[float, float] | None, half_life: float | str | timedelta | None
) -> Interactions:
    if half_life is not None:
        data, found = (
            replace(data, half_life=half_life_in_ticks(half_life, data.required_times())),
            replace(found, weighted=True, faded=True),
        )
    if found.weighted and found.kind == "ratings":
        raise DataError(
            "Ratings cannot be weighted or faded. Keep those that are likes, and read them with value=False."
        )
    return replace(data, scale=found if stated is None else _stated(found, stated))


def _without_invalid(data: Interactions, columns: dict[str, Column], drop: bool) -> Interactions:
    checks = (("value", data.values, f"a number within ±{LARGEST_VALUE:g}"), ("time", data.times, "a time"))
    valid = np.ones(len(data), np.bool_)
    for role, cells, expected in checks:
        if role in columns and cells is not None and cells.dtype.kind in "fM":
            valid &= np.isfinite(cells)
            if not valid.any() or not (drop or valid.all()):
                way_out = (
                    _MEND
                    if valid.any()
                    else (f"No row has one: name another column with {role}=, or none with {role}=False")
                )
                raise columns[role].error(int(valid.argmin()), f"is not {expected}. {way_out}")
    if valid.all():
        return data
    return replace(data.take(valid), origin=replace(data.origin, dropped=data.origin.dropped + int((~valid).sum())))


def _stated(found: Scale, scale: tuple[float, float]) -> Scale:
    try:
        low, high = (float(np.float32(end)) for end in scale)
    except TypeError, ValueError:
        raise SettingError(f"scale must be the lowest and the highest rating, such as (1, 5), not {scale!r}.") from None
    if not -LARGEST_VALUE <= low <= found.low <= found.high <= high <= LARGEST_VALUE:
        raise DataError(f"The values run from {found.low:g} to {found.high:g}, outside the scale {scale}.")
    return replace(found, low=low, high=high, stated=True)


def read_pairs(source: Any) -> tuple[tuple[Ids, Any], tuple[Ids, Any]]:
    """The encoded users and items of a table, whatever else it holds."""
    return read_pairs_in_context(source, ())[:2]


def read_pairs_in_context(
    source: Any, context: Collection[str]
) -> tuple[tuple[Ids, Any], tuple[Ids, Any], dict[str, Attribute]]:
    """The same, and those of the `context` columns that it has."""
    if isinstance(source, Interactions):
        return (source.users, source.user_index), (source.items, source.item_index), context_of(source, context)
    if isinstance(source, list | tuple) and not source:
        source = {"user": [], "item": []}
    source = held(source)
    timed = any(roles.has_role(name, "time") for name in context)
    table = Source(source, {"user": None, "item": None, "time": None if timed else False}, TextOptions())
    if timed and not table.named and len(table.names) > 3:  # The third column is then the value.
        table = Source(source, {"user": 0, "item": 1, "time": 3}, TextOptions())
    table.require("user", "item")
    columns = table.columns()
    present = [name for name in context if table.has(name) and len(columns["user"])]

    def times() -> Times:
        return _with_time_of_day(table, columns["time"].name, read_times(columns["time"], None), False)[0]

    found = read_context(table, present, times)
    return Ids.encode(columns["user"]), Ids.encode(columns["item"]), found


def context_of(data: Interactions, names: Collection[str]) -> dict[str, Attribute]:
    """Those of a model's context columns that these rows have."""
    if lost := [name for name in names if roles.plain_name(name) in map(roles.plain_name, data.origin.unused)]:
        raise SettingError(f"These rows were read without {lost[0]!r}. Pass context= to read, which keeps it.")
    kept = {roles.plain_name(name): attribute for name, attribute in data.context.items()}
    found = {name: kept[roles.plain_name(name)] for name in names if roles.plain_name(name) in kept}
    timed = (name for name in names if name not in found and data.times is not None and roles.has_role(name, "time"))
    return found | {name: Attribute.of_cells(data.times) for name in timed}


def read_with_context(source: Any, context: Collection[str], **options: Any) -> Interactions:
    """`read`, keeping those of a model's context columns that the source has."""
    if context and not isinstance(source, Interactions):
        source = held(source)
        table = Source(
            source, {role: options.get(role) for role in ("user", "item", "value", "time")}, text_options(options)
        )
        options["context"] = list(filter(table.has, context))
    return read(source, **options)


def text_options(options: Mapping[str, Any]) -> TextOptions:
    """Those among the options of `read`."""
    return TextOptions(
        **{name: options[name] for name in ("separator", "header", "encoding", "sheet") if name in options}
    )
