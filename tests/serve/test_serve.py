"""The routes that read, and who may use them."""

import inspect
import sys
import threading

import numpy as np
import pandas as pd
import pytest
import schemathesis
from fastapi.testclient import TestClient
from hypothesis import HealthCheck, Phase, given, settings
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks
from sites import TOKEN, Site, ids, metric, pairs

import penchant as pc
from penchant.serve import answers, plain, schemas
from penchant.serve.deployment import Deployment
from penchant.serve.options import Options
from penchant.serve.warmup import warmed

RARE = 2000
TITLES = {1000: "Amélie", 1007: "Family Plot", 1014: "The Sting", 1021: "Sting, Where Is Thy?", 1028: "Testing"}


@pytest.fixture(scope="module")
def rows(ratings):
    return pd.concat([ratings, pd.DataFrame({"user": [13, 16], "item": RARE, "rating": 5.0})])


@pytest.fixture(scope="module")
def model(rows):
    return pc.WMF(factors=8, epochs=5).fit(rows, titles=TITLES)


@pytest.fixture(scope="module")
def site(tmp_path_factory, model):
    return Site(tmp_path_factory.mktemp("site"), model)


@pytest.fixture(scope="module")
def public(tmp_path_factory, model):
    return Site(tmp_path_factory.mktemp("public"), model, host="shop.example", token=TOKEN)


def kernels_called(work):
    called = set()

    def note(frame, event, _):
        if event == "call" and frame.f_code.co_qualname == "kernel.<locals>.call":
            called.add(inspect.getclosurevars(frame.f_locals["prepare"]).nonlocals["function"].__qualname__)

    sys.setprofile(note)
    try:
        work()
    finally:
        sys.setprofile(None)
    return called


@pytest.mark.parametrize("name", pc.MODELS)
def test_every_model_is_warm_and_answers_as_the_library_does(name, ratings, tmp_path):
    kind = pc.MODELS[name]
    model = kind(**{"epochs": 2} if "epochs" in kind.settings else {}).fit(ratings)
    site, history = Site(tmp_path, model), {"1000": 5, "1007": 2, "1014": None}
    assert pairs(site.get("/recommend", user=10)) == model.recommend_one(10)
    visitor = site.post("/recommend", history=history, deny=[1021], reasons=2)
    assert pairs(visitor) == model.recommend_one(history=history, deny=[1021])
    assert site.get("/predict", user=10, item=1007)["score"] == model.predict([(10, 1007)]).score[0]
    assert ids(site.get("/similar", item=1000, min_users=0)) == model.similar_items([1000]).similar.tolist()
    parts = site.get("/explain", user=10, item=1007)["parts"]
    assert [part["contribution"] for part in parts] == model.explain(10, 1007).contribution.tolist()

    def ask():
        answers.similar(deployment, "1000", None, schemas.ByAttributes(), None)
        answers.similar(deployment, None, "10", schemas.ByAttributes(), None)
        for asked in (
            {"user": 10, "reasons": 1},
            {"users": [10, 13, 0]},
            {"history": [1007, 1000, 1007], "reasons": 1},
        ):
            answers.recommend(deployment, schemas.ListRequest(**asked, n=2))

    deployment = Deployment.opened(site.model_file, site.options)
    assert kernels_called(lambda: warmed(deployment)) >= kernels_called(ask) != set()


def test_attributes_and_context_reach_the_model(ratings, tmp_path):
    users = pd.DataFrame({"user": ratings.user.unique()}).assign(city=lambda f: np.where(f.user % 2, "Oslo", "Rome"))
    rows = ratings.assign(device=np.where(ratings.rating > 3, "tv", "phone"))
    model = pc.FM(factors=4, epochs=5).fit(rows, user_features=users, context=["device"])
    site, city, tv = Site(tmp_path, model), {"city": "Oslo"}, {"device": "tv"}
    assert pairs(site.post("/recommend", attributes=city, context=tv)) == model.recommend_one(
        attributes=city, context=tv
    )
    batch = site.post("/recommend", users=[10], context=tv)["lists"]
    assert pairs(batch[0]) == model.recommend_one(10, context=tv) != model.recommend_one(10)
    (found,) = site.post("/predict", pairs=[{"user": 10, "item": 1000}], context=tv)["predictions"]
    assert found["score"] == model.predict({"user": [10], "item": [1000], "device": ["tv"]}).score[0]


