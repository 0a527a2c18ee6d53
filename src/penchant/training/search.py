"""Choosing, on held-out rows, what no rule about the data gets right everywhere."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from penchant.model.settings import Setting
from penchant.store.arrays import Named
from penchant.training.loop import Epoch
from penchant.training.validation import Validation

LEAST_GAIN = {"rating": 3e-4, "ranking": 3e-3}


class Search(NamedTuple):
    """Settings that are worth a few steps up or down from their defaults, together, when the user leaves them out."""

    names: tuple[str, ...]
    step: float = 1.6
    most_steps: int = 3
    most_pairs: int = 3_000_000


class SearchResult(NamedTuple):
    params: dict[str, Any]
    score: float
    curve: list[Epoch]
    learned: Named | None
    """Where the loop was asked to keep it."""


def line_search(
    start: SearchResult,
    search: Search,
    declared: Mapping[str, Setting],
    attempt: Callable[[dict[str, Any]], SearchResult],
    validation: Validation,
) -> SearchResult:
    """Step up, or else down, for as long as that clearly helps."""
    best = start
    for factor in (search.step, 1 / search.step):
        for _ in range(search.most_steps):
            changes = {name: declared[name].nearest(best.params[name] * factor) for name in search.names}
            if changes.items() <= best.params.items():
                break
            trial = attempt(changes)
            if validation.gain(trial.score, best.score) <= LEAST_GAIN[validation.goal]:
                break
            best = trial
        if best is not start:
            break
    return best
