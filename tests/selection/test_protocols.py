"""The protocols of `evaluate`, each against a plain loop over single requests."""

import numpy as np
import pandas as pd
import pytest
from conftest import make_ratings

import penchant as pc


@pytest.fixture(scope="module")
def log():
    """Clicks with repeats, in baskets whose rows share a time."""
    generator = np.random.default_rng(0)
    user = generator.integers(80, size=2400)
    item = (user % 4 * 8 + generator.geometric(0.15, len(user))) % 40
    return pd.DataFrame({"user": user, "item": item, "time": generator.integers(30, size=len(user))})


def listed(found):
    return [item for item, _ in found]


@pytest.mark.parametrize("include_seen", [False, True, "only"])
@pytest.mark.parametrize("model", [pc.Transitions(), pc.EASE(l2=20)], ids=repr)
def test_next_asks_for_each_row_from_all_that_came_before(log, model, include_seen):
    is_test = (log.time >= 25) | (log.user < 5)
    train, test = log[~is_test], log[is_test]
    model, hits, firsts = model.fit(train), [], 0
    for user, item, time in test.itertuples(index=False):
        before = test[(test.user == user) & (test.time < time)].sort_values("time", kind="stable").item.tolist()
        if not (had := before + train.item[train.user == user].tolist()):
            firsts += 1
        elif include_seen is True or (item in had) == bool(include_seen):
            found = model.recommend_one(user, 3, include_seen, history=before or None)
            hits.append((user, item in listed(found)))
    result = pc.evaluate(model, test, "hr@3", protocol="next", include_seen=include_seen)
    expected = pd.DataFrame(hits, columns=["user", "hit"])
    assert result["hr@3"] == pytest.approx(expected.hit.mean())
    assert result.per_user["hr@3"].to_dict() == pytest.approx(expected.groupby("user").hit.mean().to_dict())
    assert result.counts["first_rows"] == firsts > 0


def test_next_refuses_rows_from_the_past(log):
    train, test = pc.split(log, by="random")
    with pytest.raises(pc.DataError, match="by='time'"):
        pc.evaluate(pc.Popular().fit(train), test, protocol="next")


@pytest.mark.parametrize("timed", [False, True])
def test_whole_users_are_judged_from_part_of_their_rows(timed):
    rows = make_ratings(200, 80)
    train, test = pc.split(rows.assign(time=rows.index) if timed else rows, by="users", test=0.1)
    frame = test.to_frame()
    assert (test.n_users, set(frame.user) & set(train.to_frame().user)) == (20, set())
    assert frame.groupby("user").given.mean().between(0.7, 0.9).all()
    if timed:
        assert (frame[frame.given].groupby("user").time.max() < frame[~frame.given].groupby("user").time.min()).all()
    model, recalls, errors = pc.MF(solver="als", factors=2, epochs=6).fit(train), [], []
    for _, own in frame.groupby("user"):
        history, asked = dict(own[own.given][["item", "value"]].to_numpy()), own[~own.given]
        scores = dict(model.recommend_one(history=history, n=80))
        errors += [np.clip(scores[item], 1, 5) - value for item, value in zip(asked.item, asked.value, strict=True)]
        if liked := set(asked.item[asked.value >= 3]):
            recalls.append(len(liked & set(list(scores)[:3])) / min(3, len(liked)))
    expected = {"rmse": np.sqrt(np.mean(np.square(errors))), "capped_recall@3": np.mean(recalls)}
    assert dict(pc.evaluate(model, test, list(expected))) == pytest.approx(expected, abs=1e-5)
    apart = (frame[frame.given == given].drop(columns="given") for given in (False, True))
    assert dict(pc.evaluate(model, next(apart), list(expected), history=next(apart))) == pytest.approx(
        expected, abs=1e-5
    )


def test_filtered_items_leave_the_targets_and_are_counted(log):
    train, test = pc.split(log[["user", "item"]], seed=1)
    model, frame, allowed = pc.EASE().fit(train), test.to_frame().drop_duplicates(), list(range(0, 40, 3))
    for filters in ({"allow": allowed}, {"deny": sorted(set(range(40)) - set(allowed))}):
        result = pc.evaluate(model, test, "recall@5", **filters)
        within = pc.evaluate(model, frame[frame.item.isin(allowed)], "recall@5", **filters)
        assert result["recall@5"] == pytest.approx(within["recall@5"])
        assert result.counts["filtered_rows"] == (~frame.item.isin(allowed)).sum()


def test_it_says_from_which_rating_a_row_is_a_target(ratings):
    train, test = pc.split(ratings)
    model = pc.Popular().fit(train)
    assert "a value of 3 or more" in pc.evaluate(model, test).protocol
    assert "a value of 4.5 or more" in repr(pc.evaluate(model, test, liked=4.5))


def test_a_metric_of_ones_own(ratings):
    def found(ranked, relevant):
        return len(relevant.intersection(ranked)) / len(relevant)

    train, test = pc.split(ratings)
    result = pc.evaluate(pc.EASE().fit(train), test, [found, {"mine@3": found}, "recall@10", "recall@3"])
    assert (result["found"], result["mine@3"]) == pytest.approx((result["recall@10"], result["recall@3"]))
    assert result.per_user.mean().to_dict() == pytest.approx(dict(result))


