"""Factorization machines and Bayesian factorization, against their definitions."""

from itertools import combinations
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from conftest import all_scores, dense, learned, make_ratings
from pandas.testing import assert_frame_equal
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks

import penchant as pc
from penchant.data.dataset import Dataset
from penchant.linalg.csr import CSR
from penchant.models.fm.cases import Cases
from penchant.models.fm.coordinates import Coordinates
from penchant.models.fm.descent import Descent
from penchant.models.fm.design import Block, Design, Part
from penchant.models.fm.encoding import Encoder
from penchant.models.fm.polynomials import Layout, power_sums
from penchant.models.fm.solver import Targets
from penchant.runtime.simd import padded


def as_rows(matrix):
    matrix = sparse.csr_array(matrix.astype(np.float32))
    return CSR(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), matrix.data, matrix.shape[1])


def naive(features, tables):
    """Σ over every set of m features, and every column, of the product of their v x."""
    return sum(
        np.prod([features[:, [at]] * table[at] for at in chosen], axis=0).sum(axis=1)
        for degree, table in enumerate(tables, 1)
        for chosen in combinations(range(features.shape[1]), degree)
    )


def blocks(generator, cases=60):
    """A design of three blocks, and the same written out."""
    parts = [generator.normal(size=(7, 3)) * (generator.random((7, 3)) < 0.7) for _ in range(3)]
    rows = generator.integers(7, size=(3, cases), dtype=np.int32)
    design = Design.of([Block({str(at): Part(as_rows(part))}, rows[at]) for at, part in enumerate(parts)])
    return design, np.hstack([part[chosen] for part, chosen in zip(parts, rows, strict=True)])


@pytest.mark.parametrize("degree", [1, 2, 3, 4, 5])
def test_the_fast_sums_equal_the_naive_ones(degree):
    generator, layout = np.random.default_rng(degree), Layout((1, 5, 3, 2, 2)[:degree])
    design, features = blocks(generator)
    tables = [generator.normal(0, 0.5, (9, size)).astype(np.float32) for size in layout.sizes]
    expected, lanes = naive(features, tables), list(map(padded, tables))
    sums = power_sums(design.matrix, lanes)
    np.testing.assert_allclose(Cases.plain(design.rows).scores(sums), expected, atol=1e-4)
    np.testing.assert_allclose(layout.expansion(power_sums(as_rows(features), lanes))[:, 0], expected, atol=1e-4)
    first, second, third = layout.expansion(sums)[design.rows]
    np.testing.assert_allclose(layout.joined(layout.joined(first, second), third)[:, 0], expected, atol=1e-4)


@pytest.mark.parametrize("degree", [1, 2, 3])
@pytest.mark.parametrize("solver", ["als", "sgd"])
def test_solvers_minimise_the_stated_objective(solver, degree):
    generator, layout = np.random.default_rng(0), Layout((1, 2, 2)[:degree])
    design, features = blocks(generator, 4000)
    targets = naive(features, [generator.normal(0, 0.6, (9, size)) for size in layout.sizes]).astype(np.float32)
    start = design, layout, Targets(targets, False), 0.3, generator
    machine = Coordinates(*start, [300.0] * degree) if solver == "als" else Descent(*start, [0.05] * degree, 0.3)
    penalties = 300 if solver == "als" else 0.05 * np.square(features).sum(axis=0)[:, None]

    def gradient():
        tables = [table[:, :size].astype(float) for table, size in zip(machine.tables(), layout.sizes, strict=True)]
        errors, slopes = naive(features, tables) + machine.intercept - targets, []
        for table in tables:
            for at in np.ndindex(table.shape):  # A prediction is linear in each weight.
                table[at] += 1
                slope = naive(features, tables) + machine.intercept - targets - errors
                table[at] -= 1
                slopes.append(errors @ slope + (penalties * table)[at])
        return np.linalg.norm(slopes)

    first = gradient()
    for epoch in range(150):
        machine.step(epoch)
    assert gradient() < (0.002 if solver == "als" else 0.03) * first


