"""Adds a file for each model that has none. Those that are there stand for released files, and must never change."""

from pathlib import Path

import numpy as np
import pandas as pd

import penchant as pc

FOLDER = Path(__file__).parent
SMALL = {"factors": 2, "hidden": 3, "epochs": 5}


def rows():
    user, item = np.nonzero(np.random.default_rng(0).random((14, 9)) < 0.6)
    columns = {"user": [f"u{at}" for at in user], "item": item, "rating": 1 + (user * item) % 5, "time": user + item}
    return pd.DataFrame(columns | {"device": np.where(user % 2, "tv", "phone")})


def models():
    for name, kind in pc.MODELS.items():
        yield name, kind(**{key: value for key, value in SMALL.items() if key in kind.settings}).fit(rows())
    yield "blend", pc.Blend([pc.EASE(), pc.ItemKNN()], [0.5, 0.5]).fit(rows(), titles={1: "Heat"})
    cities = pd.DataFrame({"user": ["u1", "u2", "u3"], "city": ["A", "B", "A"], "age": [20, 31.5, 47]})
    machine = pc.FM(factors=2, epochs=5, other_items=True, last_item=True)
    yield "fm-features", machine.fit(rows(), user_features=cities, context=["device", "time"])
    log = rows().drop(columns="rating").assign(event=lambda frame: np.where(frame.item % 2, "buy", "view"))
    events = pc.read(log, weights={"view": 1, "buy": 3}, seen=["buy"], half_life=1)
    yield "wmf-events", pc.WMF(factors=2, epochs=5).fit(events).update(log[:3].assign(time=30))
    yield "svdpp-views", pc.SVDpp(factors=2, epochs=5).fit(rows()[::2], implicit=rows())


def answers(model):
    pairs = pd.MultiIndex.from_product([["u1", "u2", "new"], range(9)], names=["user", "item"]).to_frame(index=False)
    unseen = sorted(item for item, _ in model.recommend_one("u1", n=9))
    visitor = dict(model.recommend_one(history={0: 5, 1: 1}, n=9))
    return [*model.predict(pairs).score.tolist(), *unseen, *(visitor[item] for item in sorted(visitor))]


if __name__ == "__main__":
    for name, model in models():
        if not (FOLDER / f"{name}.penchant").exists():
            model.save(FOLDER / f"{name}.penchant")
            np.savetxt(FOLDER / f"{name}.txt", [answers(model)], "%.5g")
