"""Adagrad (Duchi, Hazan and Singer 2011) on the rows of a table that a batch has used."""

import numpy as np

from penchant.compute.jit import Floats, Ints, Longs, Matrix, OutMatrix, Single, kernel
from penchant.compute.lanes import LANES, fma, load, padded_zeros, root, splat, store
from penchant.compute.pool import run, spans_by_cost
from penchant.compute.products import add_row_product
from penchant.compute.rows import Rows

_CELLS_PER_TASK, _MOST_TASKS = 1 << 20, 16


class Adagrad:
    """θ −= lr·g / √(1 + Σ g²), for each weight of a table that is padded to whole lanes."""

    def __init__(self, table: OutMatrix, lr: float, decays: Floats | float) -> None:
        """A row's decay, times the row, is added to its gradient for each use."""
        self.table, self._lr, self._decays = table, lr, np.full(len(table), decays, np.float32)
        self._squares = padded_zeros(*table.shape)
        self._squares += 1

    def descend(self, uses: Rows, signals: Matrix) -> None:
        """Step against the gradient usesᵀ × signals. `uses` has a row for each signal and a column for each row."""
        by_row, width = uses.transposed(), self.table.shape[1]

        def work(span: slice) -> None:
            _descend(
                by_row.starts[span.start : span.stop + 1], by_row.columns, by_row.values, signals,
                self.table[span], self._squares[span], self._decays[span], self._lr, padded_zeros(1, width),
            )  # fmt: skip

        run(work, spans_by_cost(by_row.starts, min(uses.size * width // _CELLS_PER_TASK + 1, _MOST_TASKS)))


@kernel
def _descend(
    starts: Longs, sources: Ints, values: Floats, signals: Matrix,
    table: OutMatrix, squares: OutMatrix, decays: Floats, lr: Single, gradient: OutMatrix,
) -> None:  # fmt: skip
    width = table.shape[1]
    for row in range(len(table)):
        if starts[row] == starts[row + 1]:
            continue
        add_row_product(starts[row], starts[row + 1], sources, values, signals, 0, width, gradient, 0)
        decay = splat(decays[row] * np.float32(starts[row + 1] - starts[row]))
        for f in range(0, width, LANES):
            weights = load(table, row, f)
            slope = fma(decay, weights, load(gradient, 0, f))
            seen = fma(slope, slope, load(squares, row, f))
            store(squares, row, f, seen)
            store(table, row, f, fma(splat(-lr), slope / root(seen), weights))
            store(gradient, 0, f, splat(0))