def test_on_ids_alone_it_is_matrix_factorization(ratings):
    machine = pc.FM(solver="als", factors=2, reg=3, bias_reg=3, epochs=300).fit(ratings)
    same = pc.MF(solver="als", factors=2, reg=0, ridge=3, bias_reg=0, bias_ridge=3, epochs=300)
    # FM learns its intercept, around which its biases then have mean 0. MF is told it.
    with mock.patch.object(Dataset, "mean", float(learned(machine, "item_biases").mean())):
        same.fit(ratings)
    np.testing.assert_allclose(all_scores(machine), all_scores(same), atol=0.01)


def test_with_the_rated_items_it_contains_svdpp(ratings):
    model = pc.FM(solver="als", factors=3, reg=3, other_items=True, epochs=5).fit(ratings)
    rated = ~np.isnan(dense(ratings))
    y = learned(model, "other_item_features")[:, 1:]
    pools = rated / np.sqrt(rated.sum(axis=1, keepdims=True)) @ y
    assert abs(pools).mean() > 0.02
    # What is left of a user's vector is a p_u of their own: the ridge solution for what the pool leaves.
    own, items = learned(model, "user_factors") - pools, learned(model, "item_factors")
    biases = learned(model, "user_biases")[:, None] + learned(model, "item_biases")
    np.testing.assert_allclose(all_scores(model), biases + (own + pools) @ items.T, atol=1e-4)
    settled = pc.FM(**model.resolved_params | {"epochs": 300}).fit(ratings)
    pools = rated / np.sqrt(rated.sum(axis=1, keepdims=True)) @ learned(settled, "other_item_features")[:, 1:]
    errors = np.nan_to_num(dense(ratings) - all_scores(settled))
    slopes = errors @ learned(settled, "item_factors") + errors.sum(axis=1, keepdims=True) * pools
    np.testing.assert_allclose(slopes / 3, learned(settled, "user_factors") - pools, atol=0.02)


@pytest.fixture(scope="module")
def cities():
    """People in city A like items 0 to 9, which are comedies; those in B like 10 to 19."""
    generator = np.random.default_rng(0)
    user, item = np.nonzero(generator.random((80, 20)) < 0.6)
    rows = pd.DataFrame({"user": user, "item": item, "rating": np.where((user < 40) == (item < 10), 5, 1)})
    users = pd.DataFrame(
        {"user": range(82), "city": ["A"] * 40 + ["B"] * 40 + ["A", "B"], "age": generator.normal(40, 9, 82)}
    )
    users.loc[[3, 50], ["city", "age"]] = None
    items = pd.DataFrame(
        {"item": range(22), "genres": ["Comedy|Short"] * 10 + ["Horror|Short"] * 10 + ["Comedy", "Horror"]}
    )
    return rows, {"user_features": users.drop(index=7), "item_features": items}


@pytest.mark.parametrize("settings", [{}, {"solver": "als"}, {"solver": "sgd"}, {"goal": "ranking"}], ids=str)
def test_attributes_serve_new_users_and_new_items(cities, settings, tmp_path):
    pc.FM(**settings).fit(cities[0], **cities[1]).save(tmp_path / "m")
    model, old = pc.load(tmp_path / "m"), range(20)
    for city, user, liked in (("A", 80, range(10)), ("B", 81, range(10, 20))):
        for found in (
            model.recommend_one(attributes={"city": city}, n=5, allow=old),
            model.recommend_one(user, 5, allow=old),
        ):
            assert not found.fallback
            assert {item for item, _ in found} <= set(liked)
    lists = model.recommend(range(80), n=1, allow=[20, 21])
    assert ((lists.user < 40) == (lists.item == 20)).mean() > 0.9
    assert model.recommend_one(attributes={"city": "Atlantis"}).fallback


def test_features_add_to_ids_and_survive_saving(ratings, tmp_path):
    genres = pd.DataFrame({"item": ratings.item.unique(), "genre": "Drama"})
    genres.to_csv(tmp_path / "genres.csv", index=False)
    model = pc.FM(epochs=30).fit(ratings, item_features=genres)
    assert all_scores(model).std(axis=1).mean() > 0.3
    pc.FM(epochs=30).fit(ratings, item_features=tmp_path / "genres.csv").save(tmp_path / "m")
    np.testing.assert_array_equal(all_scores(pc.load(tmp_path / "m")), all_scores(model))


