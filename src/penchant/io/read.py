"""`read`: from whatever the user has to `Interactions`."""

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from numbers import Real
from typing import Any, Literal, cast

import numpy as np

from penchant.data import roles
from penchant.data.attributes import Attribute
from penchant.data.column import Column
from penchant.data.event_weights import half_life_in_ticks, read_events, times_quantity
from penchant.data.ids import SIDES, Ids
from penchant.data.interactions import Interactions, Origin
from penchant.data.roles import Choice
from penchant.data.times import Times, are_days, in_one_unit, read_times, times_of_day
from penchant.data.values import Kind, Scale, read_numbers
from penchant.errors import DataError, PenchantError, SettingError
from penchant.io.attributes import context_names, read_context
from penchant.io.files import held, open_tables
from penchant.io.guesses import settle_roles
from penchant.io.meanings import RowFilter, refuse_placeholder, scale_of
from penchant.io.options import Options, TableLayout, is_chosen
from penchant.io.reshaping import as_matrix_frame, reshaped
from penchant.io.sources import Opened, Source
from penchant.io.text_files import Ragged, TextOptions
from penchant.runtime.pool import run

_FEW_ROWS, _MANY_ROWS = 1 << 16, 1 << 21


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
    unrated: float | Literal[False] | None = None,
    missing_user: Any = None,
    missing_item: Any = None,
    invalid: Literal["error", "drop"] = "error",
    layout: TableLayout | None = None,
    separator: str | None = None,
    header: bool | None = None,
    encoding: str | None = None,
    decimal: Literal[".", ","] | None = None,
    dayfirst: bool | None = None,
    sheet: str | int | None = None,
    totals: bool | None = None,
) -> Interactions:
    """Read ratings or clicks from files, a frame, a sparse matrix or a database cursor.

    Args:
        source: a path, a pattern, a folder, a URI or a list of those; "-" or an open file; or a table in memory.
        user, item, value, time: a column's name or position, where its name is not obvious.
            `value=False` and `time=False` leave such a column unused.
        event, weights: the column with each row's type, and what each type counts for.
        context: columns, such as "time" or "device", to keep for `FM`.
        seen: the types that keep an item out of the user's lists; by default all.
        half_life: the days, or a span such as "12h", after which a count is worth half.
        values: whether the values are "ratings" or "counts", where name and spread mislead.
        liked: the least value that ranking models and metrics take as a like.
        scale: the lowest and the highest rating, where the data does not reach both.
        unrated: the value that stands for "not rated". Rows that have it are left out and counted.
        missing_user, missing_item: an id such as "NA", or a list of them, that stands for none. Rows that have it
            are left out and counted. False keeps every id.
        invalid: "drop" leaves out, and counts, rows with an empty id or type, too few or too many cells, a value or
            time that is missing or unreadable, or a rating off the scale.
        layout: "matrix" for a row for each user and a column for each item; "lists" for a list of items for each
            user; "table" for a row for each pair, where that is in doubt.
        separator, header, encoding, decimal, dayfirst: how a text file is written, where that
            cannot be seen from the file.
        sheet: a workbook's sheet, by name or position, where several could be the table.
        totals: whether a last row that reads like totals is one, and so is left out.
    """
    return read_rows(source, Options(**{name: option for name, option in locals().items() if name != "source"}))


