"""The live server: its speed with events, under costly requests and with a full store; and kills at random moments."""

import json
import multiprocessing
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import cache
from http.client import HTTPException
from itertools import count
from pathlib import Path
from typing import Any
from urllib.request import Request, urlopen

import numpy as np

import penchant as pc
from benchmarks.datasets import Datasets
from benchmarks.foresight import orders
from benchmarks.harness import Row, duration
from benchmarks.serving import PLAIN, REPORT, Load, Server, model_folder, penchant_server, result, wrk
from penchant.cli import main
from penchant.io.replace import changing
from penchant.serve import schemas
from penchant.serve.live.store import EVENT, EventStore, Record

_SECONDS = 3
_RUNS, _KILLS_A_RUN = 5, 20
# Each line of a file is a path and perhaps a body, in which @ becomes a number that no other request has.
_SCRIPT = """
local lines, at = {}, 0
function init(words) for line in io.lines(words[1]) do lines[#lines + 1] = line end; stamp = words[2] end
function request()
  at = at + 1
  local path, body = lines[at % #lines + 1]:match("^(%S+) ?(.*)$")
  if body == "" then return wrk.format("GET", path) end
  return wrk.format("POST", path, {["Content-Type"] = "application/json"}, (body:gsub("@", stamp .. at)))
end
"""


@cache
def _hybrid(data: Datasets) -> pc.Model:
    return pc.Hybrid().fit(orders(data.folder).drop(columns="quantity"))


def _events(model: pc.Model, size: int) -> list[tuple[Any, Any]]:
    """Every user alike, and items as often as they were bought."""
    data, draw = model.snapshot.dataset, np.random.default_rng(size)
    users, items = draw.permutation(size) % data.n_users, draw.choice(data.events.items, size)
    return list(zip(data.users.listed(users), data.items.listed(items), strict=True))


def _fill(path: Path, events: list[tuple[Any, Any]]) -> None:
    with closing(EventStore(str(path), create=True)) as store:
        store.append([[Record(EVENT, time.time(), str(user), str(item)) for user, item in events]])


def _send(server: Server, folder: Path, requests: list[tuple[str, Any]], clients: int, seconds: int = _SECONDS) -> Any:
    (folder / "posts.lua").write_text(_SCRIPT + REPORT)
    lines = (f"{path} {json.dumps(body, separators=(',', ':')) if body else ''}\n" for path, body in requests)
    (folder / "requests").write_text("".join(lines))
    flags = ["-t1", f"-c{clients}", f"-d{seconds}s", "--timeout", "60s", "-s", folder / "posts.lua"]
    words = ["wrk", *flags, server.url, "--", folder / "requests", f"{time.time_ns()}-"]
    return subprocess.Popen(words, stdout=subprocess.PIPE, text=True)


def _row(what: str, load: Load, each: int = 1) -> Row:
    assert not load.failed, f"{what}: {load.failed} requests failed."
    return {
        "Load": what,
        "A second": f"**{each * load.per_second:,.0f}**",
        "p50": duration(load.p50),
        "p99": duration(load.p99),
    }


def live_events(data: Datasets) -> Iterator[Row]:
    model = _hybrid(data)
    with model_folder(model) as folder:
        for size in (3 * model.snapshot.n_users, 1_000_000):
            _fill(store := folder / f"{size}.db", _events(model, size))
            started = time.perf_counter()
            with penchant_server(folder, "--events", store) as server:
                what = f"Lists, with {size:,} events waiting; start-up took {duration(time.perf_counter() - started)}"
                yield _row(what, result(wrk(server, PLAIN, folder, _SECONDS)))
                if size < 1_000_000:
                    yield _row("The same, one at a time", result(wrk(server, PLAIN, folder, _SECONDS, connections=1)))
        events = [
            {"id": f"@-{at}", "user": user, "item": item} for at, (user, item) in enumerate(_events(model, 20_000))
        ]
        with penchant_server(folder, "--events", folder / "new.db") as server:
            for size, clients in ((1, 1), (1, 16), (100, 1), (100, 16)):
                requests = [("/events", {"events": events[at : at + size]}) for at in range(0, len(events), size)]
                load = result(_send(server, folder, requests, clients))
                yield _row(
                    f"Events with ids, {size} in a request, from {clients} client{'s' * (clients > 1)}", load, size
                )


def _costliest(model: pc.Model) -> dict[str, tuple[str, Any]]:
    data = model.snapshot.dataset
    users, items = data.users.values.tolist(), data.items.values.tolist()
    busiest, history = users[data.events.lengths().argmax()], items[: schemas.MOST_HISTORY]
    pairs = [{"user": user, "item": item} for user, item in _events(model, schemas.MOST_PAIRS)]
    return {
        "1,000 users' lists of 100": ("/recommend", {"users": users[:1000], "n": 100}),
        "50 items with reasons": ("/recommend", {"user": busiest, "history": history, "n": 50, "reasons": 10}),
        "100 users' lists of 100, with `diversity`": ("/recommend", {"users": users[:100], "n": 100, "diversity": 1}),
        "A list of 1,000, with 50,000 items in each filter": (
            "/recommend", {"user": busiest, "n": 1000, "allow": (items * 14)[:50_000], "deny": items[:1000] * 50},
        ),
        "10,000 predictions": ("/predict", {"pairs": pairs}),
        "An audience of 1,000": (f"/audience?item={items[0]}&n=1000", None),
        "1,000 events": ("/events", {"events": [pair | {"id": f"@-{at}"} for at, pair in enumerate(pairs[:1000])]}),
        "A body of 500,000 ids, which is refused": ("/recommend", {"user": 1, "deny": [1] * 500_000}),
        "A body of 300,000 mistakes": ("/recommend", {"user": 1, "context": dict.fromkeys(range(3000), [[]] * 100)}),
    }  # fmt: skip


