"""SLIM, EASE, BPR and item kNN beside their peers, and the published protocols."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import penchant as pc
from benchmarks import peers
from benchmarks.datasets import RANKING_SETS, Datasets
from benchmarks.harness import THREADS, Row, apart, duration, race, timed, versus

# Chosen on validation rows.
_BPR_TO_WARP = pc.BPR(factors=64, epochs=12, lr=0.15, lr_decay=0.85)
_GOWALLA = (
    (pc.ItemKNN(neighbors=200, shrink=12), 0.1570),
    (pc.BPR(epochs=25), 0.1627),
    (pc.SLIM(l1=0.1, l2=75), 0.1699),
    (pc.GraphFilter(), 0.1941),
    (pc.WMF(factors=384, alpha=60, reg=0.003, reg_exponent=1, epochs=8), None),
)
_CANDIDATES = (
    (pc.TruncatedSVD(factors=48), 0.6937),
    (pc.SLIM(l1=1, l2=400, max_weights=500), 0.7162),
    (pc.WMF(factors=128, alpha=5, reg=0.009, reg_exponent=1, epochs=10), 0.7109),
)


def _irspack_lists(model: Any, users: int) -> np.ndarray:
    """By irspack's own fastest way: scores in blocks, and its compiled selection."""
    from irspack.utils._util_cpp import retrieve_recommend_from_score_f32 as best_of

    blocks = (model.get_score_remove_seen_block(first, min(first + 1024, users)) for first in range(0, users, 1024))
    found = [best_of(scores.astype(np.float32, copy=False), [], 10, THREADS) for scores in blocks]
    return np.array([[item for item, _ in row] for block in found for row in block])


def ranking_peers(data: Datasets) -> Iterator[Row]:
    import cornac
    import irspack
    from lightfm import LightFM

    train, test = data.clicks("ML-1M")
    indexed, rows = peers.Indexed(data.clicks("ML-1M")), pc.read(train)
    matrix, users = indexed.matrix, len(indexed.users)

    def ndcg(lists: pd.DataFrame) -> float:
        return peers.list_quality(lists, test, "ndcg@10")

    slim = partial(irspack.SLIMRecommender, matrix, alpha=0.05, l1_ratio=0.01, n_threads=THREADS)
    for model, make_peer in (
        (pc.SLIM(l1=users * 0.05 * 0.01, l2=users * 0.05 * 0.99), slim),
        (pc.EASE(l2=500), partial(irspack.DenseSLIMRecommender, matrix, reg=500)),
    ):
        name = type(model).__name__
        fits = race({"ours": partial(model.fit, rows), "peer": lambda make=make_peer: make().learn()})
        lists = race({"ours": model.recommend, "peer": partial(_irspack_lists, fits["peer"].result, users)})
        scores = ndcg(lists["ours"].result), ndcg(indexed.frame(lists["peer"].result))
        yield versus(f"{name}, fit", "irspack", *fits.values(), *scores)
        yield versus(f"{name}, top 10 for all", "irspack", *lists.values(), *scores)

    settings = {"k": 64, "max_iter": 100, "learning_rate": 0.02, "lambda_reg": 0.01, "num_threads": THREADS}
    ours, peer = race({
        "ours": partial(pc.BPR(sampler="uniform", factors=64, epochs=100, lr=0.02, reg=0.01).fit, rows),
        "peer": peers.cornac_fit(partial(cornac.models.BPR, **settings), train),
    }).values()  # fmt: skip
    fitted = peer.result
    at_users, at_items = indexed.users.map(fitted.uid_map), indexed.items.map(fitted.iid_map)
    theirs = indexed.best_ten(fitted.u_factors[at_users] @ fitted.i_factors[at_items].T + fitted.i_biases[at_items])
    yield versus("BPR, uniform, equal settings", "Cornac", ours, peer, ndcg(ours.result.recommend()), ndcg(theirs))

    entries = matrix.tocoo()
    ours, peer = race({
        "ours": partial(_BPR_TO_WARP.fit, rows),
        "peer": lambda: LightFM(64, loss="warp", random_state=0).fit(entries, epochs=20, num_threads=THREADS),
    }).values()  # fmt: skip
    theirs = indexed.best_ten(peer.result.user_embeddings @ peer.result.item_embeddings.T + peer.result.item_biases)
    work = f"`{_BPR_TO_WARP!r}` against 20 epochs of WARP"
    yield versus(work, "LightFM", ours, peer, ndcg(ours.result.recommend()), ndcg(theirs))


def item_knn(data: Datasets) -> Iterator[Row]:
    """Both find each item's 100 nearest by the cosine, and a score is the sum of those to the user's likes."""
    import similaripy

    model = pc.ItemKNN(goal="ranking", similarity="cosine", neighbors=100, shrink=0)
    for name in ("ML-1M", "Gowalla"):
        (train, test), indexed, metric = data.clicks(name), peers.Indexed(data.clicks(name)), RANKING_SETS[name]
        options = {"verbose": False, "num_threads": THREADS, "format_output": "csr"}
        ours, peer = race({
            "ours": partial(model.fit, pc.read(train)),
            "peer": partial(similaripy.cosine, indexed.matrix.T.tocsr(), k=101, **options),  # with the item itself
        }).values()  # fmt: skip
        best = similaripy.dot_product(
            indexed.matrix, peer.result.T, k=20, filter_cols=indexed.matrix, **options
        ).tocoo()
        theirs = pd.DataFrame({"user": indexed.users[best.row], "item": indexed.items[best.col], "score": best.data})
        theirs["rank"] = theirs.groupby("user").score.rank(method="first", ascending=False)
        scores = (peers.list_quality(lists, test, metric) for lists in (model.recommend(n=20), theirs))
        yield versus(f"Cosine item kNN on {name}, fit; {metric}", "similaripy", ours, peer, *scores)


def fit_and_list(model: pc.Model, train: pd.DataFrame, asked: dict[str, Any]) -> tuple[float, pd.DataFrame]:
    return timed(partial(model.fit, train)).seconds, model.recommend(**asked)


def published(data: Datasets) -> Iterator[Row]:
    candidates, split = data.candidates()
    for protocol, (train, test), metric, asked, entrants in (
        ("Gowalla, Recall@20", data.clicks("Gowalla"), "recall@20", {"n": 20}, _GOWALLA),
        ("NCF candidates, HR@10", split, "recall@10", {"allow": candidates}, _CANDIDATES),
    ):
        for model, figure in entrants:
            (seconds, lists), peak = apart(fit_and_list, model, train, asked)
            yield {
                "Protocol": protocol,
                "Model": f"`{model!r}`",
                "Penchant": f"{peers.list_quality(lists, test, metric):.4f}",
                "Published": f"{figure:.4f}" if figure else "",
                "Time to fit": duration(seconds),
                "Peak memory": f"{peak / 1e9:.1f} GB",
            }
