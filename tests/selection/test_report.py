"""What the report says first, and that it agrees with the model."""

import html
import re
import shlex

import pytest
from conftest import make_ratings

import penchant as pc
from penchant.cli import main
from penchant.selection import automatic
from penchant.selection.trials import TrialRunner


@pytest.fixture(scope="module")
def rows():
    return make_ratings(400, 100)


@pytest.fixture
def page(tmp_path):
    return tmp_path / "report.html"


def part(page, tag):
    return html.unescape(re.sub("<[^>]+>", " ", re.search(f"<{tag}>(.*?)</{tag}>", page.read_text("utf-8"), re.S)[1]))


def test_it_answers_first_and_its_command_trains_the_winner(rows, page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows.rename(columns={"user": "who"}).to_csv("my ratings.csv", index=False)
    flags = "--user-column who --liked 4 --unrated no --min-per-item 3 --models ease --grid l2=60 --report report.html"
    assert main(["compare", "my ratings.csv", *flags.split()]) == 0
    assert part(page, "h1") == "EASE(l2=60.0) won."
    assert re.search(r"than the simplest rule|as well as the simplest rule", part(page, "header"))
    assert "Higher is better" in page.read_text("utf-8")
    assert main(shlex.split(part(page, "pre"))[1:]) == 0
    model = pc.load("model.penchant")
    assert (repr(model), model.snapshot.scale.liked) == ("EASE(l2=60.0)", 4)


def test_labels_stay_text_and_out_of_the_pictures(rows, page):
    pc.compare({"<script>日本語": pc.MF(), "bad": pc.MF(lr=50, epochs=3)}, rows, report=page)
    assert "<script>" not in page.read_text("utf-8")
    assert "bad could not be trained" in part(page, "dl").partition("By how much")[0]


def test_new_and_repeated_items_are_shown_apart(rows, page):
    clicks = rows[["user", "item"]]
    test = clicks[9000:]
    pc.compare([pc.EASE(l2=50)], clicks[:10000], test=test, include_seen=True, report=page)
    model = pc.EASE(l2=50).fit(clicks[:10000])
    for include_seen in (False, "only"):
        assert f"{pc.evaluate(model, test, include_seen=include_seen)['ndcg@10']:.4f}" in page.read_text("utf-8")


@pytest.mark.parametrize("resumed", [False, True])
def test_a_search_shows_the_saved_model_with_one_score(rows, page, tmp_path, resumed):
    search = {"study": tmp_path / "study", "ranges": {"reg": (0.001, 10)}}
    base = pc.MF(factors=3, solver="als")
    model = pc.tune(base, rows, trials=4, report=page, **search)
    if resumed:
        model = pc.tune(base, rows, trials=1, report=page, **search)
    label = re.search(r"MF\(.*?\)", part(page, "table"))[0]
    assert "factors=3" in label
    assert eval(label, {"MF": pc.MF}).fit(rows).resolved_params == model.resolved_params
    assert f"{model.choice.score:.4f} against" in part(page, "header")
    assert re.search(rf"{re.escape(label)}\s+saved\s+{model.choice.score:.4f}", part(page, "table"))


def test_a_trials_score_is_the_mean_of_its_users(films):
    model = pc.RP3beta()
    runner = TrialRunner.of(model, model.fit(films).snapshot.dataset, None)
    trial = runner.run(model, {})
    assert runner.result("", trial, films.users).per_user["ndcg@50"].mean() == pytest.approx(trial.score)


def test_bad_news_comes_first(rows, page):
    model = pc.tune(pc.MF(epochs=2, biases=False), rows, trials=6, ranges={"lr": (1e-4, 1000)}, report=page)
    assert "no better than the simplest rule" in part(page, "h1")
    assert re.match(r"\s*What went wrong\?\s+\d of 6 trials failed", part(page, "dl"))
    assert repr(model.choice).startswith("No trial did better than Baseline()")


def test_little_data_gets_a_report_of_its_own(rows, page):
    page.write_text("an older run")
    pc.auto(rows[:50], seconds=1, report=page)
    assert part(page, "h1").startswith("Too little data")
    pc.compare([pc.EASE()], rows[rows.user < 30], report=page)
    assert part(page, "h1").startswith("Too little data")
    assert "Time and training" not in page.read_text("utf-8")


def test_auto_overruns_for_a_far_better_model(rows, page, monkeypatch):
    def slow(search, trials):
        return sum(1000 * (not isinstance(trial.model, pc.Popular)) for trial in trials)

    monkeypatch.setattr(automatic.AutoSearch, "refit_seconds", slow)
    model = pc.auto(rows, "ranking", seconds=1, models=["ease"], report=page)
    assert isinstance(model, pc.EASE)
    assert "more than the time given" in repr(model.choice)


def test_plots_take_a_model_or_say_what_they_take(rows):
    model = pc.MF().fit(rows)
    (line,) = pc.plots.learning_curves(model).axes[0].lines
    assert line.get_ydata().tolist() == model.learning_curve.validation.dropna().tolist()
    with pytest.raises(pc.SettingError, match="result of compare"):
        pc.plots.leaderboard(model)


def test_lists_that_are_too_short_are_named_first(rows, page):
    train, test = pc.split(rows)
    pc.compare({"theirs": pc.Popular().fit(train).recommend(n=3)}, train, test=test, report=page)
    assert "The lists of theirs hold 3 items at most" in part(page, "dl").partition("Could that")[0]
