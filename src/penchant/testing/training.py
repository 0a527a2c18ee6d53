"""Checks of settings, of training, and of the data that a model must cope with."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from penchant.errors import DataError, NotFittedError, PenchantError, SettingError, TrainingError
from penchant.io.read import read
from penchant.model.base import Model
from penchant.models.baseline import Baseline
from penchant.models.popular import Popular
from penchant.selection.evaluation import evaluate
from penchant.selection.splits import split
from penchant.testing.data import long_tailed, make_ratings
from penchant.testing.subject import (
    Promises,
    Subject,
    all_scores,
    expect,
    expect_correlated,
    expect_equal,
    expect_error,
    expect_finite,
    expect_same_arrays,
    rates,
    stored,
    temporary,
)

promises = Promises()


@promises.add
def fits(subject: Subject) -> None:
    """It trains on ratings from 1 to 5, for a goal that its tags name, and gives every pair a finite score."""
    expect_finite(subject.scores, "The scores")
    goal = subject.model.snapshot.goal
    expect(goal in subject.tags.goals, f"It trained for {goal}, and its tags have the goals {subject.tags.goals}.")


@promises.add
def settings_are_declared(subject: Subject) -> None:
    """Each setting has help and refuses nonsense. A fit leaves them as they were, and a copy is not fitted."""
    blank, copy = subject.blank, subject.model.clone_with()
    expect_equal(copy.get_params(), blank.get_params(), "The settings after a fit")
    with expect_error(NotFittedError, "fit", "Asking a copy for lists"):
        copy.recommend()
    for name, declared in blank.settings.items():
        expect(declared.help, f"The setting {name} has no help.")
        with expect_error(SettingError, name, f"{name}='nonsense'"):
            blank.clone_with(**{name: "nonsense"})


@promises.add
def beats_the_trivial_model(subject: Subject) -> None:
    """On planted tastes, a personal model is well ahead of `Baseline` or `Popular`."""
    train, test = split(make_ratings(400, 100), seed=1)
    model, personal = subject.fit(train), subject.tags.personal
    if rates(model):
        ours, trivial = (evaluate(one, test)["rmse"] for one in (model, Baseline().fit(train)))
        expect(ours < 0.95 * trivial or not personal, f"Its RMSE is {ours:.3f}, and Baseline's {trivial:.3f}.")
        expect(ours < np.std(np.asarray(test.values)), f"Its RMSE of {ours:.3f} is worse than the mean's.")
    else:
        ours, trivial = (evaluate(one, test)["ndcg@10"] for one in (model, Popular().fit(train)))
        expect(ours > 1.3 * trivial or not personal, f"Its nDCG@10 is {ours:.3f}, and Popular's {trivial:.3f}.")


@promises.add
def same_bits_at_any_thread_count(subject: Subject) -> None:
    """The same data and seed give the same arrays and lists: on any number of threads, unless a tag says not."""
    data, short = read(long_tailed()), subject.at_most(epochs=2)
    few, many = (1, 5) if subject.tags.thread_invariant else (2, 2)
    first, second = (subject.fit(data, threads=threads, **short) for threads in (few, many))
    third = type(first)(**first.resolved_params, threads=2).fit(data)
    for other in (second, third):
        expect_same_arrays(stored(other), stored(first), f"with threads={other.threads} and threads={few}")
    expect_equal(second.recommend(), first.recommend(), "The lists")


@promises.add
def resolved_params_give_the_same_model(subject: Subject) -> None:
    """A model that is made from `resolved_params` learns the same scores."""
    expect_equal(all_scores(subject.refit(subject.ratings)), subject.scores, "The scores")


@promises.add
def every_container_gives_the_same_scores(subject: Subject) -> None:
    """Files, frames and sparse matrices of the same rows give the same scores, and are left unchanged."""
    ratings = subject.ratings
    matrix = sparse.coo_array((ratings.rating, (ratings.user, ratings.item)))
    narrow = ratings.astype({"user": "uint16", "item": "float64", "rating": "int8"})
    before, expected = (narrow.copy(), matrix.data.copy()), all_scores(subject.sketch(ratings))
    with temporary("ratings.csv") as csv:
        ratings.to_csv(csv, index=False)
        ratings.to_parquet(parquet := csv.with_suffix(".parquet"))
        sources = {"CSV": csv, "Parquet": parquet, "Arrow": pa.table(ratings), "narrow types": narrow}
        sources |= {"COO": matrix, "CSR": matrix.tocsr(), "CSC": sparse.csc_matrix(matrix)}
        for name, source in sources.items():
            expect_equal(all_scores(subject.sketch(source)), expected, f"The scores from {name}")
    backwards = subject.fit(ratings.astype(str)[::-1])
    expect_equal(all_scores(backwards), subject.scores, "The scores from text, in reverse order")
    expect_equal(narrow, before[0], "The frame that was given")
    expect_equal(matrix.data, before[1], "The matrix that was given")


@promises.add
def any_rating_scale(subject: Subject) -> None:
    """The same ratings on another scale give much the same scores."""
    for low, high in ((-10, 10), (1, 100), (0, 1)):
        model = subject.fit(subject.ratings.assign(rating=low + (subject.ratings.rating - 1) * (high - low) / 4))
        expect_correlated(all_scores(model), subject.scores, 0.95, f"The scores for {low} to {high} and for 1 to 5")


@promises.add
def minute_ratings(subject: Subject) -> None:
    """Ratings near 1e-20, whose squares float32 cannot hold, give finite scores or one of Penchant's errors."""
    with suppress(PenchantError):
        model = subject.fit(subject.ratings.assign(rating=subject.ratings.rating * 1e-20), **subject.at_most(epochs=3))
        expect_finite(all_scores(model), "The scores")


