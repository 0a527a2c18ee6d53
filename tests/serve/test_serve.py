"""The server: in this process through ASGI, and as real processes on loopback."""

import http.client
import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx2
import numpy as np
import pandas as pd
import pytest
import schemathesis
from fastapi.testclient import TestClient
from hypothesis import HealthCheck, Phase, given, settings
from prometheus_client.parser import text_string_to_metric_families
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

import penchant as pc
from penchant.cli import main
from penchant.runtime import sharing
from penchant.serve import answers, schemas
from penchant.serve.deployment import Deployment
from penchant.serve.gate import Gate
from penchant.serve.options import Options
from penchant.serve.reloading import FileWatcher, Reloader

TOKEN = "open-sesame"
RARE = 2000
TITLES = {1000: "Amélie", 1007: "Family Plot", 1014: "The Sting", 1021: "Sting, Where Is Thy?", 1028: "Testing"}


class Site:
    """A server without a socket or threads: `look` does what its watchers do."""

    def __init__(self, folder, model, **options):
        self.model_file = folder / "shop.penchant"
        model.save(self.model_file)
        self.options, self.private = Options(str(self.model_file), **options), folder / "private"
        self.private.mkdir()
        self.watcher, self.reloader = FileWatcher(self.options, self.private), Reloader(self.options, self.private)
        self.app = Gate(self.reloader)
        headers = {"Authorization": f"Bearer {self.options.token}"} if self.options.token else {}
        self.client = TestClient(self.app, "http://localhost", headers=headers)

    def look(self):
        for watcher in (self.watcher, self.watcher, self.reloader):
            watcher.check()

    def get(self, path, **query):
        return self.client.get(path, params=query).raise_for_status().json()

    def post(self, path, **body):
        return self.client.post(path, json=body).raise_for_status().json()


@contextmanager
def serving(folder, *words, token=""):
    """`penchant serve` on a free port of loopback. Its temporary files go in `folder`."""
    command = [sys.executable, "-m", "penchant", "serve", *map(str, words), "--port", "0"]
    environment = os.environ | {"PENCHANT_TOKEN": token, "TMPDIR": str(folder)}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            said = ""
            while not (address := re.search(r"^Serving .* at (http://\S+)/", said, re.MULTILINE)):
                said += (line := process.stderr.readline())
                assert line, said
            process.url = address[1]
            yield process
        finally:
            process.terminate()


def pairs(answer):
    return [(entry["item"], entry["score"]) for entry in answer["items"]]


def ids(answer):
    return [entry["item"] for entry in answer["items"]]


def metric(text, name, **labels):
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return sum(sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items())


def eventually(holds):
    deadline = time.monotonic() + 30
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture(scope="module")
def rows(ratings):
    return pd.concat([ratings, pd.DataFrame({"user": [13, 16], "item": RARE, "rating": 5.0})])


@pytest.fixture(scope="module")
def model(rows):
    return pc.WMF(factors=8, epochs=5).fit(rows, titles=TITLES)


@pytest.fixture(scope="module")
def other(rows):
    """It knows fewer items, so that their indices differ."""
    return pc.WMF(factors=4, epochs=5, seed=1).fit(rows[rows.item > 1010])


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
            called.add(frame.f_locals["function"].__qualname__)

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
        answers.similar(deployment, "1000", None, 10, None)
        answers.similar(deployment, None, "10", 10, None)
        for asked in (
            {"user": 10, "reasons": 1},
            {"users": [10, 13, 0]},
            {"history": [1007, 1000, 1007], "reasons": 1},
        ):
            answers.recommend(deployment, schemas.ListRequest(**asked, n=2))

    deployment = Deployment.opened(site.model_file, site.options)
    assert kernels_called(lambda: answers.warmed(deployment)) >= kernels_called(ask) != set()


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
    assert site.reloader.deployment.quick
    for name in names.values():
        short, long = site.get("/recommend", user=name, n=3), site.get("/recommend", n=3, user=name)
        assert short == long
        assert pairs(short) == model.recommend_one(name, n=3) != model.recommend_one("nobody", n=3)


