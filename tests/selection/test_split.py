"""Splits and filters."""

import pandas as pd
import pytest
from conftest import last_rows

import penchant as pc


@pytest.fixture
def timed(ratings):
    return ratings.assign(time=1_700_000_000 + ratings.index.to_numpy() % 500 * 86_400)


def pairs(data):
    return set(data.to_frame()[["user", "item"]].itertuples(index=False))


def test_random_keeps_a_pair_on_one_side(ratings):
    repeated = pd.concat([ratings, *[ratings[:20]] * 9])
    train, test = pc.split(repeated, test=0.25)
    assert not pairs(train) & pairs(test)
    assert len(train) + len(test) == len(repeated)
    assert len(test) == pytest.approx(len(repeated) / 4, abs=10)
    assert (
        pairs(pc.split(repeated[::-1], test=0.25)[1]) == pairs(test) != pairs(pc.split(repeated, test=0.25, seed=1)[1])
    )


def test_time_is_the_default_given_times(timed):
    train, test = pc.split(timed)
    assert train.times.max() < test.times.min()
    assert len(test) == pytest.approx(len(timed) / 5, abs=5)
    assert "time" in test.protocol


def test_last_leaves_every_user_a_row(timed):
    timed = pd.concat([timed, pd.DataFrame([{"user": 1, "item": 1, "rating": 3, "time": 1}])], ignore_index=True)
    train, test = pc.split(timed, by="last", test=2)
    expected = last_rows(timed, 2)
    assert pairs(test) == pairs(pc.read(expected))
    assert train.n_users == timed.user.nunique()


def test_last_keeps_a_basket_on_one_side():
    orders = {"user": [1] * 5 + [2] * 3, "item": range(8), "time": [1, 2, 2, 3, 3, 7, 7, 7]}
    assert sorted(pc.split(orders, by="last")[1].to_frame().item) == [3, 4]
    assert sorted(pc.split(orders, by="last", test=3)[1].to_frame().item) == [1, 2, 3, 4]


def test_parts_keep_the_scale_and_drop_absent_ids():
    rows = [(1, 1, 1, 1), (1, 2, 5, 2), (2, 3, 4, 3)]
    train, test = pc.split(rows, test=1)
    assert (train.n_users, test.n_items, test.scale) == (1, 1, train.scale)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"by": "time"}, "no times"),
        ({"by": "user"}, "Choose from"),
        ({"test": 1.5}, "share"),
        ({"test": 10**6}, "empty"),
    ],
)
def test_bad_splits(ratings, options, message):
    with pytest.raises(pc.PenchantError, match=message):
        pc.split(ratings, **options)


def test_filter_by_value_and_time(timed):
    data = pc.read(timed)
    assert pairs(data.filter(min_value=2, max_value=4)) == pairs(pc.read(timed.query("2 <= rating <= 4")))
    expected = pairs(pc.read(timed.query("1704067200 <= time < 1706745600")))
    as_dates = timed.assign(time=pd.to_datetime(timed.time, unit="s"))
    for source in (timed, timed.assign(time=timed.time * 1000), as_dates):
        assert pairs(pc.read(source).filter(since="2024-01-01", before="2024-02-01")) == expected
        assert pairs(pc.read(source).filter(since=2024, before=20240201)) == expected
    with pytest.raises(pc.DataError, match="none of the"):
        data.filter(min_value=9)


def test_minimum_counts_hold_together(ratings):
    expected, size = ratings, 0
    while len(expected) != size:
        size = len(expected)
        counts = (expected.groupby(side).user.transform("size") for side in ("user", "item"))
        expected = expected[(next(counts) >= 15) & (next(counts) >= 20)]
    assert 0 < size < len(ratings)
    repeated = pd.concat([ratings, ratings])
    assert pairs(pc.read(repeated).filter(min_per_user=15, min_per_item=20)) == pairs(pc.read(expected))
