"""After any run of corrections and updates, a model holds what a plain list of events would."""

from copy import copy

import numpy as np
import pandas as pd
import pytest
from conftest import all_scores
from pandas.testing import assert_frame_equal
from test_exact_updates import START, PlainLog, events_of, frame, pairs_of, random_rows

import penchant as pc
from penchant.testing.data import make_ratings


class CorrectedLog(PlainLog):
    def __init__(self, rows):
        super().__init__(rows)
        self.dismissed, self.aliases = set(), {}

    def update(self, rows):
        return super().update([(user, self.aliases.get(item, item), *rest) for user, item, *rest in rows])

    def remove(self, pairs):
        self.events = [event for event in self.events if event[:2] not in pairs]
        self.dismissed -= set(pairs)

    def remove_items(self, items):
        self.events = [event for event in self.events if event[1] not in items]

    def merge_items(self, merges):
        self.aliases = {old: new for old, new in self.aliases.items() if old not in merges.values()} | merges
        for _ in merges:
            self.aliases = {old: merges.get(new, new) for old, new in self.aliases.items()}
            self.events = [(user, merges.get(item, item), *rest) for user, item, *rest in self.events]
            self.dismissed = {(user, merges.get(item, item)) for user, item in self.dismissed}

    def dismiss(self, pairs):
        self.dismissed |= set(pairs)

    def forget(self, users):
        self.events = [event for event in self.events if event[0] not in users]
        self.dismissed = {pair for pair in self.dismissed if pair[0] not in users}


def random_correction(generator, plain):
    """Items from 8 on are unknown, unless a merge has brought them."""
    users, items = generator.integers((0, 0), (7, 10), (3, 2)).T.tolist()
    pairs = [(f"u{user}", item) for user, item in zip(users, items, strict=True)]
    held = sorted({event[:2] for event in plain.events if event[0] != "keeper"} | plain.dismissed)
    pairs += [held[at] for at in generator.permutation(len(held))[:2]]
    first, second, third = generator.permutation(10)[:3].tolist()
    merges = [{first: second}, {first: third, second: third}, {first: second, second: third}][generator.integers(3)]
    return [
        ("remove", pairs), ("remove", pairs), ("remove_items", items[:2]), ("merge_items", merges), ("dismiss", pairs),
        ("forget", [pairs[0][0]]),
    ][generator.integers(6)]  # fmt: skip


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "kind, timed, half_life",
    [("count", False, None), ("count", True, 3), ("rating", False, None), ("rating", True, None)],
)
def test_any_run_of_corrections(kind, timed, half_life, seed, tmp_path):
    generator = np.random.default_rng(seed)
    rows = [("keeper", 20, 1, START if timed else None), ("keeper", 21, 5, START if timed else None)]
    rows += random_rows(generator, 30, timed)
    plain, model = CorrectedLog(rows), pc.Popular().fit(pc.read(frame(rows, kind), half_life=half_life))
    for step in range(24):
        if step % 3 == 2:
            plain.update(rows := random_rows(generator, 6, timed))
            model.update(frame(rows, kind)).save(tmp_path / "m")
            model = pc.load(tmp_path / "m")
        else:
            verb, named = random_correction(generator, plain)
            getattr(plain, verb)(named), getattr(model, verb)(named)
        assert events_of(model) == plain.in_order()
        assert pairs_of(model) == pytest.approx(plain.pairs(kind, half_life), rel=1e-5)
        assert set(model.dismissals().itertuples(index=False, name=None)) == plain.dismissed
        users, items = {one[0] for one in [*plain.events, *plain.dismissed]}, {event[1] for event in plain.events}
        assert [model.info()[name] for name in ("rows", "users", "items")] == [
            len(plain.events),
            len(users),
            len(items),
        ]
        listed = set(model.recommend(n=99, include_seen=True)[["user", "item"]].itertuples(index=False, name=None))
        assert listed == {(user, item) for user in users for item in items} - plain.dismissed


