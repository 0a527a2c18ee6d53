"""Hybrid, on a made-up shop and on made-up sessions, whose habits are known."""

from copy import copy

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT, all_scores, rewrite
from pandas.testing import assert_frame_equal
from scipy.optimize import minimize
from scipy.special import logsumexp

import penchant as pc
from penchant.models.hybrid import curves, hybrid
from penchant.models.hybrid.backtest import backtest
from penchant.recommend.explain import because
from penchant.recommend.requests import query_of_one
from penchant.testing.data import make_ratings

GRINDER, BRUSH, TEAPOT, COSY, MINCE_PIES = "SKU-100", "SKU-101", "SKU-106", "SKU-107", "SKU-139"


@pytest.fixture(scope="module")
def orders():
    rows = pd.read_csv(ROOT / "examples/orders.csv", parse_dates=["order_date"])
    return rows.set_axis(["time", "user", "item", "quantity"], axis=1)


@pytest.fixture(scope="module")
def shop(orders):
    return pc.Hybrid().fit(orders, titles=ROOT / "examples/products.csv")


@pytest.fixture(scope="module")
def sessions():
    """Each walks a few steps on along a ring of 600 items."""
    generator = np.random.default_rng(0)
    steps = generator.integers(1, 3, (1500, 5)).cumsum(axis=1) + generator.integers(600, size=(1500, 1))
    return pd.DataFrame(
        {"user": np.repeat(range(1500), 5), "item": steps.ravel() % 600, "time": 1.7e9 + np.arange(7500)}
    )


@pytest.fixture(scope="module")
def walker(sessions):
    return pc.Hybrid().fit(sessions)


def items_of(found):
    return [item for item, _ in found]


@pytest.mark.parametrize("include_seen", [True, False])
def test_it_foresees_better_than_any_of_its_parts(orders, include_seen):
    train, test = pc.split(pc.read(orders), by="last", test=0.25)
    ours, *others = (
        pc.evaluate(kind().fit(train), test, "ndcg@5", include_seen=include_seen)["ndcg@5"]
        for kind in (pc.Hybrid, pc.Repeat, pc.Transitions, pc.RP3beta, pc.SessionKNN)
    )
    assert ours > max(others)


def test_the_horizon_comes_from_the_data(orders, shop, walker):
    last_tenth = orders.time.max() - orders.time.quantile(0.9)
    assert shop.info()["horizon"] == pytest.approx(last_tenth / pd.Timedelta(days=1), rel=0.02)
    assert walker.info()["horizon"] == "next"
    few = orders[orders.user < 1030]
    assert pc.Hybrid().fit(few.drop(columns="time")).info()["horizon"] == "any"
    assert pc.Hybrid().fit(few.assign(time=few.groupby("user").time.rank("dense"))).info()["horizon"] == "soon"


@pytest.mark.parametrize("horizon", ["28d", 1000, "next", "soon"])
def test_a_backtest_learns_nothing_from_its_targets(shop, horizon):
    data = shop.snapshot.dataset
    query, targets = backtest(data, horizon, seed=0)
    assert query.dataset.events.size > 0.55 * data.events.size
    for at in range(0, len(query), 7):
        whole, known = data.events.take(query.users[at : at + 1]), query.take(np.array([at], np.int32)).events
        np.testing.assert_array_equal(known.items, whole.items[: known.size])
        later = whole.items[known.size :][: 1 if horizon == "next" else None]
        assert set(targets.row(at).indices) == set(later) != set()
    if horizon == "28d":
        assert query.dataset.events.times.max() <= query.dataset.clock.now == data.clock.now - 28 * 86400


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"horizon": "28d"}, "needs times"),
        ({"horizon": "next"}, "needs times"),
        ({"horizon": "later"}, "horizon must be next, soon, any, a number"),
        ({"members": [pc.MF()]}, "predicts ratings"),
        ({"members": [pc.WMF(), pc.Hybrid()]}, "is made of others"),
        ({"members": []}, "a list of models"),
    ],
)
def test_settings_that_cannot_be_followed(ratings, settings, message):
    with pytest.raises(pc.SettingError, match=message):
        pc.Hybrid(**settings).fit(ratings)


