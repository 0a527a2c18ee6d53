"""`Hybrid` without settings: how well it foresees what people do next, and what that costs."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import penchant as pc
from benchmarks import peers
from benchmarks.datasets import Datasets, Split
from benchmarks.generated import generate
from benchmarks.harness import Row, apart, duration, race, timed

_DAYS = 28


def _cut(rows: pd.DataFrame, is_test: Any) -> Split:
    """Only users with a training row are judged."""
    train = rows[~is_test]
    return Split(train, rows[is_test & rows.user.isin(train.user)])


def _last_days(rows: pd.DataFrame) -> Split:
    return _cut(rows, rows.time > rows.time.max() - pd.Timedelta(days=_DAYS))


def _last_tenth(rows: pd.DataFrame) -> Split:
    return _cut(rows, rows.time > rows.time.quantile(0.9))


def _last_rows(rows: pd.DataFrame) -> Split:
    rows = rows.sort_values("time", kind="stable")
    return _cut(rows, ~rows.duplicated("user", keep="last"))


def orders(folder: Path) -> pd.DataFrame:
    rows = pd.read_parquet(folder / "online-retail/orders.parquet").query("CustomerID.notna() and Quantity > 0")
    names = {"CustomerID": "user", "StockCode": "item", "Quantity": "quantity", "InvoiceDate": "time"}
    return rows[list(names)].rename(columns=names).astype({"user": int})


def log(data: Datasets, name: str) -> Split:
    def table(path: str) -> pd.DataFrame:
        return pd.read_parquet(data.folder / f"{path}.parquet").drop(columns="rating", errors="ignore")

    match name:
        case "Retail":
            return _last_days(orders(data.folder))
        case "Toys":
            return _last_tenth(table("amazon-toys/ratings"))
        case "Toys, next":
            return _last_rows(table("amazon-toys/ratings"))
        case "Toys, next, ties shuffled":
            return _last_rows(table("amazon-toys/ratings").sample(frac=1, random_state=0))
        case "ML-1M, next":
            return _last_rows(table("ml-1m/sequences"))
        case "Diginetica" | "Yoochoose":
            parts = (table(f"{name.lower()}/{part}") for part in Split._fields)
            return Split(*(part.set_axis(["user", "item", "time"], axis=1) for part in parts))
        case "Ta-Feng":
            rows = table("tafeng/baskets")
            return _cut(rows, rows.time == rows.groupby("user").time.transform("max"))
        case "Yelp":
            return Split(*(table(f"yelp2018/{part}") for part in Split._fields))
        case "ML-100K" | "ML-small" | "Jester" | "FilmTrust":
            return Split(*(part[["user", "item"]] for part in data.ratings(name)))
        case "ML-100K, by time":
            return _last_tenth(pc.read(data.folder / "ml-100k/u.data").to_frame().drop(columns="value"))
    return data.clicks(name)


class Task(NamedTuple):
    log: str
    metric: str
    include_seen: bool = False
    next: bool = False

    def model(self) -> pc.Model:
        return pc.Hybrid(horizon="next" if self.next else None)

    def score(self, model: pc.Model, test: pd.DataFrame) -> float:
        protocol: Any = "next" if self.next else "future"
        return pc.evaluate(model, test, self.metric, protocol=protocol, include_seen=self.include_seen)[self.metric]

    @property
    def label(self) -> str:
        return f"{self.log}{', seen items too' * self.include_seen}: {self.metric}"


TASKS = (
    Task("Retail", "ndcg@10", include_seen=True), Task("Retail", "ndcg@10"), Task("Toys", "ndcg@10"),
    Task("Toys, next", "ndcg@10", next=True), Task("Toys, next, ties shuffled", "ndcg@10", next=True),
    Task("ML-1M, next", "ndcg@10", next=True),
    Task("Diginetica", "hit_rate@20", True, next=True), Task("Diginetica", "mrr@20", True, next=True),
    Task("Yoochoose", "hit_rate@20", True, next=True), Task("Ta-Feng", "recall@10", include_seen=True),
    Task("Gowalla", "recall@20"), Task("Yelp", "recall@20"),
)  # fmt: skip
_DENSE = tuple(
    Task(name, "ndcg@10")
    for name in ("ML-1M", "ML-100K", "ML-100K, by time", "ML-small", "Last.fm", "Jester", "FilmTrust")
)


def foresight(data: Datasets, tasks: tuple[Task, ...] = TASKS) -> Iterator[Row]:
    for name in dict.fromkeys(task.log for task in tasks):
        own, (train, test) = [task for task in tasks if task.log == name], log(data, name)
        rows, rules = pc.read(train), (pc.Trending(), pc.Repeat(), pc.Transitions(), pc.SessionKNN(), pc.RP3beta())
        hybrid, rules = own[0].model().fit(rows), [rule.fit(rows) for rule in rules]
        for task in own:
            best, rule = max((task.score(rule, test), type(rule).__name__) for rule in rules)
            score = f"**{task.score(hybrid, test):.4f}**"
            yield {"Test": task.label, "`Hybrid`": score, "The best simple model": f"{best:.4f} `{rule}`"}


def foresight_dense(data: Datasets, tasks: tuple[Task, ...] = _DENSE) -> Iterator[Row]:
    for task in tasks:
        train, test = log(data, task.log)
        rows = pc.read(train)
        rivals = (pc.Popular(), pc.WMF(), pc.EASE(), pc.ItemKNN(goal="ranking"))
        best, rival = max(
            (task.score(one.fit(rows), test), type(one).__name__) for one in rivals if one.is_feasible(rows, 3)
        )
        score = task.score(task.model().fit(rows), test)
        yield {"Test": task.label, "`Hybrid`": f"**{score:.4f}**", "The best of four others": f"{best:.4f} `{rival}`"}


def foresight_nightly(data: Datasets) -> Iterator[Row]:
    train, test = log(data, "Retail")
    start = train.time.max().normalize() - pd.Timedelta(days=_DAYS - 1)
    model, later = pc.Hybrid().fit(train[train.time < start]), train[train.time >= start]
    for _, night in later.groupby(later.time.dt.date):
        model.update(night)
    models = model, pc.Hybrid().fit(train), pc.WMF().fit(train)
    for task in TASKS[:2]:
        updated, fresh, plain = (task.score(one, test) for one in models)
        scores = {"Updated": f"{updated:.4f}", "A fresh fit": f"{fresh:.4f}", "`WMF`": f"{plain:.4f}"}
        yield {"Test": task.label, **scores, "Gain kept": f"**{(updated - plain) / (fresh - plain):.0%}**"}


def _median_seconds(call: Callable[[Any], Any], arguments: list[Any]) -> float:
    call(arguments[0])
    clock = [time.perf_counter()]
    for argument in arguments:
        call(argument)
        clock.append(time.perf_counter())
    return float(np.median(np.diff(clock)))


def foresight_speed(
    data: Datasets, names: tuple[str, ...] = ("ML-1M, next", "Ta-Feng", "Gowalla", "Diginetica"), rounds: int = 2
) -> Iterator[Row]:
    pc.Hybrid().fit(_generated(20_000))  # so that compiling is not timed
    for name in names:
        train, task = log(data, name).train, next(task for task in TASKS if task.log == name)
        rows, model = pc.read(train), task.model()
        matrix = peers.narrow(rows.histories().to_scipy())
        times = race({"ours": partial(model.fit, rows), "implicit": partial(peers.implicit_als, matrix)}, rounds)
        ours, theirs = times["ours"].seconds, times["implicit"].seconds
        users = train.user.drop_duplicates().sample(500, random_state=0)
        visits = train[train.user.isin(users)].groupby("user").item.agg(lambda items: items.tolist()[-10:]).tolist()
        yield {
            "Log": name,
            "Rows": f"{len(rows):,}",
            "Items": f"{rows.n_items:,}",
            "The whole fit": duration(ours),
            "implicit's default": duration(theirs),
            "Ours over theirs": f"**{ours / theirs:.1f}**",
            "A user's list": duration(_median_seconds(model.recommend_one, users.tolist())),
            "A visitor's": duration(_median_seconds(partial(_visit, model), visits)),
        }


def _visit(model: pc.Model, history: list[Any]) -> Any:
    return model.recommend_one(history=history)


def _generated(rows: int) -> pd.DataFrame:
    """Likes at random times in one year, of which each user has 145 on average."""
    log = generate(rows, rows // 145, round(6 * rows**0.5)).drop(columns="rating")
    return log.assign(time=1.7e9 + np.random.default_rng(0).random(rows) * 365 * 86400)


def _fit_seconds(path: Path) -> float:
    pc.Hybrid().fit(_generated(20_000))
    return timed(partial(pc.Hybrid().fit, path)).seconds


def foresight_growth(data: Datasets) -> Iterator[Row]:
    for size in (2_000_000, 20_000_000):
        if not (path := data.generated("1,000").with_name(f"timed-{size}.parquet")).exists():
            _generated(size).to_parquet(path)
        seconds, peak = apart(_fit_seconds, path)
        yield {
            "Generated rows": f"{size:,}",
            "Reading and fitting": duration(seconds),
            "Peak memory": f"{peak / 1e9:.2f} GB",
        }
