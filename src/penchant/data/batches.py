"""Telling which rows of a batch a dataset has had already."""

import numpy as np
import pandas as pd
import pyarrow as pa

from penchant.data.column import text_buffers
from penchant.data.events import Events
from penchant.data.interactions import Interactions
from penchant.linalg.csr import NO_VALUES
from penchant.runtime.jit import Bytes, Doubles, Flags, Floats, Ints, Longs, OutLongs, kernel
from penchant.runtime.pool import run, spans
from penchant.runtime.random import scramble

_SPAN = 1 << 16
_ODD = 1_000_003
_ZERO = ord("0")
_NO_TIMES, _NO_FLAGS = np.empty(0), np.empty(0, np.bool_)


def digest(rows: Interactions) -> int:
    """A number for the batch, whatever the order of its rows. Those of its parts add up to it, by `digest_of_parts`."""
    user_keys, item_keys = _text_keys(rows.users.text), _text_keys(rows.items.text)
    context = [
        (_text_keys(one.filled().distinct.cast(pa.large_string())), one.filled().codes) for one in rows.context.values()
    ]

    def work(span: slice) -> int:
        values = None if rows.values is None else rows.values[span]
        seen = None if rows.seen is None else rows.seen[span]
        times = None if rows.times is None else rows.seconds(span)
        users = user_keys[rows.user_index[span]]
        for keys, codes in context:
            users = users * _ODD ^ keys[codes[span]]  # Equal cells in two columns must not cancel.
        return int(_keys(users, item_keys[rows.item_index[span]], values, times, seen).sum())

    return digest_of_parts(run(work, spans(len(rows), _SPAN)))


def digest_of_parts(digests: list[int]) -> int:
    return int(np.array(digests, np.int64).sum())


def held_by_time(events: Events, users: Ints, items: Ints, rows: Interactions) -> Flags:
    """Which `rows` are among `events`, equal ones matched one for one. `users` and `items` are in the events' terms."""
    times, active = rows.seconds(), np.unique(users[users >= 0])
    theirs, users = events.take(active), np.where(users < 0, -1, active.searchsorted(users)).astype(np.int32)
    theirs = theirs.where(theirs.filled("times") >= times.min())
    held = _matched(_event_keys(theirs, theirs.times), _keys(users, items, rows.values, times, rows.seen))
    if theirs.merged is not None:
        until = pd.Series(theirs.filled("times"), _pair_keys(theirs.users(), theirs.items))[theirs.merged]
        held |= times <= until.groupby(level=0).max().reindex(_pair_keys(users, items)).to_numpy()
    return held


def held_as_a_whole(events: Events, users: Ints, items: Ints, rows: Interactions, adds: bool) -> Flags:
    """The same without regard to times, if `rows` contain every one of `events`; and otherwise none."""
    none = np.zeros(len(rows), np.bool_)
    if len(rows) < events.size:
        return none
    single = events if events.merged is None else events.where(~events.merged)
    keys = _keys(users, items, rows.values, None, rows.seen)
    held = _matched(_event_keys(single, None), keys)
    if held.sum() < single.size:
        return none
    if single is events:
        return held
    rest, values = np.flatnonzero(~held), np.ones(len(rows), np.float32) if rows.values is None else rows.values
    used = _covered_by_merged(events.where(events.filled("merged")), _pair_keys(users, items)[rest], values[rest], adds)
    if used is None:
        return none
    held[rest] = used
    return held


def _covered_by_merged(merged: Events, pairs: Longs, values: Floats, adds: bool) -> Flags | None:
    """Each pair's first rows, up to the one with which they come to its merged events; None if any pair's never do."""
    by_pair = pd.Series(merged.filled("values").astype(np.float64), _pair_keys(merged.users(), merged.items))
    wanted = by_pair.groupby(level=0).agg("sum" if adds else "last")
    running = pd.Series(values.astype(np.float64))
    running = running.groupby(pairs).cumsum() if adds else running
    reached = np.flatnonzero(np.isclose(running, wanted.reindex(pairs), rtol=1e-5, atol=0))
    ends = pd.Series(reached, pairs[reached]).groupby(level=0).max()
    return np.arange(len(pairs)) <= ends.reindex(pairs).to_numpy() if len(ends) == len(wanted) else None


def _matched(held: Longs, keys: Longs) -> Flags:
    """Which of `keys` have an equal one in `held` to themselves. The earliest get them."""
    held, order = np.sort(held), np.argsort(keys, kind="stable")
    rising, matched = keys[order], np.empty(len(keys), np.bool_)
    copies_before = np.arange(len(keys)) - rising.searchsorted(rising)
    matched[order] = copies_before < held.searchsorted(rising, "right") - held.searchsorted(rising)
    return matched


def _pair_keys(users: Ints, items: Ints) -> Longs:
    return users.astype(np.int64) << 32 | items.view(np.uint32)


def _event_keys(events: Events, times: Doubles | None) -> Longs:
    return _keys(events.users(), events.items, events.values, times, events.seen)


def _keys(
    users: np.ndarray, items: np.ndarray, values: Floats | None, times: Doubles | None, seen: Flags | None
) -> Longs:
    """A 64-bit hash of each row."""
    keys = np.empty(len(users), np.int64)
    _hash_rows(
        users.astype(np.int64, copy=False), items.astype(np.int64, copy=False),
        NO_VALUES if values is None else values, _NO_TIMES if times is None else times,
        _NO_FLAGS if seen is None else seen, keys,
    )  # fmt: skip
    return keys


@kernel
def _hash_rows(users: Longs, items: Longs, values: Floats, times: Doubles, seen: Flags, keys: OutLongs) -> None:
    for row in range(len(keys)):
        # Adding zero makes −0 equal +0.
        value = np.float32((values[row] if len(values) else np.float32(1)) + np.float32(0)).view(np.int32)
        time = np.float64((times[row] if len(times) else 0.0) + 0.0).view(np.int64)
        key = np.int64(scramble(np.int64(scramble(users[row] + 1)) + items[row]))
        key = np.int64(scramble(key + 2 * np.int64(value) + np.int64(seen[row] if len(seen) else True)))
        keys[row] = scramble(key + time)


def _text_keys(text: pa.Array) -> Longs:
    keys = np.empty(len(text), np.int64)
    _hash_texts(*text_buffers(text.fill_null("")), keys)
    return keys


@kernel
def _hash_texts(starts: Longs, characters: Bytes, keys: OutLongs) -> None:
    """Zeros in front do not count, since ids lose them on the way through other programs."""
    for at in range(len(keys)):
        key = np.int64(0)
        for character in characters[starts[at] : starts[at + 1]]:
            if key or character != _ZERO:
                key = np.int64(scramble(key + character + 1))
        keys[at] = key