def test_an_update_learns_a_new_city(cities):
    model, user, item = pc.FM(epochs=30).fit(cities[0], **cities[1]), *np.divmod(np.arange(2000), 20)
    assert model.recommend_one(attributes={"city": "C"}).fallback
    rows = pd.DataFrame({"user": 100 + user, "item": item, "rating": np.where(item % 4, 1, 5)})
    model.update(rows.sample(frac=0.5, random_state=0), user_features={"user": range(100, 200), "city": ["C"] * 100})
    found = model.recommend_one(attributes={"city": "C"}, n=5, allow=range(20))
    assert not found.fallback
    assert {item for item, _ in found} == {0, 4, 8, 12, 16}


@pytest.mark.parametrize("users", [[10], [10, 13]])
def test_forget_removes_what_only_those_users_had(ratings, users, tmp_path):
    people = pd.DataFrame({"user": np.sort(ratings.user.unique()), "city": ["oslo", "lima"] * 60})
    theirs, their_rows = people.user.isin(users), ratings.user.isin(users)
    people = people.assign(city=people.city.mask(theirs, "timbuktu"), income=np.where(theirs, 987654, people.user % 5))
    rows = ratings.assign(device=np.where(their_rows, "zeppelin", np.where(ratings.item % 2, "tv", "phone")))
    model, path = pc.FM(epochs=3).fit(rows, user_features=people, context="device"), tmp_path / "m"
    traces = b"timbuktu", b"zeppelin", b"987654"
    model.save(path)
    assert all(trace in path.read_bytes() for trace in traces)
    model.forget(users).save(path)
    numbers = [kind(987654).tobytes() for kind in (np.int64, np.float32, np.float64)]
    assert [trace for trace in (*traces, *numbers) if trace in path.read_bytes()] == []


@pytest.mark.parametrize("others", [0, 8])
@pytest.mark.parametrize("settings", [{}, {"other_users": True}], ids=str)
def test_ranking_puts_what_all_dislike_below_what_all_like(others, settings):
    generator = np.random.default_rng(0)
    rows = [(user, item, stars) for user in range(60) for item, stars in (("x", 5), ("y", 1))]
    rows += [(user, f"i{item}", 5) for user in range(62) for item in generator.permutation(others)[:3]]
    model = pc.FM(goal="ranking", **settings).fit(rows)
    lists = model.recommend(n=2, include_seen=True, allow=["x", "y"])
    assert (lists.query("rank == 1").item == "x").all()
    assert not others or model.recommend_one(history=["i0"], allow=["x", "y"])[0][0] == "x"


@pytest.fixture(scope="module")
def plain_tastes():
    """500 ratings to learn from, and the rest. Even users like even items, and odd ones odd."""
    generator = np.random.default_rng(0)
    user, item = np.divmod(generator.permutation(1600), 40)
    stars = (np.where(user % 2 == item % 2, 4.5, 1.5) + generator.normal(0, 0.5, 1600)).round().clip(1, 5)
    rows = pd.DataFrame({"user": user, "item": item, "rating": stars})
    return rows[:500], rows[500:]


def test_als_learns_from_a_few_hundred_ratings(plain_tastes):
    train, test = plain_tastes
    gibbs, als = (pc.evaluate(pc.FM(solver=solver).fit(train), test)["rmse"] for solver in ("gibbs", "als"))
    assert als < 1.15 * gibbs < 0.75
    features = [np.hstack([np.eye(40)[rows.user], np.eye(40)[rows.item]]) for rows in plain_tastes]
    assert pc.FMRegressor(solver="als").fit(features[0], train.rating).score(features[1], test.rating) > 0.8
    assert pc.FMClassifier(solver="als").fit(features[0], train.rating > 3).score(features[1], test.rating > 3) > 0.95


def test_als_keeps_its_usual_penalty_where_there_is_only_noise(plain_tastes):
    noise = plain_tastes[0].assign(rating=np.random.default_rng(0).integers(1, 6, 500))
    assert pc.FM(solver="als").fit(noise).resolved_params["reg"] == pytest.approx(12 * noise.rating.std(), rel=0.01)


