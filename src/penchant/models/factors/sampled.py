"""SGD on each like together with items that the user does not like. BPR and FISM share this."""

from typing import NamedTuple

import numpy as np

from penchant.linalg.csr import CSR, NO_VALUES
from penchant.models.factors.pooled import PooledHistory, kernel_arrays, user_vector
from penchant.models.factors.sampling import SamplingGrid, entry_filter, is_entry
from penchant.runtime.jit import (
    Bytes,
    Floats,
    Ints,
    Longs,
    Matrix,
    OutFloats,
    OutInts,
    OutMatrix,
    Single,
    helper,
    kernel,
)
from penchant.runtime.logistic import logistic
from penchant.runtime.random import below, new_stream
from penchant.runtime.simd import LANES, LINE, fma, load, padded_zeros, prefetch, splat, store, total, totals
from penchant.runtime.state import Stateful

_BATCH = 8
_FRESH_DRAWS, _MANY_DRAWS = 4, 8
_CACHED_CELLS = 1 << 17  # Of a larger table, draws are asked for before they are needed.
_RETRIES = 8  # further draws when all were the user's own; after those the like is passed over
_ZERO, _ONE = np.float32(0), np.float32(1)


class Rates(NamedTuple):
    lr: float
    user_reg: float
    positive_reg: float
    negative_reg: float
    bias_lr: float


class SampledSGD(Stateful):
    """`likes` has each like's weight or, with a history, its weight in the pool."""

    state = ("users", "items", "_biases", "_grids")

    def __init__(self, likes: CSR, users: OutMatrix, items: OutMatrix, generator: np.random.Generator) -> None:
        self.users, self.items, self._likes, self._generator = users, items, likes, generator
        self._biases = padded_zeros(likes.width, 2)  # a cache line each, so that threads never share one
        self.mobilities[:] = 1
        self._grids, self._filter = SamplingGrid(likes, generator), entry_filter(likes)

    @property
    def biases(self) -> Floats:
        return self._biases[:, 0]

    @property
    def mobilities(self) -> OutFloats:
        """What multiplies each item's pairwise steps. It lies beside the bias, and so costs no further read."""
        return self._biases[:, 1]

    def sweep(
        self, epoch: int, rates: Rates, pairwise: bool, samples: int,
        history: PooledHistory | None = None, rescales: Floats = NO_VALUES,
    ) -> float:  # fmt: skip
        """Pairwise, against the hardest of `samples` draws; or else squared loss with that many zeros.

        `rescales` turns each user's pool into the one for an item that is not in it.
        """
        grid, likes, stream = self._grids.for_epoch(epoch), self._likes, new_stream(self._generator)
        pooled, gains, own, own_moves = kernel_arrays(history)

        def work(blocks: Longs, losses: OutFloats) -> None:
            (_pairwise if pairwise else _squared)(
                blocks, grid.starts, grid.rows, grid.columns, grid.values, grid.column_members, grid.column_starts,
                likes.indptr, likes.indices, self._filter, self.users, self.items, self._biases,
                pooled, gains, own, own_moves, rescales,
                samples, stream, *rates, padded_zeros(_BATCH, self.items.shape[1]),
                np.empty(_BATCH, np.int32), np.empty(_BATCH, np.float32), losses,
            )  # fmt: skip

        return grid.sweep(work) / likes.size


@helper
def score(vector: OutMatrix, row: int, items: Matrix, item: int) -> np.float32:
    product = splat(0)
    for f in range(0, items.shape[1], LANES):
        product = fma(load(vector, row, f), load(items, item, f), product)
    return total(product)


@helper
def _drawn(candidates: Ints, counter: int) -> np.uint32:
    return np.uint32(candidates[np.uint64(below(len(candidates), counter))])


