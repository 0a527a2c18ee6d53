"""Bringing a file of format 1 to format 2. What format 1 held never changes, so its models are known here by name."""

import json
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa

from penchant.data.attributes import Attribute
from penchant.data.clock import Clock
from penchant.data.events import Events
from penchant.data.ids import SIDES
from penchant.data.times import ticks_per_day
from penchant.linalg.csr import CSR
from penchant.runtime.jit import Doubles
from penchant.store.arrays import FileArrays, Packed, pack_attribute
from penchant.store.layout import pack_events
from penchant.store.learned import nested

_NO_TIME = -1e14
_CSR_NAMES = {"starts": "indptr", "columns": "indices", "values": "data"}


def from_format_1(old: dict[str, Any], file: FileArrays) -> tuple[dict[str, Any], FileArrays]:
    """Raises KeyError, TypeError, ValueError or IndexError if the file is not as format 1 had it."""
    arrays = file.replaced({_renamed(name, file): file[name] for name in file})
    shape, reading = msgspec.convert((old["users"], old["items"]), tuple[int, int]), old["reading"]
    histories = arrays.csr("histories", *shape)
    new = {name: arrays[name] for name in arrays if not name.startswith(("ledger/", "features/"))}
    new["batches"] = np.empty(0, np.int64)

    times = _pair_times(arrays, histories)
    clock = None
    if times is not None:
        now = reading.get("latest", float(times.max()))
        times = np.where(times == _NO_TIME, now, times)
        dated = ticks_per_day(times) is not None
        clock = Clock.of(lambda work: [work(times)], len(times), dated, reading.get("half_life"))
        clock = replace(clock, now=now) if clock.half_life or "ledger/fitted_until" in arrays else clock
    columns: dict[str, list[str]] = {"user": [], "item": [], "context": []}
    if "histories/shard_edges" not in arrays:
        events = _merged_events(arrays, histories, times, clock)
        if old["model"] == "fm":
            events = _migrate_fm(arrays, old["resolved"], histories, events, new, columns)
        new |= nested("events", pack_events(events))
    resolved = old["resolved"]
    members = {f"{at}/": member["model"] for at, member in enumerate(resolved.get("models", ()))} or {"": old["model"]}
    for prefix, model in members.items():
        _reshape(model, f"model/{prefix}", new)

    metadata = {name: old[name] for name in ("goal", "params", "trained_at", "curve", "last_update", "choice")}
    metadata |= {"chosen_on_rows": old["rows"] - old["unlearned"], "unlearned_rows": old["unlearned"]}
    description = {name: old[name] for name in ("model", "resolved", "users", "items", "rows", "scale", "protocol")}
    description |= {"metadata": metadata, "clock": msgspec.to_builtins(clock), "reading": reading}
    return description | {"context": columns.pop("context"), "attributes": columns}, file.replaced(new)


def _renamed(name: str, file: FileArrays) -> str:
    parent, _, last = name.rpartition("/")
    return name if f"{parent}/utf8" in file or last not in _CSR_NAMES else f"{parent}/{_CSR_NAMES[last]}"


def _pair_times(arrays: FileArrays, histories: CSR) -> Doubles | None:
    """Each pair's last time, from the fit or from an update. With shards, one time stands for all."""
    if "ledger/fitted_until" in arrays:
        until = arrays.array("ledger/fitted_until", 1, dtype=np.float64)
        times = until if "histories/shard_edges" in arrays else np.repeat(until, histories.size)
    elif "ledger/pair_times" in arrays:
        times = arrays.array("ledger/pair_times", histories.size, dtype=np.float64).copy()
    else:
        return None
    if "ledger/added/indptr" in arrays:
        added = arrays.csr("ledger/added", *histories.shape)
        places = histories.find(added.row_indices(), added.indices)
        np.maximum.at(times, places, arrays.array("ledger/added/times", added.size, dtype=np.float64))
    return times


def _merged_events(arrays: FileArrays, histories: CSR, times: Doubles | None, clock: Clock | None) -> Events:
    events = replace(Events.of_pairs(histories, None), merged=np.ones(histories.size, np.bool_))
    if "seen/indptr" in arrays:
        seen = arrays.csr("seen", *histories.shape).holds(histories.row_indices(), histories.indices)
        events = replace(events, seen=seen)
    return (
        replace(events, values=histories.data / clock.weights(times)).at(times)
        if times is not None and clock
        else events
    )


