"""Reading, MF, WMF, top-n lists and start-up."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import penchant as pc
from benchmarks import peers
from benchmarks.datasets import Datasets
from benchmarks.generated import generate
from benchmarks.harness import ROUNDS, THREADS, Row, command, duration, race, ratio

_WMF_REG = 30
_WMF_WORK = (("ML-1M", 1, 15), ("Gowalla", 29, 15))  # data, alpha, sweeps


def wmf_objective(matrix: Any, users: np.ndarray, items: np.ndarray, alpha: float) -> float:
    users, items = (np.ascontiguousarray(table, np.float64) for table in (users, items))
    total = ((users.T @ users) * (items.T @ items)).sum() + _WMF_REG * ((users**2).sum() + (items**2).sum())
    for user, vector in enumerate(users):
        scores = items[matrix.indices[matrix.indptr[user] : matrix.indptr[user + 1]]] @ vector
        total += ((1 + alpha) * (1 - scores) ** 2 - scores**2).sum()
    return float(total)


def _irspack_als(matrix: Any, factors: int, alpha: float, sweeps: int) -> Any:
    from irspack import IALSRecommender

    settings = {"alpha0": 1 / alpha, "reg": _WMF_REG / alpha, "nu": 0, "loss_type": "ORIGINAL"}
    return IALSRecommender(matrix, factors, train_epochs=sweeps, n_threads=THREADS, **settings).learn()


def wmf(data: Datasets) -> Iterator[Row]:
    for name, alpha, sweeps in _WMF_WORK:
        matrix, rows = peers.Indexed(data.clicks(name)).matrix, pc.read(data.clicks(name).train)
        for factors in (64, 128, 256):
            yield {"Data": name, "Factors": str(factors)} | wmf_race(matrix, rows, factors, alpha, sweeps)


def wmf_race(matrix: Any, rows: pc.Interactions, factors: int, alpha: float, sweeps: int, rounds: int = ROUNDS) -> Row:
    settings = {"factors": factors, "regularization": _WMF_REG, "alpha": 1 + alpha, "iterations": sweeps}
    ours, irspack, implicit = race({
        "ours": partial(pc.WMF(factors=factors, reg=_WMF_REG, alpha=alpha, epochs=sweeps).fit, rows),
        "irspack": partial(_irspack_als, matrix, factors, alpha, sweeps),
        "implicit": partial(peers.implicit_als, matrix, **settings),
    }, rounds).values()  # fmt: skip
    tables = (
        [ours.result.embeddings(side).to_numpy() for side in ("user", "item")],
        [irspack.result.get_user_embedding(), irspack.result.get_item_embedding()],
        [implicit.result.user_factors, implicit.result.item_factors],
    )
    our_objective, *theirs = (wmf_objective(matrix, *pair, alpha) for pair in tables)
    return {
        "Penchant": duration(ours.seconds),
        "irspack": duration(irspack.seconds),
        "implicit": duration(implicit.seconds),
        "Lead": ratio(ours.seconds, min(irspack.seconds, implicit.seconds)),
        "Objective against the lower of theirs": f"{our_objective / min(theirs) - 1:+.3%}",
    }


def mf(data: Datasets) -> Iterator[Row]:
    import cornac
    import surprise

    settings = {"k": 100, "max_iter": 20, "learning_rate": 0.005, "lambda_reg": 0.02, "num_threads": THREADS}
    for name in ("ML-1M", "Jester", "ML-100K"):
        train, test = data.ratings(name)
        model = pc.MF(factors=100, epochs=20, lr=0.005, reg=0.02, init_sd=0.01)
        ours, by_cornac, by_surprise = race({
            "ours": partial(model.fit, pc.read(train)),
            "cornac": peers.cornac_fit(partial(cornac.models.MF, **settings), train),
            "surprise": peers.surprise_fit(partial(surprise.SVD, random_state=0), train),
        }).values()  # fmt: skip
        like_surprise = pc.MF(**model.get_params() | {"init_sd": 0.1}).fit(train)
        for peer, timed, predict, equal in (
            ("Cornac", by_cornac, peers.cornac_predictions, model),
            ("Surprise", by_surprise, peers.surprise_predictions, like_surprise),
        ):
            yield {
                "Data": name,
                "Peer": peer,
                "Penchant": duration(ours.seconds),
                "Theirs": duration(timed.seconds),
                "Lead": ratio(ours.seconds, timed.seconds),
                "RMSE": f"{peers.rmse(equal.predict(test).score, test):.4f}",
                "Their RMSE": f"{peers.rmse(predict(timed.result, test), test):.4f}",
            }


def _top_n(name: str, indexed: peers.Indexed, model: pc.Model) -> Iterator[Row]:
    matrix = indexed.matrix
    peer = peers.implicit_als(matrix, factors=64, iterations=1)
    peer.user_factors, peer.item_factors = (model.embeddings(side).to_numpy().copy("C") for side in ("user", "item"))
    sample = np.random.default_rng(0).choice(matrix.shape[0], 1000, replace=False).tolist()
    names, histories = indexed.users[sample].tolist(), [matrix[user] for user in sample]
    with threadpool_limits(1, "blas"):  # Setting the limit takes a while, and so is not timed.
        users = np.arange(matrix.shape[0])
        everyone = race({"ours": model.recommend, "peer": lambda: peer.recommend(users, matrix)[0]})
        one = race({
            "ours": lambda: [model.recommend_one(user) for user in names],
            "peer": lambda: [peer.recommend(user, seen) for user, seen in zip(sample, histories, strict=True)],
        })  # fmt: skip
    same = everyone["ours"].result.item.to_numpy() == indexed.items[everyone["peer"].result.ravel()]
    same_alone = [
        [item for item, _ in ours] == indexed.items[theirs[0]]
        for ours, theirs in zip(one["ours"].result, one["peer"].result, strict=True)
    ]
    for work, timed, calls, agree in (
        ("All users", everyone, 1, same),
        ("One user", one, len(sample), same_alone),
    ):
        yield {
            "Data": name,
            "Work": work,
            "Penchant": duration(timed["ours"].seconds / calls),
            "implicit": duration(timed["peer"].seconds / calls),
            "Lead": ratio(timed["ours"].seconds, timed["peer"].seconds),
            "Same item at the same rank": f"{np.mean(agree):.3%}",
        }


def top_n(data: Datasets) -> Iterator[Row]:
    for name, alpha, sweeps in _WMF_WORK:
        model = pc.WMF(factors=64, reg=_WMF_REG, alpha=alpha, epochs=sweeps).fit(data.clicks(name).train)
        yield from _top_n(name, peers.Indexed(data.clicks(name)), model)


def _pandas_read(path: Path) -> Any:
    frame = pd.read_csv(path)
    return pd.factorize(frame.user), pd.factorize(frame.item)


def reading(data: Datasets) -> Iterator[Row]:
    films, wide = (
        pd.concat(data.ratings("ML-1M")).sort_index(),
        generate(10**6, 100_000, 27_000).sample(frac=1, random_state=0),
    )
    tables = {
        "ML-1M": films,
        "ML-1M with generated times": films.assign(timestamp=np.random.default_rng(0).integers(9e8, 1e9, len(films))),
        "Generated, shuffled, 100,000 users": wide,
        "The same with text ids": wide.assign(
            user="user_" + wide.user.astype(str), item="B00X" + wide.item.astype(str)
        ),
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "ratings.csv")
        for name, table in tables.items():
            table.to_csv(path, index=False)
            ours, peer = race({"ours": partial(pc.read, path), "peer": partial(_pandas_read, path)}, 7).values()
            yield {
                "A million rows of CSV": name,
                "Penchant": duration(ours.seconds),
                "pandas": duration(peer.seconds),
                "Lead": ratio(ours.seconds, peer.seconds),
            }


def command_line(data: Datasets) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        pd.concat(data.ratings("ML-1M")).to_csv(Path(folder, "ml-1m.csv"), index=False)
        generate(1000, 50, 100).to_csv(Path(folder, "tiny.csv"), index=False)
        for words in (
            "--help",
            "train tiny.csv -o tiny.penchant",
            "train ml-1m.csv -o m.penchant",
            "recommend m.penchant --user 1",
            "recommend m.penchant -o all.csv",
        ):
            call = command(words, folder, NUMBA_CACHE_DIR=str(Path(folder, "cache")))
            first, later = (race({"run": call}, rounds)["run"].seconds for rounds in (1, 3))
            yield {
                "Command": f"`penchant {words}`",
                "On a new install, in this order": duration(first),
                "After that": duration(later),
            }
