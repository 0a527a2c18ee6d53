"""Live events: from a request through the store into lists, and on into the model."""

import shutil
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx2
import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from postgres import PASSWORD, running_postgres
from sites import TOKEN, Site, eventually, ids, metric, pairs, serving

import penchant as pc
from penchant.cli import main
from penchant.serve import answers
from penchant.serve.gate import Gate
from penchant.serve.live import store as stores
from penchant.serve.live import updating
from penchant.serve.reloading import Reloader

START = 1_700_000_000
WEIGHTS = {"view": 1, "buy": 5, "return": -5}


@pytest.fixture(scope="module")
def postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def store(request, tmp_path):
    return (
        str(tmp_path / "events.db") if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()
    )


@pytest.fixture(scope="module")
def clicks(ratings):
    users = ratings.user.map("person{}".format)
    return pd.DataFrame({"user": users, "item": ratings.item, "time": START + 60 * np.arange(len(ratings))})


@pytest.fixture(scope="module")
def model(clicks):
    return pc.WMF(factors=4, epochs=3).fit(clicks)


@pytest.fixture
def live(tmp_path, monkeypatch):
    """Makes a site with a store. Its updates run in this process."""

    def run(updater):
        with monkeypatch.context() as patch:
            patch.setenv("PGPASSWORD", updater._environment.get("PGPASSWORD", ""))
            assert main(updater._command[4:]) == 0
        return ""

    def live(model, store=None, **options):
        site = Site(tmp_path, model, events=store or str(tmp_path / "events.db"), **options)
        site.send = lambda *events: site.post("/events", events=list(events))
        site.command = lambda verb, *words: main([verb, str(site.model_file), *words, "--events", site.options.events])
        return site

    monkeypatch.setattr(updating.Updater, "run", run)
    return live


def events_of(path, user):
    data = pc.load(path).snapshot.dataset
    own = data.events.take(np.array([data.users.find(user)]))
    return list(zip(data.items.listed(own.items), own.filled("values").tolist(), strict=True))


def test_an_event_counts_at_once_on_every_worker_and_once_through_the_loop(live, model, store):
    site = live(model, store)
    other = TestClient(Gate(worker := Reloader(site.options, site.private)), "http://localhost")

    def holds(model, user, history):
        expected = model.recommend_one(user, history=history)
        assert pairs(site.get("/recommend", user=user)) == pairs(site.post("/recommend", user=user)) == expected
        assert pairs(other.get("/recommend", params={"user": user}).json()) == expected

    first = model.recommend_one("person10")[0][0]
    batch = [{"id": "a", "user": "person10", "item": first}, {"id": 2, "user": "new", "item": "1007"}]
    batch += [batch[1], *[{"user": "new", "item": 1000}] * 2, {"user": "new", "item": 5}]
    assert site.send(*batch) == {"stored": 5, "repeats": 1, "dropped": 0}
    assert site.send(*batch[:2])["repeats"] == 2
    holds(model, "person10", [first])
    holds(model, "new", [1007, 1000, 1000])
    assert (site.get("/health")["waiting_events"], site.command("update")) == (5, 0)
    site.send({"user": "new", "item": 1000}, batch[1])
    holds(model, "new", [1007, 1000, 1000, 1000])
    site.look(), worker.check()
    updated = pc.load(site.model_file)
    holds(updated, "person10", None)
    holds(updated, "new", [1000])
    assert site.command("update") == site.command("update") == 0
    assert [item for item, _ in events_of(site.model_file, "new")] == [1007, 1000, 1000, 5, 1000]
    assert metric(site.client.get("/metrics").text, "penchant_events_total") == 6


