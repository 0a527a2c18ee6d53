"""compare, tune, auto and Blend."""

import numpy as np
import pandas as pd
import pytest
from conftest import all_scores, make_ratings
from pandas.testing import assert_frame_equal
from scipy import stats

import penchant as pc
from penchant.selection.folds import make_folds


@pytest.fixture(scope="module")
def rows():
    return make_ratings(400, 100)


class TestCompare:
    def test_agrees_with_evaluate_and_adds_the_trivial_model(self, rows):
        (train, test), given = pc.split(rows), pc.MF(epochs=40)
        table = pc.compare([given, "itemknn"], train, test=test)
        assert table.rmse.is_monotonic_increasing
        scores = table.set_index("model").rmse
        assert scores["MF(epochs=40)"] == pytest.approx(pc.evaluate(pc.MF(epochs=40).fit(train), test)["rmse"])
        assert scores.idxmax() == "Baseline()"
        assert ((table.low < table.rmse) & (table.rmse < table.high)).all()
        assert table.coverage.between(0.1, 1).all()
        assert pc.evaluate(table.best, test)["rmse"] == pytest.approx(scores.min())
        with pytest.raises(pc.NotFittedError):
            given.recommend()

    def test_the_paired_test_is_students(self, rows):
        train, test = pc.split(rows[rows.rating >= 3][["user", "item"]])
        models, relevant = [pc.WMF(factors=3, epochs=5), pc.ItemKNN(neighbors=20)], test.to_frame()
        table = pc.compare(models, train, test=test, metrics="precision@5")
        hits = [model.fit(train).recommend(n=5).merge(relevant).groupby("user").size() for model in models]
        hits = [one.reindex(relevant.user.unique(), fill_value=0) for one in hits]
        assert table.p_value[1] == pytest.approx(stats.ttest_rel(*hits).pvalue, rel=0.1, abs=1e-3)
        assert table.high[0] - table.low[0] == pytest.approx(2 * 1.96 * max(hits, key=np.mean).sem() / 5, rel=0.02)

    def test_a_model_that_fails_is_a_row(self, rows):
        table = pc.compare([pc.MF(lr=50, epochs=5), pc.MF(epochs=5)], rows)
        assert "diverged" in table.error.iloc[-1]
        assert table.rmse.notna().sum() == 2

    def test_picks_models_that_suit(self, ratings):
        assert {"WMF()", "EASE()", "Popular()"} <= set(pc.compare(ratings[["user", "item"]]).model)

    def test_folds(self, rows):
        folds = make_folds(pc.read(rows), 4, None, 0)
        assert (
            sum(len(test) for _, test in folds)
            == len(rows)
            == len(pd.concat(t.to_frame() for _, t in folds).drop_duplicates())
        )
        assert all(train.to_frame().merge(test.to_frame(), on=["user", "item"]).empty for train, test in folds)
        timed = pc.read(rows.assign(time=rows.index // 7))
        for train, test in make_folds(timed, 3, None, 0):
            assert train.times.max() <= test.times.min()


class TestTune:
    def test_finds_better_than_a_bad_start_and_trains_on_all_rows(self, rows):
        model = pc.tune(pc.MF(solver="als", factors=4, epochs=5), rows, trials=12, ranges={"reg": (0.01, 100)})
        trials = model.choice.to_frame()
        assert len(trials) == 12
        assert model.choice.score == pytest.approx(trials.score.min())
        assert model.resolved_params["reg"] < 0.3
        assert (model.info()["rows"], model.resolved_params["factors"]) == (len(rows), 4)

    def test_failed_trials_do_not_end_it(self, rows):
        trials = pc.tune(pc.MF(epochs=5), rows, trials=12, ranges={"lr": (0.01, 1000)}).choice.to_frame()
        assert 0 < trials.outcome.str.contains("diverged").sum() < 12

    @pytest.mark.parametrize("kind", [pc.WMF, pc.MF, pc.BPR])
    def test_the_settings_that_it_names_give_that_model(self, rows, kind):
        train, held_out = pc.split(rows)
        model = pc.tune(kind(epochs=3), train, trials=2, validation=held_out)
        assert kind(**model.choice.params).fit(train).resolved_params == model.resolved_params

    def test_a_study_resumes(self, rows, tmp_path, write):
        for total in (3, 6):
            assert len(pc.tune(pc.EASE, rows, trials=3, study=tmp_path / "s").choice.trials) == total
        with pytest.raises(pc.SettingError, match="not a study"):
            pc.tune(pc.EASE, rows, trials=1, study=write("user,item"))


class TestAuto:
    @pytest.mark.parametrize("goal, metric", [("rating", "rmse"), ("ranking", "ndcg@10")])
    def test_gives_an_ordinary_model_that_says_why(self, rows, goal, metric, tmp_path):
        train, test = pc.split(rows)
        model, trivial = pc.auto(train, goal, seconds=3), (pc.Baseline if goal == "rating" else pc.Popular)().fit(train)
        gain = pc.evaluate(model, test)[metric] / pc.evaluate(trivial, test)[metric]
        assert gain < 0.8 if goal == "rating" else gain > 1.3
        model.save(tmp_path / "m")
        again = pc.load(tmp_path / "m")
        assert_frame_equal(again.recommend(), model.recommend())
        assert repr(again.choice).startswith("Chose")
        assert again.info()["rows"] == len(train)
        assert len(again.explain(10, 1000)) > 1

    def test_running_out_of_memory_ends_one_trial(self, rows, monkeypatch):
        monkeypatch.setattr(pc.EASE, "train", lambda *_: np.empty(1 << 60, np.uint8))
        model = pc.auto(rows, "ranking", seconds=2, models=["ease", "itemknn"])
        assert model.choice.to_frame().outcome.str.contains("out of memory").any()
        assert not model.recommend_one(10).fallback

    def test_too_few_rows_get_a_default_and_a_line(self, rows):
        for model in (pc.auto(rows[:20], seconds=1), pc.tune(pc.WMF, rows[:20])):
            assert "too few" in repr(model.choice)
            assert len(model.recommend(n=1))


class TestBlend:
    def test_is_the_weighted_sum_in_every_verb(self, ratings, tmp_path):
        members = [pc.WMF(factors=4, epochs=4), pc.EASE(l2=50)]
        pc.Blend(members, [0.3, 0.7]).fit(ratings).save(tmp_path / "m")
        blend = pc.load(tmp_path / "m")
        first, second = (all_scores(member.fit(ratings)) for member in members)
        np.testing.assert_allclose(all_scores(blend), 0.3 * first + 0.7 * second, atol=1e-6)
        lists = blend.recommend(n=3, include_seen=True)
        np.testing.assert_array_equal(lists.score.to_numpy().reshape(-1, 3), -np.sort(-all_scores(blend))[:, :3])
        parts = blend.explain(history=[1000, 1007], item=1014)
        assert parts.contribution.sum() == pytest.approx(parts.score[0], abs=1e-4)
        assert not blend.update([(1, 1000, 5), (1, 5, 5)]).forget([10]).recommend_one(1).fallback
        assert blend.recommend_one(10).fallback

    def test_finds_its_weights(self, rows):
        weights = (
            pc.Blend([pc.Baseline(), pc.MF(solver="als", factors=2, epochs=8)]).fit(rows).resolved_params["weights"]
        )
        assert sum(weights) == pytest.approx(1)
        assert weights[1] > 0.9

    def test_does_not_mix_goals(self, ratings):
        with pytest.raises(pc.SettingError, match="all predict ratings, or all rank"):
            pc.Blend([pc.MF(), pc.WMF()]).fit(ratings)
