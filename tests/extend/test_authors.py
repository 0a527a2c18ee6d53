"""What an author of a model is likely to write either works, or is refused with the reason."""

import ast
import inspect
from dataclasses import fields
from importlib.metadata import EntryPoint

import numpy as np
import pytest
from conftest import ROOT, all_scores, dense
from scipy import sparse

import penchant as pc
from penchant.extend import Array, Change, DotScorer, Model, QueryVectors, SameForAll, Sparse, Tags, WeightScorer
from penchant.model import registry


def authored(arrays, train, scorer):
    """A model from three functions."""
    methods = {
        "arrays": lambda self: arrays,
        "train": lambda self, data, loop: train(data),
        "scorer": lambda self, snapshot: scorer(snapshot),
    }
    return type("Authored", (Model,), {"name": "authored", "tags": Tags(goals=("ranking",))} | methods)()


def by_weights(snapshot):
    return WeightScorer(snapshot.dataset, snapshot.learned["weights"])


@pytest.mark.parametrize("neighbors", [5, 300])
def test_rp3beta_is_its_formula(ratings, neighbors):
    likes = (dense(ratings) >= 3).astype(float)
    per_user, per_item = likes.sum(axis=1), likes.sum(axis=0)
    weights = (per_item**-0.7)[:, None] * (likes.T * per_user**-0.4 @ likes) * per_item**-0.3
    np.fill_diagonal(weights, 0)
    weights[weights < np.sort(weights)[:, -min(neighbors, 60), None]] = 0
    model = pc.RP3beta(alpha=0.7, beta=0.3, user_exponent=0.4, neighbors=neighbors).fit(ratings)
    np.testing.assert_allclose(all_scores(model), likes @ weights, rtol=1e-4)


def test_rp3beta_imports_only_what_any_author_can():
    tree = ast.parse(inspect.getsource(inspect.getmodule(pc.RP3beta)))
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]
    assert [node.module for node in imports] == ["penchant.extend"]


def test_the_manual_has_every_tag():
    page = (ROOT / "docs/extending.md").read_text()
    assert [field.name for field in fields(Tags) if f"| `{field.name}` |" not in page] == []


class Unpopular(pc.Popular):
    def scorer(self, snapshot):
        return SameForAll(-snapshot.fallback.popularity)


def test_a_subclass_loads_as_itself_or_is_refused(ratings, tmp_path):
    class Named(Unpopular):
        name = "unpopular"

    class Impostor(Unpopular):
        name = "popular"

    for kind in (Unpopular, Impostor):
        with pytest.raises(pc.WriteError, match=f"{kind.__name__} would not load as itself"):
            kind().fit(ratings).save(tmp_path / "m")
    with pytest.raises(pc.WriteError, match="Unpopular would not load as itself"):
        pc.Blend([Unpopular(), pc.RP3beta()], [1, 1]).fit(ratings).save(tmp_path / "m")
    assert not (tmp_path / "m").exists()
    (model := Named().fit(ratings)).save(tmp_path / "m")
    assert type(again := pc.load(tmp_path / "m")) is Named
    assert again.recommend_one(10) == model.recommend_one(10) != pc.Popular().fit(ratings).recommend_one(10)


@pytest.mark.parametrize(
    "declared, convert",
    [
        (Array("item", "item"), np.asarray),
        (Array("item", "item"), np.asfortranarray),
        (Array("item", "item", dtype=np.float64), np.asarray),
        (Array("item", "item", padded=True), np.ndarray.tolist),
        (Sparse("item", "item"), sparse.coo_array),
    ],
    ids=["float64", "by columns", "kept as float64", "lists", "SciPy"],
)
def test_an_unpadded_float64_matrix_scores_and_saves(ratings, declared, convert, tmp_path):
    ratings = ratings[ratings.item < 1000 + 7 * 37]  # No register is filled by 37 numbers.
    weights = np.random.default_rng(0).random((37, 37))
    model = authored({"weights": declared}, lambda data: {"weights": convert(weights)}, by_weights).fit(ratings)
    model.save(tmp_path / "m")
    expected = (dense(ratings) >= 3) @ weights
    for one in (model, pc.load(tmp_path / "m")):
        np.testing.assert_allclose(all_scores(one), expected, rtol=1e-5)
        np.testing.assert_allclose(one.recommend(n=1, include_seen=True).score, expected.max(axis=1), rtol=1e-5)