def test_intervals(ratings, tmp_path):
    model = pc.BayesianMF(factors=4, epochs=10).fit(ratings)
    found = Site(tmp_path, model).get("/predict", user=10, item=1000, interval=0.9)
    assert [found["low"], found["high"]] == model.predict([(10, 1000)], interval=0.9)[["low", "high"]].values[
        0
    ].tolist()


def test_a_list_has_titles_and_marks_a_fallback(site, model):
    (item, score), *_ = found = model.recommend_one(10, n=1)
    expected = {"items": [{"item": item, "score": score, "title": found.titles[0]}], "fallback": False}
    assert site.get("/recommend", user=10, n=1) == expected
    unknown = site.get("/recommend", user="nobody")
    assert unknown["fallback"]
    assert pairs(unknown) == model.recommend_one("nobody")


def test_the_short_cut_reads_queries_as_the_route_does(ratings, tmp_path):
    names = {10: "a b", 13: "é&ü=+%", 16: "007", 19: "7"}
    model = pc.WMF(factors=4, epochs=2).fit(ratings.assign(user=ratings.user.map(lambda u: names.get(u, f"u{u}"))))
    site = Site(tmp_path, model)
    for name in names.values():
        short, long = site.get("/recommend", user=name, n=3), site.get("/recommend", n=3, user=name)
        assert short == long
        assert pairs(short) == model.recommend_one(name, n=3) != model.recommend_one("nobody", n=3)


def test_a_slow_model_stays_off_the_event_loop(model, tmp_path, monkeypatch):
    monkeypatch.setattr(plain, "_QUICK_SECONDS", 0)
    monkeypatch.setattr(plain, "_ALONE_SECONDS", 0)
    site, threads, plainly = Site(tmp_path, model), [], answers.recommend_plainly
    monkeypatch.setattr(
        answers, "recommend_plainly", lambda *a: threads.append(threading.current_thread()) or plainly(*a)
    )
    assert pairs(site.get("/recommend", user=10)) == model.recommend_one(10)
    assert "worker" in threads[0].name


def test_a_history_may_have_repeats_strangers_and_any_integers(model):
    usual = model.recommend_one(history=["1021", "1000", "1000", str(RARE)])
    assert model.recommend_one(history=[RARE + 1, 1021, -(2**63), 1000, 999, RARE, 1001, 1000]) == usual
    assert model.recommend_one(history=[1000, 2**70, RARE, np.int32(1021)]) == usual != model.recommend_one(history=[])


def test_filters_and_batches(site, model):
    filters = {"n": 3, "allow": list(range(1000, 1200, 7)), "deny": [1000, "1007", "gone"], "include_seen": True}
    assert pairs(site.post("/recommend", user=10, history=[1021], **filters)) == model.recommend_one(
        10, history=[1021], **filters
    )
    assert site.post("/recommend", user=10, allow=[])["items"] == []
    lists = site.post("/recommend", users=["13", "nobody", 10.0, 13], **filters)["lists"]
    assert [(one["user"], one["fallback"]) for one in lists] == [
        (13, False),
        ("nobody", True),
        (10, False),
        (13, False),
    ]
    assert [pairs(one) for one in lists] == [model.recommend_one(one["user"], **filters) for one in lists]


def test_reasons_are_the_largest_parts_of_the_explanation(site):
    history = [1000, 1007, 1014, 1021]
    first = site.post("/recommend", history=history, reasons=2)["items"][0]
    explained = site.post("/explain", history=history, item=first["item"])
    assert first["reasons"] == explained["parts"][:2]
    assert sum(part["contribution"] for part in explained["parts"]) == pytest.approx(first["score"], abs=1e-4)


def test_the_work_of_explaining_is_limited(site, ratings, tmp_path, monkeypatch):
    slow = Site(tmp_path, pc.BPR(epochs=2).fit(ratings))

    def explained(server, **who):
        return [entry["reasons"] is not None for entry in server.post("/recommend", n=2, reasons=1, **who)["items"]]

    assert explained(slow, user=10) == explained(site, user=10) == [True, True]
    monkeypatch.setattr(schemas, "REASONS_SECONDS", 0)
    assert explained(site, user=10) == [False, False]


def test_predictions_keep_their_order_and_mark_fallbacks(site, model):
    asked = [(13, 1000), ("nobody", 1000), (10, "9" * 20), (10, 1007)]
    found = site.post("/predict", pairs=[{"user": user, "item": item} for user, item in asked])["predictions"]
    assert [(row["user"], row["item"]) for row in found] == asked
    assert [row["fallback"] for row in found] == [False, True, True, False]
    assert found[3]["score"] == model.predict([(10, 1007)]).score[0]