@pytest.mark.parametrize("solver", ["gibbs", "sgd"])
def test_other_users_do_not_make_a_hit_of_one_rating(ratings, solver):
    rows = pd.concat([ratings, pd.DataFrame([{"user": 10, "item": 1, "rating": 5.0}])])
    for seed in range(3):
        assert (pc.FM(other_users=True, solver=solver, seed=seed).fit(rows).recommend(n=1).item == 1).mean() < 0.05


def test_bad_tables_of_attributes(cities):
    rows, users = cities[0], cities[1]["user_features"]
    with pytest.raises(pc.DataError, match="repeats an id"):
        pc.FM().fit(rows, user_features=pd.concat([users, users[:1].assign(city="C")]))
    with pytest.raises(pc.DataError, match="No id"):
        pc.FM().fit(rows, user_features=users.assign(user=users.user + 1000))
    with pytest.raises(pc.SettingError, match="FM takes them"):
        pc.MF().fit(rows, user_features=users)


@pytest.mark.parametrize("goal", ["rating", "ranking", "binary"])
def test_context_changes_lists_and_predictions_alike(goal):
    generator = np.random.default_rng(0)
    user, item = np.nonzero(generator.random((150, 20)) < 0.5)
    device = generator.choice(["phone", "tv"], len(user))
    good = (device == "phone") == (item < 10)
    rows = pd.DataFrame(
        {"user": user, "item": item, "rating": good * 1 if goal == "binary" else 1 + 4 * good, "device": device}
    )
    model = pc.FM(goal=goal, epochs=40).fit(rows, context="device")
    for name, liked in (("phone", range(10)), ("tv", range(10, 20))):
        lists = model.recommend(n=3, include_seen=True, context={"device": name})
        assert lists.item.isin(liked).mean() > (0.75 if goal == "ranking" else 0.95)
        scores = model.predict(lists[["user", "item"]].assign(device=name), clip=False).score
        np.testing.assert_allclose(scores, lists.score, atol=1e-4)
    if goal == "binary":
        np.testing.assert_allclose(model.predict(rows).score, good, atol=0.1)
    assert np.isfinite(model.predict(rows.assign(device="watch")).score).all()


def test_the_last_item_is_the_one_before_in_time():
    """People walk round a ring of items, so only the order tells what comes next."""
    starts = np.random.default_rng(0).integers(30, size=600)
    rows = pd.DataFrame(
        [(user, (at + step) % 30, step) for user, at in enumerate(starts) for step in range(5)],
        columns=["user", "item", "time"],
    )
    model = pc.FM(last_item=True, factors=32, epochs=30).fit(rows.sample(frac=1, random_state=0))
    assert (model.recommend(n=1).item.to_numpy() == (starts + 5) % 30).mean() > 0.8


@pytest.mark.parametrize(
    "model", [pc.BayesianMF(factors=6), pc.BayesianMF(factors=6, history=False), pc.FM(factors=6)], ids=repr
)
def test_intervals_hold_their_share_and_survive_saving(model, tmp_path):
    rows = make_ratings(400, 100)
    rows["rating"] += np.random.default_rng(0).normal(0, 0.3, len(rows))
    train, test = rows[3000:], rows[:3000]
    model.fit(train).save(tmp_path / "m")
    for share in (0.5, 0.9):
        found = model.predict(test, interval=share)
        assert test.rating.between(found.low, found.high).mean() == pytest.approx(share, abs=0.04)
    assert_frame_equal(pc.load(tmp_path / "m").predict(test, interval=0.9), found)
    known, stranger = model.predict([(10, 1000), (-1, 1000)], clip=False, interval=0.9).eval("high - low")
    assert stranger > known
    type(model)(**model.get_params() | {"epochs": 20}).fit(train).save(tmp_path / "short")
    assert (tmp_path / "m").stat().st_size < (tmp_path / "short").stat().st_size + 30_000


def test_other_models_have_no_intervals(ratings):
    with pytest.raises(pc.SettingError, match="BayesianMF"):
        pc.MF(epochs=1).fit(ratings).predict(ratings, interval=0.9)


