"""A dataset as it would be had some rows never been there, or had they named other items."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from penchant.data.dataset import Dataset
from penchant.data.dismissals import Dismissals
from penchant.data.id_map import IdMap
from penchant.data.ids import SIDES, Ids, Side
from penchant.errors import DataError
from penchant.linalg.csr import CSR
from penchant.linalg.indexing import looked_up, marked
from penchant.linalg.merging import without_entries
from penchant.runtime.jit import Flags, Ints, Longs

type Encoded = tuple[Ids, Ints]
"""Distinct ids, and each row's index among them."""
type Locate = Callable[[CSR], Longs]
"""The rising positions of the entries that are to go, in any matrix with a row for each user."""
type Maps = dict[Side, IdMap]


def at_pairs(data: Dataset, users: Encoded, items: Encoded) -> Locate:
    return partial(_entries_of, _known_pairs(data.users, data.items, users, items))


def at_items(leaves: Flags) -> Locate:
    return lambda rows: np.flatnonzero(looked_up(leaves, rows.indices))


def _known_pairs(known_users: Ids, known_items: Ids, users: Encoded, items: Encoded) -> CSR:
    rows, columns = known_users.find_all(users[0])[users[1]], known_items.find_all(items[0])[items[1]]
    known, shape = (rows >= 0) & (columns >= 0), (len(known_users), len(known_items))
    return CSR.merge(rows[known], columns[known], np.ones(known.sum(), np.float32), shape, add=False)


def _entries_of(pairs: CSR, rows: CSR) -> Longs:
    users = np.flatnonzero(pairs.lengths()).astype(np.int32)
    entries = rows.entries(users)
    return entries[pairs.holds(np.repeat(users, rows.lengths()[users]), rows.indices[entries])]


def erased(data: Dataset, locate: Locate) -> Dataset:
    """Without those events, and all else that it holds of their pairs. The ids stay."""

    def rest(pairs: CSR) -> CSR:
        return without_entries(whole := pairs.whole(), locate(whole))

    events = data.events.without(locate(data.events.pattern))
    if not events.size:
        raise DataError("That would leave the model no rows at all. Delete its file instead.")
    return replace(
        data, histories=rest(data.histories), seen_pairs=data.seen_pairs and rest(data.seen_pairs),
        views=data.views and rest(data.views), n_rows=data.n_rows - data.events.size + events.size,
    ).with_events(events)  # fmt: skip


def pruned(before: Dataset, after: Dataset, leaves: Flags | bool = False) -> tuple[Dataset, Maps]:
    """`after` without the users and items of which nothing is known any more, and the items that `leaves` marks."""
    users, items = (_is_held(before, side) & ~_is_held(after, side) for side in SIDES)
    return after.reindexed(_staying(after.users, users), _staying(after.items, items | leaves))


def _is_held(data: Dataset, side: Side) -> Flags:
    held = np.zeros(len(data.ids(side)), np.bool_)
    dismissed = data.dismissals.pairs if data.dismissals and side == "user" else None
    for pairs in filter(None, (data.histories, data.views, dismissed)):
        held |= (pairs.lengths() if side == "user" else pairs.whole().column_counts()) > 0
    for attribute in data.attributes[side].values():
        held |= attribute.codes >= 0
    return held


def _staying(ids: Ids, leaves: Flags) -> Ids:
    return ids.subset(~leaves) if leaves.any() else ids


def with_dismissals(data: Dataset, users: Encoded, items: Encoded) -> tuple[Dataset, Maps]:
    """A user that it does not know is added, without events."""
    data, maps = data.reindexed(data.users.union(users[0])[0], data.items)
    ids = _with_dismissed(data).union(items[0])[0]
    pairs = _known_pairs(data.users, ids, users, items)
    pairs = pairs.union(data.dismissals.among(ids)) if data.dismissals else pairs
    return replace(data, dismissals=Dismissals(ids, pairs).with_pairs(pairs)), maps


def without_dismissals(data: Dataset, users: Encoded, items: Encoded) -> Dataset:
    if not (own := data.dismissals):
        return data
    places = _entries_of(_known_pairs(data.users, own.items, users, items), own.pairs)
    return replace(data, dismissals=own.with_pairs(without_entries(own.pairs, places)))


def _with_dismissed(data: Dataset) -> Ids:
    return data.items.union(data.dismissals.items)[0] if data.dismissals else data.items


def merged(data: Dataset, olds: Encoded, news: Encoded) -> tuple[Dataset, Maps]:
    """With each old item's events as those of its new one.

    In the map of items, a new one descends from whichever of its sources had the most users.
    """
    ids = _with_dismissed(data).union(olds[0])[0].union(news[0])[0]
    into = _destinations(ids, *(ids.find_all(distinct)[codes] for distinct, codes in (olds, news)))
    dismissals = data.dismissals
    if dismissals:
        pairs = dismissals.among(ids)
        dismissals = Dismissals.of(data.n_users, pairs.row_indices(), ids, into[pairs.indices])
    own = ids.find_all(data.items, exact=True)
    if (into[own] == own).all():
        return replace(data, dismissals=dismissals).reindexed(data.users, data.items)
    # Ids that were only named must not turn the model's numbers into text.
    items = data.items.union(ids.subset(marked(into[own], len(ids))))[0]
    items = items.subset(marked(items.find_all(ids)[into[own]], len(items)))
    places = items.find_all(ids)[into[own]]
    by_audience = np.argsort(data.evidence.whole().column_counts(), kind="stable").astype(np.int32)
    # An item's own title and attributes go first, and those of its largest source fill what it lacks.
    by_claim = by_audience[np.argsort((into[own] == own)[by_audience], kind="stable")]

    def last_of(sources: Ints) -> Ints:
        chosen = np.full(len(items), -1, np.int32)
        np.maximum.at(chosen, places[sources], np.arange(len(sources), dtype=np.int32))
        return np.append(sources, np.int32(-1))[chosen]

    def inherited(cells: np.ndarray, blank: object) -> np.ndarray:
        return np.append(cells, np.array([blank], cells.dtype))[last_of(by_claim[cells[by_claim] != blank])]

    attributes = {
        name: replace(one, codes=inherited(one.codes, -1)).compacted() for name, one in data.attributes["item"].items()
    }
    events = replace(data.events, n_items=len(items), items=looked_up(places, data.events.items))
    histories, views, heirs = events.pair_matrix(data.scale, data.clock), data.views, last_of(by_audience)
    if views:
        views = CSR.merge(views.row_indices(), places[views.indices], views.data, histories.shape, add=True)
    after = replace(
        data, items=items, histories=histories, seen_pairs=events.seen_pairs(), views=views, dismissals=dismissals,
        scale=data.scale.covering(histories.data) if data.scale.kind == "counts" else data.scale,
        titles=data.titles and Ids(inherited(data.titles.values, "")),
        attributes={**data.attributes, "item": attributes},
    ).with_events(events)  # fmt: skip
    is_heir = heirs[places] == np.arange(data.n_items)
    by_item = IdMap(heirs, np.where(is_heir, places, np.int32(-1)))
    return after, {"user": IdMap.between(data.users, data.users), "item": by_item}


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
