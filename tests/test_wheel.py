"""The built package, away from this checkout."""

import os
import subprocess
import sys
import zipfile

import pytest
from conftest import ROOT
from hatchling.builders.wheel import WheelBuilder


@pytest.mark.processes
def test_the_wheel_trains_and_recommends(tmp_path):
    wheel = zipfile.ZipFile(next(WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])))
    assert "penchant/py.typed" in wheel.namelist()
    assert not [name for name in wheel.namelist() if name.endswith((".csv", ".nbi", ".nbc"))]
    wheel.extractall(tmp_path / "site")
    (tmp_path / "clicks.csv").write_text("user,item\nann,heat\nann,alien\nbob,heat\n")

    def run(*words):
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "site"), "NUMBA_CACHE_DIR": ""}
        return subprocess.run(
            [sys.executable, *words],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
            check=True,
        )

    assert str(tmp_path) in run("-c", "import penchant; print(penchant.__file__)").stdout
    first, second = (run("-m", "penchant", "train", "clicks.csv", "-o", "m").stderr for _ in range(2))
    assert "Compiling" in first
    assert "Compiling" not in second
    assert "bob,1,alien," in run("-m", "penchant", "recommend", "m").stdout
