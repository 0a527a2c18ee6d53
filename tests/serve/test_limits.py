"""No request, however large, slow or odd, holds up the others."""

import asyncio
import socket
import threading
from contextlib import suppress

import httpx2
import pytest
import uvicorn
from sites import TOKEN, Site, eventually, ids

import penchant as pc
from penchant.recommend import explain
from penchant.serve import answers, protocol, schemas, wire
from penchant.serve.running import UVICORN


@pytest.fixture(scope="module")
def model(ratings):
    return pc.WMF(factors=4, epochs=2).fit(ratings)


@pytest.fixture(scope="module")
def site(tmp_path_factory, model):
    return Site(tmp_path_factory.mktemp("site"), model)


@pytest.fixture(scope="module")
def address(site):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(site.app, lifespan="off", log_config=None, **UVICORN))
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        eventually(lambda: server.started)
        yield listener.getsockname()
        server.should_exit = True
        thread.join()


PING = b"GET /ping HTTP/1.1\r\nHost: localhost\r\n"
POST = b"POST /recommend HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: 12\r\n\r\n"


@pytest.mark.parametrize(
    ("sent", "statuses"),
    [
        (b"", []),
        (PING, [408]),
        (POST + b'{"user"', [408]),
        (PING + b"X: " + b"a" * protocol.MOST_HEAD_BYTES, [431]),
        ((PING + b"X: " + b"a" * 30_000 + b"\r\n\r\n") * 4 + PING + b"Connection: close\r\n\r\n", [204] * 5),
        (POST + b'{"user": 10}' + PING, [200, 408]),
    ],
    ids=["silent", "half a head", "half a body", "large head", "several heads", "half a second request"],
)
def test_a_request_has_limits_of_time_and_size(sent, statuses, address, monkeypatch):
    for name in ("HEAD_SECONDS", "BODY_SECONDS"):
        monkeypatch.setattr(protocol, name, 0.3)
    with socket.create_connection(address, timeout=20) as connection, suppress(ConnectionResetError):
        connection.sendall(sent)
        received = b""
        while part := connection.recv(1 << 16):
            received += part
    assert [int(answer[:3]) for answer in received.split(b"HTTP/1.1 ")[1:]] == statuses


@pytest.mark.parametrize(
    "body",
    [
        {"user": 10, "context": {f"k{key}": [[]] * 100 for key in range(3000)}},
        {"user": 10, "attributes": {f"k{key}": [None] * 100 for key in range(1000)}},
        {"user": 10, "where": {f"k{key}": {"in": [[]] * 500} for key in range(20)}},
        {"user": 10, "boost": {f"k{key}": dict.fromkeys("abcdefghij", "") for key in range(9000)}},
        {"user": 10, "deny": [None] * 50_000},
        {"history": dict.fromkeys(map(str, range(60_000)), "")},
        dict.fromkeys(map(str, range(80_000)), 0),
    ],
    ids=range(7),
)
def test_a_body_full_of_mistakes_is_refused_at_the_first_few(body, site, monkeypatch):
    counts, invalid = [], wire._invalid
    monkeypatch.setattr(wire, "_invalid", lambda faults: counts.append(len(faults)) or invalid(faults))
    assert site.client.post("/recommend", json=body).status_code == 422
    assert sum(counts) < 100


def test_brackets_in_ids_are_no_lists(site):
    assert site.post("/recommend", user=10, deny=['\\"[{'] * 20_000 + [1000])["items"]


def test_cheap_requests_pass_costly_ones_and_too_many_are_turned_away(site, monkeypatch):
    release, explained = threading.Event(), answers.explain
    monkeypatch.setattr(answers, "explain", lambda *given: release.wait(30) and explained(*given))

    async def ask():
        async with httpx2.AsyncClient(transport=httpx2.ASGITransport(site.app), base_url="http://localhost") as client:
            costly = [asyncio.create_task(client.get("/explain?user=10&item=1000")) for _ in range(66)]
            try:
                assert (await costly[-1]).status_code == 503
                cheap = [client.get("/recommend?user=10"), client.post("/recommend", json={"history": [1000]})]
                answered = await asyncio.gather(*cheap, client.get("/similar?item=1000"), client.get("/health"))
                assert [one.status_code for one in answered] == [200] * 4 and not costly[0].done()
            finally:
                release.set()
            assert {one.status_code for one in await asyncio.gather(*costly[:-1])} == {200}

    asyncio.run(ask())


def test_a_long_history_has_fewer_items_left_out(ratings, tmp_path, monkeypatch):
    model = pc.BPR(epochs=2).fit(ratings)
    length = (ratings.user == 10).sum()
    monkeypatch.setattr(schemas, "MOST_ENTRIES_LEFT_OUT", 3 * length)
    monkeypatch.setattr(explain, "_FEWEST_LEFT_OUT", 1)
    parts = Site(tmp_path, model).get("/explain", user=10, item=1000)["parts"]
    whole = model.explain(10, 1000).set_index("item").contribution
    assert [part["contribution"] for part in parts] == whole[[part["item"] for part in parts]].tolist()
    assert len(parts) == 3 < len(whole)


@pytest.mark.parametrize("query", ["user=10&deny=1000", "user=10&user=13", "user=10&n=3&N=4"])
def test_a_parameter_is_never_ignored(query, site):
    response = site.client.get(f"/recommend?{query}")
    assert (response.status_code, response.json()["field"]) == (422, query.split("&")[-1].partition("=")[0])
    assert site.client.post("/recommend?n=3", json={"user": 10}).status_code == 422


@pytest.mark.parametrize("header", ["X-Forwarded-For", "Forwarded", "X-Real-IP", "Via"])
def test_a_proxied_request_is_not_a_local_one(header, site, model, tmp_path):
    guarded, proxied = Site(tmp_path, model, token=TOKEN), {header: "203.0.113.7"}
    paths = ["/history?user=10", "/recommend?user=10", "/ping"]
    assert [site.client.get(path, headers=proxied).status_code for path in paths] == [403, 403, 204]
    assert [guarded.client.get(path, headers=proxied).status_code for path in paths] == [403, 200, 204]
    assert [guarded.client.get("/health", headers=one).json()["reveals_histories"] for one in (proxied, {})] == [
        False,
        True,
    ]


@pytest.mark.parametrize("first", ["red mug", "mug, red", "item 7", "a b c d"])
def test_a_deny_file_may_start_with_any_id(first, ratings, tmp_path, write):
    model = pc.Popular().fit(ratings.assign(item=ratings.item.astype(str).replace("1000", first)))
    site = Site(tmp_path, model, deny=str(write(f"{first}\n1007\n", "sold.txt")))
    assert not {first, "1007"} & set(ids(site.get("/recommend", user="new", n=100)))
    write("no longer sold\n1014\n", "sold.txt")
    site.look()
    assert "1014" not in ids(site.get("/recommend", user="new", n=100))
