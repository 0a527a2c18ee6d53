"""WMF on Ray beside Spark's ALS and beside one process; and the cluster's memory and traffic."""

import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd

import penchant as pc
from benchmarks import peers
from benchmarks.datasets import Datasets, Split
from benchmarks.harness import THREADS, Row, Timed, duration, race, ratio, timed

_FACTORS, _ALPHA = 64, 1.0
_OUR_SWEEPS, _SPARK_SWEEPS = 8, 4
_SPARK_REG = 0.1  # Spark multiplies it by each row's number of likes.
_JUDGED_USERS = 3000


def _spark(path: Path) -> tuple[float, pd.DataFrame, pd.DataFrame]:
    from pyspark.ml.recommendation import ALS
    from pyspark.sql import SparkSession, functions

    settings = {
        "driver.memory": "10g",
        "driver.host": "127.0.0.1",
        "driver.bindAddress": "127.0.0.1",
        "ui.enabled": "false",
    }
    options = {f"spark.{name}": value for name, value in settings.items()}
    with SparkSession.builder.master(f"local[{THREADS}]").config(map=options).getOrCreate() as spark:
        rows = spark.read.parquet(str(path)).withColumn("rating", functions.lit(1.0))
        learner = ALS(
            rank=_FACTORS, maxIter=_SPARK_SWEEPS, regParam=_SPARK_REG, alpha=_ALPHA, implicitPrefs=True,
            numUserBlocks=THREADS, numItemBlocks=THREADS, seed=0,
        )  # fmt: skip
        learner.fit(rows.limit(20_000))
        seconds, fitted = timed(partial(learner.fit, rows))
        return seconds, fitted.userFactors.toPandas(), fitted.itemFactors.toPandas()


def _quality(split: Split, users: pd.DataFrame, items: pd.DataFrame) -> float:
    """From frames of vectors by id."""
    users, seen = users.loc[split.test.user.unique()], split.train[split.train.user.isin(split.test.user)]
    scores = users.to_numpy() @ items.to_numpy().T
    scores[users.index.get_indexer(seen.user), items.index.get_indexer(seen.item)] = -np.inf
    best = items.index[np.argsort(-scores, axis=1)[:, :10].ravel()]
    lists = pd.DataFrame({"user": users.index.repeat(10), "rank": np.tile(np.arange(1, 11), len(users)), "item": best})
    return peers.list_quality(lists, split.test, "ndcg@10")


def _model(sweeps: int = _OUR_SWEEPS) -> pc.Model:
    return pc.WMF(factors=_FACTORS, reg=30, alpha=_ALPHA, epochs=sweeps)


def spark(data: Datasets) -> Iterator[Row]:
    rows = pd.read_parquet(data.generated("20M"), columns=["user", "item"])
    held = (rows.user < _JUDGED_USERS) & (np.random.default_rng(0).random(len(rows)) < 0.2) & rows.user.duplicated()
    split = Split(rows[~held], rows[held])
    with tempfile.TemporaryDirectory() as folder:
        split.train.to_parquet(path := Path(folder, "clicks.parquet"), index=False)
        with pc.cluster.connected("local"):
            ours = race({
                "Penchant, one process": lambda: _model().fit(path),
                "Penchant on Ray": lambda: pc.cluster.fit(_model(), path, THREADS),
            })  # fmt: skip
        seconds, *tables = _spark(path)
    vectors = {name: [result.embeddings(side) for side in ("user", "item")] for name, (_, result) in ours.items()}
    vectors["Spark"] = [pd.DataFrame(np.stack(table.features), table.id) for table in tables]
    for name, (own, _) in (ours | {"Spark": Timed(seconds, None)}).items():
        yield {
            "From Parquet to a model": name,
            "Sweeps": str(_SPARK_SWEEPS if name == "Spark" else _OUR_SWEEPS),
            "Time": duration(own),
            "Against Spark": ratio(own, seconds),
            "nDCG@10": f"{_quality(split, *vectors[name]):.4f}",
        }


def traffic(data: Datasets) -> Iterator[Row]:
    """Sizes are those of the objects in Ray's store."""
    import ray

    from penchant.cluster.connection import Workers

    def size(ref: Any) -> int:
        ray.wait([ref])
        # Objects under 100 kB travel inside messages, and are never in the store.
        return ray.experimental.get_object_locations([ref]).get(ref, {}).get("object_size") or 0

    plain, sizes = Workers.map, {"blocks": 0, "shared": 0, "sent": 0, "returned": 0}

    def measured(workers: Workers, work: Any, *arguments: Any, results: int = 1) -> Any:
        refs = plain(workers, work, *arguments, results=results)
        if getattr(work, "__name__", "") == "prepare":
            sizes["blocks"] += sum(size(block) for block, _ in refs)
        elif "sweep" in getattr(work, "__qualname__", "") and next(halves) < 2:
            sizes["shared"] += size(ray.put(work))
            sizes["sent"] += sum(size(ray.put(start)) for start in arguments[1])
            sizes["returned"] += sum(map(size, refs))
        return refs

    halves = count()
    with pc.cluster.connected("local"), mock.patch.object(Workers, "map", measured):
        facts = pc.cluster.fit(_model(1), data.generated("20M"), THREADS, value=False).info()
    vectors = 4 * _FACTORS * (facts["users"] + facts["items"])
    for what, formula, expected, found in (
        ("Blocks held for the sweeps", "16 R", 16 * facts["rows"], sizes["blocks"]),
        ("Fixed tables, to each node in a sweep", "V", vectors, sizes["shared"]),
        ("Vectors out and back in a sweep", "2 V", 2 * vectors, sizes["sent"] + sizes["returned"]),
    ):
        yield {
            "At 20M rows": what,
            "Formula": formula,
            "Gives": f"{expected / 1e6:.1f} MB",
            "Measured": f"{found / 1e6:.1f} MB",
        }
