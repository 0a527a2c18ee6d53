"""Timing side by side, and the rows that comparisons report."""

import compileall
import gc
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import penchant
from benchmarks.datasets import Datasets
from penchant.runtime.pool import using_threads

DOCS = Path(__file__).parents[1] / "docs"
THREADS = 2
ROUNDS = 3

Row = dict[str, str]
Comparison = Callable[[Datasets], Iterator[Row]]


class Timed(NamedTuple):
    seconds: float
    result: Any


def race(contestants: Mapping[str, Callable[[], Any]], rounds: int = ROUNDS) -> dict[str, Timed]:
    """Each contestant's best time, taken in turns so that a slow spell of the machine hits all alike."""
    best: dict[str, Timed] = {}
    for _ in range(rounds):
        for name, call in contestants.items():
            gc.collect()
            started = time.perf_counter()
            result = call()
            seconds = time.perf_counter() - started
            if name not in best or seconds < best[name].seconds:
                best[name] = Timed(seconds, result)
    return best


def timed(call: Callable[[], Any]) -> Timed:
    return race({"": call}, 1)[""]


def apart(work: Callable[..., Any], *arguments: Any) -> tuple[Any, int]:
    """The result of `work` in a new process, and that process's peak memory in bytes. It needs Linux."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_weighed, work, *arguments).result()


def _weighed(work: Callable[..., Any], *arguments: Any) -> tuple[Any, int]:
    with using_threads(THREADS):
        result = work(*arguments)
    # getrusage would not do: its peak starts at that of the process which started this one.
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return result, 1024 * int(kilobytes)


def command(line: str, folder: str, **environment: str) -> Callable[[], Any]:
    """A call that runs `penchant` in a process of its own, with its bytecode compiled as pip leaves it."""
    compileall.compile_dir(Path(penchant.__file__).parent, quiet=1)
    words = [sys.executable, "-m", "penchant", *line.split()]
    return partial(subprocess.run, words, cwd=folder, env=os.environ | environment, capture_output=True, check=True)


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 0.1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{seconds * scale:.3g} {unit}"


def ratio(ours: float, peer: float) -> str:
    return f"**{peer / ours:.1f}x**"


def versus(work: str, peer_name: str, ours: Timed, peer: Timed, our_quality: float, their_quality: float) -> Row:
    return {
        "Work": work,
        "Peer": peer_name,
        "Penchant": duration(ours.seconds),
        "Theirs": duration(peer.seconds),
        "Lead": ratio(ours.seconds, peer.seconds),
        "Our quality": f"{our_quality:.4f}",
        "Their quality": f"{their_quality:.4f}",
    }


def markdown(rows: list[Row]) -> str:
    names = list(dict.fromkeys(name for row in rows for name in row))
    lines = [names, ["---"] * len(names), *([row.get(name, "") for name in names] for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