def test_search(site, rows):
    assert ids(site.get("/items", q="AMELIE")) == [1000]
    assert ids(site.get("/items", q="sting the")) == [1014]
    found = ids(site.get("/items", q="sting"))
    assert (set(found[:2]), found[2:]) == ({1014, 1021}, [1028])
    assert ids(site.get("/items", q="1007")) == [1007]
    assert ids(site.get("/items", q="(.*")) == []
    counts = rows.item.value_counts()
    assert counts[ids(site.get("/items", n=5))].tolist() == counts[:5].tolist()


def test_history_and_health(site, model, rows):
    own, shown = rows[rows.user == 10], site.get("/history", user=10)
    assert {entry["item"]: entry["value"] for entry in shown["items"]} == dict(zip(own.item, own.rating, strict=True))
    assert not site.get("/history", user="nobody")["known"]
    health = site.get("/health")
    assert (health["rows"], health["trained_at"]) == (len(rows), model.info()["trained_at"])


def test_similar_leaves_out_what_few_people_touched(site, model):
    assert ids(site.get("/similar", item=1000, n=100)) == [
        item for item in model.similar_items([1000], n=100).similar if item != RARE
    ]
    assert RARE in ids(site.get("/similar", item=1000, n=100, min_users=2))
    assert site.get("/similar", item=RARE) == site.get("/similar", item="unknown")
    assert site.get("/similar", item=RARE)["fallback"]
    assert [row["user"] for row in site.get("/similar", user=10)["users"]] == model.similar_users([10]).similar.tolist()


