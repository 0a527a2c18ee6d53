"""Scorers that predict a rating as a centre plus the weighted average of the K nearest deviations."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from penchant.data.statistics import Centres
from penchant.linalg.csr import CSR
from penchant.runtime.jit import Doubles, Floats, Ints, Longs, Matrix, OutFloats, OutMatrix, Single, kernel
from penchant.runtime.pool import run, spans
from penchant.runtime.simd import LANES, at_least, load, ones_at, padded_zeros, splat, store
from penchant.scoring.query import Query
from penchant.scoring.scorer import Scorer
from penchant.store.snapshot import Snapshot

_PAIRS_PER_TASK = 4096
_FEWEST_FOR_LANES = 2
_USERS_AT_ONCE = 2048


class _Queries(NamedTuple):
    rows: CSR
    offsets: Floats
    users: Ints


class _Averages(Scorer[_Queries]):
    def __init__(self, snapshot: Snapshot, centres: Centres, neighbors: int, damping: float) -> None:
        self._snapshot, self._centres, self._neighbors, self._damping = snapshot, centres, neighbors, damping
        self.width = snapshot.n_items

    def stored(self, indices: Ints) -> _Queries:
        return self.fold_in(Query(self._snapshot.dataset, indices))

    def part(self, queries: _Queries, span: slice) -> _Queries:
        return _Queries(queries.rows.part(span), queries.offsets[span], queries.users[span])

    def _averages(self, links: CSR, linked: Ints, deviations: CSR, deviating: Ints) -> Floats:
        """For each pair of a row of `links` and one of `deviations`; equal `deviating` should come together."""
        result = np.empty(len(linked), np.float32)

        def work(span: slice) -> None:
            _average_pairs(
                links.indptr, links.indices, links.data, linked[span],
                deviations.indptr, deviations.indices, deviations.data, deviating[span],
                self._neighbors, self._damping, np.zeros((links.width, 2), np.float32), result[span],
            )  # fmt: skip

        run(work, spans(len(linked), _PAIRS_PER_TASK))
        return result


class ItemAverages(_Averages):
    """The query is the user's deviations."""

    def __init__(self, snapshot: Snapshot, centres: Centres, neighbors: int, damping: float, links: CSR) -> None:
        super().__init__(snapshot, centres, neighbors, damping)
        self._links, self.cells_per_block = links, LANES * self.width

    def fold_in(self, query: Query) -> _Queries:
        return _Queries(*self._centres.deviations(query.histories), query.users)

    def score_pairs(self, queries: _Queries, which: Ints, items: Ints) -> Floats:
        centres = queries.offsets[which] + self._centres.items[items]
        return centres + self._averages(self._links, items, queries.rows, which)

    def item_weights(self) -> CSR:
        return self._links.transposed()

    def score_all(self, queries: _Queries, count: int) -> OutMatrix:
        if count < _FEWEST_FOR_LANES:
            return super().score_all(queries, count)
        averages = (self._score_lanes(queries.rows.part(span)) for span in spans(count, LANES))
        return queries.offsets[:, None] + self._centres.items + np.concatenate(list(averages))

    def _score_lanes(self, deviations: CSR) -> Matrix:
        """Reading the links takes most of the time, so each user has a lane and they share one pass."""
        links, lanes, raters = self._links, deviations.row_indices(), np.zeros(self.width, np.int32)
        by_item, averages = padded_zeros(self.width, LANES), padded_zeros(self.width, LANES)
        by_item[deviations.indices, lanes] = deviations.data
        np.bitwise_or.at(raters, deviations.indices, 1 << lanes)
        _average_lanes(
            links.indptr, links.indices, links.data, raters, by_item, self._neighbors, self._damping, averages
        )
        return np.ascontiguousarray(averages.T[: len(deviations)])

    def contributions(self, query: Query, item: int) -> Doubles:
        history = query.histories
        links, shares = self._links.row(item), np.zeros(history.size)
        nearest = np.flatnonzero(np.isin(links.indices, history.indices))[: self._neighbors]
        entries, weights = history.indices.searchsorted(links.indices[nearest]), links.data[nearest]
        deviations = self._centres.deviations(history)[0].data
        shares[entries] = weights * deviations[entries] / (weights.sum() + self._damping)
        return shares


