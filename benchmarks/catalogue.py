"""New items' accuracy, and the time that text, rules and audiences take."""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer

import penchant as pc
from benchmarks.datasets import Datasets
from benchmarks.generated import generate
from benchmarks.harness import Row, duration, race

_ITEMS, _WORDS, _REQUESTS = 100_000, 30, 200


def _retail(data: Datasets) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame, Any]:
    """Training rows, test rows, descriptions, and the items that were first sold after the training rows."""
    names = {"CustomerID": "user", "StockCode": "item", "Quantity": "quantity", "InvoiceDate": "time"}
    orders = pd.read_parquet(data.folder / "online-retail/orders.parquet").query("CustomerID.notna() and Quantity > 0")
    rows, is_later = orders[list(names)].rename(columns=names).astype({"user": int}), orders.InvoiceDate >= "2011-09-15"
    train, new = rows[~is_later & (rows.time >= "2011-04-01")], np.setdiff1d(rows.item, rows.item[~is_later])
    table = orders.groupby("StockCode").Description.first().rename_axis("item").reset_index()
    return train, rows[is_later & rows.user.isin(train.user)], table[table.item.isin([*train.item, *new])], new


def _films(data: Datasets) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame, Any]:
    """The same with a random tenth of the films as the new ones."""
    (train, test), path = data.clicks("ML-1M"), data.folder / "ml-1m/movies.dat"
    table = pd.read_csv(path, sep="::", names=["item", "title", "genres"], engine="python", encoding="latin-1")
    table = table[table.item.isin(train.item)]
    new = table.item.sample(frac=0.1, random_state=1).to_numpy()
    return train[~train.item.isin(new)], test, table, new


def _by_cosine(train: pd.DataFrame, table: pd.DataFrame, new: Any) -> pd.DataFrame:
    texts = table.set_index("item").agg(" ".join, axis=1)
    vectors, owned = TfidfVectorizer().fit_transform(texts), pd.crosstab(train.user, train.item).clip(upper=1)
    cosines = vectors[texts.index.get_indexer(owned.columns)] @ vectors[texts.index.get_indexer(new)].T
    scores = pd.DataFrame(owned.to_numpy() @ cosines, owned.index, pd.Index(new, name="item"))
    return scores.stack().rename("score").reset_index()


def new_items(data: Datasets) -> Iterator[Row]:
    for name, load in (("Retail, descriptions", _retail), ("ML-1M, titles and genres", _films)):
        train, test, table, new = load(data)
        models = {
            "TF-IDF cosine": _by_cosine(train, table, new),
            "`FM`": pc.FM(goal="ranking").fit(train, item_features=table),
            "`Hybrid`": (hybrid := pc.Hybrid().fit(train, item_features=table)),
        }
        scores = {label: pc.evaluate(one, test, "ndcg@10", allow=new)["ndcg@10"] for label, one in models.items()}
        lists = hybrid.recommend(test.user.unique()).merge(
            test[["user", "item"]].drop_duplicates(), "left", indicator=True
        )
        is_new, is_hit = lists.item.isin(new), lists["_merge"] == "both"
        yield {"Catalogue": f"{name}; {len(new)} new"} | {label: f"{score:.4f}" for label, score in scores.items()} | {
            "New in mixed lists": f"{is_new.mean():.1%}",
            "Chosen, new": f"{is_hit[is_new].mean():.1%}" if is_new.any() else "",
            "Chosen, others": f"{is_hit[~is_new].mean():.1%}",
        }  # fmt: skip


@cache
def _shop() -> tuple[pd.DataFrame, pd.DataFrame]:
    """The last twentieth of the items has no rows."""
    generator, items = np.random.default_rng(0), np.arange(_ITEMS)
    words = np.array([f"word{rank}" for rank in range(50_000)], object)
    drawn = words[(len(words) ** generator.random((_ITEMS, _WORDS))).astype(int)]
    table = pd.DataFrame({"item": items, "description": list(map(" ".join, drawn))})
    table["brand"] = [f"b{brand}" for brand in (500 ** generator.random(_ITEMS)).astype(int)]
    table["price"] = generator.lognormal(3.5, 1, _ITEMS).round(2)
    return generate(1_000_000, 100_000, _ITEMS * 19 // 20, everyone=True)[["user", "item"]], table


def text_time(data: Datasets) -> Iterator[Row]:
    rows, table = _shop()
    for model in (pc.Hybrid(), pc.WMF(factors=64, epochs=5, reg=0.01), pc.FM(goal="ranking", epochs=2)):
        model.fit(rows[rows.item < 2000], item_features=table[:3000])  # This loads its code.
        times = race({"plain": partial(model.fit, rows), "text": partial(model.fit, rows, item_features=table)}, 1)
        plain, text = (one.seconds for one in times.values())
        added = f"**{text / plain - 1:.0%}**"
        yield {"Model": f"`{model!r}`", "Without": duration(plain), "With": duration(text), "Added": added}


def _each(model: Any, rules: Any) -> None:
    for user in range(_REQUESTS):
        model.recommend_one(user, **rules(user))


def rule_time(data: Datasets) -> Iterator[Row]:
    rows, table = _shop()
    cases = {
        "`where`, which keeps two thirds": lambda user: {"where": {"price": {"max": 50}}},
        "`where`, which keeps 3%": lambda user: {"where": {"brand": "b3", "price": {"max": 50}}},
        "`where`, another in each request": lambda user: {"where": {"price": {"max": 50 + user / 100}}},
        "`max_per`": lambda user: {"max_per": {"brand": 2}},
        "`boost`": lambda user: {"boost": {7: 2}},
        "`diversity`": lambda user: {"diversity": 0.3},
        "`explore`": lambda user: {"explore": 0.1},
    }
    columns = {}
    for model in (pc.WMF(factors=64, epochs=5, reg=0.01), pc.RP3beta(), pc.Hybrid()):
        model.fit(rows, item_features=table)
        times = race(
            {name: partial(_each, model, rules) for name, rules in ({"None": lambda user: {}} | cases).items()}
        )
        ratios = {name: f"{times[name].seconds / times['None'].seconds:.1f}x" for name in cases}
        columns[f"`{type(model).__name__}`"] = {"None": duration(times["None"].seconds / _REQUESTS)} | ratios
    for name in ("None", *cases):
        yield {"Rule": name} | {model: cells[name] for model, cells in columns.items()}


def audience_time(data: Datasets) -> Iterator[Row]:
    rows = generate(5_000_000, 1_000_000, 20_000, everyone=True)[["user", "item"]]
    for factors in (64, 128):
        model = pc.WMF(factors=factors, epochs=1, reg=0.01).fit(rows)
        times = race({item: partial(model.audience, [item], 1000) for item in map(str, range(9))})
        yield {"Factors": str(factors), "Time": f"**{duration(np.median([one.seconds for one in times.values()]))}**"}
