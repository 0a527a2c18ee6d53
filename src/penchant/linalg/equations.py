"""All the least-squares problems of one half of an ALS epoch, wherever their rows are held."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from penchant.linalg.csr import CSR
from penchant.linalg.least_squares import Terms, row_spans
from penchant.runtime.jit import Matrix, OutMatrix
from penchant.runtime.pool import run, spans_by_cost

type Improve[Result] = Callable[[Terms, slice, OutMatrix], Result]
"""Is given some terms, a span of their rows, and those rows' solutions to change in place."""
MakeTerms = Callable[[CSR, slice], Terms]
"""Is given some rows, and which ones they are."""

_PART_ENTRIES = 1 << 21
_ENOUGH_TASKS = 32


def part_spans(rows: CSR) -> list[slice]:
    """Few enough entries at a time that temporaries are small, and enough to be worth a sum for each column."""
    return spans_by_cost(rows.indptr, 1 + rows.size // max(_PART_ENTRIES, 16 * rows.width))


class Equations(ABC):
    scales: Matrix
    """Each row's, as in `Terms`."""

    @abstractmethod
    def sweep[Result](self, improve: Improve[Result], solutions: OutMatrix) -> list[Result]:
        """`improve` on every row once. It may be sent to another process, so it should refer to nothing large."""


class LocalEquations(Equations):
    def __init__(self, rows: CSR, make_terms: MakeTerms, first: int = 0) -> None:
        """`rows` are those from `first` on."""
        spans = part_spans(rows)
        self._parts = run(lambda span: make_terms(rows.part(span), slice(first + span.start, first + span.stop)), spans)
        self.scales = np.concatenate([part.scales for part in self._parts])

    def sweep[Result](self, improve: Improve[Result], solutions: OutMatrix) -> list[Result]:
        parts, edges = self._parts, np.cumsum([0, *(len(part.rows) for part in self._parts)])
        tasks = [
            (part, span, solutions[first:stop][span])
            for part, (first, stop) in zip(parts, pairwise(edges), strict=True)
            for span in (row_spans(part.rows) if len(parts) < _ENOUGH_TASKS else [slice(0, len(part.rows))])
        ]
        return run(lambda task: improve(*task), tasks)
