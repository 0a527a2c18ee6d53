"""The best low-rank approximation of the matrix with its gaps filled in."""

from functools import cached_property
from typing import Any

import numpy as np

from penchant.compute.dot_search import Probes
from penchant.compute.jit import Doubles, Floats, Ints, Matrix
from penchant.compute.lanes import padded, padded_width
from penchant.compute.pool import run, spans
from penchant.compute.products import times_dense
from penchant.compute.rows import Rows
from penchant.core.arrays import Named
from penchant.core.dot_scorer import DotScorer
from penchant.core.iterative import IterativeModel
from penchant.core.search import Search
from penchant.core.state import State
from penchant.core.training import Trainer
from penchant.core.training_set import TrainingSet
from penchant.models.factors.tables import factors_setting, random_table, require_room
from penchant.models.from_likes import EitherGoal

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

    def _defaults(self, data: TrainingSet) -> dict[str, Any]:
        defaults = super()._defaults(data)
        pairs = data.histories.size
        # Sparse clicks fall into many small communities, and each needs its own direction.
        wanted = pairs**0.5 / 50 if defaults["goal"] == "rating" else (pairs * data.n_items) ** 0.5 / 1000 + 4
        return defaults | {
            "epochs": 6,
            "factors": int(np.clip(wanted, 1, min(256, max(1, min(data.histories.shape) // 4)))),
        }

    def _search(self, data: TrainingSet) -> Search | None:
        return Search(("factors",))

    def _filled(self, histories: Rows, known: TrainingSet | State) -> tuple[Rows, Floats]:
        """The matrix's rows, and each user's offset."""
        if self.goal == "rating":
            return known.biases.centres.deviations(histories)
        return known.scale.strengths(histories, self.strength), np.zeros(len(histories), np.float32)

    def _trainer(self, data: TrainingSet, generator: np.random.Generator) -> Trainer:
        require_room(data, self.factors, tables=2)
        return _SubspaceIteration(self._filled(data.histories, data)[0], self.factors, generator)

    def _scorer(self, state: State) -> DotScorer:
        return _Scorer(self, state)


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
    def __init__(self, matrix: Rows, factors: int, generator: np.random.Generator) -> None:
        self._by_user, self._by_item, self._factors = matrix, matrix.transposed(), factors
        self._total = float(np.square(matrix.values, dtype=np.float64).sum())
        width = padded_width(factors + _SPARE_DIRECTIONS)
        self._users: Matrix = random_table(len(matrix), width, 1, generator)

    def step(self, epoch: int) -> float:
        pulled = times_dense(self._by_item, self._users)
        values, vectors = _eigen(pulled)
        present = values > 1e-12 * values[0]  # Directions beyond the matrix's rank become zero.
        self._items = _times(pulled, vectors * present / np.sqrt(np.where(present, values, 1)))
        self._users = times_dense(self._by_user, self._items)
        squares, self._rotation = _eigen(self._users)
        return self._total - float(squares[: self._factors].sum())

    def arrays(self) -> Named:
        top = self._rotation[:, : self._factors]
        return {"user_factors": _times(self._users, top), "item_factors": _times(self._items, top)}


class _Scorer(DotScorer):
    kept_as = ("user_factors",)

    def __init__(self, model: TruncatedSVD, state: State) -> None:
        super().__init__(
            state.learned("user_factors", state.n_users, model.factors),
            state.learned("item_factors", state.n_items, model.factors),
            *((state.biases.users, state.biases.centres.items) if model.goal == "rating" else ()),
        )
        self._model, self._state = model, state

    @cached_property
    def _table(self) -> Matrix:
        return padded(self.members)

    def visitors(self, histories: Rows, users: Ints) -> Probes:
        rows, offsets = self._model._filled(histories, self._state)
        return Probes(times_dense(rows, self._table)[:, : self._model.factors].copy(), offsets)

    def shares(self, history: Rows, user: int, item: int) -> Doubles:
        row = self._model._filled(history, self._state)[0]
        terms = row.values * (self.members[row.columns].astype(np.float64) @ self.members[item])
        return history.gathered(row.columns, terms)
