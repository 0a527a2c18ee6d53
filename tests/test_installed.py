"""The main job and each extra that has builds for Python 3.15, where `make test-3.15` also runs these."""

import numpy as np
from conftest import ROOT

import penchant as pc
from penchant.cli import main


def test_train_recommend_and_update(tmp_path, capsys):
    model, titles = str(tmp_path / "films.penchant"), str(ROOT / "examples/movies.csv")
    assert main(["train", str(ROOT / "examples/ratings.csv"), "--items", titles, "-o", model]) == 0
    assert main(["recommend", model, "--user", "8", "--reasons"]) == 0
    assert len(capsys.readouterr().out.splitlines()) >= 11
    updated = pc.load(model).update({"userId": [9999], "movieId": [1], "rating": [5]})
    assert "Toy Story 2 (1999)" in updated.recommend_one(9999, n=20).titles


def test_tune_and_plot(films, tmp_path):
    assert len(pc.tune(pc.Baseline(), films, trials=3).choice.trials) >= 3
    pc.compare([pc.Baseline()], films).report(tmp_path / "report.html")
    assert "<img" in (tmp_path / "report.html").read_text()


def test_sklearn():
    features = np.random.default_rng(0).normal(size=(200, 3))
    assert pc.FMRegressor().fit(features, features[:, 0]).score(features, features[:, 0]) > 0.9


def test_excel(ratings, tmp_path):
    ratings.to_excel(tmp_path / "ratings.xlsx", index=False, engine="xlsxwriter")
    assert len(pc.read(tmp_path / "ratings.xlsx")) == len(ratings)
