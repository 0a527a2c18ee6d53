"""The calls without settings: beside the peers' own, and every model's accuracy."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import pandas as pd

import penchant as pc
from benchmarks import peers
from benchmarks.datasets import RANKING_SETS, RATING_SETS, Datasets
from benchmarks.generated import generate
from benchmarks.harness import ROUNDS, Row, duration, race, versus

_MOST_ITEMS = 20_000  # Gowalla would take EASE 7 GB, and it and FM several minutes.


def default_wmf(data: Datasets) -> Iterator[Row]:
    return _beside_implicit(data, pc.WMF(), "implicit ALS", peers.implicit_als, ROUNDS)


def default_bpr(data: Datasets) -> Iterator[Row]:
    return _beside_implicit(data, pc.BPR(), "implicit BPR", peers.implicit_bpr, 1)


def _beside_implicit(data: Datasets, model: pc.Model, name: str, fit: Callable[..., Any], rounds: int) -> Iterator[Row]:
    model.fit(generate(20_000, 4000, 3000))  # so that compiling is not timed
    for label, metric in RANKING_SETS.items():
        (train, test), indexed = data.clicks(label), peers.Indexed(data.clicks(label))
        calls = {"ours": partial(model.fit, pc.read(train)), "peer": partial(fit, indexed.matrix)}
        ours, peer = race(calls, rounds).values()
        lists = model.recommend(n=20), indexed.frame(peers.implicit_lists(peer.result, indexed.matrix, 20))
        scores = (peers.list_quality(one, test, metric) for one in lists)
        yield versus(f"`{model!r}` on {label}; {metric}", name, ours, peer, *scores)


def default_mf(data: Datasets) -> Iterator[Row]:
    import surprise

    for label in ("ML-1M", "Jester", "ML-100K"):
        train, test = data.ratings(label)
        ours, peer = race({
            "ours": partial(pc.MF().fit, pc.read(train)),
            "peer": peers.surprise_fit(partial(surprise.SVD, random_state=0), train),
        }).values()  # fmt: skip
        predictions = ours.result.predict(test).score, peers.surprise_predictions(peer.result, test)
        yield versus(
            f"`MF()` on {label}; RMSE", "Surprise", ours, peer, *(peers.rmse(one, test) for one in predictions)
        )


def _models(goal: str, *variants: pc.Model) -> list[pc.Model]:
    kinds = (kind for kind in pc.MODELS.values() if goal in kind.tags.goals)
    models = [*(kind(goal=goal) if len(kind.tags.goals) > 1 else kind() for kind in kinds), *variants]
    small = generate(20_000, 400, 300)
    return [model.fit(small) for model in models]  # so that compiling is not timed


def _cell(model: pc.Model, train: pd.DataFrame, score: Callable[[pc.Model], float]) -> str:
    if isinstance(model, pc.EASE | pc.FM) and train.item.nunique() > _MOST_ITEMS:
        return "not run"
    seconds = race({"fit": partial(model.fit, pc.read(train))}, 1)["fit"].seconds
    return f"{score(model):.4f} ({duration(seconds)})"


def rating_defaults(data: Datasets) -> Iterator[Row]:
    import surprise

    def by_surprise(name: str) -> str:
        train, test = data.ratings(name)
        fitted = peers.surprise_fit(partial(surprise.SVD, random_state=0), train)()
        return f"{peers.rmse(peers.surprise_predictions(fitted, test), test):.4f}"

    def ours(model: pc.Model, name: str) -> str:
        train, test = data.ratings(name)
        return _cell(model, train, lambda fitted: peers.rmse(fitted.predict(test).score, test))

    heading = "RMSE (time to fit)"
    yield {heading: "Surprise `SVD()`"} | {name: by_surprise(name) for name in RATING_SETS}
    for model in _models("rating", pc.MF(solver="als"), pc.PMF(prior="adaptive"), pc.Integrated(factors=0)):
        yield {heading: f"`{model!r}`"} | {name: ours(model, name) for name in RATING_SETS}


def ranking_defaults(data: Datasets) -> Iterator[Row]:
    def quality(lists: pd.DataFrame, name: str) -> float:
        return peers.list_quality(lists, data.clicks(name).test, RANKING_SETS[name])

    def by_implicit(name: str) -> str:
        indexed = peers.Indexed(data.clicks(name))
        lists = peers.implicit_lists(peers.implicit_als(indexed.matrix), indexed.matrix, 20)
        return f"{quality(indexed.frame(lists), name):.4f}"

    def ours(model: pc.Model, name: str) -> str:
        return _cell(model, data.clicks(name).train, lambda fitted: quality(fitted.recommend(n=20), name))

    heading, columns = "Score (time to fit)", {f"{name} {metric}": name for name, metric in RANKING_SETS.items()}
    yield {heading: "implicit `AlternatingLeastSquares()`"} | {
        label: by_implicit(name) for label, name in columns.items()
    }
    for model in _models("ranking"):
        yield {heading: f"`{model!r}`"} | {label: ours(model, name) for label, name in columns.items()}
