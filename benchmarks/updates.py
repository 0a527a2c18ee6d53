"""Adding rows to a trained model."""

from collections.abc import Iterator
from copy import copy
from functools import partial

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import penchant as pc
from benchmarks import peers
from benchmarks.datasets import Datasets, Split
from benchmarks.harness import DOCS, Row, duration, race, ratio

_WMF = {"factors": 64, "reg": 30, "alpha": 1, "epochs": 15}
_KINDS = pc.MF, pc.SVDpp, pc.WMF, pc.BPR
_NIGHTS, _LATE_SHARE = 30, 0.15


def nightly(data: Datasets) -> Iterator[Row]:
    paths = {"Films": DOCS.parent / "examples/ratings.csv", "ML-100K": data.folder / "ml-100k/u.data"}
    for name, path in (paths | {"Toys": data.folder / "amazon-toys/ratings.parquet"}).items():
        rows = pc.read(path).to_frame().rename(columns={"value": "rating"})
        rows = rows.sort_values("time", kind="stable", ignore_index=True)
        test = rows.sample(frac=0.2, random_state=1)
        train = rows.drop(test.index)
        cut = round((1 - _LATE_SHARE) * len(train))
        nights = [train.iloc[night] for night in np.array_split(np.arange(cut, len(train)), _NIGHTS)]
        for kind in _KINDS:
            model, refit = kind().fit(train[:cut]), kind().fit(train)
            for night in nights:
                model.update(night)
            yield {
                "Data": name,
                "Model": f"`{kind.__name__}()`",
                "Gain kept": _kept(model, refit, train, test),
                "On the month's rows": _kept(model, refit, train, test[test.index > train.index[cut]]),
            }


def _kept(updated: pc.Model, refitted: pc.Model, train: pd.DataFrame, test: pd.DataFrame) -> str:
    """The share of the refit's gain over the baseline, and the two scores."""
    trivial, metric = (pc.Baseline, "rmse") if "rating" in updated.tags.goals else (pc.Popular, "ndcg@10")
    base, own, best = (pc.evaluate(model, test, metric)[metric] for model in (trivial().fit(train), updated, refitted))
    return f"**{(own - base) / (best - base):.0%}** ({own:.4f}, {best:.4f})"


def later_rows(train: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows before and in an update of 1%: half of it from new users, and half at random from the others."""
    sizes = train.groupby("user").size().sample(frac=1, random_state=0)
    is_late = train.user.isin(sizes.index[sizes.cumsum() <= len(train) // 200])
    is_late |= train.index.isin(train[~is_late].sample(len(train) // 100 - is_late.sum(), random_state=0).index)
    return train[~is_late], train[is_late]


def updating(data: Datasets) -> Iterator[Row]:
    for kind in _KINDS:
        train, test = data.ratings("ML-1M") if "rating" in kind.tags.goals else data.clicks("ML-1M")
        early, late = later_rows(train)
        test, everything, before = test[test.user.isin(late.user)], pc.read(train), kind().fit(early)
        update = race({"": lambda model=before, rows=late: copy(model).update(rows)})[""]
        refit, known = race(
            {"": partial(kind().fit, everything), "known": partial(kind(**before.resolved_params).fit, everything)}, 1
        ).values()
        yield {
            "Model": f"`{kind.__name__}()`",
            "Update": duration(update.seconds),
            "Against a refit": ratio(update.seconds, refit.seconds),
            "Against one with `resolved_params`": ratio(update.seconds, known.seconds),
            "Gain kept": _kept(update.result, refit.result, train, test),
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
