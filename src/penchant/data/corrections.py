"""A dataset as it would be had some rows never been there, or had they named other items."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from penchant.data.catalogue import Described
from penchant.data.dataset import Dataset
from penchant.data.dismissals import Dismissals
from penchant.data.events import Events
from penchant.data.id_map import IdMap
from penchant.data.ids import SIDES, Id, Ids, Side
from penchant.data.interactions import Interactions
from penchant.errors import DataError
from penchant.linalg.csr import CSR, binary_csr, inverse
from penchant.linalg.indexing import looked_up, marked
from penchant.linalg.merging import entries_in, without_entries
from penchant.runtime.jit import Doubles, Flags, Ints, Longs

type Encoded = tuple[Ids, Ints]
"""Distinct ids, and each row's index among them."""
type Locate = Callable[[CSR | Events], Longs]
"""The rising positions of what is to go, among the events or in any matrix of pairs."""
type Maps = dict[Side, IdMap]


def at_pairs(data: Dataset, users: Encoded, items: Encoded) -> Locate:
    return partial(_entries_of, _known_pairs(data.users, data.items, users, items))


def at_items(leaves: Flags) -> Locate:
    return lambda rows: entries_in(leaves, rows.pattern if isinstance(rows, Events) else rows)


def _known_pairs(known_users: Ids, known_items: Ids, users: Encoded, items: Encoded) -> CSR:
    rows, columns = known_users.find_all(users[0])[users[1]], known_items.find_all(items[0])[items[1]]
    return binary_csr(rows, columns, (len(known_users), len(known_items)))


def _entries_of(pairs: CSR, rows: CSR | Events) -> Longs:
    if isinstance(rows, CSR):
        places = rows.find(pairs.row_indices(), pairs.indices)
        return places[places >= 0]
    users = np.flatnonzero(pairs.lengths()).astype(np.int32)
    entries = rows.pattern.entries(users)
    return entries[pairs.holds(np.repeat(users, rows.lengths()[users]), rows.items[entries])]


def erased(data: Dataset, locate: Locate) -> Dataset:
    """Without those events, and all else that it holds of their pairs. The ids stay."""

    def rest(pairs: CSR) -> CSR:
        return without_entries(whole := pairs.whole(), locate(whole))

    events = data.events.without(locate(data.events))
    if not events.size:
        raise DataError("That would leave the model no rows at all. Delete its file instead.")
    return replace(
        data, histories=rest(data.histories), seen_pairs=data.seen_pairs and rest(data.seen_pairs),
        views=data.views and rest(data.views), n_rows=data.n_rows - data.events.size + events.size,
    ).with_events(events)  # fmt: skip


def pruned(before: Dataset, after: Dataset, leaves: Flags | bool, scores_new_items: bool) -> tuple[Dataset, Maps]:
    """`after` without the items that `leaves` marks, and the users and items that have lost their last row.

    Attributes or dismissals keep a user. Attributes keep an item, or send it to wait where it cannot be scored.
    """
    users, items = (_has_rows(before, side) & ~_has_rows(after, side) for side in SIDES)
    described = items & _is_described(after, "item") & ~np.asarray(leaves)
    after = after if scores_new_items else set_waiting(after, described)
    users, items = users & ~_is_described(after, "user"), items & ~(described & scores_new_items) | leaves
    return after.reindexed(_staying(after.users, users), _staying(after.items, items))


def set_waiting(data: Dataset, leaving: Flags) -> Dataset:
    """Before items go for want of rows: those that are in the catalogue stay in it, and wait for new ones."""
    if not (described := leaving & _is_described(data, "item")).any():
        return data
    joining = Described(data.items, data.attributes["item"]).subset(described)
    return replace(data, waiting=data.waiting.revised(joining) if data.waiting else joining)