def read_rows(source: Any, options: Options, *, if_present: bool = False, is_settled: bool = False) -> Interactions:
    """`read`. With `if_present`, context that the source lacks is no error.

    Where the meaning of the values `is_settled` by a model, their spread is not asked.
    """
    if isinstance(source, Interactions):
        return _read_again(source, options)
    ragged: dict[Any, Ragged] = {}
    note = (lambda lines: ragged.update({lines.block: lines})) if options.drops else None
    source = as_matrix_frame(source) if options.layout == "matrix" else source
    tables = open_tables(source, options.choices, replace(options.text, on_ragged=note))
    given, guessed_order = options, options.user is options.item is None and not options.is_reshaped
    if options.is_reshaped:
        tables, options = reshaped(tables, options)
    table, context = Source(Opened(tables), options.choices, options.text), context_names(options.context)
    settle_roles(table, options, context)
    columns, absent = _columns(table, options)
    rows = RowFilter(len(columns["user"]), options.drops)
    parsed = _parsed(columns, options)
    clock = None
    if "time" in parsed:
        parsed["time"], clock = _checked_times(table, columns["time"], parsed["time"], rows)
    context = list(filter(table.has, context)) if if_present else context
    circumstances = read_context(table, context, lambda: parsed["time"])
    unused = [name for name in table.names if name not in (*table.roles.values(), *circumstances, clock)]
    for side in SIDES:
        refuse_placeholder(side, parsed[side], table.roles[side], unused, options, is_settled)
    numbers, seen_flags, scale = _values(columns, parsed, options, rows, is_settled)

    lines = ragged[min(ragged)].place() if ragged else ""
    origin = Origin(
        cast(Any, table.roles), given.repeated(), cast(Any, table.positions), len(table.names), tuple(unused),
        table.dropped + rows.dropped + sum(one.count for one in ragged.values()), clock,
        first_dropped=lines or table.first_dropped or rows.first_dropped,
        absent=absent | ({"a rating": rows.unrated} if rows.unrated else {}),
        guessed_order=guessed_order and not table.named,
    )  # fmt: skip
    (users, user_index), (items, item_index) = parsed["user"], parsed["item"]
    data = Interactions(
        users, items, user_index, item_index, numbers, parsed.get("time"), scale, origin,
        seen=seen_flags, context=circumstances,
    )  # fmt: skip
    return _with_meaning(data if rows.keep is None else data.take(rows.keep), options)


def _columns(table: Source, options: Options) -> tuple[dict[str, Column], dict[str, int]]:
    """Each role's cells in the rows that have ids, and how many rows had a code for none."""
    needs_type = "event" in table.roles and not (isinstance(options.weights, Mapping) and "" in options.weights)
    columns = table.columns((*SIDES, *["event"] * needs_type) if options.drops else (), options.decimal)
    table.settle_totals(columns, options.totals)
    absent = {}
    for side, what in zip(SIDES, ("a user", "an item"), strict=True):
        if (codes := options.missing(side)) and len(rows := np.flatnonzero(columns[side].rows_with(codes))):
            table.leave_out(rows, columns)
            absent[what] = len(rows)
    if not len(columns["user"]):
        raise NoRows(f"There are no rows in {table.label}{' that have both ids' * bool(absent or table.dropped)}.")
    return columns, absent


def _parsed(columns: dict[str, Column], options: Options) -> dict[str, Any]:
    parsers: dict[str, Callable[[Column], Any]] = {
        "user": Ids.encode,
        "item": Ids.encode,
        "value": partial(read_numbers, decimal=options.decimal, blank=1 if "event" in columns else np.nan),
        "time": partial(read_times, dayfirst=options.dayfirst),
        "event": partial(read_events, weights=options.weights, seen=options.seen),
    }
    if _FEW_ROWS < len(columns["user"]) < _MANY_ROWS:
        with suppress(PenchantError):  # Which error is raised must not depend on the threads.
            return dict(zip(columns, run(lambda role: parsers[role](columns[role]), list(columns)), strict=True))
    # One at a time, and the ids' cells are let go at once, so that only one column is ever held twice.
    return {role: parsers[role](columns.pop(role) if role in SIDES else columns[role]) for role in list(columns)}


def _checked_times(
    table: Source, column: Column, times: Times, rows: RowFilter, needed: bool = True
) -> tuple[Times, str | None]:
    """In one unit, or joined with a column of times of day if there is one; and that column's name."""
    if needed:
        rows.reject_unread(times, column, "time")
    times, too_large = in_one_unit(times)
    if too_large is not None:
        rows.reject(too_large, column, "is far beyond the other times", "Name another column with time=")
    beside = table.names[table.positions["time"] + 1 :][:1]
    names = [name for name in table.names if roles.has_role(name, "clock")] if table.named else beside
    names = [name for name in names if name not in table.roles.values()]
    for name in names if names and are_days(times) else ():
        clocks = table.column(name, "time of day")
        if (since_midnight := times_of_day(clocks)) is not None:
            rows.reject(np.isnat(since_midnight), clocks, "is not a time of day", "Mend it")
            return np.add(times, since_midnight, out=since_midnight.view(times.dtype)), name
    return times, None


