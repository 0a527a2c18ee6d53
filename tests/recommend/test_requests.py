"""What a request brings reaches the scorer as it was meant."""

import numpy as np
import pandas as pd
import pytest

import penchant as pc
from penchant.recommend.requests import query_of_one


@pytest.fixture(scope="module")
def model(films):
    return pc.MF(factors=4, epochs=2).fit(films)


def test_a_query_keeps_its_order_and_repeats():
    log = {"user": ["ann"] * 4, "item": list("abca"), "time": [4, 3, 1, 2]}
    data = pc.Popular().fit(log).snapshot.dataset
    for user, expected in ((None, "caba"), ("ann", "cabacaba")):
        query = query_of_one(data, user, ["c", "a", "unknown", "b", "a"])
        assert "".join(data.items.listed(query.events.items)) == expected
        assert query.histories.data.tolist() == [expected.count(item) for item in "abc"]
        assert query.events.times[-4:].tolist() == [4] * 4


def test_a_series_of_stars_is_as_the_same_dict(model):
    stars = {1: 5, 260: 1, 3114: 4}
    frame = pd.DataFrame({"movieId": list(stars), "rating": list(stars.values())}, index=[7, 2, 9])
    for series in (pd.Series(stars), pd.Series(stars, dtype=float), frame.set_index("movieId").rating):
        assert model.recommend_one(history=series) == model.recommend_one(history=stars)
    for series in (frame.movieId, pd.Series(list(stars))):
        assert model.recommend_one(history=series) == model.recommend_one(history=list(stars))


def test_a_deny_list_of_which_no_id_is_known_is_refused(model, write):
    for deny in (["tt0114709"], {8: ["tt0114709"]}, write("item\ntt0114709\n")):
        with pytest.raises(pc.DataError, match=r"No id in .* is known"):
            model.recommend([8], deny=deny)
    assert model.recommend_one(8, deny=[]) == model.recommend_one(8)


@pytest.mark.parametrize(
    "kind", [pc.ItemKNN(goal="ranking"), pc.UserKNN(goal="ranking"), pc.SLIM(l1=0, l2=1)], ids=repr
)
def test_a_long_list_ends_in_popular_items_that_are_marked(kind):
    rows = [
        ("a", "x"),
        ("b", "x"),
        ("b", "y"),
        ("c", "p"),
        *((user, item) for user in "def" for item in "qr"),
        ("g", "r"),
    ]
    model = kind.fit(rows)
    lists, found = model.recommend(["a"]), model.recommend_one("a", deny=["q"])
    assert list(zip(lists.item, lists.fallback, strict=True)) == [("y", False), ("r", True), ("q", True), ("p", True)]
    assert (list(dict(found)), found.fallback, found.filled) == (["y", "r", "p"], False, (1, 2))
    np.testing.assert_array_equal(model.similar_items("x").fallback, [False, True, True, True])


def test_only_seen_items(model, films):
    own = films.to_frame().query("user == 8").item
    everything = model.recommend([8], n=10**6, include_seen=True)
    assert (
        model.recommend([8], include_seen="only").item.tolist()
        == everything.item[everything.item.isin(own)][:10].tolist()
    )
    assert set(dict(model.recommend_one(history=[1, 2, 1], include_seen="only", deny=[2]))) == {1}
    assert model.recommend_one("stranger", include_seen="only") == []
    with pytest.raises(pc.SettingError, match="'only'"):
        model.recommend_one(8, include_seen="no")
