"""Odd paths, files in use, other programs' limits, and searches that were killed."""

import io
import os
import stat
import subprocess
import sys
import threading
from concurrent.futures import Future
from concurrent.futures.process import BrokenProcessPool

import pandas as pd
import pyarrow as pa
import pytest

import penchant as pc
from penchant.cli import main
from penchant.io.replace import changing
from penchant.io.write import write_csv
from penchant.runtime import limits
from penchant.runtime.pool import thread_count


@pytest.fixture
def fresh_quota(request):
    limits.cpu_quota.cache_clear()
    request.addfinalizer(limits.cpu_quota.cache_clear)


def test_a_jobs_own_group_of_cgroup_1_holds(tmp_path, monkeypatch, fresh_quota):
    files = {
        "own": "5:cpuset:/\n4:memory:/slurm/job\n3:cpu,cpuacct:/batch/job\n0::/user",
        "memory/memory.limit_in_bytes": 2**63 - 4096, "memory/slurm/job/memory.limit_in_bytes": 5_000_000,
        "cpu/batch/cpu.cfs_quota_us": 250_000, "cpu/batch/cpu.cfs_period_us": 100_000,
        "cpu/batch/job/cpu.cfs_quota_us": -1, "cpu/batch/job/cpu.cfs_period_us": 100_000,
    }  # fmt: skip
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(limits, "CGROUPS", tmp_path)
    monkeypatch.setattr(limits, "OWN_CGROUP", tmp_path / "own")
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert (limits.memory_limit(), limits.cpu_quota()) == (5_000_000, 3)


@pytest.mark.parametrize(("given", "threads"), [("3", 3), ("2,1", 2), ("", 8), ("64", 8)])
def test_a_pools_share_of_the_cores_holds(given, threads, tmp_path, monkeypatch, fresh_quota):
    monkeypatch.setattr(limits, "CGROUPS", tmp_path)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", given)
    assert thread_count() == threads


def test_those_who_change_a_file_take_turns_and_leave_no_lock(tmp_path):
    (counter := tmp_path / "count").write_text("0")

    def add():
        for _ in range(25):
            with changing(counter):
                counter.write_text(str(int(counter.read_text()) + 1))

    threads = [threading.Thread(target=add) for _ in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert (counter.read_text(), list(tmp_path.iterdir())) == ("100", [counter])


def test_a_save_waits_for_a_reader(ratings, tmp_path):
    """Only Windows has to."""
    pc.Popular().fit(ratings).save(path := tmp_path / "m")
    model = pc.Baseline().fit(ratings)
    threading.Timer(0.2, path.open("rb").close).start()
    model.save(path)
    assert type(pc.load(path)) is pc.Baseline


@pytest.mark.skipif(os.name != "posix", reason="it needs modes")
@pytest.mark.parametrize("line", ["recommend m --user 10 --reasons", "explain m --user 10 --item 1000"])
def test_histories_are_written_no_more_openly_than_the_model(line, ratings, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pc.ItemKNN().fit(ratings).save("m")
    (out := tmp_path / "out.csv").touch()
    for model_mode, words, mode in ((0o644, line, 0o644), (0o600, "recommend m", 0o644), (0o600, line, 0o600)):
        (tmp_path / "m").chmod(model_mode)
        out.chmod(0o644)
        assert main([*words.split(), "-o", "out.csv"]) == 0
        assert stat.S_IMODE(out.stat().st_mode) == mode


def test_text_is_quoted_only_in_batches_that_need_it():
    texts = [["a b", None], ["x;=1+1", 'say "hi"'], ["=1+1", "-x7"]]
    write_csv((pa.table({"item": text, "score": [0.5, None]}) for text in texts), stream := io.BytesIO())
    expected = ["item,score", "a b,0.5", ",", '"x;=1+1",0.5', '"say ""hi""",', "'=1+1,0.5", "-x7,"]
    assert stream.getvalue().decode().splitlines() == expected


@pytest.mark.processes
@pytest.mark.skipif(sys.platform != "linux", reason="other systems' names are always Unicode")
def test_paths_that_are_not_utf_8(ratings, tmp_path):
    folder = tmp_path / os.fsdecode("müşteri".encode("iso8859-9"))
    folder.mkdir()
    code = """
import sys, penchant as pc
folder = sys.argv[1]
model = pc.Popular().fit(f"{folder}/r.csv").update(folder)
model.save(f"{folder}/m")
for name in ("l.csv", "l.tsv.gz", "l.parquet"):
    print(pc.load(f"{folder}/m").recommend_to(f"{folder}/{name}", n=1))
"""
    (folder / "r.csv").write_text(ratings.to_csv(index=False))
    done = subprocess.run([sys.executable, "-c", code, folder], capture_output=True, text=True)
    assert done.stdout.split() == [str(ratings.user.nunique())] * 3, done.stderr


def tuned(films, **options):
    pytest.importorskip("optuna")
    return pc.tune(pc.MF(epochs=2, factors=2), films, **options).choice.to_frame()


def test_a_study_goes_on_after_a_kill_in_the_middle_of_a_line(films, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (study := tmp_path / "runs" / "s.log").parent.mkdir()
    study.write_text('{"op_')
    before = tuned(films, trials=2, study="runs/s.log")
    with study.open("a") as file:
        file.write('{"op_code":4,"worker_id":"')
    for left in ("s.log.lock", ".s.log.lock"):
        (study.parent / left).touch()
    after = tuned(films, trials=1, study="runs/s.log")
    assert len(after) == 3
    assert set(before.iloc[:, 0]) <= set(after.iloc[:, 0])


class DyingPool:
    """Like a pool of processes, whose worker is killed in the trial after `lives` others."""

    def __init__(self, lives):
        self.lives = lives

    def submit(self, function, *arguments):
        self.lives, future = self.lives - 1, Future()
        if self.lives < -1:
            raise BrokenProcessPool
        future.set_result(function(*arguments)) if self.lives >= 0 else future.set_exception(BrokenProcessPool())
        return future


@pytest.mark.parametrize(("lives", "trials", "finished"), [(0, 1, 1), (1, 3, 2)])
def test_a_search_goes_on_after_a_worker_is_killed(lives, trials, finished, films):
    outcomes = tuned(films, trials=trials, executor=DyingPool(lives)).outcome
    assert (outcomes.str.startswith("failed: BrokenProcessPool").sum(), len(outcomes)) == (1, finished + 1)


def test_a_comparison_goes_on_after_a_worker_is_killed(ratings):
    table = pc.compare([pc.MF(epochs=1), pc.Baseline()], ratings, executor=DyingPool(0))
    assert pd.notna(table.rmse).sum() == 1
