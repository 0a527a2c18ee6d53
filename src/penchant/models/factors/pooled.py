"""A user's vector with a pooled history in it: w_u = p_u + Σ_j a_uj y_j. Five models share this.

Plain SGD would write to every y_j of the history after each rating. Here an epoch has two passes,
each linear in the ratings and each free of races:

1. On the grid, the pool z_u = Σ a_uj y_j stays fixed, and what SGD would have added to p_u and to
   z_u gathers in the user's row, whose steps are longer by `gains` for that reason.
2. Users then write that move back to their y_j, one after another. Each first pools afresh and
   takes off what earlier users' writes have already done for it; without that, thousands of users
   would each make the whole of a correction that they share. Factors do not interact in this
   pass, so threads divide the lanes between them.
"""

import numpy as np
from numpy.typing import NDArray

from penchant.linalg.csr import CSR, NO_VALUES
from penchant.linalg.equations import part_spans
from penchant.models.factors.grid import Grid
from penchant.runtime.jit import Floats, Ints, Longs, Matrix, OutMatrix, Single, helper, kernel
from penchant.runtime.pool import run
from penchant.runtime.simd import LANES, LINE, Lanes, fma, load, padded_zeros, splat, store
from penchant.runtime.state import Stateful

Numbers = NDArray[np.floating]

NO_TABLE = np.empty((0, 0), np.float32)


def by_length(rows: CSR, exponent: float, fewer: float = 0) -> CSR:
    """Each row divided by (its length − `fewer`) to the power `exponent`."""
    spread = _length_scales(rows, exponent, fewer)
    return rows.with_values(np.multiply(spread, rows.data, out=spread))


def pool_weights(rows: CSR) -> CSR:
    """1/√(its row's length) for each entry."""
    return rows.with_values(_length_scales(rows, 0.5, 0))


def _length_scales(rows: CSR, exponent: float, fewer: float) -> Floats:
    return np.repeat((np.maximum(rows.lengths() - fewer, 1) ** -float(exponent)).astype(np.float32), rows.lengths())


