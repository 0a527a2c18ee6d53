"""BPR, FISM and WMF's weightings against their objectives."""

import numpy as np
import pandas as pd
import pytest
from conftest import all_scores, assert_descends, copied, dense, learned, make_ratings, trainer_of

import penchant as pc
from penchant.linalg.csr import CSR
from penchant.models.factors.sampling import SamplingGrid

CLICKS = make_ratings(12, 14, density=0.35)[["user", "item"]]
LIKED = ~np.isnan(dense(CLICKS.assign(rating=1)))
BY_USER = LIKED.sum(axis=1, keepdims=True)
DRAWN = ~LIKED / (~LIKED).sum(axis=1, keepdims=True)
LR, EPOCHS = 5e-6, 600  # Many small epochs add up to the gradient of the expected loss.


def assert_descends_on_average(trainer, parameters, objective):
    before = parameters(copied(trainer))
    for epoch in range(EPOCHS):
        trainer.step(epoch)
    assert_descends(before, parameters(copied(trainer)), LR * EPOCHS, objective, tolerance=0.06)


def test_bpr():
    model = pc.BPR(
        sampler="uniform", factors=3, lr=LR, user_reg=0.1, positive_reg=0.2, negative_reg=0.3, init_sd=0.7, epochs=1
    )

    def objective(θ):
        p, q, b = θ["user_factors"], θ["item_factors"], θ["item_biases"]
        scores, sizes = b + p @ q.T, (q**2).sum(axis=1) + b**2
        losses = np.logaddexp(0, scores[:, None, :] - scores[:, :, None])
        penalty = 0.1 * (BY_USER * p**2).sum() + 0.2 * (LIKED @ sizes).sum() + 0.3 * (BY_USER * DRAWN @ sizes).sum()
        return np.einsum("ui,uj,uij", LIKED, DRAWN, losses) + penalty / 2

    names = ("user_factors", "item_factors", "item_biases")
    assert_descends_on_average(
        trainer_of(model, CLICKS), lambda arrays: {name: arrays[name] for name in names}, objective
    )


def test_the_hard_sampler_meets_harder_negatives(ratings):
    models = (pc.BPR(sampler=sampler, draws=8, lr=1e-9, init_sd=0.5, epochs=1) for sampler in ("uniform", "hard"))
    uniform, hard = (model.fit(ratings).learning_curve.loss[0] for model in models)
    assert uniform == pytest.approx(0.5, abs=0.05)
    assert hard > 0.7


def test_every_pair_of_items_comes_to_share_a_block():
    rows, columns = np.indices((500, 256), np.int32).reshape(2, -1)
    grids = SamplingGrid(
        CSR.merge(rows, columns, np.ones(len(rows), np.float32), (500, 256), False), np.random.default_rng(0)
    )
    met = np.zeros((256, 256), bool)
    for epoch in range(200):
        grid = grids.for_epoch(epoch)
        assert grid.side == 4
        for group in np.split(grid.column_members, grid.column_starts[1:-1]):
            met[np.ix_(group, group)] = True
    assert met.all()


def test_preference(ratings):
    model = pc.BPR().fit(ratings)
    first, second = model.predict([(10, 1000), (10, 1007)]).score
    chance = 1 / (1 + np.exp(second - first))
    assert model.preference(10, "1000", 1007) == pytest.approx(chance, abs=1e-6)
    np.testing.assert_allclose(model.preference(10, [1007, 1000, 5], 1000), [1 - chance, 0.5, np.nan], atol=1e-6)


def fism_vectors(y, alpha):
    """[u, i] is user u's vector without item i."""
    others = LIKED[:, None, :] & ~np.eye(LIKED.shape[1], dtype=bool)
    return others @ y / np.maximum(others.sum(axis=2, keepdims=True), 1) ** alpha


