"""Taking a batch of new rows into a dataset, so that it holds just the events that it was given."""

from dataclasses import replace

import numpy as np

from penchant.data.batches import held_as_a_whole, held_by_time
from penchant.data.clock import Clock
from penchant.data.column import matches
from penchant.data.dataset import Dataset
from penchant.data.events import Events
from penchant.data.ids import SIDES, Ids
from penchant.data.interactions import Interactions
from penchant.errors import DataError
from penchant.linalg.csr import CSR
from penchant.linalg.merging import merged_csr
from penchant.runtime.jit import Flags


def check_batch(data: Dataset, rows: Interactions) -> None:
    scale, clock = data.scale, data.clock
    if scale.is_predictable and rows.values is None:
        raise DataError("The model holds ratings, and the new rows have none. Name their column with read(value=).")
    if rows.lacks_weights(scale):
        raise DataError("The model was trained on weighted events. Read the new rows with the same weights=.")
    if clock and clock.half_life and rows.times is None:
        raise DataError(
            "The model fades its rows with age, so new ones need times. Name their column with read(time=)."
        )
    if clock and not clock.dated and rows.times is not None and rows.times.dtype.kind == "M":
        raise DataError("The new rows have dates, but the model has plain numbers as times. Give them such times.")
    if rows.values is not None and (outside := scale.outside(rows.values)).any():
        row = outside.argmax()
        user, item = rows.users.listed(rows.user_index[[row]]) + rows.items.listed(rows.item_index[[row]])
        raise DataError(
            f"New row {row + 1:,} (user {user!r}, item {item!r}) has the value {rows.values[row]:g}, but the model has "
            f"ratings from {scale.low:g} to {scale.high:g}. Mend it, or fit again with a wider read(scale=)."
        )
    for side, ids in zip(SIDES, (rows.users, rows.items), strict=True):
        _check_spelling(side, data.ids(side), ids)


def _check_spelling(side: str, known: Ids, ids: Ids) -> None:
    """A model that was trained through pandas has lost the zeros in front of its ids, which a file still has."""
    if known.is_text or not ids.is_text:
        return
    names = ids.text.filter(matches(ids.text, "0[0-9]+")).to_pylist()
    twins = [name for name in names if known.find(name.lstrip("0") or "0") >= 0]
    if 2 * len(twins) > len(names):
        raise DataError(
            f"The new rows have the {side} {twins[0]!r}, and the model has it without the zeros in front. "
            "Spell the ids as the model does, or fit again on ids that keep their zeros."
        )


def unheld(data: Dataset, rows: Interactions, batch: int) -> tuple[Dataset, Flags]:
    """Which rows count; and the dataset, with the digest of the `batch` noted. See docs/updating.md for the rules."""
    if batch in data.batches:
        return data, np.zeros(len(rows), np.bool_)
    data = replace(data, batches=np.append(data.batches, batch))
    users, items = data.users.find_all(rows.users)[rows.user_index], data.items.find_all(rows.items)[rows.item_index]
    if data.clock and rows.times is not None:
        return data, ~held_by_time(data.events, users, items, rows)
    held = held_as_a_whole(data.events, users, items, rows, adds=data.scale.kind == "counts")
    return data if rows.times is None else _first_timed(data, rows, held), ~held


def _first_timed(data: Dataset, rows: Interactions, held: Flags) -> Dataset:
    """Events without times happened at some time up to the first rows that have them."""
    times, events = rows.seconds(), data.events
    until = float(times[held].max() if held.any() else np.nextafter(times.min(), -np.inf))
    events = replace(events, times=np.full(events.size, until), merged=np.ones(events.size, np.bool_))
    return replace(data, clock=Clock(until, until, rows.is_dated)).with_events(events)


def with_rows(data: Dataset, rows: Interactions) -> tuple[Dataset, CSR]:
    """With these rows, which are numbered as it is; and the pairs that they have added or changed."""
    new, scale, former = rows.events(), data.scale, data.histories.whole()
    if data.clock and new.times is None:
        new = _happening_now(new, data.events, data.clock)
    after = data.with_events(data.events.extended(new))
    added = new.pair_matrix(scale, None)
    pairs = added.row_indices(), added.indices
    places = former.find(*pairs)
    if after.clock and after.clock.half_life:
        histories = after.histories
        added = added.with_values(histories.data[histories.find(*pairs)])
    else:
        added = _with_earlier_events(added, places >= 0, after)
        added = added.where((places < 0) | (added.data != former.data[places]))
        histories = merged_csr(former, added, add=False)
    seen = None
    if data.seen_pairs or new.seen is not None:
        seen = merged_csr(data.seen.whole(), new.seen_pairs() or new.pair_matrix(scale, None), add=False)
        seen = seen.with_values(np.ones(seen.size, np.float32))
    scale = scale.covering(histories.data if scale.kind == "counts" else new.filled("values"))
    if scale.least_like != data.scale.least_like:  # One stray rating must not turn everyone's likes into dislikes.
        scale = replace(scale, liked=data.scale.least_like)
    return replace(after, histories=histories, seen_pairs=seen, scale=scale, n_rows=data.n_rows + len(rows)), added


def _happening_now(new: Events, events: Events, clock: Clock) -> Events:
    """Rows without times happen now, and after any stray of their own pair that lies beyond it."""
    users, strays = new.users(), np.flatnonzero(events.filled("times") > clock.now)
    pairs = CSR.merge(users, new.items, new.filled("values"), (new.n_users, new.n_items), add=False)
    places = pairs.find((events.indptr.searchsorted(strays, "right") - 1).astype(np.int32), events.items[strays])
    latest = np.full(pairs.size + 1, clock.now)
    np.maximum.at(latest, places, events.filled("times")[strays])
    return new.at(latest[pairs.find(users, new.items)])


def _with_earlier_events(added: CSR, is_repeat: Flags, data: Dataset) -> CSR:
    """The values of these pairs, from all their events."""
    if not is_repeat.any():
        return added
    users, which = np.unique(added.row_indices()[is_repeat], return_inverse=True)
    whole, values = data.events.take(users).pair_matrix(data.scale, None), added.data.copy()
    values[is_repeat] = whole.data[whole.find(which.astype(np.int32), added.indices[is_repeat])]
    return added.with_values(values)
