"""Weighted matrix factorization."""

from functools import cached_property, partial
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from penchant.data.dataset import Dataset
from penchant.data.ids import SIDES, Side
from penchant.data.values import Scale
from penchant.linalg.csr import CSR, NO_VALUES
from penchant.linalg.dot_search import QueryVectors
from penchant.linalg.equations import Equations
from penchant.linalg.least_squares import LeastSquares, Terms
from penchant.linalg.tall import gram_of, rotate, table_spans
from penchant.model.iterative import IterativeModel
from penchant.models.factors.all_cells_sgd import AllCellsSGD
from penchant.models.factors.tables import factor_arrays, factors_setting, random_table, require_room
from penchant.runtime.jit import Doubles, Flags, Floats, Ints, Matrix, OutMatrix
from penchant.runtime.pool import run
from penchant.runtime.simd import padded, padded_zeros
from penchant.runtime.state import Stateful
from penchant.scoring.dot import DotScorer
from penchant.scoring.query import Query
from penchant.store.learned import Array, Arrays, Declared
from penchant.store.snapshot import Snapshot
from penchant.training.change import Change
from penchant.training.loop import Stopping, Trainer
from penchant.training.search import Probe, Search
from penchant.training.settings import setting
from penchant.training.tags import Tags

# Over-relaxation: moving each side past its optimum saves about a third of the epochs.
_STRIDE = 1.4
_NUDGE_STEPS = 3
_SMALL = 10_000  # pairs, on which epochs cost next to nothing
_DENSE = 0.01  # From this share of cells on, ALS settles sooner, and the rule for reg has not been seen to miss.


