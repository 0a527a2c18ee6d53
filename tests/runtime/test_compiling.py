"""The on-disk cache of compiled code, seen from fresh processes."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.processes

KERNEL = """
import numpy as np
from penchant.runtime.jit import Matrix, kernel
from penchant.runtime.simd import load, total
from other import twice

@kernel
def answer(table: Matrix, row: int) -> float:
    return twice(21) + total(load(table, row, 0))

table = np.zeros((2, 16), np.float32)
print(answer(table[:1], int(input())))
"""
HELPER = "from penchant.runtime.jit import helper\n\n@helper\ndef twice(x):\n    return {} * x\n"


@pytest.fixture
def run(tmp_path):
    (tmp_path / "main.py").write_text(KERNEL)

    def run(factor, row=0, **variables):
        (tmp_path / "other.py").write_text(HELPER.format(factor))
        environment = os.environ | variables
        command = [sys.executable, "-B", "main.py"]
        return subprocess.run(command, cwd=tmp_path, env=environment, input=str(row), capture_output=True, text=True)

    return run


def test_compiles_once_says_so_and_never_runs_stale_code(run):
    first, second, edited = run(2), run(2), run(3)
    assert [result.stdout for result in (first, second, edited)] == ["42.0\n", "42.0\n", "63.0\n"]
    assert ["Compiling" in result.stderr for result in (first, second, edited)] == [True, False, True]


def test_bounds_checking_reaches_the_lanes(run):
    assert run(2, row=1).stdout == "42.0\n"
    assert "IndexError" in run(2, row=1, NUMBA_BOUNDSCHECK="1").stderr


def test_works_with_nowhere_to_cache(run, tmp_path):
    (tmp_path / "__pycache__").write_text("a file where the folder would be")
    blocked = str(tmp_path / "__pycache__" / "inside")
    assert run(2, NUMBA_CACHE_DIR=blocked, XDG_CACHE_HOME=blocked, HOME=blocked).stdout == "42.0\n"
