"""`auto` against the clock, and `tune` beside other libraries' tuners."""

import time
from collections.abc import Iterator
from functools import partial
from itertools import count

import numpy as np
import pandas as pd

import penchant as pc
from benchmarks import peers
from benchmarks.datasets import RANKING_SETS, RATING_SETS, Datasets, Split
from benchmarks.generated import generate
from benchmarks.harness import THREADS, Row, duration, timed

_MINUTE = 60


def _score(model: pc.Model, test: pd.DataFrame, metric: str) -> float:
    if metric == "rmse":
        return peers.rmse(model.predict(test).score, test)
    return peers.list_quality(model.recommend(n=20), test, metric)


def _auto(data: Datasets, name: str, metric: str, seconds: float) -> Row:
    (train, test), goal = (data.ratings(name), "rating") if metric == "rmse" else (data.clicks(name), "ranking")
    pc.auto(generate(20_000, 400, 300), goal, 4)  # so that compiling is not timed
    took, model = timed(partial(pc.auto, pc.read(train), goal, seconds, metric=metric))
    return {
        "Data": name,
        "Budget": duration(seconds),
        "Took": duration(took),
        "Score": f"{metric} {_score(model, test, metric):.4f}",
        "Chose": " + ".join(type(member).__name__ for member in getattr(model, "models", [model])),
    }


def auto_minute(data: Datasets) -> Iterator[Row]:
    for name, metric in (*((name, "rmse") for name in RATING_SETS), *RANKING_SETS.items()):
        yield _auto(data, name, metric, _MINUTE)


def auto_ten_minutes(data: Datasets) -> Iterator[Row]:
    yield _auto(data, "ML-1M", "rmse", 10 * _MINUTE)
    yield _auto(data, "Gowalla", "recall@20", 10 * _MINUTE)


def _surprise_search(split: Split) -> tuple[float, int]:
    """Its search has no clock, so it is called for two trials at a time, one on each core."""
    import surprise
    from scipy.stats import loguniform, randint
    from surprise.model_selection import RandomizedSearchCV, ShuffleSplit

    ranges = {
        "n_factors": randint(8, 257),
        "n_epochs": randint(10, 41),
        "lr_all": loguniform(0.002, 0.05),
        "reg_all": loguniform(0.005, 0.3),
    }
    loaded, found = surprise.Dataset.load_from_df(split.train, surprise.Reader(rating_scale=(1, 5))), []
    deadline, fold = time.perf_counter() + _MINUTE, ShuffleSplit(1, test_size=0.1, random_state=0)
    for seed in count():
        search = RandomizedSearchCV(surprise.SVD, ranges, THREADS, ["rmse"], fold, n_jobs=THREADS, random_state=seed)
        search.fit(loaded)
        found.append((search.best_score["rmse"], seed, search.best_params["rmse"]))
        if time.perf_counter() > deadline:
            break
    fitted = peers.surprise_fit(partial(surprise.SVD, **min(found)[2]), split.train)()
    return peers.rmse(peers.surprise_predictions(fitted, split.test), split.test), THREADS * len(found)


def _irspack_search(split: Split) -> tuple[float, int]:
    import optuna
    from irspack import Evaluator, IALSRecommender, rowwise_train_test_split

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    indexed = peers.Indexed(split)
    train, held_out = rowwise_train_test_split(indexed.matrix, test_ratio=0.1, random_state=0)
    judge = Evaluator(held_out, cutoff=10, n_threads=THREADS)
    best, trials = IALSRecommender.tune(train, judge, n_trials=1000, timeout=_MINUTE, random_seed=0)
    scores = IALSRecommender(indexed.matrix, **best).learn().get_score(np.arange(len(indexed.users)))
    return peers.list_quality(indexed.best_ten(scores), split.test, "ndcg@10"), len(trials)


def tuners(data: Datasets) -> Iterator[Row]:
    for kind, split, metric, peer, search in (
        (pc.MF, data.ratings("ML-1M"), "rmse", "Surprise's `RandomizedSearchCV` of `SVD`", _surprise_search),
        (pc.WMF, data.clicks("ML-1M"), "ndcg@10", "irspack's `IALSRecommender.tune`", _irspack_search),
    ):
        kind().fit(generate(20_000, 400, 300))
        ours, model = timed(partial(pc.tune, kind, pc.read(split.train), _MINUTE, metric=metric))
        found = _score(model, split.test, metric)
        theirs, (score, trials) = timed(partial(search, split))
        yield {
            "ML-1M": f"`tune({kind.__name__})`, {metric}",
            "Penchant": f"{found:.4f} ({len(model.choice.trials)} trials, {duration(ours)})",
            "Peer": peer,
            "Theirs": f"{score:.4f} ({trials} trials, {duration(theirs)})",
        }
