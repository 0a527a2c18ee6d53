"""Adding rows to a trained model."""

from collections.abc import Iterator
from copy import copy
from functools import partial

import pandas as pd
from threadpoolctl import threadpool_limits

import penchant as pc
from benchmarks import peers
from benchmarks.datasets import Datasets, Split
from benchmarks.harness import Row, duration, race, ratio

_WMF = {"factors": 64, "reg": 30, "alpha": 1, "epochs": 15}


def later_rows(train: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows before and in an update of 1%: half of it from new users, and half at random from the others."""
    sizes = train.groupby("user").size().sample(frac=1, random_state=0)
    is_late = train.user.isin(sizes.index[sizes.cumsum() <= len(train) // 200])
    is_late |= train.index.isin(train[~is_late].sample(len(train) // 100 - is_late.sum(), random_state=0).index)
    return train[~is_late], train[is_late]


def updating(data: Datasets) -> Iterator[Row]:
    for kind in (pc.MF, pc.SVDpp, pc.WMF, pc.BPR):
        rates = "rating" in kind.tags.goals
        (train, test), metric = (data.ratings("ML-1M"), "rmse") if rates else (data.clicks("ML-1M"), "ndcg@10")
        early, late = later_rows(train)
        test, everything, before = test[test.user.isin(late.user)], pc.read(train), kind().fit(early)
        update = race({"": lambda model=before, rows=late: copy(model).update(rows)})[""]
        refit, known = race(
            {"": partial(kind().fit, everything), "known": partial(kind(**before.resolved_params).fit, everything)}, 1
        ).values()
        trivial = (pc.Baseline if rates else pc.Popular)().fit(everything)
        base, updated, refitted = (
            pc.evaluate(model, test, metric)[metric] for model in (trivial, update.result, refit.result)
        )
        yield {
            "Model": f"`{kind.__name__}()`",
            "Update": duration(update.seconds),
            "Against a refit": ratio(update.seconds, refit.seconds),
            "Against one with `resolved_params`": ratio(update.seconds, known.seconds),
            "Score, updated and refitted": f"{metric} {updated:.4f}, {refitted:.4f}",
            "Share of the gain": f"{(updated - base) / (refitted - base):.1%}",
        }


def folding_in(data: Datasets) -> Iterator[Row]:
    train, test = data.clicks("ML-1M")
    early, late = later_rows(train)
    whole, model = peers.Indexed(Split(train, test)), pc.WMF(**_WMF).fit(early)
    touched, partial_matrix = whole.users.get_indexer(late.user.unique()), whole.matrix.tolil()
    partial_matrix[whole.users.get_indexer(late.user), whole.items.get_indexer(late.item)] = 0
    peer = peers.implicit_als(partial_matrix.tocsr(), factors=64, regularization=30, alpha=2, iterations=15)
    with threadpool_limits(1, "blas"):
        ours, theirs = race({
            "ours": lambda: copy(model).update(late),
            "peer": partial(peer.partial_fit_users, touched, whole.matrix[touched]),
        }).values()  # fmt: skip
    yield {
        "Work": "`update` of WMF with 64 factors",
        "Penchant": duration(ours.seconds),
        "implicit's `partial_fit_users`": duration(theirs.seconds),
        "Lead": ratio(ours.seconds, theirs.seconds),
    }
