"""The package that docs/extending.md describes is built and installed, and other processes find its model."""

import ast
import os
import re
import subprocess
import sys
import zipfile

import httpx2
import pytest
from conftest import ROOT, make_ratings
from hatchling.builders.wheel import WheelBuilder
from sites import pairs, serving

PAGE = (ROOT / "docs/extending.md").read_text()
PROGRAM = """
import penchant as pc
from penchant.cli import main

for line in {commands}:
    assert main(line.split()) == 0, line
assert pc.MODELS["together"].__module__ == "together"
tuned = pc.load("tuned.penchant")
assert type(tuned) is pc.MODELS["together"] and len(tuned.choice.trials) >= 3
assert pc.load("shop.penchant").damping == 0.4
print(pc.load("shop.penchant").recommend_one(10))
"""


def first_block(language):
    return re.search(rf"^```{language}\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)[1]


@pytest.mark.processes
def test_it_conforms_saves_loads_tunes_and_serves(tmp_path, monkeypatch):
    (source := tmp_path / "source").mkdir()
    (source / "pyproject.toml").write_text(first_block("toml"))
    (source / "together.py").write_text(first_block("python"))
    wheel = next(WheelBuilder(str(source)).build(directory=str(tmp_path), versions=["standard"]))
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)
    make_ratings(400, 100).to_csv("ratings.csv", index=False)

    commands = re.findall(r"^    penchant ((?:train|tune) .*)", PAGE, re.MULTILINE)
    program = PROGRAM.format(commands=commands) + first_block("py")
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    with serving(tmp_path, "shop.penchant") as server:
        served = pairs(httpx2.get(f"{server.url}/recommend?user=10", trust_env=False).json())
    expected = ast.literal_eval(result.stdout.splitlines()[-1])
    assert [str(item) for item, _ in served] == [str(item) for item, _ in expected]
    assert [score for _, score in served] == pytest.approx([score for _, score in expected])