@helper
def _best_drawn(
    vectors: OutMatrix, row: int, user: int, candidates: Ints, draws: int, counter: int,
    items: Matrix, biases: Matrix, like_indptr: Longs, liked: Ints, like_filter: Bytes, spares_likes: bool,
) -> np.int64:  # fmt: skip
    chosen, highest, last = np.int64(-1), np.float32(-np.inf), counter + draws - 1
    for first in range(counter, last + 1, 4):  # The last draw fills up the last four.
        a, b = _drawn(candidates, first), _drawn(candidates, min(first + 1, last))
        c, d = _drawn(candidates, min(first + 2, last)), _drawn(candidates, min(first + 3, last))
        sum_a = sum_b = sum_c = sum_d = splat(0)
        for f in range(0, items.shape[1], LANES):
            x = load(vectors, row, f)
            sum_a, sum_b = fma(x, load(items, a, f), sum_a), fma(x, load(items, b, f), sum_b)
            sum_c, sum_d = fma(x, load(items, c, f), sum_c), fma(x, load(items, d, f), sum_d)
        products = totals(sum_a, sum_b, sum_c, sum_d)
        for item, product in ((a, products[0]), (b, products[1]), (c, products[2]), (d, products[3])):
            value = product + biases[item, 0]
            wins = (value > highest) & (
                not (spares_likes and is_entry(user, item, len(items), like_indptr, liked, like_filter))
            )
            chosen, highest = np.int64(item) if wins else chosen, value if wins else highest
    return chosen


@helper
def hardest(
    vectors: OutMatrix, row: int, user: int, candidates: Ints, draws: int, counter: int,
    items: Matrix, biases: Matrix, like_indptr: Longs, liked: Ints, like_filter: Bytes,
) -> np.int64:  # fmt: skip
    """The best-scoring of `draws` random candidates that the user does not like, or -1.

    The next `counter` shares all but a few of the draws, whose vectors are then in the nearest cache.
    """
    counter *= _FRESH_DRAWS
    is_far = draws > 1 and items.size > _CACHED_CELLS
    for draw in range(draws + _FRESH_DRAWS, draws + 2 * _FRESH_DRAWS if is_far else 0):
        item = _drawn(candidates, counter + draw)
        prefetch(biases, item, 0)
        for f in range(0, items.shape[1], LINE):
            prefetch(items, item, f)
    asked = vectors, row, user, candidates, draws, counter, items, biases, like_indptr, liked, like_filter
    chosen = np.int64(-1)
    if draws >= _MANY_DRAWS:  # Likes are then so rare that only the winner is worth looking up.
        chosen = _best_drawn(*asked, False)
    if draws > 1 and (chosen < 0 or is_entry(user, chosen, len(items), like_indptr, liked, like_filter)):
        chosen = _best_drawn(*asked, True)
    draw = 0
    while chosen < 0 and draw < _RETRIES:
        item = _drawn(candidates, ~(counter * _RETRIES + draw))
        chosen = np.int64(-1) if is_entry(user, item, len(items), like_indptr, liked, like_filter) else np.int64(item)
        draw += 1
    return chosen


@helper
def doubt(vectors: OutMatrix, row: int, items: Matrix, biases: Matrix, positive: int, negative: int) -> np.float32:
    """σ(s_j − s_i): the probability of the wrong order, and the slope of the loss."""
    product = splat(0)
    for f in range(0, items.shape[1], LANES):
        product = fma(load(vectors, row, f), load(items, negative, f) - load(items, positive, f), product)
    return logistic(total(product) + (biases[negative, 0] - biases[positive, 0]))


