"""Factorization machines as scikit-learn estimators, for a design matrix that you have built yourself."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from penchant.errors import DataError, check_count
from penchant.linalg.csr import CSR, one_hot
from penchant.models.fm.design import Block, Design, Part
from penchant.models.fm.machine import Machine, MachineTrainer, probabilities
from penchant.models.fm.polynomials import power_sums
from penchant.models.fm.solver import Targets
from penchant.runtime.jit import Floats
from penchant.runtime.pool import single_threaded_blas, spans, using_threads
from penchant.training.loop import Loop

_EPOCHS = {"gibbs": 100, "als": 20, "sgd": 20}
_ROWS_AT_ONCE = 1 << 15
_INPUT = {"accept_sparse": "csr", "dtype": (np.float64, np.float32)}


def _canonical(features: Any) -> Any:
    """SciPy would put the caller's own arrays in order."""
    matrix = sparse.csr_array(features)
    matrix.check_format()
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


class _Estimator(BaseEstimator):  # type: ignore[misc]
    def __init__(
        self, *, factors: int = 16, degree: int = 2, higher_factors: int = 8, solver: str = "gibbs",
        epochs: int | None = None, reg: float | None = None, bias_reg: float | None = None, lr: float | None = None,
        init_sd: float = 0.05, groups: Any = None, random_state: Any = 0, threads: int | None = None,
    ) -> None:  # fmt: skip
        self.factors, self.degree, self.higher_factors, self.solver = factors, degree, higher_factors, solver
        self.epochs, self.reg, self.bias_reg, self.lr, self.init_sd = epochs, reg, bias_reg, lr, init_sd
        self.groups, self.random_state, self.threads = groups, random_state, threads

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_machines")

    def _start(self, features: Any, targets: Any, **checks: Any) -> tuple[Any, Any]:
        """From here until a fit succeeds, the estimator is not fitted."""
        self.__dict__.pop("_machines", None)
        return validate_data(self, features, targets, **checks, **_INPUT)

    def _train(self, features: Any, all_targets: list[Targets]) -> Self:
        given = {
            name: value for name, value in self.get_params().items() if name in Machine.settings and value is not None
        }
        machine = Machine(**given)
        machine.set_params(**machine._usual(machine.solver, all_targets[0].unit) | given)
        epochs = _EPOCHS[machine.solver] if self.epochs is None else check_count("epochs", self.epochs)
        matrix = _canonical(features)
        # Gibbs sampling has priors, and the other solvers defaults, that suit features of about 1.
        self._scales = np.maximum(abs(matrix).max(axis=0).toarray().ravel(), 1)
        rows, seed = self._rows(matrix), check_random_state(self.random_state).randint(1 << 31)
        cases = np.arange(len(rows), dtype=np.int32)
        design = Design.of([Block({"features": Part(rows, self._groups(rows.width))}, cases)])
        if machine.solver == "als" and self.reg is None:
            with single_threaded_blas():
                machine.reg = machine._chosen_reg(design, all_targets[0])
        outputs, weights = one_hot(np.arange(rows.width), rows.width), design.feature_totals(2) + 1e-9
        self._layout, self._solver, machines = machine._layout, machine.solver, []
        with using_threads(self.threads and check_count("threads", self.threads)), single_threaded_blas():
            for targets in all_targets:
                solver, loop = machine._solver(design, targets, np.random.default_rng(seed)), Loop("FM", None)
                trainer = MachineTrainer(solver, epochs if machine.solver == "gibbs" else None, outputs, weights)
                loop.run(trainer, epochs)
                expansions = loop.check_finite(trainer.finish())["expansions"]
                machines.append((expansions[0, 0], self._layout.tables(expansions[1:])))
        self._machines = machines
        return self

    def _groups(self, count: int) -> Any:
        if self.groups is not None and np.shape(self.groups) != (count,):
            raise DataError(f"groups needs a label for each of the {count:,} features.")
        return None if self.groups is None else np.unique(self.groups, return_inverse=True)[1].astype(np.int32)

    def _rows(self, matrix: Any) -> CSR:
        values = (matrix.data / self._scales[matrix.indices]).astype(np.float32)
        return CSR(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), values, matrix.shape[1])

    def _scores(self, features: Any) -> Floats:
        """A column for each machine."""
        check_is_fitted(self)
        rows = self._rows(_canonical(validate_data(self, features, reset=False, **_INPUT)))
        scores = np.empty((len(rows), len(self._machines)), np.float32)
        with using_threads(self.threads):
            for at, (intercept, tables) in enumerate(self._machines):
                for span in spans(len(rows), _ROWS_AT_ONCE):
                    scores[span, at] = intercept + self._layout.expansion(power_sums(rows.part(span), tables))[:, 0]
        return scores


class FMRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """A factorization machine on any dense or sparse matrix, as a scikit-learn estimator.

    A feature that goes beyond ±1 is first divided by its largest size.

    Args:
        factors, degree, higher_factors, solver, epochs, reg, bias_reg, lr, init_sd, threads: as for `FM`.
        groups: a label for each feature. Those with the same label, such as those from one column, share a prior.
        random_state: the seed, as in scikit-learn.
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Learn the numbers `y` from the features `X`, which have a row for each case."""
        X, y = self._start(X, y, y_numeric=True)
        return self._train(X, [Targets.of(y.astype(np.float64), binary=False)])

    def predict(self, X: Any) -> Any:
        """A number for each row of `X`."""
        return self._scores(X)[:, 0].astype(np.float64)


class FMClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """`FMRegressor` for labels. With more than two classes, each has a machine against the rest.

    Args:
        factors, degree, higher_factors, solver, epochs, reg, bias_reg, lr, init_sd, threads: as for `FM`.
        groups: a label for each feature. Those with the same label, such as those from one column, share a prior.
        random_state: the seed, as in scikit-learn.
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Learn the labels `y` from the features `X`, which have a row for each case."""
        X, y = self._start(X, y)
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise DataError("The labels have only one class, and a classifier needs two.")
        positives = range(len(self.classes_) == 2, len(self.classes_))
        return self._train(X, [Targets.of(labels == positive, binary=True) for positive in positives])

    def decision_function(self, X: Any) -> Any:
        """A score for each row of `X`: of the second class, or with more than two, of each class."""
        scores = self._scores(X).astype(np.float64)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict_proba(self, X: Any) -> Any:
        """The probability of each class, for each row of `X`."""
        chances = np.maximum(probabilities(self._margins(X), self._solver), 1e-300)
        return chances / chances.sum(axis=1, keepdims=True)

    def predict(self, X: Any) -> Any:
        """The likeliest label for each row of `X`."""
        best = self._margins(X).argmax(axis=1)
        return self.classes_[best]

    def _margins(self, X: Any) -> Any:
        margins = self.decision_function(X)
        return margins if margins.ndim == 2 else np.column_stack([-margins, margins])
