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
# Over-relaxation: moving each side past its optimum saves about a third of the epochs.
_STRIDE = 1.4


class WMF(IterativeModel):
    """Weighted matrix factorization of clicks, plays or purchases.

        minimise  Σ c_ui (t_ui − q_i·p_u)² + reg (|P|² + |Q|²)  over all cells

    t is 1 for a like and 0 elsewhere. The confidence c is 1 + alpha·count, or
    1 + alpha·log(1 + count/epsilon), for a like, and 1 elsewhere.

    Hu, Koren and Volinsky 2008, "Collaborative Filtering for Implicit Feedback Datasets".
    """

    name = "wmf"
    goals = ("ranking",)

    factors: int = factors_setting()
    reg: float = setting(float, "The penalty on the squares of all factors", least=0, search=(1, 1000))
    alpha: float = setting(float, "How fast confidence grows with the count", least=0, search=(0.3, 300))
    confidence: Literal["linear", "log"] = setting(
        str, "By default log where counts differ, unless alpha is given", choices=("linear", "log")
    )
    epsilon: float = setting(float, "The unit of counts in log confidence; by default the least", above=0)
    cg_steps: int = setting(int, "Conjugate gradient steps for each vector in each epoch", least=1, most=1000)

    def _defaults(self, data: TrainingSet) -> dict[str, Any]:
        likes = data.likes
        per_user, per_item = (likes.size / np.count_nonzero(n) for n in (likes.lengths(), likes.column_counts()))
        density, least = per_user * per_item / likes.size, float(likes.values.min())
        confidence = self.confidence or ("log" if self.alpha is None and likes.values.max() > least else "linear")
        typical = float(_counts(likes.values, confidence, self.epsilon or least).mean(dtype=np.float64))
        # The sparser the likes, the more each must weigh against the zeros.
        alpha = 0.8 / density**0.5 / typical if self.alpha is None else self.alpha
        weight = 1 + alpha * typical
        # reg is a threshold on singular values: set it at those of noise, but well below the largest.
        noise, largest = weight**0.5 * (per_user**0.5 + per_item**0.5), weight * (per_user * per_item) ** 0.5
        return {
            "factors": min(128 if likes.size > 300_000 else 64, data.n_users, data.n_items),
            "reg": min(1.3 * noise, 0.25 * largest),
            "alpha": alpha,
            "confidence": confidence,
            "epsilon": least,
            # Heavier likes are further from the preconditioner, which knows only the zeros.
            "cg_steps": 1 if weight <= 2 else 2 if weight <= 100 else 8,
        }

    def _stopping(self) -> Stopping:
        return Stopping(usual=15, fewest=4, most=30, patience=2, least_gain=1e-3, penalty="reg")

    def _extra_confidence(self, likes: Rows) -> Rows:
        """c − 1 for each like."""
        return likes.with_values(np.float32(self.alpha) * _counts(likes.values, self.confidence, self.epsilon))

    def _against(self, fixed: Matrix, gram_diagonal: Floats) -> LeastSquares:
        """The problem for one side. The Gram matrix of `fixed`, which stands for all the zeros, is diagonal."""
        # Without reg, a direction that `fixed` lacks would be free to blow rounding errors up.
        ridge = np.maximum(gram_diagonal + self.reg, 1e-5 * gram_diagonal.max())
        return LeastSquares(fixed, ridge, 0 * gram_diagonal, gram_diagonal / len(fixed))

    def _trainer(self, data: TrainingSet, generator: np.random.Generator) -> Trainer:
        require_room(data, self.factors)
        return _Trainer(self, data, generator)

    def _scorer(self, state: State) -> DotScorer:
        return _Scorer(self, state)


def _counts(counts: Floats, confidence: str, epsilon: float) -> Floats:
    return counts if confidence == "linear" else np.log1p(counts / np.float32(epsilon))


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
        steps, stride = self._model.cg_steps, _STRIDE if epoch else 1
        self._solve(self._by_user, self._users, self._items, steps, stride)
        return self._solve(self._by_item, self._items, self._users, steps, stride)

    def _solve(self, rows: Rows, solved: OutMatrix, fixed: OutMatrix, steps: int | None, stride: float) -> float:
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
            loss = problem.improve(rows, span, solved[span], steps, stride)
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
        self._solve(self._by_user, self._users, self._items, steps=None, stride=1)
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
        return Probes(np.ascontiguousarray(vectors[:, : self._model.factors]), np.zeros(len(users), np.float32))

    def shares(self, history: Rows, user: int, item: int) -> Doubles:
        scale, shares = self._state.scale, np.zeros(history.size)
        likes = self._model._extra_confidence(scale.likes(history))
        shares[scale.is_like(history.values)] = self._problem.shares(likes, self.members[item])
        return shares
