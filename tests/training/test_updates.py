"""What `update` counts, skips and keeps. The conformance suite has what holds for every model."""

from copy import copy

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT, make_ratings

import penchant as pc


def counts(model, user="a"):
    return model.explain(user, "x").query("source == 'history'").set_index("item").value.to_dict()


def log(*rows, columns=("user", "item")):
    return pd.DataFrame(rows, columns=columns)


CLICKS = log(("a", "x"), ("a", "x"), ("a", "y"), ("b", "x"), ("b", "z"))


@pytest.mark.parametrize(
    "batch, expected",
    [
        (CLICKS, {"x": 2, "y": 1}),
        (pd.concat([CLICKS, log(("a", "z"))]), {"x": 2, "y": 1, "z": 1}),
        (log(("a", "x")), {"x": 3, "y": 1}),
        (log(*[("a", "y")] * 5), {"x": 2, "y": 6}),
        (CLICKS[:0], {"x": 2, "y": 1}),
    ],
    ids=["the same log", "a longer log", "one more", "five more", "nothing"],
)
def test_clicks_without_times_count_once(batch, expected):
    model = pc.EASE().fit(CLICKS)
    assert counts(model.update(batch)) == expected
    assert counts(model.update(batch)) == expected


def test_clicks_with_times():
    model, later = (
        pc.EASE().fit(CLICKS.assign(time=range(5))),
        log(("a", "y", 2), ("a", "y", 9), columns=["user", "item", "time"]),
    )
    assert counts(model.update(later).update(later)) == {"x": 2, "y": 2}
    assert counts(model.update(pd.concat([later, later.assign(time=[10, 11])]))) == {"x": 2, "y": 4}
    assert counts(pc.EASE().fit(CLICKS).update(later[1:]).update(later[1:])) == {"x": 2, "y": 2}


def test_a_purchase_on_the_day_of_a_view():
    views = CLICKS.assign(date="2024-05-01", event=["view"] * 4 + ["buy"])
    model = pc.EASE().fit(pc.read(views, weights={"view": 1, "buy": 10}, seen=["buy"]))
    assert "y" in dict(model.recommend_one("a"))
    bought = pd.concat([views, views[2:3].assign(event="buy")])
    assert counts(model.update(bought).update(bought)) == {"x": 2, "y": 11}
    assert "y" not in dict(model.recommend_one("a"))


def test_rows_are_read_as_the_first_were():
    model = pc.EASE().fit(pc.read(CLICKS.assign(minutes=7), value="minutes", values="counts"))
    with pytest.raises(pc.DataError, match="'minutes' in row 1"):
        model.update(log(("a", "z")).assign(minutes=np.nan))
    assert counts(model.update({"customer": ["a"], "item": ["z"], "minutes": [3]}))["z"] == 3
    uncounted = pc.EASE().fit(pc.read(CLICKS.assign(rating=4), value=False))
    assert counts(uncounted.update(pc.read(log(("a", "z")).assign(rating=5))))["z"] == 1


def test_a_new_extreme_rating_leaves_the_likes_as_they_were(ratings):
    model = pc.Popular().fit(ratings.assign(rating=ratings.rating.clip(1, 4).replace(2, 2.75)))
    before = model.recommend_one("new")
    assert model.update([(10, 5, 5)]).recommend_one("new") == before


def test_attributes_alone_and_in_part(ratings):
    items = pd.DataFrame({"item": ratings.item.unique()}).assign(genre=["a", "b"] * 30, price=range(60))
    model = pc.FM(epochs=5).fit(ratings, item_features=items)

    def encoded(item):
        data = model.snapshot.dataset
        return [one.distinct[one.codes[data.items.find(item)]].as_py() for one in data.attributes["item"].values()]

    model.update(item_features=pd.DataFrame({"item": [5], "genre": "a", "price": 59}))
    assert not model.predict([(10, 5)]).fallback[0]
    model.update(item_features=pd.DataFrame({"item": items.item[:1], "price": 59}))
    assert encoded(items.item[0]) == encoded(5) == ["a", 59]


def test_a_blend_says_when_it_refits(ratings):
    blend = pc.Blend([pc.WMF(epochs=2), pc.EASE()], [0.5, 0.5]).fit(ratings)
    assert blend.update([(10, 5, 5)]).last_update["refitted"]


@pytest.fixture(scope="module")
def arrivals():
    """Over 100,000 rows; then most of the ratings of 20 known users and of 20 new ones; and the rest of theirs."""
    rows = make_ratings(1500, 300)
    late = rows[rows.user < 130]
    early, test = late[late.user < 70][:40], late[-600:]
    return pd.concat([rows[rows.user >= 130], early]), late[:-600].drop(early.index), test


@pytest.mark.parametrize(
    "blank",
    [
        *(
            kind(factors=4, epochs=25)
            for kind in (pc.AsymmetricSVD, pc.PMF, pc.ConstrainedPMF, pc.BayesianMF, pc.MFNet)
        ),
        *(kind(by=side, hidden=15, epochs=10) for kind in (pc.AutoRec, pc.RBM) for side in ("item", "user")),
        pc.Integrated(factors=4, neighbors=20, epochs=25),
        pc.TruncatedSVD(factors=2),
        pc.CDAE(hidden=15, epochs=10),
    ],
    ids=repr,
)
def test_a_large_model_follows_its_users_without_a_refit(blank, arrivals):
    old, new, test = arrivals
    stale = copy(blank).fit(old)
    updated, refitted = copy(stale).update(new), copy(blank).fit(pd.concat([old, new]))
    assert not updated.last_update["refitted"]
    for rows in (test[test.user < 70], test[test.user >= 70]):
        before, after, best = (next(iter(pc.evaluate(model, rows).values())) for model in (stale, updated, refitted))
        assert (after - before) / (best - before) > 0.75
    if isinstance(blank, pc.BayesianMF):
        found, ratings = updated.predict(test, interval=0.9), test.rating.to_numpy()
        assert ((found.low <= ratings) & (ratings <= found.high)).mean() == pytest.approx(0.92, abs=0.05)
    assert copy(updated).update([(10, 1, 5)]).last_update["refitted"]


