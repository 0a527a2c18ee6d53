"""The training loop and settings, which all models share."""

import inspect

import numpy as np
import pytest
from conftest import all_scores, make_ratings
from threadpoolctl import threadpool_info, threadpool_limits

import penchant as pc
from penchant.models.factors import biased
from penchant.training.loop import Loop


@pytest.fixture(scope="module")
def larger():
    return make_ratings(300, 100)


def test_given_epochs_run_exactly(ratings):
    curve = pc.MF(epochs=7).fit(ratings).learning_curve
    assert curve.epoch.tolist() == list(range(1, 8))
    assert set(curve.stage) == {"fit"}
    assert curve.loss.is_monotonic_decreasing


def test_stops_at_the_best_epoch_and_then_trains_on_all_rows(larger):
    model = pc.MF(reg=0, lr=0.02).fit(larger)
    search, fit = (model.learning_curve.query("stage == @stage") for stage in ("search", "fit"))
    epochs = model.resolved_params["epochs"]
    assert len(fit) == epochs < len(search) < 100
    assert search.validation.iloc[epochs - 1] == pytest.approx(search.validation.min(), rel=2e-4)
    np.testing.assert_array_equal(all_scores(model), all_scores(pc.MF(reg=0, lr=0.02, epochs=epochs).fit(larger)))
    assert model.epochs is None


@pytest.mark.parametrize("model, metric", [(pc.MF(), "rmse"), (pc.WMF(epochs=3), "ndcg@50")], ids=repr)
def test_the_users_own_validation_rows(larger, model, metric):
    train, validation = pc.split(larger)
    last = model.fit(train, validation=validation).learning_curve.validation.iloc[-1]
    assert last == pytest.approx(pc.evaluate(model, validation, metric)[metric], rel=0.03)
    with pytest.raises(pc.DataError, match="No validation row"):
        model.fit(train, validation=[("x", "y", 5)])


@pytest.mark.parametrize("model", [pc.MF(), pc.SVDpp()], ids=repr)
def test_stopping_waits_for_the_factors_on_sparse_data(model):
    generator = np.random.default_rng(0)
    stars = (
        3
        + 0.45 * generator.normal(size=(400, 3)) @ generator.normal(size=(3, 200))
        + generator.normal(0, 0.4, (400, 200))
    )
    user, item = np.nonzero(generator.random(stars.shape) < 0.08)
    train, test = pc.split({"user": user, "item": item, "rating": stars[user, item]})
    assert pc.evaluate(model.fit(train), test)["rmse"] < 0.93 * pc.evaluate(pc.Baseline().fit(train), test)["rmse"]


def test_divergence_is_an_error_and_changes_nothing(ratings):
    model = pc.MF(epochs=3).fit(ratings)
    before = all_scores(model)
    with pytest.raises(pc.TrainingError, match=r"diverged in epoch \d+\. Lower any learning rate"):
        model.set_params(lr=5).fit(ratings)
    np.testing.assert_array_equal(all_scores(model), before)


def test_ctrl_c_changes_nothing(ratings, monkeypatch):
    model = pc.MF(epochs=3).fit(ratings)
    before = all_scores(model)

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(biased, "_descend", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(ratings[:100])
    np.testing.assert_array_equal(all_scores(model), before)


def test_blas_has_one_thread_inside_and_the_callers_after(ratings, monkeypatch):
    def counts():
        # The manual's example may have loaded FAISS, with a BLAS of its own that Penchant never calls.
        pools = (pool for pool in threadpool_info() if "faiss" not in pool["filepath"])
        return {pool["num_threads"] for pool in pools if pool["user_api"] == "blas"}

    inside = []
    pc.WMF(epochs=1).fit(ratings)
    monkeypatch.setattr(Loop, "check_finite", lambda self, arrays: inside.append(counts()) or arrays)
    with threadpool_limits(2, "blas"):
        outside = counts()
        pc.WMF(epochs=1).fit(ratings)
        assert (inside, counts()) == ([{1}], outside)


def test_progress_goes_to_standard_error_when_asked(ratings, capsys):
    pc.WMF(epochs=3).fit(ratings)
    assert capsys.readouterr() == ("", "")
    pc.WMF(epochs=3).fit(ratings, progress=True)
    out, error = capsys.readouterr()
    assert not out
    assert "3/3" in error


def test_a_model_too_large_is_refused_with_its_size(ratings, monkeypatch):
    monkeypatch.setattr("penchant.runtime.limits.memory_limit", lambda: 1e6)
    with pytest.raises(pc.TrainingError, match=r"GB.*fewer factors"):
        pc.WMF(factors=4096).fit(ratings)


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"factors": 0}, "factors must be a whole number, at least 1 and at most 4096, not 0"),
        ({"factors": 2.5}, "factors must be a whole number"),
        ({"factors": True}, "factors must be a whole number"),
        ({"reg": -1}, "reg must be a number, at least 0"),
        ({"lr": float("nan")}, "lr must be a number, above 0"),
        ({"lr": float("inf")}, "lr must be"),
        ({"solver": "adam"}, "solver must be sgd or als"),
        ({"biases": 1}, "biases must be true or false"),
        ({"n_factors": 8}, "Did you mean 'factors'"),
    ],
)
def test_nonsensical_settings(settings, message):
    with pytest.raises(pc.SettingError, match=message):
        pc.MF(**settings)


def test_settings_change_whole_or_not_at_all():
    model = pc.MF(factors=np.int64(8))
    with pytest.raises(pc.SettingError):
        model.set_params(factors=9, epochs=0)
    with pytest.raises(pc.SettingError):
        model.factors = -1
    assert repr(model) == "MF(factors=8)"
    assert inspect.signature(pc.WMF).parameters["solver"].default == "als"
