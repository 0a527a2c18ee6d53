"""Many small ridge regressions against one fixed table, by preconditioned conjugate gradient.

For each sparse row, with s_j = x·fixed[j] over its entries j, the solver minimises

    Σ_j (weight_j s_j² − 2 pull_j s_j + level_j)  +  Σ_f (a·ridge_f + b·scaled_ridge_f) x_f²

and never forms the k×k system, so a step costs entries × k. The first two of these forms need no
more memory than the row's values v:

- a regression, where there are `offsets`: (v − offset_j − s_j)²;
- a liked cell, less the s_j² that a Gram term has counted for it: weight v, pull and level 1 + v;
  or where v is negative, a zero of weight −v, with no pull;
- anything else, where there are `pulls`: weight v, that pull, and its size as the level.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from penchant.linalg.csr import CSR, NO_VALUES, four_columns
from penchant.runtime.jit import Floats, Ints, Longs, Matrix, OutFloats, OutMatrix, Single, helper, kernel
from penchant.runtime.pool import run, spans_by_cost
from penchant.runtime.sharing import shared
from penchant.runtime.simd import LANES, fma, load, padded_zeros, prefetch, splat, store, total, totals

_RIDGE, _SCALED_RIDGE, _SPREAD = range(3)
_SOLUTION, _RESIDUAL, _DIRECTION, _PRODUCT, _DIAGONAL, _SCALING = range(6)
_ZERO, _ONE, _TINY = np.float32(0), np.float32(1), np.float32(1e-30)
_ROW_COST = 8  # in entries
_LOOKAHEAD = 12  # entries between a prefetch and its use
_MOST_STEPS = 500
_CONVERGED = 1e-12  # what is left to gain, as a share of the row's loss at zero


class Terms(NamedTuple):
    """The rows to solve for."""

    rows: CSR
    scales: Matrix
    """Each row's a and b."""
    pulls: Floats

    @classmethod
    def of(cls, rows: CSR, a: Any = 1, b: Any = None, pulls: Floats = NO_VALUES) -> Self:
        """By default b is the number of entries."""
        scales = np.empty((len(rows), 2), np.float32)
        scales[:, 0], scales[:, 1] = a, rows.lengths() if b is None else b
        return cls(rows, scales, pulls)

    def weights_and_pulls(self) -> tuple[Floats, Floats]:
        """Unless they are for a regression."""
        values = self.rows.data
        return (values, self.pulls) if len(self.pulls) else (abs(values), (1 + values) * (values >= 0))


@dataclass(frozen=True, eq=False)
class LeastSquares:
    """The fixed side of the problem. `fixed` is padded to whole lanes; the vectors need not be."""

    fixed: Matrix
    ridge: NDArray[np.floating]
    scaled_ridge: NDArray[np.floating]
    spread: NDArray[np.floating]
    """A typical entry's fixed[j]², column by column: the preconditioner."""
    offsets: Floats = field(default_factory=lambda: NO_VALUES)

    @classmethod
    def with_constant(
        cls, table: Matrix, ridge: NDArray[np.floating], scaled_ridge: NDArray[np.floating],
        offsets: Floats | None = None, constant: float = 1, uses: Longs | None = None,
    ) -> Self:  # fmt: skip
        """A regression on the columns of `table` and then on a constant, with a ridge for each of those.

        `uses` says how often each row of `table` is an entry.
        """
        size, uses = len(ridge) - 1, np.ones(len(table), np.int64) if uses is None else uses
        fixed = padded_zeros(len(table), size + 1)
        fixed[:, :size], fixed[:, size] = table[:, :size], constant
        spread = np.einsum("i,ij,ij->j", (uses / max(int(uses.sum()), 1)).astype(np.float32), fixed, fixed)[: size + 1]
        offsets = np.zeros(len(table), np.float32) if offsets is None else offsets
        return cls(shared(fixed), ridge, scaled_ridge, spread, offsets)

    def improve(self, terms: Terms, span: slice, solutions: OutMatrix, steps: int | None, stride: float = 1) -> float:
        """Move `solutions`, one for each row in `span`, by `steps` or else to their optima. Returns their loss.

        The whole move is multiplied by `stride`. Anything under 2 still lowers the loss.
        """
        rows = terms.rows
        return _improve(
            rows.indptr[span.start : span.stop + 1], rows.indices, rows.data, terms.pulls, terms.scales[span],
            self.fixed, self.offsets, self._by_column, solutions, steps or _MOST_STEPS, _CONVERGED, stride,
            padded_zeros(6, self.fixed.shape[1]),
        )  # fmt: skip

    def improve_all(self, terms: Terms, solutions: OutMatrix, steps: int | None = None) -> float:
        return sum(run(lambda span: self.improve(terms, span, solutions[span], steps), row_spans(terms.rows)))

    def solve(self, terms: Terms) -> OutMatrix:
        solutions = padded_zeros(len(terms.rows), self.fixed.shape[1])
        self.improve_all(terms, solutions)
        return solutions

    def penalty(self, scales: Matrix, solutions: Matrix) -> float:
        """The ridge terms of these solutions."""
        squares = np.square(solutions[:, : len(self.ridge)])
        return float(scales[:, 0] @ (squares @ self.ridge) + scales[:, 1] @ (squares @ self.scaled_ridge))

    def contributions(self, terms: Terms, probe: NDArray[np.floating]) -> NDArray[np.float64]:
        """x·probe at one row's optimum, split into what each of its entries pulls in."""
        size, row, (a, b) = len(self.ridge), terms.rows, terms.scales[0]
        fixed, values = self.fixed[row.indices, :size].astype(np.float64), row.data.astype(np.float64)
        if len(self.offsets):
            weights, pulls = np.ones_like(values), values - self.offsets[row.indices]
        else:
            weights, pulls = (part.astype(np.float64) for part in terms.weights_and_pulls())
        system = (fixed.T * weights) @ fixed + np.diag(a * self.ridge + b * self.scaled_ridge)
        return pulls * (fixed @ np.linalg.lstsq(system, probe[:size])[0])

    @cached_property
    def _by_column(self) -> Matrix:
        columns = padded_zeros(3, self.fixed.shape[1])
        columns[:, : len(self.ridge)] = self.ridge, self.scaled_ridge, self.spread
        return columns