@pytest.mark.parametrize(
    "declared, learned, message",
    [
        ({"weights": Array("item", "item")}, np.ones((60, 59)), r"'weights' has the shape \(60, 59\), and not"),
        ({"weights": Array("rows", "columns")}, np.ones((59, 60)), r"weights have the shape \(59, 60\)"),
        ({"weights": Array("item", "item", dtype=np.int32)}, np.ones((60, 60)), "'weights' is not of the type"),
        ({"weights": Sparse("item", "item")}, np.ones((60, 60)), "'weights' is not of the type"),
        ({"weights": Array("item", "item")}, np.full((60, 60), np.nan), "not finite"),
        ({}, np.ones((60, 60)), "'weights' was learned, but is not declared"),
    ],
)  # fmt: skip
def test_a_wrong_array_is_an_error_of_fit(ratings, declared, learned, message):
    with pytest.raises(pc.TrainingError, match=message):
        authored(declared, lambda data: {"weights": learned}, by_weights).fit(ratings)


class Activity(DotScorer):
    """Every item's score is the user's number of ratings."""

    def __init__(self, snapshot):
        super().__init__(snapshot.learned["activity"].T, np.ones((snapshot.n_items, 1)))

    def fold_in(self, query):
        return QueryVectors(query.histories.lengths()[:, None], np.zeros(len(query)))


def activity(data):
    return {"activity": data.histories.lengths()[None]}


@pytest.mark.parametrize("axis", ["user", "people"])
def test_an_array_of_any_name_follows_its_users(ratings, axis, monkeypatch):
    """Under another axis nothing says whose rows they are, so it is learned again."""
    monkeypatch.setattr(Change, "is_slight", True)
    model = authored({"activity": Array(1, axis)}, activity, Activity).fit(ratings).forget([10, 40])
    counts = ratings.groupby("user").size().drop([10, 40]).tolist()
    assert all_scores(model)[:, 0].tolist() == counts
    assert all_scores(model.update([(1, 1000, 5)]))[:, 0].tolist() == [1, *counts]


def test_a_visitors_vector_may_be_of_any_type(ratings):
    model = authored({"activity": Array(1, "user")}, activity, Activity).fit(ratings)
    for one in (model, pc.Blend([model, pc.Popular()], [1, 0]).fit(ratings)):
        assert one.explain(item=1014, history=[1000, 1007]).contribution.tolist() == [1, 1]


@pytest.mark.parametrize(
    "scorer, message",
    [
        (lambda snapshot: None, "must return a Scorer"),
        (lambda snapshot: SameForAll(np.ones(59)), "is for 59 items, and the data has 60"),
        (Activity, "vectors for 119 users, and the data has 120"),
    ],
)
def test_a_scorer_of_another_size_is_an_error_of_fit(ratings, scorer, message):
    with pytest.raises(pc.TrainingError, match=message):
        authored({"activity": Array(1, 119)}, lambda data: {"activity": np.ones((1, 119))}, scorer).fit(ratings)


@pytest.mark.parametrize(
    "target, message", [("nowhere:Model", "cannot be imported"), ("penchant:WMF", "must lead to a model of that name")]
)
def test_a_bad_entry_point_is_named(target, message, monkeypatch):
    monkeypatch.setattr(registry, "entry_points", lambda group: [EntryPoint("bad", target, group)])
    monkeypatch.setattr(registry, "_installed", registry._installed.__wrapped__)
    with pytest.raises(pc.PenchantError, match=f"'bad'.* {message}"):
        registry.model_named("bad")
    assert registry.model_named("wmf") is pc.WMF
