"""Every model's accuracy with no settings given."""

from collections.abc import Callable, Iterator
from functools import partial

import pandas as pd

import penchant as pc
from benchmarks import peers
from benchmarks.datasets import RANKING_SETS, RATING_SETS, Datasets
from benchmarks.generated import generate
from benchmarks.harness import Row, duration, race

_MOST_ITEMS = 20_000  # Gowalla would take EASE 7 GB, and it and FM several minutes.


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