@kernel
def _pairwise(
    blocks: Longs, indptr: Longs, users: Ints, positives: Ints, weights: Floats, members: Ints, member_starts: Longs,
    like_indptr: Longs, liked: Ints, like_filter: Bytes, user_factors: OutMatrix, items: OutMatrix, biases: OutMatrix,
    pooled: Matrix, gains: Floats, own: Matrix, own_moves: OutMatrix, rescales: Floats, draws: int, stream: int,
    lr: Single, user_reg: Single, positive_reg: Single, negative_reg: Single, bias_lr: Single,
    vectors: OutMatrix, negatives: OutInts, errors: OutFloats, losses: OutFloats,
) -> None:  # fmt: skip
    """A few likes at a time go through each stage, since one like's stages can only wait for each other."""
    width, pools = items.shape[1], len(pooled) > 0
    user_keep = _ONE - lr * user_reg
    for block in blocks:
        group, loss = block % (len(member_starts) - 1), 0.0
        candidates = members[member_starts[group] : member_starts[group + 1]]
        for first in range(indptr[block], indptr[block + 1], _BATCH):
            batch = slice(first, min(first + _BATCH, indptr[block + 1]))
            batch_users, batch_positives, batch_weights = users[batch], positives[batch], weights[batch]
            for at in range(len(batch_users)):
                user, positive, weight = batch_users[at], batch_positives[at], batch_weights[at]
                for f in range(0, width, LANES):
                    store(
                        vectors,
                        at,
                        f,
                        user_vector(load(user_factors, user, f), pooled, user, own, positive, weight, f, pools, pools),
                    )
                negatives[at] = hardest(
                    vectors,
                    at,
                    user,
                    candidates,
                    draws,
                    stream + first + at,
                    items,
                    biases,
                    like_indptr,
                    liked,
                    like_filter,
                )
            for at in range(len(batch_users)):
                positive, negative = np.uint32(batch_positives[at]), np.uint32(max(negatives[at], 0))
                errors[at] = doubt(vectors, at, items, biases, positive, negative)
            for at in range(len(batch_users)):
                if negatives[at] < 0:
                    continue
                user, positive, negative = batch_users[at], np.uint32(batch_positives[at]), np.uint32(negatives[at])
                loss += errors[at]
                error = errors[at] if pools else errors[at] * batch_weights[at]
                up, down = biases[positive, 1], biases[negative, 1]
                biases[positive, 0] += up * bias_lr * (error - positive_reg * biases[positive, 0])
                biases[negative, 0] -= down * bias_lr * (error + negative_reg * biases[negative, 0])
                step, rise, fall = splat(lr * error), splat(up * lr * error), splat(down * lr * error)
                positive_keep, negative_keep = _ONE - up * lr * positive_reg, _ONE - down * lr * negative_reg
                user_step = step * splat(gains[user]) if pools else step
                for f in range(0, width, LANES):
                    x, q_i, q_j = load(vectors, at, f), load(items, positive, f), load(items, negative, f)
                    store(
                        user_factors, user, f, fma(user_step, q_i - q_j, splat(user_keep) * load(user_factors, user, f))
                    )
                    store(items, positive, f, fma(rise, x, splat(positive_keep) * q_i))
                    store(items, negative, f, splat(negative_keep) * q_j - fall * x)
                    if pools:
                        own_step = step * splat(batch_weights[at])
                        store(own_moves, positive, f, fma(own_step, q_i - q_j, load(own_moves, positive, f)))
        losses[block] = loss


@kernel
def _squared(
    blocks: Longs, indptr: Longs, users: Ints, positives: Ints, weights: Floats, members: Ints, member_starts: Longs,
    like_indptr: Longs, liked: Ints, like_filter: Bytes, user_factors: OutMatrix, items: OutMatrix, biases: OutMatrix,
    pooled: Matrix, gains: Floats, own: Matrix, own_moves: OutMatrix, rescales: Floats, zeros: int, stream: int,
    lr: Single, user_reg: Single, positive_reg: Single, negative_reg: Single, bias_lr: Single,
    vectors: OutMatrix, negatives: OutInts, errors: OutFloats, losses: OutFloats,
) -> None:  # fmt: skip
    """Always with a history. Sample 0 is the like, and the others are its zeros."""
    width = items.shape[1]
    for block in blocks:
        group, loss = block % (len(member_starts) - 1), 0.0
        candidates = members[member_starts[group] : member_starts[group + 1]]
        for entry in range(indptr[block], indptr[block + 1]):
            user = np.uint32(users[entry])
            for sample in range(zeros + 1):
                item, target, own_weight, rescale, reg = positives[entry], _ONE, weights[entry], _ONE, positive_reg
                if sample:
                    item = candidates[np.uint64(below(len(candidates), (stream + entry) * zeros + sample))]
                    target, own_weight, rescale, reg = _ZERO, _ZERO, rescales[user], negative_reg
                    if is_entry(user, item, len(items), like_indptr, liked, like_filter):
                        continue
                for f in range(0, width, LANES):
                    whole = user_vector(
                        load(user_factors, user, f), pooled, user, own, item, own_weight, f, True, not sample
                    )
                    store(vectors, 0, f, splat(rescale) * whole)
                error = target - score(vectors, 0, items, item) - biases[item, 0]
                loss += error * error
                biases[item, 0] += bias_lr * (error - reg * biases[item, 0])
                step, user_step = splat(lr * error), splat(lr * error * rescale * gains[user])
                for f in range(0, width, LANES):
                    q = load(items, item, f)
                    store(user_factors, user, f, fma(user_step, q, load(user_factors, user, f)))
                    store(items, item, f, fma(step, load(vectors, 0, f), splat(_ONE - lr * reg) * q))
                    if not sample:
                        store(own_moves, item, f, fma(step * splat(own_weight), q, load(own_moves, item, f)))
        losses[block] = loss
