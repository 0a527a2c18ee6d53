"""Every model in `pc.MODELS`, with each of its goals, solvers and losses, passes `penchant.testing`."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from conftest import all_scores, learned
from pandas.testing import assert_frame_equal
from sklearn.base import clone

import penchant as pc
from penchant.testing import checks_for
from penchant.testing.lifecycle import expect_to_resume


def forms():
    for model in pc.MODELS.values():
        yield model()
        for name in sorted({"by", "goal", "solver", "prior", "loss", "sampler"} & set(model.settings)):
            usual = model.settings[name].default or model.settings[name].choices[0]
            yield from (
                model(**{name: choice}) for choice in model.settings[name].choices if choice not in (usual, "binary")
            )
    yield pc.Integrated(factors=0)
    yield pc.FM(other_items=True, degree=3, epochs=100)
    yield pc.FM(other_users=True, epochs=60)


CHECKS = {form: checks_for(form) for form in forms()}


@pytest.mark.parametrize("check", [check for own in CHECKS.values() for check in own], ids=repr)
def test_conforms(check):
    check()


# The rest needs packages that the suite does not, or is more than is asked of others' models.


@pytest.fixture(params=list(CHECKS), ids=repr)
def blank(request):
    return request.param


@pytest.fixture
def subject(blank):
    return CHECKS[blank][0]._subject


@pytest.fixture
def model(subject):
    return subject.model


def test_works_with_polars_and_scikit_learn(blank, subject, model, ratings):
    np.testing.assert_array_equal(*(all_scores(subject.sketch(rows)) for rows in (pl.from_pandas(ratings), ratings)))
    assert_frame_equal(model.recommend(n=2, frame="polars").to_pandas(), model.recommend(n=2))
    assert clone(model).get_params() == blank.get_params()


def test_every_setting_is_filled_in(model):
    assert {name for name, value in model.resolved_params.items() if value is None} <= {"liked"}
    assert "lr" not in model.settings or model.settings["lr"].is_learning_rate


def test_ranks_clicks_unless_it_is_set_to_rate(blank, ratings):
    params = blank.get_params()
    rates = params.get("goal") == "rating" or (isinstance(blank, pc.FM) and params["solver"] == "als")
    expected = "ranking" if "ranking" in blank.tags.goals and not rates else "rating"
    assert blank.goal_for(pc.read(ratings[["user", "item"]]).scale) == expected


@pytest.mark.parametrize("blank", [form for form in CHECKS if isinstance(form, pc.FM)], ids=repr)
def test_order_is_not_read_unless_asked_for(subject, model, ratings):
    assert model.recommend_one(history=[1007, 1000], n=999) == model.recommend_one(history=[1000, 1007], n=999)
    timed = pd.concat([ratings.assign(time=2), ratings[:50].assign(rating=2.0, time=1)])
    np.testing.assert_array_equal(all_scores(subject.sketch(timed)), all_scores(subject.sketch(ratings)))


@pytest.mark.parametrize("form", [form for form in CHECKS if isinstance(form, pc.WMF)], ids=repr)
def test_a_fit_resumes_after_its_searches(form):
    expect_to_resume(form, shares=(0.95,))


def test_the_base_holds_only_what_no_item_brings(model, ratings):
    """The base is what is left of the score, so only this shows that the contributions are whole."""
    seen = ratings[ratings.user == 10].set_index("item").rating
    parts, snapshot = model.explain(10, 1413), model.snapshot
    if parts.method[0] != "exact":
        pytest.skip("contributions by leaving one out need not add up")

    def own(name, at=-1):
        return learned(model, name)[at] if name in snapshot.learned else 0

    base = own("mean") + own("item_biases") + own("item_means") * isinstance(model, pc.Baseline)
    if isinstance(model, pc.Popular | pc.Trending):
        base = (ratings.query("item == 1413").rating >= 3).sum() / (120_000 if isinstance(model, pc.Repeat) else 120)
    elif snapshot.goal == "rating" and isinstance(model, pc.ItemKNN | pc.TruncatedSVD):
        base = pc.Baseline().fit(ratings).predict([(10, 1413)], clip=False).score[0]
    elif isinstance(model, pc.AsymmetricSVD | pc.Integrated):
        base += own("user_biases", 0)
    if isinstance(model, pc.Integrated):
        pool = own("history_factors", (seen.index - 1000) // 7).sum(axis=0) / len(seen) ** 0.5
        base += own("item_factors") @ (own("user_factors", 0) - pool)
    assert parts.query("source == 'base'").contribution.sum() == pytest.approx(base, abs=2e-3)
