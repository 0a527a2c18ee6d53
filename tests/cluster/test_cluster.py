"""On a real Ray cluster of three nodes, all on loopback."""

import os
import re
import shlex
import signal
from pathlib import Path

import httpx2
import numpy as np
import pandas as pd
import pytest
import ray
from conftest import ROOT, all_scores, make_ratings, stored
from pandas.testing import assert_frame_equal
from ray.cluster_utils import Cluster
from sites import serving
from sklearn.base import clone

import penchant as pc
from penchant.cli import main
from penchant.cluster import blocks, connection
from penchant.serve.folder import PrivateFolder
from penchant.serve.options import Options
from penchant.serve.reloading import Reloader
from penchant.serve.watching import FileWatcher
from penchant.store import shards

pytestmark = pytest.mark.processes
NODE = {"num_cpus": 1, "object_store_memory": 100_000_000}


@pytest.fixture(scope="module", autouse=True)
def nodes():
    connection.keep_to_loopback()
    cluster = Cluster(head_node_args=NODE | {"num_cpus": 0, "include_dashboard": False})
    for _ in range(2):
        cluster.add_node(**NODE)
    with pc.cluster.connected(cluster.address):
        yield cluster
    cluster.shutdown()


@pytest.fixture(scope="module")
def rows():
    """With text ids, times, and pairs that are rated again in another file."""
    first = make_ratings(400, 100).assign(time=lambda frame: 1_600_000_000 + frame.index)
    again = first[:300].assign(rating=2.0, time=first.time[:300] + np.tile([-(10**6), 10**6], 150))
    return pd.concat([first, again], ignore_index=True).assign(user=lambda frame: "u" + frame.user.astype(str))


@pytest.fixture(scope="module")
def files(rows, tmp_path_factory):
    folder = tmp_path_factory.mktemp("events")
    for at, part in enumerate((rows[:5000], rows[:0], rows[5000:5003], rows[5003:])):
        part.to_parquet(folder / f"{at}.parquet", row_group_size=1000)
    return str(folder / "*.parquet")


def assert_alike(spread, local):
    assert spread.resolved_params == pytest.approx(local.resolved_params)
    np.testing.assert_allclose(all_scores(spread), all_scores(local), atol=2e-3)
    theirs = stored(local)
    assert set(stored(spread)) == set(theirs)
    for name in (name for name in theirs if not name.startswith("model/")):
        np.testing.assert_allclose(stored(spread)[name], theirs[name], atol=1e-5, err_msg=name)


@pytest.mark.parametrize(
    "model",
    [
        pc.WMF(factors=8), pc.WMF(factors=8, epochs=4, missing="popularity"), pc.MF(factors=4, solver="als"), pc.SLIM(),
        pc.ItemKNN(), pc.ItemKNN(similarity="pearson", candidates=20), pc.ItemKNN(goal="ranking"),
    ],
    ids=repr,
)  # fmt: skip
def test_the_model_is_the_one_that_one_machine_makes(model, files):
    assert_alike(pc.cluster.fit(clone(model), files, workers=3), clone(model).fit(files))


def test_events_in_text_files_whose_ids_differ_in_kind(rows, tmp_path):
    log = rows[["user", "item", "time"]].assign(event=np.where(rows.rating > 3, "buy", "view"))
    log[:6000].to_csv(tmp_path / "a.csv", index=False)
    log[6000:].astype({"item": str}).replace({"1000": "B00X"}).to_csv(tmp_path / "b.csv", index=False)
    log[:0].to_csv(tmp_path / "c.csv", index=False)
    options, pattern = {"weights": {"view": 1, "buy": 4}, "seen": ["buy"], "half_life": 10}, str(tmp_path / "*.csv")
    spread = pc.cluster.fit(pc.WMF(factors=8, epochs=4), pattern, **options)
    assert_alike(spread, pc.WMF(factors=8, epochs=4).fit(pc.read(pattern, **options)))


def test_ratings_or_counts_is_settled_over_all_the_files(rows, tmp_path):
    unnamed = rows.rename(columns={"rating": "value"})
    unnamed[:3].assign(value=[1, 1, 5]).to_csv(tmp_path / "a.csv", index=False)
    unnamed[3:].to_csv(tmp_path / "b.csv", index=False)
    assert pc.cluster.fit(pc.MF(epochs=1), str(tmp_path / "*.csv")).info()["values"] == "ratings from 1 to 5"


def test_mistakes(files, rows, tmp_path):
    for model in (pc.BPR(), pc.MF(solver="sgd")):
        with pytest.raises(pc.SettingError, match="WMF and MF by ALS can, and SLIM and ItemKNN"):
            pc.cluster.fit(model, files)
    with pytest.raises(pc.DataError, match="path or a pattern"):
        pc.cluster.fit(pc.WMF(), rows)
    rows.assign(rating=rows.rating.mask(rows.index == 7)).to_csv(tmp_path / "bad.csv", index=False)
    with pytest.raises(pc.DataError, match=r"^[^\n]*row 8 of [^\n]*$"):
        pc.cluster.fit(pc.WMF(), tmp_path / "bad.csv")


