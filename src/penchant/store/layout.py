"""Where each part of a snapshot stands in a file of the current format. See docs/model-file.md."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import msgspec
import numpy as np

from penchant.data.catalogue import Described
from penchant.data.clock import Clock
from penchant.data.dataset import Dataset, Deferred
from penchant.data.dismissals import Dismissals
from penchant.data.events import COLUMNS, Events
from penchant.data.ids import SIDES, Ids, Side
from penchant.data.interactions import Reading
from penchant.data.statistics import Biases
from penchant.data.values import Scale
from penchant.linalg.csr import CSR
from penchant.scoring.fallback import Fallback
from penchant.store.arrays import FileArrays, Packed, pack_attribute, pack_csr, pack_ids, pack_text
from penchant.store.learned import Learned, Sparse, nested
from penchant.store.metadata import Metadata
from penchant.store.shards import ShardedCSR
from penchant.store.snapshot import Resolved, Snapshot

_Count = Annotated[int, msgspec.Meta(ge=1)]


@dataclass(frozen=True)
class Description:
    model: str
    resolved: dict[str, Any]
    metadata: Metadata
    users: _Count
    items: _Count
    rows: int
    scale: Scale
    clock: Clock | None
    reading: Reading
    protocol: str | None
    attributes: dict[Side, list[str]]
    context: tuple[str, ...]
    dismissed_items: Annotated[int, msgspec.Meta(ge=0)] = 0
    waiting: Annotated[int, msgspec.Meta(ge=0)] = 0
    aliases: tuple[tuple[int | str, int | str], ...] = ()


def packed(name: str, snapshot: Snapshot) -> tuple[Description, Packed]:
    data, fallback = snapshot.dataset, snapshot.fallback
    arrays = nested("users", pack_ids(data.users)) | nested("items", pack_ids(data.items)) | {"batches": data.batches}
    arrays |= nested("titles", pack_text(data.titles.text)) if data.titles else {}
    for place, pairs in (("histories", data.histories), ("views", data.views), ("seen", data.seen_pairs)):
        arrays |= nested(place, pack_csr(pairs)) if pairs else {}
    if dismissals := data.dismissals:
        arrays |= nested("dismissed", pack_csr(dismissals.pairs) | nested("items", pack_ids(dismissals.items)))
    if not isinstance(data.histories, ShardedCSR):
        arrays |= nested("events", pack_events(data.events))
    for side in SIDES:
        for at, attribute in enumerate(data.attributes[side].values()):
            arrays |= nested(f"attributes/{side}/{at}", pack_attribute(attribute))
        arrays[f"fallback/{side}_likes"] = fallback.likes[side]
        arrays |= {f"fallback/{side}_links": fallback.links[side]} if fallback.links else {}
    if waiting := data.waiting:
        arrays |= nested("waiting", pack_ids(waiting.ids))
        for at, column in enumerate(data.attributes["item"]):
            arrays |= nested(f"waiting/{at}", pack_attribute(waiting.columns[column]))
    if biases := fallback.biases:
        mean = np.array([biases.mean], np.float32)
        arrays |= nested("fallback", {"mean": mean, "user_biases": biases.users, "item_biases": biases.items})
    for own, value in nested("model", snapshot.learned).items():
        arrays |= nested(own, pack_csr(value)) if isinstance(value, CSR) else {own: value}
    columns = {side: list(data.attributes[side]) for side in SIDES}
    return Description(
        name, snapshot.model.portable_params(), snapshot.metadata, data.n_users, data.n_items, data.n_rows, data.scale,
        data.clock, data.reading, data.protocol, columns, data.context_columns,
        len(dismissals.items) if dismissals else 0, len(waiting.ids) if waiting else 0, data.aliases,
    ), arrays  # fmt: skip


def pack_events(events: Events) -> Packed:
    arrays = {
        name: cells.view(np.uint8) if cells.dtype == np.bool_ else cells for name, cells in events.columns().items()
    }
    for at, attribute in enumerate(events.context.values()):
        arrays |= nested(f"context/{at}", pack_attribute(attribute))
    return arrays | {"indptr": events.indptr}


def unpacked(description: Description, arrays: FileArrays, model: Resolved) -> Snapshot:
    counts: dict[Side, int] = {"user": description.users, "item": description.items}

    def by_side(name: str) -> dict[Side, Any]:
        return {side: arrays.array(f"fallback/{side}_{name}", count) for side, count in counts.items()}

    dataset = _dataset(description, arrays)
    if description.metadata.goal == "ranking":
        fallback = Fallback(by_side("likes"), by_side("links"))
    else:
        biases = Biases(float(arrays.array("fallback/mean", 1)[0]), *by_side("biases").values())
        fallback = Fallback(by_side("likes"), biases=biases)
    declared, values = model.arrays(), dict[str, Any]()
    for name, spec in declared.items():
        if spec.optional and f"model/{name}" not in arrays and f"model/{name}/indptr" not in arrays:
            continue
        if isinstance(spec, Sparse):
            height, width = (counts.get(axis, axis) for axis in spec.axes)  # type: ignore[call-overload]
            values[name] = arrays.csr(f"model/{name}", height, width)
        else:
            values[name] = arrays[f"model/{name}"]
            arrays.ensure(values[name].dtype == spec.dtype, f"model/{name}")
    learned = Learned.checked(values, declared, dataset.n_users, dataset.n_items, arrays.file)
    return Snapshot(dataset, learned, fallback, description.metadata, model)


def _dataset(description: Description, arrays: FileArrays) -> Dataset:
    shape, clock = (description.users, description.items), description.clock
    users, items = arrays.ids("users", shape[0]), arrays.ids("items", shape[1])
    histories = arrays.pairs("histories", *shape)
    arrays.ensure(histories.size, "histories")
    seen, views = (arrays.pairs(name, *shape) if f"{name}/indptr" in arrays else None for name in ("seen", "views"))
    make_events: Callable[[], Events] = partial(_events, arrays.only("events/"), description)
    if isinstance(histories, ShardedCSR):
        make_events = partial(events_of_shards, histories, seen, clock)
    attributes = {
        side: {
            name: arrays.attribute(f"attributes/{side}/{at}", count)
            for at, name in enumerate(description.attributes[side])
        }
        for side, count in zip(SIDES, shape, strict=True)
    }
    dismissals = None
    if width := description.dismissed_items:
        dismissals = Dismissals(arrays.ids("dismissed/items", width), arrays.pairs("dismissed", shape[0], width))
    waiting = None
    if count := description.waiting:
        columns = {name: arrays.attribute(f"waiting/{at}", count) for at, name in enumerate(attributes["item"])}
        waiting = Described(arrays.ids("waiting", count), columns)
    return Dataset(
        users=users, items=items, scale=description.scale, histories=histories, event_source=Deferred(make_events),
        n_rows=description.rows, clock=clock, seen_pairs=seen, views=views, attributes=attributes, waiting=waiting,
        titles=Ids(arrays.text("titles", shape[1])) if "titles/starts" in arrays else None,
        context_columns=description.context, batches=arrays.array("batches", None, dtype=np.int64),
        reading=description.reading, protocol=description.protocol, dismissals=dismissals, aliases=description.aliases,
    )  # fmt: skip


def _events(arrays: FileArrays, description: Description) -> Events:
    indptr = arrays.indptr("events/indptr", description.users)
    size = int(indptr[-1])
    columns: dict[str, Any] = {"items": arrays.indices("events/items", size, description.items)}
    for name, (dtype, _) in COLUMNS.items():
        if name not in columns and f"events/{name}" in arrays:
            cells = arrays.array(f"events/{name}", size, dtype=np.uint8 if dtype is np.bool_ else dtype)
            columns[name] = cells > 0 if dtype is np.bool_ else cells
    arrays.ensure(size and ("times" in columns) == (description.clock is not None), "events")
    context = {name: arrays.attribute(f"events/context/{at}", size) for at, name in enumerate(description.context)}
    return Events(indptr, description.items, **columns, context=context)


def events_of_shards(histories: CSR, seen: CSR | None, clock: Clock | None) -> Events:
    """Shards hold pairs only. Each stands for all its rows up to the latest time of the fit."""
    pairs = histories.whole()
    flags = None if seen is None else seen.whole().holds(pairs.row_indices(), pairs.indices)
    times = None if clock is None else np.full(pairs.size, clock.now)
    return Events(pairs.indptr, pairs.width, pairs.indices, pairs.data, times, flags, np.ones(pairs.size, np.bool_))
