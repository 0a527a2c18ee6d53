"""The SVD++ and PMF families, neighbours and truncated SVD."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import penchant as pc
from benchmarks import peers
from benchmarks.datasets import Datasets
from benchmarks.harness import Row, duration, race, ratio, versus


def _fit_and_predict(model: pc.Model, rows: pc.Interactions, test: Any) -> Any:
    return model.fit(rows).predict(test).score


def rating_peers(data: Datasets) -> Iterator[Row]:
    import cornac
    import surprise

    train, test = data.ratings("ML-1M")
    rows = pc.read(train)

    def rmse(model: pc.Model) -> float:
        return peers.rmse(model.predict(test).score, test)

    model = pc.SVDpp(factors=20, epochs=20, lr=0.007, reg=0.02, init_sd=0.1)
    ours = race({"ours": partial(model.fit, rows)})["ours"]
    peer = race({"peer": peers.surprise_fit(partial(surprise.SVDpp, cache_ratings=True, random_state=0), train)}, 1)[
        "peer"
    ]
    theirs = peers.rmse(peers.surprise_predictions(peer.result, test), test)
    yield versus("SVD++ at Surprise's settings; RMSE", "Surprise", ours, peer, rmse(model), theirs)

    options = {"name": "pearson_baseline", "user_based": False}
    fit = peers.surprise_fit(partial(surprise.KNNBaseline, sim_options=options, verbose=False), train)
    ours, peer = race({
        "ours": partial(_fit_and_predict, pc.ItemKNN(neighbors=20, damping=0.1), rows, test),
        "peer": lambda: peers.surprise_predictions(fit(), test),
    }).values()  # fmt: skip
    scores = (peers.rmse(timed.result, test) for timed in (ours, peer))
    yield versus("Item kNN, fit and predict; RMSE", "Surprise", ours, peer, *scores)

    ours, peer = race({
        "ours": partial(pc.PMF(factors=30, epochs=20).fit, rows),
        "peer": peers.cornac_fit(partial(cornac.models.PMF, k=30, max_iter=20), train),
    }).values()  # fmt: skip
    theirs = peers.rmse(peers.cornac_predictions(peer.result, test), test)
    yield versus("PMF, 30 factors, 20 epochs; RMSE", "Cornac", ours, peer, rmse(ours.result), theirs)
    yield from _truncated_svd(data)


def _truncated_svd(data: Datasets) -> Iterator[Row]:
    from sklearn.decomposition import TruncatedSVD

    for name in ("ML-1M", "Gowalla"):
        matrix, rows = peers.Indexed(data.clicks(name)).matrix, pc.read(data.clicks(name).train)
        ours, peer = race({
            "ours": partial(pc.TruncatedSVD(factors=64).fit, rows),
            "peer": partial(TruncatedSVD(64, random_state=0).fit, matrix),
        }).values()  # fmt: skip
        bases = ours.result.embeddings("item").to_numpy(np.float64), peer.result.components_.T.astype(np.float64)
        errors = (np.sqrt(1 - np.square(matrix @ basis).sum() / matrix.nnz) for basis in bases)
        yield versus(f"Truncated SVD of {name}, 64 factors; relative error", "scikit-learn", ours, peer, *errors)


def epochs(data: Datasets) -> Iterator[Row]:
    rows = pc.read(data.ratings("ML-1M").train)
    kinds = (pc.MF, pc.SVDpp, pc.AsymmetricSVD, pc.Integrated, pc.PMF, pc.ConstrainedPMF)
    models = {(kind, threads): kind(factors=64, epochs=10, threads=threads) for kind in kinds for threads in (1, 2)}
    seconds = dict.fromkeys(models, np.inf)
    for _ in range(3):
        for key, model in models.items():
            seconds[key] = min(seconds[key], model.fit(rows).learning_curve.seconds.iloc[-1] / 10)
    for kind in kinds:
        one, two = (models[kind, threads].predict(rows).score for threads in (1, 2))
        yield {
            "Model": f"`{kind.__name__}`",
            "An epoch on two threads": duration(seconds[kind, 2]),
            "In epochs of MF": f"{seconds[kind, 2] / seconds[pc.MF, 2]:.1f}",
            "Two threads against one": ratio(seconds[kind, 2], seconds[kind, 1]),
            "Same bits": "yes" if one.equals(two) else "no",
        }
