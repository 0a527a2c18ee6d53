"""What `update` counts, skips and keeps. The conformance suite has what holds for every model."""

import numpy as np
import pandas as pd
import pytest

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
        (log(*[("a", "y")] * 5), {"x": 2, "y": 5}),
        (CLICKS[:0], {"x": 2, "y": 1}),
    ],
    ids=["the same log", "a longer log", "one more", "the first among more", "nothing"],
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


def test_a_stray_rating_leaves_the_likes_as_they_were(ratings):
    model = pc.Popular().fit(ratings)
    before = model.recommend_one("new")
    assert model.update([(10, 5, 8)]).recommend_one("new") == before


def test_attributes_alone_and_in_part(ratings):
    items = pd.DataFrame({"item": ratings.item.unique()}).assign(genre=["a", "b"] * 30, price=range(60))
    model = pc.FM(epochs=5).fit(ratings, item_features=items)

    def encoded(item):
        state = model.fitted.state
        return state.features.item.rows.row(state.items.find(item)).to_scipy().toarray()

    model.update(item_features=pd.DataFrame({"item": [5], "genre": "a", "price": 59}))
    assert not model.predict([(10, 5)]).fallback[0]
    model.update(item_features=pd.DataFrame({"item": items.item[:1], "price": 59}))
    np.testing.assert_array_equal(encoded(items.item[0]), encoded(5))


def test_a_blend_says_when_it_refits(ratings):
    blend = pc.Blend([pc.WMF(epochs=2), pc.EASE()], [0.5, 0.5]).fit(ratings)
    assert blend.update([(10, 5, 5)]).last_update["refitted"]
