"""The models that read order and time, against their formulas written out over a plain list of events."""

from copy import copy

import numpy as np
import pandas as pd
import pytest
from conftest import all_scores

import penchant as pc

USERS, ITEMS, DAY = 40, 25, 86400


@pytest.fixture(scope="module")
def log():
    generator = np.random.default_rng(0)
    columns = {"user": generator.integers(USERS, size=600), "item": generator.integers(ITEMS, size=600)}
    return pd.DataFrame(columns | {"time": 1.7e9 + generator.permutation(600) * DAY / 4})


def sequences(log):
    return log.sort_values("time").groupby("user").item.agg(list).tolist()


def latest(sequence, memory):
    row = np.zeros(ITEMS)
    for back, item in enumerate(sequence[::-1][: int(4 * memory) + 1]):
        row[item] += np.exp(-back / memory)
    return row


def items_of(found):
    return [item for item, _ in found]


@pytest.mark.parametrize("half_life", [7, "7d", "1w", "168h", pd.Timedelta(days=7)])
def test_trending_fades_each_user_from_their_latest_like(log, half_life):
    ages = (log.time.max() - log.groupby(["item", "user"]).time.max()) / DAY
    expected = (2 ** (-ages / 7)).groupby("item").sum() / USERS
    np.testing.assert_allclose(all_scores(pc.Trending(half_life=half_life).fit(log))[0], expected, rtol=1e-5)


@pytest.mark.parametrize("kind", [pc.Trending, pc.Repeat])
def test_strangers_get_what_is_trending(log, kind):
    craze = pd.DataFrame({"user": range(8), "item": 99, "time": log.time.max()})
    model = kind(half_life=1).fit(log).update(craze)
    found = model.recommend_one("nobody")
    assert found.fallback
    assert found[0][0] == 99 != pc.Popular().fit(pd.concat([log, craze])).recommend_one("nobody")[0][0]
    assert model.predict([("nobody", 99)]).score[0] == found[0][1] == model.explain("nobody", 99).score[0]


def test_the_half_life_is_short_only_where_fashions_pass():
    generator, days = np.random.default_rng(0), np.sort(np.random.default_rng(1).random(20_000)) * 320
    steady = pd.DataFrame({"user": generator.integers(2000, size=len(days)), "time": 1.7e9 + days * DAY})
    steady["item"] = generator.geometric(0.004, len(days))
    passing = steady.assign(item=(days * 3 + generator.normal(0, 30, len(days))).astype(int))
    short, long = (pc.Trending().fit(rows).resolved_params["half_life"] for rows in (passing, steady))
    assert short <= 10 < long


def test_times_that_number_each_users_visits_show_no_trend(log):
    numbered = log.assign(time=log.groupby("user").time.rank())
    np.testing.assert_allclose(all_scores(pc.Trending().fit(numbered)), all_scores(pc.Popular().fit(numbered)))


@pytest.mark.parametrize(
    "half_life, change, message",
    [
        ("soon", {}, "half_life must be never, a number of days"),
        ("-3d", {}, "half_life must be"),
        (0, {}, "half_life must be"),
        ("7d", {"time": lambda rows: rows.index}, "not dates"),
        (7, None, "needs times"),
    ],
)
def test_a_half_life_that_cannot_be_used(log, half_life, change, message):
    with pytest.raises(pc.SettingError, match=message):
        pc.Trending(half_life=half_life).fit(log.drop(columns="time") if change is None else log.assign(**change))


def test_repeat_lists_own_items_by_faded_count_and_then_the_trend(log):
    own = log[log.user == 3]
    counts = (2 ** ((own.time - own.time.max()) / DAY / 30)).groupby(own.item).sum().sort_values(ascending=False)
    model = pc.Repeat(own_half_life=30, half_life=5).fit(log)
    found = model.recommend_one(3, n=ITEMS, include_seen=True)
    assert items_of(found) == [*counts.index, *items_of(pc.Trending(half_life=5).fit(log).recommend_one(3, n=ITEMS))]
    np.testing.assert_allclose([score for _, score in found[: len(counts)]], 1 + counts, atol=1e-3)
    assert model.recommend_one(3, n=ITEMS, include_seen="only") == found[: len(counts)]


def test_coming_back_counts_for_more_than_one_large_order(log):
    orders = pd.DataFrame({"user": 99, "item": [1, 2, 2], "quantity": [50, 1, 1], "time": log.time.max()})
    rows = pd.concat([log.assign(quantity=1), orders])
    totals = rows.groupby(["user", "item"], as_index=False).agg({"quantity": "sum", "time": "max"})
    assert [pc.Repeat().fit(one).recommend_one(99, include_seen=True)[0][0] for one in (rows, totals)] == [2, 1]


