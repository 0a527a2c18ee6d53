"""How the settings that are left out are filled in."""

import numpy as np
import pandas as pd
import pytest
from conftest import make_ratings

import penchant as pc


def test_newcomers_in_the_hold_out_are_judged_before_the_epochs_are_known():
    log = make_ratings(400, 100).drop(columns="rating")
    log["time"] = np.arange(len(log)) + len(log) * (log.user < 40)
    model = pc.BPR(factors=4, lr=0.1).fit(log)
    assert model.resolved_params["epochs"] >= 15
    assert all(epoch.validation > 0 for epoch in model.snapshot.metadata.curve if epoch.stage == "search")


@pytest.mark.parametrize("kind", [pc.WMF, pc.BPR, pc.MF, pc.ItemKNN, pc.SLIM, pc.EASE])
def test_where_a_rule_is_trusted_only_the_users_own_rows_bring_a_search(kind, monkeypatch):
    train, held = pc.split(make_ratings(1000, 200), by="random", test=0.1)
    trained_on, train_once, trainer = [], kind.train, kind.trainer
    monkeypatch.setattr(kind, "train", lambda *given: trained_on.append(given[1].size) or train_once(*given))
    monkeypatch.setattr(kind, "trainer", lambda *given: trained_on.append(given[1].size) or trainer(*given))
    kind().fit(train)
    once = trained_on.copy()
    assert set(once) == {len(train)}
    kind().fit(train, validation=held)
    assert len(trained_on) > 2 * len(once)


@pytest.mark.parametrize("blank", [pc.MF(lr=0.01), pc.MF(reg=0.02), pc.WMF(reg=30), pc.BPR(lr=0.05)], ids=repr)
def test_a_setting_that_the_rule_did_not_assume_brings_stopping_back(blank):
    assert "search" in set(blank.set_params(factors=4).fit(make_ratings(1000, 200)).learning_curve.stage)


def sparse_clicks(taste):
    """Each click follows the user's own corner of the shop with the chance `taste`, and otherwise popularity."""
    generator = np.random.default_rng(0)
    user, popularity = generator.integers(4000, size=60_000), 1 / np.arange(5, 3005)
    common = generator.choice(3000, len(user), p=popularity / popularity.sum())
    own = user % 100 * 30 + generator.integers(30, size=len(user))
    return pd.DataFrame({"user": user, "item": np.where(generator.random(len(user)) < taste, own, common)})


@pytest.mark.parametrize("taste, is_raised", [(0, True), (0.8, False)])
def test_the_probe_raises_the_penalty_only_where_that_clearly_helps(taste, is_raised):
    train, test = pc.split(sparse_clicks(taste).drop_duplicates(), by="random", test=0.2)
    probed, by_rule = pc.WMF().fit(train), pc.WMF(epochs=6).fit(train)
    ours, plain = (pc.evaluate(model, test, "ndcg@10")["ndcg@10"] for model in (probed, by_rule))
    assert (probed.resolved_params["reg"] > by_rule.resolved_params["reg"]) == is_raised
    assert ours > 1.1 * plain if is_raised else ours == plain
