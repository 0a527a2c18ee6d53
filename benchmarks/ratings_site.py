"""What a ratings site needs of one model, and whether the manual's translations give the peers' figures."""

from collections.abc import Callable, Iterator
from copy import copy, deepcopy
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import penchant as pc
from benchmarks import peers
from benchmarks.datasets import Datasets
from benchmarks.harness import Row, duration, race, ratio, timed

_NEW_MEMBERS, _THEIR_RATINGS = 600, 20
_SVD = {"factors": 100, "epochs": 20, "lr": 0.005, "reg": 0.02, "init_sd": 0.1}


def stars_and_lists(data: Datasets) -> Iterator[Row]:
    train, test = data.ratings("ML-1M")
    rows = pc.read(train)
    for model in (pc.MF(), pc.WMF(), pc.Hybrid(rater=False), pc.Hybrid()):
        seconds = timed(partial(model.fit, rows)).seconds
        scores = pc.evaluate(model, test, ["ndcg@10", "rmse"] if model.snapshot.rater else ["ndcg@10"])
        rmse = f"{scores['rmse']:.4f}" if "rmse" in scores else ""
        yield {"Model": f"`{model!r}`", "nDCG@10": f"{scores['ndcg@10']:.4f}", "RMSE": rmse, "Fit": duration(seconds)}


def new_members(data: Datasets) -> Iterator[Row]:
    rows = pd.concat(data.ratings("ML-1M"))
    sizes = rows.groupby("user").size()
    is_new = rows.user.isin(sizes[sizes > _THEIR_RATINGS].sample(_NEW_MEMBERS, random_state=0).index)
    given = rows[is_new].groupby("user").sample(_THEIR_RATINGS, random_state=0)
    others, test = rows[~is_new], rows[is_new].drop(given.index)
    for kind in (pc.MF, pc.SVDpp, pc.BayesianMF):
        without, having = kind().fit(others), kind().fit(pd.concat([others, given]))
        stars = pd.concat(
            without.predict(own.item, history=dict(zip(known.item, known.rating, strict=True))).score.set_axis(
                own.index
            )
            for (_, own), (_, known) in zip(test.groupby("user"), given.groupby("user"), strict=True)
        )
        found, best = peers.rmse(stars[test.index], test), peers.rmse(having.predict(test).score, test)
        yield {
            "Model": f"`{kind.__name__}()`",
            "From `history`": f"{found:.4f}",
            "From a fit that had them": f"{best:.4f}",
            "Difference": f"**{found - best:+.4f}**",
            "As a stranger": f"{peers.rmse(without.predict(test).score, test):.4f}",
        }


