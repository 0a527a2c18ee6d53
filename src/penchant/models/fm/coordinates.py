"""Gibbs sampling, and alternating least squares, one weight at a time (Rendle 2012 and 2013).

Take one column of degree m and one block. A case's prediction is Σ_a e_{m−a}(its row) o_a, where the o_a are the
polynomials of its other blocks. One pass over the cases adds up, for each row, the errors times o_a and the products
o_a o_b. That is all which the block's weights need, however many cases share a row.

A row's record holds those m sums, the lower triangle of the products, its e_1 … e_{m−1}, and how far each of its
e_1 … e_m has moved since the errors were brought up to date.
"""

from typing import Any

import numpy as np

from penchant.linalg.csr import one_hot
from penchant.models.fm.cases import Cases
from penchant.models.fm.design import Design
from penchant.models.fm.polynomials import Layout, Tables, power_sums
from penchant.models.fm.posterior import USUAL_VARIANCE, draw_precisions
from penchant.models.fm.solver import Solver, Targets
from penchant.runtime.jit import Floats, IntMatrix, Ints, Longs, Matrix, OutFloats, OutMatrix, Single, helper, kernel
from penchant.runtime.pool import run, spans
from penchant.runtime.stack import stack_floats

_CASES_PER_TASK, _MOST_TASKS = 100_000, 16
_START = 30.0
_LEAST_NOISE = 1e-3  # The variance in the noise's hyperprior, which keeps it above 0.
# A history's mean weight counts √length times. With a vague prior, a few ratings would set it for all rare items.
_MEAN_PRECISION = 1e4


def _first_precision(degree: int, columns: int) -> float:
    """Small factors settle soonest; but a few small ones explain so little that the chain can stay near zero."""
    return _START if degree != 2 else min(_START, 1 + columns**2 / 3.5)


