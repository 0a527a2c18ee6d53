"""Bayesian factorization and factorization machines, beside myFM and LightFM."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

import penchant as pc
from benchmarks import peers
from benchmarks.datasets import RATING_SETS, Datasets, Split
from benchmarks.harness import THREADS, Row, Timed, race, versus
from penchant.data.dataset import Dataset
from penchant.data.ids import SIDES, Side
from penchant.models.factors.pooled import pool_weights
from penchant.models.fm.encoding import Encoder
from penchant.models.fm.problem import Encoded, audience_weights

_IDS_ALONE = pc.BayesianMF(factors=32, epochs=50, history=False)
# Chosen on validation rows.
_TO_MYFM = pc.BayesianMF(factors=30, epochs=100)
_WITH_ATTRIBUTES = pc.FM(factors=10, epochs=500, init_sd=0.1, other_items=True, other_users=True)
_TO_LIGHTFM = pc.FM(factors=64, epochs=8)


def _attributes(data: Datasets, name: str) -> dict[str, Any]:
    if name == "ML-100K":
        items = pd.read_csv(data.folder / "ml-100k/u.item", sep="|", header=None, encoding="latin-1")
        year = items[2].str[-4:].astype(float)
        items = pd.concat(
            [items[0].rename("item"), year.rename("year"), items.iloc[:, 5:].add_prefix("genre ")], axis=1
        )
        return {"user_features": data.folder / "ml-100k/u.user", "item_features": items}
    read = partial(pd.read_csv, sep="::", engine="python", encoding="latin-1")
    users = read(data.folder / "ml-1m/users.dat", names=["user", "gender", "age", "occupation", "zip"])
    items = read(data.folder / "ml-1m/movies.dat", names=["item", "title", "genres"])
    items = items.assign(year=items.title.str[-5:-1].astype(int)).drop(columns="title")
    return {"user_features": users.drop(columns="zip"), "item_features": items}


def _described(data: Dataset, side: Side) -> Encoded:
    return Encoded.of(data.attributes[side], len(data.ids(side)))


def _myfm(
    model: pc.Model, train: pc.Interactions, test: pc.Interactions, history: bool, sweeps: int
) -> tuple[Timed, float]:
    """myFM on the very features that `model` was fitted with, in relation blocks. It has one thread only."""
    import myfm

    data, is_fm = model.snapshot.dataset, isinstance(model, pc.FM)
    rank, by_item = model.factors if is_fm else 32, data.histories.transposed()
    pools = {"user": pool_weights(data.histories), "item": (audience_weights if is_fm else pool_weights)(by_item)}
    blocks, groups = {}, []
    for side, pool in pools.items():
        described = _described(data, side)
        parts = [sparse.identity(len(pool)), described.rows.to_scipy()]
        groups += [len(pool), *(count for count in np.bincount(described.encoder.groups()) if count)]
        if history:
            parts.append(pool.to_scipy())
            groups.append(pool.width)
        block = sparse.hstack(parts)
        blocks[side] = sparse.vstack([block, sparse.csr_matrix((1, block.shape[1]))], "csr", float)  # for unknown ids
    encoder = Encoder.learned(data.events.context, calendar=True)

    def design(rows: pc.Interactions) -> tuple[Any, list[Any]]:
        indices = data.users.find_all(rows.users)[rows.user_index], data.items.find_all(rows.items)[rows.item_index]
        related = [
            myfm.RelationBlock(at % block.shape[0], block) for at, block in zip(indices, blocks.values(), strict=True)
        ]
        context = encoder.known(encoder.encode(rows.context, len(rows))).to_scipy()
        return sparse.csr_matrix(context, dtype=float) if encoder.width else None, related

    context, related = design(train)
    shapes = [*np.diff(encoder.edges), *groups]
    fit = partial(myfm.MyFMRegressor(rank).fit, context, train.values, related, n_iter=sweeps, group_shapes=shapes)
    timed = race({"peer": partial(fit, n_kept_samples=sweeps - 5)}, 1)["peer"]
    predicted = timed.result.predict(*design(test), n_workers=THREADS).clip(1, 5)
    return timed, float(np.sqrt(np.mean((predicted - test.values) ** 2)))


def gibbs(data: Datasets) -> Iterator[Row]:
    ml_1m = tuple(map(pc.read, data.ratings("ML-1M")))
    ml_100k = tuple(pc.read(data.folder / f"ml-100k/u1.{part}", context="time") for part in ("base", "test"))
    tables = _attributes(data, "ML-100K")
    for work, model, (train, test), options, history, sweeps in (
        ("ML-1M, ids alone, rank 32, 50 sweeps", _IDS_ALONE, ml_1m, {}, False, 50),
        ("ML-1M, who rated what; 100 sweeps against 200", _TO_MYFM, ml_1m, {}, True, 200),
        ("ML-100K, those, attributes and time; rank 10, 500 sweeps", _WITH_ATTRIBUTES, ml_100k, tables, True, 500),
    ):  # fmt: skip
        ours = race({"ours": partial(model.fit, train, **options)}, 2)["ours"]
        peer, theirs = _myfm(model, train, test, history, sweeps)
        yield versus(f"`{type(model).__name__}`: {work}", "myFM", ours, peer, pc.evaluate(model, test)["rmse"], theirs)


def intervals(data: Datasets) -> Iterator[Row]:
    for model in (pc.BayesianMF(epochs=50), pc.FM(epochs=50)):
        row = {"Share of test ratings in the 90% interval": f"`{model!r}`"}
        for name in RATING_SETS:
            train, test = data.ratings(name)
            found, ratings = model.fit(train).predict(test, interval=0.9), test.rating.to_numpy(np.float32)
            row[name] = f"{((found.low <= ratings) & (ratings <= found.high)).mean():.1%}"
        yield row


class _LightFM:
    """LightFM's WARP on ids and on the attributes as `model` has encoded them."""

    def __init__(self, model: pc.Model) -> None:
        self._data = data = model.snapshot.dataset
        self._matrix = peers.narrow(data.histories.to_scipy()).tocoo()
        self._features = {}
        for side, counts in zip(SIDES, (data.user_counts, data.item_counts), strict=True):
            ids = sparse.diags((counts > 0).astype(np.float32))
            features = sparse.hstack([ids, _described(data, side).rows.to_scipy()], "csr")
            self._features[f"{side}_features"] = peers.narrow(features)

    def fit(self) -> _LightFM:
        from lightfm import LightFM

        peer = LightFM(no_components=64, loss="warp", random_state=0)
        self._peer = peer.fit(self._matrix, **self._features, epochs=20, num_threads=THREADS)
        return self

    def lists(self, allow: Any = None) -> pd.DataFrame:
        users, items = self._data.users.values, self._data.items.values
        vectors = self._peer.get_user_representations(self._features["user_features"])[1]
        biases, members = self._peer.get_item_representations(self._features["item_features"])
        scores = vectors @ members.T + biases - (0 if allow is None else 1e9 * ~np.isin(items, allow))
        scores[self._matrix.nonzero()] = -np.inf
        best = items[np.argsort(-scores, axis=1)[:, :10]]
        return pd.DataFrame(
            {"user": users.repeat(10), "rank": np.tile(np.arange(1, 11), len(users)), "item": best.ravel()}
        )


