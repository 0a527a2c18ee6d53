"""The networks against the same networks in PyTorch, and CDAE's memory."""

import time
from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import penchant as pc
from benchmarks import peers
from benchmarks.datasets import Datasets
from benchmarks.generated import generate
from benchmarks.harness import ROUNDS, THREADS, Row, apart, duration, race, ratio
from benchmarks.ranking import fit_and_list

_PEER_SECONDS = 45  # for each network, over all rounds
_TARGETS = (
    (pc.AutoRec(by="item"), 0.831),
    (pc.AutoRec(by="user"), 0.874),
    (pc.RBM(by="item"), 0.854),
    (pc.RBM(by="user"), 0.881),
    (pc.CDAE(), 0.40),
)


class _Goal(NamedTuple):
    """An RMSE, or without ratings an nDCG@10."""

    indexed: peers.Indexed
    target: float

    @property
    def rates(self) -> bool:
        return "rating" in self.indexed.split.test

    def is_met(self, quality: float) -> bool:
        return quality <= self.target if self.rates else quality >= self.target

    def of_model(self, model: pc.Model) -> float:
        test = self.indexed.split.test
        if self.rates:
            return peers.rmse(model.predict(test).score, test)
        return peers.list_quality(model.recommend(n=10), test, "ndcg@10")

    def of_scores(self, scores: np.ndarray) -> float:
        indexed, (train, test) = self.indexed, self.indexed.split
        if not self.rates:
            return peers.list_quality(indexed.best_ten(scores), test, "ndcg@10")
        users, items = indexed.users.get_indexer(test.user), indexed.items.get_indexer(test.item)
        predicted = np.where((users < 0) | (items < 0), train.rating.mean(), scores[users, items])
        return peers.rmse(predicted.clip(train.rating.min(), train.rating.max()), test)


class _Run(NamedTuple):
    seconds: float
    epochs: int
    quality: float


def _peer_run(network: Callable[..., Any], settings: pc.Model, goal: _Goal) -> _Run:
    """Until the goal is met or time is up. The clock stops while an epoch is judged."""
    import torch

    torch.set_num_threads(THREADS)
    matrix = torch.from_numpy(goal.indexed.matrix.toarray())
    next(network(matrix[:64], settings))  # so that what PyTorch loads on first use is not timed
    torch.manual_seed(0)
    epochs, run = network(matrix, settings), _Run(0.0, 0, np.nan)
    while not goal.is_met(run.quality) and run.seconds < _PEER_SECONDS:
        started = time.perf_counter()
        scores = next(epochs)
        seconds = time.perf_counter() - started
        with torch.no_grad():
            run = _Run(run.seconds + seconds, run.epochs + 1, goal.of_scores(scores().numpy()))
    return run


def _time_to_target(blank: pc.Model, goal: _Goal) -> Row:
    from benchmarks import neural_torch

    kind, rows = type(blank), pc.read(goal.indexed.split.train)
    blank.fit(generate(20_000, 400, 300))  # so that compiling is not timed
    default = race({"fit": partial(blank.fit, rows)}, 1)["fit"]
    quality, settings = goal.of_model(blank), kind(**blank.resolved_params)
    row = {
        "Model": f"`{blank!r}`",
        "Target": f"{'RMSE' if goal.rates else 'nDCG@10'} {goal.target:.3f}",
        "With no settings": f"{quality:.4f} ({duration(default.seconds)})",
    }
    if not goal.is_met(quality):
        return row | {"Penchant to the target": "not reached"}

    def fit(epochs: int) -> pc.Model:
        return kind(**blank.resolved_params | {"epochs": epochs}).fit(rows)

    epochs = 1 + bisect_left(range(1, settings.epochs), True, key=lambda n: goal.is_met(goal.of_model(fit(n))))
    ours, runs = np.inf, []
    while len(runs) < ROUNDS and sum(run.seconds for run in runs + runs[:1]) <= _PEER_SECONDS:
        ours = min(ours, race({"fit": partial(fit, epochs)}, 1)["fit"].seconds)
        runs.append(_peer_run(getattr(neural_torch, kind.name), settings, goal))
    peer = min(runs)
    over, short = ("", "") if goal.is_met(peer.quality) else ("more than ", f", at {peer.quality:.4f}")
    return row | {
        "Penchant to the target": f"{duration(ours)} ({epochs} epochs)",
        "PyTorch": f"{over}{duration(peer.seconds)} ({peer.epochs} epochs{short})",
        "Lead": over + ratio(ours, peer.seconds),
    }


def neural_peers(data: Datasets) -> Iterator[Row]:
    """Both sides stop at the first epoch that meets the target on the test part."""
    for blank, target in _TARGETS:
        split = data.ratings("ML-1M") if "rating" in blank.tags.goals else data.clicks("ML-1M")
        yield _time_to_target(blank, _Goal(peers.Indexed(split), target))


def neural_memory(data: Datasets) -> Iterator[Row]:
    split = data.clicks("Gowalla")
    (seconds, lists), peak = apart(fit_and_list, pc.CDAE(), split.train, {"n": 20})
    yield {
        "Work": "`CDAE()` on Gowalla, and 20 items for every user",
        "Time to fit": duration(seconds),
        "Recall@20": f"{peers.list_quality(lists, split.test, 'recall@20'):.4f}",
        "Peak memory of the process": f"{peak / 1e9:.2f} GB",
    }