def test_a_slow_model_stays_off_the_event_loop(model, tmp_path, monkeypatch):
    monkeypatch.setattr(answers, "_QUICK_SECONDS", 0)
    site, threads, plainly = Site(tmp_path, model), [], answers.recommend_plainly
    monkeypatch.setattr(
        answers, "recommend_plainly", lambda *a: threads.append(threading.current_thread()) or plainly(*a)
    )
    assert pairs(site.get("/recommend", user=10)) == model.recommend_one(10)
    assert "worker" in threads[0].name


def test_a_history_may_have_repeats_strangers_and_any_integers(model):
    plain = model.recommend_one(history=["1021", "1000", "1000", str(RARE)])
    assert model.recommend_one(history=[RARE + 1, 1021, -(2**63), 1000, 999, RARE, 1001, 1000]) == plain
    assert model.recommend_one(history=[1000, 2**70, RARE, np.int32(1021)]) == plain != model.recommend_one(history=[])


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
    assert {200, 422} <= statuses <= {200, 400, 415, 422}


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


def test_the_deny_file_holds_everywhere_and_is_reread(model, other, tmp_path, write):
    first, second = (item for item, _ in other.recommend_one(10, n=2))
    deny = write(f"{first}\ngone\n", "sold.txt")
    site = Site(tmp_path, model, deny=str(deny))

    def missing():
        listings = [
            site.get("/recommend", user=10, n=100),
            site.get("/recommend", user="nobody", n=100),
            site.get("/similar", item=RARE, n=100),
            site.post("/recommend", history=[RARE], allow=[first, second]),
            site.post("/recommend", users=[10], n=100)["lists"][0],
        ]
        (same,) = {frozenset({first, second} - set(ids(listing))) for listing in listings}
        return same

    assert missing() == {first}
    deny.write_text(f"item\n{second}\n")
    site.look()
    assert missing() == {second}
    other.save(site.model_file)
    site.look()
    assert pairs(site.get("/recommend", user=10)) == other.recommend_one(10, deny=[second])
    for spoil in (lambda: deny.write_text("user,item\n10,1000\n"), deny.unlink):
        spoil()
        site.look()
        assert missing() == {second}
        assert "sold.txt" in site.get("/health")["problems"]["deny"]
    deny.write_text("")
    site.look()
    assert (missing(), site.get("/health")["problems"]) == (set(), {})


def test_a_worker_that_could_not_switch_says_so_and_tries_again(model, other, tmp_path, monkeypatch):
    site = Site(tmp_path, model)
    other.save(site.model_file)
    site.watcher.check(), site.watcher.check()
    monkeypatch.setattr("penchant.serve.reloading._RETRY_SECONDS", 0)
    with monkeypatch.context() as short_of_memory:
        short_of_memory.setattr("penchant.serve.reloading.warmed", lambda _: bytearray(1 << 60))
        site.reloader.check()
    assert "MemoryError" in site.get("/health")["problems"]["worker"]
    site.reloader.check()
    assert (pairs(site.get("/recommend", user=10)), site.get("/health")["problems"]) == (other.recommend_one(10), {})


def test_a_bad_model_file_changes_nothing_even_if_written_in_place(model, other, tmp_path):
    site = Site(tmp_path, model)
    other.save(tmp_path / "next")
    good = (tmp_path / "next").read_bytes()
    for bad in (b"", b"user,item\n", good[:-100], good[:-5] + bytes([good[-5] ^ 1]) + good[-4:]):
        site.model_file.write_bytes(bad)
        site.look()
        assert pairs(site.get("/recommend", user=10)) == model.recommend_one(10)
        assert str(site.model_file) in site.get("/health")["problems"]["model"]
    assert Reloader(site.options, site.private).deployment.model.recommend_one(10) == model.recommend_one(10)
    assert metric(site.client.get("/metrics").text, "penchant_refused_files") == 1
    old = weakref.ref(site.reloader.deployment.model.snapshot)
    site.model_file.write_bytes(good)
    site.look()
    assert pairs(site.get("/recommend", user=10)) == other.recommend_one(10)
    assert site.get("/health")["problems"] == {}
    assert old() is None