class UserAverages(_Averages):
    """The query is the user's ratings. Neighbours run to thousands, so they are found for a few users at a time."""

    def __init__(
        self, snapshot: Snapshot, centres: Centres, neighbors: int, damping: float, find: Callable[[CSR, Ints], CSR]
    ) -> None:
        super().__init__(snapshot, centres, neighbors, damping)
        self.cells_per_block = min(self.cells_per_block, _USERS_AT_ONCE // 8 * self.width)
        self._find, self._deviations = find, centres.deviations(snapshot.dataset.histories)[0]

    @cached_property
    def _by_item(self) -> CSR:
        return self._deviations.transposed()

    def fold_in(self, query: Query) -> _Queries:
        return _Queries(query.histories, self._centres.offsets(query.histories), query.users)

    def score_pairs(self, queries: _Queries, which: Ints, items: Ints) -> Floats:
        averages = np.empty(len(which), np.float32)
        for span in spans(len(queries.users), _USERS_AT_ONCE):
            theirs = np.flatnonzero((which >= span.start) & (which < span.stop))
            theirs = theirs[np.argsort(items[theirs], kind="stable")]
            links = self._find(queries.rows.part(span), queries.users[span])
            averages[theirs] = self._averages(links, which[theirs] - span.start, self._by_item, items[theirs])
        return queries.offsets[which] + self._centres.items[items] + averages

    def score_all(self, queries: _Queries, count: int) -> OutMatrix:
        links, deviations = self._find(queries.rows, queries.users), self._deviations
        averages = np.empty((count, self.width), np.float32)
        _average_all(
            links.indptr, links.indices, links.data, deviations.indptr, deviations.indices, deviations.data,
            self._neighbors, self._damping, np.empty((self.width, 4), np.float32), averages,
        )  # fmt: skip
        return queries.offsets[:, None] + self._centres.items + averages


@kernel
def _average_pairs(
    link_indptr: Longs, links: Ints, similarities: Floats, linked: Ints,
    indptr: Longs, columns: Ints, deviations: Floats, deviating: Ints,
    neighbors: int, damping: Single, spread: OutMatrix, result: OutFloats,
) -> None:  # fmt: skip
    """`spread` holds one row of deviations in full: whether there is one, and its value."""
    held = deviating[0]
    for pair in range(len(result)):
        if pair == 0 or deviating[pair] != held:
            for entry in range(indptr[held], indptr[held + 1]):
                spread[columns[entry], 0] = spread[columns[entry], 1] = 0
            held = deviating[pair]
            for entry in range(indptr[held], indptr[held + 1]):
                spread[columns[entry], 0], spread[columns[entry], 1] = 1, deviations[entry]
        weight = deviation = found = np.float32(0)
        for link in range(np.uint64(link_indptr[linked[pair]]), np.uint64(link_indptr[linked[pair] + 1])):
            cell = spread[np.uint32(links[link])]
            weight += similarities[link] * cell[0]
            deviation += similarities[link] * cell[1]
            found += cell[0]
            if found >= neighbors:
                break
        result[pair] = deviation / (weight + damping) if weight else 0


@kernel
def _average_lanes(
    link_indptr: Longs, links: Ints, similarities: Floats, holders: Ints, deviations: Matrix,
    neighbors: int, damping: Single, result: OutMatrix,
) -> None:  # fmt: skip
    """The same sums in the same order. `holders` has a bit for each lane that has a deviation."""
    for row in range(len(result)):
        weight = deviation = found = splat(0)
        for link in range(np.uint64(link_indptr[row]), np.uint64(link_indptr[row + 1])):
            column, wanting = np.uint32(links[link]), ~at_least(found, splat(neighbors))
            similarity = splat(similarities[link]) * ones_at(holders[column] & wanting)
            weight, deviation = weight + similarity, deviation + similarity * load(deviations, column, 0)
            found = found + ones_at(holders[column])
            if not wanting & (1 << LANES) - 1:
                break
        alone = ones_at(at_least(splat(0), weight))  # Without neighbours, this makes 0 / 1.
        store(result, row, 0, deviation / (weight + splat(damping) + alone))


@kernel
def _average_all(
    link_indptr: Longs, links: Ints, similarities: Floats, indptr: Longs, columns: Ints, deviations: Floats,
    neighbors: int, damping: Single, sums: OutMatrix, result: OutMatrix,
) -> None:  # fmt: skip
    """The same sums in the same order, for every column at once."""
    for row in range(len(result)):
        for column in range(len(sums)):
            sums[column, 0] = sums[column, 1] = sums[column, 2] = 0
        for link in range(link_indptr[row], link_indptr[row + 1]):
            for entry in range(np.uint64(indptr[links[link]]), np.uint64(indptr[links[link] + 1])):
                cell = sums[np.uint32(columns[entry])]
                if cell[2] < neighbors:
                    cell[0] += similarities[link]
                    cell[1] += similarities[link] * deviations[entry]
                    cell[2] += np.float32(1)
        for column in range(len(sums)):
            result[row, column] = sums[column, 1] / (sums[column, 0] + damping) if sums[column, 0] else 0
