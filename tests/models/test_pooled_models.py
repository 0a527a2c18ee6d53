"""The SVD++ and PMF families: scores against their equations, and an epoch against the gradient."""

import numpy as np
import pandas as pd
import pytest
from conftest import all_scores, assert_descends, copied, dense, learned, make_ratings, trainer_of

import penchant as pc

RATINGS = make_ratings(14, 10, density=0.6)
VIEWS = make_ratings(14, 10, density=0.4, seed=1)[["user", "item"]]
MATRIX = dense(RATINGS)
RATED, MEAN = ~np.isnan(MATRIX), RATINGS.rating.mean()
RESIDUALS = np.nan_to_num(MATRIX - all_scores(pc.Baseline().fit(RATINGS)))
SLOWER = 0.002  # Epoch 1 has this share of epoch 0's learning rate, so it follows the gradient closely.


def touched(views):
    return (
        RATED
        if views is None
        else ~np.isnan(dense(pd.concat([RATINGS, views]).drop_duplicates(["user", "item"]).assign(rating=1)))
    )


def normalised(weights, present, exponent=0.5):
    return weights / np.maximum(present.sum(axis=-1, keepdims=True), 1) ** exponent


class Koren:
    """The three models, as dense matrices."""

    def __init__(self, model, views, arrays):
        self.model, self.touched = model, touched(views)
        self.pool = normalised(self.touched, self.touched)
        if isinstance(model, pc.AsymmetricSVD):
            self.pool = np.hstack([self.pool, normalised(RESIDUALS, RATED)])
        if isinstance(model, pc.Integrated):
            self.links = arrays["neighbors/cells"]

    def parameters(self, arrays):
        names = (
            "item_factors",
            "user_biases",
            "item_biases",
            "history_factors",
            "neighbors",
            "neighbor_offsets",
        )
        found = {name: arrays[name] for name in names if name in arrays}
        found["history_factors"] = found["history_factors"].reshape(-1, 3)
        if not isinstance(self.model, pc.AsymmetricSVD):
            found["user_factors"] = arrays["user_factors"] - self.pool @ arrays["history_factors"]
        return found

    def matrices(self, values):
        matrix = np.zeros((10, 10))
        matrix[self.links] = values
        return matrix

    def predict(self, θ, training=False):
        q, table = θ["item_factors"], θ["history_factors"]
        scores = (
            MEAN + θ["user_biases"][:, None] + θ["item_biases"] + (θ.get("user_factors", 0) + self.pool @ table) @ q.T
        )
        if training and getattr(self.model, "leave_out", False):
            scores -= self.pool[:, 10:] * (table[10:] * q).sum(axis=1)
        if isinstance(self.model, pc.Integrated):
            near = self.matrices(1)
            scores += RESIDUALS @ self.matrices(θ["neighbors"]).T / np.sqrt(np.maximum(RATED @ near.T, 1))
            scores += (
                self.touched @ self.matrices(θ["neighbor_offsets"]).T / np.sqrt(np.maximum(self.touched @ near.T, 1))
            )
        return scores

    def objective(self, θ):
        """Each parameter is penalised once for every rating whose prediction it is in."""
        by_user, by_item = RATED.sum(axis=1), RATED.sum(axis=0)
        uses = {"user_factors": by_user, "user_biases": by_user, "item_factors": by_item, "item_biases": by_item}
        uses["history_factors"] = by_user @ np.hstack([self.touched, RATED])[:, : self.pool.shape[1]]
        if isinstance(self.model, pc.Integrated):
            uses["neighbors"] = (RATED.T.astype(int) @ RATED)[self.links]
            uses["neighbor_offsets"] = (RATED.T.astype(int) @ self.touched)[self.links]
        penalty = sum((uses[name] * np.square(array).T).sum() for name, array in θ.items())
        return (np.nansum((MATRIX - self.predict(θ, training=True)) ** 2) + self.model.reg * penalty) / 2


KOREN = [pc.SVDpp(), pc.AsymmetricSVD(), pc.AsymmetricSVD(leave_out=False), pc.Integrated(neighbors=4, shrink=2)]


@pytest.mark.parametrize("views", [None, VIEWS], ids=["rated", "viewed"])
@pytest.mark.parametrize("model", KOREN, ids=repr)
def test_korens_models(model, views):
    model.set_params(factors=3, lr=0.03, lr_decay=SLOWER, reg=0.2, init_sd=0.4, epochs=1)
    trainer = trainer_of(model, RATINGS, views)
    trainer.step(0)
    reference = Koren(model, views, copied(trainer))
    before = reference.parameters(copied(trainer))
    np.testing.assert_allclose(all_scores(model), reference.predict(before), atol=1e-5)
    trainer.step(1)
    assert_descends(before, reference.parameters(copied(trainer)), 0.03 * SLOWER, reference.objective)


