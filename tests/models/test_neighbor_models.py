"""kNN, SLIM, EASE and truncated SVD against brute force, scikit-learn and LAPACK."""

import numpy as np
import pandas as pd
import pytest
from conftest import all_scores, dense, make_ratings
from sklearn.linear_model import ElasticNet

import penchant as pc

RATINGS = make_ratings(40, 30, density=0.8)
RATINGS["rating"] += np.random.default_rng(0).normal(0, 0.05, len(RATINGS))  # so that no similarities tie
MATRIX = dense(RATINGS)
PLAYS = RATINGS.rename(columns={"rating": "plays"})


def weights_of(model):
    snapshot = model.snapshot
    return snapshot.learned["weights"].to_scipy().toarray()


@pytest.mark.parametrize("centre", ["baseline", "mean"])
@pytest.mark.parametrize("similarity", ["cosine", "pearson", "baseline"])
@pytest.mark.parametrize("kind", [pc.ItemKNN, pc.UserKNN])
def test_knn_for_ratings(kind, similarity, centre):
    model = kind(neighbors=4, similarity=similarity, shrink=5, centre=centre, damping=0.1).fit(RATINGS)
    turned = np.transpose if kind is pc.ItemKNN else np.asarray
    rows, baseline = turned(MATRIX), turned(all_scores(pc.Baseline().fit(RATINGS)))
    means = np.nanmean(rows, axis=1, keepdims=True) + 0 * baseline
    compared = rows - {"cosine": 0, "pearson": means, "baseline": baseline}[similarity]
    expected = (baseline if centre == "baseline" else means).astype(float)
    deviations = rows - expected
    for a, own in enumerate(compared):
        similarities = np.zeros(len(rows))
        for b, other in enumerate(compared):
            if a != b and (both := ~np.isnan(own + other)).any():
                cosine = own[both] @ other[both] / np.linalg.norm(own[both]) / np.linalg.norm(other[both])
                similarities[b] = cosine * both.sum() / (both.sum() + 5)
        for column in range(rows.shape[1]):
            nearest = [b for b in np.argsort(-similarities) if similarities[b] > 0 and not np.isnan(rows[b, column])][
                :4
            ]
            expected[a, column] += (
                similarities[nearest] @ deviations[nearest, column] / (similarities[nearest].sum() + 0.1)
            )
    np.testing.assert_allclose(all_scores(model), turned(expected), atol=1e-4)


@pytest.mark.parametrize("similarity, weighting", [("cosine", "none"), ("cosine", "bm25"), ("pearson", "none")])
@pytest.mark.parametrize("kind", [pc.ItemKNN, pc.UserKNN])
def test_knn_for_ranking(kind, similarity, weighting):
    model = kind(neighbors=5, similarity=similarity, weighting=weighting, shrink=3, strength="raw").fit(PLAYS)
    plays = np.nan_to_num(MATRIX)
    rows = plays.T if kind is pc.ItemKNN else plays
    shared, holders = (rows > 0).astype(int) @ (rows > 0).T, (rows > 0).sum(axis=0)
    if weighting == "bm25":
        lengths = 0.25 + 0.75 * rows.sum(axis=1, keepdims=True) / rows.sum(axis=1).mean()
        rows = np.log(1 + (len(rows) - holders + 0.5) / (holders + 0.5)) * rows * 2.2 / (rows + 1.2 * lengths)
    units = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    similarities = (np.corrcoef(rows) if similarity == "pearson" else units @ units.T) * shared / (shared + 3)
    np.fill_diagonal(similarities, 0)
    similarities[(similarities < np.sort(similarities, axis=1)[:, [-5]]) | (similarities < 0)] = 0
    if kind is pc.UserKNN:
        np.testing.assert_allclose(all_scores(model), similarities @ plays, atol=1e-4)
        return
    np.testing.assert_allclose(all_scores(model), plays @ similarities.T, atol=1e-4)
    similarities /= np.sqrt(np.outer(similarities.sum(axis=1), similarities.sum(axis=1)))
    np.testing.assert_allclose(
        all_scores(model.set_params(normalised=True).fit(PLAYS)), plays @ similarities.T, atol=1e-4
    )


