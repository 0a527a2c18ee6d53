"""The top singular vectors of a sparse matrix, by subspace iteration from a random start with spare directions."""

import math

import numpy as np

from penchant.linalg.csr import CSR
from penchant.linalg.products import times_dense
from penchant.models.factors.tables import random_table
from penchant.runtime.jit import Doubles, Matrix
from penchant.runtime.pool import run, spans
from penchant.runtime.simd import padded_width
from penchant.store.learned import Arrays
from penchant.training.loop import Trainer

_SPARE_DIRECTIONS = 10
_ROWS_PER_TASK = 4096
_FAINTEST = 1e-5  # beside the strongest direction, of those that survive rounding to float32


def _eigen(table: Matrix) -> tuple[Doubles, Doubles]:
    """Of the Gram matrix, largest first. It squares the condition number, and so is summed in float64."""

    def gram(span: slice) -> Doubles:
        rows = table[span].astype(np.float64)
        return rows.T @ rows

    values, vectors = np.linalg.eigh(np.sum(run(gram, spans(len(table), _ROWS_PER_TASK)), axis=0))
    return values[::-1], vectors[:, ::-1]


def _times(table: Matrix, small: Doubles) -> Matrix:
    return np.concatenate(run(lambda span: table[span] @ small.astype(np.float32), spans(len(table), _ROWS_PER_TASK)))


class SubspaceIteration(Trainer):
    """Making a basis orthogonal costs more than multiplying it. So a step may take up to `most_powers` more powers of
    the Gram matrix before it does, as far as the weakest direction survives that.
    """

    state = ("_users", "_items", "_rotation", "_powers")

    def __init__(self, matrix: CSR, factors: int, generator: np.random.Generator, most_powers: int = 0) -> None:
        self._most_powers, self._powers = most_powers, 0
        self._total = float(np.square(matrix.data, dtype=np.float64).sum())
        # A step multiplies by the matrix twice, which float32 could not hold at 1e-20. A power of 2 rounds nothing.
        self._exponent = math.frexp(math.sqrt(self._total / max(matrix.size, 1)))[1]
        matrix = matrix.with_values(np.ldexp(matrix.data, -self._exponent)) if self._exponent else matrix
        self._by_user, self._by_item, self._factors = matrix, matrix.transposed(), factors
        width = padded_width(factors + _SPARE_DIRECTIONS)
        self._users: Matrix = random_table(len(matrix), width, 1, generator)

    def step(self, epoch: int) -> float:
        pulled = times_dense(self._by_item, self._users)
        for _ in range(self._powers):
            pulled = times_dense(self._by_item, times_dense(self._by_user, pulled))
        values, vectors = _eigen(pulled)
        present = values > 1e-12 * values[0]  # Directions beyond the matrix's rank become zero.
        self._items = _times(pulled, vectors * present / np.sqrt(np.where(present, values, 1)))
        self._users = times_dense(self._by_user, self._items)
        squares, self._rotation = _eigen(self._users)
        fading = squares[self._factors - 1] / (squares[0] or 1)
        self._powers = sum(bool(fading ** (power + 2) > _FAINTEST) for power in range(self._most_powers))
        return self._total - math.ldexp(squares[: self._factors].sum(), 2 * self._exponent)

    def vectors(self) -> Matrix:
        """The right ones."""
        return _times(self._items, self._rotation[:, : self._factors])

    def arrays(self) -> Arrays:
        left = _times(self._users, self._rotation[:, : self._factors])
        return {"user_factors": np.ldexp(left, self._exponent), "item_factors": self.vectors()}