class Coordinates(Solver):
    """With `penalties` it finds the mode, and without them it samples, priors and noise included."""

    state = (*Solver.state, "_goals", "_errors", "_lower", "_means", "_precisions")

    def __init__(
        self, design: Design, layout: Layout, targets: Targets, init_sd: float, generator: np.random.Generator,
        penalties: list[float] | None = None,
    ) -> None:  # fmt: skip
        super().__init__(design, layout, targets, init_sd, generator)
        self._samples, sums = penalties is None, power_sums(design.matrix, self._tables)
        self._goals = targets.values.copy()
        self._errors = self._goals - Cases.plain(design.rows).scores(sums)
        self._holders = design.matrix.where(self.used[design.matrix.indices]).transposed()
        self._members = one_hot(np.where(self.used, design.groups, -1), len(design.centred)).transposed()
        expansions = layout.expansion(sums)
        self._lower = [np.empty((size, len(expansions), lower), np.float32) for lower, size in enumerate(layout.sizes)]
        for (degree, order), band in layout.bands.items():
            self._lower[degree - 1][:, :, order - 1] = expansions[:, band].T
        self._means = [np.zeros((size, len(design.centred)), np.float32) for size in layout.sizes]
        self._precisions = [
            np.full_like(means, penalties[at] if penalties else _first_precision(at + 1, len(means)))
            for at, means in enumerate(self._means)
        ]
        # Each task has sums of its own, which must stay cheap to add up.
        worthwhile = design.n_cases // max(_CASES_PER_TASK, 4 * len(design.matrix))
        tasks = min(2 ** int(np.log2(2 * worthwhile) / 2) if worthwhile > 1 else 1, _MOST_TASKS)
        self._tasks = spans(design.n_cases, -(-design.n_cases // tasks))

    def step(self, epoch: int) -> float:
        count, generator = len(self._errors), self._generator
        if self.targets.binary:
            self._move_goals()
        elif self._samples and epoch:
            self.noise = 1 / float(draw_precisions(np.array(count * self._loss()), count, _LEAST_NOISE, generator))
        shift = float(self._errors.mean(dtype=np.float64))
        shift += self._samples * generator.standard_normal() * (self.noise / count) ** 0.5
        self.bias += shift
        self._errors -= np.float32(shift)
        for degree, size in enumerate(self.layout.sizes, 1):
            columns = self._tables[degree - 1][:, :size].T.copy()
            self._sweep(degree, columns)
            self._tables[degree - 1][:, :size] = columns.T
            if self._samples:
                self._draw_priors(degree, columns)
        return self._loss() * self.targets.unit**2

    def _loss(self) -> float:
        return float(np.square(self._errors).mean(dtype=np.float64))

    def _move_goals(self) -> None:
        """A label is the sign of a hidden number with unit noise (Albert and Chib 1993), which is then the target."""
        from scipy.special import log_ndtr, ndtri_exp

        signs = self.targets.values
        margins = (signs * (self._goals - self._errors)).astype(np.float64)
        if self._samples:
            beyond = -ndtri_exp(log_ndtr(margins) - self._generator.standard_exponential(len(signs)) - 1e-12)
        else:
            beyond = np.exp(-(margins**2) / 2 - log_ndtr(margins)) / np.sqrt(2 * np.pi)
        self._goals, self._errors = ((signs * part).astype(np.float32) for part in (margins + beyond, beyond))

    def _sweep(self, degree: int, columns: OutMatrix) -> None:
        design, holders, tasks, lower = self.design, self._holders, self._tasks, self._lower[degree - 1]
        count = degree * (degree + 3) // 2
        records = np.zeros((len(design.matrix), count + 2 * degree - 1), np.float32)
        sums = np.zeros((len(tasks) * len(records), count), np.float32)
        others, noise = np.zeros((design.n_cases, degree - 1), np.float32), np.zeros(len(holders), np.float32)
        priors = self._means[degree - 1], self._precisions[degree - 1]

        def visit(block: int) -> None:
            def work(at: int) -> None:
                own = sums[at * len(records) :][: len(records)]
                _visit(design.rows, block, tasks[at].start, tasks[at].stop, degree, records, others, self._errors, own)

            run(work, range(len(tasks)))

        for column, weights in enumerate(columns):
            records[:, count : count + degree - 1] = lower[column]
            if self._samples:
                self._generator.standard_normal(dtype=np.float32, out=noise)
            for block, (rows, features) in enumerate(zip(design.row_spans, design.feature_spans, strict=True)):
                visit(block)
                _settle(
                    holders.indptr[features.start : features.stop + 1], holders.indices, holders.data,
                    design.groups[features], priors[0][column], priors[1][column], 1 / self.noise, noise[features],
                    rows.start, rows.stop, degree, sums, records, weights[features],
                )  # fmt: skip
            lower[column] = records[:, count : count + degree - 1]
        visit(0)  # This takes the last moves off the errors.

    def _draw_priors(self, degree: int, columns: Matrix) -> None:
        members, groups, generator = self._members.to_scipy(), self.design.groups, self._generator
        counts, precisions = self._members.lengths(), self._precisions[degree - 1]
        posterior = _MEAN_PRECISION + precisions * counts
        means = (
            precisions * (members @ columns.T).T + generator.standard_normal(posterior.shape) * posterior**0.5
        ) / posterior
        self._means[degree - 1] = means = (means * self.design.centred).astype(np.float32, order="C")
        squares = (members @ np.square(columns - means[:, groups]).T).T
        variance = USUAL_VARIANCE ** (2 / max(degree, 2))
        self._precisions[degree - 1] = np.ascontiguousarray(draw_precisions(squares, counts, variance, generator))

    def drawn_tables(self) -> Tables:
        """`tables`, with the features that no case has drawn from their priors."""
        tables, groups = [table.copy() for table in self._tables], self.design.groups[~self.used]
        for table, precisions in zip(tables, self._precisions, strict=True):
            deviations = precisions[:, groups].T ** -0.5
            table[~self.used, : len(precisions)] = self._generator.normal(0, deviations)
        return self._in_units(tables)


@helper
def _visit_of(rows: IntMatrix, block: int, first: int, stop: int, arrays: Any, degree: int, blocks: int) -> None:
    records, others, errors, sums = arrays
    count, o, running = degree * (degree + 3) // 2, stack_floats(), stack_floats()
    top_move, own, before = count + 2 * degree - 2, rows[block], rows[block - 1]
    current = np.uint32(own[first])
    for at in range(count):
        running[at] = sums[current, at]
    for case in range(np.uint64(first), np.uint64(stop)):
        moved = np.uint32(before[case])
        error = errors[case] - records[moved, top_move]
        o[0] = 1
        for a in range(1, degree):
            error -= records[moved, top_move - a] * others[case, a - 1]
            o[a] = 0
        errors[case] = error
        for back in range(1, blocks):
            row = moved if back == 1 else np.uint32(rows[block - back, case])
            for a in range(degree - 1, 0, -1):
                for s in range(a):
                    o[a] += o[a - 1 - s] * records[row, count + s]
        for a in range(1, degree):
            others[case, a - 1] = o[a]
        if np.uint32(own[case]) != current:  # In a sorted block, sums stay in registers from case to case.
            for at in range(count):
                sums[current, at] = running[at]
            current = np.uint32(own[case])
            for at in range(count):
                running[at] = sums[current, at]
        for a in range(degree):
            running[a] += error * o[a]
            for b in range(a + 1):
                running[degree + a * (a + 1) // 2 + b] += o[a] * o[b]
    for at in range(count):
        sums[current, at] = running[at]


@kernel
def _visit(
    rows: IntMatrix, block: int, first: int, stop: int, degree: int,
    records: Matrix, others: OutMatrix, errors: OutFloats, sums: OutMatrix,
) -> None:  # fmt: skip
    """Take the previous block's moves off some cases' errors, and add those cases to this block's sums."""
    arrays = records, others, errors, sums
    # With constants, the usual shapes are compiled on their own.
    if degree == 2 and len(rows) == 2:
        _visit_of(rows, block, first, stop, arrays, 2, 2)
    elif degree == 2 and len(rows) == 3:
        _visit_of(rows, block, first, stop, arrays, 2, 3)
    elif degree == 2:
        _visit_of(rows, block, first, stop, arrays, 2, len(rows))
    elif degree == 1:
        _visit_of(rows, block, first, stop, arrays, 1, 1)
    elif degree == 3:
        _visit_of(rows, block, first, stop, arrays, 3, len(rows))
    else:
        _visit_of(rows, block, first, stop, arrays, degree, len(rows))


@helper
def _slopes(records: OutMatrix, row: int, x: np.float32, weight: np.float32, degree: int, h: Any, bent: Any) -> None:
    """A case's slope in this weight is Σ h_a o_a. `bent` is h times the row's products."""
    h[degree - 1] = x
    for a in range(1, degree):
        h[degree - 1 - a] = x * (records[row, degree * (degree + 3) // 2 + a - 1] - weight * h[degree - a])
    for a in range(degree):
        bent[a] = records[row, degree + a * (a + 1) // 2] * h[0]
        for b in range(1, degree):
            bent[a] += records[row, degree + max(a, b) * (max(a, b) + 1) // 2 + min(a, b)] * h[b]


@helper
def _settle_of(holders: Any, priors: Any, degree: int, records: OutMatrix, weights: OutFloats) -> None:
    (starts, rows, values), (groups, means, precisions, sharpness, noise) = holders, priors
    count, h, bent = degree * (degree + 3) // 2, stack_floats(), stack_floats()
    for feature in range(len(weights)):
        first, stop, weight = np.uint64(starts[feature]), np.uint64(starts[feature + 1]), weights[feature]
        pull = curvature = 0.0
        for entry in range(first, stop):
            row = np.uint32(rows[entry])
            _slopes(records, row, values[entry], weight, degree, h, bent)
            own_pull, own_curvature = h[0] * records[row, 0], h[0] * bent[0]
            for a in range(1, degree):
                own_pull += h[a] * records[row, a]
                own_curvature += h[a] * bent[a]
            pull += own_pull
            curvature += own_curvature
        prior = precisions[groups[feature]]
        precision = prior + sharpness * max(curvature, 0.0)
        if first == stop or not precision > 1e-12:
            continue
        move = (sharpness * pull + prior * (means[groups[feature]] - weight)) / precision
        step = np.float32(move + noise[feature] / np.sqrt(precision))
        weights[feature] = weight + step
        for entry in range(first, stop):
            row = np.uint32(rows[entry])
            _slopes(records, row, values[entry], weight, degree, h, bent)
            for a in range(degree):
                records[row, a] -= step * bent[a]
            records[row, count + 2 * degree - 2] += step * h[0]
            for a in range(degree - 1):
                records[row, count + a] += step * h[degree - 1 - a]


@kernel
def _settle(
    indptr: Longs, rows: Ints, values: Floats, groups: Ints, means: Floats, precisions: Floats, sharpness: Single,
    noise: Floats, first_row: int, stop_row: int, degree: int, sums: OutMatrix, records: OutMatrix, weights: OutFloats,
) -> None:  # fmt: skip
    """Draw, or with no noise optimise, each of a block's weights in turn."""
    count = sums.shape[1]
    for row in range(np.uint64(first_row), np.uint64(stop_row)):
        for at in range(count):
            running = np.float32(0)
            for part in range(row, np.uint64(len(sums)), np.uint64(len(records))):
                running += sums[part, at]
                sums[part, at] = 0
            records[row, at] = running
        for at in range(degree):  # The lower polynomials' moves are their ends less their starts.
            records[row, count + degree - 1 + at] = -records[row, count + at] if at < degree - 1 else 0
    holders, priors = (indptr, rows, values), (groups, means, precisions, sharpness, noise)
    if degree == 2:
        _settle_of(holders, priors, 2, records, weights)
    elif degree == 1:
        _settle_of(holders, priors, 1, records, weights)
    elif degree == 3:
        _settle_of(holders, priors, 3, records, weights)
    else:
        _settle_of(holders, priors, degree, records, weights)
    for row in range(np.uint64(first_row), np.uint64(stop_row)):
        for at in range(degree - 1):
            records[row, count + degree - 1 + at] += records[row, count + at]