@pytest.mark.parametrize("model", [pc.SLIM(l2=5), pc.Baseline(), pc.Transitions(), pc.ItemKNN(neighbors=9)], ids=repr)
def test_a_small_model_is_as_if_fitted_on_the_corrected_data(model, ratings):
    ratings = ratings.assign(time=np.arange(len(ratings)))
    gone, merges = ratings[::50], {1000: 1007, 1014: 99}
    corrected = model.clone_with().fit(ratings)
    fresh = type(model)(**corrected.resolved_params)
    corrected.remove(gone).remove_items([1021]).merge_items(merges)
    fresh.fit(ratings.drop(gone.index).query("item != 1021").replace({"item": merges}))
    np.testing.assert_array_equal(all_scores(corrected), all_scores(fresh))


@pytest.mark.parametrize(
    "model", [pc.MF(epochs=60), pc.MF(solver="als"), pc.SVDpp(epochs=60), pc.WMF(), pc.BPR()], ids=repr
)
@pytest.mark.parametrize("count", [1, 8])
def test_removed_ratings_are_unlearned(model, count, ratings):
    """Some users get five stars for items that they would dislike, which are then removed."""
    model = model.clone_with(factors=8, epochs=model.epochs or 30)
    clean = model.clone_with().fit(ratings)
    wrong = clean.recommend(ratings.user.unique()[:12], n=999).groupby("user").tail(count)[["user", "item"]]
    misled = model.fit(pd.concat([ratings, wrong.assign(rating=5)]))
    right, before, after = (one.predict(wrong, clip=False).score for one in (clean, misled, copy(misled).remove(wrong)))
    assert (after - right).mean() < (0.9 if isinstance(model, pc.BPR) else 0.75) * (before - right).mean()


@pytest.mark.parametrize("model", [pc.PMF(epochs=3, factors=4), pc.ItemKNN(goal="ranking", neighbors=5)], ids=repr)
def test_a_large_model_follows_without_a_refit(model):
    rows = make_ratings(700, 400, 0.4)
    before = model.fit(rows).snapshot
    user, (first, second, third) = rows.user.iloc[0], rows.item.unique()[:3]
    model.remove(rows.query("user == @user")[5:]).remove_items([first]).merge_items({second: third})
    assert model.snapshot.metadata.unlearned_rows > 0 and model.snapshot.n_items == before.n_items - 2
    history = {item: value for (who, item), value in pairs_of(model).items() if who == user}
    items = {"item": rows.item.unique()[3:]}
    stored, visitor = model.predict(items | {"user": user + 0 * items["item"]}), model.predict(items, history=history)
    assert np.corrcoef(stored.score, visitor.score)[0, 1] > 0.9


def test_a_renamed_item_keeps_all_it_had(ratings):
    model = pc.MF(epochs=5).fit(ratings, titles={1000: "First", 1007: "Second", 1014: "Third"})
    before = model.predict([(10, 1000), (10, 1007)])
    after = model.merge_items({1000: 5000, "unknown": 1014}).predict([(10, 5000), (10, 1007)])
    assert_frame_equal(after, before.replace({"item": {1000: 5000}}))
    assert model.merge_items({5000: 1007, 1014: 1021}).predict([(10, 1007), (10, 1021)]).title.tolist() == [
        "Second",
        "Third",
    ]


@pytest.mark.parametrize("model", [pc.MF(epochs=2), pc.FM(epochs=2)], ids=repr)
def test_attributes_are_as_if_fitted_on_the_corrected_data(model):
    def described(model):
        data = model.snapshot.dataset
        cells, names = data.catalogue.columns["genre"].attribute.filled(), data.items.values.tolist()
        genres = cells.distinct.take(cells.codes).to_pylist()
        return names, dict(zip([*names, *(data.waiting.ids.values if data.waiting else ())], genres, strict=True))

    log = pd.DataFrame({"user": list("aabbcc"), "item": list("uvwxyv"), "rating": [1, 5, 4, 2, 3, 3]})
    table = pd.DataFrame({"item": list("uvwxpqr"), "genre": ["war", "war", "noir", "noir", "war", "opera", "noir"]})
    model.fit(log, item_features=table).remove([("a", "u")]).remove_items(["q"]).merge_items(
        {"w": "p", "x": "y", "r": "s"}
    )
    table = pd.DataFrame({"item": list("uvpys"), "genre": ["war", "war", "war", "noir", "noir"]})
    fresh = model.clone_with().fit(log[1:].replace({"item": {"w": "p", "x": "y"}}), item_features=table)
    assert described(model) == described(fresh)


