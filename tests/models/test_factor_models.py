"""Popular, Baseline, MF and WMF against their equations, written slowly in NumPy."""

import numpy as np
import pandas as pd
import pytest
from conftest import all_scores, copied, dense, learned, make_ratings, trainer_of

import penchant as pc


def test_popular_counts_users_who_like():
    rows = [("a", "x", 5), ("b", "x", 4), ("a", "y", 1), ("b", "y", 2), ("c", "y", 3), ("c", "z", 1)]
    assert dict(pc.Popular().fit(rows).recommend_one("new")) == pytest.approx({"x": 2 / 3, "y": 1 / 3, "z": 0})
    assert dict(pc.Popular(liked=2).fit(rows).recommend_one("new"))["y"] == pytest.approx(2 / 3)


@pytest.mark.parametrize("user_bias", [True, False])
def test_baseline(ratings, user_bias):
    matrix = dense(ratings) - ratings.rating.mean()
    rated = ~np.isnan(matrix)
    items = np.nansum(matrix, axis=0) / (rated.sum(axis=0) + 25)
    users = np.nansum(matrix - items, axis=1) / (rated.sum(axis=1) + 10) * user_bias
    model = pc.Baseline(user_bias=user_bias).fit(ratings)
    np.testing.assert_allclose(all_scores(model), ratings.rating.mean() + users[:, None] + items, atol=1e-5)
    assert model.explain(10, 1000).contribution.iloc[-1] == pytest.approx(ratings.rating.mean() + items[0], abs=1e-5)
    assert model.predict([("new", 1000)]).score[0] == pytest.approx(ratings.rating.mean() + items[0], abs=1e-5)


@pytest.mark.parametrize("biases", [True, False])
def test_mf_sgd_follows_the_update_rule(ratings, biases):
    lr, reg, ridge, bias_lr, bias_reg, bias_ridge = 0.02, 0.05, 2.0, 0.03, 0.01, 3.0
    model = pc.MF(factors=19, epochs=1, lr=lr, reg=reg, ridge=ridge, bias_lr=bias_lr, bias_reg=bias_reg)
    trainer = trainer_of(model.set_params(bias_ridge=bias_ridge, init_sd=0.3, biases=biases), ratings)
    grid, expected = trainer._grid, copied(trainer)
    assert grid.side == 1
    p, q, b_u, b_i = (expected[name] for name in ("user_factors", "item_factors", "user_biases", "item_biases"))
    users, items = np.argsort(grid.row_places)[grid.rows], np.argsort(grid.column_places)[grid.columns]
    n_u, n_i = np.bincount(users), np.bincount(items)
    for u, i, rating in zip(users, items, grid.values, strict=True):
        error = rating - biases * ratings.rating.mean() - b_u[u] - b_i[i] - p[u] @ q[i]
        b_u[u] += biases * bias_lr * (error - (bias_reg + bias_ridge / n_u[u]) * b_u[u])
        b_i[i] += biases * bias_lr * (error - (bias_reg + bias_ridge / n_i[i]) * b_i[i])
        p[u], q[i] = (
            p[u] + lr * (error * q[i] - (reg + ridge / n_u[u]) * p[u]),
            q[i] + lr * (error * p[u] - (reg + ridge / n_i[i]) * q[i]),
        )
    trainer.step(0)
    for name, array in trainer.arrays().items():
        np.testing.assert_allclose(array, expected[name], atol=1e-4, err_msg=name)


def test_numbers_that_are_given_are_not_scaled_or_added_to(ratings):
    resolved = pc.MF(lr=0.001, reg=0.02, epochs=1).fit(ratings.assign(rating=ratings.rating * 20)).resolved_params
    expected = {
        "lr": 0.001,
        "bias_lr": 0.001,
        "lr_decay": 1,
        "reg": 0.02,
        "bias_reg": 0.02,
        "ridge": 0,
        "bias_ridge": 0,
    }
    assert expected.items() <= resolved.items()


def test_mf_als_reaches_a_stationary_point(ratings):
    model = pc.MF(solver="als", factors=3, reg=0.1, ridge=1, bias_ridge=2, epochs=150).fit(ratings)
    p, q, b_u, b_i = (learned(model, name) for name in ("user_factors", "item_factors", "user_biases", "item_biases"))
    errors, rated = np.nan_to_num(dense(ratings) - all_scores(model)), ~np.isnan(dense(ratings))
    loss = (errors**2).sum()
    for errors_of, counts, own, other, bias in (
        (errors, rated.sum(1), p, q, b_u),
        (errors.T, rated.sum(0), q, p, b_i),
    ):
        np.testing.assert_allclose(errors_of @ other, (0.1 * counts + 1)[:, None] * own, atol=0.01)
        np.testing.assert_allclose(errors_of.sum(axis=1), (0.1 * counts + 2) * bias, atol=0.01)
        loss += (0.1 * counts + 1) @ (own**2).sum(axis=1) + (0.1 * counts + 2) @ bias**2
    assert model.learning_curve.loss.iloc[-1] == pytest.approx(loss / len(ratings), rel=1e-4)
    parts = model.explain(10, 1000)
    assert parts.contribution.iloc[-1] == pytest.approx(ratings.rating.mean() + b_i[0], abs=1e-4)


