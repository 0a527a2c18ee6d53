"""Learning the integrated model's neighbourhood weights."""

from typing import NamedTuple

import numpy as np

from penchant.data.dataset import rated
from penchant.linalg.csr import CSR, indptr_of
from penchant.models.factors.grid import Grid
from penchant.models.factors.neighborhood import neighborhood_term
from penchant.runtime.jit import (
    Floats,
    Ints,
    Longs,
    Matrix,
    OutFloats,
    OutIntMatrix,
    OutInts,
    OutLongMatrix,
    OutMatrix,
    Single,
    helper,
    kernel,
)
from penchant.runtime.pool import run, spans_by_cost
from penchant.runtime.simd import LANES, fma, load, lowest_bit, ones_at, padded_zeros, splat, store, total, totals
from penchant.runtime.state import Stateful

_LINKS_PER_TASK = 60_000  # so that a task's weights stay in the second-level cache


class _Task(NamedTuple):
    """The ratings of some items, by user. A mask has a bit for each neighbour that the user has."""

    entries: Longs
    users: Ints
    items: Ints
    ratings: Floats
    rated_masks: OutLongMatrix
    touched_masks: OutLongMatrix


class NeighborhoodSGD(Stateful):
    """Only an item's own ratings touch its weights, so any division of the items gives the same bits."""

    state = ("_weights", "_offsets")

    def __init__(self, grid: Grid, histories: CSR, nearest: CSR) -> None:
        self._grid, items = grid, histories.width
        self._touched = histories.renumbered(grid.row_places, grid.column_places)
        self._rated = rated(self._touched)
        self._nearest = links = nearest.transposed().transposed()  # with rising columns
        self._slots = grid.column_places[links.row_indices()], links.places()
        self._weights, self._offsets = (padded_zeros(items, max(int(links.lengths().max()), 1)) for _ in range(2))
        self._links: OutIntMatrix = np.full(self._weights.shape, items, np.int32)  # Nobody has the item past the last.
        self._links[self._slots] = grid.column_places[links.indices]
        parts = min(self._links.size // _LINKS_PER_TASK + 1 + (len(grid.values) > 50_000), 64)
        costs = np.bincount(grid.columns, minlength=items) + len(grid.values) // items
        self._tasks = run(self._task, spans_by_cost(indptr_of(costs), parts))

    def _task(self, span: slice) -> _Task:
        grid = self._grid
        entries = np.flatnonzero((grid.columns >= span.start) & (grid.columns < span.stop))
        entries = entries[np.argsort(grid.rows[entries], kind="stable")]
        users, items = grid.rows[entries], grid.columns[entries]

        def masks_of(histories: CSR) -> OutLongMatrix:
            masks: OutLongMatrix = np.empty((len(users), -(-self._links.shape[1] // 64)), np.int64)
            stamps = np.full(histories.width + 1, -1, np.int32)
            _find_masks(users, items, histories.indptr, histories.indices, self._links, stamps, masks)
            return masks

        masks = masks_of(self._rated)
        touched = masks if self._rated is self._touched else masks_of(self._touched)
        return _Task(entries, users, items, grid.values[entries], masks, touched)

    def sweep(
        self, user_vectors: Matrix, item_factors: Matrix, user_biases: Floats, item_biases: Floats,
        rates: tuple[float, float, float, float],
    ) -> Floats:  # fmt: skip
        """One epoch, against the rest of the model. Returns the grid's ratings, less their terms here.

        `rates` are lr and reg for w, and then for c.
        """
        histories, targets = self._rated, np.empty_like(self._grid.values)

        def work(task: _Task) -> None:
            remaining = np.empty_like(task.ratings)
            _descend(
                task.users, task.items, task.ratings, task.rated_masks, task.touched_masks,
                histories.indptr, histories.indices, histories.data, self._links, self._weights, self._offsets,
                user_vectors, item_factors, user_biases, item_biases, *rates,
                np.empty(histories.width, np.float32), padded_zeros(2, self._links.shape[1]), remaining,
            )  # fmt: skip
            targets[task.entries] = remaining

        run(work, self._tasks)
        return targets

    def weights(self) -> tuple[CSR, Floats]:
        """w and c, in the original numbering."""
        return self._nearest.with_values(self._weights[self._slots]), self._offsets[self._slots]


@kernel
def _find_masks(
    users: Ints, items: Ints, indptr: Longs, columns: Ints, links: OutIntMatrix, stamps: OutInts, masks: OutLongMatrix
) -> None:
    for entry in range(len(users)):
        user = users[entry]
        if entry == 0 or user != users[entry - 1]:
            for column in columns[indptr[user] : indptr[user + 1]]:
                stamps[column] = user
        for word in range(masks.shape[1]):
            bits, part = np.int64(0), links[items[entry]][64 * word : 64 * word + 64]
            for slot in range(len(part)):
                bits |= np.int64(stamps[np.uint32(part[slot])] == user) << slot
            masks[entry, word] = bits


@helper
def _lay_out(mask: Longs, links: Ints, by_item: Floats, by_slot: OutFloats) -> None:
    for word in range(len(mask)):
        bits, first = mask[word], np.uint64(64 * word)
        while bits:
            slot = first + np.uint64(lowest_bit(bits))
            by_slot[slot] = by_item[np.uint32(links[slot])]
            bits &= bits - 1


@kernel
def _descend(
    users: Ints, items: Ints, ratings: Floats, rated_masks: OutLongMatrix, touched_masks: OutLongMatrix,
    indptr: Longs, columns: Ints, residuals: Floats, links: OutIntMatrix, weights: OutMatrix, offsets: OutMatrix,
    user_vectors: Matrix, item_factors: Matrix, user_biases: Floats, item_biases: Floats,
    lr: Single, reg: Single, offset_lr: Single, offset_reg: Single,
    by_item: OutFloats, by_slot: OutMatrix, remaining: OutFloats,
) -> None:  # fmt: skip
    """The user's residuals go `by_item`, and from there `by_slot`. The masks hide what others left in both."""
    one, pull, offset_pull = np.float32(1), splat(-lr * reg), splat(-offset_lr * offset_reg)
    for ahead in range(len(users) + 1):
        # One rating's residuals are laid out while the last one's are used, so that neither waits for the other.
        if ahead < len(users):
            if ahead == 0 or users[ahead] != users[ahead - 1]:
                for at in range(np.uint64(indptr[users[ahead]]), np.uint64(indptr[users[ahead] + 1])):
                    by_item[np.uint32(columns[at])] = residuals[at]
            _lay_out(rated_masks[ahead], links[np.uint32(items[ahead])], by_item, by_slot[ahead & 1])
        if ahead == 0:
            continue
        entry = np.uint64(ahead - 1)
        user, item, side = np.uint32(users[entry]), np.uint32(items[entry]), ahead - 1 & 1
        product = weighted = rated_count = offset = touched_count = splat(0)
        for f in range(0, item_factors.shape[1], LANES):
            product = fma(load(user_vectors, user, f), load(item_factors, item, f), product)
        for f in range(0, links.shape[1], LANES):
            has_rated = ones_at(rated_masks[entry, np.uint64(f) >> np.uint64(6)] >> (f & 63))
            has_touched = ones_at(touched_masks[entry, np.uint64(f) >> np.uint64(6)] >> (f & 63))
            weighted = fma(has_rated * load(by_slot, side, f), load(weights, item, f), weighted)
            offset = fma(has_touched, load(offsets, item, f), offset)
            rated_count, touched_count = rated_count + has_rated, touched_count + has_touched
        sums = totals(weighted, rated_count, offset, touched_count)
        remaining[entry] = ratings[entry] - neighborhood_term(sums[0], sums[1], sums[2], sums[3])
        error = remaining[entry] - user_biases[user] - item_biases[item] - total(product)
        weight_step = splat(lr * error / np.sqrt(max(sums[1], one)))
        offset_step = splat(offset_lr * error / np.sqrt(max(sums[3], one)))
        for f in range(0, links.shape[1], LANES):
            has_rated = ones_at(rated_masks[entry, np.uint64(f) >> np.uint64(6)] >> (f & 63))
            has_touched = ones_at(touched_masks[entry, np.uint64(f) >> np.uint64(6)] >> (f & 63))
            w, c = load(weights, item, f), load(offsets, item, f)
            store(weights, item, f, fma(has_rated, fma(weight_step, load(by_slot, side, f), pull * w), w))
            store(offsets, item, f, fma(has_touched, fma(offset_pull, c, offset_step), c))
