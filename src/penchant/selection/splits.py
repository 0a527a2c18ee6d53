"""Holding rows out for testing."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from penchant.data.interactions import Interactions
from penchant.errors import DataError, SettingError, check_choice, check_count
from penchant.io.read import read
from penchant.linalg.csr import indptr_of
from penchant.linalg.segments import tails
from penchant.runtime.jit import Flags, Longs
from penchant.runtime.pool import run, spans
from penchant.runtime.random import new_stream, scrambled

USUALLY_GIVEN = 0.8
_SPAN = 1 << 16


def split(
    data: object,
    by: Literal["random", "time", "last", "users"] | None = None,
    test: float | None = None,
    seed: int = 0,
    given: float | None = None,
) -> tuple[Interactions, Interactions]:
    """Cut `data` into a training part and a test part.

    Args:
        data: anything that `penchant.read` takes.
        by: "time" holds out the latest rows, and is the default where the data has times.
            "random" holds out random pairs, each with all its repeats. "last" holds out each
            user's latest rows (by row order without times), and leaves every user one at least.
            Rows with equal times stay on one side. "users" holds out whole users, each of whom
            `evaluate` then judges from a part of their own rows.
        test: a share below 1, or a number of rows (for "last", of rows per user; for "users", of users).
            By default a fifth, or for "last" one row.
        seed: for the random choices.
        given: for "users", the share of each one's rows that a model is given as their history: the earliest, or
            without times any. By default 0.8.
    """
    data = read(data)
    check_choice("split", by, (None, "random", "time", "last", "users"))
    by = by or ("random" if data.times is None else "time")
    size = (1 if by == "last" else 0.2) if test is None else test
    is_share = isinstance(size, float | np.floating) and 0 < size < 1
    if not is_share and (isinstance(size, bool) or not isinstance(size, int | np.integer) or size < 1):
        raise SettingError(f"test must be a share between 0 and 1 or a whole number of rows, not {test!r}.")
    amount = f"{size * 100:g}%" if is_share else f"{size:,}"
    count = max(1, round(size * (data.n_users if by == "users" else len(data)))) if is_share else int(size)
    if given is not None and (by != "users" or not isinstance(given, float | np.floating) or not 0 < given < 1):
        raise SettingError(f"given is a share between 0 and 1, and goes with by='users'. It cannot be {given!r} here.")
    if by == "users":
        chosen = np.random.default_rng(check_count("seed", seed, 0)).permutation(data.n_users) < count
        held_out, given = chosen[data.user_index], given or USUALLY_GIVEN
        protocol = f"{amount} of the users, seed {seed}, each judged from {given:.0%} of their rows"
    elif by == "last":
        held_out, protocol = _last_of_each_user(data, size), f"the last {amount} of each user's rows"
    elif by == "time":
        held_out, protocol = (
            _highest(data.required_times().__getitem__, len(data), count),
            f"split by time, the latest {amount} of rows",
        )
    else:
        stream = new_stream(np.random.default_rng(check_count("seed", seed, 0)))
        held_out, protocol = (
            _highest(partial(_pair_keys, data, stream), len(data), count),
            f"random split, {amount} of rows, seed {seed}",
        )
    if held_out.all() or not held_out.any():
        raise DataError(
            f"Holding out {amount} of {len(data):,} rows by={by!r} leaves one side empty. Change test= or by=."
        )
    training, held = (replace(data.take(part), protocol=protocol) for part in (~held_out, held_out))
    return training, held if given is None else with_histories(held, np.ones(held.n_users, np.bool_), given, seed)


def with_histories(rows: Interactions, users: Flags, share: float, seed: int) -> Interactions:
    """With that share of each of these users' rows marked as given: their earliest, or without times any pairs."""
    keyed = rows
    if rows.times is None:
        keyed = replace(rows, times=_pair_keys(rows, new_stream(np.random.default_rng([seed, 1])), slice(None)))
    asked = _last_of_each_user(keyed, 1 - share)
    # Someone whose rows cannot be parted has no history.
    parted = np.bincount(rows.user_index[asked], minlength=rows.n_users) > 0
    return replace(rows, given=~asked & (users & parted)[rows.user_index])


def _pair_keys(data: Interactions, stream: int, span: slice) -> Longs:
    return scrambled(data.user_index[span].astype(np.int64) * data.n_items + data.item_index[span], stream)


def _highest(keys_of: Callable[[slice], Any], length: int, count: int) -> Flags:
    """About `count` rows with the highest keys. Equal keys stay together, on the side that fits best."""
    if count >= length:
        return np.ones(length, np.bool_)

    def filled(dtype: Any, change: Callable[[Any], Any]) -> Any:
        result = np.empty(length, dtype)
        run(lambda span: np.copyto(result[span], change(keys_of(span))), spans(length, _SPAN))
        return result

    keys = filled(keys_of(slice(1)).dtype, lambda keys: keys)
    keys.partition(length - count)  # In place; the keys are made again below rather than held twice.
    cut = keys[-count]
    sizes = {np.greater_equal: np.count_nonzero(keys >= cut), np.greater: np.count_nonzero(keys > cut)}
    is_high = min(sizes, key=lambda test: (sizes[test] in (0, length), abs(sizes[test] - count)))
    return filled(np.bool_, lambda keys: is_high(keys, cut))


def _last_of_each_user(data: Interactions, size: float) -> Flags:
    held_out = np.empty(len(data), np.bool_)

    def mark(users: slice, rows: Longs) -> None:
        rows = rows if data.times is None else rows[np.argsort(data.times[rows], kind="stable")]
        owners = data.user_index[rows] - users.start
        lengths = np.bincount(owners)
        wanted = np.maximum(1, np.round(size * lengths)) if size < 1 else size
        few = owners.astype(np.min_scalar_type(len(lengths)))  # NumPy sorts narrow numbers by radix.
        rows, may_start = rows[np.argsort(few, kind="stable")], np.ones(len(rows), np.bool_)
        if data.times is not None:
            may_start[1:] = data.times[rows[1:]] != data.times[rows[:-1]]
        firsts = tails(indptr_of(lengths), may_start, np.minimum(wanted, lengths).astype(np.int64))
        held_out[rows] = np.arange(len(rows)) >= np.repeat(firsts, lengths)

    data.for_groups_of_users(mark)
    return held_out
