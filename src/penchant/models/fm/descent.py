"""Stochastic gradient descent for factorization machines, in large batches with AdaGrad's step for each feature.

A batch sums up each row of a block once, however many of its cases share the row, and hands the
gradient back to the row's features once. History features would otherwise make an epoch quadratic.
"""

import numpy as np

from penchant.linalg.least_squares import row_spans
from penchant.models.fm.cases import Cases
from penchant.models.fm.design import Design
from penchant.models.fm.polynomials import Layout, power_sums
from penchant.models.fm.solver import Solver, Targets
from penchant.runtime.jit import Floats, Ints, Longs, Matrix, OutFloats, OutMatrix, Single, kernel
from penchant.runtime.pool import run
from penchant.runtime.simd import LANES, fma, load, padded, padded_zeros, splat, store, total

_FEWEST_BATCHES, _MOST_BATCHES, _FEWEST_CASES = 8, 64, 2048
_FLOOR = 1e-2  # of the summed squares, so that a faint first gradient does not get a whole step


class Descent(Solver):
    """Squared loss, or logistic loss for labels. A penalty counts each time a feature is used, times its x²."""

    state = (*Solver.state, "_squares", "_bias_squares")

    def __init__(
        self, design: Design, layout: Layout, targets: Targets, init_sd: float, generator: np.random.Generator,
        penalties: list[float], lr: float,
    ) -> None:  # fmt: skip
        super().__init__(design, layout, targets, init_sd, generator)
        self._penalties, self._lr, self._matrix = penalties, lr, design.matrix
        self._squares = np.full((len(layout.sizes), len(self.used)), _FLOOR, np.float32)
        self._bias_squares = _FLOOR
        shared_rows = sum(rows.stop - rows.start for rows in design.row_spans[:2]) if len(design.rows) > 1 else 0
        overhead = max(shared_rows + design.matrix.part(slice(0, shared_rows)).size // 16, len(self.used) // 4)
        self._batches = int(np.clip(design.n_cases // max(2 * overhead, _FEWEST_CASES), _FEWEST_BATCHES, _MOST_BATCHES))

    def step(self, epoch: int) -> float:
        dealt = self._generator.integers(self._batches, size=self.design.n_cases, dtype=np.uint8)
        batches = enumerate(np.flatnonzero(dealt == batch) for batch in np.unique(dealt[: 100 * self._batches]))
        loss = sum(self._descend(self._cases(chosen, at), chosen) for at, chosen in batches)
        return loss / len(dealt) * self.targets.unit**2

    def _cases(self, chosen: Longs, batch: int) -> Cases:
        return Cases.plain(self.design.rows[:, chosen])

    def _slopes(self, scores: Floats, chosen: Longs) -> tuple[Floats, float]:
        """The loss's derivative in each score, and the summed loss."""
        targets, scores = self.targets.values[chosen], scores + np.float32(self.bias)
        slopes = -targets * doubts(targets * scores) if self.targets.binary else scores - targets
        slope = float(slopes.sum(dtype=np.float64))
        self._bias_squares += slope * slope
        self.bias -= self._lr * slope / self._bias_squares**0.5
        return slopes, float(np.square(slopes).sum(dtype=np.float64))

    def _descend(self, cases: Cases, chosen: Longs) -> float:
        counted = cases.signs[:, None] * np.square(cases.scales)
        uses = np.bincount(cases.rows.ravel(), counted.ravel(), len(self._matrix)).astype(np.float32)
        needed = np.zeros(len(uses), np.bool_)
        needed[cases.rows] = True
        rows, uses = self._matrix.take(np.flatnonzero(needed)), uses[needed]
        cases = cases._replace(rows=(needed.cumsum(dtype=np.int32) - 1)[cases.rows])
        sums = power_sums(rows, self._tables)
        slopes, loss = self._slopes(cases.scores(sums), chosen)
        gradients, holders = cases.backward(sums, slopes), rows.transposed()

        def work(span: slice) -> None:
            for at, (table, size) in enumerate(zip(self._tables, self.layout.sizes, strict=True)):
                _step(
                    holders.indptr[span.start : span.stop + 1], holders.indices, holders.data, uses, *gradients[at],
                    padded(np.ones((1, size), np.float32)), size, self._lr, self._penalties[at],
                    padded_zeros(1, size), self._squares[at, span], table[span],
                )  # fmt: skip

        run(work, row_spans(holders))
        return loss


def doubts(margins: Floats) -> Floats:
    """σ(−margin)."""
    return np.float32(0.5) - np.float32(0.5) * np.tanh(margins / np.float32(2))


@kernel
def _step(
    indptr: Longs, rows: Ints, values: Floats, uses: Floats, gradients: Matrix, top: Floats, real: Matrix,
    size: Single, lr: Single, reg: Single, gradient: OutMatrix, squares: OutFloats, table: OutMatrix,
) -> None:  # fmt: skip
    width = table.shape[1]
    for feature in range(len(table)):
        first, stop = np.uint64(indptr[feature]), np.uint64(indptr[feature + 1])
        if first == stop:
            continue
        weight = np.float32(0)
        for entry in range(first, stop):
            row, x = np.uint32(rows[entry]), splat(values[entry])
            weight += uses[row] * values[entry] * values[entry]
            for f in range(0, width, LANES):
                term, slope = x * load(table, feature, f), splat(top[row])
                at = gradients.shape[1] - width + f
                while at >= 0:
                    slope, at = fma(slope, term, load(gradients, row, at)), at - width
                store(gradient, 0, f, fma(x, slope, load(gradient, 0, f)))
        length = splat(0)
        for f in range(0, width, LANES):
            slope = fma(splat(reg * weight), load(table, feature, f), load(gradient, 0, f)) * load(real, 0, f)
            store(gradient, 0, f, slope)
            length = fma(slope, slope, length)
        squares[feature] += total(length) / size
        rate = splat(-lr / np.sqrt(squares[feature]))
        for f in range(0, width, LANES):
            store(table, feature, f, fma(rate, load(gradient, 0, f), load(table, feature, f)))
            store(gradient, 0, f, splat(0))