def test_what_was_returned_is_not_bought_again(log):
    orders = pd.DataFrame({"user": 99, "item": [1, 2, 2, 2, 2], "quantity": [1, 1, 1, 1, -3], "time": log.time.max()})
    model = pc.Repeat().fit(pd.concat([log.assign(quantity=1), orders]))
    scores = dict(model.recommend_one(99, include_seen="only"))
    assert scores[1] > 1 > scores[2]


@pytest.mark.parametrize("direction, neighbors", [("forward", ITEMS), ("backward", ITEMS), ("forward", 4)])
def test_transitions(log, direction, neighbors):
    counts = np.zeros((ITEMS, ITEMS))
    for own in sequences(log):
        for at, item in enumerate(own):
            for gap, later in enumerate(own[at + 1 : at + 6]):
                counts[item, later] += np.exp(-gap / 2) * (item != later)
    events = np.bincount(log.item)
    weights = (counts if direction == "forward" else counts.T) * events[:, None] ** -0.6 * events**-0.3
    weights *= weights >= np.sort(weights)[:, -neighbors, None]
    model = pc.Transitions(reach=2, steps=5, memory=1.5, direction=direction, neighbors=neighbors).fit(log)
    np.testing.assert_allclose(all_scores(model), [latest(own, 1.5) @ weights for own in sequences(log)], rtol=1e-4)
    visitor = dict(model.recommend_one(history=[4, 9, 4], n=ITEMS, include_seen=True))
    np.testing.assert_allclose([visitor[item] for item in range(ITEMS)], latest([4, 9, 4], 1.5) @ weights, rtol=1e-4)


def test_session_neighbors(log):
    pieces = [
        (user, own.item.iloc[max(end - 6, 0) : end], own.time.iloc[end - 1])
        for user, own in log.sort_values("time").groupby("user")
        for end in range(len(own), 0, -6)
    ]
    pieces.sort(key=lambda piece: -piece[2])
    owners, held = np.array([user for user, *_ in pieces]), np.array([np.isin(range(ITEMS), s) for _, s, _ in pieces])
    leads = held * (held.cumsum(axis=0) <= 10) * held.sum(axis=0) ** -0.3 / held.sum(axis=1, keepdims=True) ** 0.5
    found, compared = all_scores(pc.SessionKNN(neighbors=7, length=6, sample=10).fit(log)), 0
    for user, own in enumerate(sequences(log)):
        likeness = leads @ latest(own, 3) * (owners != user)
        first_out, last_in = np.sort(likeness)[-8:-6]
        if last_in > first_out + 1e-6:  # Otherwise rounding picks the last neighbour.
            np.testing.assert_allclose(found[user], (likeness * (likeness >= last_in)) ** 2 @ held, rtol=1e-4)
            compared += 1
    assert compared > USERS / 2


@pytest.mark.parametrize("kind", [pc.Transitions, pc.SessionKNN])
def test_a_new_event_leads_the_next_list_at_once(kind):
    steps = np.tile(np.arange(4), 300)
    walks = pd.DataFrame({"user": np.repeat(range(300), 4), "time": 1.7e9 + np.arange(1200)})
    model = kind(memory=0.5).fit(walks.assign(item=(walks.user + steps) % 30))
    for found in (
        model.recommend_one(0, n=2, history=[15]),
        copy(model).update(pd.DataFrame({"user": [0], "item": 15, "time": 1.8e9})).recommend_one(0, n=2),
    ):
        assert 16 in items_of(found)
    assert 16 not in items_of(model.recommend_one(0, n=2))


@pytest.mark.parametrize("kind", [pc.Repeat, pc.Transitions, pc.SessionKNN])
def test_reasons_leave_no_remainder_but_the_trend(log, kind):
    model = kind().fit(log)
    parts = model.explain(3, model.recommend_one(3, include_seen=True)[0][0]).query("source == 'history'")
    assert parts.contribution.sum() == pytest.approx(parts.score[0], rel=1e-3)


@pytest.mark.parametrize("kind", [pc.Trending, pc.Repeat, pc.Transitions, pc.SessionKNN])
def test_without_times_the_order_of_rows_means_nothing(log, kind):
    rows = log.drop(columns="time")
    np.testing.assert_array_equal(all_scores(kind().fit(rows)), all_scores(kind().fit(rows[::-1])))