@pytest.mark.parametrize("kind", [pc.Hybrid, pc.MF, pc.ItemKNN, pc.Transitions, pc.BPR])
def test_lists_made_together_are_those_made_alone(kind, live, ratings):
    model = kind(**{"epochs": 2} if "epochs" in kind.settings else {}).fit(ratings)
    site, histories = live(model), {13: {1000: 5, 1014: 1}, "new": {1021: 4, 1007: None}, 10: None, "nobody": None}
    site.send(
        *(
            {"user": user, "item": item, "rating": stars}
            for user, own in histories.items()
            for item, stars in (own or {}).items()
        )
    )
    asked = [(str(user), n, False) for user in histories for n in (10, 3)]
    expected = [model.recommend_one(user, n, history=own) for user, own in histories.items() for n in (10, 3)]
    assert list(map(pairs, answers.recommend_plainly(site.reloader.current(), asked))) == expected
    assert list(map(pairs, site.post("/recommend", users=list(histories))["lists"])) == expected[::2]
    both = site.post("/recommend", user=13, history={"1007": 3}, reasons=1)
    assert pairs(both) == model.recommend_one(13, history=histories[13] | {1007: 3})
    parts = site.get("/explain", user="new", item=1000)["parts"]
    assert [one["contribution"] for one in parts] == model.explain(
        None, 1000, history=histories["new"]
    ).contribution.tolist()
    scores = site.post("/predict", pairs=[{"user": user, "item": 1028} for user in histories])["predictions"]
    assert [one["score"] for one in scores] == [
        model.predict({"user": [user], "item": [1028]}, history=own).score[0] for user, own in histories.items()
    ]


def test_events_are_read_as_the_training_data_was(live, clicks):
    log = clicks.rename(columns={"user": "Kunde", "time": "Wann"}).assign(action="view", quantity=1, device="tv")
    log.loc[::3, "action"] = "buy"
    options = {
        "user": "Kunde",
        "time": "Wann",
        "event": "action",
        "weights": WEIGHTS,
        "seen": "buy",
        "missing_user": "NA",
    }
    model = pc.FM(factors=2, epochs=1).fit(pc.read(log, context="device", **options))
    when = [
        "2024-01-31T12:00:00+02:00",
        "31/01/2024 10:00:05",
        1_706_695_201_500,
        "20240131100002",
        1_706_695_203,
        "2024-01-31 10:00:04",
    ]
    more = pd.DataFrame({"Kunde": ["new"] * 5 + ["NA"], "item": [1000, 1007, 1014, 1021, 9, 1000], "Wann": when})
    more = more.assign(
        action=["View", "buy", "return", "view", "buy", "buy"], quantity=[0, 2, -1, 1, 3, 1], device="phone"
    )
    site = live(model)
    assert site.send(*more.to_dict("records")) == {"stored": 5, "repeats": 0, "dropped": 1}
    assert site.command("update") == 0
    model.update(more.assign(Wann=1_706_695_200 + np.array([0, 5, 1.5, 2, 3, 4])))
    ours, expected = (one.snapshot.dataset.events for one in (pc.load(site.model_file), model))
    np.testing.assert_equal(ours.columns(), expected.columns())
    assert events_of(site.model_file, "new") == [(1000, 1), (1014, -5), (1021, 1), (9, 15), (1007, 10)]
    np.testing.assert_equal(*(one.context["device"].codes for one in (ours, expected)))


@pytest.mark.parametrize("times", [None, "dates", "numbers"])
def test_an_event_without_a_time_always_counts(times, live, clicks):
    rows = {None: clicks[["user", "item"]], "dates": clicks, "numbers": clicks.assign(time=7)}[times]
    site, before = live(pc.Popular().fit(rows)), time.time()
    for _ in range(2):
        site.send({"user": "person10", "item": int(rows.item[rows.user == "person10"].iloc[0])})
        assert site.command("update") == 0
    data = pc.load(site.model_file).snapshot.dataset
    assert data.events.size == len(rows) + 2
    assert (
        data.clock is None
        if times is None
        else data.events.times.max() >= before
        if times == "dates"
        else data.clock.now == 7
    )


def test_a_bad_batch_names_its_event_and_stores_nothing(live, ratings):
    site, good = live(pc.Baseline().fit(ratings.assign(time=START))), {"user": 10, "item": 1000}
    for change, words in [
        ({"item": None}, "has no item"), ({"user": " "}, "not blank"), ({"user": "a\0"}, "user"),
        ({"item": 1.5}, "item"),
        ({"user": [1]}, "user"), ({"rating": 50}, "ratings from"), ({"value": "five"}, "not a number"),
        ({"time": time.time() + 400}, "five minutes"), ({"time": "03/04/2024"}, "unclear"), ({"time": 12}, "epoch"),
        ({"time": {}}, "epoch"), ({"time": "now"}, "unclear"), ({"event": "buy"}, "without types"),
        ({"colour": "red"}, "unknown"), ({"userId": 10}, "the same"), ({"item": "001000"}, "zeros"),
        ({"id": ""}, "its id"),
    ]:  # fmt: skip
        response = site.client.post("/events", json={"events": [good, good | {"id": "b7"} | change]})
        assert response.status_code == 422
        assert words in response.json()["error"] and "events[1] (id " in response.json()["error"]
    assert site.get("/health")["waiting_events"] == 0
    assert site.send(good | {"time": time.time() + 200})["stored"] == 1