@promises.when(lambda model: any(declared.is_learning_rate for declared in model.settings.values()))
def a_wild_learning_rate_is_an_error_or_harmless(subject: Subject) -> None:
    """With a learning rate of a million, the scores are finite, or the error says that training diverged."""
    for name, declared in subject.blank.settings.items():
        if declared.is_learning_rate:
            try:
                model = subject.fit(subject.ratings, **{name: declared.nearest(1e6)}, **subject.at_most(epochs=5))
                expect_finite(all_scores(model), "The scores")
            except TrainingError as error:
                expect("diverged" in str(error), f"The error is {error!r}.")


@promises.add
def a_few_wild_values(subject: Subject) -> None:
    """A few ratings of 99 leave the scores finite, and one that is missing is refused."""
    ratings = subject.ratings
    wild = ratings.assign(rating=ratings.rating.mask(ratings.index % 700 == 0, 99))
    expect_finite(all_scores(subject.fit(read(wild, liked=3))), "The scores")
    with expect_error(DataError, "", "A rating of NaN"):
        subject.fit(ratings.assign(rating=ratings.rating.mask(ratings.index == 700)))


@promises.add
def lopsided_counts(subject: Subject) -> None:
    """Counts of which nine in ten are 1 and the rest 660 give a finite model that has learned from them."""
    plays = subject.ratings[["user", "item"]].assign(plays=np.where(subject.ratings.item % 10 == 0, 660, 1))
    model = subject.fit(plays)
    expect_finite(scores := all_scores(model), "The scores")
    if rates(model):
        error = evaluate(model, plays)["rmse"]
        expect(error < 0.5 * plays.plays.std(), f"Its RMSE on the training rows is {error:.0f}.")
    else:
        share = len(model.recommend(n=5, include_seen=True).merge(plays)) / (5 * plays.user.nunique())
        expect(share > len(plays) / scores.size, f"Only {share:.0%} of users' best items are ones that they played.")


@promises.add
def next_to_no_data(subject: Subject) -> None:
    """With one user, one item, or a user who has rated everything, all answers are finite."""
    cases = {
        "one user": [(1, 1, 5), (1, 2, 1)],
        "one item": [(1, 1, 5), (2, 1, 1)],
        "three users": [*((1, item, 4 + item % 2) for item in range(5)), (2, 0, 5), (3, 9, 1)],
    }
    for name, rows in cases.items():
        model = subject.fit(rows)
        expect_finite(all_scores(model), f"With {name}, the scores")
        expect_finite(model.recommend().score, f"With {name}, the lists' scores")
        expect_finite(model.similar_items().score, f"With {name}, the similarities")
        expect_finite(model.explain(1, 1).contribution, f"With {name}, the contributions")


@promises.add
def clicks(subject: Subject) -> None:
    """Given rows without ratings, it ranks for every user, or refuses and names the models that do."""
    plain, ones = read(subject.ratings[["user", "item"]]), read(subject.ratings.assign(rating=1))
    for rows, params in ((plain, {}), (ones, subject.at_most(epochs=2))):
        if subject.blank.goal_for(rows.scale) == "rating":
            with expect_error(DataError, "ranking model.*WMF", "Training for ratings on clicks"):
                subject.fit(rows)
        else:
            expect(not subject.fit(rows, **params).recommend().fallback.any(), "Some users get the popular items.")


@promises.add
def the_latest_rating_of_a_pair_wins(subject: Subject) -> None:
    """An earlier rating of the same pair is counted as a repeat, and its value changes no score."""

    def after(rating: float) -> Model:
        earlier = subject.ratings[:50].assign(rating=rating, time=1)
        return subject.sketch(pd.concat([subject.ratings.assign(time=2), earlier]))

    model, other = after(2.0), after(5.0) if subject.tags.uses_order else subject.sketch(subject.ratings)
    expect_equal(all_scores(model), all_scores(other), "The scores")
    expect_equal(model.info()["repeats"], 50, "The number of repeats")


@promises.add
def text_ids(subject: Subject) -> None:
    """Ids that are text give the same lists as numbers in the same order."""
    ratings = subject.ratings
    lists = subject.fit(ratings.assign(user=ratings.user.map("u{:04}".format), item=ratings.item.map("é{}".format)))
    found, expected = lists.recommend(), subject.model.recommend()
    expect_equal(found.item.tolist(), [f"é{item}" for item in expected.item], "The items")
    expect_equal(found.user[0], "u0010", "The first user")
