"""Weighted matrix factorization, by alternating least squares."""

from functools import cached_property
from typing import Any, Literal

import numpy as np

from penchant.compute.dot_search import Probes
from penchant.compute.jit import Doubles, Floats, Ints, Matrix, OutMatrix
from penchant.compute.lanes import padded, padded_zeros
from penchant.compute.least_squares import LeastSquares, row_spans
from penchant.compute.pool import run, spans
from penchant.compute.rows import Rows
from penchant.core.arrays import Named
from penchant.core.dot_scorer import DotScorer
from penchant.core.iterative import IterativeModel
from penchant.core.settings import setting
from penchant.core.state import State
from penchant.core.training import Stopping, Trainer
from penchant.core.training_set import TrainingSet
from penchant.models.factors.tables import factors_setting, random_table, require_room

_ROTATION_CELLS = 1 << 17


class WMF(IterativeModel):
    """Weighted matrix factorization of clicks, plays or purchases.

        minimise  Σ c_ui (t_ui − q_i·p_u)² + reg (|P|² + |Q|²)  over all cells

    t is 1 for a like and 0 elsewhere. The confidence c is 1 + alpha·count, or
    1 + alpha·log(1 + count/epsilon), for a like, and 1 elsewhere.

    Hu, Koren and Volinsky 2008, "Collaborative Filtering for Implicit Feedback Datasets".
    """

    name = "wmf"
    goals = ("ranking",)
    _stopping = Stopping(usual=15, most=30, patience=2, least_gain=1e-3)

    factors: int = factors_setting()
    reg: float = setting(float, "The penalty on the squares of all factors", least=0, search=(1, 1000))
    alpha: float = setting(
        float, "How fast confidence grows with the count", least=0, most=1e9, search=(0.3, 300)
    )
    confidence: Literal["linear", "log"] = setting(
        str, "By default log where counts differ, unless alpha is given", choices=("linear", "log")
    )
    epsilon: float = setting(float, "The unit of counts in log confidence", above=0)
    cg_steps: int = setting(int, "Conjugate gradient steps for each vector in each epoch", least=1, most=1000)

    def _defaults(self, data: TrainingSet) -> dict[str, Any]:
        return dict(factors=64, reg=30, alpha=1, confidence="linear", epsilon=1, cg_steps=2)

    def _extra_confidence(self, likes: Rows) -> Rows:
        """c − 1 for each like."""
        counts = (
            likes.values if self.confidence == "linear" else np.log1p(likes.values / np.float32(self.epsilon))
        )
        return likes.with_values(np.float32(self.alpha) * counts)

    def _against(self, fixed: Matrix, gram_diagonal: Floats) -> LeastSquares:
        """The problem for one side. The Gram matrix of `fixed`, which stands for all the zeros, is diagonal."""
        return LeastSquares(fixed, gram_diagonal + self.reg, 0 * gram_diagonal, gram_diagonal / len(fixed))

    def _trainer(self, data: TrainingSet, generator: np.random.Generator) -> Trainer:
        require_room(data, self.factors)
        return _Trainer(self, data, generator)

    def _scorer(self, state: State) -> DotScorer:
        return _Scorer(self, state)


class _Trainer(Trainer):
    """Scores do not change when both tables are rotated alike. Before each half of an epoch they are
    turned into the eigenbasis of the fixed side's Gram matrix, so its k×k term costs k a step.
    """

    def __init__(self, model: WMF, data: TrainingSet, generator: np.random.Generator) -> None:
        self._model = model
        self._by_user = model._extra_confidence(data.likes)
        self._by_item = self._by_user.transposed()
        self._users = padded_zeros(data.n_users, model.factors)
        self._items = random_table(data.n_items, model.factors, 0.03, generator)
        self._gram = (self._items.T @ self._items).astype(np.float64)
        self._gram_diagonal = np.zeros(model.factors, np.float32)

    def step(self, epoch: int) -> float:
        self._solve(self._by_user, self._users, self._items)
        return self._solve(self._by_item, self._items, self._users)

    def _solve(self, rows: Rows, solved: OutMatrix, fixed: OutMatrix, to_the_end: bool = False) -> float:
        from scipy.linalg import eigh

        model, factors = self._model, self._model.factors
        gram = self._gram[:factors, :factors].astype(np.float32)
        if not np.isfinite(gram).all():
            return np.inf
        rotation = np.eye(fixed.shape[1], dtype=np.float32)
        eigenvalues, rotation[:factors, :factors] = eigh(gram, driver="evd", check_finite=False)
        self._gram_diagonal = np.maximum(eigenvalues, 0)
        problem = model._against(fixed, self._gram_diagonal)

        def rotate(table: OutMatrix, span: slice) -> None:
            for part in spans(span.stop - span.start, _ROTATION_CELLS // len(rotation)):
                table[span][part] = table[span][part] @ rotation

        def improve(span: slice) -> tuple[float, Matrix]:
            rotate(solved, span)
            loss = problem.improve(rows, span, solved[span], None if to_the_end else model.cg_steps)
            return loss, solved[span].T @ solved[span]

        run(lambda span: rotate(fixed, span), spans(len(fixed), _ROTATION_CELLS // len(rotation)))
        losses, grams = zip(*run(improve, row_spans(rows)), strict=True)
        self._gram = sum(grams, np.zeros_like(self._gram))
        return sum(losses) + model.reg * float(self._gram_diagonal.sum())

    def arrays(self) -> Named:
        factors = self._model.factors
        tables = {"user_factors": self._users[:, :factors], "item_factors": self._items[:, :factors]}
        return tables | {"item_gram_diagonal": self._gram_diagonal}

    def finish(self) -> Named:
        # With users at their exact optimum, a score is a sum over the history, and a stored user
        # gets what a visitor with the same history would.
        self._solve(self._by_user, self._users, self._items, to_the_end=True)
        return self.arrays()


class _Scorer(DotScorer):
    def __init__(self, model: WMF, state: State) -> None:
        super().__init__(
            state.learned("user_factors", state.n_users, model.factors),
            state.learned("item_factors", state.n_items, model.factors),
        )
        self._model, self._state = model, state

    @cached_property
    def _problem(self) -> LeastSquares:
        gram_diagonal = self._state.learned("item_gram_diagonal", self._model.factors)
        return self._model._against(padded(self.members), gram_diagonal)

    def visitors(self, histories: Rows, users: Ints) -> Probes:
        vectors = self._problem.solve(self._model._extra_confidence(self._state.scale.likes(histories)))
        return Probes(
            np.ascontiguousarray(vectors[:, : self._model.factors]), np.zeros(len(users), np.float32)
        )

    def shares(self, history: Rows, user: int, item: int) -> Doubles:
        scale, shares = self._state.scale, np.zeros(history.size)
        likes = self._model._extra_confidence(scale.likes(history))
        shares[scale.is_like(history.values)] = self._problem.shares(likes, self.members[item])
        return shares