def test_a_retrained_model_gets_only_the_events_that_it_lacks(live, model, clicks):
    site, sent = (
        live(model),
        pd.DataFrame({"user": "new", "item": [1000, 1000, 1014, 1007], "time": START + 10**6 + 0.25}),
    )
    sent.loc[2, "time"] += 5
    site.send(*sent.to_dict("records"))
    assert pairs(site.get("/recommend", user="new")) == model.recommend_one(history=[1000, 1000, 1007, 1014])
    assert site.command("update") == 0
    retrained = pc.WMF(factors=4, epochs=3).fit(pd.concat([clicks, sent.iloc[[0, 3]]]))
    retrained.save(site.model_file)
    site.look()
    assert pairs(site.get("/recommend", user="new")) == retrained.recommend_one("new", history=[1000, 1014])
    assert site.command("update") == 0
    assert sorted(item for item, _ in events_of(site.model_file, "new")) == sorted(sent.item)


def test_an_event_that_a_later_model_cannot_read_stops_nothing(live, ratings, capsys):
    site = live(pc.Baseline().fit(ratings.assign(rating=2 * ratings.rating)))
    site.send({"user": "new", "item": 1000, "rating": 9}, {"user": "new", "item": 1007, "rating": 4})
    pc.Baseline().fit(ratings).save(site.model_file)
    assert (site.command("update"), events_of(site.model_file, "new")) == (0, [(1007, 4)])
    assert "Dropped 1 " in capsys.readouterr().err


@pytest.mark.parametrize("how", ["route", "command"])
def test_forgetting_clears_the_store_and_the_model(how, live, model, store, tmp_path):
    site, batch = (
        live(model, store),
        [{"id": user, "user": user, "item": 1000} for user in ("person13", "stranger", "kept")],
    )
    site.send(*batch[:1])
    assert site.command("update") == 0
    site.send(*batch[1:], {"user": "person13", "item": 1007})
    if how == "route":
        assert site.post("/forget", users=["person13", "stranger"]) == {"erased_events": 3}
    else:
        assert main(["forget", str(site.model_file), "person13"]) == 1
        assert site.command("forget", "person13", "stranger") == 0
    assert site.send(*batch)["stored"] == 0
    for user in ("person13", "stranger"):  # The old model is still in use.
        assert (
            site.get("/recommend", user=user) == site.post("/recommend", user=user) == site.get("/recommend", user="x")
        )
        assert not site.get("/history", user=user)["known"]
        assert site.get("/predict", user=user, item=1000)["fallback"] and site.get("/similar", user=user)["fallback"]
    assert "person13" not in [one["user"] for one in site.get("/similar", user="person10", n=200)["users"]]
    site.look()
    with closing(stores.EventStore(store)) as opened:
        assert not {"person13", "stranger"} & {row.user_id for rows in opened.read(0, opened.last()) for row in rows}
    files = b"".join(
        path.read_bytes()
        for path in tmp_path.rglob("*")
        if path.is_file() and not path.name.endswith(("-shm", ".lock"))
    )
    assert b"stranger" not in files and pc.load(site.model_file).snapshot.dataset.users.find("person13") < 0
    site.send({"user": "person13", "item": 1014})
    model.save(site.model_file)  # as a retraining that began earlier would
    site.look()
    assert pairs(site.get("/recommend", user="person13")) == model.recommend_one(history=[1014])
    assert (site.command("update"), events_of(site.model_file, "person13")) == (0, [(1014, 1)])


def test_writers_at_once_leave_no_gap_and_count_an_id_once(store):
    def write(writer):
        with closing(stores.EventStore(store, create=True)) as opened:
            seen = 0
            for number in range(20):
                opened.append(
                    [
                        [
                            stores.Record("event", 0, "u", "i", id_digest=opened.digest(str(one)))
                            for one in (number, (writer, number))
                        ]
                    ]
                )
                last = opened.last()
                assert sum(map(len, opened.read(seen, last))) == last - seen
                seen = last
            return seen

    with ThreadPoolExecutor(3) as pool:
        assert max(pool.map(write, range(3))) == 20 + 3 * 20