@pytest.mark.parametrize(
    ("path", "body", "field"),
    [
        ("/recommend", None, "user"),
        ("/recommend?user=10&n=0", None, "n"),
        (f"/recommend?user=10&n={schemas.MOST_N + 1}", None, "n"),
        ("/recommend?user=10&n=ten", None, "n"),
        ("/similar", None, "item"),
        ("/predict?user=10&item=1000&interval=0.9", None, "interval"),
        ("/predict?user=10&item=1000&interval=0.9999999999999999", None, "interval"),
        ("/predict?user=+&item=+", None, "user"),
        ("/recommend", {}, "user"),
        ("/recommend", {"usr": 10}, "usr"),
        ("/recommend", {"user": True}, "user"),
        ("/recommend", {"user": 10, "users": [13]}, "user"),
        ("/recommend", {"history": {"1000": "five"}}, "history"),
        ("/recommend", {"history": [1000] * (schemas.MOST_HISTORY + 1)}, "history"),
        ("/recommend", {"users": [10] * (schemas.MOST_USERS + 1)}, "users"),
        ("/recommend", {"users": [10] * schemas.MOST_USERS, "n": schemas.MOST_N}, "users"),
        ("/recommend", {"user": 10, "n": schemas.MOST_N, "reasons": 1}, "n"),
        ("/recommend", {"user": 10, "deny": __file__}, "deny"),
        ("/recommend", {"user": 10, "attributes": {"city": "Oslo"}}, "attributes"),
        ("/recommend", {"users": [10], "context": {"device": "phone"}}, "context"),
        ("/predict", {"pairs": [{"user": 10, "item": 1000}], "context": {"device": "phone"}}, "context"),
        ("/predict", {"pairs": [{"user": 10}]}, "pairs"),
        ("/explain", {"item": 1000}, "user"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_malformed_request_is_told_the_field(site, path, body, field):
    response = site.client.get(path) if body is None else site.client.post(path, json=body)
    assert (response.status_code, response.json()["field"]) == (422, field)


@pytest.mark.parametrize(
    ("content", "status"),
    [
        (b"", 400),
        (b'{"history": {"1000": NaN}}', 400),
        (b'{"user": "\\ud800"}', 400),
        (b"[" * 100_000, 400),
        (b"null", 422),
        (b" " * schemas.MOST_BODY_BYTES + b'{"user": 10}', 413),
    ],
    ids=range(6),
)
def test_a_bad_body_is_refused(site, content, status):
    response = site.client.post("/recommend", content=iter([content]), headers={"Content-Type": "application/json"})
    assert (response.status_code, response.json()["field"]) == (status, "body")


def test_generated_requests_get_no_500_and_answers_match_the_description(site):
    pytest.importorskip("schemathesis", "4", "the oldest FastAPI allows only one that cannot read OpenAPI 3.1")
    schema = schemathesis.openapi.from_asgi("/openapi.json", site.app, headers={"Host": "localhost"})
    wanted = [not_a_server_error, checks.response_schema_conformance, checks.status_code_conformance]
    statuses = set()
    for operation in (found.ok() for found in schema.get_all_operations()):
        for mode in schemathesis.GenerationMode if operation.query or operation.body else ():

            @settings(
                max_examples=8, derandomize=True, database=None, deadline=None,
                phases=[Phase.generate], suppress_health_check=list(HealthCheck),
            )  # fmt: skip
            @given(operation.as_strategy(generation_mode=mode))
            def ask(case):
                statuses.add(case.call_and_validate(base_url="http://localhost", checks=wanted).status_code)

            ask()
    assert {200, 422} <= statuses <= {200, 400, 404, 415, 422}


def test_another_address_needs_a_token():
    for host in ("0.0.0.0", "", "::", "localhost.example"):
        with pytest.raises(pc.SettingError, match="PENCHANT_TOKEN"):
            Options("shop.penchant", host=host)


def test_the_token_guards_all_but_the_page_and_ping(public):
    anonymous, description = TestClient(public.app, "http://shop.example"), public.get("/openapi.json")
    assert description["security"] == [{"token": []}]
    for path in {*description["paths"], "/openapi.json", "/recommend?user=10"} - {"/ping"}:
        for given_header in ("", "Bearer", f"Bearer {TOKEN}x", f"Basic {TOKEN}", b"Bearer \xff"):
            assert anonymous.get(path, headers={"Authorization": given_header}).status_code == 401
    assert [anonymous.get(path).status_code for path in ("/ping", "/", "/page.js")] == [204, 200, 200]
    assert anonymous.get("/recommend?user=10", headers={"Authorization": f"bearer {TOKEN}"}).status_code == 200


def test_without_a_token_only_loopback_names_are_answered(site):
    for status, hosts in {
        200: ["127.0.0.1:80", "[::1]:80", "LocalHost"],
        403: ["localhost.example", "a:80", ""],
    }.items():
        assert {site.client.get("/recommend?user=10", headers={"Host": host}).status_code for host in hosts} == {status}


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/history?user=10", None),
        ("/explain?user=10&item=1000", None),
        ("/similar?user=10", None),
        ("/similar?item=1000&min_users=1", None),
        ("/predict?user=10&item=1000", None),
        ("/predict", {"pairs": [{"user": 10, "item": 1000}]}),
        ("/explain", {"user": 10, "history": [1007], "item": 1000}),
        ("/recommend", {"user": 10, "reasons": 1}),
        ("/recommend", {"user": 10, "allow": [1000]}),
        ("/recommend", {"users": [10], "include_seen": True}),
    ],
    ids=str,
)
def test_what_reveals_a_history_is_off_on_a_public_address(site, public, path, body):
    statuses = [one.client.request("POST" if body else "GET", path, json=body).status_code for one in (site, public)]
    assert statuses == [200, 403]


def test_a_public_server_still_serves_visitors_but_not_from_rare_items(site, public, model, tmp_path):
    asked = {"history": [1000, 1007], "reasons": 2, "allow": [1014, 1021]}
    assert public.post("/recommend", **asked) == site.post("/recommend", **asked)
    assert not site.post("/recommend", history=[RARE])["fallback"]
    withheld = public.post("/recommend", history=[RARE], n=100)
    assert withheld["fallback"]
    assert RARE not in ids(withheld)
    assert public.post("/explain", history=[1000, 1007], item=RARE)["fallback"]
    assert not site.post("/explain", history=[1000, 1007], item=RARE)["fallback"]
    assert public.post("/recommend", history=[1000], allow=[RARE], reasons=2)["items"][0]["reasons"] is None
    asked_for = Site(tmp_path, model, host="shop.example", token=TOKEN, reveal_histories=True)
    assert asked_for.get("/history", user=10)["known"]


def test_metrics_count_requests_without_naming_anyone(model, tmp_path):
    site = Site(tmp_path, model)
    for path in ("/recommend?user=10", "/recommend?user=secret", "/recommend?n=0", "/secret"):
        site.client.get(path)
    text = site.client.get("/metrics").text
    counts = [metric(text, "penchant_request_seconds_count", status=status) for status in ("200", "422", "404")]
    assert (counts, metric(text, "penchant_fallbacks_total")) == ([2, 1, 1], 1)
    assert "secret" not in text