def ranking_machine(data: Datasets) -> Iterator[Row]:
    (train, test), attributes = data.clicks("ML-1M"), _attributes(data, "ML-1M")
    fit = partial(_TO_LIGHTFM.fit, pc.read(train), **attributes)
    ours, peer = race({"ours": fit, "peer": _LightFM(fit()).fit}, 2).values()
    scores = (peers.list_quality(lists, test, "ndcg@10") for lists in (ours.result.recommend(), peer.result.lists()))
    yield versus("`FM`, ML-1M with attributes; nDCG@10", "LightFM WARP", ours, peer, *scores)


def cold_start(data: Datasets) -> Iterator[Row]:
    rows, attributes = pd.concat(data.clicks("ML-1M")), _attributes(data, "ML-1M")
    for side in ("user", "item"):
        cold = rows[side].drop_duplicates().sort_values().sample(frac=0.1, random_state=0)
        train, test = Split(*(rows[rows[side].isin(cold) == held] for held in (False, True)))
        allow, model = cold.tolist() if side == "item" else None, pc.FM().fit(train, **attributes)
        everyone = rows.user.unique()
        # No held-out item has an audience, so popularity can only list them in some fixed order.
        trivial = pd.DataFrame({"user": everyone}).merge(
            pd.DataFrame({"rank": range(1, 11), "item": cold[:10].to_numpy()}), "cross"
        )
        lists = {
            "`FM()`": model.recommend(allow=allow),
            "LightFM": _LightFM(model).fit().lists(allow),
            "Popularity": trivial if allow else pc.Popular().fit(train).recommend(everyone),
        }
        scores = {name: f"{peers.list_quality(found, test, 'ndcg@10'):.4f}" for name, found in lists.items()}
        yield {"nDCG@10 on ML-1M": f"A tenth of the {side}s held out"} | scores