@pytest.mark.parametrize("loss", ["pairwise", "squared"])
def test_fism(loss):
    negatives = 1 if loss == "pairwise" else 3
    model = pc.FISM(
        loss=loss, factors=3, negatives=negatives, alpha=0.4, lr=LR, reg=0.2, history_reg=0.3, init_sd=0.6, epochs=1
    )
    trainer = trainer_of(model, CLICKS)
    q, b, y = (learned(model, name) for name in ("item_factors", "item_biases", "history_factors"))
    np.testing.assert_allclose(all_scores(model), b + np.einsum("uif,if->ui", fism_vectors(y, 0.4), q), atol=1e-5)

    def objective(θ):
        q, b, y = θ["item_factors"], θ["item_biases"], θ["history_factors"]
        scores = b + fism_vectors(y, 0.4) @ q.T
        own, zeros = np.einsum("uii->ui", scores), BY_USER * (DRAWN if loss == "pairwise" else ~LIKED * 3 / len(b))
        penalty = 0.2 * ((LIKED + zeros) @ ((q**2).sum(axis=1) + b**2)).sum() + 0.3 * (LIKED @ y**2).sum()
        if loss == "pairwise":
            return np.einsum("ui,uj,uij", LIKED, DRAWN, np.logaddexp(0, scores - own[:, :, None])) + penalty / 2
        return ((LIKED * (1 - own) ** 2).sum() + (zeros * own**2).sum() + penalty) / 2

    assert_descends_on_average(trainer, dict, objective)


@pytest.mark.parametrize(
    "weighting",
    [
        {},
        {"c0": 12, "popularity_exponent": 0.5},
        {"reg": 0.05, "reg_exponent": 1},
        {"c0": 50, "reg": 0.2, "reg_exponent": 0.5},
    ],
    ids=str,
)
def test_wmf_weightings(weighting):
    plays = make_ratings(40, 30).rename(columns={"rating": "plays"})
    plays["plays"] -= 2  # so that some are disliked, and some only shown
    settings = {"factors": 4, "alpha": 2, "reg": 2, "dislike_count": 0.5, "cg_steps": 5} | weighting
    als, sgd = (
        pc.WMF(epochs=200, **settings).fit(plays),
        pc.WMF(solver="sgd", epochs=1500, lr_decay=0.997, **settings).fit(plays),
    )
    counts, resolved = dense(plays, "plays"), als.resolved_params
    popularity = np.maximum((counts > 0).sum(axis=0), 1) ** resolved["popularity_exponent"]
    missing = weighting["c0"] * popularity / popularity.sum() if "c0" in weighting else 1
    weights = np.where(np.isnan(counts), missing, 1 + 2 * np.where(counts == 0, 0.5, abs(counts)))
    user_ridge, item_ridge = (
        resolved["reg"] * weights.sum(axis=axis)[:, None] ** resolved["reg_exponent"] for axis in (1, 0)
    )

    def objective(model):
        p, q = learned(model, "user_factors"), learned(model, "item_factors")
        return (weights * ((counts > 0) - p @ q.T) ** 2).sum() + (user_ridge * p**2).sum() + (item_ridge * q**2).sum()

    p, q = learned(als, "user_factors"), learned(als, "item_factors")
    pulls = weights * ((counts > 0) - p @ q.T)
    np.testing.assert_allclose(pulls @ q, user_ridge * p, atol=2e-3)
    np.testing.assert_allclose(pulls.T @ p, item_ridge * q, atol=2e-2)
    assert als.learning_curve.loss.iloc[-1] == pytest.approx(objective(als), rel=1e-4)
    assert objective(sgd) < 1.02 * objective(als)


def test_an_item_that_was_shown_and_passed_over_scores_lower(ratings):
    clicks = ratings[["user", "item"]].assign(clicks=1)
    item = pc.WMF(epochs=10).fit(clicks).recommend_one(10)[0][0]
    shown = pd.concat([clicks, pd.DataFrame([{"user": 10, "item": item, "clicks": 0}])])
    without, after = (pc.WMF(epochs=10).fit(rows).predict([(10, item)]).score[0] for rows in (clicks, shown))
    heavier = pc.WMF(epochs=10, dislike_count=5).fit(shown).predict([(10, item)]).score[0]
    assert heavier < 0.8 * after < 0.8 * without