def test_leaving_out_is_the_fall_in_a_visitors_score(ratings):
    model = pc.MF(factors=4).fit(ratings)
    history = ratings[ratings.user == 10].set_index("item").rating.to_dict()
    target = model.recommend_one(10)[0][0]

    def score(without):
        rest = {item: value for item, value in history.items() if item != without}
        return model.recommend_one(history=rest, allow=[target])[0][1]

    parts = model.explain(10, target)
    assert set(parts.method) == {"leave-one-out"}
    np.testing.assert_allclose(parts.contribution, [score(None) - score(item) for item in parts.item], atol=1e-5)


@pytest.mark.parametrize("confidence", ["linear", "log"])
def test_wmf_is_over_relaxed_alternating_least_squares(confidence):
    plays = make_ratings(40, 30).rename(columns={"rating": "plays"})
    plays["plays"] = (plays.plays - 1) ** 2  # Zero plays are seen, and no like.
    model = pc.WMF(
        factors=5, reg=2, alpha=1.5, epsilon=0.5, confidence=confidence, cg_steps=50, epochs=1, dislike_count=0
    )
    counts = np.nan_to_num(dense(plays, "plays"))
    weights, targets = 1 + 1.5 * (counts if confidence == "linear" else np.log(1 + counts / 0.5)), counts > 0

    def solve(fixed, weights, targets):
        rows = zip(weights, targets, strict=True)
        return np.array([np.linalg.solve(fixed.T * c @ fixed + 2 * np.eye(5), fixed.T @ (c * t)) for c, t in rows])

    trainer = trainer_of(model, plays)
    p, q = 0, copied(trainer)["item_factors"]
    for epoch, stride in enumerate([1, 1.4, 1.4]):
        p = p + stride * (solve(q, weights, targets) - p)
        q = q + stride * (solve(p, weights.T, targets.T) - q)
        objective = (weights * (targets - p @ q.T) ** 2).sum() + 2 * ((p**2).sum() + (q**2).sum())
        assert trainer.step(epoch) == pytest.approx(objective, rel=1e-4)
    ours = trainer.finish()
    np.testing.assert_allclose(
        ours["user_factors"] @ ours["item_factors"].T, solve(q, weights, targets) @ q.T, atol=1e-3
    )


def test_wmf_explanations_need_no_base(films):
    model = pc.WMF(epochs=5).fit(films)
    for row in model.recommend([1, 15, 547], n=3).itertuples():
        parts = model.explain(row.user, row.item)
        assert set(parts.source) == {"history"}
        assert parts.contribution.sum() == pytest.approx(row.score, rel=1e-4)


def test_wmf_takes_huge_counts_either_way(ratings):
    plays = ratings[["user", "item"]].assign(plays=np.random.default_rng(0).lognormal(5, 2.5, len(ratings)).round() + 1)
    assert pc.WMF().fit(plays).resolved_params["confidence"] == "log"
    linear = pc.WMF(alpha=40, reg=1, factors=8, epochs=10).fit(plays)
    assert linear.resolved_params["confidence"] == "linear"
    assert linear.learning_curve.loss.is_monotonic_decreasing


@pytest.mark.parametrize(
    "model",
    [pc.WMF(alpha=1), pc.MF(solver="als"), pc.MF(solver="als", biases=False), pc.MF(lr=0.01)],
    ids=repr,
)
def test_rank_one_without_regularisation(model):
    rows = [(u, i, (u + 1) * (i + 1)) for u in range(4) for i in range(4)]
    frame = pd.DataFrame(rows, columns=["user", "item", "count"])
    losses = model.set_params(factors=8, reg=0, epochs=200).fit(frame).learning_curve.loss
    assert np.isfinite(all_scores(model)).all()
    assert losses.diff().max() < 1e-3 * max(1, losses[0])
    assert losses.iloc[-1] < 0.01


def test_of_a_long_history_the_most_related_items_are_left_out(ratings, monkeypatch):
    model = pc.MF(factors=2).fit(ratings)
    whole = model.explain(10, 1000).set_index("item").contribution
    monkeypatch.setattr("penchant.recommend.explain._MOST_LEFT_OUT", 5)
    found = model.explain(10, 1000).set_index("item").contribution
    np.testing.assert_allclose(found, whole[found.index], atol=1e-6)
    vectors = model.embeddings()
    likeness = (vectors @ vectors.loc[1000]).abs() / np.linalg.norm(vectors, axis=1)
    assert set(found.index) == set(likeness[whole.index].nlargest(5).index)
