"""A factorization machine's settings and its training, for any design."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from penchant.linalg.csr import CSR
from penchant.linalg.products import times_dense
from penchant.models.fm.coordinates import Coordinates
from penchant.models.fm.descent import Descent
from penchant.models.fm.design import Design
from penchant.models.fm.penalty import cross_validated
from penchant.models.fm.polynomials import MOST_DEGREE, Layout, Tables, power_sums
from penchant.models.fm.posterior import DRAWS, Posterior, averaged
from penchant.models.fm.solver import Solver, Targets
from penchant.runtime.jit import Floats, Matrix
from penchant.runtime.limits import require_memory
from penchant.store.learned import Arrays
from penchant.training.loop import Trainer
from penchant.training.settings import Configurable, setting


class Machine(Configurable):
    factors: int = setting(int, "The length of each feature's vector", least=1, most=512, search=(8, 96))
    degree: int = setting(int, "The most features in one product", default=2, least=1, most=MOST_DEGREE)
    higher_factors: int = setting(
        int, "The length of each feature's vectors for degree 3 and up", default=8, least=1, most=128
    )
    solver: Literal["gibbs", "als", "sgd"] = setting(
        str, "How to train; by default Gibbs sampling, and for ranking SGD", choices=("gibbs", "als", "sgd")
    )
    reg: float = setting(
        float, "The penalty on vectors: once for ALS, and for each use by SGD", least=0, search=(0.002, 0.3)
    )
    bias_reg: float = setting(
        float, "The penalty on the linear weights; reg where that is given", follows="reg", least=0
    )
    lr: float = setting(float, "SGD: AdaGrad's learning rate", above=0, is_learning_rate=True, search=(0.02, 0.4))
    init_sd: float = setting(
        float, "The vectors' standard deviation at the start, for targets of variance 1", default=0.05, above=0
    )

    def _usual(self, solver: str, spread: float) -> dict[str, float | str]:
        reg, bias_reg = (0.06 * spread, 0.01) if solver == "sgd" else (12 * spread, 4.0)
        return {"solver": solver, "reg": reg, "bias_reg": bias_reg if self.reg is None else self.reg, "lr": 0.1}

    def _chosen_reg(self, design: Design, targets: Targets) -> float:
        """For ALS, where `reg` is only the usual one."""

        def solver_of(reg: float, part: Design, own: Targets) -> Solver:
            return self.clone_with(reg=reg)._solver(part, own, np.random.default_rng(0))

        return cross_validated(self.reg, design, targets, solver_of)

    @property
    def _drawn_layout(self) -> Layout:
        return Layout((1, self.factors, *[self.higher_factors] * self.degree)[: self.degree])

    @property
    def _layout(self) -> Layout:
        """Of the trained model."""
        return averaged(self._drawn_layout) if self.solver == "gibbs" else self._drawn_layout

    def _start(
        self, design: Design, targets: Targets, generator: np.random.Generator
    ) -> tuple[Design, Layout, Targets, float, np.random.Generator]:
        """The arguments that every solver takes."""
        rows = sum(design.matrix.shape)
        cells = (
            4 * self._drawn_layout.width
            + 2 * self._layout.width
            + DRAWS * self._drawn_layout.width * (self.solver == "gibbs")
        )
        require_memory(4 * rows * cells, f"A machine of {design.matrix.width:,} features", "Use fewer factors.")
        return design, self._drawn_layout, targets, self.init_sd, generator

    def _penalties(self, targets: Targets) -> list[float]:
        return targets.penalties(self.bias_reg, self.reg, self._drawn_layout)

    def _solver(self, design: Design, targets: Targets, generator: np.random.Generator) -> Solver:
        start = self._start(design, targets, generator)
        if self.solver == "sgd":
            return Descent(*start, self._penalties(targets), self.lr)
        return Coordinates(*start, self._penalties(targets) if self.solver == "als" else None)


def probabilities(margins: Floats, solver: str) -> Floats:
    """SGD learns labels with the logistic function, and the other solvers with the normal distribution's."""
    from scipy.special import expit, ndtr

    return (expit if solver == "sgd" else ndtr)(margins)


class MachineTrainer(Trainer):
    """Keeps the expansions of `outputs`, which are sets of features, and before them the intercept."""

    state = ("solver", "posterior", "noise", "_noise_sum")

    def __init__(
        self, solver: Solver, sweeps: int | None, outputs: CSR, weights: NDArray[np.number],
        whole_rows: int = 0, stand_ins: tuple[NDArray[np.integer], CSR] | None = None,
    ) -> None:  # fmt: skip
        """With a number of `sweeps`, draws are averaged. `stand_ins` are features that are given a mean of others."""
        self.solver, self._outputs, self._stand_ins = solver, outputs, stand_ins
        self.posterior = Posterior(sweeps, solver.layout, np.append(0, weights), 1 + whole_rows) if sweeps else None
        self.noise = self._noise_sum = 0.0

    def step(self, epoch: int) -> float:
        solver, posterior = self.solver, self.posterior
        self.noise = loss = solver.step(epoch)
        if posterior and isinstance(solver, Coordinates):
            drawn = None if solver.used.all() or len(posterior.draws) == 1 else solver.drawn_tables
            posterior.add(epoch, self._expanded(solver.tables()), drawn and (lambda: self._expanded(drawn())))
            self._noise_sum = self._noise_sum * (posterior.count > 1) + solver.noise * solver.targets.unit**2
            self.noise = self._noise_sum / posterior.count
        return loss

    def _expanded(self, tables: Tables) -> Matrix:
        if self._stand_ins:
            features, shares = self._stand_ins
            for table in tables:
                table[features] = times_dense(shares, table)
        outputs, layout = self._outputs, self.solver.layout
        intercept = np.eye(1, layout.width, dtype=np.float32) * np.float32(self.solver.intercept)
        return np.concatenate([intercept, layout.expansion(power_sums(outputs, tables))])

    def arrays(self) -> Arrays:
        return {"expansions": self.posterior.mean() if self.posterior else self._expanded(self.solver.tables())}
