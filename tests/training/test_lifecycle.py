"""Training while the process exits or forks."""

import os
import subprocess
import sys

import pytest
from conftest import ROOT

pytestmark = pytest.mark.processes

WORK = f"""
import atexit, os, sys, threading, time
import penchant as pc

def work():
    model = pc.WMF(factors=4, epochs=1, threads=2).fit({str(ROOT / "examples/ratings.csv")!r})
    print(len(model.update([(1, 1, 5)]).recommend(n=1)), flush=True)
    return model
"""


def output(code):
    done = subprocess.run([sys.executable, "-c", WORK + code], capture_output=True, text=True, timeout=240)
    assert "Error" not in done.stderr, done.stderr
    return done.stdout.split()


def test_in_a_thread_that_outlives_the_main_one_and_then_at_exit():
    late = "threading.Thread(target=lambda: (threading.main_thread().join(), work())).start()"
    assert output(f"atexit.register(work); {late}") == ["671", "671"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it needs fork")
def test_a_child_forked_during_an_update_can_update():
    code = """
model, inside, leave = work(), threading.Event(), threading.Event()

class Titles(dict):
    def values(self):
        inside.set(), leave.wait()
        return super().values()

threading.Thread(target=model.update, kwargs={"titles": Titles({1: "Toy Story"})}).start()
inside.wait()
if not (child := os.fork()):
    import signal
    signal.alarm(60)
    print(model.update([(2, 1, 5)]).last_update["rows"], flush=True)
    os._exit(0)
os.waitpid(child, 0)
leave.set()
"""
    assert output(code) == ["671", "1"]