def removals(data: Datasets) -> Iterator[Row]:
    """Each removal is timed against the update that brings the same rows back."""
    train = data.ratings("ML-1M").train
    audiences = train.item.value_counts()
    item = audiences.index[len(audiences) // 10]
    pair, pairs, of_item = (
        train.sample(1, random_state=0),
        train.sample(1000, random_state=0),
        train[train.item == item],
    )
    works: dict[str, tuple[pd.DataFrame, Callable[[pc.Model], pc.Model]]] = {
        "One pair": (pair, lambda model: model.remove(pair)),
        "1,000 pairs": (pairs, lambda model: model.remove(pairs)),
        f"An item with {len(of_item)} ratings": (of_item, lambda model: model.remove_items([item])),
    }
    for model in (pc.MF(), pc.SVDpp(), pc.WMF(), pc.BPR(epochs=10), pc.Hybrid()):
        model.fit(train)
        row = {"Model": f"`{type(model).__name__}`"}
        for work, (rows, remove) in works.items():
            less = remove(copy(model))
            removal, update = race({
                "removal": lambda model=model, remove=remove: remove(copy(model)),
                "update": lambda less=less, rows=rows: copy(less).update(rows),
            }, 12).values()  # fmt: skip
            assert update.result.last_update["rows"] == len(rows) == len(train) - less.info()["rows"]
            row[work] = f"{duration(removal.seconds)}, {ratio(removal.seconds, update.seconds)}"
        yield row


def metric_peers(data: Datasets) -> Iterator[Row]:
    import ranx
    from implicit.evaluation import ranking_metrics_at_k
    from scipy import sparse

    split = data.clicks("ML-1M")
    indexed = peers.Indexed(split)
    test = split.test[split.test.user.isin(indexed.users) & split.test.item.isin(indexed.items)]
    als = peers.implicit_als(indexed.matrix, factors=64, regularization=30, alpha=2, iterations=10)
    cells = indexed.users.get_indexer(test.user), indexed.items.get_indexer(test.item)
    with threadpool_limits(1, "blas"):
        lists = indexed.frame(peers.implicit_lists(als, indexed.matrix, 10))
        held_out = sparse.csr_matrix((np.ones(len(test), np.float32), cells), indexed.matrix.shape)
        by_implicit = ranking_metrics_at_k(als, indexed.matrix, held_out, 10, show_progress=False)

    def nested(rows: pd.DataFrame) -> dict[str, dict[str, Any]]:
        return {str(user): dict(zip(map(str, own.item), own.score, strict=True)) for user, own in rows.groupby("user")}

    names = [f"{name}@10" for name in ("ndcg", "precision", "recall", "mrr", "hit_rate")]
    ours = pc.evaluate(lists, test, [*names, "map@10", "capped_recall@10"])
    relevant = ranx.Qrels(nested(test.assign(score=1)))
    run = ranx.Run(nested(lists[lists.user.isin(test.user)].eval("score = 1 / rank")))
    figures = [(f"`{name}`", "ranx", ours[name], ranx.evaluate(relevant, run, name)) for name in names]
    figures += [(f"`{name}@10`", "implicit", ours[f"{name}@10"], by_implicit[name]) for name in ("ndcg", "map")]
    weighted = np.average(ours.per_user["capped_recall@10"], weights=test.groupby("user").size().clip(upper=10))
    figures.append(("Weighted `capped_recall@10`", "implicit's precision", weighted, by_implicit["precision"]))
    for name, peer, own, theirs in figures:
        assert abs(own - theirs) < 1e-9, name
        yield {"Metric": name, "Peer": peer, "Penchant": f"{own:.6f}", "Difference": f"{abs(own - theirs):.0e}"}


def _translation(theirs: str, ours: str, their_figure: float, our_figure: float) -> Row:
    return {
        "Theirs": f"`{theirs}`",
        "Ours": f"`{ours}`",
        "Their figure": f"{their_figure:.4f}",
        "Our figure": f"{our_figure:.4f}",
    }


def from_surprise(data: Datasets) -> Iterator[Row]:
    import surprise
    from surprise import model_selection

    train, test = data.ratings("ML-100K")
    by_items = {"sim_options": {"name": "pearson_baseline", "user_based": False}}
    knn = pc.ItemKNN(neighbors=40, similarity="baseline", shrink=100)
    translations = [
        ("SVD", {}, pc.MF(**_SVD)),
        ("SVDpp", {}, pc.SVDpp(factors=20, epochs=20, lr=0.007, reg=0.02, init_sd=0.1)),
        ("BaselineOnly", {}, pc.Baseline(item_shrink=10, user_shrink=15)),
        ("BaselineOnly", {"bsl_options": {"n_epochs": 1}}, pc.Baseline(item_shrink=10, user_shrink=15)),
        ("KNNBaseline", by_items, knn),
        ("KNNBaseline", by_items | {"bsl_options": {"n_epochs": 1, "reg_i": 25, "reg_u": 10}}, knn),
        (
            "KNNWithMeans", {"sim_options": {"name": "pearson"}},
            pc.UserKNN(neighbors=40, similarity="pearson", shrink=0, centre="mean"),
        ),
    ]  # fmt: skip
    for name, options, model in translations:
        seeded = {"random_state": 0} if name.startswith("SVD") else {}
        fitted = peers.surprise_fit(partial(getattr(surprise, name), **deepcopy(options), **seeded), train)()
        theirs = peers.rmse(peers.surprise_predictions(fitted, test), test)
        yield _translation(_call(name, options), repr(model), theirs, pc.evaluate(model.fit(train), test)["rmse"])

    timed_rows = pc.read(data.folder / "ml-100k/u.data")
    loaded = surprise.Dataset.load_from_df(pd.concat([train, test]), surprise.Reader())
    folds, options = model_selection.KFold(5, random_state=0), {"folds": 5, "by": "random", "metrics": ["rmse"]}
    theirs = model_selection.cross_validate(surprise.SVD(random_state=0), loaded, ["rmse"], folds)["test_rmse"].mean()
    ours = pc.compare([pc.MF(**_SVD)], timed_rows, **options).to_frame().rmse.min()
    yield _translation("cross_validate(SVD(), cv=5)", 'compare([mf], data, folds=5, by="random")', theirs, ours)
    search = model_selection.GridSearchCV(surprise.SVD, {"reg_all": [0.02, 0.05, 0.2], "random_state": [0]}, cv=folds)
    search.fit(loaded)
    ours = pc.compare([pc.MF(**_SVD)], timed_rows, grid={"reg": [0.02, 0.05, 0.2]}, **options).to_frame().rmse.min()
    yield _translation(
        'GridSearchCV(SVD, {"reg_all": [0.02, 0.05, 0.2]})', 'the same, with grid={"reg": [0.02, 0.05, 0.2]}',
        search.best_score["rmse"], ours,
    )  # fmt: skip


def from_implicit(data: Datasets) -> Iterator[Row]:
    from implicit import als, bpr, nearest_neighbours

    split = data.clicks("ML-1M")
    indexed, rows = peers.Indexed(split), pc.read(split.train)
    translations = [
        (
            als.AlternatingLeastSquares, {"factors": 64, "regularization": 30, "alpha": 2, "iterations": 15},
            pc.WMF(factors=64, reg=30, alpha=1, epochs=15),
        ),
        (
            bpr.BayesianPersonalizedRanking, {"factors": 64, "iterations": 100},
            pc.BPR(factors=64, epochs=30),
        ),
        (nearest_neighbours.CosineRecommender, {"K": 20}, pc.ItemKNN(neighbors=19, similarity="cosine", shrink=0)),
        (nearest_neighbours.BM25Recommender, {"K": 20}, pc.ItemKNN(neighbors=19)),
    ]  # fmt: skip
    for kind, options, model in translations:
        with threadpool_limits(1, "blas"):
            peer = kind(**options, **({"random_state": 0} if "factors" in options else {}))
            peer.fit(indexed.matrix.astype(np.float32 if "factors" in options else np.float64), show_progress=False)
            found = [peer.recommend(at, indexed.matrix[at].astype(np.float64))[0] for at in range(len(indexed.users))]
        lists = indexed.frame(np.array([np.resize(one, 10) for one in found])).drop_duplicates(["user", "item"])
        figures = (pc.evaluate(one, split.test, ["ndcg@10"])["ndcg@10"] for one in (lists, model.fit(rows)))
        yield _translation(_call(kind.__name__, options), repr(model), *figures)


def _call(name: str, options: dict[str, Any]) -> str:
    return f"{name}({', '.join(f'{key}={value!r}' for key, value in options.items())})"
