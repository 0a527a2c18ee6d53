"""What must hold for every model in `pc.MODELS`, and for each of its goals, solvers and losses."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from copy import copy

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from conftest import all_scores, learned, make_ratings, stored
from pandas.testing import assert_frame_equal
from scipy import sparse
from sklearn.base import clone

import penchant as pc
from penchant.scoring.scorer import Ranker
from penchant.training import checkpoint

UNPERSONAL = (pc.Popular, pc.Baseline)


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


@pytest.fixture(scope="module", params=list(forms()), ids=repr)
def blank(request):
    return request.param


@pytest.fixture(scope="module")
def model(blank, ratings):
    return clone(blank).fit(ratings)


@pytest.fixture
def seen(ratings):
    return ratings[ratings.user == 10].set_index("item").rating


def rates(model):
    return model.snapshot.goal == "rating"


def items_of(recommendations):
    return [item for item, _ in recommendations]


def two_tastes():
    """Users 0 to 29 like items 0 to 9, the others 10 to 19, and all like item 99."""
    generator = np.random.default_rng(1)
    rows = [(user, 99, 5.0) for user in range(60)]
    for user in range(60):
        own, other = np.arange(10) + 10 * (user >= 30), np.arange(10) + 10 * (user < 30)
        rows += [(user, item, 5.0) for item in generator.choice(own, 6, replace=False)]
        rows += [(user, item, 1.0) for item in generator.choice(other, 4, replace=False)]
    return pd.DataFrame(rows, columns=["user", "item", "rating"])


@pytest.mark.parametrize("count", [1, 37])
def test_a_block_has_the_bits_of_its_pairs(model, count):
    scorer = model.snapshot.scorer
    queries = scorer.stored(np.arange(count, dtype=np.int32))
    np.testing.assert_array_equal(scorer.score_all(queries, count), Ranker.score_all(scorer, queries, count))


class TestTraining:
    def test_beats_the_trivial_model(self, blank):
        train, test = pc.split(make_ratings(400, 100), seed=1)
        model = clone(blank).fit(train)
        if rates(model):
            ours, trivial = (pc.evaluate(m, test)["rmse"] for m in (model, pc.Baseline().fit(train)))
            assert ours < 0.95 * trivial or isinstance(model, UNPERSONAL)
            assert ours < test.values.std()
        else:
            ours, trivial = (pc.evaluate(m, test)["ndcg@10"] for m in (model, pc.Popular().fit(train)))
            assert ours > 1.3 * trivial or isinstance(model, UNPERSONAL)

    def test_same_bits_at_any_thread_count(self, blank, films):
        short = {"epochs": 2} if "epochs" in blank.settings else {}
        films = films.filter(min_per_item=15)
        counts = (2, 2, 2) if isinstance(blank, pc.EASE) else (1, 2, 5)  # LAPACK rounds by its thread count.
        fits = [clone(blank).set_params(threads=threads, **short).fit(films) for threads in counts]
        first, *others = (stored(model) for model in fits)
        for other in others:
            for name in first:
                np.testing.assert_array_equal(first[name], other[name], err_msg=name)
        assert_frame_equal(fits[0].recommend(), fits[2].recommend(), check_exact=True)

    def test_resolved_params_give_the_same_model(self, model, ratings):
        again = type(model)(**model.resolved_params).fit(ratings)
        np.testing.assert_array_equal(all_scores(again), all_scores(model))

    def test_every_container_gives_the_same_scores(self, blank, model, ratings, tmp_path):
        ratings.to_csv(tmp_path / "r.csv", index=False)
        ratings.to_parquet(tmp_path / "r.parquet")
        matrix = sparse.coo_array((ratings.rating, (ratings.user, ratings.item)))
        narrow = ratings.astype({"user": "uint16", "item": "float64", "rating": "int8"})
        sources = [tmp_path / "r.csv", tmp_path / "r.parquet", pl.from_pandas(ratings), pa.table(ratings)]
        sources += [matrix, matrix.tocsr(), sparse.csc_matrix(matrix), narrow, ratings.astype(str)[::-1]]
        before = narrow.copy(), matrix.copy()
        for source in sources:
            np.testing.assert_array_equal(all_scores(clone(blank).fit(source)), all_scores(model))
        assert_frame_equal(narrow, before[0])
        np.testing.assert_array_equal(matrix.data, before[1].data)

    @pytest.mark.parametrize("low, high", [(-10, 10), (1, 100), (0, 1)])
    def test_any_rating_scale(self, blank, model, ratings, low, high):
        stretched = ratings.assign(rating=low + (ratings.rating - 1) * (high - low) / 4)
        scores = all_scores(clone(blank).fit(stretched))
        assert np.corrcoef(scores.ravel(), all_scores(model).ravel())[0, 1] > 0.95

    def test_a_wild_learning_rate_is_an_error_or_harmless(self, blank, ratings):
        if "lr" not in blank.settings:
            pytest.skip("it has none")
        try:
            assert np.isfinite(all_scores(clone(blank).set_params(lr=1e6, epochs=5).fit(ratings))).all()
        except pc.TrainingError as error:
            assert "diverged" in str(error)

    def test_a_few_wild_values(self, blank, ratings):
        wild = ratings.assign(rating=ratings.rating.mask(ratings.index % 700 == 0, 99))
        assert np.isfinite(all_scores(clone(blank).fit(pc.read(wild, liked=3)))).all()

    def test_lopsided_counts(self, blank, ratings):
        plays = ratings[["user", "item"]].assign(plays=np.where(ratings.item % 10 == 0, 660, 1))
        model = clone(blank).fit(plays)
        assert np.isfinite(all_scores(model)).all()
        if rates(model):
            assert pc.evaluate(model, plays)["rmse"] < 0.5 * plays.plays.std()
        else:
            listed = model.recommend(n=5, include_seen=True).merge(plays)
            assert len(listed) / (5 * plays.user.nunique()) > len(plays) / all_scores(model).size

    @pytest.mark.parametrize(
        "rows",
        [
            [(1, 1, 5), (1, 2, 1)],
            [(1, 1, 5), (2, 1, 1)],
            [(1, item, 4 + item % 2) for item in range(5)] + [(2, 0, 5), (3, 9, 1)],
        ],
        ids=["one user", "one item", "everything or one"],
    )
    def test_next_to_no_data(self, blank, rows):
        model = clone(blank).fit(rows)
        assert np.isfinite(all_scores(model)).all()
        assert np.isfinite(model.recommend().score).all()
        assert np.isfinite(model.similar_items().score).all()
        assert np.isfinite(model.explain(1, 1).contribution).all()

    def test_clicks(self, blank, model, ratings):
        for clicks in (ratings[["user", "item"]], ratings.assign(rating=1)):
            if rates(model) and (
                len(blank.tags.goals) == 1
                or blank.get_params().get("goal")
                or blank.get_params().get("solver") == "als"
            ):
                with pytest.raises(pc.DataError, match=r"ranking model.*WMF"):
                    clone(blank).fit(clicks)
            else:
                assert not clone(blank).fit(clicks).recommend().fallback.any()

    def test_the_latest_rating_of_a_pair_wins(self, blank, model, ratings):
        earlier = ratings[:50].assign(rating=2.0, time=1)
        again = type(model)(**model.resolved_params).fit(pd.concat([ratings.assign(time=2), earlier]))
        np.testing.assert_array_equal(all_scores(again), all_scores(model))
        assert again.info()["repeats"] == 50

    def test_settings(self, blank, model):
        assert clone(model).get_params() == blank.get_params()
        with pytest.raises(pc.NotFittedError, match="fit"):
            clone(model).recommend()
        for name, declared in blank.settings.items():
            assert declared.help
            with pytest.raises(pc.SettingError, match=name):
                type(blank)(**{name: "nonsense"})
        left_out = {name for name, value in model.resolved_params.items() if value is None}
        assert left_out <= {"liked"}


class TestIds:
    def test_spellings_of_one_id(self, model):
        expected = model.recommend_one(10)
        assert all(model.recommend_one(same) == expected for same in ("10", 10.0, "10.0", np.int16(10)))
        lists = model.recommend(["10", "99"], n=1)
        assert lists.user.tolist() == [10, 99]
        assert lists.fallback.tolist() == [False, True]
        assert all(model.recommend_one(other).fallback for other in (-1, "010", 10.5, 10**30, "ann"))

    def test_text_ids(self, blank, model, ratings):
        named = ratings.assign(user=ratings.user.map("u{:04}".format), item=ratings.item.map("é{}".format))
        lists, expected = clone(blank).fit(named).recommend(), model.recommend()
        assert lists.item.tolist() == [f"é{item}" for item in expected.item]
        assert lists.user[0] == "u0010"


class TestLists:
    def test_are_the_sorted_pair_scores(self, model, ratings):
        snapshot = model.snapshot
        scores = pd.DataFrame(all_scores(model), snapshot.dataset.users.values, snapshot.dataset.items.values).stack()
        scores = scores.drop(list(zip(ratings.user, ratings.item, strict=True)))
        table = scores.rename_axis(["user", "item"]).rename("score").reset_index()
        expected = table.sort_values(["user", "score", "item"], ascending=[True, False, True]).groupby("user")
        lists = model.recommend(n=7)
        assert list(lists.columns) == ["user", "rank", "item", "score", "fallback"]
        assert_frame_equal(lists[table.columns], expected.head(7).reset_index(drop=True), check_exact=True)

    def test_do_not_depend_on_the_batch(self, model):
        everyone = model.recommend()
        for user, expected in list(everyone.groupby("user"))[::17]:
            assert_frame_equal(model.recommend(user), expected.reset_index(drop=True), check_exact=True)
            assert model.recommend_one(user) == list(zip(expected.item, expected.score, strict=True))

    def test_allow_and_deny(self, model, seen):
        best, second, third, fourth = items_of(model.recommend_one(10, n=4))
        for listed in (
            lambda **f: model.recommend([10], **f).item.tolist(),
            lambda **f: items_of(model.recommend_one(10, **f)),
        ):
            assert listed(n=5, allow={seen.index[0], third, "unknown"}) == [third]
            assert listed(n=5, allow=[]) == []
            assert listed(n=2, deny=[best, str(third)]) == [second, fourth]
            assert listed(allow=[best, second], deny=best) == [second]
            assert listed(allow={10: [fourth, second, seen.index[0]]}, deny=[second]) == [fourth]
            assert listed(allow={13: [best]}) == []
            assert listed(n=1, deny=pd.DataFrame({"user": [10, 13], "item": [best, second]})) == [second]

    def test_lists_for_each_user_agree_with_lists_for_all(self, model, ratings):
        some, users = ratings.item.unique()[:20].tolist(), [10, 13, "new", 10]
        for kind in ("allow", "deny"):
            each, common = (model.recommend(users, **{kind: ids}) for ids in (dict.fromkeys(users, some), some))
            assert_frame_equal(each, common, check_exact=True)

    def test_are_short_when_candidates_run_out(self, model, ratings, seen):
        catalogue = set(ratings.item)
        assert sorted(model.recommend(10, n=10**9).item) == sorted(catalogue - set(seen.index))
        assert sorted(items_of(model.recommend_one(10, n=999))) == sorted(catalogue - set(seen.index))
        assert set(model.recommend(10, n=999, include_seen=True).item) == catalogue
        assert model.recommend([]).empty

    def test_unknown_users_get_the_popular_items(self, model, ratings):
        likes = ratings[ratings.rating >= 3].groupby("item").size()
        popular = likes.sort_values(ascending=False, kind="stable").index[:4].tolist()
        for asked in ({"user": 99}, {"history": []}, {"history": ["unheard of"]}):
            found = model.recommend_one(n=3, deny=popular[:1], **asked)
            assert found.fallback
            assert items_of(found) == popular[1:]

    def test_a_history_that_links_to_nothing_gets_the_popular_items(self, blank, ratings):
        model = clone(blank).fit(pd.concat([ratings, pd.DataFrame([{"user": 1, "item": 1, "rating": 5.0}])]))
        assert model.recommend_one(1).fallback == model.recommend_one(history=[1]).fallback == (not rates(model))

    def test_follow_tastes(self, blank):
        model = clone(blank).fit(two_tastes())
        assert 99 not in set(model.recommend().item)
        assert 99 in items_of(model.recommend_one(0, n=11, include_seen=True))
        if not isinstance(model, UNPERSONAL):
            lists = model.recommend(n=2)
            assert ((lists.user >= 30) == (lists.item >= 10)).mean() > 0.95
            assert max(items_of(model.recommend_one(history={0: 5, 1: 5, 2: 5, 10: 1}, n=3, deny=[99]))) < 10

    def test_a_dislike_is_not_a_like(self, blank):
        model = clone(blank).fit(two_tastes())
        hater = model.recommend_one(history={0: 1, 1: 1, 15: 5}, n=3, deny=[99])
        assert isinstance(model, UNPERSONAL) or min(items_of(hater)) >= 10
        if not rates(model):
            only_dislikes = model.recommend_one(history={0: 1}, n=99)
            assert only_dislikes.fallback
            assert 0 not in items_of(only_dislikes)

    def test_one_top_rating_does_not_make_a_hit(self, blank, ratings):
        model = clone(blank).fit(pd.concat([ratings, pd.DataFrame([{"user": 10, "item": 1, "rating": 5.0}])]))
        assert (model.recommend(n=1).item == 1).mean() < 0.1

    def test_from_many_threads(self, model, ratings):
        users = ratings.user.tolist()[:400]
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(model.recommend_one, users)) == list(map(model.recommend_one, users))

    def test_other_frames(self, model):
        expected = model.recommend(n=2)
        assert_frame_equal(model.recommend(n=2, frame="polars").to_pandas(), expected)
        assert_frame_equal(model.recommend(n=2, frame="arrow").to_pandas(), expected)


class TestVisitors:
    def test_a_history_changes_nothing(self, model):
        before = all_scores(model)
        first = model.recommend_one(history=[1000, 1007], n=999)
        assert not first.fallback
        assert not {1000, 1007} & set(items_of(first))
        assert model.recommend_one(history=["1007", 1000, "unheard of"], n=999) == first
        assert model.recommend_one(history={1000: 4, 1007: 4}, n=999) == first
        np.testing.assert_array_equal(all_scores(model), before)

    def test_a_users_own_history_gives_much_their_scores(self, model, seen):
        own, visiting = (
            dict(model.recommend_one(n=999, **asked)) for asked in ({"user": 10}, {"history": seen.to_dict()})
        )
        assert own.keys() == visiting.keys()
        assert np.corrcoef(list(own.values()), [visiting[item] for item in own])[0, 1] > 0.8

    def test_a_history_adds_to_a_users_own(self, model, seen):
        best = model.recommend_one(10)[0][0]
        listed = items_of(model.recommend_one(10, history=[best], n=999))
        assert set(listed) == set(items_of(model.recommend_one(10, n=999))) - {best}


class TestPredictions:
    def test_keep_their_order_and_mark_fallbacks(self, model):
        pairs = pd.DataFrame({"item": [1007, 1000, 5, 1007, 5], "user": [13, 99, 10, 13, 99]})
        found = model.predict(pairs)
        assert list(found.columns) == ["user", "item", "score", "fallback"]
        assert_frame_equal(found[["item", "user"]], pairs)
        assert found.fallback.tolist() == [False, True, True, False, True]
        assert np.isfinite(found.score).all()
        assert model.predict(pairs[:0]).empty

    def test_ratings_are_clipped(self, model, ratings):
        raw, clipped = (model.predict(ratings, clip=clip).score for clip in (False, True))
        np.testing.assert_array_equal(clipped, raw.clip(1, 5) if rates(model) else raw)


class TestSimilarity:
    @pytest.mark.parametrize("side", ["item", "user"])
    def test_is_a_cosine(self, model, ratings, side):
        try:
            vectors = model.embeddings(side).astype(np.float64)
        except pc.SettingError:
            other = "user" if side == "item" else "item"
            vectors = (ratings.pivot(index=side, columns=other, values="rating") >= 3).astype(np.float64)
        units = vectors.div(np.linalg.norm(vectors, axis=1), axis=0).dropna()
        start = units.index[3]
        expected = (units @ units.loc[start]).drop(start).nlargest(5)
        found = getattr(model, f"similar_{side}s")([start], n=5)
        assert list(found.columns) == [side, "rank", "similar", "score", "fallback"]
        np.testing.assert_allclose(found.score, expected, atol=1e-5)
        assert start not in set(found.similar)

    def test_filters_and_unknown_items(self, model):
        first, second, third = model.similar_items(1000, n=3).similar
        assert model.similar_items(1000, n=2, deny=[second]).similar.tolist() == [first, third]
        assert model.similar_items(1000, allow={1000: [third, 1000]}).similar.tolist() == [third]
        assert model.similar_items("unheard of", n=3).fallback.tolist() == [True] * 3
        assert model.similar_items(n=999).score.between(-1, 1).all()


class TestExplanations:
    @pytest.mark.parametrize(
        "asked", [{"user": 10}, {"history": {1000: 5, 1007: 1, 1014: 4}}, {"user": 13, "history": [1000]}]
    )
    def test_match_the_score_served(self, model, asked):
        for item, score in model.recommend_one(n=3, **asked):
            parts = model.explain(item=item, **asked)
            assert (parts.score == np.float32(score)).all()
            assert parts[parts.source == "history"].contribution.is_monotonic_decreasing
            assert set(parts.method) in ({"exact"}, {"leave-one-out"})
            if parts.method[0] == "exact":
                assert parts.contribution.sum() == pytest.approx(score, abs=2e-4)

    def test_the_base_holds_only_what_no_item_brings(self, model, seen, ratings):
        """The base is what is left of the score, so only this shows that the contributions are whole."""
        parts, snapshot = model.explain(10, 1413), model.snapshot
        if parts.method[0] != "exact":
            pytest.skip("contributions by leaving one out need not add up")

        def own(name, at=-1):
            return learned(model, name)[at] if name in snapshot.learned else 0

        base = own("mean") + own("item_biases") + own("item_means") * isinstance(model, pc.Baseline)
        if isinstance(model, pc.Popular):
            base = (ratings.query("item == 1413").rating >= 3).sum() / 120
        elif rates(model) and isinstance(model, pc.ItemKNN | pc.TruncatedSVD):
            base = pc.Baseline().fit(ratings).predict([(10, 1413)], clip=False).score[0]
        elif isinstance(model, pc.AsymmetricSVD | pc.Integrated):
            base += own("user_biases", 0)
        if isinstance(model, pc.Integrated):
            pool = own("history_factors", (seen.index - 1000) // 7).sum(axis=0) / len(seen) ** 0.5
            base += own("item_factors") @ (own("user_factors", 0) - pool)
        assert parts.query("source == 'base'").contribution.sum() == pytest.approx(base, abs=2e-3)

    def test_name_the_history(self, model, seen):
        parts = model.explain(10, model.recommend_one(10)[0][0]).query("source == 'history'")
        assert dict(zip(parts.item, parts.value, strict=True)) == seen.to_dict()

    def test_point_at_the_right_taste(self, blank):
        model = clone(blank).fit(two_tastes())
        parts = model.explain(item=5, history={0: 5, 15: 5}).set_index("item").contribution
        assert isinstance(model, UNPERSONAL) or parts[0] > parts[15]

    def test_of_a_fallback(self, model):
        for user, item in ((99, 1000), (10, 5)):
            parts = model.explain(user, item)
            assert parts.fallback.all()
            assert parts.contribution.sum() == pytest.approx(model.predict([(user, item)], clip=False).score[0])


class TestFiles:
    def test_a_loaded_or_pickled_model_is_the_same(self, model, tmp_path):
        model.recommend_one(10)
        model.save(tmp_path / "m.penchant")
        for again in (pc.load(tmp_path / "m.penchant"), pickle.loads(pickle.dumps(model))):
            assert type(again) is type(model)
            assert (again.get_params(), again.info()) == (model.get_params(), model.info())
            assert_frame_equal(again.learning_curve, model.learning_curve)
            assert_frame_equal(again.recommend(), model.recommend(), check_exact=True)
            assert_frame_equal(again.explain(10, 1000), model.explain(10, 1000))
            assert again.recommend_one(history=[1000]) == model.recommend_one(history=[1000])


class TestUpdates:
    NEW = pd.DataFrame(
        {"user": [10, 10, 1, 1, 1, 13], "item": [5, 1000, 1000, 1007, 5, 5], "rating": [5, 5, 5, 4, 5, 4]}
    )

    def test_histories_merge_and_new_ids_work(self, model, seen):
        before, stale = all_scores(model), model.recommend_one(10, n=999)
        updated = copy(model).update(self.NEW)
        assert updated.last_update.items() >= {"new_users": 1, "new_items": 1}.items()
        assert set(items_of(updated.recommend_one(10, n=999))) == set(items_of(stale)) - {1000}
        assert set(updated.explain(10, 1014).query("source == 'history'").item) == {*seen.index, 5, 1000}
        assert not updated.recommend_one(1).fallback
        assert 5 in items_of(updated.recommend_one(16, n=999))
        assert np.corrcoef(all_scores(updated)[1:, 1:].ravel(), before.ravel())[0, 1] > 0.9
        np.testing.assert_array_equal(all_scores(model), before)

    def test_a_retry_counts_once_even_after_saving(self, model, tmp_path):
        copy(model).update(self.NEW).save(tmp_path / "m")
        once, twice = pc.load(tmp_path / "m"), pc.load(tmp_path / "m").update(self.NEW)
        assert (twice.last_update["rows"], twice.last_update["skipped"]) == (0, 6)
        np.testing.assert_array_equal(all_scores(twice), all_scores(once))

    def test_a_failed_one_changes_nothing(self, model):
        target = copy(model)
        with pytest.raises(pc.DataError, match="ratings from 1 to 5"):
            target.update(self.NEW.assign(rating=80))
        assert target.snapshot is model.snapshot

    def test_a_forgotten_user_leaves_the_file(self, blank, ratings, tmp_path):
        ratings = ratings[ratings.user != 13]  # Now no other table has as many rows as there are users.
        model = clone(blank).fit(ratings.assign(user=ratings.user.map("person{:04}".format)))
        before, sizes = (
            all_scores(model),
            {name: len(array) for name, array in model.snapshot.learned.items()},
        )
        model.forget(["person0010", "nobody"]).save(tmp_path / "m")
        again = pc.load(tmp_path / "m")
        assert b"person0010" not in (tmp_path / "m").read_bytes()
        assert again.recommend_one("person0010").fallback
        assert again.info()["rows"] == (ratings.user != 10).sum()
        assert [name for name, array in again.snapshot.learned.items() if len(array) == sizes[name] == 119] == []
        assert np.corrcoef(all_scores(again).ravel(), before[1:].ravel())[0, 1] > 0.98


class TestCheckpoints:
    @pytest.mark.parametrize("share", [0.3, 0.95])
    def test_a_fit_that_is_cut_off_resumes_to_the_same_bits(self, blank, share, tmp_path, monkeypatch):
        data, path, writes = make_ratings(200, 300, 0.06), tmp_path / "checkpoint", []
        few = {"epochs": 6} if "epochs" in blank.settings and (share < 0.5 or not isinstance(blank, pc.WMF)) else {}
        model, write = clone(blank).set_params(**few), checkpoint.write_model_file

        def counted(*arguments):
            write(*arguments)
            writes.append(None)
            if len(writes) == stop:
                raise KeyboardInterrupt

        monkeypatch.setattr(checkpoint, "write_model_file", counted)
        monkeypatch.setattr(checkpoint, "_TIME_PER_SAVE", 0)
        stop = 0
        expected = stored(model.fit(data, checkpoint=path))
        assert not path.exists()
        if total := len(writes):
            stop = total + int(share * total) + 1
            with pytest.raises(KeyboardInterrupt):
                model.fit(data, checkpoint=path)
            with pytest.raises(pc.SettingError, match="not a checkpoint of this fit"):
                model.fit(data[1:], checkpoint=path)
            resumed = stored(model.fit(data, checkpoint=path))
            assert len(writes) <= 2 * total
            for name in expected:
                np.testing.assert_array_equal(resumed[name], expected[name], err_msg=name)
