"""Following the model and deny files; starting and stopping."""

import http.client
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx2
import numpy as np
import pandas as pd
import psutil
import pytest
from sites import Site, eventually, ids, metric, pairs, serving

import penchant as pc
from penchant.cli import main
from penchant.runtime import sharing
from penchant.serve import watching
from penchant.serve.folder import PrivateFolder
from penchant.serve.reloading import Reloader


@pytest.fixture(scope="module")
def model(ratings):
    return pc.WMF(factors=8, epochs=5).fit(ratings)


@pytest.fixture(scope="module")
def other(ratings):
    """It knows fewer items, so that their indices differ."""
    return pc.WMF(factors=4, epochs=5, seed=1).fit(ratings[ratings.item > 1010])


def test_the_deny_file_holds_everywhere_and_is_reread(model, other, tmp_path, write, monkeypatch):
    monkeypatch.setattr(watching, "_QUIET_SECONDS", 0)
    first, second = (item for item, _ in other.recommend_one(10, n=2))
    deny = write(f"{first}\ngone\n", "sold.txt")
    site = Site(tmp_path, model, deny=str(deny))

    def missing():
        listings = [
            site.get("/recommend", user=10, n=100),
            site.get("/recommend", user="nobody", n=100),
            site.get("/similar", item="new", n=100),
            site.post("/recommend", history=[1014], allow=[first, second]),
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


@pytest.mark.parametrize("system_tells", [True, False])
def test_the_old_deny_list_holds_while_a_new_one_is_written(system_tells, model, tmp_path, write, monkeypatch):
    best = [item for item, _ in model.recommend_one(10, n=4)]
    site = Site(tmp_path, model, deny=str(deny := write(f"{best[0]}\n", "sold.txt")))
    if not system_tells:
        monkeypatch.setattr(watching, "_has_writer", lambda _: None)

    def first():
        site.look(), site.look()
        return best.index(ids(site.get("/recommend", user=10))[0])

    with deny.open("w") as export:
        assert first() == 1
        print(best[1], file=export, flush=True)
        assert first() == 2
    if watching._has_writer(deny) is None:
        assert first() == 2
        site.watcher._deny_whole_at -= watching._QUIET_SECONDS
    assert first() == 0
    write(f"{best[0]}\n", "next.txt").replace(deny)
    assert first() == 1


@pytest.mark.skipif(os.name != "posix", reason="Windows does not let files in use be removed")
def test_a_private_folder_that_is_cleared_or_out_of_reach(model, other, tmp_path, write, monkeypatch):
    monkeypatch.setattr(watching, "_RETRY_SECONDS", 0)
    denied = other.recommend_one(10)[0][0]
    site = Site(tmp_path, model, deny=str(write(f"{denied}\n", "sold.txt")))
    shutil.rmtree(site.private)
    site.look()
    assert Reloader(site.options, site.private).deployment.denied == 1
    shutil.rmtree(site.private), site.private.touch()
    other.save(site.model_file)
    for _ in range(4):
        site.look()
    assert str(site.model_file) in site.get("/health")["problems"]["model"]
    site.private.unlink()
    site.look()
    assert pairs(site.get("/recommend", user=10)) == other.recommend_one(10, deny=[denied])
    assert (site.get("/health")["problems"], len(list(site.private.glob("model-*")))) == ({}, 1)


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


def test_a_port_in_use_is_one_line(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["serve", "shop.penchant", "--port", str(taken.getsockname()[1])]) == 1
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
            pattern = rf"(\d+) +{re.escape(str(tmp_path))}/penchant-server-\w+/(?:model|[0-9a-f]{{64}})"
            found = (set(re.findall(pattern, Path(f"/proc/{pid}/maps").read_text())) for pid in children)
            return [inodes for inodes in found if inodes]

        def settled(before):
            now = mapped()  # The model, its table for searching, and two for similarity.
            return len(now) == 2 and now[0] == now[1] != before and len(now[0]) == 4

        with ThreadPoolExecutor() as pool:
            asking = pool.submit(ask)
            try:
                eventually(lambda: seen and settled(None))
                for swap in (1, 2):
                    before = mapped()[0]
                    models[swap].save(path)
                    eventually(lambda before=before, swap=swap: asking.done() or (settled(before) and swap in seen))
            finally:
                stop.set()
        asking.result()
        assert set(seen) == {0, 1, 2}
        name, url = "penchant_request_seconds_count", f"{server.url}/metrics"
        eventually(lambda: metric(httpx2.get(url).text, name, route="/recommend") == len(seen))
        workers = psutil.Process(server.pid).children()
        server.kill()
        eventually(lambda: not any(map(is_running, workers)))
        assert "Traceback" not in server.stderr.read()
    assert list(tmp_path.glob("penchant-*/model*")) == []


@pytest.mark.processes
def test_a_server_clears_what_a_killed_one_left_and_leaves_nothing(model, other, tmp_path):
    model.save(path := tmp_path / "shop.penchant")
    for name in ("killed", "alive"):
        (tmp_path / f"penchant-server-{name}").mkdir()
    (tmp_path / "penchant-server-killed" / "owner.lock").touch()
    alive = PrivateFolder(tmp_path / "penchant-server-alive")
    with serving(tmp_path, path) as server:
        other.save(path)
        eventually(lambda: pairs(httpx2.get(f"{server.url}/recommend?user=10").json()) == other.recommend_one(10))
        assert not (tmp_path / "penchant-server-killed").exists()
        if os.name == "posix":
            server.send_signal(signal.SIGHUP)
            assert (server.wait(90), list(tmp_path.glob("penchant-*"))) == (0, [alive.path])


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False
