"""The peers' calls, and scoring their results without Penchant's help."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from threadpoolctl import threadpool_limits

from benchmarks.datasets import Split
from benchmarks.harness import THREADS


class Indexed:
    """A split as the matrices that peers start from, in the order of the sorted training ids."""

    def __init__(self, split: Split) -> None:
        self.users, self.items = (pd.Index(np.unique(split.train[side])) for side in ("user", "item"))
        self.split = split
        values = split.train.iloc[:, 2] if split.train.shape[1] > 2 else np.ones(len(split.train))
        at = self.users.get_indexer(split.train.user), self.items.get_indexer(split.train.item)
        self.matrix = sparse.csr_matrix((np.asarray(values, np.float32), at))

    def best_ten(self, scores: np.ndarray) -> pd.DataFrame:
        scores[self.matrix.nonzero()] = -np.inf
        return self.frame(np.argsort(-scores, axis=1)[:, :10])

    def frame(self, lists: np.ndarray) -> pd.DataFrame:
        """Each user's list of item indices, as `recommend` would give it."""
        users, n = lists.shape
        ranks = np.tile(np.arange(1, n + 1), users)
        return pd.DataFrame({"user": self.users.repeat(n), "rank": ranks, "item": self.items[lists.ravel()]})


def list_quality(lists: pd.DataFrame, test: pd.DataFrame, metric: str) -> float:
    """ndcg@n or recall@n over all test users, of whom those without a list score zero."""
    name, n = metric.split("@")
    relevant = test.groupby("user").size()
    hits = lists[lists["rank"] <= int(n)].merge(test[["user", "item"]])
    if name == "recall":
        return float((hits.groupby("user").size() / relevant).sum() / len(relevant))
    ideal = np.cumsum(1 / np.log2(np.arange(int(n)) + 2))[np.minimum(relevant, int(n)) - 1]
    gains = (1 / np.log2(hits["rank"] + 1)).groupby(hits.user).sum().reindex(relevant.index, fill_value=0)
    return float((gains / ideal).mean())


def rmse(predicted: Any, test: pd.DataFrame) -> float:
    return float(np.sqrt(np.mean((np.asarray(predicted, np.float64) - test.rating.to_numpy()) ** 2)))


def implicit_als(matrix: Any, **settings: Any) -> Any:
    from implicit.als import AlternatingLeastSquares

    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(num_threads=THREADS, random_state=0, **settings)
        model.fit(matrix, show_progress=False)
    return model


def implicit_lists(model: Any, matrix: Any, n: int) -> np.ndarray:
    with threadpool_limits(1, "blas"):  # As its docs ask: it has threads of its own.
        return model.recommend(np.arange(matrix.shape[0]), matrix, N=n)[0]


def implicit_bpr(matrix: Any) -> Any:
    from implicit.bpr import BayesianPersonalizedRanking

    with threadpool_limits(1, "blas"):
        model = BayesianPersonalizedRanking(num_threads=THREADS, random_state=0)
        model.fit(matrix, show_progress=False)
    return model


def surprise_fit(algorithm: Callable[[], Any], train: pd.DataFrame) -> Callable[[], Any]:
    """The fit alone, with the data loaded beforehand."""
    import surprise

    reader = surprise.Reader(rating_scale=(train.rating.min(), train.rating.max()))
    loaded = surprise.Dataset.load_from_df(train, reader).build_full_trainset()
    return lambda: algorithm().fit(loaded)


def surprise_predictions(fitted: Any, test: pd.DataFrame) -> list[float]:
    return [fitted.predict(user, item).est for user, item in zip(test.user, test.item, strict=True)]


def cornac_fit(model: Callable[[], Any], train: pd.DataFrame) -> Callable[[], Any]:
    from cornac.data import Dataset

    values = train.rating if "rating" in train else np.ones(len(train))
    loaded = Dataset.from_uir(list(zip(train.user, train.item, values, strict=True)), seed=0)
    return lambda: model().fit(loaded)


def cornac_predictions(fitted: Any, test: pd.DataFrame) -> list[float]:
    """A pair that the model does not know gets the mean."""
    known = zip(test.user.map(fitted.uid_map), test.item.map(fitted.iid_map), strict=True)
    return [fitted.global_mean if np.isnan(u + i) else fitted.rate(int(u), int(i)) for u, i in known]


def implicit_with(model: Any) -> Any:
    """implicit's ALS, holding the factors of a fitted WMF."""
    from implicit.cpu.als import AlternatingLeastSquares

    settings = model.resolved_params
    with threadpool_limits(1, "blas"):
        peer = AlternatingLeastSquares(settings["factors"], settings["reg"], 1 + settings["alpha"], num_threads=1)
    peer.user_factors, peer.item_factors = (model.embeddings(side).to_numpy().copy("C") for side in ("user", "item"))
    return peer


def narrow(matrix: Any) -> Any:
    """With the 32-bit offsets that peers need."""
    return sparse.csr_matrix(
        (matrix.data.copy(), matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)), matrix.shape
    )