def row_spans(rows: CSR) -> list[slice]:
    """Tasks big enough to hide their overhead, and small enough to share out and to interrupt."""
    cost = rows.size + _ROW_COST * len(rows)
    if cost < 20_000:
        return [slice(0, len(rows))]
    parts = 2 ** int(np.log2(cost / 4000) / 2 + 0.5)
    return spans_by_cost(rows.indptr + _ROW_COST * np.arange(len(rows) + 1), parts)


def dots(rows: CSR, solutions: Matrix, fixed: Matrix) -> Floats:
    """s_j for every entry."""
    result = np.empty(rows.size, np.float32)
    run(
        lambda span: _dots(rows.indptr[span.start : span.stop + 1], rows.indices, solutions[span], fixed, result),
        row_spans(rows),
    )
    return result


@kernel
def _dots(indptr: Longs, columns: Ints, solutions: Matrix, fixed: Matrix, result: OutFloats) -> None:
    for row in range(len(solutions)):
        for entry in range(indptr[row], indptr[row + 1]):
            product = splat(0)
            for f in range(0, fixed.shape[1], LANES):
                product = fma(load(solutions, row, f), load(fixed, columns[entry], f), product)
            result[entry] = total(product)


@helper
def _terms(
    values: Floats, pulls: Floats, offsets: Floats, entry: int, column: int, real: bool
) -> tuple[np.float32, np.float32, np.float32]:
    """An entry's weight, pull and level. Entries that only fill up a group of four have none."""
    if not real:
        return _ZERO, _ZERO, _ZERO
    value = values[np.uint64(entry)]
    if len(offsets):
        target = value - offsets[column]
        return _ONE, target, target * target
    if len(pulls):
        return value, pulls[entry], abs(pulls[entry])
    pull = (_ONE + value) * np.float32(value >= 0)
    return abs(value), pull, pull


@helper
def _visit(
    first: int, stop: int, columns: Ints, values: Floats, pulls: Floats, fixed: Matrix, offsets: Floats,
    work: OutMatrix, source: int, sink: int, opening: bool, spill: bool,
) -> tuple[np.float32, np.float32, np.float32]:  # fmt: skip
    """One pass over a row's entries, four at a time, with s_j = work[source]·fixed[j].

    Adds Σ (pull_j − weight_j s_j) fixed[j] to work[sink] if `spill`; pulls count only when
    `opening`. Returns Σ (weight_j s_j² − 2 pull_j s_j), Σ weight_j and Σ level_j.
    """
    width, last = fixed.shape[1], stop - 1
    loss = weight = level = _ZERO
    for a in range(first, stop, 4):
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        column_a, column_b, column_c, column_d = four_columns(columns, a, last)
        ahead = four_columns(columns, a + _LOOKAHEAD, len(columns) - 1)
        sum_a = sum_b = sum_c = sum_d = splat(0)
        for f in range(0, width, LANES):
            if opening:
                prefetch(fixed, ahead[0], f), prefetch(fixed, ahead[1], f)
                prefetch(fixed, ahead[2], f), prefetch(fixed, ahead[3], f)
            x = load(work, source, f)
            sum_a = fma(x, load(fixed, column_a, f), sum_a)
            sum_b = fma(x, load(fixed, column_b, f), sum_b)
            sum_c = fma(x, load(fixed, column_c, f), sum_c)
            sum_d = fma(x, load(fixed, column_d, f), sum_d)
        s_a, s_b, s_c, s_d = totals(sum_a, sum_b, sum_c, sum_d)
        weight_a, pull_a, level_a = _terms(values, pulls, offsets, a, column_a, True)
        weight_b, pull_b, level_b = _terms(values, pulls, offsets, b, column_b, b > a)
        weight_c, pull_c, level_c = _terms(values, pulls, offsets, c, column_c, c > b)
        weight_d, pull_d, level_d = _terms(values, pulls, offsets, d, column_d, d > c)
        if opening:
            weight += (weight_a + weight_b) + (weight_c + weight_d)
            level += (level_a + level_b) + (level_c + level_d)
        else:
            pull_a = pull_b = pull_c = pull_d = _ZERO
        gap_a, gap_b = fma(-weight_a, s_a, pull_a), fma(-weight_b, s_b, pull_b)
        gap_c, gap_d = fma(-weight_c, s_c, pull_c), fma(-weight_d, s_d, pull_d)
        loss -= fma(s_a, gap_a + pull_a, s_b * (gap_b + pull_b)) + fma(s_c, gap_c + pull_c, s_d * (gap_d + pull_d))
        if spill:
            for f in range(0, width, LANES):
                added = fma(splat(gap_a), load(fixed, column_a, f), splat(gap_b) * load(fixed, column_b, f))
                added = fma(splat(gap_c), load(fixed, column_c, f), added)
                added = fma(splat(gap_d), load(fixed, column_d, f), added)
                store(work, sink, f, load(work, sink, f) + added)
    return loss, weight, level


