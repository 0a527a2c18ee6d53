"""Forks, pools, containers, kills and full disks."""

import multiprocessing
import subprocess
import sys
import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT, all_scores

import penchant as pc
from penchant.runtime import limits
from penchant.runtime.pool import thread_count

FILMS = ROOT / "examples/ratings.csv"
SETTLED = {"ease": {"l2": 10}, "slim": {"l2": 10}}  # so that nothing is searched for
SETTLED["graphfilter"] = {"factors": 32}  # Its usual vectors are a sixth as long as this small catalogue.


def refitted(model):
    return model.recommend_one(8), model.fit(FILMS).recommend_one(8)


@pytest.mark.processes
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", sorted({"fork", "spawn"} & set(multiprocessing.get_all_start_methods())))
def test_in_a_pool_of_processes(method):
    model = pc.WMF(factors=8, epochs=2, threads=2).fit(FILMS)
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        assert pool.submit(refitted, model).result(120) == (model.recommend_one(8),) * 2


def test_fits_and_updates_from_many_threads(ratings):
    model = pc.MF(epochs=3).fit(ratings)
    with ThreadPoolExecutor(4) as pool:
        for scores in pool.map(lambda _: all_scores(pc.MF(epochs=3).fit(ratings)), range(8)):
            np.testing.assert_array_equal(scores, all_scores(model))
        lists = pool.map(lambda user: model.update([(user, 1000, 5)]).recommend_one(user, n=99), range(-8, 0))
        assert [len(found) for found in lists] == [59] * 8
    assert model.info()["users"] == 128


@pytest.mark.parametrize(
    "files",
    [
        {"memory.max": "max", "cpu.max": "max 100000", "pod/memory.max": "5000000", "pod/job/cpu.max": "50000 100000"},
        {"memory/memory.limit_in_bytes": "5000000", "cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"},
    ],
    ids=["cgroup 2", "cgroup 1"],
)
def test_a_containers_limits_hold(files, films, tmp_path, monkeypatch, request):
    for name, text in (files | {"own": "0::/pod/job"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(limits, "CGROUPS", tmp_path)
    monkeypatch.setattr(limits, "OWN_CGROUP", tmp_path / "own")
    limits.cpu_quota.cache_clear()
    request.addfinalizer(limits.cpu_quota.cache_clear)
    assert thread_count() == 1
    with pytest.raises(pc.TrainingError, match="GB of memory"):
        pc.EASE().fit(films)


FAULTS = {
    "kill": "os.fsync = lambda _: os._exit(9)",
    "full disk": "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))",
}


@pytest.mark.processes
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("line", ["update m new.csv", "recommend m -o lists.csv", "recommend m -o lists.parquet"])
def test_the_old_file_stays_whole(fault, line, ratings, tmp_path, write):
    if fault == "full disk":
        pytest.importorskip("resource")
    model = pc.WMF(factors=4, epochs=1).fit(ratings)
    model.save(tmp_path / "m")
    model.recommend(), model.update([(1, 1000, 5)])  # so that nothing is left to compile and cache
    for name in ("new.csv", "lists.csv", "lists.parquet"):
        write("user,item,rating\n1,1000,5\n", name)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    code = f"import os, sys; from penchant.cli import main; {FAULTS[fault]}; sys.exit(main())"
    done = subprocess.run([sys.executable, "-c", code, *line.split()], cwd=tmp_path, capture_output=True, text=True)
    assert {path: path.read_bytes() for path in before} == before
    if fault == "kill":
        assert done.returncode == 9
    else:
        assert (done.returncode, set(tmp_path.iterdir())) == (1, set(before))
        assert done.stderr.splitlines()[-1].startswith("penchant: Cannot write")


@pytest.mark.processes
def test_a_killed_fit_resumes_to_the_same_bits(tmp_path):
    code = """
import os, sys
from penchant.cli import main
from penchant.training import checkpoint, loop as training
checkpoint.TIME_PER_SAVE, step = 0, training.Loop._step
def dying(loop, trainer, number):
    print(number, flush=True)
    if number == int(sys.argv[1]):
        os._exit(9)
    return step(loop, trainer, number)
training.Loop._step = dying
sys.exit(main(sys.argv[2:]))
"""
    line = ["train", FILMS, "-o", "m", "--model", "mf", "--epochs", "6", "--checkpoint", "so-far"]
    killed, resumed = (
        subprocess.run([sys.executable, "-c", code, last, *line], cwd=tmp_path, capture_output=True, text=True)
        for last in ("4", "0")
    )
    assert (killed.returncode, resumed.stdout.split()) == (9, ["4", "5", "6"])
    assert [path.name for path in tmp_path.iterdir()] == ["m"]
    pd.testing.assert_frame_equal(
        pc.load(tmp_path / "m").recommend(), pc.MF(epochs=6).fit(FILMS).recommend(), check_exact=True
    )


@pytest.mark.parametrize("name", pc.MODELS)
def test_lists_for_all_hold_one_block_of_scores(name):
    size, kind = 3000, pc.MODELS[name]
    users = np.arange(4 * size) // 4
    rows = {"user": users, "item": np.random.default_rng(0).permutation(users), "rating": 3 + users % 3}
    model = kind(threads=1, **({"epochs": 1} if "epochs" in kind.settings else {}), **SETTLED.get(name, {})).fit(rows)
    model.recommend([0, 1])
    tracemalloc.start()
    model.recommend()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * size**2 * 0.6


@pytest.mark.parametrize(
    "model",
    [
        pc.SVDpp(),
        pc.AsymmetricSVD(),
        pc.ConstrainedPMF(),
        pc.FISM(),
        pc.BayesianMF(),
        pc.FM(other_items=True),
        pc.CDAE(),
    ],
    ids=repr,
)
def test_nothing_is_built_for_each_pair_of_a_history(model):
    """Its time is in the benchmarks; here, twice the history must take no more than about twice the memory."""

    def peak(length):
        items = np.random.default_rng(0).random((100, 1000)).argsort()[:, :length].ravel()
        rows = pc.read(pd.DataFrame({"user": np.arange(len(items)) // length, "item": items, "rating": 3 + items % 3}))
        model.set_params(epochs=1).fit(rows)
        tracemalloc.start()
        model.fit(rows)
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    assert peak(800) < 2.2 * peak(400)