class PooledHistory(Stateful):
    """`weights` are the a_uj, and `speed` is the y's learning rate over the users' and items'.

    With `own_from`, each item i is left out of its own history, in which it is row own_from + i. With a
    `grid`, all that is for each user, and `own` and `own_moves`, are in its numbering, and `weights` are not.
    """

    state = ("_before", "_bands", "pooled", "own", "own_moves")

    def __init__(
        self, weights: CSR, start: Matrix, user_factors: OutMatrix, speed: float, free: bool, own_from: int | None,
        grid: Grid | None = None,
    ) -> None:  # fmt: skip
        self._weights, self._speed, self._free, self._own_from = weights, speed, free, own_from
        self._user_factors, self._before = user_factors, padded_zeros(*user_factors.shape)
        self._before[:] = user_factors
        self._bands = padded_zeros(start.size // LINE, LINE).reshape(-1, len(start), LINE)
        self._bands[:] = start.reshape(len(start), -1, LINE).transpose(1, 0, 2)
        self._shares = (1 / np.maximum(weights.column_counts(), 1)).astype(np.float32)
        self._order = grid.row_members if grid else np.arange(len(weights), dtype=np.int32)
        self._own_order = grid.column_members if grid else slice(None)
        self._own_places = grid.column_places if grid else slice(None)
        parts = map(weights.part, part_spans(weights))
        squares = np.concatenate([part.with_values(np.square(part.data)).row_sums() for part in parts])
        self.gains = (free + speed * squares[self._order]).astype(np.float32)
        self.pooled = padded_zeros(*user_factors.shape)
        self.own = self.own_moves = NO_TABLE
        if own_from is not None:
            self.own_moves = padded_zeros(weights.width - own_from, start.shape[1])
        still = np.ones(len(weights), np.float32)
        self.write_back(still, 0 * still, still, 0)

    def table(self) -> Matrix:
        """The y_j. They are kept in bands of one cache line, so that each thread has its own."""
        return self._bands.transpose(1, 0, 2).reshape(self._bands.shape[1], -1)

    def write_back(self, user_keep: Numbers, stiffness: Numbers, keep: Numbers, pull: float) -> None:
        """End an epoch. All but `pull`, which is lr × a penalty on each y_j as a whole, are for each user.

        Args:
            user_keep: what the first pass's penalty has left of the user's row.
            stiffness: lr × the curvature of the user's loss in their vector; too much is safe.
            keep: what the user's penalty leaves of each y_j.
        """
        inverse_gains = 1 / np.maximum(self.gains, np.float32(1e-12))
        feedback = -np.expm1(-self.gains * stiffness) * inverse_gains
        by_user = np.column_stack([user_keep, inverse_gains, feedback, keep]).astype(np.float32)
        weights, own_moves = self._weights, self.own_moves[self._own_places if len(self.own_moves) else slice(None)]

        def work(band: int) -> None:
            _write_back(
                self._order, weights.indptr, weights.indices, weights.data, by_user, self._shares, self._speed, pull,
                self._free, band * LINE, self._bands[band], self._user_factors, self._before, self.pooled,
                own_moves, self._own_from or 0,
            )  # fmt: skip

        # Processors fetch cache lines in pairs, so neighbouring bands should not run at the same time.
        run(work, sorted(range(len(self._bands)), key=lambda band: band % 2))
        if self._own_from is not None:
            self.own = np.ascontiguousarray(self.table()[self._own_from :][self._own_order])
            self.own_moves[:] = 0


def kernel_arrays(history: PooledHistory | None) -> tuple[Matrix, Floats, Matrix, OutMatrix]:
    """pooled, gains, own and own_moves for the first pass; all empty for a model without a history."""
    if history is None:
        return NO_TABLE, NO_VALUES, NO_TABLE, NO_TABLE
    return history.pooled, history.gains, history.own, history.own_moves


def curvature_bound(item_factors: Matrix, popularity: Numbers) -> float:
    """At least the largest eigenvalue of the mean of q qᵀ, with items drawn by `popularity`."""
    stride = len(item_factors) // 512 + 1  # A sample is close enough.
    sample, weights = item_factors[::stride], popularity[::stride, None]
    return float(np.linalg.norm(sample.T @ (sample * weights)) / max(float(weights.sum()), 1e-12))


@helper
def _pool(first: int, stop: int, columns: Ints, weights: Floats, band: OutMatrix, lane: int) -> Lanes:
    sum_a = sum_b = sum_c = sum_d = splat(0)
    whole = first + (stop - first) // 4 * 4
    for a in range(np.uint64(first), np.uint64(whole), np.uint64(4)):
        b, c, d = a + np.uint64(1), a + np.uint64(2), a + np.uint64(3)
        sum_a = fma(splat(weights[a]), load(band, columns[a], lane), sum_a)
        sum_b = fma(splat(weights[b]), load(band, columns[b], lane), sum_b)
        sum_c = fma(splat(weights[c]), load(band, columns[c], lane), sum_c)
        sum_d = fma(splat(weights[d]), load(band, columns[d], lane), sum_d)
    for entry in range(whole, stop):
        sum_a = fma(splat(weights[entry]), load(band, columns[entry], lane), sum_a)
    return (sum_a + sum_b) + (sum_c + sum_d)


@kernel
def _write_back(
    order: Ints, indptr: Longs, columns: Ints, weights: Floats, by_user: Matrix, shares: Floats, speed: Single,
    pull: Single, free: bool, left: int, band: OutMatrix, user_factors: OutMatrix, before: OutMatrix,
    pooled: OutMatrix, own_moves: Matrix, own_from: int,
) -> None:  # fmt: skip
    for lane in range(0, LINE, LANES):
        f = left + lane
        for user in range(len(by_user)):
            user_keep, inverse_gain, feedback, keep = by_user[user]
            kept = splat(user_keep) * load(before, user, f)
            move = (load(user_factors, user, f) - kept) * splat(inverse_gain)
            own_part = kept + move if free else splat(0)
            store(user_factors, user, f, own_part)
            store(before, user, f, own_part)
            first, stop = indptr[order[user]], indptr[order[user] + 1]
            drift = _pool(first, stop, columns, weights, band, lane) - load(pooled, user, f)
            move = splat(speed) * fma(splat(-feedback), drift, move)
            for entry in range(np.uint64(first), np.uint64(stop)):
                row = np.uint32(columns[entry])
                moved = fma(splat(weights[entry]), move, splat(fma(-pull, shares[row], keep)) * load(band, row, lane))
                if len(own_moves) and row >= own_from:  # The move counted the item's pull on itself.
                    moved = fma(splat(-speed * shares[row]), load(own_moves, row - own_from, f), moved)
                store(band, row, lane, moved)
        for user in range(len(by_user)):
            store(pooled, user, f, _pool(indptr[order[user]], indptr[order[user] + 1], columns, weights, band, lane))


@helper
def user_vector(
    row: Lanes, pooled: Matrix, user: int, own: Matrix, item: int, own_weight: float, f: int,
    pools: bool, leaves_out: bool,
) -> Lanes:  # fmt: skip
    """Some lanes of the user's row, plus any pool, less any part of the pool that is the item's own."""
    if pools:
        row = row + load(pooled, user, f)
    return fma(splat(-own_weight), load(own, item, f), row) if leaves_out else row
