"""The best low-rank approximation of the matrix with its gaps filled in."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from penchant.data.dataset import Dataset
from penchant.linalg.csr import CSR
from penchant.linalg.dot_search import QueryVectors
from penchant.linalg.products import times_dense
from penchant.model.iterative import IterativeModel
from penchant.model.likes import EitherGoal
from penchant.models.factors.tables import factor_arrays, factors_setting, random_table, require_room
from penchant.runtime.jit import Doubles, Floats, Matrix
from penchant.runtime.pool import run, spans
from penchant.runtime.simd import padded, padded_width
from penchant.scoring.dot import DotScorer
from penchant.scoring.query import Query
from penchant.store.learned import Arrays, Declared
from penchant.store.snapshot import Snapshot
from penchant.training.loop import Trainer
from penchant.training.search import Search

_SPARE_DIRECTIONS = 10
_ROWS_PER_TASK = 4096


class TruncatedSVD(EitherGoal, IterativeModel):
    """The top right singular vectors V of the matrix, with zeros in its missing cells.

        ranking:  r_u V Vᵀ
        ratings:  b_ui + (r_u − b_u·) V Vᵀ, where the matrix holds the residuals r − b_ui

    An epoch is one step of subspace iteration, from a random start with spare directions.

    Cremonesi, Koren and Turrin 2010 ("PureSVD"); Halko, Martinsson and Tropp 2011.
    """

    name = "truncatedsvd"

    factors: int = factors_setting()

    def defaults(self, data: Dataset) -> dict[str, Any]:
        defaults = super().defaults(data)
        pairs = data.histories.size
        # Sparse clicks fall into many small communities, and each needs its own direction.
        wanted = pairs**0.5 / 50 if defaults["goal"] == "rating" else (pairs * data.n_items) ** 0.5 / 1000 + 4
        return defaults | {
            "epochs": 6,
            "factors": int(np.clip(wanted, 1, min(256, max(1, min(data.histories.shape) // 4)))),
        }

    def search(self, data: Dataset) -> Search | None:
        return Search(("factors",))

    def _filled(self, histories: CSR, known: Dataset | Snapshot) -> tuple[CSR, Floats]:
        """The matrix's rows, and each user's offset."""
        if self.goal == "rating":
            return known.biases.centres.deviations(histories)
        return known.scale.strengths(histories, self.strength), np.zeros(len(histories), np.float32)

    def arrays(self) -> Declared:
        return factor_arrays(self.factors)

    def trainer(self, data: Dataset, generator: np.random.Generator) -> Trainer:
        require_room(data, self.factors, tables=2)
        return _SubspaceIteration(self._filled(data.histories, data)[0], self.factors, generator)

    def scorer(self, snapshot: Snapshot) -> DotScorer:
        return _Scorer(self, snapshot)


def _eigen(table: Matrix) -> tuple[Doubles, Doubles]:
    """Of the Gram matrix, largest first. It squares the condition number, and so is summed in float64."""

    def gram(span: slice) -> Doubles:
        rows = table[span].astype(np.float64)
        return rows.T @ rows

    values, vectors = np.linalg.eigh(np.sum(run(gram, spans(len(table), _ROWS_PER_TASK)), axis=0))
    return values[::-1], vectors[:, ::-1]


def _times(table: Matrix, small: Doubles) -> Matrix:
    return np.concatenate(run(lambda span: table[span] @ small.astype(np.float32), spans(len(table), _ROWS_PER_TASK)))


class _SubspaceIteration(Trainer):
    state = ("_users", "_items", "_rotation")

    def __init__(self, matrix: CSR, factors: int, generator: np.random.Generator) -> None:
        self._total = float(np.square(matrix.data, dtype=np.float64).sum())
        # A step multiplies by the matrix twice, which float32 could not hold at 1e-20. A power of 2 rounds nothing.
        self._exponent = math.frexp(math.sqrt(self._total / max(matrix.size, 1)))[1]
        matrix = matrix.with_values(np.ldexp(matrix.data, -self._exponent)) if self._exponent else matrix
        self._by_user, self._by_item, self._factors = matrix, matrix.transposed(), factors
        width = padded_width(factors + _SPARE_DIRECTIONS)
        self._users: Matrix = random_table(len(matrix), width, 1, generator)

    def step(self, epoch: int) -> float:
        pulled = times_dense(self._by_item, self._users)
        values, vectors = _eigen(pulled)
        present = values > 1e-12 * values[0]  # Directions beyond the matrix's rank become zero.
        self._items = _times(pulled, vectors * present / np.sqrt(np.where(present, values, 1)))
        self._users = times_dense(self._by_user, self._items)
        squares, self._rotation = _eigen(self._users)
        return self._total - math.ldexp(squares[: self._factors].sum(), 2 * self._exponent)

    def arrays(self) -> Arrays:
        top = self._rotation[:, : self._factors]
        return {
            "user_factors": np.ldexp(_times(self._users, top), self._exponent),
            "item_factors": _times(self._items, top),
        }


class _Scorer(DotScorer):
    kept_as = ("user_factors",)

    def __init__(self, model: TruncatedSVD, snapshot: Snapshot) -> None:
        super().__init__(
            snapshot.learned["user_factors"],
            snapshot.learned["item_factors"],
            *((snapshot.biases.users, snapshot.biases.centres.items) if model.goal == "rating" else ()),
        )
        self._model, self._snapshot = model, snapshot

    @cached_property
    def _table(self) -> Matrix:
        return padded(self.item_factors)

    def fold_in(self, query: Query) -> QueryVectors:
        rows, offsets = self._model._filled(query.histories, self._snapshot)
        return QueryVectors(times_dense(rows, self._table)[:, : self._model.factors].copy(), offsets)

    def contributions(self, query: Query, item: int) -> Doubles:
        row = self._model._filled(query.histories, self._snapshot)[0]
        terms = row.data * (self.item_factors[row.indices].astype(np.float64) @ self.item_factors[item])
        return query.histories.gathered(row.indices, terms)
