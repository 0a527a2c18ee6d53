"""Scorers that predict a rating as a centre plus the weighted average of the K nearest deviations."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from penchant.compute.jit import Doubles, Floats, Ints, Longs, OutFloats, OutMatrix, Single, kernel
from penchant.compute.pool import run, spans
from penchant.compute.rows import Rows
from penchant.core.scorer import Scorer
from penchant.core.state import State
from penchant.core.training_set import Centres

_PAIRS_PER_TASK = 4096


class _Queries(NamedTuple):
    rows: Rows
    offsets: Floats


class _Averages(Scorer[_Queries]):
    def __init__(self, state: State, centres: Centres, neighbors: int, damping: float) -> None:
        self._state, self._centres, self._neighbors, self._damping = state, centres, neighbors, damping
        self.width = state.n_items

    def stored(self, indices: Ints) -> _Queries:
        return self.visitors(self._state.histories.take(indices), indices)

    def part(self, queries: _Queries, span: slice) -> _Queries:
        return _Queries(queries.rows.part(span), queries.offsets[span])

    def _averages(self, links: Rows, linked: Ints, deviations: Rows, deviating: Ints) -> Floats:
        """For each pair of a row of `links` and one of `deviations`; equal `deviating` should come together."""
        result = np.empty(len(linked), np.float32)

        def work(span: slice) -> None:
            _average_pairs(
                links.starts, links.columns, links.values, linked[span],
                deviations.starts, deviations.columns, deviations.values, deviating[span],
                self._neighbors, self._damping, np.zeros((links.width, 2), np.float32), result[span],
            )  # fmt: skip

        run(work, spans(len(linked), _PAIRS_PER_TASK))
        return result


class ItemAverages(_Averages):
    """The query is the user's deviations."""

    def __init__(self, state: State, centres: Centres, neighbors: int, damping: float, links: Rows) -> None:
        super().__init__(state, centres, neighbors, damping)
        self._links = links

    def visitors(self, histories: Rows, users: Ints) -> _Queries:
        return _Queries(*self._centres.deviations(histories))

    def pairs(self, queries: _Queries, which: Ints, members: Ints) -> Floats:
        centres = queries.offsets[which] + self._centres.items[members]
        return centres + self._averages(self._links, members, queries.rows, which)

    def shares(self, history: Rows, user: int, item: int) -> Doubles:
        links, shares = self._links.row(item), np.zeros(history.size)
        nearest = np.flatnonzero(np.isin(links.columns, history.columns))[: self._neighbors]
        entries, weights = history.columns.searchsorted(links.columns[nearest]), links.values[nearest]
        deviations = self._centres.deviations(history)[0].values
        shares[entries] = weights * deviations[entries] / (weights.sum() + self._damping)
        return shares


class UserAverages(_Averages):
    """The query is the user's neighbours."""

    def __init__(
        self, state: State, centres: Centres, neighbors: int, damping: float, find: Callable[[Rows, Ints], Rows]
    ) -> None:
        super().__init__(state, centres, neighbors, damping)
        self._find, self._deviations = find, centres.deviations(state.histories)[0]

    @cached_property
    def _by_item(self) -> Rows:
        return self._deviations.transposed()

    def visitors(self, histories: Rows, users: Ints) -> _Queries:
        return _Queries(self._find(histories, users), self._centres.offsets(histories))

    def pairs(self, queries: _Queries, which: Ints, members: Ints) -> Floats:
        order, averages = np.argsort(members, kind="stable"), np.empty(len(which), np.float32)
        averages[order] = self._averages(queries.rows, which[order], self._by_item, members[order])
        return queries.offsets[which] + self._centres.items[members] + averages

    def block(self, queries: _Queries, count: int) -> OutMatrix:
        links, deviations, averages = queries.rows, self._deviations, np.empty((count, self.width), np.float32)
        _average_all(
            links.starts, links.columns, links.values, deviations.starts, deviations.columns, deviations.values,
            self._neighbors, self._damping, np.empty((self.width, 4), np.float32), averages,
        )  # fmt: skip
        return queries.offsets[:, None] + self._centres.items + averages


@kernel
def _average_pairs(
    link_starts: Longs, links: Ints, similarities: Floats, linked: Ints,
    starts: Longs, columns: Ints, deviations: Floats, deviating: Ints,
    neighbors: int, damping: Single, spread: OutMatrix, result: OutFloats,
) -> None:  # fmt: skip
    """`spread` holds one row of deviations in full: whether there is one, and its value."""
    held = deviating[0]
    for pair in range(len(result)):
        if pair == 0 or deviating[pair] != held:
            for entry in range(starts[held], starts[held + 1]):
                spread[columns[entry], 0] = spread[columns[entry], 1] = 0
            held = deviating[pair]
            for entry in range(starts[held], starts[held + 1]):
                spread[columns[entry], 0], spread[columns[entry], 1] = 1, deviations[entry]
        weight = deviation = found = np.float32(0)
        for link in range(np.uint64(link_starts[linked[pair]]), np.uint64(link_starts[linked[pair] + 1])):
            cell = spread[np.uint32(links[link])]
            weight += similarities[link] * cell[0]
            deviation += similarities[link] * cell[1]
            found += cell[0]
            if found >= neighbors:
                break
        result[pair] = deviation / (weight + damping) if weight else 0


@kernel
def _average_all(
    link_starts: Longs, links: Ints, similarities: Floats, starts: Longs, columns: Ints, deviations: Floats,
    neighbors: int, damping: Single, sums: OutMatrix, result: OutMatrix,
) -> None:  # fmt: skip
    """The same sums in the same order, for every column at once."""
    for row in range(len(result)):
        for column in range(len(sums)):
            sums[column, 0] = sums[column, 1] = sums[column, 2] = 0
        for link in range(link_starts[row], link_starts[row + 1]):
            for entry in range(np.uint64(starts[links[link]]), np.uint64(starts[links[link] + 1])):
                cell = sums[np.uint32(columns[entry])]
                if cell[2] < neighbors:
                    cell[0] += similarities[link]
                    cell[1] += similarities[link] * deviations[entry]
                    cell[2] += np.float32(1)
        for column in range(len(sums)):
            result[row, column] = sums[column, 1] / (sums[column, 0] + damping) if sums[column, 0] else 0
