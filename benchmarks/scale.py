"""Generated data at Netflix's size, at 20 million rows, and with a million items."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import penchant as pc
from benchmarks import core, peers
from benchmarks.datasets import SHAPES, Datasets, Split
from benchmarks.generated import generate
from benchmarks.harness import THREADS, Row, apart, duration, race, ratio, timed, versus

_AT_100M = (
    pc.MF(factors=64, epochs=10), pc.SVDpp(factors=64, epochs=10), pc.Integrated(factors=64, epochs=2),
    pc.ConstrainedPMF(factors=32, epochs=5), pc.WMF(factors=64, epochs=4), pc.BPR(factors=64, epochs=2), pc.SLIM(),
)  # fmt: skip
_WIDE = (pc.WMF(factors=64, epochs=5), pc.BPR(factors=64, epochs=2), pc.ItemKNN(), pc.SLIM())
_SAMPLED_USERS = 1000


def warmed(model: pc.Model) -> pc.Model:
    """A copy, with its kernels loaded."""
    train, test = pc.split(generate(20_000, 400, 300))
    pc.evaluate(type(model)(**model.get_params()).fit(train), test)
    return type(model)(**model.get_params())


def _whole_way(model: pc.Model, path: Path) -> Row:
    model, read = warmed(model), timed(partial(pc.read, path))
    steps = {"Read": read.seconds}
    steps["Split"], (train, test) = timed(partial(pc.split, read.result, test=0.01))
    del read
    steps["Fit"], _ = timed(partial(model.fit, train))
    del train
    steps["Evaluate"], scores = timed(partial(pc.evaluate, model, test))
    with tempfile.TemporaryDirectory() as folder:
        steps["Save"], _ = timed(partial(model.save, Path(folder, "model")))
        steps["Load"], model = timed(partial(pc.load, Path(folder, "model"), mmap=True))
        steps["Top 10 for all"], _ = timed(partial(model.recommend_to, Path(folder, "lists.parquet")))
    metric = "rmse" if "rmse" in scores else "ndcg@10"
    return {name: duration(seconds) for name, seconds in steps.items()} | {"Score": f"{metric} {scores[metric]:.4f}"}


def netflix_size(data: Datasets) -> Iterator[Row]:
    for at, model in enumerate(_AT_100M):
        ending = ("parquet", "csv")[at % 2]
        cells, peak = apart(_whole_way, model, data.generated("100M", ending))
        yield {"Model": f"`{model!r}`", "From": ending} | cells | {"Peak": f"{peak / 1e9:.1f} GB"}


def _fit_seconds(model: pc.Model, path: Path) -> float:
    return timed(partial(warmed(model).fit, path)).seconds


def growth(data: Datasets) -> Iterator[Row]:
    for kind, ending in ((pc.MF, "parquet"), (pc.SVDpp, "csv"), (pc.WMF, "csv")):
        (small, _), (large, peak) = (
            apart(_fit_seconds, kind(epochs=3), data.generated(name, ending)) for name in ("10M", "100M")
        )
        yield {
            "Reading and fitting": f"`{kind(epochs=3)!r}` from {ending}",
            "10M rows": duration(small),
            "100M rows": duration(large),
            "Time for a row, 100M over 10M": f"{large / small / 10:.2f}",
            "Peak bytes a row at 100M": f"{peak / 1e8:.1f}",
        }


def no_settings(data: Datasets) -> Iterator[Row]:
    for kind in (pc.MF, pc.WMF):
        seconds, peak = apart(_fit_seconds, kind(), data.generated("100M"))
        yield {
            "Reading and fitting 100M rows": f"`{kind()!r}`",
            "Time": duration(seconds),
            "Peak bytes a row": f"{peak / 1e8:.1f}",
        }


def _fit_and_sample(model: pc.Model, path: Path) -> Row:
    train, test = pc.split(pc.read(path), test=0.01)
    seconds, model = timed(partial(warmed(model).fit, train))
    users, held_out = train.users.values[:_SAMPLED_USERS], test.to_frame()
    metric = "rmse" if model.info()["goal"] == "rating" else "ndcg@10"
    score = pc.evaluate(model, held_out[held_out.user.isin(users)], metric)[metric]
    return {"Fit": duration(seconds), "Score": f"{metric} {score:.4f}"}


def twenty_million(data: Datasets) -> Iterator[Row]:
    for kind in pc.MODELS.values():
        if kind not in map(type, _AT_100M):
            model = kind(epochs=2) if "epochs" in kind.settings else kind()
            cells, peak = apart(_fit_and_sample, model, data.generated("20M"))
            yield {"Model": f"`{model!r}`"} | cells | {"Peak": f"{peak / 1e9:.1f} GB"}


def wmf_large(data: Datasets) -> Iterator[Row]:
    clicks = pd.read_parquet(data.generated("100M"), columns=["user", "item"])
    matrix, rows = peers.Indexed(Split(clicks, clicks[:0])).matrix, pc.read(clicks)
    del clicks
    warmed(pc.WMF())
    yield {"Work": "100M rows, 64 factors, 4 sweeps"} | core.wmf_race(matrix, rows, 64, 1, 4, rounds=1)


def mf_large(data: Datasets) -> Iterator[Row]:
    import cornac

    rows = pd.read_parquet(data.generated("100M"))
    held = np.random.default_rng(0).random(len(rows), np.float32) < 0.0005
    train, test, (_, users, items) = rows[~held], rows[held], SHAPES["100M"]
    del rows
    # Cornac's own loader needs a Python tuple for each row, so it is handed arrays.
    arrays = train.user.to_numpy(np.int64), train.item.to_numpy(np.int64), train.rating.to_numpy(np.float64)
    loaded = cornac.data.Dataset(users, items, *({at: at for at in range(n)} for n in (users, items)), arrays)
    settings = {"k": 100, "max_iter": 10, "learning_rate": 0.005, "lambda_reg": 0.02, "num_threads": THREADS}
    model = warmed(pc.MF(factors=100, epochs=10, lr=0.005, reg=0.02, init_sd=0.01))
    calls = {"ours": partial(model.fit, pc.read(train)), "peer": partial(cornac.models.MF(**settings).fit, loaded)}
    ours, peer = race(calls, 1).values()
    scores = model.predict(test).score, peers.cornac_predictions(peer.result, test)
    work = "MF, 100M rows, 100 factors, 10 epochs; RMSE"
    yield versus(work, "Cornac", ours, peer, *(peers.rmse(found, test) for found in scores))


def _wide(model: pc.Model, path: Path) -> Row:
    rows = pc.read(path, value=False)
    seconds, model = timed(partial(warmed(model).fit, rows))
    users = rows.users.values[:: rows.n_users // 300].tolist()
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "model"))
        loading, model = timed(partial(pc.load, Path(folder, "model"), mmap=True))
        calls = {"ours": lambda: [model.recommend_one(user) for user in users]}
        if isinstance(model, pc.WMF):
            snapshot = model.snapshot
            matrix = peers.narrow(snapshot.dataset.histories.to_scipy())
            peer = peers.implicit_with(model)
            asked = [(at, matrix[at]) for at in map(snapshot.dataset.users.find, users)]
            calls["peer"] = lambda: [peer.recommend(*pair) for pair in asked]
        with threadpool_limits(1, "blas"):
            ours, *theirs = (result.seconds / len(users) for result in race(calls).values())
    row = {"Fit": duration(seconds), "Load": duration(loading), "One user's top 10": duration(ours)}
    return row | ({"implicit's": duration(theirs[0]), "Lead": ratio(ours, theirs[0])} if theirs else {})


def wide(data: Datasets) -> Iterator[Row]:
    for model in _WIDE:
        cells, peak = apart(_wide, model, data.generated("wide text"))
        yield {"Model": f"`{model!r}`", "Peak": f"{peak / 1e9:.1f} GB"} | cells
