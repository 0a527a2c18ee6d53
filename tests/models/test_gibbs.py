"""The Gibbs samplers draw from the posteriors that they claim.

Geweke 2004, "Getting It Right": if the targets are drawn anew from the current weights after each sweep, a right
sampler leaves the weights distributed as their prior, which NumPy can sample directly.
"""

import numpy as np
import pytest
from scipy import stats
from test_machines import as_rows

import penchant as pc
from penchant.models.fm import coordinates
from penchant.models.fm.design import Block, Design, Part
from penchant.models.fm.gaussian_rows import draw_rows
from penchant.models.fm.polynomials import Layout
from penchant.models.fm.posterior import USUAL_VARIANCE
from penchant.models.fm.solver import Targets
from penchant.runtime.simd import padded

BATCHES = 25
DIRECT = 20_000


def assert_alike(chain, direct):
    """Each quantity falls below the direct draws' quartiles as often as it should, within the chain's own error."""
    for name, expected in direct.items():
        found = np.array([draw[name] for draw in chain])
        for share in (0.25, 0.5, 0.75):
            means = (found < np.quantile(expected, share)).reshape(BATCHES, -1).mean(axis=1)
            error = stats.sem(means)
            assert error < 0.07, f"The chain moves too little in {name} to tell."
            assert abs(means.mean() - share) < 4 * error, f"{name}: {means.mean():.3f} instead of {share}"


def test_a_row_is_drawn_from_its_exact_posterior():
    generator, count = np.random.default_rng(0), 40_000
    fixed, values = generator.normal(size=(7, 5)).astype(np.float32), generator.normal(size=7).astype(np.float32)
    weights, precisions = generator.uniform(0.5, 2, (2, 7)).astype(np.float32)
    precisions, prior = precisions[:5].copy(), generator.normal(size=5).astype(np.float32)
    noise = padded(generator.standard_normal((count, 5), np.float32))
    drawn, rows = np.zeros_like(noise), as_rows(np.tile(values, (count, 1)))
    own_weights, means = np.full(count, 1.5, np.float32), padded(np.tile(prior, (count, 1)))
    errors = draw_rows(rows, padded(fixed), own_weights, weights, means, precisions, noise, drawn)

    design, targets, drawn = np.column_stack([np.ones(7), fixed[:, 2:]]), values - fixed[:, 1], drawn[:, 1:5]
    covariance = np.linalg.inv(np.diag(precisions[1:]) + design.T * 1.5 * weights @ design)
    mean = covariance @ (precisions[1:] * prior[1:] + design.T @ (1.5 * weights * targets))
    whitened = np.linalg.solve(np.linalg.cholesky(covariance), (drawn - mean).T)
    np.testing.assert_allclose(whitened.mean(axis=1), 0, atol=0.02)
    np.testing.assert_allclose(np.cov(whitened), np.eye(4), atol=0.03)
    np.testing.assert_allclose(errors, np.square(targets - drawn @ design.T) @ (1.5 * weights), rtol=1e-3)


def test_bayesian_mf_leaves_its_prior_as_it_is():
    generator, pairs = np.random.default_rng(0), [(0, 0, 1), (0, 1, 5), (1, 1, 2), (2, 0, 4)]
    model = pc.BayesianMF(factors=1, epochs=1).fit(pairs)
    sampler = model.snapshot.model.trainer(model.snapshot.dataset, generator)
    sampler._posterior.add = lambda *_: None
    users, items, (user, item, _) = sampler._users, sampler._items, np.transpose(pairs)

    chain = []
    for sweep in range(4000):
        ours, theirs = users.table[user], items.table[item]
        scores = ours[:, 1] + theirs[:, 1] + ours[:, 2] * theirs[:, 2]
        ratings = generator.normal(scores, users.weights[user] ** -0.5).astype(np.float32)
        users.ratings = users.ratings.with_values(ratings)
        items.ratings = users.ratings.transposed()
        sampler.step(sweep)
        chain.append({
            "noise": users.weights[0], "precision": users._precisions[2], "y's precision": items._history_precisions[1],
            "y": abs(users.history_factors[0, 2]), "own factor": abs(users.table[0, 2] - users.prior_means[0, 2]),
            "own bias": abs(items.table[1, 1] - items.prior_means[1, 1]),
            "gap of two users": abs(users.table[0, 1] - users.table[1, 1]),
        })  # fmt: skip

    def precisions():
        return generator.gamma(1, 1 / USUAL_VARIANCE, DIRECT)

    def normal(precision):
        return generator.normal(0, precision**-0.5)

    own, pooled = precisions(), precisions()
    first, second = normal(pooled), normal(pooled)
    assert_alike(chain, {
        "noise": generator.gamma(8, 1 / generator.gamma(1, 1, DIRECT)), "precision": own, "y's precision": pooled,
        "y": abs(first), "own factor": abs(normal(own)), "own bias": abs(normal(own)),
        "gap of two users": abs(normal(own) - normal(own) + (first + second) / 2**0.5 - second),
    })  # fmt: skip


@pytest.mark.parametrize("degree, binary", [(2, False), (3, True)])
def test_fm_leaves_its_prior_as_it_is(degree, binary, monkeypatch):
    monkeypatch.setattr(coordinates, "_MEAN_PRECISION", 10.0)  # The usual one would hide the mean's draws.
    monkeypatch.setattr(coordinates, "_LEAST_NOISE", 0.05)  # With little noise, the chain would hardly move.
    generator, rows = np.random.default_rng(0), np.array([[0, 0, 1, 1], [0, 1, 0, 1]], np.int32)
    parts = [np.array([[1, 0.7], [0, 1.5]]), np.array([[1.2, 0], [-1, 1]])]
    blocks = [Block({str(at): Part(as_rows(parts[at]), centred=bool(at))}, rows[at]) for at in range(2)]
    start = Design.of(blocks), Layout((1,) * degree), Targets(np.ones(4, np.float32), binary), 0.1, generator
    sampler, features = coordinates.Coordinates(*start), np.hstack([parts[at][rows[at]] for at in range(2)])

    chain = []
    for sweep in range(2000):
        # The intercept has a flat prior, under which moving it and the targets together changes nothing.
        tables = [table[:, 0].astype(float) for table in sampler.tables()]
        scores = [sum((-1) ** m * np.poly(case * tables[m - 1])[m] for m in range(1, degree + 1)) for case in features]
        errors = generator.normal(0, sampler.noise**0.5, 4).astype(np.float32)
        sampler._goals, sampler._errors = (scores + errors).astype(np.float32), errors
        sampler.targets, sampler.bias = Targets(np.sign(sampler._goals), binary), 0.0
        sampler.step(1 + sweep)
        tables, means = [table[:, 0] for table in sampler.tables()], sampler._means[-1][0]
        chain.append({
            "linear": abs(tables[0][0]), "factor": abs(tables[-1][1]), "centred": abs(tables[-1][2] - means[1]),
            "mean": abs(means[1]), "precision": sampler._precisions[-1][0, 1], "noise": sampler.noise,
        })  # fmt: skip

    linear, top = (generator.gamma(1, 1 / USUAL_VARIANCE ** (2 / m), DIRECT) for m in (2, degree))
    direct = {"linear": abs(generator.normal(0, linear**-0.5)), "factor": abs(generator.normal(0, top**-0.5))}
    direct |= {"centred": direct["factor"], "mean": abs(generator.normal(0, 10**-0.5, DIRECT)), "precision": top}
    assert_alike(chain, direct | ({} if binary else {"noise": 1 / generator.gamma(1, 1 / 0.05, DIRECT)}))