def test_knn_keeps_few_similarities_of_a_large_catalogue():
    generator = np.random.default_rng(0)
    rows = {"user": np.arange(300_000) // 30, "item": generator.integers(200_000, size=300_000)}
    model = pc.ItemKNN().fit(rows | {"rating": generator.integers(1, 6, 300_000)})
    assert model.resolved_params["candidates"] == 200
    assert len(model.recommend_one(0)) == 10


@pytest.mark.parametrize("positive", [True, False])
@pytest.mark.parametrize("users, items, density", [(120, 200, 0.2), (300, 300, 0.012)], ids=["dense", "sparse"])
def test_slim_is_scikit_learns_elastic_net(users, items, density, positive):
    clicks = make_ratings(users, items, density)[["user", "item"]]
    matrix = np.nan_to_num(dense(clicks.assign(rating=1)))
    weights = weights_of(pc.SLIM(l1=0.1, l2=4, positive=positive, tolerance=1e-6, max_weights=300).fit(clicks))
    peer = ElasticNet(
        4.1 / len(matrix), l1_ratio=0.1 / 4.1, fit_intercept=False, positive=positive, tol=1e-7, max_iter=10**5
    )
    for item in range(0, matrix.shape[1], 11):
        others = matrix * (np.arange(matrix.shape[1]) != item)
        np.testing.assert_allclose(weights[:, item], peer.fit(others, matrix[:, item]).coef_, atol=1e-4)
    assert not weights.diagonal().any()
    assert (weights.min() < 0) != positive


def test_slim_keeps_the_largest_weights():
    whole, capped = (weights_of(pc.SLIM(l1=0, l2=5, max_weights=most).fit(PLAYS)) for most in (99, 3))
    np.testing.assert_allclose(capped, whole * (whole >= np.sort(whole, axis=0)[-3]), atol=1e-6)


@pytest.mark.parametrize(
    "strength, of_plays", [("binary", np.sign), ("log", lambda x: np.log2(1 + x)), ("raw", np.asarray)]
)
def test_ease(strength, of_plays):
    plays = make_ratings(100, 300).rename(columns={"rating": "plays"})
    matrix = of_plays(np.nan_to_num(dense(plays, "plays")))
    inverse = np.linalg.inv(matrix.T @ matrix + 50 * np.eye(matrix.shape[1]))
    weights = np.eye(len(inverse)) - inverse / inverse.diagonal()
    np.testing.assert_allclose(all_scores(pc.EASE(l2=50, strength=strength).fit(plays)), matrix @ weights, atol=1e-3)


def test_ease_is_refused_before_it_allocates(monkeypatch):
    monkeypatch.setattr("penchant.runtime.limits.memory_limit", lambda: 64e9)
    with pytest.raises(pc.TrainingError, match=r"200,000 items needs about 176\.0 GB.*SLIM"):
        pc.EASE().fit(pd.DataFrame({"user": np.arange(200_000) // 5, "item": np.arange(200_000)}))


@pytest.mark.parametrize("goal", ["rating", "ranking"])
def test_truncated_svd(ratings, goal):
    baseline = all_scores(pc.Baseline().fit(ratings)) if goal == "rating" else 0
    matrix = np.nan_to_num(dense(ratings) - baseline) if goal == "rating" else dense(ratings) >= 3
    top = np.linalg.svd(matrix)[2][:4]
    model = pc.TruncatedSVD(goal=goal, factors=4, epochs=20).fit(ratings)
    np.testing.assert_allclose(all_scores(model), baseline + matrix @ top.T @ top, atol=1e-3)
    assert model.learning_curve.loss.iloc[-1] == pytest.approx(((matrix - matrix @ top.T @ top) ** 2).sum(), rel=1e-4)


def test_truncated_svd_beyond_the_rank_gives_the_matrix_back():
    np.testing.assert_allclose(
        all_scores(pc.TruncatedSVD(factors=50, strength="raw").fit(PLAYS)), np.nan_to_num(MATRIX), atol=1e-3
    )
