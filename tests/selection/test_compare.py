"""Fitted models, seeds, grids, tables for papers and the gate."""

import numpy as np
import pandas as pd
import pytest
from conftest import make_ratings

import penchant as pc
from penchant.cli import main


@pytest.fixture(scope="module")
def rows():
    return make_ratings(300, 80)


@pytest.fixture(scope="module")
def stale_and_fresh(rows):
    """The fresh one has had some of the test rows, and the stale one has not."""
    clicks = rows[rows.rating >= 3][["user", "item"]]
    return pc.EASE(l2=50).fit(clicks[:800]), pc.EASE(l2=50).fit(clicks[:4500]), clicks[3500:], clicks[:4500]


def test_fitted_models_are_compared_as_they_are_on_the_same_targets(stale_and_fresh):
    old, new, test, seen = stale_and_fresh
    table = pc.compare({"old": old, "new": new}, test=test)
    targets = test.merge(seen, how="left", indicator=True).query("_merge == 'left_only'")[["user", "item"]]
    for label, model in (("old", old), ("new", new)):
        lists = model.recommend(targets.user.unique(), deny=seen)
        recalls = lists.merge(targets).groupby("user").size() / targets.groupby("user").size()
        assert table.set_index("model")["recall@10"][label] == pytest.approx(recalls.fillna(0).mean())
    assert table.best is new
    assert table.gain("old", "new") < 0
    assert "Popular()" in set(table.model)


def test_ratings_that_either_model_has_had_are_left_out(rows):
    old, new = (pc.MF(epochs=20).fit(rows[:count]) for count in (3000, 5000))
    table = pc.compare([old, new], test=rows[4000:])
    assert table.rmse[0] == pytest.approx(pc.evaluate(new, rows[5000:])["rmse"])


def test_a_fitted_model_is_never_trained_again_in_silence(stale_and_fresh, rows):
    old, new, *_ = stale_and_fresh
    with pytest.raises(pc.SettingError, match="clone_with"):
        pc.compare([old, new], rows)
    assert len(pc.compare([old.clone_with()], rows)) == 2
    with pytest.raises(pc.SettingError, match="has not been trained"):
        pc.compare([old, pc.WMF()], test=rows)


def test_the_gate_has_a_status_of_its_own(stale_and_fresh, tmp_path, capsys):
    old, new, test = (str(tmp_path / name) for name in ("old.penchant", "new.penchant", "today.csv"))
    stale_and_fresh[0].save(old), stale_and_fresh[1].save(new), stale_and_fresh[2].to_csv(test, index=False)
    assert main(["compare", old, new, "--test", test, "--fail-if-worse", "2%"]) == 0
    assert main(["compare", new, old, "--test", test, "--fail-if-worse", "2%"]) == 3
    assert "more than the 2% allowed" in capsys.readouterr().err
    assert main(["compare", new, old, "--test", test, "--fail-if-worse", "99%"]) == 0
    assert main(["compare", new, old, "--test", test, "--fail-if-worse", "2"]) == 1


def test_seeds_split_and_train_again(rows):
    table = pc.compare(pc.MF(epochs=10), rows, seeds=[3, 5])
    each = [
        pc.evaluate(pc.MF(epochs=10, seed=seed).fit(train), test)
        for seed in (3, 5)
        for train, test in [pc.split(rows, seed=seed)]
    ]
    scores, own = [result["rmse"] for result in each], table.set_index("model").loc["MF(epochs=10)"]
    assert (own.rmse, own.sd) == pytest.approx((np.mean(scores), np.std(scores, ddof=1)))
    assert table.per_fold.query("model == 'MF(epochs=10)'").rmse.tolist() == pytest.approx(scores)
    users = table.per_user.query("model == 'MF(epochs=10)' and seed == 5").set_index("user")
    pd.testing.assert_series_equal(users.mae, each[1].per_user.mae)


def test_a_grid_tries_just_the_listed_values(rows):
    grid, base = {"factors": [1, 2], "reg": [0.05, 5.0]}, pc.MF(solver="als", epochs=4)
    table, model = pc.compare(base, rows, grid=grid, folds=3), pc.tune(base, rows, grid=grid, folds=3)
    assert (len(table), len(table.per_fold), len(model.choice.trials)) == (5, 15, 4)
    assert {"factors": 2, "reg": 0.05}.items() <= model.resolved_params.items()
    assert (model.choice.score, model.info()["rows"]) == (table.rmse[0], len(rows))
    with pytest.raises(pc.SettingError, match="grid="):
        pc.tune(base, rows, ranges=grid)


@pytest.mark.parametrize("options", [{"allow": range(1000, 1300)}, {"liked": 5}, {"include_seen": True}], ids=str)
def test_the_options_of_evaluate_work(options):
    rows = make_ratings(600, 100)
    train, test = pc.split(rows)
    model = pc.EASE(l2=50, liked=options.get("liked")).fit(train)
    expected = pc.evaluate(model, test, "ndcg@10", **options)["ndcg@10"]
    assert pc.compare(pc.EASE(l2=50), rows, **options).set_index("model")["ndcg@10"]["EASE(l2=50.0)"] == expected
    tuned = pc.tune(
        pc.EASE, train, trials=1, ranges={"l2": (49.99, 50.0)}, metric="ndcg@10", validation=test, **options
    )
    assert tuned.choice.score == pytest.approx(expected, abs=2e-3)


def test_models_are_still_measured_where_most_test_users_are_new(films):
    table = pc.compare([pc.RP3beta()], films.filter(min_per_item=20))
    assert table["ndcg@10"][0] > 1.2 * table["ndcg@10"][1]
    assert "new users are judged from the first 80% of their own rows" in repr(table)


@pytest.mark.parametrize("test", [[(10, 1007)], [(10 + 3 * user, "unheard of") for user in range(50)]])
def test_too_little_data_gives_no_p_value(rows, test):
    table = pc.compare([pc.EASE()], rows[rows.item != 1007][["user", "item"]], test=test)
    assert table[["p_value", "low", "high"]].isna().all(axis=None)
    assert "Too little data" in repr(table)


def test_tables_for_papers(rows):
    table = pc.compare({"a_b & <c> | 5%": pc.MF(epochs=30)}, rows, folds=2)
    best, sd = f"{table.rmse[0]:.3f}", f"{table.sd[0]:.3f}"
    markdown, latex = table.to_markdown(digits=3).splitlines(), table.to_latex(digits=3).splitlines()
    assert markdown[0] == "| Model | rmse ↓ | mae ↓ |"
    assert markdown[2].startswith(rf"| a\_b \& \<c\> \| 5% | **{best}**±{sd} |")
    assert "†" in markdown[3]
    assert latex[7].startswith(
        rf"a\_b \& \textless{{}}c\textgreater{{}} \textbar{{}} 5\% & \textbf{{{best}}}$\pm${sd} &"
    )
    assert "".join(latex).isascii()
