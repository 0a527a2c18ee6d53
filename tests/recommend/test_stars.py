"""Ratings beside lists, predictions for a history, and the matrices that come out of a model."""

import numpy as np
import pandas as pd
import pytest
from conftest import all_scores, dense
from pandas.testing import assert_frame_equal

import penchant as pc


@pytest.fixture(scope="module")
def hybrid(ratings):
    return pc.Hybrid().fit(ratings)


def test_a_hybrid_rates_as_mf_does_and_lists_as_it_would_without(hybrid, ratings):
    lists = hybrid.recommend([10, 13, 99], rating=True)
    assert list(lists) == ["user", "rank", "item", "score", "rating", "fallback"]
    assert_frame_equal(lists.drop(columns="rating"), pc.Hybrid(rater=False).fit(ratings).recommend([10, 13, 99]))
    alone, test = pc.MF().fit(ratings), lists.assign(rating=3)[["user", "item", "rating"]]
    assert (
        lists.rating.tolist()
        == alone.predict(lists).score.tolist()
        == hybrid.predict(lists, rating=True).rating.tolist()
    )
    assert pc.evaluate(hybrid, test, ["rmse", "ndcg@5"])["rmse"] == pc.evaluate(alone, test)["rmse"]
    assert hybrid.info()["rater"] == "MF"


@pytest.mark.parametrize("rater", [pc.MF(epochs=20), pc.ItemKNN(neighbors=9)], ids=repr)
def test_the_rater_follows_updates_and_corrections(rater, ratings, tmp_path):
    both = pc.Hybrid(rater=rater).fit(ratings), rater.clone_with().fit(ratings)
    for model in both:
        model.update([(1, 1000, 1), (1, 5, 5)]).remove(ratings[:3]).merge_items({1007: 1014}).forget([13])
    both[0].save(tmp_path / "m")
    lists = pc.load(tmp_path / "m").recommend([1, 10, 13], rating=True)
    assert lists.rating.tolist() == pytest.approx(both[1].predict(lists).score.tolist(), abs=0.05)


def test_a_hybrid_is_compared_by_rmse_too(ratings):
    table = pc.compare({"both": pc.Hybrid(), "mf": pc.MF()}, ratings, metrics=["rmse", "ndcg@5"]).to_frame()
    assert table.set_index("model").rmse["both"] == table.set_index("model").rmse["mf"]


def test_without_ratings_there_are_no_stars(ratings):
    clicks = ratings[["user", "item"]]
    with pytest.raises(pc.SettingError, match="predicts no ratings"):
        pc.Hybrid().fit(clicks).predict(clicks, rating=True)
    with pytest.raises(pc.DataError, match="no ratings for MF"):
        pc.Hybrid(rater="mf").fit(clicks)
    with pytest.raises(pc.SettingError, match="must predict ratings"):
        pc.Hybrid(rater="wmf")


def test_a_rating_model_has_one_unit_and_ratings_on_the_scale(films):
    model = pc.MF(epochs=60, reg=0.01).fit(films)
    lists = model.recommend([8, 4, "stranger"], rating=True)
    assert lists.score.max() > 5 and lists.fallback.sum() == 10
    assert lists.score.tolist() == model.predict(lists, clip=False).score.tolist()
    assert lists.rating.tolist() == lists.score.clip(0.5, 5).tolist()


@pytest.mark.parametrize(
    "items", [[1007, 5, 1000], np.array([1007, 5, 1000]), pd.DataFrame({"movieId": [1007, 5, 1000]})]
)
def test_a_visitor_needs_only_items(items, hybrid):
    found = hybrid.predict(items, history={1014: 5, 1021: 1}, rating=True)
    assert (list(found), found.fallback.tolist()) == (["item", "score", "rating", "fallback"], [False, True, False])
    assert found.rating[0] != hybrid.predict(items, history={1014: 1, 1021: 1}, rating=True).rating[0]
    assert hybrid.predict(items, history=["unheard of"]).fallback.all()


def test_a_history_is_added_to_each_user_in_each_context(ratings):
    model = pc.FM(epochs=5).fit(ratings.assign(device=np.resize(["web", "tv"], len(ratings))), context=["device"])
    pairs = pd.DataFrame({"user": [13, 10, 99, 13], "item": 1000, "device": ["web", "tv", "tv", "tv"]})
    asked = {"history": {1007: 1}, "include_seen": True, "allow": [1000]}
    expected = [
        model.recommend_one(user, context={"device": device}, **asked)[0][1] for user, _, device in pairs.values
    ]
    assert model.predict(pairs, history={1007: 1}, clip=False).score.tolist() == pytest.approx(expected)
    with pytest.raises(pc.SettingError, match="stored users"):
        model.predict(pairs, history={1007: 1}, interval=0.9)


@pytest.mark.parametrize("model", [pc.SLIM(), pc.EASE(), pc.ItemKNN(goal="ranking"), pc.RP3beta()], ids=repr)
def test_likes_times_item_weights_are_the_scores(model, ratings):
    (data, users, items), weights = model.fit(ratings).to_csr(), model.item_weights()
    np.testing.assert_array_equal(data.toarray(), np.nan_to_num(dense(ratings)))
    assert (users.tolist(), items.tolist()) == (sorted(set(ratings.user)), sorted(set(ratings.item)))
    assert weights.rows.equals(items) and weights.columns.equals(items) and data.indptr.dtype == np.int32
    expected = ((data >= 3) @ weights.matrix).toarray()
    data.data[:] = weights.matrix.data[:] = 0
    np.testing.assert_allclose(all_scores(model), expected, atol=1e-5)


def test_models_without_item_weights_say_so(ratings):
    for model in (pc.UserKNN(goal="ranking", neighbors=5), pc.MF(epochs=1)):
        with pytest.raises(pc.SettingError, match="no weights between items"):
            model.fit(ratings).item_weights()
    similarities = pc.ItemKNN(neighbors=5).fit(ratings).item_weights().matrix
    assert abs(similarities - similarities.T).max() < 1e-6 < similarities.max() <= 1
