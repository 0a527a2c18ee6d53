"""One person at a time: a visitor's list, and the HTTP server under wrk on loopback.

Memory is read from /proc, so this needs Linux.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.request import urlopen

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import penchant as pc
from benchmarks import peers
from benchmarks.datasets import Datasets
from benchmarks.harness import ROUNDS, Row, duration, race, ratio

_ALPHAS = {"ML-1M": 1, "Gowalla": 29}
_SECONDS = 2
_CONNECTIONS = 16
_SWAPS = 20
_WORKERS = 4
PLAIN = "/recommend?user=%d&n=10"
# Every user in turn, in a scattered order, so that no cache is flattered.
_SCRIPT = """
local requests, at = {}, 0
function init(words)
  for user in io.lines(words[2]) do requests[#requests + 1] = wrk.format("GET", words[1]:format(tonumber(user))) end
end
function request() at = at % #requests + 1; return requests[at] end
"""
REPORT = """
function done(summary, latency)
  local errors = summary.errors
  print(("[%d, %f, %f, %f, %d]"):format(
    summary.requests, summary.requests / summary.duration * 1e6, latency:percentile(50) / 1e6,
    latency:percentile(99) / 1e6, errors.connect + errors.read + errors.write + errors.status + errors.timeout))
end
"""


class Load(NamedTuple):
    requests: int
    per_second: float
    p50: float
    p99: float
    failed: int

    def cells(self) -> Row:
        return {"Requests a second": f"{self.per_second:,.0f}", "p50": duration(self.p50), "p99": duration(self.p99)}


class Server(NamedTuple):
    url: str
    pid: int

    def get(self, path: str) -> Any:
        with urlopen(self.url + path) as response:
            return json.loads(response.read() or "null")


@cache
def _wmf(data: Datasets, name: str = "Gowalla", seed: int = 0) -> pc.Model:
    return pc.WMF(factors=64, reg=30, alpha=_ALPHAS[name], epochs=15, seed=seed).fit(data.clicks(name).train)


@contextmanager
def model_folder(model: pc.Model) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model.save(folder / "model")
        (folder / "script.lua").write_text(_SCRIPT + REPORT)
        np.savetxt(folder / "users", np.random.default_rng(0).permutation(model.snapshot.dataset.users.values), "%d")
        yield folder


@contextmanager
def _server(*words: object) -> Iterator[Server]:
    """Run a module that takes a port as its last word, and says "Serving" when it is ready."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    environment = {name: value for name, value in os.environ.items() if name != "PENCHANT_TOKEN"}
    command = [sys.executable, "-m", *map(str, words), str(port)]
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            if not any(line.startswith("Serving") for line in process.stderr):
                raise RuntimeError(f"{' '.join(command)} did not start.")
            yield Server(f"http://127.0.0.1:{port}", process.pid)
        finally:
            process.terminate()


def penchant_server(folder: Path, *flags: object) -> Any:
    return _server("penchant", "serve", folder / "model", *flags, "--port")


def wrk(
    server: Server, path: str, folder: Path, seconds: int, connections: int = _CONNECTIONS
) -> subprocess.Popen[str]:
    flags = ["-t1", f"-c{connections}", f"-d{seconds}s", "-s", folder / "script.lua"]
    return subprocess.Popen(
        ["wrk", *flags, server.url, "--", path, folder / "users"], stdout=subprocess.PIPE, text=True
    )


def result(process: subprocess.Popen[str]) -> Load:
    return Load(*json.loads(process.communicate()[0].splitlines()[-1]))


def _megabytes(pid: int, *kinds: str) -> float:
    lines = (line.split() for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines())
    return sum(int(words[1]) for words in lines if words[0].rstrip(":") in kinds) * 1024 / 1e6


def serving(data: Datasets) -> Iterator[Row]:
    """One worker each, with the same vectors and the same settings of uvicorn."""
    model = _wmf(data)
    with model_folder(model) as folder, ExitStack() as stack:
        items, user = model.snapshot.dataset.items.values, model.snapshot.dataset.users.values[0]
        np.savetxt(folder / "deny.txt", items[::10], "%d")
        ours, denying = (
            stack.enter_context(penchant_server(folder, *f)) for f in ((), ("--deny", folder / "deny.txt"))
        )
        peer, bare = (stack.enter_context(_server(__name__, app, folder / "model")) for app in ("implicit", "bare"))
        lists = ([entry["item"] for entry in server.get(PLAIN % user)["items"]] for server in (ours, peer))
        assert next(lists) == next(lists), "The two servers should give the same list."
        routes = {
            "`/recommend`": (ours, PLAIN),
            "`/recommend`, with a tenth of the items denied": (denying, PLAIN),
            "`/recommend`, in a form that FastAPI parses": (ours, "/recommend?n=10&user=%d"),
            "`/ping`, an empty FastAPI route on the same server": (ours, "/ping"),
            "An empty ASGI function, without FastAPI or metrics": (bare, "/"),
            "implicit in a FastAPI route, `def`": (peer, PLAIN),
            "implicit in a FastAPI route, `async def`": (peer, f"/async{PLAIN}"),
        }
        rounds = [[result(wrk(*route, folder, _SECONDS)) for route in routes.values()] for _ in range(ROUNDS)]
    assert not any(load.failed for loads in rounds for load in loads)
    best = [max(loads, key=lambda load: load.per_second) for loads in zip(*rounds, strict=True)]
    for name, load in zip(routes, best, strict=True):
        against = f"**{best[0].per_second / load.per_second:.2f}x**"
        yield {"Route": name, **load.cells(), "`/recommend` against it": against}


def serving_swaps(data: Datasets) -> Iterator[Row]:
    """Two models take turns, and each swap is waited for until the answers show it."""
    models = _wmf(data), _wmf(data, seed=1)
    user = models[0].snapshot.dataset.users.values[0]
    with model_folder(models[0]) as folder, penchant_server(folder) as server:
        loading, memory, waits = wrk(server, PLAIN, folder, 100), [], []
        try:
            for swap in range(1, _SWAPS + 1):
                model = models[swap % 2]
                model.save(folder / "model")
                saved, score = time.perf_counter(), model.recommend_one(user)[0][1]
                while server.get(PLAIN % user)["items"][0]["score"] != score:
                    assert time.perf_counter() < saved + 30, "The server did not switch."
                    time.sleep(0.02)
                waits.append(time.perf_counter() - saved)
                time.sleep(0.2)
                memory.append(_megabytes(server.pid, "Rss"))
        finally:
            loading.send_signal(signal.SIGINT)
        load = result(loading)
    yield {
        "Swaps": str(_SWAPS),
        "Requests": f"{load.requests:,}",
        "Failed": f"**{load.failed}**",
        **load.cells(),
        "Until in use, median": duration(float(np.median(waits))),
        "MB resident after swaps 1, 5, 10, 15, 20": ", ".join(f"{memory[at - 1]:.0f}" for at in (1, 5, 10, 15, 20)),
    }


def serving_memory(data: Datasets) -> Iterator[Row]:
    """What each of several workers holds for itself, with a tiny model and a large one."""
    for size in (200, 400_000):
        pairs = np.random.default_rng(0).integers(size, size=(5 * size, 2)) // (4, 1)
        model = pc.WMF(factors=128, epochs=1).fit(pd.DataFrame(pairs, columns=["user", "item"]))
        with model_folder(model) as folder, penchant_server(folder, "--workers", _WORKERS) as server:
            result(wrk(server, PLAIN, folder, 1))
            children = Path(f"/proc/{server.pid}/task/{server.pid}/children").read_text().split()
            private = sorted(_megabytes(int(pid), "Private_Clean", "Private_Dirty") for pid in children)[-_WORKERS:]
            yield {
                "Generated model": f"{model.info()['items']:,} items, 128 factors",
                "File": f"{(folder / 'model').stat().st_size / 1e6:.1f} MB",
                f"Private to each of {_WORKERS} workers": f"{np.mean(private):.0f} MB",
            }


def visitors(data: Datasets) -> Iterator[Row]:
    """A top 10 from a history alone. implicit is handed its sparse row ready made; Penchant looks the ids up."""
    for name in _ALPHAS:
        indexed, model = peers.Indexed(data.clicks(name)), _wmf(data, name)
        sample = np.random.default_rng(0).choice(len(indexed.users), 500, replace=False)
        yield {
            "Data": name,
            **_visitors(model, peers.implicit_with(model), indexed, [indexed.matrix[at] for at in sample]),
        }


def _visitors(model: pc.Model, peer: Any, indexed: peers.Indexed, rows: list[Any]) -> Row:
    shuffled = np.random.default_rng(0).permutation
    histories = [shuffled(indexed.items[row.indices]).tolist() for row in rows]
    with threadpool_limits(1, "blas"):
        ours, theirs = race({
            "ours": lambda: [model.recommend_one(history=history) for history in histories],
            "peer": lambda: [peer.recommend(0, row, recalculate_user=True)[0] for row in rows],
        }).values()  # fmt: skip
    same = np.array(ours.result)[:, :, 0] == indexed.items.to_numpy()[np.array(theirs.result)]
    return {
        "Penchant": duration(ours.seconds / len(rows)),
        "implicit's `recalculate_user`": duration(theirs.seconds / len(rows)),
        "Lead": ratio(ours.seconds, theirs.seconds),
        "Same item at the same rank": f"{same.mean():.2%}",
    }


def _around_implicit(path: str) -> Any:
    from fastapi import FastAPI
    from scipy import sparse

    model, app = pc.load(path), FastAPI()
    snapshot = model.snapshot
    matrix, ids = sparse.csr_matrix(snapshot.dataset.histories.to_scipy(), copy=True), snapshot.dataset.items.values
    rows = {user: row for row, user in enumerate(snapshot.dataset.users.values.tolist())}
    peer = peers.implicit_with(model)
    threadpool_limits(1, "blas")

    @app.get("/recommend")
    def recommend(user: int, n: int = 10):
        items, scores = peer.recommend(rows[user], matrix[rows[user]], N=n)
        listed = zip(ids[items].tolist(), scores.tolist(), strict=True)
        return {"items": [{"item": item, "score": score} for item, score in listed], "fallback": False}

    @app.get("/async/recommend")
    async def recommend_on_the_loop(user: int, n: int = 10):
        return recommend(user, n)

    return app


async def _bare(scope: Any, receive: Any, send: Any) -> None:
    await send({"type": "http.response.start", "status": 204})
    await send({"type": "http.response.body"})


def _serve_peer(kind: str, model_file: str, port: str) -> None:
    import uvicorn

    from penchant.serve.running import UVICORN

    app = _around_implicit(model_file) if kind == "implicit" else _bare
    with socket.create_server(("127.0.0.1", int(port))) as listener, suppress(KeyboardInterrupt):
        print("Serving", file=sys.stderr, flush=True)
        uvicorn.Server(uvicorn.Config(app, lifespan="off", **UVICORN)).run([listener])


if __name__ == "__main__":
    _serve_peer(*sys.argv[1:])
