"""`GraphFilter` against its formula in dense NumPy."""

from copy import copy

import numpy as np
import pandas as pd
import pytest
from conftest import all_scores, dense, make_ratings

import penchant as pc
from penchant.linalg.csr import CSR
from penchant.models.factors.subspace import SubspaceIteration


@pytest.mark.parametrize("boost, b", [(0.35, 0.4), (2, 0), (0, 0.5)])
def test_scores_follow_the_formula(boost, b, ratings):
    likes = np.nan_to_num(dense(ratings.assign(rating=1)))
    per_item = likes.sum(axis=0)
    normalised = likes / np.sqrt(likes.sum(axis=1, keepdims=True) * per_item)
    walk, top = normalised.T @ normalised, np.linalg.svd(normalised)[2][:3]
    expected = likes * per_item**-b @ (walk - np.diag(walk.diagonal()) + boost * top.T @ top) * per_item**b
    model = pc.GraphFilter(factors=3, boost=boost, popularity_exponent=b, epochs=6).fit(ratings[["user", "item"]])
    np.testing.assert_allclose(all_scores(model), expected, atol=2e-3)


@pytest.mark.parametrize("fading", [0.99, 0.9, 0.8])
def test_more_powers_sharpen_the_vectors_and_lose_no_weak_one(fading):
    generator = np.random.default_rng(0)
    left, right = (np.linalg.qr(generator.normal(size=(rows, 150)))[0] for rows in (200, 150))
    matrix = (left * fading ** np.arange(150)) @ right.T
    rows = CSR(np.arange(201) * 150, np.tile(np.arange(150, dtype=np.int32), 200), matrix.astype("f").ravel(), 150)

    def missed(most_powers):
        trainer = SubspaceIteration(rows, 20, np.random.default_rng(0), most_powers)
        for epoch in range(2):
            trainer.step(epoch)
        return 20 - np.square(trainer.vectors().T @ right[:, :20]).sum()

    assert missed(3) < 0.6 * missed(0) + 1e-3


def test_a_large_model_takes_a_new_item_without_a_refit():
    clicks = make_ratings(1500, 300)[["user", "item"]]
    model = pc.GraphFilter(factors=4).fit(clicks)
    fans = clicks.user[clicks.item == 1000]
    updated = copy(model).update(pd.DataFrame({"user": fans[1:], "item": 5}))
    assert not updated.last_update["refitted"]
    assert updated.explain(fans.iloc[0], 5).query("contribution > 0").size
    assert len({*dict(updated.recommend_one(13))} & {*dict(model.recommend_one(13))}) >= 8
