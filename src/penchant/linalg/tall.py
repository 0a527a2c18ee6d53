"""Tables of many rows and few columns, padded to whole lanes. At such shapes BLAS is a third slower."""

from typing import Any

import numpy as np

from penchant.runtime.jit import Floats, Matrix, OutMatrix, helper, kernel
from penchant.runtime.pool import spans
from penchant.runtime.simd import LANES, Lanes, fma, load, padded_zeros, prefetch, splat, store

_TILE = 8  # rows, each with a sum in a register
_BATCH = 64  # rows that stay in the first-level cache
_WIDEST = 384  # The kernels need a square matrix to stay in the second-level cache; wider ones go to BLAS.
_CELLS_PER_TASK = 1 << 17


def table_spans(table: Matrix) -> list[slice]:
    return spans(len(table), max(_CELLS_PER_TASK // table.shape[1], 256))


def gram_of(table: Matrix, weights: Floats) -> Matrix:
    """tableᵀ × diag(weights) × table, of which only the lower triangle is sure to be there."""
    width = table.shape[1]
    if width > _WIDEST:
        scaled = table * np.sqrt(weights)[:, None]
        return scaled.T @ scaled
    gram = padded_zeros(width, width)
    _gram(table, np.sqrt(weights), padded_zeros(_BATCH, width), gram)
    return gram


def rotate(table: OutMatrix, rotation: Matrix) -> None:
    """table × rotation, in place."""
    if len(rotation) <= _WIDEST:
        _rotate(table, rotation, padded_zeros(_TILE, len(rotation)))
        return
    for span in table_spans(table):
        table[span] = table[span] @ rotation


@helper
def _plus(sums: Any, x: Any, h: Lanes) -> Any:
    """Each of eight sums, plus its number of `x` times `h`."""
    return (
        fma(splat(x[0]), h, sums[0]), fma(splat(x[1]), h, sums[1]), fma(splat(x[2]), h, sums[2]),
        fma(splat(x[3]), h, sums[3]), fma(splat(x[4]), h, sums[4]), fma(splat(x[5]), h, sums[5]),
        fma(splat(x[6]), h, sums[6]), fma(splat(x[7]), h, sums[7]),
    )  # fmt: skip


@helper
def add_gram(batch: OutMatrix, count: int, size: int, gram: OutMatrix) -> None:
    """To the lower triangle of the first `size` rows, from the first `count` of `batch`."""
    zero = splat(0)
    for i in range(0, size, _TILE):
        for f in range(0, i + 1, LANES):
            sums = zero, zero, zero, zero, zero, zero, zero, zero
            for at in range(count):
                sums = _plus(sums, batch[at, i : i + _TILE], load(batch, at, f))
            for step in range(_TILE):
                store(gram, i + step, f, load(gram, i + step, f) + sums[step])


@kernel
def _gram(table: Matrix, roots: Floats, batch: OutMatrix, gram: OutMatrix) -> None:
    for first in range(0, len(table), _BATCH):
        count = min(_BATCH, len(table) - first)
        for at in range(count):
            for f in range(0, len(gram), LANES):
                store(batch, at, f, splat(roots[first + at]) * load(table, first + at, f))
        add_gram(batch, count, len(gram), gram)


@kernel
def _rotate(table: OutMatrix, rotation: Matrix, old: OutMatrix) -> None:
    width, zero = len(rotation), splat(0)
    for first in range(0, len(table), _TILE):
        count = min(_TILE, len(table) - first)
        for at in range(count):
            for f in range(0, width, LANES):
                store(old, at, f, load(table, first + at, f))
                prefetch(table, first + at + _TILE, f)
        for f in range(0, width, LANES):
            sums = zero, zero, zero, zero, zero, zero, zero, zero
            for j in range(np.uint64(width)):
                sums = _plus(sums, old[:, j], load(rotation, j, f))
            for at in range(count):
                store(table, first + at, f, sums[at])
