"""The best low-rank approximation of the matrix with its gaps filled in."""

from functools import cached_property
from typing import Any

import numpy as np

from penchant.data.dataset import Dataset
from penchant.linalg.csr import CSR
from penchant.linalg.dot_search import QueryVectors
from penchant.linalg.products import times_dense
from penchant.model.iterative import IterativeModel
from penchant.model.likes import EitherGoal
from penchant.models.factors.subspace import SubspaceIteration
from penchant.models.factors.tables import factor_arrays, factors_setting, require_room
from penchant.runtime.jit import Doubles, Floats, Matrix
from penchant.runtime.simd import padded
from penchant.scoring.dot import DotScorer
from penchant.scoring.query import Query
from penchant.store.learned import Declared
from penchant.store.snapshot import Snapshot
from penchant.training.loop import Trainer
from penchant.training.search import Search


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
        return SubspaceIteration(self._filled(data.histories, data)[0], self.factors, generator)

    def scorer(self, snapshot: Snapshot) -> DotScorer:
        return _Scorer(self, snapshot)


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
