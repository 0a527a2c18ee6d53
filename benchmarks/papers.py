"""The experiments of Koren 2008 and of Salakhutdinov and Mnih 2007, on any file of ratings.

python -m benchmarks.papers ratings.csv -o folder
"""

import argparse
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import penchant as pc
from benchmarks.datasets import Datasets, Split
from benchmarks.harness import DOCS, Row, duration, markdown
from penchant.selection.plots import new_plot

_FACTORS = (50, 100, 200)
_CURVE_EPOCHS = 60
_GROUPS = (0, 5, 10, 20, 40, 80, 160, 320, 640, np.inf)
_THINNED_SHARE, _MOST_KEPT = 0.25, 20


def _koren(split: Split, folder: Path) -> list[Row]:
    rows, (figure, axes), train = [], new_plot(), pc.read(split.train)
    for kind in (pc.MF, pc.AsymmetricSVD, pc.SVDpp, pc.Integrated):
        row, scores = {"RMSE (an epoch)": f"`{kind.__name__}`"}, []
        for factors in _FACTORS:
            model = kind(factors=factors).fit(train)
            scores.append(pc.evaluate(model, split.test)["rmse"])
            epoch = np.median(np.diff(model.learning_curve.query("stage == 'fit'").seconds, prepend=0))
            row[f"{factors} factors"] = f"{scores[-1]:.4f} ({duration(epoch)})"
        axes.plot(_FACTORS, scores, "o-", label=kind.__name__)
        rows.append(row)
    _save(figure, axes, "factors", folder / "koren.png")
    return rows


def _curves(split: Split, folder: Path) -> list[Row]:
    rows, (figure, axes), settings = [], new_plot(), {"factors": 30, "epochs": _CURVE_EPOCHS}
    for label, model in {
        "Unregularised MF": pc.PMF(reg=0, **settings),
        "PMF": pc.PMF(**settings),
        "Adaptive PMF": pc.PMF(prior="adaptive", **settings),
        "Constrained PMF": pc.ConstrainedPMF(**settings),
    }.items():
        curve = model.fit(split.train, validation=split.test).learning_curve.set_index("epoch").validation
        axes.plot(curve, label=label)
        rows.append(
            {
                "RMSE": label,
                "Lowest": f"{curve.min():.4f}",
                "In epoch": str(curve.idxmin()),
                "Last": f"{curve.iloc[-1]:.4f}",
            }
        )
    lowest = min(float(row["Lowest"]) for row in rows)
    axes.set_ylim(0.99 * lowest, 1.15 * lowest)
    _save(figure, axes, "epoch", folder / "pmf-curves.png")
    return rows


def _by_activity(split: Split, folder: Path) -> list[Row]:
    """A quarter of the users keep only 1 to 20 of their training ratings."""
    generator, users = np.random.default_rng(0), split.train.user.unique()
    limits = np.where(
        generator.random(len(users)) < _THINNED_SHARE, generator.integers(_MOST_KEPT, size=len(users)) + 1, np.inf
    )
    train = split.train.sample(frac=1, random_state=0)
    train = train[train.groupby("user").cumcount() < train.user.map(pd.Series(limits, users))]
    test = split.test[split.test.user.isin(users)].reset_index(drop=True)
    labels = [f"{low + 1}–{high}" if high < np.inf else f"over {low}" for low, high in pairwise(_GROUPS)]
    groups = pd.cut(test.user.map(train.user.value_counts()), _GROUPS, labels=labels)
    predictions = {"Item average": test.item.map(train.groupby("item").rating.mean()).fillna(train.rating.mean())}
    for label, kind in (("PMF", pc.PMF), ("Constrained PMF", pc.ConstrainedPMF)):
        predictions[label] = kind(factors=30).fit(train).predict(test).score
    errors = pd.DataFrame(predictions).sub(test.rating, axis=0).pow(2).groupby(groups, observed=True).mean() ** 0.5
    figure, axes = new_plot()
    axes.plot(errors.index.astype(str), errors, "o-", label=list(errors))
    _save(figure, axes, "the user's training ratings", folder / "pmf-users.png")
    return [{"RMSE by ratings": name} | errors[name].map("{:.3f}".format).to_dict() for name in errors]


def _save(figure: Any, axes: Any, across: str, path: Path) -> None:
    axes.set(xlabel=across, ylabel="test RMSE")
    axes.legend(frameon=False)
    figure.savefig(path, dpi=90)


def koren(data: Datasets) -> Iterator[Row]:
    yield from _koren(data.ratings("ML-1M"), DOCS)


def pmf_curves(data: Datasets) -> Iterator[Row]:
    yield from _curves(data.ratings("ML-1M"), DOCS)


def pmf_users(data: Datasets) -> Iterator[Row]:
    yield from _by_activity(data.ratings("ML-1M"), DOCS)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.papers", description=__doc__)
    parser.add_argument("ratings", help="a random tenth is the test part")
    parser.add_argument("-o", "--output", type=Path, default=Path("build/papers"), help="the folder for the plots")
    arguments = parser.parse_args()
    parts = pc.split(pc.read(arguments.ratings), "random", 0.1)
    split = Split(*(part.to_frame().rename(columns={"value": "rating"}) for part in parts))
    arguments.output.mkdir(parents=True, exist_ok=True)
    for experiment in (_koren, _curves, _by_activity):
        print(markdown(experiment(split, arguments.output)), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