@parametrize_with_checks([pc.FMRegressor(epochs=20, factors=4), pc.FMClassifier(epochs=20, factors=4)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("solver", ["gibbs", "als", "sgd"])
def test_estimators_find_an_interaction(solver):
    features = np.random.default_rng(0).choice([-1.0, 1.0], (3000, 6))
    target, matrix = features[:, 0] * features[:, 1], sparse.csr_array(features)
    for estimator in (pc.FMRegressor(solver=solver), pc.FMClassifier(solver=solver)):
        assert estimator.fit(matrix[500:], target[500:]).score(matrix[:500], target[:500]) > 0.9


def kinds(model, side="item"):
    return {
        field.column: field.kind
        for field in Encoder.learned(model.snapshot.dataset.attributes[side], calendar=False).fields
        if field.levels
    }


def test_tables_of_items_as_they_are_published(ratings, write):
    ids = ratings.item.unique()
    days = pd.date_range("1990-01-20", periods=60, freq="45D")
    lines = [
        f"{item}|Amélie {item} (1995)|{day:%d-%b-%Y}||http://x/{item}|{item % 2}"
        for item, day in zip(ids, days, strict=True)
    ]
    path = write("\n".join(lines).encode("latin-1"), "u.item")
    model = pc.FM(epochs=2).fit(ratings, item_features=path, titles=path)
    assert kinds(model) == {"2": "date", "5": "flag"}  # The empty column gives no feature.
    assert model.recommend_one(10).titles[0].startswith("Amélie")
    tracks = pd.DataFrame(
        {"id": ids, "track_name": [f"Song {item}" for item in ids], "artist": np.arange(60) % 7 + 1000}
    )
    model.fit(ratings, item_features=tracks.assign(artist_name=["A", "B"] * 30), titles=tracks)
    assert kinds(model) == {"artist": "number", "artist_name": "category"}


def test_a_flag_can_be_turned_off(cities):
    members = pd.DataFrame({"user": range(82), "member": [1] * 40 + [0] * 40 + [1, 0]})
    model = pc.FM(solver="als").fit(cities[0], user_features=members)
    for asked in ({}, {"user": 80}):
        found = model.recommend_one(**asked, attributes={"member": False}, n=3)
        assert not found.fallback
        assert min(item for item, _ in found) >= 10


def test_time_is_context_under_any_of_its_names(ratings, tmp_path):
    rows = ratings.assign(timestamp=1_700_000_000 + 3600 * ratings.rating.astype(int), device="tv")
    model = pc.FM(epochs=20).fit(rows, context=["timestamp", "device"])
    expected = model.predict(rows).score
    assert np.corrcoef(expected, rows.rating)[0, 1] > 0.95
    np.testing.assert_array_equal(model.predict(rows.rename(columns={"timestamp": "time"})).score, expected)
    rows.drop(columns="device").to_csv(tmp_path / "u.data", header=False, index=False)
    np.testing.assert_allclose(model.predict(tmp_path / "u.data").score, expected, atol=1e-4)
    with pytest.raises(pc.SettingError, match="read without 'device'"):
        model.predict(pc.read(rows))


def test_a_visitor_does_as_well_as_a_stored_user(films):
    train, test = (part.to_frame() for part in pc.split(films, "random"))
    late = train.user.drop_duplicates()[::5]
    model, test = pc.BayesianMF(epochs=60), test[test.user.isin(late)]
    stored = pc.evaluate(model.fit(train), test)["rmse"]
    model.fit(train[~train.user.isin(late)])
    errors = []
    for user, rows in test.groupby("user"):
        history = train[train.user == user].set_index("item").value.to_dict()
        scores = dict(model.recommend_one(history=history, n=99_999))
        errors += (rows.item.map(scores).clip(0.5, 5) - rows.value).dropna().tolist()
    assert np.sqrt(np.mean(np.square(errors))) < 1.01 * stored


def test_an_estimator_whose_fit_failed_is_not_fitted():
    features = np.eye(6)
    estimator = pc.FMClassifier(epochs=2).fit(features, [0, 1, 2] * 2)
    with pytest.raises(pc.DataError, match="one class"):
        estimator.fit(features, [7] * 6)
    with pytest.raises(NotFittedError):
        estimator.predict(features)