def test_seen_events_views_and_context_are_corrected():
    log = pd.DataFrame({"user": list("aabb"), "item": list("xyyz"), "event": ["buy", "view", "buy", "buy"]})
    model = pc.Popular().fit(pc.read(log, weights={"view": 1, "buy": 5}, seen=["buy"]))
    assert set(dict(copy(model).merge_items({"x": "y"}).recommend_one("a"))) == {"z"}
    assert set(dict(model.remove(("b", "y")).recommend_one("b"))) == {"x", "y"}
    stars = log.drop(columns="event").assign(rating=[1, 5, 4, 2], device=["rare", "web", "web", "web"])
    viewed = (
        pc.SVDpp(epochs=2).fit(stars, implicit=[("a", "z"), ("b", "w")]).remove([("a", "z")]).merge_items({"w": "x"})
    )
    assert [viewed.explain(user, "y").item.dropna().sort_values().tolist() for user in "ab"] == [
        list("xy"),
        list("xyz"),
    ]
    machine = pc.FM(epochs=2).fit(stars, context=["device"]).remove([("a", "x")])
    assert machine.snapshot.dataset.events.context["device"].distinct.to_pylist() == ["web"]


def test_a_dismissal_holds_for_a_user_and_an_item_that_come_later(ratings):
    model = pc.MF(epochs=5).fit(ratings).dismiss([(1, 5), (1, 1000), (10, "gone")])
    model.update([(1, 1007, 5), (13, 5, 5)])
    for listed in (model.recommend_one(1, n=999), model.recommend_one(1, n=999, history=[1014], include_seen=True)):
        assert {5, 1000}.isdisjoint(dict(listed)) and not listed.fallback
    assert 1 not in set(model.audience([1000], n=999).user) and 1 in set(model.audience([1021], n=999).user)
    assert 1007 not in dict(model.dismiss((1, 1007)).recommend_one(1, include_seen="only"))
    assert_frame_equal(pc.Popular().fit(ratings).dismiss(model.dismissals()).dismissals(), model.dismissals())


def test_tables_are_read_as_the_training_data_was(write):
    model = pc.Popular().fit(pc.read(write("a,b\nx,1\ny,1\nx,2\nz,2\n"), user="b", item="a"))
    model.remove(write("a,b\ny,1\n", "pairs.csv")).merge_items(write("new,old\nx,z\n", "merges.csv")).remove([])
    assert pairs_of(model) == {(1, "x"): 1, (2, "x"): 2}


@pytest.mark.parametrize(
    "correct, message",
    [
        (lambda model: model.merge_items({"x": "y", "y": "z", "z": "x"}), "back to itself"),
        (lambda model: model.merge_items([("x", "y"), ("x", "z")]), "into two others"),
        (lambda model: model.merge_items(pd.DataFrame({"to": ["x"], "from": ["y"]})), "columns old and new"),
        (lambda model: model.merge_items({"x": ["y", "z"]}), "one new id for each"),
        (lambda model: model.remove_items(["x", "y"]), "no rows at all"),
        (lambda model: model.remove([("a", "x")]), "no likes at all"),
    ],
)
def test_a_refused_correction_changes_nothing(correct, message):
    model = pc.Popular().fit([("a", "x", 5), ("a", "y", 1), ("b", "y", 2), ("b", "x", 2)])
    before = model.snapshot
    with pytest.raises(pc.PenchantError, match=message):
        correct(model)
    assert model.snapshot is before


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("spell", [int, "{:06}".format, "sku-{}".format])
def test_a_log_that_still_has_the_old_ids_counts_once(ratings, tmp_path, timed, spell):
    log = ratings[["user"]].assign(item=ratings.item.map(spell), **{"time": ratings.index} if timed else {})
    a, b, c = map(spell, (1000, 1007, 5))
    pc.Popular().fit(log[:1500]).merge_items({a: b}).merge_items({b: c}).save(tmp_path / "m")
    model, fresh = pc.load(tmp_path / "m").update(log), pc.Popular().fit(log.replace({"item": {a: c, b: c}}))
    assert (model.last_update["rows"], model.last_update["skipped"]) == (len(log) - 1500, 1500)
    pd.testing.assert_frame_equal(model.recommend(), fresh.recommend())