def test_the_neighbourhood_model_alone(ratings):
    model = pc.Integrated(factors=0, neighbors=5).fit(ratings)
    for item, score in model.recommend_one(10, n=3):
        parts = model.explain(10, item)
        assert (parts.contribution != 0).sum() <= 5 + 1
        assert parts.contribution.sum() == pytest.approx(score, abs=1e-5)


@pytest.mark.parametrize("kind", [pc.SVDpp, pc.AsymmetricSVD, pc.Integrated])
def test_an_implicit_log_tells_tastes_apart(kind, tmp_path):
    """Users have two ratings each, but what they viewed gives their camp away. Users 0 and 1 only viewed."""
    generator, users = np.random.default_rng(0), np.arange(600)
    views = pd.DataFrame(
        {"user": users.repeat(4), "item": 19 + users.repeat(4) % 2 * 10 + generator.integers(10, size=2400)}
    )
    ratings = pd.DataFrame({"user": users[2:].repeat(2), "item": generator.integers(20, size=1196)})
    ratings["rating"] = np.where(ratings.user % 2 == ratings.item % 2, 5, 1)
    kind().fit(ratings, implicit=views).save(tmp_path / "m")
    model = pc.load(tmp_path / "m")
    scores = model.predict([(0, 0), (0, 1), (1, 0), (1, 1)])
    assert (scores.score > 3.5).tolist() == (scores.score > 2.5).tolist() == [True, False, False, True]
    assert not scores.fallback.any()
    viewed = set(views.item[views.user == 0])
    assert set(model.explain(0, 0).item.dropna()) == viewed
    assert viewed <= set(model.recommend(0, n=99).item)


def test_an_implicit_log_must_fit(ratings):
    with pytest.raises(pc.SettingError, match="no use for an implicit log"):
        pc.MF().fit(ratings, implicit=ratings)
    with pytest.raises(pc.DataError, match="ids match"):
        pc.SVDpp().fit(ratings, implicit=[("x", "y")])


@pytest.mark.parametrize("link", ["logistic", "identity"])
@pytest.mark.parametrize("centred", [False, True])
@pytest.mark.parametrize("kind", [pc.PMF, pc.ConstrainedPMF])
def test_pmf(kind, link, centred):
    model = kind(
        factors=3, link=link, lr=0.1, lr_decay=SLOWER, reg=0.3, item_reg=0.2, centred=centred, init_sd=0.4, epochs=1
    )
    trainer, pool = trainer_of(model, RATINGS), normalised(RATED, RATED, 1)
    trainer.step(0)
    means = copied(trainer)["prior_of_users"][0], copied(trainer)["prior_of_items"][0]
    assert np.any(means) == centred

    def parameters(arrays):
        found = {"U": arrays["user_factors"], "V": arrays["item_factors"]}
        if kind is pc.ConstrainedPMF:
            found |= {"W": arrays["history_factors"], "U": found["U"] - pool @ arrays["history_factors"]}
        return found

    def predict(θ):
        products = (θ["U"] + (pool @ θ["W"] if "W" in θ else 0)) @ θ["V"].T
        return 1 / (1 + np.exp(-products)) if link == "logistic" else products

    def objective(θ):
        penalty = 0.3 * ((θ["U"] - means[0]) ** 2).sum() + 0.2 * ((θ["V"] - means[1]) ** 2).sum()
        return (np.nansum(((MATRIX - 2) / 3 - predict(θ)) ** 2) + penalty + 0.3 * np.square(θ.get("W", 0)).sum()) / 2

    before = parameters(copied(trainer))
    np.testing.assert_allclose(all_scores(model), 2 + 3 * predict(before), atol=1e-5)
    trainer.step(1)
    assert_descends(before, parameters(copied(trainer)), 0.1 * SLOWER, objective)


def test_constrained_pmf_shrinks_a_short_history():
    model = pc.ConstrainedPMF(factors=3, link="identity", shrink=4, user_reg=1e6, lr=1e-7, init_sd=0.5, epochs=1)
    model.fit(RATINGS)
    first, second, *others = model.snapshot.dataset.items.values.tolist()
    vector = learned(model, "prior_of_users")[0] + learned(model, "history_factors")[:2].sum(0) / (2 + 4)
    found = dict(model.recommend_one(history=[first, second], n=99))
    np.testing.assert_allclose(
        [found[item] for item in others], 2 + 3 * learned(model, "item_factors")[2:] @ vector, atol=1e-3
    )


@pytest.mark.parametrize("covariance", ["spherical", "diagonal"])
def test_an_adaptive_prior_recovers_from_a_bad_start(covariance):
    train, test = pc.split(make_ratings(400, 100))
    fixed, adaptive = (
        pc.PMF(prior=prior, covariance=covariance, factors=8, reg=1e-4, centred=True, epochs=150).fit(train)
        for prior in ("fixed", "adaptive")
    )
    assert pc.evaluate(adaptive, test)["rmse"] < pc.evaluate(fixed, test)["rmse"] - 0.01
    penalties = adaptive.snapshot.learned["prior_of_users"][1]
    assert (len(set(penalties)) == 1) == (covariance == "spherical")
