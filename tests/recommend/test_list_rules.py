"""A merchant's rules, against walks down whole lists in plain Python."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

import penchant as pc
from penchant.testing.data import make_ratings

USERS = [10, 13, 16, 19, "stranger"]


@pytest.fixture(scope="module")
def rows():
    return make_ratings(users=80, items=1500, density=0.03)


@pytest.fixture(scope="module")
def products(rows):
    generator, items = np.random.default_rng(0), np.sort(rows.item.unique())[20:]
    count = len(items)
    table = pd.DataFrame({
        "item": items,
        "brand": generator.choice(["Acme", "zen", "Nord, Inc", "rare", None], count, p=[0.8, 0.1, 0.07, 0.005, 0.025]),
        "tags": ["|".join(generator.permutation(list("abcdefgh"))[: generator.integers(4)]) for _ in items],
        "price": np.where(generator.random(count) < 0.1, np.nan, generator.integers(1, 60, count) - 0.01),
        "stocked": generator.random(count) < 0.7,
        "added": pd.Timestamp("2024-01-01") + pd.to_timedelta(generator.integers(240, size=count), "h"),
    })  # fmt: skip
    return table.assign(price=table.price.round(2))


@pytest.fixture(scope="module")
def facts(products):
    rows = products.astype(object).where(products.notna(), None).to_dict("records")
    blank = dict.fromkeys(products.columns) | {"tags": set()}
    known = {row["item"]: row | {"tags": set(row["tags"].split("|")) - {""}} for row in rows}
    return lambda item: known.get(item, blank)


@pytest.fixture(scope="module", params=["dense", "sparse, from a file"])
def model(request, rows, products, tmp_path_factory):
    if request.param == "dense":
        return pc.WMF(factors=8, reg=1, epochs=3).fit(rows, item_features=products)
    folder = tmp_path_factory.mktemp("shop")
    products.to_csv(folder / "products.csv", index=False)
    pc.RP3beta().fit(rows, item_features=folder / "products.csv").save(folder / "shop.penchant")
    return pc.load(folder / "shop.penchant")


CONDITIONS = [
    ({}, lambda one: True),
    ({"brand": "ACME"}, lambda one: one["brand"] == "Acme"),
    ({"Brand": ["rare", "Nord, Inc"]}, lambda one: one["brand"] in ("rare", "Nord, Inc")),
    ({"brand": {"not": ["acme", None]}}, lambda one: one["brand"] not in ("Acme", None)),
    ({"brand": "unheard of"}, lambda one: False),
    ({"tags": "a"}, lambda one: "a" in one["tags"]),
    ({"tags": {"all": ["a", "b"], "not": "c"}}, lambda one: one["tags"] >= {"a", "b"} and "c" not in one["tags"]),
    ({"price": {"min": 9.99, "max": 19.99}}, lambda one: 9.99 <= (one["price"] or 0) <= 19.99),
    ({"price": {"above": "9.99", "below": 19.99}}, lambda one: 9.99 < (one["price"] or 0) < 19.99),
    ({"price": [None, 4.99], "stocked": True}, lambda one: one["price"] in (None, 4.99) and one["stocked"]),
    ({"stocked": "no"}, lambda one: one["stocked"] is False),
    ({"added": {"max": "2024-01-03"}}, lambda one: one["added"] and one["added"].day <= 3),
    ({"added": {"min": "2024-01-09 12:00"}}, lambda one: one["added"] and one["added"] >= pd.Timestamp(2024, 1, 9, 12)),
]
CAPS = [{}, {"brand": 1}, {"brand": 3}, {"tags": 2}, {"brand": 4, "tags": 1}, {"price": 1, "stocked": 6}]


def walk(order, facts, holds, max_per, n):
    counts, kept = Counter(), []
    for item in order:
        cells = [(name, facts(item)[name]) for name in max_per]
        values = [(name, one) for name, cell in cells for one in (cell if name == "tags" else {cell} - {None})]
        if len(kept) < n and holds(facts(item)) and all(counts[value] < max_per[value[0]] for value in values):
            counts.update(values)
            kept.append(item)
    return kept


def by(frame, key="user", column="item"):
    return lambda who: frame[column][frame[key] == who].tolist()


@pytest.mark.parametrize(("where", "holds"), CONDITIONS, ids=[str(where) for where, _ in CONDITIONS])
def test_where_and_max_per_equal_brute_force(model, facts, rows, where, holds):
    denied, items = rows.item[:40].tolist(), rows.item[:2].tolist()
    whole, near = (
        by(model.recommend(USERS, n=9999, deny=denied)),
        by(model.similar_items(items, n=9999), "item", "similar"),
    )
    for max_per, n in zip(CAPS, (10, 10, 1, 25, 10, 12), strict=True):
        lists = by(model.recommend(USERS, n, deny=denied, where=where, max_per=max_per))
        similar = by(model.similar_items(items, n, where=where, max_per=max_per), "item", "similar")
        for user in USERS:
            assert lists(user) == walk(whole(user), facts, holds, max_per, n)
        for item in items:
            assert similar(item) == walk(near(item), facts, holds, max_per, n)
        alone = model.recommend_one(10, n, deny=denied, where=where, max_per=max_per)
        assert [item for item, _ in alone] == lists(10)


@pytest.mark.parametrize("strongest", [1.5, 8, 5000])
def test_a_boost_divides_places(model, facts, strongest):
    order = model.recommend([10], n=9999).item.tolist()
    boost = {order[12]: strongest, order[1100]: strongest, order[0]: 0.2}

    def key(place):
        factor = boost.get(order[place], 1) * (2 if facts(order[place])["brand"] == "zen" else 1)
        return min(place + 1, 1000) / float(np.float32(factor)), -factor

    expected = [order[place] for place in sorted(range(len(order)), key=key)]
    assert model.recommend([10], boost=boost | {"brand": {"zen": 2}}).item.tolist() == expected[:10]
    capped = model.recommend([10], boost=boost | {"brand": {"zen": 2}}, max_per={"brand": 5})
    assert capped.item.tolist() == walk(expected, facts, bool, {"brand": 5}, 10)


def test_diversity_is_maximal_marginal_relevance(model):
    pool, data = model.recommend([10], n=50).item.tolist(), model.snapshot.dataset
    vectors, chosen = model.snapshot.likeness[data.items.find_singly(pool)], []
    for _ in range(10):
        nearest = (vectors @ vectors[chosen].T).max(axis=1, initial=0)
        worth = -0.6 * np.arange(50) / 50 - 0.4 * nearest
        worth[chosen] = -np.inf
        chosen.append(int(worth.argmax()))
    assert chosen != list(range(10))
    assert model.recommend([10], diversity=0.4).item.tolist() == [pool[place] for place in chosen]
    assert model.recommend([10], diversity=0, explore=0, boost={}).equals(model.recommend([10]))


def test_explore_is_seeded_marked_and_obeys_the_other_rules(model, rows, facts):
    rules = {"where": {"stocked": True}, "max_per": {"brand": 6}}
    plain, lists = model.recommend(**rules), model.recommend(explore=0.25, **rules)
    drawn = lists[lists.explored]
    assert set(lists.groupby("user").item.nunique()) == {10}
    assert set(drawn.groupby("user").size()) == {2, 3} and set(drawn["rank"]) == set(range(2, 11))
    assert drawn.merge(plain, on=["user", "item"]).empty and drawn.merge(rows).empty
    assert drawn.item.nunique() > 0.6 * len(drawn)
    assert all(facts(item)["stocked"] for item in lists.item)
    assert lists.groupby(["user", lists.item.map(lambda item: facts(item)["brand"])]).size().max() == 6
    kept = by(lists[~lists.explored])(13)
    assert kept == by(plain)(13)[: len(kept)]
    alone = model.recommend_one(13, explore=0.25, **rules)
    assert [item for item, _ in alone] == by(lists)(13)
    assert [alone[place][0] for place in alone.explored] == by(drawn)(13)
    assert model.recommend_one(13, explore=0.25, seed=1, **rules) != alone
    strangers = model.recommend(["ann", "bo"], explore=0.5)
    assert by(strangers)("ann") != by(strangers)("bo") == [item for item, _ in model.recommend_one("bo", explore=0.5)]


def test_explore_keeps_lists_full_when_little_is_left(model):
    allowed = model.recommend([10], n=11).item.tolist()
    for allow in (allowed, {10: allowed}):
        found = model.recommend([10], allow=allow, explore=0.5)
        assert found.item.nunique() == 10 and found.item[found.explored].tolist() == allowed[10:]
    assert model.recommend([10], allow=allowed[:3], explore=1).item.tolist() == allowed[:3]
    assert model.recommend([10], allow=[], explore=1).empty and "explored" in model.recommend([], explore=1)


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"where": {"prize": 1}}, "Did you mean 'price'"),
        ({"where": {"price": {"lt": 1}}}, "Unknown operator"),
        ({"where": {"price": {}}}, "is empty"),
        ({"where": {"price": "cheap"}}, "with a number"),
        ({"where": {"price": {"max": None}}}, "with a number"),
        ({"where": {"price": True}}, "not yes or no"),
        ({"where": {"brand": {"max": 1}}}, "kinds="),
        ({"where": {"brand": [["a"]]}}, "a list of values"),
        ({"where": {"added": {"min": "1/2/2024"}}}, "with a date"),
        ({"where": "price < 5"}, "is a dict"),
        ({"max_per": {"make": 1}}, "Unknown column"),
        ({"max_per": {"brand": 0}}, "at least 1"),
        ({"boost": {"nothing": 2}}, "No id in boost"),
        ({"boost": {1007: 0}}, "above 0"),
        ({"diversity": 2}, "from 0 to 1"),
        ({"explore": float("nan")}, "from 0 to 1"),
        ({"diversty": 0.1}, "Did you mean 'diversity'"),
        ({"columns": ["colour"]}, "Unknown column"),
    ],
)
def test_a_mistake_is_an_error(model, rules, message):
    with pytest.raises(pc.PenchantError, match=message):
        model.recommend([10], **rules)


def test_columns_come_back_as_what_they_are(model, products):
    lists = model.recommend(USERS, n=200, columns=True)
    expected = lists[["item"]].merge(products, how="left")
    for name in ("brand", "price", "stocked", "added"):
        assert lists[name].isna().tolist() == expected[name].isna().tolist()
        assert lists[name].dropna().tolist() == expected[name].dropna().tolist()
    found = model.recommend_one(10, n=1, where={"brand": "zen"}, columns="brand")
    assert found.columns == [{"brand": "zen"}]
    assert model.similar_items([1007], columns=["price"], frame="arrow").column_names[-1] == "price"


def test_evaluate_shows_what_rules_cost(rows, products):
    train, test = rows[:3000], rows[3000:]
    model, where = pc.WMF(factors=8, reg=1, epochs=3).fit(train, item_features=products), {"price": {"max": 30}}
    ruled, cheap = pc.evaluate(model, test, where=where), products.item[products.price <= 30]
    assert list(ruled)[-3:] == ["coverage@10", "novelty@10", "diversity@10"]
    allowed = pc.evaluate(model, test, list(ruled), allow=cheap)
    assert dict(ruled) == dict(allowed) and ruled.counts == allowed.counts and ruled.counts["filtered_rows"]
    lists = model.recommend(n=40)
    assert dict(pc.evaluate(lists, test, ["ndcg@5"], train=train, where=where, item_features=products)) == dict(
        pc.evaluate(lists, test, ["ndcg@5"], train=train, allow=cheap)
    )
    rules = {"max_per": {"brand": 4}, "diversity": 0.5, "explore": 0.1}
    reranked = pc.evaluate(model, test, **rules)
    assert reranked["diversity@10"] > pc.evaluate(model, test, "diversity@10")["diversity@10"]
    owned = pd.crosstab(train.item, train.user).astype(float)
    for user, found in reranked.per_user["diversity@10"][:5].items():
        units = owned.loc[model.recommend([user], **rules).item].pipe(lambda x: x.div(x.sum(axis=1) ** 0.5, axis=0))
        assert found == pytest.approx(1 - ((units @ units.T).to_numpy().sum() - 10) / 90, abs=1e-5)
    table = pc.compare([model.clone_with()], train, test=test, item_features=products, where=where).to_frame()
    assert ruled["ndcg@10"] in table["ndcg@10"].tolist()
    for mistake in ({"metrics": "rmse"}, {"metrics": "auc"}):
        with pytest.raises(pc.SettingError):
            pc.evaluate(model, test, **mistake, **rules)
