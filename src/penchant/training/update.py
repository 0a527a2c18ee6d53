"""`update` and `forget`: from one snapshot to the next, without touching the first."""

from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from penchant.data.batches import digest
from penchant.data.corrections import set_waiting, with_aliases
from penchant.data.dataset import Dataset
from penchant.data.id_map import IdMap
from penchant.data.ids import Ids, Side
from penchant.data.interactions import Interactions
from penchant.data.statistics import Biases
from penchant.errors import DataError
from penchant.io.id_lists import flagged
from penchant.io.later_rows import read_like
from penchant.linalg.csr import CSR
from penchant.scoring.fallback import Fallback
from penchant.store.metadata import UpdateReport, wall_time
from penchant.store.snapshot import Snapshot
from penchant.training.batch import check_batch, unheld, with_rows
from penchant.training.change import Change
from penchant.training.fit import fit
from penchant.training.gather import extended, read_tables, teaches, with_titles
from penchant.training.loop import Loop
from penchant.training.protocol import Trainable

_MOST_INCREMENTAL = 0.2  # With more new rows than this share, what they teach reaches everyone.
_GROWTH_TO_CHOOSE_AGAIN = 1.5


class NewRows(NamedTuple):
    """Rows that were checked and are known to be new, as an event store's are. None is taken for a retry."""

    rows: Interactions


def updated(
    before: Snapshot, source: Any, features: dict[Side, Any], titles: Any, loop: Loop, kinds: Any = None
) -> Snapshot:
    model, data = cast(Trainable, before.model), before.dataset
    sent = source.rows if isinstance(source, NewRows) else read_like(data, source)
    given = with_aliases(data, sent)
    counts = np.ones(len(given), np.bool_)
    if len(given) and not isinstance(source, NewRows):
        check_batch(data, given)
        data, counts = unheld(data, given, digest(sent))
    rows = given.take(counts)
    ids: dict[Side, Ids] = {"user": data.users.union(rows.users)[0], "item": data.items.union(rows.items)[0]}
    tables = read_tables(features, ids, must_match=False)
    data, maps = extended(model, data, ids, tables, kinds)
    data, added = with_titles(data, titles), CSR.empty(data.n_users, data.n_items)
    if len(rows):
        data, added = with_rows(data, rows.among(data.users, data.items))
        data = model.prepare(data)

    reads_events = any(part.tags.uses_order or part.tags.uses_attributes for part in model.parts())
    if teaches(model, before.dataset, data) or added.size or (len(rows) and reads_events):
        share = (before.metadata.unlearned_rows + len(rows)) / before.dataset.histories.size
        after, refitted = learned_from(Change(before, data, added, maps, share), loop)
    else:
        after, refitted = replace(before, dataset=data), False
    report = UpdateReport(
        at=wall_time(), rows=len(rows), skipped=len(given) - len(rows), dropped=given.origin.dropped,
        new_users=data.n_users - before.n_users, new_items=data.n_items - before.n_items, refitted=refitted,
        settings_chosen=after.metadata.chosen_on_rows != before.metadata.chosen_on_rows,
    )  # fmt: skip
    unlearned = 0 if refitted else before.metadata.unlearned_rows + len(rows)
    return replace(after, metadata=replace(after.metadata, unlearned_rows=unlearned, last_update=report))


def learned_from(change: Change, loop: Loop) -> tuple[Snapshot, bool]:
    """And whether that took a refit."""
    before, data = change.before, change.data
    model, metadata = cast(Trainable, before.model), before.metadata
    left_to_us = metadata.params != model.portable_params()
    if left_to_us and data.n_rows >= _GROWTH_TO_CHOOSE_AGAIN * metadata.chosen_on_rows:
        after = fit(type(model)(**metadata.params), data, loop)
        return replace(after, metadata=replace(metadata, curve=after.metadata.curve, chosen_on_rows=data.n_rows)), True
    if change.share > _MOST_INCREMENTAL or (arrays := model.catch_up(change)) is None:
        return _refitted(before, data, loop), True
    biases = None
    if change.is_slight and before.goal == "rating" and before.learned.along("user"):
        # Users' vectors that were only followed stand on the items' biases as they were.
        biases = _moved(before.biases, change.maps)
        biases = biases._replace(users=data.per_user(biases.centres.offsets))
    return Snapshot.of(model, data, loop.check_finite(arrays), metadata, Fallback.of(data, before.goal, biases)), False


def _refitted(before: Snapshot, data: Dataset, loop: Loop) -> Snapshot:
    return replace(fit(cast(Trainable, before.model), data, loop), metadata=replace(before.metadata, unlearned_rows=0))


def without_users(before: Snapshot, names: Any, loop: Loop) -> Snapshot:
    """As if these users were unknown, but for what they have taught it. Items that only they had go too."""
    data = before.dataset
    leaves = flagged(names, data.users, "user")
    if not leaves.any():
        return before
    touched = data.evidence.whole()
    theirs = touched.take(np.flatnonzero(leaves)).column_counts()
    if data.histories.lengths()[~leaves].sum() == 0:
        raise DataError("That would leave the model no rows at all. Delete its file instead.")
    orphaned = (theirs > 0) & (theirs == touched.column_counts())
    data, maps = set_waiting(data, orphaned).reindexed(
        data.users.subset(~leaves), data.items.subset(~orphaned) if orphaned.any() else data.items
    )
    return renumbered(before, data.with_events(data.events), maps, loop)


def renumbered(before: Snapshot, data: Dataset, maps: dict[Side, IdMap], loop: Loop) -> Snapshot:
    """For other ids, with nothing new to learn."""
    model = cast(Trainable, before.model)
    if data.histories is before.dataset.histories:
        return replace(before, dataset=data)
    data = model.prepare(data)
    fallback = Fallback.of(data, before.goal, before.fallback.biases and _moved(before.biases, maps))
    after = Snapshot.of(model, data, before.learned.moved(maps), before.metadata, fallback)
    relearns = before.learned.may_hide(before.n_users, before.n_items) or model.remembers(after)
    return _refitted(before, data, loop) if relearns else after


def _moved(biases: Biases, maps: dict[Side, IdMap]) -> Biases:
    """Some models have learned their weights on top of the baseline, which must then stay as it is."""
    return Biases(biases.mean, maps["user"].along(biases.users), maps["item"].along(biases.items))