@helper
def _apply_ridge(work: OutMatrix, source: int, sink: int) -> np.float32:
    """Set work[sink] to −diagonal × work[source], and return the penalty of work[source]."""
    penalty = splat(0)
    for f in range(0, work.shape[1], LANES):
        x = load(work, source, f)
        pushed = x * load(work, _DIAGONAL, f)
        penalty = fma(pushed, x, penalty)
        store(work, sink, f, splat(0) - pushed)
    return total(penalty)


@kernel
def _improve(
    indptr: Longs, columns: Ints, values: Floats, pulls: Floats, scales: Matrix, fixed: Matrix, offsets: Floats,
    by_column: Matrix, solutions: OutMatrix, steps: int, tolerance: Single, stride: Single, work: OutMatrix,
) -> float:  # fmt: skip
    width = fixed.shape[1]
    total_loss = 0.0
    for row in range(len(indptr) - 1):
        first, stop = indptr[row], indptr[row + 1]
        for f in range(0, width, LANES):
            ridge = splat(scales[row, 0]) * load(by_column, _RIDGE, f)
            store(work, _DIAGONAL, f, fma(splat(scales[row, 1]), load(by_column, _SCALED_RIDGE, f), ridge))
            store(work, _SOLUTION, f, load(solutions, row, f) if stop > first else splat(0))
        penalty = _apply_ridge(work, _SOLUTION, _RESIDUAL)
        loss, weight, level = _visit(
            first, stop, columns, values, pulls, fixed, offsets, work, _SOLUTION, _RESIDUAL, True, True
        )
        total_loss += np.float64(loss) + penalty + level
        squares = splat(0)
        for f in range(0, width, LANES):
            curvature = fma(splat(weight), load(by_column, _SPREAD, f), load(work, _DIAGONAL, f))
            scaling = splat(1) / (curvature + splat(_TINY))
            residual = load(work, _RESIDUAL, f)
            squares = fma(residual * scaling, residual, squares)
            store(work, _SCALING, f, scaling)
            store(work, _DIRECTION, f, residual * scaling)
        remaining = total(squares)
        for step in range(steps):
            if not remaining > tolerance * level:
                break
            more = step + 1 < steps  # The last step needs no new residual, which halves its cost.
            bend = _apply_ridge(work, _DIRECTION, _PRODUCT)
            bend += _visit(
                first, stop, columns, values, pulls, fixed, offsets, work, _DIRECTION, _PRODUCT, False, more
            )[0]
            if not bend > _TINY:
                break
            length = remaining / bend
            total_loss -= stride * (2 - stride) * length * remaining
            squares = splat(0)
            for f in range(0, width, LANES):
                store(
                    work,
                    _SOLUTION,
                    f,
                    fma(splat(length), load(work, _DIRECTION, f), load(work, _SOLUTION, f)),
                )
                residual = fma(splat(length), load(work, _PRODUCT, f), load(work, _RESIDUAL, f))
                squares = fma(residual * load(work, _SCALING, f), residual, squares)
                store(work, _RESIDUAL, f, residual)
            before, remaining = remaining, total(squares)
            for f in range(0, width if more else 0, LANES):
                downhill = load(work, _RESIDUAL, f) * load(work, _SCALING, f)
                store(work, _DIRECTION, f, fma(splat(remaining / before), load(work, _DIRECTION, f), downhill))
        for f in range(0, width, LANES):
            reached = load(work, _SOLUTION, f)
            beyond = splat(stride - 1 if stop > first else 0)
            store(solutions, row, f, fma(beyond, reached - load(solutions, row, f), reached))
    return total_loss