def test_a_shop_of_300_rows(orders):
    few = orders[orders.user < 1030][:300]
    model = pc.Hybrid().fit(few)
    assert set(model.recommend(n=5).groupby("user").size()) == {5}
    counts = few.groupby(["user", "item"]).size().rename("times").reset_index()
    again = model.recommend(n=1, include_seen="only").merge(counts)
    assert len(again) == few.user.nunique()
    assert again.times.mean() > 1.2 * counts.times.mean()


def test_a_new_event_changes_the_next_list_at_once(orders, shop):
    user = min(set(orders.user) - set(orders[orders.item.isin([TEAPOT, COSY])].user))
    bought = pd.DataFrame({"time": orders.time.max(), "user": [user], "item": TEAPOT, "quantity": 1})
    updated = copy(shop).update(bought)
    assert not updated.last_update["refitted"]
    assert COSY not in items_of(shop.recommend_one(user, n=3))
    assert COSY in items_of(updated.recommend_one(user, n=3))
    assert COSY in items_of(shop.recommend_one(user, n=3, history=[TEAPOT]))


def test_the_latest_click_leads(walker):
    assert set(items_of(walker.recommend_one(history=[300, 10], n=2))) == {11, 12}
    assert set(items_of(walker.recommend_one(history=[10, 300], n=2))) == {301, 302}


def test_strangers_get_what_is_in_season(shop):
    found = shop.recommend_one("nobody")
    assert (found.fallback, found[0][0]) == (True, MINCE_PIES)


def test_reasons_are_exact_and_in_a_shoppers_terms(shop, walker):
    sources = set()
    for item, score in shop.recommend_one(1001, n=40, include_seen=True)[::4]:
        parts = shop.explain(1001, item)
        assert parts.contribution.sum() == pytest.approx(score, abs=1e-4)
        assert set(parts[parts.source == "repeat"].item) <= {item}
        sources |= set(zip(parts.source, parts.reason, strict=True))
    assert sources >= {("history", "like"), ("order", "often follows"), ("trend", "trending")}

    def words(model, item, history):
        return because(model.snapshot, query_of_one(model.snapshot.dataset, None, history), item)

    assert "Coffee grinder" in words(shop, BRUSH, ["SKU-126", GRINDER])
    assert "bought before" in words(shop, "SKU-102", ["SKU-102"] * 3)
    assert "often follows 10" in words(walker, 11, [300, 10])


@pytest.mark.parametrize("searches", [True, False])
def test_filters_keep_lists_full_and_change_no_score(walker, searches, monkeypatch, tmp_path):
    monkeypatch.setattr(hybrid, "_MOST_CELLS_TO_SEARCH", 10**9 * searches)
    walker.save(tmp_path / "m")
    model, users = pc.load(tmp_path / "m"), range(0, 1500, 10)
    usual = model.recommend(users)
    for options in (
        {}, {"include_seen": True}, {"n": 300}, {"allow": range(0, 600, 30)}, {"deny": usual[["user", "item"]]},
    ):  # fmt: skip
        lists = model.recommend(users, **options)
        assert len(lists) == len(users) * options.get("n", 10)
        np.testing.assert_array_equal(lists.score, model.predict(lists).score)
    assert lists.merge(usual, on=["user", "item"]).empty
    assert model.recommend_one(140) == list(usual.query("user == 140")[["item", "score"]].itertuples(False, None))


def test_a_member_that_earns_no_weight_is_left_out(tmp_path):
    members = [pc.WMF(factors=4, epochs=5), pc.Popular(), pc.WMF(factors=4, epochs=5), "rp3beta"]
    model = pc.Hybrid(members=members).fit(make_ratings(1500, 100).drop(columns="rating"))
    assert model.info()["members"].count("WMF") == 1
    assert not [name for name in model.snapshot.learned if name.startswith("2/")]
    model.update({"user": [10], "item": [5]}).forget([13]).save(tmp_path / "m")
    assert_frame_equal(pc.load(tmp_path / "m").recommend(), model.recommend())


