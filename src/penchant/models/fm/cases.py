"""Predictions for cases that are each made of a few sets of features, and their gradients."""

from typing import Any, NamedTuple

import numpy as np

from penchant.models.fm.polynomials import Powers, Sums, blank_powers
from penchant.runtime.jit import Floats, IntMatrix, Matrix, OutFloats, OutMatrix, helper, kernel
from penchant.runtime.pool import run, spans, thread_count
from penchant.runtime.simd import LANES, LINE, fma, load, padded_zeros, prefetch, splat, store, total

_CASES_PER_TASK = 1 << 12
_LOOKAHEAD = 4


class Cases(NamedTuple):
    rows: IntMatrix
    """For each term and case, a row among the power sums."""
    scales: Matrix
    """What that row's features are multiplied by."""
    signs: Floats
    """For each term, −1 where its features are taken out."""

    @classmethod
    def plain(cls, rows: IntMatrix) -> Cases:
        return cls(np.ascontiguousarray(rows), np.ones(rows.shape, np.float32), np.ones(len(rows), np.float32))

    def scores(self, sums: Sums) -> OutFloats:
        scores = np.zeros(self.rows.shape[1], np.float32)

        def work(span: slice) -> None:
            for degree, powers in enumerate(sums, 1):
                _forward(*self, span.start, span.stop, *powers, degree, _scratch(powers, degree), scores)

        run(work, spans(len(scores), _CASES_PER_TASK))
        return scores

    def backward(self, sums: Sums, slopes: Floats) -> Sums:
        """s times the derivative of Σ slope × score in each P_s. Threads divide the columns between them."""
        results = [blank_powers(*powers.lower.shape) for powers in sums]
        threads = thread_count() if len(slopes) > _CASES_PER_TASK else 1

        def work(task: tuple[int, slice]) -> None:
            (degree, band), powers = task, sums[task[0] - 1]
            scratch = _scratch(powers, degree)
            _backward(*self, slopes, band.start, band.stop, powers.lower, degree, scratch, *results[degree - 1])

        tasks = [(1, slice(0, 0))]
        for degree, powers in enumerate(sums[1:], 2):
            width = powers.lower.shape[1] // (degree - 1)
            tasks += [(degree, band) for band in spans(width, -(-width // LINE // threads) * LINE)]
        run(work, tasks[::-1])
        return results


def _scratch(powers: Powers, degree: int) -> OutMatrix:
    return padded_zeros(2 * degree, powers.lower.shape[1] // max(degree - 1, 1))


@helper
def _newton(terms: Any, case: int, left: int, right: int, lower: Matrix, degree: int, work: OutMatrix) -> None:
    """For some columns of one case, leave each e_s below the degree in row s, and (−1)ˢ⁻¹ P_s in row degree + s."""
    (rows, scales, signs), width = terms, work.shape[1]
    for term in range(len(rows) if degree > 1 else 0):
        row, scale = np.uint32(rows[term, case]), scales[term, case]
        weight, ahead = signs[term] * scale, rows[term, min(np.int64(case) + _LOOKAHEAD, rows.shape[1] - 1)]
        for s in range(1, degree):
            for f in range(left, right, LINE):
                prefetch(lower, ahead, (s - 1) * width + f)
            for f in range(left, right, LANES):
                before = load(work, degree + s, f) if term else splat(0)
                store(work, degree + s, f, fma(splat(weight), load(lower, row, (s - 1) * width + f), before))
            weight *= -scale
    for s in range(1, degree):
        for f in range(left, right, LANES):
            e = load(work, degree + s, f)
            for at in range(1, s):
                e = fma(load(work, at, f), load(work, degree + s - at, f), e)
            store(work, s, f, e * splat(np.float32(1) / np.float32(s)))


@helper
def _top_weight(terms: Any, term: int, case: int, degree: int) -> np.float32:
    _, scales, signs = terms
    weight = signs[term] * scales[term, case]
    for _ in range(degree - 1):
        weight *= -scales[term, case]
    return weight


@helper
def _forward_of(
    terms: Any, first: int, stop: int, lower: Matrix, top: Floats, degree: int, work: OutMatrix, scores: OutFloats
) -> None:
    rows, width = terms[0], work.shape[1]
    for case in range(np.uint64(first), np.uint64(stop)):
        _newton(terms, case, 0, width, lower, degree, work)
        products = splat(0)
        for s in range(1, degree):
            for f in range(0, width, LANES):
                products = fma(load(work, s, f), load(work, 2 * degree - s, f), products)
        score = total(products) if degree > 1 else np.float32(0)
        for term in range(len(rows)):
            score += _top_weight(terms, term, case, degree) * top[np.uint32(rows[term, case])]
        scores[case] += score / np.float32(degree)


@kernel
def _forward(
    rows: IntMatrix, scales: Matrix, signs: Floats, first: int, stop: int, lower: Matrix, top: Floats, degree: int,
    work: OutMatrix, scores: OutFloats,
) -> None:  # fmt: skip
    terms = rows, scales, signs
    if degree == 2:  # With a constant, the usual degrees are compiled on their own.
        _forward_of(terms, first, stop, lower, top, 2, work, scores)
    elif degree == 1:
        _forward_of(terms, first, stop, lower, top, 1, work, scores)
    else:
        _forward_of(terms, first, stop, lower, top, degree, work, scores)


@helper
def _backward_of(
    terms: Any, slopes: Floats, left: int, right: int, lower: Matrix, degree: int, work: OutMatrix, results: Any
) -> None:
    (rows, scales, signs), (lower_result, top_result), width = terms, results, work.shape[1]
    for case in range(np.uint64(len(slopes))):
        _newton(terms, case, left, right, lower, degree, work)
        for term in range(len(rows)):
            row, weight = np.uint32(rows[term, case]), slopes[case] * signs[term] * scales[term, case]
            ahead = rows[term, min(np.int64(case) + _LOOKAHEAD, len(slopes) - 1)]
            for s in range(1, degree):
                for f in range(left, right, LINE):
                    prefetch(lower_result, ahead, (s - 1) * width + f)
                for f in range(left, right, LANES):
                    at = (s - 1) * width + f
                    store(
                        lower_result,
                        row,
                        at,
                        fma(splat(weight), load(work, degree - s, f), load(lower_result, row, at)),
                    )
                weight *= -scales[term, case]
            if left == 0:
                top_result[row] += weight


@kernel
def _backward(
    rows: IntMatrix, scales: Matrix, signs: Floats, slopes: Floats, left: int, right: int, lower: Matrix, degree: int,
    work: OutMatrix, lower_result: OutMatrix, top_result: OutFloats,
) -> None:  # fmt: skip
    terms, results = (rows, scales, signs), (lower_result, top_result)
    if degree == 2:
        _backward_of(terms, slopes, left, right, lower, 2, work, results)
    elif degree == 1:
        _backward_of(terms, slopes, left, right, lower, 1, work, results)
    else:
        _backward_of(terms, slopes, left, right, lower, degree, work, results)