def _has_rows(data: Dataset, side: Side) -> Flags:
    counts = data.user_counts if side == "user" else data.item_counts
    dismissed = data.dismissals.pairs if data.dismissals and side == "user" else None
    for pairs in filter(None, (data.views, dismissed)):
        counts = counts + (pairs.lengths() if side == "user" else pairs.column_counts())
    return counts > 0


def _is_described(data: Dataset, side: Side) -> Flags:
    nothing = np.zeros(len(data.ids(side)), np.bool_)
    return np.any([nothing, *(attribute.codes >= 0 for attribute in data.attributes[side].values())], axis=0)


def without_waiting(data: Dataset, ids: Ids, leaves: Flags) -> Dataset:
    """Without the attributes of the waiting items that are among those of `ids` that `leaves` marks."""
    if not data.waiting:
        return data
    stays = ~leaves[ids.find_all(data.waiting.ids)]
    return replace(data, waiting=data.waiting.subset(stays) if stays.any() else None)


def _staying(ids: Ids, leaves: Flags) -> Ids:
    return ids.subset(~leaves) if leaves.any() else ids


def with_dismissals(data: Dataset, users: Encoded, items: Encoded) -> tuple[Dataset, Maps]:
    """A user that it does not know is added, without events."""
    data, maps = data.reindexed(data.users.union(users[0])[0], data.items)
    ids = named_items(data).union(items[0])[0]
    pairs = _known_pairs(data.users, ids, users, items)
    pairs = pairs.union(data.dismissals.among(ids)) if data.dismissals else pairs
    return replace(data, dismissals=Dismissals(ids, pairs).with_pairs(pairs)), maps


def without_dismissals(data: Dataset, users: Encoded, items: Encoded) -> Dataset:
    if not (own := data.dismissals):
        return data
    places = _entries_of(_known_pairs(data.users, own.items, users, items), own.pairs)
    return replace(data, dismissals=own.with_pairs(without_entries(own.pairs, places)))


def named_items(data: Dataset) -> Ids:
    """Its own, those that wait for their first rows, and those that are only dismissed."""
    ids = data.items.union(data.dismissals.items)[0] if data.dismissals else data.items
    return ids.union(data.waiting.ids)[0] if data.waiting else ids


def merged(data: Dataset, olds: Encoded, news: Encoded) -> tuple[Dataset, Maps]:
    """With each old item's events as those of its new one.

    In the map of items, a new one descends from whichever of its sources had the most users.
    """
    ids = named_items(data).union(olds[0])[0].union(news[0])[0]
    into = _destinations(ids, *(ids.find_all(distinct)[codes] for distinct, codes in (olds, news)))
    own, audiences = ids.find_all(data.items, exact=True), data.evidence.whole().column_counts()
    # Ids that were only named must not turn the model's numbers into text.
    items = data.items.union(ids.subset(marked(into[own], len(ids))))[0]
    items = _staying(items, ~marked(items.find_all(ids)[into[own]], len(items)))
    places, everyone = items.find_all(ids)[into[own]], np.arange(data.n_items, dtype=np.int32)
    heirs = _inherited(everyone, -1, places, audiences, len(items))
    by_item = IdMap(heirs, np.where(heirs[places] == everyone, places, np.int32(-1)))
    # An item's own title and attributes go first, and those of its largest source fill what it lacks.
    claims = np.where(into == np.arange(len(ids)), np.inf, np.bincount(own, audiences, len(ids)))
    titles = data.titles and Ids(_inherited(data.titles.values, "", places, claims[own], len(items)))
    data = replace(data, aliases=_aliases(data, ids, into, ids.find_all(news[0])))
    after = replace(data, items=items, titles=titles, **_merged_attributes(data, ids, into, claims, items))
    if data.dismissals:
        pairs = data.dismissals.among(ids)
        after = replace(after, dismissals=Dismissals.of(data.n_users, pairs.row_indices(), ids, into[pairs.indices]))
    maps: Maps = {"user": IdMap.between(data.users, data.users), "item": by_item}
    return after if by_item.is_identity else _with_events_at(after, places), maps


