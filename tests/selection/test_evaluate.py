"""Metrics against scikit-learn and against their definitions in plain Python."""

import math

import numpy as np
import pandas as pd
import pytest
from conftest import all_scores
from sklearn import metrics

import penchant as pc


@pytest.fixture(scope="module")
def parts(ratings):
    return ratings[:1600], ratings[1600:]


def test_rating_metrics_count_cold_rows(parts):
    train, test = parts
    test = pd.concat([test, pd.DataFrame({"user": [1, 1, 10], "item": [1000, 1007, 5], "rating": [1.0, 5.0, 3.0]})])
    model = pc.MF().fit(train)
    result, predicted = pc.evaluate(model, test), model.predict(test).score.to_numpy()
    assert result["rmse"] == pytest.approx(metrics.root_mean_squared_error(test.rating, predicted))
    assert result["mae"] == pytest.approx(metrics.mean_absolute_error(test.rating, predicted))
    assert result.new["mae"] == pytest.approx(metrics.mean_absolute_error([1, 5], predicted[-3:-1]))
    assert {"new_users": 1, "new_user_rows": 2, "new_item_rows": 1}.items() <= result.counts.items()
    assert "(1 new). Pairs with a new user: 2;" in repr(result)


@pytest.mark.parametrize("model", [pc.WMF(), pc.Popular(), pc.MF()], ids=repr)
def test_ranking_metrics(parts, model):
    train, test = parts
    snapshot, n = model.fit(train).snapshot, 5
    scores = pd.DataFrame(all_scores(model), snapshot.dataset.users.values, snapshot.dataset.items.values)
    audience, rows, listed = train.groupby("item").size() / snapshot.n_users, [], []
    for user, liked in test[test.rating >= 3].groupby("user").item:
        unseen = scores.loc[user].drop(train.item[train.user == user])
        order = unseen.sort_values(ascending=False, kind="stable").index
        relevant = order.isin(liked)
        ranks = [rank for rank in range(1, n + 1) if relevant[rank - 1]]
        listed += list(order[:n])
        rows.append({
            "precision@5": len(ranks) / n,
            "recall@5": len(ranks) / len(liked),
            "hit_rate@5": bool(ranks),
            "mrr@5": 1 / ranks[0] if ranks else 0,
            "map@5": sum(found / rank for found, rank in enumerate(ranks, 1)) / min(n, len(liked)),
            "ndcg@5": metrics.ndcg_score([relevant], [-np.arange(len(order))], k=n),
            "auc": metrics.roc_auc_score(relevant, unseen[order]),
        })  # fmt: skip
    expected = pd.DataFrame(rows).mean().to_dict()
    expected["coverage@5"] = len(set(listed)) / snapshot.n_items
    expected["novelty@5"] = np.mean([-math.log2(audience[item]) for item in listed])
    assert dict(pc.evaluate(model, test, list(expected))) == pytest.approx(expected, abs=1e-4)


@pytest.fixture(scope="module")
def popular():
    """It ranks the items a to e in that order, and "me" has seen only z."""
    return pc.Popular().fit([(f"u{n}", item) for at, item in enumerate("abcde") for n in range(9 - at)] + [("me", "z")])


def test_one_relevant_item_in_the_top_four(popular):
    result = pc.evaluate(popular, [("me", "d")], ["precision@4", "Recall@4", "HR@3", "mrr", "precision@100"])
    assert dict(result) == {"precision@4": 0.25, "Recall@4": 1, "HR@3": 0, "mrr": 0.25, "precision@100": 0.01}


def test_empty_lists_score_zero(popular):
    names = ["precision", "recall", "ndcg", "map", "mrr", "hit_rate", "coverage", "novelty"]
    assert set(pc.evaluate(popular, [("me", "d")], names, allow=[]).values()) == {0}


def test_new_users_new_items_and_overlap(popular):
    result = pc.evaluate(popular, [("me", "a"), ("me", "z"), ("me", "unheard of"), ("new", "e")], "recall@1")
    assert (result["recall@1"], result.known["recall@1"], result.new["recall@1"]) == (0.25, 0.5, 0)
    assert result.counts["overlap_rows"] == 1


def test_sampled_candidates(popular):
    result = pc.evaluate(popular, [("me", "d")], ["mrr", "auc"], allow={"me": ["b", "d", "e"]})
    assert dict(result) == {"mrr": 0.5, "auc": 0.5}


def test_relevance_follows_the_training_scale():
    model = pc.Popular().fit([(1, "a", 5), (2, "a", 5), (2, "b", 4), (3, "c", 1)])
    assert pc.evaluate(model, [(3, "a", 1), (3, "b", 3)], "mrr")["mrr"] == 0.5
    assert pc.evaluate(model, [(3, "a", 1), (3, "b", 3)], "mrr", liked=1)["mrr"] == 1
    with pytest.raises(pc.DataError, match="nothing to rank"):
        pc.evaluate(model, [(3, "a", 1), (3, "b", 2)])


@pytest.mark.parametrize(
    "metric, message",
    [("rmse", "not ratings"), ("ncdg@10", "Did you mean 'ndcg'"), ("ndcg@0", "like 'ndcg@10'")],
)
def test_bad_metrics(popular, metric, message):
    with pytest.raises(pc.SettingError, match=message):
        pc.evaluate(popular, [("me", "d")], metric)