@pytest.fixture(scope="module")
def made(ratings):
    train, test = pc.split(ratings)
    model = pc.EASE().fit(train)
    return train, test, model, model.recommend(n=10)[["user", "item", "rank", "score"]]


class TestListsFromElsewhere:
    def test_they_score_as_their_model_does(self, made, tmp_path):
        train, test, model, lists = made
        names = ["ndcg@10", "map@5", "mrr", "coverage", "novelty"]
        expected, shuffled = dict(pc.evaluate(model, test, names)), lists.sample(frac=1, random_state=0)
        shuffled.to_csv(tmp_path / "lists.csv", index=False)
        for table in (shuffled, shuffled.drop(columns="rank"), tmp_path / "lists.csv", shuffled.astype({"item": str})):
            assert dict(pc.evaluate(table, test, names, train=train)) == pytest.approx(expected)
        assert pc.evaluate(lists, test)["ndcg@10"] == pytest.approx(expected["ndcg@10"])

    def test_a_user_without_a_list_scores_zero(self, made):
        _, test, model, lists = made
        whole, some = pc.evaluate(model, test).per_user["ndcg@10"], lists[lists.user > 100]
        result = pc.evaluate(some, test)
        assert result["ndcg@10"] == pytest.approx(whole.where(whole.index > 100, 0).mean())
        assert "have no list" in result.summary()

    def test_they_stand_in_a_comparison(self, made):
        train, test, _, lists = made
        table = pc.compare({"ours": pc.EASE(), "theirs": lists}, train, test=test).set_index("model")
        assert table.loc["theirs", "ndcg@10"] == pytest.approx(table.loc["ours", "ndcg@10"])
        assert table.p_value["theirs"] == pytest.approx(1)
        assert table.p_value["Popular()"] < 0.01

    @pytest.mark.parametrize(
        "change, message",
        [
            (lambda lists: lists[["user", "item"]], "neither rank nor score"),
            (lambda lists: pd.concat([lists, lists[:1]]), "holds an item twice"),
            (lambda lists: lists.assign(item=lists.item - 1001), "not indices"),
            (lambda lists: lists.assign(rank="top"), "must hold numbers"),
        ],
    )
    def test_bad_ones(self, made, change, message):
        with pytest.raises(pc.DataError, match=message):
            pc.evaluate(change(made[3]), made[1])


def test_test_rows_are_read_as_the_training_rows_were(ratings, tmp_path):
    rows = ratings.assign(rating=ratings.rating.where(ratings.index % 3 > 0, 0))[["item", "user", "rating"]]
    train, test = pc.read(rows[:1600], unrated=0), rows[1600:]
    test.to_csv(tmp_path / "test.csv", index=False, header=False)
    model = pc.Baseline().fit(train)
    expected = pc.evaluate(model, pc.read(test, unrated=0))["rmse"]
    assert pc.evaluate(model, tmp_path / "test.csv")["rmse"] == expected
    assert pc.compare([pc.Baseline()], train, test=tmp_path / "test.csv").rmse[0] == expected
    ranker, pairs = pc.Popular().fit(train), test[["user", "item"]]
    assert dict(pc.evaluate(ranker, pairs)) == dict(pc.evaluate(ranker, pc.read(pairs)))


@pytest.mark.parametrize("option", [{"allow": [1]}, {"deny": [1]}, {"include_seen": True}, {"boost": {1: 2}}], ids=str)
def test_an_option_about_lists_is_never_ignored_for_ratings(log, option):
    train, test = pc.split(log.assign(rating=log.item % 5 + 1).drop_duplicates(["user", "item"]))
    model = pc.Baseline().fit(train)
    assert "ndcg@10" in pc.evaluate(model, test, **option)
    with pytest.raises(pc.SettingError, match=f"{next(iter(option))}= shapes lists"):
        pc.evaluate(model, test, "rmse", **option)
    with pytest.raises(pc.SettingError, match=f"{next(iter(option))}= shapes lists"):
        pc.compare([model], test=test, metrics="rmse", **option)


def test_lists_that_are_shorter_than_the_metric_are_pointed_out(log):
    train, test = pc.split(log)
    model = pc.Transitions().fit(train)
    lists = model.recommend(n=3)
    assert "No list has more than 3 items" in pc.evaluate(lists, test, "recall@5").summary()
    assert "No list has" not in pc.evaluate(lists, test, "recall@3").summary()
    assert "\ntheirs: No list has more than 3" in pc.compare({"ours": model, "theirs": lists}, test=test).summary()


def test_fitted_models_take_attributes_for_rules_and_no_seeds(log):
    train, test = pc.split(log)
    model = pc.Transitions().fit(train)
    rules = {"item_features": pd.DataFrame({"item": range(40), "price": range(40)}), "where": {"price": {"max": 20}}}
    table = pc.compare({"ours": model}, test=test, **rules).to_frame().set_index("model")
    assert table.loc["ours", "ndcg@10"] == pytest.approx(pc.evaluate(model, test, allow=range(21))["ndcg@10"])
    with pytest.raises(pc.SettingError, match="seeds= would do nothing"):
        pc.compare({"ours": model}, test=test, seeds=3)