def test_histories_stay_in_shards_beside_the_model(files, tmp_path, monkeypatch):
    path, whole = tmp_path / "m.penchant", pc.cluster.fit(pc.WMF(factors=8, epochs=3), files)
    monkeypatch.setattr("penchant.cluster.fitting.memory_limit", lambda: 1000)
    with pytest.raises(pc.SettingError, match="beside="):
        pc.cluster.fit(pc.WMF(), files)
    pc.cluster.fit(pc.WMF(factors=8, epochs=3), files, beside=path).save(path)
    pc.load(path).save(tmp_path / "copy")
    model = pc.load(tmp_path / "copy")
    assert "histories/indices" not in stored(model)
    assert_frame_equal(model.recommend(), whole.recommend())
    assert model.recommend_one("u13") == whole.recommend_one("u13")
    assert_frame_equal(model.explain("u13", 1000), whole.explain("u13", 1000))
    some = pd.DataFrame({"user": ["u13", "u10", "new", "u1207"], "item": [1000, 1007, 1000, 1014]})
    assert pc.evaluate(model, some).counts == pc.evaluate(whole, some).counts
    assert "_whole" not in vars(model.snapshot.dataset.histories)

    with serving(tmp_path, path) as server:
        served = httpx2.get(f"{server.url}/recommend?user=u13").json()["items"]
    assert [one["item"] for one in served] == [item for item, _ in whole.recommend_one("u13")]

    link, private = tmp_path / "current", tmp_path / "private"
    link.symlink_to(path), private.mkdir()
    watcher = FileWatcher(options := Options(str(link)), PrivateFolder(private))
    pc.cluster.fit(pc.WMF(factors=3, epochs=1), files, beside=tmp_path / "next").save(tmp_path / "next")
    link.unlink(), link.symlink_to(tmp_path / "next")
    watcher.check(), watcher.check()
    assert Reloader(options, private).deployment.model.resolved_params["factors"] == 3

    model.forget(["u13"]).save(tmp_path / "copy")
    assert not shards.shard_folder(tmp_path / "copy").exists()
    assert_frame_equal(pc.load(tmp_path / "copy").recommend("u10"), whole.recommend("u10"))
    next(shards.shard_folder(path).iterdir()).write_bytes(b"PAR1")
    with pytest.raises(pc.ModelFileError, match="missing or damaged"):
        pc.load(path).recommend()


def test_lists_go_to_partitioned_parquet(rows, tmp_path):
    model = pc.BPR(epochs=2).fit(rows)
    assert pc.cluster.recommend(model, tmp_path / "lists", n=3, deny=[1000], workers=3) == 1200
    assert len(list((tmp_path / "lists").iterdir())) == 3
    assert_frame_equal(pd.read_parquet(tmp_path / "lists"), model.recommend(n=3, deny=[1000]))
    with pytest.raises(pc.WriteError, match="there already"):
        pc.cluster.recommend(model, tmp_path / "lists")


def test_trials(rows):
    models, rows = [pc.MF(epochs=5), pc.ItemKNN()], rows.drop(columns="time")
    spread = pc.compare(models, rows, folds=2, executor=pc.cluster.executor())
    assert spread.rmse.tolist() == pc.compare(models, rows, folds=2).rmse.tolist()
    trials = pc.tune(pc.MF(epochs=5), rows, trials=4, executor=pc.cluster.executor()).choice.to_frame()
    assert trials.score.notna().sum() == 4


def test_commands(files, nodes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["train", files, "-o", "m", "--model", "mf", "--epochs", "2", "--ray", nodes.address]) == 0
    assert pc.load("m").resolved_params["solver"] == "als"


def test_the_examples_in_the_manual(files, nodes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "events").symlink_to(Path(files).parent)
    page = (ROOT / "docs/scale.md").read_text().replace("HEAD:6379", nodes.address)
    for line in re.findall(r"^    penchant (.*)", page, re.MULTILINE):
        assert main(shlex.split(line)) == 0
    exec(re.search(r"```py\n(.*?)```", page, re.DOTALL)[1], {"pc": pc})
    assert (len(pd.read_parquet("lists")), len(pd.read_parquet("top-20"))) == (4000, 8000)


def test_a_killed_worker_and_a_lost_node_cost_only_time(files, nodes, tmp_path, monkeypatch):
    expected = pc.cluster.fit(pc.WMF(factors=8, epochs=4), files, workers=4)
    sweep, calls, victim = blocks._DistributedEquations.sweep, [], tmp_path / "killed"

    def troubled(self, improve, solutions):
        def dying(*arguments):
            if not victim.exists():
                victim.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return improve(*arguments)

        calls.append(None)
        if len(calls) == 5:
            nodes.remove_node(next(iter(nodes.worker_nodes)), allow_graceful=False)
        return sweep(self, dying if len(calls) == 3 else improve, solutions)

    monkeypatch.setattr(blocks._DistributedEquations, "sweep", troubled)
    survivor = pc.cluster.fit(pc.WMF(factors=8, epochs=4), files, workers=4)
    assert victim.exists()
    assert sum(node["Alive"] for node in ray.nodes()) == 2
    np.testing.assert_array_equal(all_scores(survivor), all_scores(expected))
