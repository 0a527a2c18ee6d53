"""Stars and corrections over HTTP."""

import time
from copy import copy

import pytest
from sites import Site, pairs
from test_live import START, events_of
from test_live import clicks as clicks
from test_live import live as live
from test_live import model as model

import penchant as pc
from penchant.cli import main


@pytest.fixture(scope="module")
def hybrid(ratings):
    return pc.Hybrid(rater=pc.MF(epochs=10)).fit(ratings)


def stars(entries):
    return [entry["rating"] for entry in entries]


def test_stars_are_the_librarys(live, hybrid):
    site = live(hybrid)
    site.send({"user": 13, "item": 1000, "value": 1})
    for user, history in ((10, None), (13, {1000: 1}), (99, None)):
        expected = hybrid.recommend_one(user, history=history, rating=True)
        assert stars(site.get("/recommend", user=user, rating=True)["items"]) == expected.ratings
        assert stars(site.post("/recommend", users=[16, user], rating=True)["lists"][1]["items"]) == expected.ratings
        assert site.get("/predict", user=user, item=expected[0][0], rating=True)["rating"] == expected.ratings[0]
    found = site.post("/predict", pairs=[{"user": 13, "item": 1007}], history={"1014": 5}, rating=True)["predictions"]
    assert stars(found) == hybrid.predict([(13, 1007)], history={1000: 1, 1014: 5}, rating=True).rating.tolist()


def test_a_visitor_gets_stars_where_histories_are_off(tmp_path, hybrid, model):
    site, asked = Site(tmp_path, hybrid, reveal_histories=False), {"history": {"1014": 5}, "rating": True}
    (found,) = site.post("/predict", pairs=[{"item": 1007}], **asked)["predictions"]
    assert (found["user"], found["rating"]) == (None, hybrid.predict([1007], history={1014: 5}, rating=True).rating[0])
    refused = [
        ({"pairs": [{"user": 10, "item": 1007}], **asked}, "user"),
        ({"pairs": [{"item": 1007}]}, "pairs"),
        ({"pairs": [{"item": 1007}], "history": {"1014": 50}}, "history"),
        ({"pairs": [{"item": 1007}, {"user": 10, "item": 1007}], **asked}, "history"),
    ]
    assert [site.client.post("/predict", json=body).json()["field"] for body, _ in refused] == [
        one for _, one in refused
    ]
    model.save(site.model_file), site.look()
    assert site.client.get("/recommend?user=10&rating=true").json()["field"] == "rating"


def test_a_dismissal_counts_at_once_and_can_be_taken_back(live, model):
    site, (first, second) = live(model), dict(model.recommend_one("person10", n=2))
    popular = model.recommend_one("new")[0][0]
    site.post("/corrections", dismiss=[{"user": "person10", "item": first}, {"user": "new", "item": popular}])
    for _ in range(2):
        for user, item in (("person10", first), ("new", popular)):
            expected = list(dict(model.recommend_one(user, deny=[item])))
            for found in (site.get("/recommend", user=user), site.post("/recommend", user=user)):
                assert list(dict(pairs(found))) == expected
        site.command("update"), site.look()
    site.post("/corrections", remove=[{"user": "person10", "item": first}], remove_items=[second])
    assert second not in dict(pairs(site.post("/recommend", history=[first], n=99)))
    site.look()
    assert pairs(site.get("/recommend", user="person10"))[0][0] == first


def test_corrections_keep_their_place_among_events_and_outlast_a_retraining(live, model, clicks):
    site, own = live(model), clicks.query("user == 'person10'").item.tolist()
    site.send(*({"user": "person10", "item": item, "time": START + 10**6 + item} for item in (own[0], 1, 2, 3)))
    removal = {
        "remove": [{"user": "person10", "item": own[0]}],
        "remove_items": [1],
        "merge_items": [{"old": 2, "new": 4}],
    }
    assert site.post("/corrections", **removal) == {"stored": 3}
    site.send({"user": "person10", "item": 1, "time": START + 2 * 10**6})
    assert main(["merge-items", str(site.model_file), "3=4"]) == 1
    assert site.command("merge-items", "3=4") == 0
    expected = [*own[1:], 4, 4, 1]
    for retrained in (None, model):
        if retrained:
            retrained.save(site.model_file), site.command("update")
        assert [item for item, _ in events_of(site.model_file, "person10")] == expected
    again = {"user": ["person10"], "item": own[:1], "time": [time.time() + 60]}
    later = clicks.assign(time=clicks.time - clicks.time.max() + again["time"][0] - 120)
    copy(model).fit(later).update(again).save(site.model_file), site.command("update")
    assert own[0] in dict(events_of(site.model_file, "person10"))


def test_a_correction_that_would_leave_nothing_stops_no_update(live, model, clicks):
    site = live(model)
    site.post("/corrections", remove_items=clicks.item.unique().tolist())
    site.send({"user": "new", "item": 1000})
    assert site.command("update") == 0 and events_of(site.model_file, "new") == [(1000, 1)]
