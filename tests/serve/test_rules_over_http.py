"""Attributes, rules, audiences and vectors over HTTP."""

import numpy as np
import pandas as pd
import pytest
from sites import TOKEN, Site, ids, pairs

import penchant as pc


@pytest.fixture(scope="module")
def model(ratings):
    items = np.append(np.unique(ratings.item), 1)
    table = pd.DataFrame(
        {"item": items, "brand": np.array(["Acme", "Zen", "Acme|Nord"])[items % 3], "price": items % 40}
    )
    table["added"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(items % 5, "D")
    return pc.WMF(factors=8, reg=1, epochs=3).fit(
        ratings, item_features=table.assign(price=table.price.replace(0, None))
    )


@pytest.fixture(scope="module")
def site(tmp_path_factory, model):
    return Site(tmp_path_factory.mktemp("site"), model)


def test_answers_are_the_librarys(site, model):
    rules = {"where": {"price": {"max": 30}, "brand": {"not": "nord"}}, "max_per": {"brand": 3}}
    more = rules | {"boost": {"1007": 2, "brand": {"zen": 1.5}}, "diversity": 0.2, "explore": 0.2, "seed": 3}
    found, expected = site.post("/recommend", user=10, n=5, columns=True, **more), model.recommend_one(10, 5, **more)
    assert pairs(found) == expected
    assert tuple(at for at, one in enumerate(found["items"]) if one.get("explored")) == expected.explored != ()
    assert all(one["columns"]["price"] <= 30 and one["columns"]["added"] < "2024-02" for one in found["items"])
    assert site.post("/recommend", users=["x", 10], n=5, columns=True, **more)["lists"][1] == found | {"user": 10}
    for item in (1000, 1):
        similar = site.post("/similar", item=item, min_users=0, columns=["brand"], **rules)
        assert ids(similar) == model.similar_items([item], **rules).similar.tolist() and not similar["fallback"]
        assert {one["columns"]["brand"] for one in similar["items"]} <= {"Acme", "Zen"}
        users = site.get("/audience", item=item, n=4)["users"]
        assert [one["user"] for one in users] == model.audience([item], 4).user.tolist()
    assert (
        site.get("/embedding", user=13, biases=True)["vector"] == model.embeddings("user", biases=True).loc[13].tolist()
    )
    assert site.get("/embedding", item=1007)["vector"] == model.embeddings().loc[1007].tolist()
    assert site.get("/embedding", item="nothing") == {"vector": None}


def test_a_client_learns_what_it_can_filter_by(site):
    added, brand, price = site.get("/columns")["columns"]
    assert brand["values"] == [
        {"value": value, "count": count} for value, count in (("Acme", 40), ("Zen", 21), ("Nord", 20))
    ]
    assert (price["kind"], price["min"], price["max"], price["filled"]) == ("number", 1, 39, 59)
    assert (added["kind"], added["min"], added["max"]) == ("date", "2024-01-01", "2024-01-05")


@pytest.mark.parametrize(
    ("field", "body"),
    [
        ("where", {"where": {"prize": 1}}),
        ("where", {"where": {"price": {"lt": 1}}}),
        ("where", {"where": {"price": {"max": 5, "lt": 1}}}),
        ("where", {"where": {"brand": {"all": ["a"] * 21}}}),
        ("max_per", {"max_per": {"make": 1}}),
        ("boost", {"boost": {"nothing": 2}}),
        ("boost", {"boost": {"brand": dict.fromkeys(map(str, range(101)), 2)}}),
        ("columns", {"columns": ["colour"]}),
        ("n", {"diversity": 0.5, "n": 101}),
        ("users", {"explore": 0.5, "user": None, "users": list(range(101))}),
    ],
)
def test_refusals_name_the_field(site, field, body):
    answer = site.client.post("/recommend", json={"user": 10} | body)
    assert (answer.status_code, answer.json()["field"]) == (422, field)


def test_audiences_and_users_vectors_are_private(tmp_path, model):
    client = Site(tmp_path, model, host="shop.example", token=TOKEN).client
    paths = "/audience?item=1000", "/embedding?user=10", "/embedding?item=1000", "/columns"
    assert [client.get(path).status_code for path in paths] == [403, 403, 200, 200]
