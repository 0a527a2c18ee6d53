"""The on-disk cache of compiled code, seen from fresh processes."""

import os
import subprocess
import sys

import pytest

from penchant.runtime.code_digest import code_digest

KERNEL = """
import numpy as np
from penchant.runtime.jit import Matrix, kernel
from penchant.runtime.simd import load, total
from other import twice

@kernel
def answer(table: Matrix, row: int) -> float:
    return twice(21) + total(load(table, row, 0))

table = np.zeros((2, 16), np.float32)
exec(input())
print(answer(table[:1], int(input())))
"""
HELPER = "from penchant.runtime.jit import helper\n\n@helper\ndef twice(x):\n    return {} * x\n"


@pytest.fixture
def run(tmp_path):
    (tmp_path / "main.py").write_text(KERNEL)

    def run(factor, row=0, first="", **variables):
        (tmp_path / "other.py").write_text(HELPER.format(factor))
        environment = os.environ | {"NUMBA_CACHE_DIR": "", "XDG_CACHE_HOME": str(tmp_path / "home")} | variables
        command, lines = [sys.executable, "-B", "main.py"], f"{first}\n{row}"
        return subprocess.run(command, cwd=tmp_path, env=environment, input=lines, capture_output=True, text=True)

    return run


def outcome(result):
    return result.stdout.strip(), "compiled" if "Compiling" in result.stderr else "loaded"


@pytest.mark.processes
def test_compiles_once_says_so_and_never_runs_stale_code(run, tmp_path):
    upgrade = f"open('other.py', 'w').write({HELPER.format(3)!r})"
    assert outcome(run(2, first=upgrade)) == ("42.0", "compiled")
    (old,) = tmp_path.rglob("*.nbc")
    assert outcome(run(3)) == ("63.0", "compiled")
    (new,) = set(tmp_path.rglob("*.nbc")) - {old}
    new.write_bytes(old.read_bytes())  # Whole, and of other code.
    assert outcome(run(3)) == ("63.0", "compiled")
    read_only = "import pathlib; pathlib.Path.mkdir = pathlib.Path.write_bytes = None"
    assert outcome(run(3, first=read_only)) == ("63.0", "loaded")


@pytest.mark.processes
def test_all_can_be_compiled_ahead(run):
    ahead = "from penchant.runtime.jit import compile_all; print(compile_all()); raise SystemExit"
    assert [outcome(run(2, first=ahead)), outcome(run(2))] == [("1", "compiled"), ("42.0", "loaded")]


@pytest.mark.processes
def test_bounds_checking_reaches_the_lanes(run):
    assert run(2, row=1).stdout == "42.0\n"
    assert "IndexError" in run(2, row=1, NUMBA_BOUNDSCHECK="1").stderr


@pytest.mark.processes
def test_ctrl_c_in_one_of_llvms_callbacks_with_nowhere_to_cache(run, tmp_path):
    (tmp_path / "file").write_text("where the folders would be")
    (tmp_path / "interrupting.py").write_text("""
import signal, sys
from llvmlite.binding import ExecutionEngine
from __main__ import answer, table
hook, signals = ExecutionEngine._find_module_ptr, [signal.SIGINT]
ExecutionEngine._find_module_ptr = lambda *given: signals and signal.raise_signal(signals.pop()) or hook(*given)
try:
    answer(table, 0)
except KeyboardInterrupt:
    print("interrupted")
""")
    blocked = str(tmp_path / "file" / "inside")
    result = run(2, first="import interrupting", NUMBA_CACHE_DIR=blocked, XDG_CACHE_HOME=blocked, HOME=blocked)
    assert result.stdout.split() == ["interrupted", "42.0"]


SOURCE = """
import types, numpy as np
from numba.extending import intrinsic, overload
from penchant.runtime.jit import helper
TABLE, PAIR, other = np.array([1, 2]), (3, "a"), types.ModuleType("other")
other.LIMIT = 4
def make(step):
    return helper(lambda x, start=5: x * step + start + TABLE[0] + PAIR[0] + other.LIMIT)
def opcode():
    return "fadd"
inner, instruction = make(6), intrinsic(lambda _, x: (x(x), lambda *given: opcode()))
def outer(x):  # a comment
    return inner(x) + instruction(x) + plain(x) + 7
def plain(x):
    pass
overload(plain)(lambda x: lambda x: 8)
"""


@pytest.mark.parametrize("change", ["2]/0]", "(3/(0", "= 4/= 0", "=5/=0", "(6/(0", "+ 7/+ 0", ": 8/: 0", "fadd/fsub"])
def test_the_digest_follows_all_that_is_compiled_in(change, monkeypatch):
    from numba.core.typing.templates import builtin_registry

    def digest(source):
        with monkeypatch.context() as patch:
            for name in ("functions", "globals"):
                patch.setattr(builtin_registry, name, [])
            exec(source, scope := {"__name__": "module"})
            return code_digest(scope["outer"])

    assert (
        digest(SOURCE) == digest("\n" + SOURCE.replace("a comment", "")) != digest(SOURCE.replace(*change.split("/")))
    )