def test_metrics_count_requests_without_naming_anyone(model, tmp_path):
    site = Site(tmp_path, model)
    for path in ("/recommend?user=10", "/recommend?user=secret", "/recommend?n=0", "/secret"):
        site.client.get(path)
    text = site.client.get("/metrics").text
    counts = [metric(text, "penchant_request_seconds_count", status=status) for status in ("200", "422", "404")]
    assert (counts, metric(text, "penchant_fallbacks_total")) == ([2, 1, 1], 1)
    assert "secret" not in text


def test_a_shared_array_has_one_file_for_as_long_as_it_is_used(tmp_path, monkeypatch):
    monkeypatch.setattr(sharing, "_folder", tmp_path)
    table = np.random.default_rng(0).random((5000, 64), np.float32)
    first, second = sharing.shared(table), sharing.shared(table.copy())
    assert np.array_equal(first, table)
    assert np.shares_memory(first, second)
    del first
    assert len(list(tmp_path.iterdir())) == 1
    del second
    assert list(tmp_path.iterdir()) == []


@pytest.mark.processes
def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "penchant", "serve", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "PENCHANT_TOKEN" in done.stdout
    assert not re.search(r"\| +(numpy|fastapi)$", done.stderr, re.MULTILINE)


def test_a_port_in_use_is_one_line(site, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["serve", str(site.model_file), "--port", str(taken.getsockname()[1])]) == 1
    assert re.fullmatch(r"penchant: Cannot listen .*--port\.\n", capsys.readouterr().err)


@pytest.mark.processes
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_workers_share_a_model_and_switch_without_dropping_a_request(tmp_path):
    rows = pd.DataFrame(np.random.default_rng(0).integers((500, 5000), size=(30_000, 2)), columns=["user", "item"])
    models = [pc.WMF(factors=64, epochs=1, seed=seed).fit(rows) for seed in range(3)]
    lists, path = [model.recommend_one(7) for model in models], tmp_path / "shop.penchant"
    models[0].save(path)
    with serving(tmp_path, path, "--workers", 2) as server:
        seen, stop, address = [], threading.Event(), httpx2.URL(server.url)

        def ask():
            while not stop.wait(0.002):
                connection = http.client.HTTPConnection(address.host, address.port)
                connection.request("GET", "/recommend?user=7")
                response = connection.getresponse()
                seen.append(lists.index(pairs(json.loads(response.read()))))
                connection.close()

        def mapped():
            """For each process that has some, the files that it maps from the server's folder."""
            children = Path(f"/proc/{server.pid}/task/{server.pid}/children").read_text().split()
            pattern = rf"(\d+) +{re.escape(str(tmp_path))}/penchant-\w+/(?:model|[0-9a-f]{{64}})"
            found = (set(re.findall(pattern, Path(f"/proc/{pid}/maps").read_text())) for pid in children)
            return [inodes for inodes in found if inodes]

        def settled(before):
            now = mapped()  # The model, its table for searching, and two for similarity.
            return len(now) == 2 and now[0] == now[1] != before and len(now[0]) == 4

        with ThreadPoolExecutor() as pool:
            asking = pool.submit(ask)
            try:
                assert settled(None)
                for swap in (1, 2):
                    before = mapped()[0]
                    models[swap].save(path)
                    eventually(lambda before=before, swap=swap: asking.done() or (settled(before) and swap in seen))
            finally:
                stop.set()
        asking.result()
        assert set(seen) == {0, 1, 2}
        text = httpx2.get(f"{server.url}/metrics").text
        assert metric(text, "penchant_request_seconds_count", route="/recommend") == len(seen)
        server.send_signal(signal.SIGTERM)
        assert server.wait(30) == 0
        assert "Traceback" not in server.stderr.read()
    assert list(tmp_path.glob("penchant-*")) == []