def _values(
    columns: dict[str, Column], parsed: dict[str, Any], options: Options, rows: RowFilter, is_settled: bool
) -> tuple[Any, Any, Scale]:
    """Each row's value, whether it keeps its item out of lists, and their scale."""
    values = parsed.get("value")
    if values is not None:
        if is_chosen(options.unrated):
            rows.unrated = rows.leave_out(values == np.float32(options.unrated))
            if rows.keep is not None and not rows.keep.any():
                raise NoRows(f"No row has a rating in column {columns['value'].name!r}. Read them with value=False.")
        rows.reject_unread(values, columns["value"], "value")
        if "event" not in parsed:
            return values, None, scale_of(values, columns["value"], options, rows, is_settled)
    weights, seen_flags = parsed.get("event", (None, None))
    weights = weights if values is None else times_quantity(weights, values)
    kind = options.values or ("ratings" if options.scale else "counts")
    scale = Scale.of(weights if weights is None else rows.kept(weights), kind, None)
    return weights, seen_flags, _stated(replace(scale, weighted="event" in parsed), options.scale)


def _read_again(data: Interactions, options: Options) -> Interactions:
    codes = options.unrated, options.missing_user, options.missing_item, options.layout
    if "event" in options.choices or any(choice is not None for choice in (*options.choices.values(), *codes)):
        raise SettingError("These rows have been read already, so their columns cannot be chosen again.")
    data = replace(data, context=data.context | _time_context(data, context_names(options.context)))
    scale = _stated(replace(data.scale, kind=options.values or data.scale.kind), options.scale)
    return _with_meaning(replace(data, scale=scale), options)


def _time_context(data: Interactions, names: list[str]) -> dict[str, Attribute]:
    """Of rows that have been read, only the time can still become context."""
    missing = [name for name in names if name not in data.context]
    for name in missing:
        if name not in ("time", data.origin.columns.get("time")):
            raise SettingError(f"These rows were read without {name!r}. Pass context= to read, which keeps it.")
    return {name: Attribute.of_cells(data.required_times()) for name in missing}


def _with_meaning(data: Interactions, options: Options) -> Interactions:
    scale = data.scale
    if options.liked is not None:
        scale = replace(scale, liked=Scale.of(None, None, options.liked).liked)
    if options.half_life is not None:
        data = replace(data, half_life=half_life_in_ticks(options.half_life, data.required_times()))
        scale = replace(scale, weighted=True, faded=True)
    if scale.weighted and scale.kind == "ratings":
        raise DataError(
            "Ratings cannot be weighted or faded. Keep those that are likes, and read them with value=False."
        )
    return replace(data, scale=scale)


def _stated(found: Scale, scale: tuple[float, float] | None) -> Scale:
    if scale is None:
        return found
    if not scale[0] <= found.low <= found.high <= scale[1]:
        raise DataError(f"The values run from {found.low:g} to {found.high:g}, outside the scale {scale}.")
    return replace(found, low=scale[0], high=scale[1], stated=True)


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
    return Ids.encode(columns["user"]), Ids.encode(columns["item"]), _present_context(table, columns, context)


def read_items_in_context(
    source: Any, context: Collection[str]
) -> tuple[tuple[Ids, Any] | None, tuple[Ids, Any], dict[str, Attribute]]:
    """The same, where the users may be left out: a table of items alone, or a list of their ids."""
    is_series = getattr(source, "ndim", None) == 1 and not getattr(source.dtype, "names", None)
    if is_series or (isinstance(source, list | tuple | range) and all(map(_is_id, source))):
        return None, Ids.of(source, "items"), {}
    if isinstance(source, Interactions):
        return read_pairs_in_context(source, context)
    source, timed = held(source), any(roles.has_role(name, "time") for name in context)
    table = Source(source, {"item": None, "user": None, "time": None if timed else False}, TextOptions())
    if "user" in table.roles and len(table.names) > 1:
        return read_pairs_in_context(source, context)
    table.require("item")
    columns = table.columns()
    return None, Ids.encode(columns["item"]), _present_context(table, columns, context)


def _is_id(name: object) -> bool:
    return isinstance(name, str | Real)


def _present_context(table: Source, columns: dict[str, Column], context: Collection[str]) -> dict[str, Attribute]:
    present = [name for name in context if table.has(name) and len(columns["item"])]

    def times() -> Times:
        column = columns["time"]
        return _checked_times(table, column, read_times(column, None), RowFilter(len(column), False), False)[0]

    return read_context(table, present, times)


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
    wanted: dict[str, Any] = {} if isinstance(source, Interactions) or not context else {"context": list(context)}
    return read_rows(source, Options(**options | wanted), if_present=bool(wanted))
