"""A shop's event log: weights, which events count as seen, and fading."""

import numpy as np
import pandas as pd
import pytest
from conftest import all_scores, make_ratings

import penchant as pc
from penchant.cli import main

LOG = """visitor,sku,type,qty,price,date
ann,tea,view,,3,2024-01-01
ann,tea,Cart,,3,2024-01-11
ann,jam,buy,2,5,2024-01-21
bob,tea,buy ,1,3,2024-01-21
bob,pie,view,,4,2024-01-21
"""
WEIGHTS = {"view": 1, "cart": 3, "buy": 10}
RANKERS = [model for model in pc.MODELS.values() if "ranking" in model.tags.goals]


def counts(data):
    return data.histories().to_scipy().toarray().tolist()


def test_weights_multiply_quantities_and_add_up(write):
    assert counts(pc.read(write(LOG), event="type", weights=WEIGHTS)) == [[20, 0, 4], [0, 1, 10]]
    assert counts(pc.read(write(LOG), weights=WEIGHTS, value=False)) == [[10, 0, 4], [0, 1, 10]]


def test_returns_are_dislikes_and_views_need_no_quantity():
    log = {"user": [1] * 3, "item": [1, 2, 3], "type": ["return", "buy", "view"], "quantity": [-2, -1, 0]}
    assert counts(pc.read(log, weights=WEIGHTS | {"return": -5})) == [[-10, -10, 1]]


def test_a_test_log_needs_the_weights_too(write):
    with pytest.raises(pc.DataError, match="same weights"):
        pc.evaluate(pc.Popular().fit(pc.read(write(LOG), weights=WEIGHTS)), pc.read(write(LOG), value=False))


@pytest.mark.parametrize("half_life", [10, "10", "10d", "240h", pd.Timedelta(days=10)])
def test_half_life(write, half_life):
    frame = pd.read_csv(write(LOG), parse_dates=["date"])
    seconds = frame.assign(date=(frame.date - pd.Timestamp(0)) // pd.Timedelta("1s"))
    for source in (write(LOG), seconds, seconds.assign(date=seconds.date * 1000)):
        assert counts(pc.read(source, weights=WEIGHTS, half_life=half_life))[0] == [20, 0, 0.25 + 1.5]


def test_age_is_counted_from_the_end_of_the_training_rows(write):
    train, _ = pc.split(pc.read(write(LOG), weights=WEIGHTS, half_life=10), test=3)
    assert counts(train) == [[0.5 + 3]]


@pytest.mark.parametrize("kind", RANKERS)
def test_an_abandoned_cart_can_be_recommended(write, tmp_path, kind):
    kind().fit(pc.read(write(LOG), event="type", weights=WEIGHTS, seen=["buy"])).save(tmp_path / "m")
    model = pc.load(tmp_path / "m")
    assert set(model.recommend("ann").item) == set(dict(model.recommend_one("ann"))) == {"tea", "pie"}
    assert set(dict(model.recommend_one("ann", history=["pie"]))) == {"tea"}
    assert pc.evaluate(model, [("ann", "tea")], "recall@2")["recall@2"] == 1


@pytest.mark.parametrize("kind", RANKERS)
def test_no_model_ignores_weights_or_age(ratings, kind):
    log = ratings[["user", "item"]].assign(type=np.where(ratings.rating > 4, "buy", "view"), time=ratings.item)
    plain, weighted, faded = (
        all_scores(kind().fit(pc.read(log, **options))) for options in ({}, {"weights": WEIGHTS}, {"half_life": 50})
    )
    assert max(np.corrcoef(plain.ravel(), other.ravel())[0, 1] for other in (weighted, faded)) < 0.99


@pytest.mark.parametrize("kind", [kind for kind in RANKERS if kind.tags.personal])
def test_a_short_half_life_leaves_a_useful_model(kind):
    """Each user was active for one day in three years."""
    log = make_ratings(400, 100)[["user", "item"]].eval("time = 1e9 + user * 86400")
    train, test = pc.split(pc.read(log, half_life=7), by="random")
    ours, trivial = (pc.evaluate(model.fit(train), test)["ndcg@10"] for model in (kind(), pc.Popular()))
    assert ours > 1.2 * trivial


@pytest.mark.parametrize(
    "options, message",
    [
        ({"weights": {"view": 1, "buy": 5}}, r"row 2 .*'Cart'.* not among the types with a weight"),
        ({"weights": WEIGHTS, "seen": ["purchase"]}, "'purchase', which is none of the types"),
        ({"weights": {"view": "much"}}, "a number for each type"),
        ({"weights": WEIGHTS, "event": "kind"}, "no column 'kind'"),
        ({"value": False, "half_life": -1}, "half_life must be above 0"),
        ({"value": False, "half_life": "a while"}, "half_life must be"),
        ({"value": False, "half_life": 5, "time": False}, "no times"),
        ({"value": "price", "values": "ratings", "half_life": 5}, "Ratings cannot be"),
    ],
)
def test_mistakes(write, options, message):
    with pytest.raises(pc.PenchantError, match=message):
        pc.read(write(LOG), **options)


def test_from_the_command_line(write, tmp_path):
    flags = "--event type --weights view=1 cart=3,buy=10 --seen buy --half-life 10d"
    assert main(["train", str(write(LOG)), "-o", str(tmp_path / "m"), *flags.split()]) == 0
    expected = pc.Hybrid().fit(pc.read(write(LOG), weights=WEIGHTS, seen="buy", half_life=10))
    pd.testing.assert_frame_equal(pc.load(tmp_path / "m").recommend(), expected.recommend())
