"""SGD on WMF's objective, with the sum over all cells estimated from random ones."""

import numpy as np

from penchant.linalg.least_squares import Terms
from penchant.models.factors.sampling import SamplingGrid
from penchant.runtime.jit import Floats, Ints, Longs, Matrix, OutFloats, OutMatrix, Single, helper, kernel
from penchant.runtime.random import below, new_stream
from penchant.runtime.simd import LANES, fma, load, splat, store, total
from penchant.runtime.state import Stateful

_ONE = np.float32(1)


class AllCellsSGD(Stateful):
    """The terms are ALS's: a missing cell's weight on every cell, and what each observed one adds to that."""

    state = ("_grids",)

    def __init__(
        self, by_user: Terms, item_scales: Matrix, item_weights: Floats, negatives: int, generator: np.random.Generator
    ) -> None:
        weights, pulls = by_user.weights_and_pulls()
        cells = by_user.rows.with_values(weights)
        self._pulls, self._negatives, self._generator = cells.with_values(pulls), negatives, generator
        self._grids = SamplingGrid(cells, generator)
        self._sampled_weights = item_weights * np.float32(len(cells) * cells.width / (negatives * cells.size))
        # A row's penalty is spread over all the steps that it expects to take part in.
        self._shares = [
            (scales[:, 1] / (counts + negatives * cells.size / len(counts))).astype(np.float32)
            for scales, counts in ((by_user.scales, cells.lengths()), (item_scales, cells.column_counts()))
        ]

    def sweep(self, epoch: int, users: OutMatrix, items: OutMatrix, lr: float, reg: float) -> float:
        """Returns an estimate of the objective without its penalty."""
        grid, stream, (user_shares, item_shares) = (
            self._grids.for_epoch(epoch),
            new_stream(self._generator),
            self._shares,
        )
        pulls = grid.arranged(self._pulls)

        def work(blocks: Longs, losses: OutFloats) -> None:
            _descend(
                blocks, grid.starts, grid.rows, grid.columns, grid.values, pulls, grid.row_members, grid.row_starts,
                grid.column_members, grid.column_starts, self._sampled_weights, users, items, user_shares, item_shares,
                self._negatives, stream, lr, reg, losses,
            )  # fmt: skip

        return grid.sweep(work)


@helper
def _step(
    users: OutMatrix, user: int, items: OutMatrix, item: int, weight: np.float32, pull: np.float32,
    user_decay: np.float32, item_decay: np.float32, lr: float,
) -> np.float32:  # fmt: skip
    """Descend on weight·s² − 2·pull·s + |pull|, and return that loss."""
    product = squares = splat(0)
    for f in range(0, users.shape[1], LANES):
        p, q = load(users, user, f), load(items, item, f)
        product, squares = fma(p, q, product), fma(p, p, fma(q, q, squares))
    score = total(product)
    # The implicit form of the step, which no confidence can make overshoot.
    step = splat(lr * (pull - weight * score) / (_ONE + lr * abs(weight) * total(squares)))
    user_keep, item_keep = splat(_ONE / (_ONE + lr * user_decay)), splat(_ONE / (_ONE + lr * item_decay))
    for f in range(0, users.shape[1], LANES):
        p, q = load(users, user, f), load(items, item, f)
        store(users, user, f, fma(step, q, user_keep * p))
        store(items, item, f, fma(step, p, item_keep * q))
    return (weight * score - pull - pull) * score + abs(pull)


@kernel
def _descend(
    blocks: Longs, indptr: Longs, rows: Ints, columns: Ints, weights: Floats, pulls: Floats,
    row_members: Ints, row_starts: Longs, column_members: Ints, column_starts: Longs, sampled_weights: Floats,
    users: OutMatrix, items: OutMatrix, user_shares: Floats, item_shares: Floats,
    negatives: int, stream: int, lr: Single, reg: Single, losses: OutFloats,
) -> None:  # fmt: skip
    side = len(row_starts) - 1
    for block in blocks:
        some_users = row_members[row_starts[block // side] : row_starts[block // side + 1]]
        some_items = column_members[column_starts[block % side] : column_starts[block % side + 1]]
        # Blocks get random cells by their area, however many observed ones they hold.
        observed, loss = indptr[block + 1] - indptr[block], 0.0
        sampled = round(negatives * len(rows) * (len(some_users) / len(users)) * (len(some_items) / len(items)))
        taken = 0
        for turn in range(observed + sampled):
            if taken * (observed + sampled) < (turn + 1) * observed:
                entry = indptr[block] + taken
                user, item, weight, pull = rows[entry], columns[entry], weights[entry], pulls[entry]
                taken += 1
            else:
                counter = 2 * (stream + (block << 40) + turn)
                user, item = (
                    some_users[below(len(some_users), counter)],
                    some_items[below(len(some_items), counter + 1)],
                )
                weight, pull = sampled_weights[item], np.float32(0)
            loss += _step(users, user, items, item, weight, pull, reg * user_shares[user], reg * item_shares[item], lr)
        losses[block] = loss
