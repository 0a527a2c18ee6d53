"""Saving over a file loses nothing, and leaves nothing behind."""

import os
import shutil
import signal
import subprocess
import sys
import threading

import pytest
from pandas.testing import assert_frame_equal

import penchant as pc
from penchant.cli import main
from penchant.io.replace import changing


@pytest.fixture
def saved(ratings, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ratings.to_csv("r.csv", index=False)
    pc.WMF(factors=4, epochs=2).fit(ratings).save("m")
    return tmp_path / "m"


def test_what_is_not_a_model_is_not_replaced(saved, write, capsys):
    other = write("user,item\n1,2\n", "other.csv")
    assert main(["train", "r.csv", "-o", "other.csv"]) == 1
    assert capsys.readouterr().err.startswith("penchant: other.csv is not a Penchant model")
    with pytest.raises(pc.WriteError, match="not a Penchant model"):
        pc.load(saved).save(other)
    assert other.read_text() == "user,item\n1,2\n"
    pc.load(saved).save(write("", "empty"))


@pytest.mark.skipif(os.name != "posix", reason="it needs links")
def test_a_link_to_a_read_only_model_is_refused(saved, tmp_path):
    before = saved.read_bytes()
    saved.chmod(0o444)
    (tmp_path / "current").symlink_to(saved)
    with pytest.raises(pc.WriteError, match="read-only"):
        pc.Popular().fit("r.csv").save("current")
    assert saved.read_bytes() == before


@pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid(), reason="only root can give files away")
def test_owner_and_group_stay(saved):
    os.chown(saved, 1234, 5678)
    assert main(["forget", "m", "10"]) == 0
    assert (saved.stat().st_uid, saved.stat().st_gid) == (1234, 5678)


def test_a_save_waits_for_an_update(saved):
    retrain = threading.Thread(target=pc.Popular().fit("r.csv").save, args=[saved])
    with changing(saved):
        retrain.start()
        retrain.join(0.3)
        pc.load(saved).update([(1, 1000, 5)]).save(saved)
    retrain.join()
    assert type(pc.load(saved)) is pc.Popular


@pytest.mark.processes
@pytest.mark.skipif(os.name != "posix", reason="it needs signals")
def test_the_next_write_clears_what_a_killed_one_left(saved, tmp_path):
    code = """
import os, signal, shutil, penchant.store.file as file, penchant as pc
def killed(arrays, scratch, metadata):
    shutil.copyfile("m", scratch.with_name(".tmpAbCdEf"))  # as safetensors does
    os.kill(os.getpid(), signal.SIGTERM)
file.save_file = killed
pc.load("m").save("m")
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == -signal.SIGTERM

    def copies():
        return [path for path in tmp_path.rglob("*") if path.is_file() and b"__metadata__" in path.read_bytes()]

    assert len(copies()) == 2
    assert main(["forget", "m", "10"]) == 0
    assert copies() == [saved]


@pytest.mark.parametrize("line", ["update m new.csv", "forget m 10"])
def test_only_what_was_saved_is_reported(saved, write, line, monkeypatch, capsys):
    def disk_full(*_):
        raise OSError(28, "No space left on device")

    write("user,item,rating\n1,1000,5\n", "new.csv")
    monkeypatch.setattr("penchant.store.file.save_file", disk_full)
    assert main(line.split()) == 1
    assert capsys.readouterr().err == "penchant: Cannot write m: No space left on device.\n"


def test_a_loaded_model_does_not_depend_on_its_file(saved, ratings):
    expected, model = pc.load(saved).recommend(), pc.load(saved)
    pc.Popular().fit(ratings[:5]).save("small")
    shutil.copyfile("small", saved)
    assert_frame_equal(model.recommend(), expected)
    assert model.update(ratings[:5].assign(user=1)).last_update["rows"] == 5


def test_forget_takes_events_and_items_that_nobody_else_has(ratings, saved):
    rows = ratings.assign(user=ratings.user.map("person{}".format), item=ratings.item.map("film{}".format), time=1e9)
    rows.loc[len(rows)] = "person10", "home video", 5, 1_234_567_890.5
    model = pc.WMF(factors=4, epochs=2).fit(rows, titles={"home video": "Ann's birthday"})
    before = model.recommend(["person13"], deny=["home video"])
    model.forget(["person10"]).save(saved)
    assert_frame_equal(pc.load(saved).recommend(["person13"]), before)
    assert [secret for secret in (b"home video", b"birthday", b"1234567890") if secret in saved.read_bytes()] == []
    assert model.snapshot.dataset.events.times.max() == 1e9