def _reshape(model: str, prefix: str, arrays: Packed) -> None:
    """So that each of a model's arrays has users or items on an axis of its own."""
    if model == "asymmetricsvd":
        arrays[f"{prefix}history_factors"] = np.stack(np.split(arrays[f"{prefix}history_factors"], 2))
    elif model == "integrated":
        pattern = {name: arrays[f"{prefix}neighbors/{name}"] for name in ("indptr", "indices")}
        arrays |= nested(f"{prefix}neighbor_offsets", pattern | {"data": arrays.pop(f"{prefix}neighbor_offsets")})


def _migrate_fm(
    arrays: FileArrays,
    settings: dict[str, Any],
    histories: CSR,
    events: Events,
    new: Packed,
    columns: dict[str, list[str]],
) -> Events:
    """FM kept its attributes encoded and, where it needed them, its rows in order. Adds to `new` and `columns`."""
    ordered = arrays.csr("features/events", *histories.shape)
    decoded, widths = {}, {}
    for kind, count in (*zip(SIDES, histories.shape, strict=True), ("context", ordered.size)):
        encoder = arrays.array(f"features/{kind}/encoder", None, dtype=np.uint8)
        fields = json.loads(encoder.tobytes())
        widths[kind] = sum(1 + len(field["levels"]) for field in fields)
        decoded[kind] = _decoded(fields, arrays.csr(f"features/{kind}", count, widths[kind]))
        columns[kind] = list(decoded[kind])
        new |= {} if kind == "item" else {f"model/{kind}_encoder": encoder}
    for side in SIDES:
        for at, attribute in enumerate(decoded[side].values()):
            new |= nested(f"attributes/{side}/{at}", pack_attribute(attribute))
    heights = {"attribute": widths["user"], "other_item": histories.width * bool(settings["other_items"])}
    heights |= {"last_item": histories.width * bool(settings["last_item"]), "context": widths["context"]}
    tables = np.split(new.pop("model/shared_features"), np.cumsum(list(heights.values()))[:-1])
    new |= {f"model/{name}_features": table for name, table in zip(heights, tables, strict=True)}
    if not ordered.size:
        return events
    event_of_pair = np.argsort(histories.find(events.users(), events.items))
    places = event_of_pair[histories.find(ordered.row_indices(), ordered.indices)]
    times = None
    if events.times is not None:  # No row is later than its pair's last time, nor than the rows that follow it.
        times = (
            pd.Series(events.times[places][::-1]).groupby(ordered.row_indices()[::-1]).cummin().to_numpy()[::-1].copy()
        )
    seen, flags = None if events.seen is None else events.seen[places], np.ones(ordered.size, np.bool_)
    return Events(ordered.indptr, ordered.width, ordered.indices, ordered.data, times, seen, flags, decoded["context"])


def _decoded(fields: list[dict[str, Any]], rows: CSR) -> dict[str, Attribute]:
    """Cells that give these features again. A field's first feature stands for "not known"."""
    cells, days = dict[str, Attribute](), dict[str, Doubles]()
    matrix, first = rows.to_scipy(), 0
    for field in fields:
        name, kind, levels = field["column"], field["kind"], field["levels"]
        shares = matrix[:, first + 1 : first + 1 + len(levels)]
        unknown, first = matrix[:, [first]].toarray()[:, 0] > 0, first + 1 + len(levels)
        if kind == "category":
            names = pa.array(levels, pa.large_string()).take(shares.indices)
            cells[name] = Attribute.of_cells(
                pa.LargeListArray.from_arrays(shares.indptr, names, mask=pa.array(unknown))
            )
            continue
        numbers = shares.astype(np.float64) @ np.array(levels, np.float64)
        if kind == "day":
            days[name] = np.where(unknown, np.nan, 86400 * numbers)
        elif kind == "hour":
            cells[name] = Attribute.of_cells(_dates(days[name] + 3600 * numbers))
        elif kind != "weekday":
            numbers = np.where(unknown, np.nan, numbers)
            cells[name] = Attribute.of_cells(_dates(numbers) if kind == "date" else numbers)
    return cells


def _dates(seconds: Doubles) -> Any:
    return pa.array((seconds * 1e6).round(), from_pandas=True).cast(pa.int64()).cast(pa.timestamp("us"))
