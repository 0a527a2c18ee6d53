"""What a model must remember so that `update` counts no row twice."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from penchant.data.interactions import Interactions
from penchant.data.times import in_seconds, ticks_per_second
from penchant.linalg.csr import CSR
from penchant.runtime.jit import Doubles, Flags, Floats, Ints, Longs
from penchant.runtime.pool import run, spans
from penchant.store.arrays import Arrays, Named, nested, pack_csr

_NO_TIME = -1e14
_ROWS_AT_ONCE = 1 << 20


@dataclass(frozen=True, eq=False)
class Ledger:
    """Times are in epoch seconds where they can be."""

    pair_times: Doubles | None
    """For each entry of the histories: when it was last rated or, for counts, last seen by `fit`."""
    added: CSR
    """Each user's rows of counts that updates have brought, repeats included."""
    added_times: Doubles
    fitted_until: float = _NO_TIME
    """The latest time that `fit` saw, where there is no room for `pair_times`."""

    @classmethod
    def opened(cls, rows: Interactions, histories: CSR) -> Self:
        times = None if rows.times is None else _latest(np.full(histories.size, _NO_TIME), histories, rows)
        return cls(times, CSR.empty(*histories.shape), np.empty(0))

    def is_new(self, rows: Interactions, histories: CSR) -> Flags:
        """Which of `rows`, numbered as `histories` is, have not been counted or overtaken."""
        places = histories.find(rows.user_index, rows.item_index)
        if rows.scale.kind == "ratings":
            return self._is_new_rating(rows, histories, places)
        unadded = ~self._holds(rows)
        if rows.times is None:
            return _unless_adding_up(unadded, places, _values_and_times(rows)[0], self._fitted(rows, histories, places))
        return unadded & self._is_after_fit(rows, histories, places)

    def _is_new_rating(self, rows: Interactions, histories: CSR, places: Longs) -> Flags:
        values, times = _values_and_times(rows)
        then = times if self.pair_times is None or rows.times is None else _at(self.pair_times, places, _NO_TIME)
        stale = (times < then) | ((times == then) & (values == _at(histories.data, places, np.nan)))
        # Within the batch the latest wins too, so an earlier row of a pair is no newer than its last.
        order = rows.in_order()
        pairs = rows.user_index[order].astype(np.int64) * rows.n_items + rows.item_index[order]
        stale[order[pd.Index(pairs).duplicated(keep="last")]] = True
        return ~stale

    def _is_after_fit(self, rows: Interactions, histories: CSR, places: Longs) -> Flags:
        values, times = _values_and_times(rows)
        if self.pair_times is None:
            return (places < 0) | (times > self.fitted_until)
        then, counted = _at(self.pair_times, places, _NO_TIME), self._fitted(rows, histories, places)
        # At the same time, as on the same date, a row that outweighs all that was counted was not part of it.
        outweighs = (values > counted) & (counted > 0) & (not rows.scale.faded)
        return (times > then) | ((times == then) & outweighs)

    def _fitted(self, rows: Interactions, histories: CSR, places: Longs) -> Doubles:
        """What `fit` counted of each row's pair; NaN for a new pair."""
        added = CSR.empty(*histories.shape).union(self.added, add=True)
        since = np.append(added.data, 0)[added.find(rows.user_index, rows.item_index)]
        return _at(histories.data, places, np.nan) - since

    def _holds(self, rows: Interactions) -> Flags:
        """Equal rows are matched one for one, so that a second click is not taken for the first."""
        users = np.unique(rows.user_index)
        entries = self.added.entries(users)
        if not len(entries):
            return np.zeros(len(rows), np.bool_)
        added = self.added.take(users)
        ours = _numbered(users[added.row_indices()], added.indices, added.data, self.added_times[entries])
        return _numbered(rows.user_index, rows.item_index, *_values_and_times(rows)).isin(ours)

    def extended(self, rows: Interactions, before: CSR, after: CSR) -> Self:
        """With `rows` entered, which have turned the histories `before` into `after`."""
        pair_times = None
        if self.pair_times is not None:
            pair_times = np.full(after.size, _NO_TIME)
            pair_times[after.find(before.row_indices(), before.indices)] = self.pair_times
        if rows.scale.kind == "ratings":
            if rows.times is not None:
                pair_times = _latest(np.full(after.size, _NO_TIME) if pair_times is None else pair_times, after, rows)
            return replace(self, pair_times=pair_times)
        values, times = _values_and_times(rows)
        users = np.concatenate([self.added.row_indices(), rows.user_index])
        entries = np.concatenate([self.added.indices, rows.item_index]), np.concatenate([self.added.data, values])
        times = np.concatenate([self.added_times, times])[np.argsort(users, kind="stable")]
        return type(self)(pair_times, CSR.group(users, *entries, after.shape), times, self.fitted_until)

    def moved(self, user_sources: Ints, item_places: Ints, before: CSR, after: CSR) -> Self:
        """For other ids, under which the histories `before` have become `after`."""
        stayers, added, pair_times = user_sources[user_sources >= 0], self.added.take(user_sources), None
        if self.pair_times is not None:
            kept, pair_times = before.take(user_sources), np.empty(after.size)
            pair_times[after.find(kept.row_indices(), item_places[kept.indices])] = self.pair_times[
                before.entries(stayers)
            ]
        added = CSR(added.indptr, item_places[added.indices], added.data, after.width)
        return type(self)(pair_times, added, self.added_times[self.added.entries(stayers)], self.fitted_until)

    def packed(self) -> Named:
        arrays = {} if self.pair_times is None else {"pair_times": self.pair_times}
        arrays |= {} if self.fitted_until == _NO_TIME else {"fitted_until": np.array([self.fitted_until])}
        added = nested("added", pack_csr(self.added) | {"times": self.added_times}) if self.added.size else {}
        return nested("ledger", arrays | added)

    @classmethod
    def unpacked(cls, arrays: Arrays, histories: CSR) -> Self:
        timed = "ledger/pair_times" in arrays
        pair_times = arrays.get("ledger/pair_times", histories.size, dtype=np.float64) if timed else None
        bounded = "ledger/fitted_until" in arrays
        until = float(arrays.get("ledger/fitted_until", 1, dtype=np.float64)[0]) if bounded else _NO_TIME
        if "ledger/added/starts" not in arrays:
            return cls(pair_times, CSR.empty(*histories.shape), np.empty(0), until)
        added = arrays.rows("ledger/added", *histories.shape)
        return cls(pair_times, added, arrays.get("ledger/added/times", added.size, dtype=np.float64), until)