class WMF(IterativeModel):
    """Weighted matrix factorization of clicks, plays or purchases.

        minimise  Σ c_ui (t_ui − q_i·p_u)²  over all cells  +  reg Σ (the row's Σ c)^reg_exponent |p_u or q_i|²

    t is 1 for a like and 0 elsewhere. A like's confidence c is 1 + alpha·count, or
    1 + alpha·log(1 + count/epsilon). An item that was shown and not clicked, or disliked, is a zero
    with the confidence of `dislike_count`, or of its count's size if that is negative. A missing
    cell has confidence 1, or c0·f_iᵃ / Σ f_jᵃ, where f is the item's number of likes and a is
    `popularity_exponent`.

    Hu, Koren and Volinsky 2008, "Collaborative Filtering for Implicit Feedback Datasets"; weights by
    popularity from He et al. 2016, and `reg_exponent` from Rendle et al. 2021.
    """

    name = "wmf"
    tags = Tags(goals=("ranking",), on_cluster={"solver": "als"})

    factors: int = factors_setting()
    reg: float = setting(float, "The penalty on the squares of all factors", least=0, search=(1, 1000))
    alpha: float = setting(float, "How fast confidence grows with the count", least=0, search=(0.3, 300))
    confidence: Literal["linear", "log"] = setting(
        str,
        "How confidence grows with the count; by default log where counts differ and alpha is not given",
        choices=("linear", "log"),
    )
    epsilon: float = setting(float, "The unit of counts in log confidence; by default the smallest count", above=0)
    dislike_count: float = setting(
        float, "The count that a low rating or a count of 0 is given; with 0, they are missing cells", least=0
    )
    missing: Literal["uniform", "popularity"] = setting(
        str,
        "How missing cells are weighted; by popularity if c0 or popularity_exponent is given",
        choices=("uniform", "popularity"),
    )
    c0: float = setting(float, "The total weight of a row of missing cells; by default 1 for each item", above=0)
    popularity_exponent: float = setting(
        float, "The exponent a in the weights by popularity", least=0, most=2, search=(0, 0.75)
    )
    reg_exponent: float = setting(
        float, "How the penalty grows with a row's weight; 0 where reg is given", least=0, most=2
    )
    solver: Literal["als", "sgd"] = setting(
        str, "Alternating least squares, or stochastic gradient descent", default="als", choices=("als", "sgd")
    )
    lr: float = setting(float, "SGD: the learning rate", above=0, is_learning_rate=True)
    lr_decay: float = setting(
        float, "SGD: what the learning rate is multiplied by after each epoch; 1 where lr is given", above=0, most=1
    )
    negatives: int = setting(int, "SGD: random cells for each observed one", least=1, most=1000)
    cg_steps: int = setting(int, "ALS: conjugate gradient steps for each vector in each epoch", least=1, most=1000)

    def defaults(self, data: Dataset) -> dict[str, Any]:
        likes, scale, density, (per_user, per_item) = data.tally, data.scale, data.density, data.mean_likes
        confidence = self.confidence or ("log" if self.alpha is None and likes.most > likes.least else "linear")
        epsilon = self.epsilon or (likes.total / likes.size if scale.weighted else likes.least)
        total = data.summed(lambda part: _counts(scale.likes(part).data, confidence, epsilon).sum(dtype=np.float64))
        typical = float(total) / likes.size
        by_popularity = self.c0 is not None or self.popularity_exponent is not None
        missing = self.missing or ("popularity" if by_popularity else "uniform")
        zero = self.c0 / data.n_items if self.c0 and missing == "popularity" else 1.0
        # The sparser the likes, the more each must weigh against the zeros.
        alpha = max(0.8 * zero / density**0.5 + zero - 1, 0) / typical if self.alpha is None else self.alpha
        weight = (1 + alpha * typical) / zero
        # reg is a threshold on singular values: set it at those of noise, but well below the largest.
        noise, largest = weight**0.5 * (per_user**0.5 + per_item**0.5), weight * (per_user * per_item) ** 0.5
        row_weight = zero * ((data.n_items + weight * per_user) * (data.n_users + weight * per_item)) ** 0.5
        exponent = float(self.reg is None) if self.reg_exponent is None else self.reg_exponent
        easing = min(1, (0.05 / density**0.5) ** 0.25)  # Dense data can afford to keep weaker directions.
        factors = 128 if likes.size > 300_000 else 96 if likes.size > 100_000 or density < _DENSE / 10 else 64
        return {
            "factors": min(factors, data.n_users, data.n_items),
            "reg": zero * easing * min(1.3 * noise, 0.25 * largest) / row_weight**exponent,
            "reg_exponent": exponent,
            "alpha": alpha,
            "confidence": confidence,
            "epsilon": epsilon,
            "dislike_count": (0.25 if data.scale.kind == "counts" else 0.1) * epsilon,
            "missing": missing,
            "c0": data.n_items,
            "popularity_exponent": 0.4,
            "lr": 0.08 / (weight * zero),
            "lr_decay": 0.95 if self.lr is None else 1.0,
            "negatives": int(np.clip(1 / (density * weight), 3, 16)),
            # Heavier likes are further from the preconditioner, which knows only the zeros.
            "cg_steps": 1 if weight <= 2 else 2 if weight <= 100 else 8,
        }

    def stopping(self, data: Dataset) -> Stopping:
        if self.solver == "sgd":
            return Stopping(usual=60, fewest=15, most=150, patience=10, least_gain=2e-3)
        usual = 15 if data.size < _SMALL else 5 if data.density >= _DENSE else 6
        return Stopping(
            usual, fewest=4, most=30, patience=2, least_gain=1e-3, trusted_unless=("reg", "alpha", "cg_steps")
        )

    def search(self, data: Dataset) -> Search | None:
        # Where likes follow popularity and little else, as groceries do, the best reg is several times the rule's.
        probe = Probe({"factors": min(self.factors, 16), "epochs": 3}, (2.5, 1.6)) if data.density < _DENSE else None
        return Search(("reg",), trusts_rule=True, probe=probe) if self.solver == "als" else None

    def inactive_params(self) -> set[str]:
        return {"popularity_exponent"} if self.missing == "uniform" else set()

    def _missing_weights(self, likes_per_item: NDArray[Any]) -> Floats:
        if self.missing == "uniform":
            return np.ones(len(likes_per_item), np.float32)
        shares = np.maximum(likes_per_item, 1, dtype=np.float64) ** self.popularity_exponent
        return (self.c0 * shares / shares.sum()).astype(np.float32)

    def _cells(self, histories: CSR, scale: Scale) -> tuple[CSR, Flags]:
        """c − 1 for each observed cell, negated for a zero; and which of `histories` those are."""
        values, is_like = histories.data, scale.is_like(histories.data)
        counts = scale.counts(values)
        all_liked = np.count_nonzero(is_like) == len(is_like)  # For one visitor, `all` is several times slower.
        if not all_liked:
            against = np.where(values < 0, -values, 0) if scale.kind == "counts" else 0
            counts = np.where(is_like, counts, np.where(against, against, np.float32(self.dislike_count)))
        extra = np.float32(self.alpha) * _counts(counts.astype(np.float32, copy=False), self.confidence, self.epsilon)
        if all_liked:
            return histories.with_values(extra), is_like
        observed = is_like | (extra > 0)
        return histories.with_values(np.where(is_like, extra, -extra)).where(observed), observed

    def _terms(self, cells: CSR, row_weights: Floats, column_weights: Floats) -> Terms:
        """One side's rows, where a missing cell weighs its row's weight times its column's."""
        pulls, weights = NO_VALUES, abs(cells.data)
        if self.missing != "uniform":
            pulls = np.where(cells.data < 0, np.float32(0), 1 + weights)
            weights = 1 + weights - row_weights[cells.row_indices()] * column_weights[cells.indices]
            cells = cells.with_values(weights)
        totals: Any = 1
        if self.reg_exponent:
            totals = cells.with_values(weights).row_sums() + row_weights * column_weights.sum(dtype=np.float64)
        return Terms.of(cells, row_weights, totals**self.reg_exponent, pulls)

    def _against(self, fixed: Matrix, gram_diagonal: Floats, weights: Floats) -> LeastSquares:
        """The weighted Gram matrix of `fixed`, which stands for all the missing cells, must be diagonal."""
        # Without reg, a direction that `fixed` lacks would be free to blow rounding errors up.
        ridge = gram_diagonal if self.reg else np.maximum(gram_diagonal, 1e-5 * gram_diagonal.max())
        return LeastSquares(fixed, ridge, np.full(self.factors, self.reg), gram_diagonal / weights.sum())

    def arrays(self) -> Declared:
        return factor_arrays(self.factors) | {
            "item_gram_diagonal": Array(self.factors),
            "missing_weights": Array("item"),
        }

    def trainer(self, data: Dataset, generator: np.random.Generator) -> Trainer:
        require_room(data, self.factors)
        return (_ALS if self.solver == "als" else _SGD)(self, data, generator)

    def scorer(self, snapshot: Snapshot) -> DotScorer:
        return _Scorer(self, snapshot)

    def catch_up(self, change: Change) -> Arrays:
        data, size = change.data, self.factors
        tables = {side: padded(change.carried(f"{side}_factors")) for side in SIDES}
        liked = data.tally.items if self.missing == "popularity" else data.item_counts
        weights = {"user": np.ones(data.n_users, np.float32), "item": self._missing_weights(liked)}
        diagonal = change.before.learned["item_gram_diagonal"]

        def improve(side: Side, chosen: Ints, steps: int | None) -> None:
            other: Side = "item" if side == "user" else "user"
            rows = data.histories.take(chosen) if side == "user" else change.audiences(chosen)
            terms = self._terms(self._cells(rows, data.scale)[0], weights[side][chosen], weights[other])
            solutions = tables[side][chosen]
            self._against(tables[other], diagonal, weights[other]).improve_all(terms, solutions, steps)
            tables[side][chosen] = solutions

        def turn_to(side: Side) -> Floats:
            eigenvalues, rotation = eigenbasis(gram_of(tables[side], weights[side]), size)
            run(
                lambda part: rotate(part, rotation),
                [one[span] for one in tables.values() for span in table_spans(one)],
            )
            return eigenvalues

        improve("user", change.unsettled, _NUDGE_STEPS)
        if len(change.items):
            diagonal = turn_to("user")
            improve("item", np.setdiff1d(change.due("item"), change.items), self.cg_steps)
            improve("item", change.items, self.cg_steps + _NUDGE_STEPS)
            diagonal = turn_to("item")
        improve("user", change.unsettled, None)
        improve("user", change.settled, None if data.histories.size < 50_000 else self.cg_steps)
        improve("user", np.setdiff1d(change.due("user"), change.users), self.cg_steps)
        factors = {f"{side}_factors": table[:, :size] for side, table in tables.items()}
        return factors | {"item_gram_diagonal": diagonal, "missing_weights": weights["item"]}