def live_costly(data: Datasets) -> Iterator[Row]:
    """Four clients ask for plain lists, while eight send one kind of costly request."""
    model = _hybrid(data)
    with model_folder(model) as folder:
        _fill(folder / "events.db", _events(model, 3 * model.snapshot.n_users))
        with penchant_server(folder, "--events", folder / "events.db") as server:
            for what, request in _costliest(model).items():
                costly = _send(server, folder, [request], 8, 60)
                time.sleep(0.3)
                plain = result(wrk(server, PLAIN, folder, 2, connections=4))
                costly.send_signal(signal.SIGINT)
                theirs = result(costly)
                assert not plain.failed and (not theirs.failed or "A body" in what), what
                server.get("/explain?user=0&item=0")  # It waits behind those that are left.
                yield {
                    "Eight clients ask for": what,
                    **{f"Plain lists: {name.lower()}": cell for name, cell in plain.cells().items()},
                }


def live_kills(data: Datasets) -> Iterator[Row]:
    total = sum((killed(_hybrid(data), seed) for seed in range(_RUNS)), Counter())
    yield {
        name: f"{total[name]:,}"
        for name in ("Kills", "Updates", "Swaps", "Acknowledged", "Retries of stored events", "Lost", "Doubled")
    }


def killed(model: pc.Model, seed: int) -> Counter[str]:
    """Each start has four new users. After each kill their histories are counted, and at the end the model's events."""
    context, draw = multiprocessing.get_context("forkserver"), random.Random(seed)
    context.set_forkserver_preload([__name__, "penchant.cli.commands", "penchant.serve.running", "scipy.linalg"])
    items, now = model.snapshot.dataset.items.values.tolist(), model.snapshot.dataset.clock.now
    tally, acknowledged, pending, ids = Counter[str](), Counter[int](), {}, count()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        server = Server(f"http://127.0.0.1:{probe.getsockname()[1]}", 0)

    def deliver(user: int) -> int:
        body, headers = json.dumps({"events": pending[user]}).encode(), {"Content-Type": "application/json"}
        with urlopen(Request(f"{server.url}/events", body, headers)) as response:
            repeats = json.load(response)["repeats"]
        acknowledged[user] += len(pending.pop(user))
        return repeats

    def write(user: int) -> None:
        with suppress(OSError, ValueError, HTTPException):
            while True:
                new = [next(ids) for _ in range(draw.randint(1, 5))]
                pending[user] = [
                    {"id": at, "user": user, "item": draw.choice(items), "time": now + at + 1} for at in new
                ]
                deliver(user)
                time.sleep(0.03)

    def check(user: int, found: float) -> None:
        tally.update(Lost=int(max(acknowledged[user] - found, 0)), Doubled=int(max(found - acknowledged[user], 0)))

    with model_folder(model) as folder:
        shutil.copy(folder / "model", folder / "fresh")
        for start in range(_KILLS_A_RUN + 1):
            (process := context.Process(target=_serve, args=(folder, server.url, draw.random()))).start()
            try:
                while process.is_alive() and not _is_up(server):
                    time.sleep(0.05)
                tally["Retries of stored events"] += sum(map(deliver, list(pending)))
                for user in list(acknowledged)[-12:]:
                    check(user, sum(one["value"] for one in server.get(f"/history?user={user}")["items"]))
                users = range(10**6 + 4 * start, 10**6 + 4 * (start + 1)) if start < _KILLS_A_RUN else ()
                writers = [threading.Thread(target=write, args=[user]) for user in users]
                for writer in writers:
                    writer.start()
                time.sleep(draw.uniform(0, 4) if writers else 0)
            finally:
                os.killpg(process.pid, signal.SIGKILL)
            for running in (process, *writers):
                running.join()
        log = (folder / "log").read_text()
        assert "Traceback" not in log and "penchant: " not in log, log
        assert main(["update", str(folder / "model"), "--events", str(folder / "events.db")]) == 0
        data = pc.load(folder / "model").snapshot.dataset
    for user in acknowledged:
        check(user, data.events.lengths()[index] if (index := data.users.find(user)) >= 0 else 0)
    counts = {"Updates": log.count("Took in"), "Swaps": log.count("Switching"), "Acknowledged": acknowledged.total()}
    return tally + Counter(Kills=_KILLS_A_RUN, **counts)


def _is_up(server: Server) -> bool:
    with suppress(OSError):
        return server.get("/ping") is None
    return False


def _serve(folder: Path, url: str, luck: float) -> None:
    """The server, and beside it an update or a return to an older model. They are one group, to be killed together."""
    os.setsid()
    os.chdir(folder)
    os.environ["TMPDIR"] = str(folder)
    os.dup2(os.open("log", os.O_WRONLY | os.O_CREAT | os.O_APPEND), sys.stderr.fileno())
    if os.fork():
        main(["serve", "model", "--events", "events.db", "--update-every", "0.5s", "--port", url.rpartition(":")[2]])
        return
    while not _is_up(Server(url, 0)):
        time.sleep(0.05)
    time.sleep(luck * 10 % 1)
    if luck < 0.4:
        with changing("model"):
            shutil.copy("older" if luck < 0.2 and Path("older").exists() else "fresh", "next")
            Path("next").replace("model")
    elif main(["update", "model", "--events", "events.db"]) == 0 and luck > 0.8:
        shutil.copy("model", "next")
        Path("next").replace("older")
    os._exit(0)
