"""Every verb on every model, from Python and from the command line, on little and on much data."""

import tempfile
from collections.abc import Callable, Iterator
from copy import copy
from functools import partial
from pathlib import Path
from timeit import timeit
from typing import Any

import numpy as np
import pandas as pd

import penchant as pc
from benchmarks.datasets import Datasets
from benchmarks.harness import Row, apart, command, duration, race

_ASKED = 200
_SLOW = 1.0  # A call that takes longer is not repeated: loading code is then no part of its time to speak of.


def _blank(kind: type[pc.Model]) -> pc.Model:
    return kind(epochs=1) if "epochs" in kind.settings else kind()


def _twice(call: Callable[[], Any]) -> str:
    first = timeit(call, number=1)
    return _short(first) + ("" if first > _SLOW else f" / {_short(timeit(call, number=1))}")


def _short(seconds: float) -> str:
    return f"{float(f'{1e3 * seconds:.2g}'):,g}"


def _python(kind: type[pc.Model], rows: pc.Interactions, sample: pd.DataFrame, path: Path) -> Row:
    blank = _blank(kind)
    row = {"fit": _twice(partial(blank.fit, rows)), "save": _twice(partial(blank.save, path))}
    row["load"], model = _twice(partial(pc.load, path)), pc.load(path)
    (user, item, _), users, items = sample.iloc[0].tolist(), sample.user.unique()[:_ASKED], sample.item.unique()[:20]
    new = sample[:_ASKED].assign(item=sample.item[:_ASKED].to_numpy()[::-1])
    calls = {
        "one list": partial(model.recommend_one, user),
        "visitor": partial(model.recommend_one, history=items.tolist()),
        "recommend": partial(model.recommend, users),
        "predict": partial(model.predict, sample[:_ASKED]),
        "similar": partial(model.similar_items, items),
        "explain": partial(model.explain, user, item),
        "evaluate": partial(pc.evaluate, model, new),
        "update": lambda: copy(model).update(new),
        "forget": lambda: copy(model).forget([user]),
    }
    return row | {verb: _twice(call) for verb, call in calls.items()}


def _in_python(data: Datasets, name: str) -> Iterator[Row]:
    rows = pc.read(data.generated(name))
    sample = pd.read_parquet(data.generated(name)).sample(1000, random_state=0).astype({"rating": int})
    with tempfile.TemporaryDirectory() as folder:
        for kind in pc.MODELS.values():
            yield {"ms": kind.name} | _python(kind, rows, sample, Path(folder, "model"))


def _in_a_new_process(folder: Path, name: str) -> list[Row]:
    return list(_in_python(Datasets(folder), name))


def verbs_small(data: Datasets) -> Iterator[Row]:
    """The first run compiles whatever is not on disk yet."""
    for _ in range(2):
        rows, _ = apart(_in_a_new_process, data.folder, "1,000")
    yield from rows


def verbs_small_text(data: Datasets) -> Iterator[Row]:
    yield from apart(_in_a_new_process, data.folder, "1,000 text")[0]


def verbs_large(data: Datasets) -> Iterator[Row]:
    yield from apart(_in_a_new_process, data.folder, "10M")[0]


def verbs_large_text(data: Datasets) -> Iterator[Row]:
    yield from apart(_in_a_new_process, data.folder, "10M text")[0]


def doubling(data: Datasets) -> Iterator[Row]:
    """The same users and items, with histories twice as long."""
    users, items = 2000, 4000
    ranks = np.random.default_rng(0).random((users, items)).argsort()
    sets = [
        pc.read({"user": np.arange(users).repeat(length), "item": chosen, "rating": 3 + chosen % 3})
        for length in (200, 400)
        for chosen in [ranks[:, :length].ravel()]
    ]
    for model in (*(kind() for kind in pc.MODELS.values() if "epochs" in kind.settings), pc.FM(other_items=True)):
        settings = model.clone_with(epochs=4).fit(sets[0]).resolved_params
        short, long = (np.diff(type(model)(**settings).fit(rows).learning_curve.seconds).min() for rows in sets)
        cells = {"200 a user": duration(short), "400 a user": duration(long), "Ratio": f"{long / short:.1f}"}
        yield {"An epoch of": f"`{model!r}`"} | cells


def verbs_commands(data: Datasets) -> Iterator[Row]:
    """What a command adds to the library's time does not depend on the model, but on the file and its ids."""
    for name in ("1,000", "1,000 text", "10M", "10M text"):
        path, row = data.generated(name, "csv"), {"ms": f"{name.replace(' text', ', text ids')}"}
        sample = pd.read_csv(path, nrows=_ASKED)
        user, item = sample.user[0], sample.item[0]
        with tempfile.TemporaryDirectory() as folder:
            sample.assign(user=sample.user.max() * 2).to_csv(Path(folder, "few.csv"), index=False)
            for words in (
                f"train {path} -o m --epochs 1", f"recommend m --user {user}", "predict m few.csv", f"similar m {item}",
                f"explain m --user {user} --item {item}", "evaluate m few.csv", "update m few.csv", f"forget m {user}",
            ):  # fmt: skip
                row[words.split()[0]] = _short(race({"": command(words, folder)}, 2)[""].seconds)
        yield row
