"""`remove`, `remove_items`, `merge_items` and `dismiss`. A model learns from a correction as from an update."""

from dataclasses import replace
from typing import Any, cast

import numpy as np

from penchant.data import corrections
from penchant.data.corrections import Locate, Maps
from penchant.data.dataset import Dataset
from penchant.errors import DataError
from penchant.io.corrections import read_merges, read_pairs_like
from penchant.io.id_lists import flagged
from penchant.linalg.csr import CSR
from penchant.linalg.indexing import looked_up
from penchant.linalg.merging import only_entries
from penchant.runtime.jit import Flags
from penchant.store.snapshot import Snapshot
from penchant.training.change import Change
from penchant.training.loop import Loop
from penchant.training.protocol import Trainable
from penchant.training.update import learned_from, renumbered


def without_pairs(before: Snapshot, pairs: Any, loop: Loop) -> Snapshot:
    data = before.dataset
    users, items = read_pairs_like(data, pairs)
    rest = corrections.without_dismissals(data, users, items)
    return _erased(before, rest, corrections.at_pairs(data, users, items), False, loop)


def without_items(before: Snapshot, names: Any, loop: Loop) -> Snapshot:
    data, ids = before.dataset, corrections.named_items(before.dataset)
    named = flagged(names, ids, "item")
    leaves = named[ids.find_all(data.items, exact=True)]
    return _erased(before, corrections.without_waiting(data, ids, named), corrections.at_items(leaves), leaves, loop)


def _erased(before: Snapshot, data: Dataset, locate: Locate, leaves: Flags | bool, loop: Loop) -> Snapshot:
    evidence = data.evidence.whole()
    removed = only_entries(evidence, locate(evidence))
    data = corrections.erased(data, locate) if removed.size else data
    data, maps = corrections.pruned(before.dataset, data, leaves, cast(Trainable, before.model).tags.scores_new_items)
    return _corrected(before, data, maps, CSR.empty(data.n_users, data.n_items), removed, loop)


def with_merges(before: Snapshot, merges: Any, loop: Loop) -> Snapshot:
    data, maps = corrections.merged(before.dataset, *read_merges(merges))
    by_item, evidence, former = maps["item"], before.dataset.evidence.whole(), before.dataset.histories.whole()
    removed = evidence.where(looked_up(by_item.places < 0, evidence.indices))
    theirs = data.histories.whole().where(np.repeat(removed.lengths() > 0, data.histories.lengths()))
    places = former.find(theirs.row_indices(), by_item.sources[theirs.indices])
    added = theirs.where((places < 0) | (theirs.data != former.data[places]))
    return _corrected(before, data, maps, added, removed, loop)


def with_dismissals(before: Snapshot, pairs: Any, loop: Loop) -> Snapshot:
    data, maps = corrections.with_dismissals(before.dataset, *read_pairs_like(before.dataset, pairs))
    return renumbered(before, data, maps, loop)


def _corrected(before: Snapshot, data: Dataset, maps: Maps, added: CSR, removed: CSR, loop: Loop) -> Snapshot:
    if not removed.size:
        return renumbered(before, data, maps, loop)
    data = cast(Trainable, before.model).prepare(data)
    if before.goal == "ranking" and not data.tally.size:
        raise DataError("That would leave the model no likes at all. Delete its file instead.")
    unlearned = before.metadata.unlearned_rows + removed.size
    change = Change(before, data, added, maps, unlearned / before.dataset.histories.size, removed)
    after, refitted = learned_from(change, loop)
    return after if refitted else replace(after, metadata=replace(after.metadata, unlearned_rows=unlearned))