def _aliases(data: Dataset, ids: Ids, into: Ints, targets: Ints) -> tuple[tuple[Id, Id], ...]:
    """Earlier ones follow these merges, unless their old id is in use again."""
    moved = np.flatnonzero(into != np.arange(len(ids)))
    latest = list(zip(ids.listed(moved), ids.listed(into[moved]), strict=True))
    onward, taken = {str(old): new for old, new in latest}, set(map(str, ids.listed(np.union1d(moved, targets))))
    return (*((old, onward.get(str(new), new)) for old, new in data.aliases if str(old) not in taken), *latest)


def with_aliases(data: Dataset, rows: Interactions) -> Interactions:
    """With each item that was merged away under the id that it went into."""
    if not data.aliases or not len(rows):
        return rows
    olds, codes = Ids.of([old for old, _ in data.aliases], "items")
    places, entries = olds.find_all(rows.items), inverse(codes)
    if (places < 0).all():
        return rows
    names = Ids(data.items.restate(rows.items, data.items.find_all(rows.items))).listed(np.arange(rows.n_items))
    for at in np.flatnonzero(places >= 0):
        names[at] = data.aliases[entries[places[at]]][1]
    items, codes = Ids.of(names, "items")
    return replace(rows, items=items, item_index=looked_up(codes, rows.item_index))


def _with_events_at(data: Dataset, places: Ints) -> Dataset:
    """For a dataset that has its new items already. Each former one's events go to its place among them."""
    events, views = replace(data.events, n_items=data.n_items, items=looked_up(places, data.events.items)), data.views
    histories = events.pair_matrix(data.scale, data.clock)
    views = views and CSR.merge(views.row_indices(), places[views.indices], views.data, histories.shape, add=True)
    scale = data.scale.covering(histories.data) if data.scale.kind == "counts" else data.scale
    return replace(data, histories=histories, seen_pairs=events.seen_pairs(), views=views, scale=scale).with_events(
        events
    )


def _merged_attributes(data: Dataset, ids: Ids, into: Ints, claims: Doubles, items: Ids) -> dict[str, Any]:
    rows, columns = data.catalogue.find_all(ids), {}
    for name, cells in data.catalogue.columns.items():
        codes = np.append(cells.attribute.codes, np.int32(-1))[rows]
        columns[name] = replace(cells.attribute, codes=_inherited(codes, -1, into, claims, len(ids)))
    own = {name: one.take(ids.find_all(items)).compacted() for name, one in columns.items()}
    waits = marked(into[rows >= 0], len(ids)) & (items.find_all(ids) < 0)
    waiting = Described(ids, columns).subset(waits) if waits.any() else None
    return {"attributes": {**data.attributes, "item": own}, "waiting": waiting}


def _inherited(cells: NDArray[Any], blank: Any, places: Ints, claims: NDArray[Any], count: int) -> NDArray[Any]:
    """For each of `count` places, the cell with the strongest claim among those that go there and are not blank."""
    order = np.argsort(claims, kind="stable")
    order, chosen = order[cells[order] != blank], np.full(count, -1)
    np.maximum.at(chosen, places[order], np.arange(len(order)))
    return np.append(cells[order], np.array([blank], cells.dtype))[chosen]


def _destinations(ids: Ids, olds: Ints, news: Ints) -> Ints:
    """For each of `ids`, where it ends up: with a into b and b into c, a goes into c."""
    into = np.arange(len(ids), dtype=np.int32)
    into[olds] = news
    if len(torn := olds[into[olds] != news]):
        raise DataError(f"The item {ids.listed(torn[:1])[0]!r} is to be merged into two others. Choose one.")
    ends = into
    for _ in range(len(olds).bit_length()):
        ends = ends[ends]
    if len(circling := ends[into[ends] != ends]):
        raise DataError(f"The merges lead from the item {ids.listed(circling[:1])[0]!r} back to itself.")
    return ends