def _counts(counts: Floats, confidence: str, epsilon: float) -> Floats:
    return counts if confidence == "linear" else np.log1p(counts / np.float32(epsilon))


def eigenbasis(gram: Matrix, factors: int) -> tuple[Floats, Matrix]:
    """The eigenvalues, and the rotation of padded tables into their basis."""
    rotation = padded_zeros(*gram.shape)
    np.fill_diagonal(rotation, 1)
    eigenvalues, rotation[:factors, :factors] = np.linalg.eigh(gram[:factors, :factors], "L")
    return np.maximum(eigenvalues, 0), rotation


def _moments(table: Matrix, scales: Matrix) -> tuple[Matrix, float]:
    """The Gram matrix, weighted as the rows' missing cells are; and what `reg` multiplies."""
    return gram_of(table, scales[:, 0]), float(np.einsum("ij,ij->i", table, table) @ scales[:, 1])


class _Side(Stateful):
    """Users or items: their vectors, what their missing cells weigh, and their observed cells."""

    state = ("table",)

    def __init__(self, table: OutMatrix, equations: Equations) -> None:
        self.table, self.equations, self.weights = table, equations, equations.scales[:, 0].copy()

    def moments(self) -> tuple[Matrix, float]:
        return _moments(self.table, self.equations.scales)


def _side_terms(model: WMF, scale: Scale, own: Floats, others: Floats, rows: CSR, span: slice) -> Terms:
    return model._terms(model._cells(rows, scale)[0], own[span], others)


