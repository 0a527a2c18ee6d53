"""Timing side by side, and the rows that comparisons report."""

import gc
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from benchmarks.datasets import Datasets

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
