"""ALS's penalty on small data, by cross-validation.

The usual penalty suits large data, where noise hides the weaker factors. It counts once however many cases there
are, so on a few hundred it sets every factor to zero; and there a search by small steps finds no slope to follow.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from penchant.models.fm.cases import Cases
from penchant.models.fm.design import Design
from penchant.models.fm.polynomials import power_sums
from penchant.models.fm.solver import Solver, Targets
from penchant.runtime.jit import Doubles, Flags

MOST_CASES = 20_000
_FEWEST_CASES = 50
_SHARES = 0.5 ** np.arange(6)  # of the usual penalty
_FOLDS, _ENOUGH_HELD_OUT, _EPOCHS = 5, 300, 6
_FEWEST_TRIES = 4  # The first few may all leave the factors at zero.


def cross_validated(
    usual: float, design: Design, targets: Targets, solver_of: Callable[[float, Design, Targets], Solver]
) -> float:
    """`usual`, halved as often as that clearly helps held-out cases. `solver_of` takes a penalty and what to learn."""
    if not _FEWEST_CASES <= design.n_cases <= MOST_CASES:
        return usual
    folds = np.random.default_rng(0).permutation(design.n_cases) % _FOLDS
    held_out = [folds == fold for fold in range(min(_FOLDS, -(-_ENOUGH_HELD_OUT * _FOLDS // design.n_cases)))]
    parts = [
        (
            replace(design, rows=np.ascontiguousarray(design.rows[:, ~held])),
            targets._replace(values=targets.values[~held]),
        )
        for held in held_out
    ]
    losses = list[Doubles]()
    for reg in usual * _SHARES:
        tried = zip((solver_of(reg, *part) for part in parts), held_out, strict=True)
        losses.append(np.concatenate([_losses(solver, design, targets, held) for solver, held in tried]))
        best = min(losses, key=np.sum)
        if len(losses) >= _FEWEST_TRIES and _is_worse(losses[-1], best):
            break
    return next(float(usual * share) for share, own in zip(_SHARES, losses, strict=False) if not _is_worse(own, best))


def _is_worse(losses: Doubles, than: Doubles) -> bool:
    """By over two standard errors."""
    gaps = losses - than
    return bool(gaps.mean() > 2 * gaps.std() / len(gaps) ** 0.5)


def _losses(solver: Solver, design: Design, targets: Targets, held: Flags) -> Doubles:
    from scipy.special import log_ndtr

    for epoch in range(_EPOCHS):
        solver.step(epoch)
    scores = solver.intercept + Cases.plain(design.rows[:, held]).scores(power_sums(design.matrix, solver.tables()))
    values = targets.values[held].astype(np.float64)
    return -log_ndtr(values * scores) if targets.binary else np.square((scores - targets.mean) / targets.unit - values)
