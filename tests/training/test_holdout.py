"""What is held out for stopping and tuning, against the same rules on a frame."""

import numpy as np
import pandas as pd
import pytest

import penchant as pc
from penchant.data.dataset import Dataset
from penchant.training.holdout import hold_out
from penchant.training.loop import Loop


def make_log(seed, sessions, strangers=0):
    """Regular users come back all year, and sessions last minutes. No pair repeats, and many times tie."""
    generator = np.random.default_rng(seed)
    user = generator.integers(1500 if sessions else 300, size=9000)
    time = 20 * user + generator.integers(6, size=9000) if sessions else generator.integers(365, size=9000)
    user = np.where((time > 340) & (generator.random(9000) < strangers), 1000 + user % 40, user)
    log = pd.DataFrame({"user": user, "item": generator.integers(400, size=9000), "time": time})
    return log.drop_duplicates(["user", "item"], ignore_index=True)


def sides(log, goal="ranking", seed=0):
    """The validation, and the log's rows that are trained on, that are targets, and that visitors bring."""
    data = Dataset.of(pc.read(log))
    validation = hold_out(data, goal, seed)
    parts = validation.training.histories, validation.held_out, validation.visits
    frames = [data.interactions(part).to_frame()[["user", "item"]].merge(log) for part in parts if part]
    assert validation.training.events.size == len(frames[0])
    return validation, *frames


@pytest.mark.parametrize("seed", range(5))
def test_regular_users_are_judged_on_the_last_stretch(seed):
    log = make_log(seed, sessions=False)
    _, training, held = sides(log)
    assert training.time.max() < held.time.min()
    assert len(training) + len(held) == len(log)
    assert len(held) == pytest.approx(len(log) / 10, abs=log.time.value_counts().max() / 2 + 1)


@pytest.mark.parametrize("seed", range(5))
def test_newcomers_in_the_stretch_are_judged_from_their_own_earlier_events(seed):
    validation, training, held, brought = sides(make_log(seed, sessions=False, strangers=0.4))
    assert set(brought.user) == set(held.user) - set(training.user) != set()
    assert training.time.max() < brought.time.min()
    assert (brought.groupby("user").time.max() < held[held.user >= 1000].groupby("user").time.min()).all()
    model = pc.ItemKNN().fit(training)
    lists = validation.lists(
        validation.snapshot(model.snapshot.model, model.snapshot.model.train(validation.training, Loop("", False))), 5
    )
    data, last = validation.training, validation.ranked_users[-1]
    expected = model.recommend_one(history=brought.item[brought.user == data.users.values[last]].tolist(), n=5)
    assert len(set(data.items.listed(lists[-1])) & set(dict(expected))) >= 4


@pytest.mark.parametrize("seed", range(5))
def test_sessions_are_judged_on_their_latest_rows(seed):
    log = make_log(seed, sessions=True)
    _, training, held = sides(log)
    times = log.groupby("user").time
    cut = times.transform(lambda own: own.nlargest(max(1, round(len(own) / 10))).min())
    expected = log[(log.time >= cut) & (log.time > times.transform("min"))]
    assert set(held.itertuples(index=False)) == set(expected.itertuples(index=False))
    assert len(training) + len(held) == len(log)


def test_ratings_and_rows_without_times_are_held_out_at_random_in_any_order():
    log = make_log(0, sessions=False)
    for rows, goal in ((log.assign(rating=log.item % 5 + 1), "rating"), (log.drop(columns="time"), "ranking")):
        held, reordered, other_seed = (
            sides(one, goal, seed)[2] for one, seed in ((rows, 0), (rows[::-1], 0), (rows, 1))
        )
        pd.testing.assert_frame_equal(held, reordered)
        assert not held.equals(other_seed)
        assert held.merge(log).time.mean() == pytest.approx(log.time.mean(), rel=0.1)


def test_too_few_rows_hold_nothing_out():
    assert hold_out(Dataset.of(pc.read(make_log(0, sessions=False)[:500])), "ranking", 0) is None


def test_tuning_holds_out_the_same_rows():
    log = make_log(0, sessions=False)
    reasons = pc.tune(pc.ItemKNN(), log, trials=1).choice.reasons
    assert f"on {len(sides(log)[2]):,} pairs: the last stretch" in reasons[-1]