def test_a_store_that_was_restored_loses_no_new_event(live, model, tmp_path):
    site, copy = live(model), str(tmp_path / "copy.db")
    with closing(sqlite3.connect(site.options.events)) as source, closing(sqlite3.connect(copy)) as target:
        source.backup(target)
    site.send({"user": "new", "item": 1000})
    assert site.command("update") == 0
    shutil.move(site.private, tmp_path / "former")
    site = live(pc.load(site.model_file), copy)
    site.send({"user": "new", "item": 1007})
    assert (site.command("update"), events_of(site.model_file, "new")) == (0, [(1000, 1), (1007, 1)])


def test_lists_outlast_the_database_and_no_password_shows(live, model, postgres, caplog, capsys):
    site = live(model, postgres.new_database())
    site.send({"user": "new", "item": 1000})
    expected = site.get("/recommend", user="new")
    postgres.stop()
    try:
        refused = site.client.post("/events", json={"events": [{"user": "new", "item": 1007}]})
        assert (refused.status_code, site.get("/recommend", user="new"), site.command("update")) == (503, expected, 1)
        said = refused.text + site.get("/health")["problems"]["events"] + repr(site.options)
    finally:
        postgres.start()
    site.send({"user": "new", "item": 1007})
    assert pairs(site.get("/recommend", user="new")) == model.recommend_one(history=[1000, 1007])
    assert site.get("/health")["problems"] == {}
    bare, at = site.options.events.replace(f":{PASSWORD}", ""), f"@127.0.0.1:{postgres.port}/x"
    for url in (
        f"{bare}x?password={PASSWORD}",
        f"postgresql://shop:a@{PASSWORD}{at}",
        f"postgresql://shop:{PASSWORD}",
        f"postgresql:/shop:{PASSWORD}{at}",
        f"redis://:{PASSWORD}{at}",
    ):
        assert main(["update", str(site.model_file), "--events", url]) == 1
    assert PASSWORD not in said + caplog.text + capsys.readouterr().err + str(updating.Updater(site.options)._command)


def test_writing_needs_the_token_and_a_rare_item_leads_nowhere(live, clicks):
    model = pc.ItemKNN().fit(pd.concat([clicks, clicks[:1].assign(item=2000)]))
    site, events = live(model, host="shop.example", token=TOKEN), [{"user": "new", "item": 2000}]
    for path, body in (("/events", {"events": events}), ("/forget", {"users": ["person10"]})):
        assert TestClient(site.app).post(path, json=body).status_code == 401
    site.send(*events)
    found = site.get("/recommend", user="new", n=100)
    assert found["fallback"] and 2000 not in ids(found)


def test_mistakes_are_named(live, model, tmp_path, capsys):
    site, path = Site(tmp_path, model), str(tmp_path / "shop.penchant")
    assert "--events" in site.client.post("/events", json={"events": []}).json()["error"]
    for line, words in [
        (["update", path], "--events"), (["update", path, "--events", str(tmp_path / "typo.db")], "No such file"),
        (["update", path, "--events", path], "not a database"),
        (["update", path, "x.csv", "--events", "e"], "not both"),
        (["serve", path, "--update-every", "1m"], "--events"),
    ]:  # fmt: skip
        assert main(line) == 1 and words in capsys.readouterr().err


@pytest.mark.processes
def test_the_server_updates_itself_and_a_kill_loses_nothing(model, tmp_path):
    model.save(path := tmp_path / "shop.penchant")
    flags, sent = ["--events", tmp_path / "events.db"], 0
    with (
        serving(tmp_path, path, *flags, "--update-every", "0.1s") as server,
        httpx2.Client(base_url=server.url) as client,
    ):

        def send_and_see_an_update():
            nonlocal sent
            sent += client.post("/events", json={"events": [{"user": "new", "item": 1000}]}).json()["stored"]
            return client.get("/health").json()["updated_at"]

        eventually(send_and_see_an_update)
        server.kill()
    assert main(["update", str(path), *map(str, flags)]) == 0
    assert events_of(path, "new") == [(1000, 1)] * sent