def test_a_followed_user_is_scored_as_a_visitor_with_their_history(arrivals):
    old, *_ = arrivals
    fans = np.setdiff1d(old.user, old.user[old.item == 1000])[:500]
    model = (
        pc.AsymmetricSVD(factors=4, epochs=5).fit(old).update(pd.DataFrame({"user": fans, "item": 1000, "rating": 5}))
    )
    history = old[old.user == fans[0]].set_index("item").rating.to_dict() | {1000: 5}
    stored, visitor = (
        model.explain(item=1007, **asked).query("source == 'base'").contribution.item()
        for asked in ({"user": fans[0]}, {"history": history})
    )
    assert not model.last_update["refitted"]
    assert stored == pytest.approx(visitor, abs=0.05)
    np.testing.assert_array_equal(model.snapshot.biases.items, pc.Baseline().fit(old).snapshot.biases.items)


def test_faded_counts_change_every_history_and_so_bring_a_refit(arrivals):
    rows = pc.read(arrivals[0].drop(columns="rating").assign(time=1), half_life=5)
    assert (
        pc.TruncatedSVD(factors=2).fit(rows).update({"user": [10], "item": [1000], "time": [6]}).last_update["refitted"]
    )


@pytest.fixture(scope="module")
def films():
    """In order of time."""
    rows = pd.read_csv(ROOT / "examples/ratings.csv", header=0, names=["user", "item", "rating", "time"])
    return rows.sort_values("time", kind="stable", ignore_index=True)


@pytest.mark.parametrize(
    "blank", [pc.WMF(epochs=7), pc.BPR(epochs=25), pc.MF(epochs=30), pc.SVDpp(epochs=30)], ids=repr
)
def test_a_month_of_nightly_batches_keeps_most_of_the_gain_of_a_refit(blank, films):
    test = films.sample(frac=0.2, random_state=0)
    train = films.drop(test.index)
    cut, rates = int(0.85 * len(train)), "rating" in blank.tags.goals
    updated, metric = copy(blank).fit(train[:cut]), "rmse" if rates else "ndcg@10"
    for night in np.array_split(np.arange(cut, len(train)), 30):
        assert not updated.update(train.iloc[night]).last_update["refitted"]
    models = (pc.Baseline if rates else pc.Popular)().fit(train), updated, copy(blank).fit(train)
    # The month's own rows are the harder test. Only 130 users have any, so a refit's own score moves by a tenth.
    for rows, share in ((test, 0.9), (test[test.index > train.index[cut]], 0.75)):
        base, kept, best = (pc.evaluate(model, rows, metric)[metric] for model in models)
        assert (kept - base) / (best - base) > share


def test_settings_that_were_left_out_are_chosen_again_as_the_data_grows(films):
    tenth = len(films) // 10
    grown, fresh = pc.WMF(factors=16).fit(films[:tenth]).update(films[tenth:]), pc.WMF(factors=16).fit(films)
    assert grown.last_update["settings_chosen"]
    assert grown.resolved_params == fresh.resolved_params
    assert grown.recommend_one(8) == fresh.recommend_one(8)


@pytest.mark.parametrize("kind", [pc.MF, pc.SVDpp, pc.WMF, pc.BPR])
def test_a_new_twin_of_an_item_gets_its_vector(kind, films):
    model = kind(epochs=20, factors=32).fit(films)
    for item in films.item.value_counts().index[[0, 200]]:
        twinned = copy(model).update(films[films.item == item].assign(item=10**6))
        vectors, ids = twinned.snapshot.learned["item_factors"], twinned.snapshot.dataset.items
        own, twin = (vectors[at] / np.linalg.norm(vectors[at]) for at in map(ids.find, (item, 10**6)))
        assert not twinned.last_update["refitted"]
        assert own @ twin > 0.9


@pytest.mark.parametrize("blank", [pc.MF(epochs=20), pc.MF(solver="als", epochs=4), pc.SVDpp(epochs=20)], ids=repr)
def test_predictions_move_no_further_than_the_ratings_do(blank, films):
    model, others = copy(blank).fit(films), films.item.value_counts().index[:300]
    for user in (1, 8, 15):
        asked, own = pd.DataFrame({"user": user, "item": others}), films[films.user == user]
        before, again = model.predict(asked).score, own[own.rating == 3][:1].assign(time=films.time.max())

        def moved(rows, asked=asked, before=before):
            updated = copy(model).update(rows)
            assert updated.last_update["rows"] == 1
            return abs(updated.predict(asked).score - before).max()

        assert moved(again) == moved(again.drop(columns="time")) == 0
        assert 0 < moved(again.assign(rating=3.01)) < 0.01
        expected = asked.assign(rating=before)[~others.isin(own.item)][:1]
        assert moved(expected) < (0.1 if isinstance(model, pc.SVDpp) else 0.02)  # To SVD++, any rating is news.
