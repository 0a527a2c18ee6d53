"""The sums over sets of features that a factorization machine is made of.

In one column of factors, e_m is the sum over all sets of m features of the product of their v_p x_p:
the ANOVA kernel. It follows from the power sums P_s = Σ (v_p x_p)ˢ by Newton's identities. Power sums
simply add, so a user's and an item's can be made once and put together for each case.

Between two sets of features, e_m = Σ_a e_a(first)·e_{m−a}(second). The terms with a = 0 and a = m belong to one
set alone, and the rest is a dot product. A set's *expansion* holds its own terms, and then its e_1 … e_{m−1}.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from penchant.linalg.csr import CSR
from penchant.linalg.dot_search import QueryVectors
from penchant.linalg.least_squares import row_spans
from penchant.runtime.jit import Floats, Ints, Longs, Matrix, OutFloats, OutMatrix, helper, kernel
from penchant.runtime.pool import run
from penchant.runtime.simd import LANES, load, padded, padded_zeros, splat, store, total

MOST_DEGREE = 8
Tables = list[OutMatrix]
"""For each degree from 1, a row for each feature, padded to whole lanes."""


class Powers(NamedTuple):
    """For one degree m, a row for each set of features."""

    lower: OutMatrix
    """P_1 … P_{m−1} side by side."""
    top: OutFloats
    """P_m, of which only the sum over the columns is ever needed."""

    def minus(self, other: Powers) -> Powers:
        return Powers(self.lower - other.lower, self.top - other.top)


Sums = list[Powers]


@dataclass(frozen=True)
class Layout:
    sizes: tuple[int, ...]
    """The number of columns of each degree, from the linear one."""

    @cached_property
    def bands(self) -> dict[tuple[int, int], slice]:
        """Where in an expansion the e_a of degree m are, by (m, a)."""
        bands, first = {}, 1
        for degree, size in enumerate(self.sizes, 1):
            for order in range(1, degree):
                bands[degree, order], first = slice(first, first + size), first + size
        return bands

    @cached_property
    def width(self) -> int:
        return 1 + sum(size * lower for lower, size in enumerate(self.sizes))

    def expansion(self, sums: Sums) -> OutMatrix:
        result = np.zeros((len(sums[0].top), self.width), np.float32)
        for degree, (size, powers) in enumerate(zip(self.sizes, sums, strict=True), 1):
            polynomials, own = _symmetric(powers, degree)
            result[:, 0] += own
            for order, part in enumerate(polynomials, 1):
                result[:, self.bands[degree, order]] = part[:, :size]
        return result

    def tables(self, expansions: Matrix) -> Tables:
        """The factors of features, from the expansion of each alone."""
        higher = (expansions[:, self.bands[degree, 1]] for degree in range(2, len(self.sizes) + 1))
        return [padded(table) for table in (expansions[:, :1], *higher)]

    def facing(self, expansions: Matrix) -> OutMatrix:
        """With the e_a in the order in which they multiply another set's."""
        parts = (expansions[..., self.bands[degree, degree - order]] for degree, order in self.bands)
        return np.concatenate([expansions[..., :1], *parts], axis=-1)

    def joined(self, first: Matrix, second: Matrix) -> OutMatrix:
        """The expansion of both sets of features together."""
        result = first + second
        result[:, 0] += (first * self.facing(second))[:, 1:].sum(axis=1)
        for (degree, order), band in self.bands.items():
            for part in range(1, order):
                result[:, band] += first[:, self.bands[degree, part]] * second[:, self.bands[degree, order - part]]
        return result


def as_vectors(expansions: Matrix) -> QueryVectors:
    return QueryVectors(expansions[:, 1:].copy(), expansions[:, 0].copy())


def as_expansions(queries: QueryVectors) -> OutMatrix:
    return np.column_stack([queries.offsets, queries.vectors])


def power_sums(rows: CSR, tables: Tables) -> Sums:
    sums = [blank_powers(len(rows), lower * table.shape[1]) for lower, table in enumerate(tables)]

    def work(span: slice) -> None:
        starts = rows.indptr[span.start : span.stop + 1]
        for table, (lower, top) in zip(tables, sums, strict=True):
            _add_powers(starts, rows.indices, rows.data, table, lower[span], top[span])

    run(work, row_spans(rows))
    return sums


def blank_powers(rows: int, width: int) -> Powers:
    return Powers(padded_zeros(rows, width), np.zeros(rows, np.float32))


def _symmetric(powers: Powers, degree: int) -> tuple[list[Matrix], Floats]:
    """e_1 … e_{m−1}, and e_m summed over the columns."""
    signed = [part * np.float32((-1) ** s) for s, part in enumerate(np.split(powers.lower, max(degree - 1, 1), axis=1))]
    found: list[Any] = []
    for order in range(1, degree):
        found.append(
            sum((e * signed[order - at - 2] for at, e in enumerate(found)), signed[order - 1]) / np.float32(order)
        )
    products = (np.einsum("ij,ij->i", e, signed[degree - at - 2]) for at, e in enumerate(found))
    return found, sum(products, powers.top * np.float32((-1) ** (degree - 1))) / np.float32(degree)


@helper
def _add_powers_of(
    indptr: Longs, columns: Ints, values: Floats, table: Matrix, lower: OutMatrix, top: OutFloats, degree: int
) -> None:
    width = table.shape[1]
    for row in range(len(top)):
        highest = splat(0)
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            feature, x, own = np.uint32(columns[entry]), splat(values[entry]), splat(0)
            for f in range(0, width if degree > 1 else LANES, LANES):
                power = term = x * load(table, feature, f)
                for s in range(degree - 1):
                    store(lower, row, s * width + f, load(lower, row, s * width + f) + power)
                    power = power * term
                own = own + power
            highest = highest + own
        top[row] = total(highest)


@kernel
def _add_powers(indptr: Longs, columns: Ints, values: Floats, table: Matrix, lower: OutMatrix, top: OutFloats) -> None:
    degree = lower.shape[1] // table.shape[1] + 1
    if degree == 2:  # With a constant, the usual degrees are compiled on their own.
        _add_powers_of(indptr, columns, values, table, lower, top, 2)
    elif degree == 1:
        _add_powers_of(indptr, columns, values, table, lower, top, 1)
    else:
        _add_powers_of(indptr, columns, values, table, lower, top, degree)