@pytest.mark.parametrize("gone", ["model/0/item_factors", "model/slopes"])
def test_a_file_that_lacks_a_part_is_refused(shop, tmp_path, gone):
    shop.save(tmp_path / "m")
    rewrite(tmp_path / "m", lambda arrays, *_: arrays.pop(gone))
    with pytest.raises(pc.ModelFileError):
        pc.load(tmp_path / "m").recommend_one(1001)


def test_same_bits_on_any_threads_with_times(orders, shop):
    np.testing.assert_array_equal(all_scores(pc.Hybrid(threads=5).fit(orders)), all_scores(shop))


def test_given_validation_rows_weigh_the_signals(ratings):
    train, rows = pc.split(pc.read(ratings[["user", "item"]]), test=0.3)
    plain, told = pc.Hybrid().fit(train), pc.Hybrid().fit(train, validation=rows)
    assert pc.evaluate(told, rows)["ndcg@10"] > pc.evaluate(plain, rows)["ndcg@10"]


def test_the_curves_minimise_the_cross_entropy():
    generator = np.random.default_rng(0)
    values = generator.normal(size=(2, 400, 12)).astype(np.float32)
    chosen = (abs(values[0]) + values[1] + generator.gumbel(size=(400, 12))).argmax(axis=1)
    wanted = np.eye(12, dtype=np.float32)[chosen]
    part = curves.Choices(np.arange(401) * 12, values.reshape(2, -1), wanted.ravel())
    found = curves.fitted([part], np.zeros(2, np.float32)).curves

    def scores(slopes):
        hinges = [np.maximum(values, k[:, None, None]) - np.maximum(0, k[:, None, None]) for k in found.knots.T]
        return np.einsum("ksqc,sk->qc", np.array([values, *hinges]), slopes.reshape(2, 4))

    def loss(slopes):
        ridge = np.outer(values.var(axis=(1, 2)), [3, 10, 10, 10]).ravel() @ slopes**2 / 2
        return (logsumexp(scores(slopes), axis=1) - (scores(slopes) * wanted).sum(axis=1)).sum() + ridge

    np.testing.assert_allclose(found.slopes.ravel(), minimize(loss, np.zeros(8)).x, atol=0.03)
    np.testing.assert_allclose(found.total(part.values), scores(found.slopes).ravel(), atol=1e-5)


def test_a_blend_of_hybrids_that_have_different_signals(orders, tmp_path):
    members = [pc.Hybrid(members=["rp3beta"], horizon="any"), pc.Hybrid(members=["rp3beta", "popular"])]
    blend = pc.Blend(members, [1, 0]).fit(orders[:500])
    blend.save(tmp_path / "blend.penchant")
    assert np.allclose(all_scores(pc.load(tmp_path / "blend.penchant")), all_scores(members[0].fit(orders[:500])))


@pytest.mark.parametrize(
    "make",
    [
        lambda: pc.Hybrid(members=[pc.ItemKNN()], rater=False),
        lambda: pc.Hybrid(members=["popular"], rater=pc.ItemKNN()),
        lambda: pc.Blend([pc.ItemKNN(), pc.Popular()], [1, 1]),
    ],
    ids=["member", "rater", "blend"],
)
def test_a_member_that_remembers_the_forgotten_is_trained_again(make, monkeypatch):
    rows = make_ratings(60, 30)
    model = make().fit(rows)
    expected = model.clone_with(**model.resolved_params).fit(rows[rows.user != rows.user[0]])
    monkeypatch.setattr(pc.ItemKNN, "remembers", lambda self, snapshot: True)
    learned = model.forget([rows.user[0]]).snapshot.learned
    for name, array in expected.snapshot.learned.items():
        assert np.array_equal(np.asarray(learned[name].data), np.asarray(array.data)), name
