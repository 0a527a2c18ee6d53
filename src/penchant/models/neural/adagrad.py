"""Adagrad (Duchi, Hazan and Singer 2011) on the rows of a table that a batch has used."""

from collections.abc import Callable

import numpy as np

from penchant.linalg.csr import CSR
from penchant.linalg.products import add_row_product
from penchant.models.neural.lbfgs import combine
from penchant.runtime.jit import Doubles, Floats, Ints, Longs, Matrix, OutMatrix, Single, helper, kernel
from penchant.runtime.pool import run, spans_by_cost
from penchant.runtime.simd import LANES, fma, load, padded_zeros, root, splat, store
from penchant.runtime.state import Stateful

_CELLS_PER_TASK, _MOST_TASKS = 1 << 20, 8


class Adagrad(Stateful):
    """θ −= lr·g / √(1 + Σ g²), for each weight of a table that is padded to whole lanes."""

    state = ("table", "average", "_squares")

    def __init__(self, table: OutMatrix, lr: float, decays: Doubles | float, by_column: Matrix | None = None) -> None:
        """For each use of a row, its weights are added to its gradient, times the row's decay and their column's."""
        self.table, self._lr, self._decays = table, lr, np.full(len(table), decays, np.float32)
        self._by_column = np.ones_like(table, shape=(1, table.shape[1])) if by_column is None else by_column
        self.average, self._squares = padded_zeros(*table.shape), padded_zeros(*table.shape)
        self.average[:], self._squares[:] = table, 1

    def descend(self, uses: CSR, signals: Matrix) -> None:
        """Step against the gradient usesᵀ × signals. `uses` has a row for each signal and a column for each row."""
        self.sweep(uses.transposed(), lambda *rows: _descend(signals, *rows))

    def sweep[Result](self, by_row: CSR, work: Callable[..., Result]) -> list[Result]:
        """Call `work` on parts of the table, with the arguments that `_descend` has after its first."""
        width = self.table.shape[1]

        def on_part(span: slice) -> Result:
            return work(
                by_row.indptr[span.start : span.stop + 1], by_row.indices, by_row.data, self.table[span],
                self._squares[span], self._decays[span], self._by_column, self._lr, padded_zeros(1, width),
            )  # fmt: skip

        parts = min(by_row.size * width // _CELLS_PER_TASK + 1, _MOST_TASKS)
        return run(on_part, spans_by_cost(by_row.indptr, parts) if parts > 1 else [slice(0, len(by_row))])

    def update_average(self, epoch: int, kept: float) -> None:
        """An average over epochs is free of the noise of single steps. The first epochs are soon forgotten."""
        kept = min(kept, epoch / (epoch + 3))
        combine(self.average, kept, self.average, 1 - kept, self.table)


@helper
def step_row(
    row: int, decay: Single, by_column: Matrix, table: OutMatrix, squares: OutMatrix, lr: Single, gradient: OutMatrix
) -> None:
    """Step against the one row of `gradient`, and clear it."""
    for f in range(0, table.shape[1], LANES):
        weights = load(table, row, f)
        slope = fma(splat(decay) * load(by_column, 0, f), weights, load(gradient, 0, f))
        seen = fma(slope, slope, load(squares, row, f))
        store(squares, row, f, seen)
        store(table, row, f, fma(splat(-lr), slope / root(seen), weights))
        store(gradient, 0, f, splat(0))


@kernel
def _descend(
    signals: Matrix, indptr: Longs, sources: Ints, values: Floats,
    table: OutMatrix, squares: OutMatrix, decays: Floats, by_column: Matrix, lr: Single, gradient: OutMatrix,
) -> None:  # fmt: skip
    for row in range(len(table)):
        first, stop = indptr[row], indptr[row + 1]
        if first < stop:
            add_row_product(first, stop, sources, values, signals, 0, table.shape[1], gradient, 0)
            step_row(row, decays[row] * np.float32(stop - first), by_column, table, squares, lr, gradient)