class _ALS(Trainer):
    """Scores do not change when both tables are rotated alike. Before each half of an epoch they are
    turned into the eigenbasis of the fixed side's Gram matrix, so its k×k term costs k a step.
    """

    state: ClassVar[tuple[str, ...]] = ("_users", "_items", "_gram", "_squares", "_gram_diagonal")

    def __init__(self, model: WMF, data: Dataset, generator: np.random.Generator) -> None:
        self._model, terms = model, partial(_side_terms, model, data.scale)
        ones, weights = np.ones(data.n_users, np.float32), model._missing_weights(data.tally.items)
        items = random_table(data.n_items, model.factors, 0.03, generator)
        self._items = _Side(items, data.equations("item", partial(terms, weights, ones)))
        users = padded_zeros(data.n_users, model.factors)
        self._users = _Side(users, data.equations("user", partial(terms, ones, weights)))
        self._gram, self._squares = self._items.moments()
        self._gram_diagonal = np.zeros(model.factors, np.float32)

    def step(self, epoch: int) -> float:
        steps, stride = self._model.cg_steps, _STRIDE if epoch else 1
        self._solve(self._users, self._items, steps, stride)
        return self._solve(self._items, self._users, steps, stride)

    def _solve(self, solved: _Side, fixed: _Side, steps: int | None, stride: float) -> float:
        model = self._model
        if not np.isfinite(self._gram).all():
            return np.inf
        self._gram_diagonal, rotation = eigenbasis(self._gram, model.factors)
        problem = model._against(fixed.table, self._gram_diagonal, fixed.weights)

        def improve(terms: Terms, span: slice, vectors: OutMatrix) -> tuple[float, Matrix, float]:
            rotate(vectors, rotation)
            return problem.improve(terms, span, vectors, steps, stride), *_moments(vectors, terms.scales[span])

        run(lambda span: rotate(fixed.table[span], rotation), table_spans(fixed.table))
        losses, grams, squares = zip(*solved.equations.sweep(improve, solved.table), strict=True)
        objective = sum(losses) + model.reg * self._squares
        self._gram, self._squares = sum(grams[1:], grams[0]), sum(squares)
        return objective

    def arrays(self) -> Arrays:
        factors = self._model.factors
        return {
            "user_factors": self._users.table[:, :factors],
            "item_factors": self._items.table[:, :factors],
            "item_gram_diagonal": self._gram_diagonal,
            "missing_weights": self._items.weights,
        }

    def finish(self) -> Arrays:
        # With users at their exact optimum, a score is a sum over the history, and a stored user
        # gets what a visitor with the same history would.
        self._solve(self._users, self._items, steps=None, stride=1)
        return self.arrays()


class _SGD(_ALS):
    """It ends as ALS does, so that explanations are exact and visitors are served alike."""

    state = (*_ALS.state, "_sgd")

    def __init__(self, model: WMF, data: Dataset, generator: np.random.Generator) -> None:
        super().__init__(model, data, generator)
        weights, scales = self._items.weights, self._items.equations.scales
        by_user = _side_terms(model, data.scale, self._users.weights, weights, data.histories, slice(None))
        self._sgd = AllCellsSGD(by_user, scales, weights, model.negatives, generator)

    def step(self, epoch: int) -> float:
        model, users, items = self._model, self._users, self._items
        loss = self._sgd.sweep(epoch, users.table, items.table, model.lr * model.lr_decay**epoch, model.reg)
        return loss + model.reg * (users.moments()[1] + items.moments()[1])

    def finish(self) -> Arrays:
        self._gram = self._items.moments()[0]
        return super().finish()


class _Scorer(DotScorer):
    def __init__(self, model: WMF, snapshot: Snapshot) -> None:
        super().__init__(
            snapshot.learned["user_factors"],
            snapshot.learned["item_factors"],
        )
        self._model, self._snapshot, self._weights = model, snapshot, snapshot.learned["missing_weights"]

    @cached_property
    def _problem(self) -> LeastSquares:
        gram_diagonal = self._snapshot.learned["item_gram_diagonal"]
        return self._model._against(padded(self.item_factors), gram_diagonal, self._weights)

    def _terms(self, histories: CSR) -> tuple[Terms, Flags]:
        cells, observed = self._model._cells(histories, self._snapshot.scale)
        return self._model._terms(cells, np.ones(len(cells), np.float32), self._weights), observed

    def fold_in(self, query: Query) -> QueryVectors:
        vectors = self._problem.solve(self._terms(query.histories)[0])
        return QueryVectors(np.ascontiguousarray(vectors[:, : self._model.factors]), np.zeros(len(query), np.float32))

    def contributions(self, query: Query, item: int) -> Doubles:
        (terms, observed), shares = self._terms(query.histories), np.zeros(query.histories.size)
        shares[observed] = self._problem.contributions(terms, self.item_factors[item])
        return shares