def _at(by_pair: np.ndarray, places: Longs, otherwise: float) -> np.ndarray:
    return np.where(places < 0, otherwise, by_pair[places])


def _unless_adding_up(is_new: Flags, places: Longs, values: Floats, counted: Doubles) -> Flags:
    """Without times, a pair's rows have been `counted` if they add up to that; or else one that equals it has."""
    rest = pd.DataFrame({"pair": places, "value": values})[is_new & (places >= 0)]
    again = np.isclose(rest.groupby("pair").value.transform("sum"), counted[rest.index], rtol=1e-6)
    is_new[rest.index] = ~(again | ((rest.value == counted[rest.index]) & ~rest.duplicated()))
    return is_new


def _values_and_times(rows: Interactions) -> tuple[np.ndarray, Doubles]:
    values = np.ones(len(rows), np.float32) if rows.values is None else rows.values
    return values, np.full(len(rows), _NO_TIME) if rows.times is None else _bounded(in_seconds(rows.times))


def _bounded(seconds: Doubles) -> Doubles:
    return seconds.clip(_NO_TIME, -_NO_TIME)


def _latest(pair_times: Doubles, histories: CSR, rows: Interactions) -> Doubles:
    times = rows.required_times()
    places: Any = np.empty(len(rows), np.int64 if histories.size >> 31 else np.int32)
    tasks, ticks = spans(len(rows), _ROWS_AT_ONCE), ticks_per_second(times)

    def find(span: slice) -> None:
        places[span] = histories.find(rows.user_index[span], rows.item_index[span])

    run(find, tasks)
    for span in tasks:
        np.maximum.at(pair_times, places[span], _bounded(times[span].astype(np.float64) / ticks))
    return pair_times


def _numbered(*columns: np.ndarray) -> pd.MultiIndex:
    """The rows as keys, each with how many equal ones came before it."""
    table = pd.DataFrame(dict(enumerate(columns)))
    return pd.MultiIndex.from_frame(table.assign(copy=table.groupby(list(table)).cumcount()))
