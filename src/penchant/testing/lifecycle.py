"""Checks of saving, updating, forgetting, and resuming a fit."""

import pickle
from copy import copy
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd

from penchant.errors import DataError, SettingError
from penchant.io.read import read
from penchant.model.base import Model
from penchant.model.files import load
from penchant.store.file import write_model_file
from penchant.testing.data import make_ratings
from penchant.testing.subject import (
    Promises,
    Subject,
    all_scores,
    expect,
    expect_correlated,
    expect_equal,
    expect_error,
    expect_same_arrays,
    items_of,
    stored,
    temporary,
)
from penchant.training import checkpoint

promises = Promises()

_NEW = {"user": [10, 10, 1, 1, 1, 13], "item": [5, 1000, 1000, 1007, 5, 5], "rating": [5, 5, 5, 4, 5, 4]}
"""User 1 and item 5 are new."""


@promises.add
def a_loaded_or_pickled_model_is_the_same(subject: Subject) -> None:
    """From its file or a pickle, a model is of the same class and gives the same answers."""

    def answers(model: Model) -> dict[str, Any]:
        found = {"class": type(model), "settings": model.portable_params(), "info": model.info()}
        found |= {"learning curve": model.learning_curve, "list": model.recommend_one(10), "lists": model.recommend()}
        found |= {"explanation": model.explain(10, 1000), "visitor's list": model.recommend_one(history=[1000])}
        pair = np.zeros(1, np.int32)
        if model.snapshot.scorer.variances(pair, pair) is not None:
            found["intervals"] = model.predict({"user": [10, 13], "item": [1000, 1007]}, interval=0.9)
        return found

    expected = answers(subject.model)
    with temporary("model.penchant") as path:
        subject.model.save(path)
        copies = {"loaded": load(path), "pickled": pickle.loads(pickle.dumps(subject.model))}
    for how, again in copies.items():
        for name, found in answers(again).items():
            expect_equal(found, expected[name], f"The {how} model's {name}")


@promises.add
def an_update_merges_histories(subject: Subject) -> None:
    """After an update, old and new rows both count as seen, new ids work, and other scores stay much as they were."""
    model, before = subject.model, subject.scores
    stale, updated = set(items_of(model.recommend_one(10, n=999))), copy(model).update(pd.DataFrame(_NEW))
    report: Any = updated.last_update
    expect_equal((report["new_users"], report["new_items"]), (1, 1), "The numbers of new users and items")
    expect_equal(set(items_of(updated.recommend_one(10, n=999))), stale - {1000}, "The updated user's unseen items")
    history = set(updated.explain(10, 1014).query("source == 'history'").item)
    expect_equal(history, {*subject.seen.index, 5, 1000}, "The updated user's history")
    expect(not updated.recommend_one(1).fallback, "The new user gets the fallback.")
    expect(5 in items_of(updated.recommend_one(16, n=999)), "The new item is never listed.")
    expect_correlated(all_scores(updated)[1:, 1:], before, 0.9, "The scores before and after")
    expect_equal(all_scores(model), before, "The scores of a copy that was not updated")


@promises.add
def a_retried_update_counts_once(subject: Subject) -> None:
    """The same update again is skipped and reported, even after saving."""
    with temporary("model.penchant") as path:
        copy(subject.model).update(pd.DataFrame(_NEW)).save(path)
        once, twice = load(path), load(path).update(pd.DataFrame(_NEW))
    report: Any = twice.last_update
    expect_equal((report["rows"], report["skipped"]), (0, 6), "The numbers of rows counted and skipped")
    expect_equal(all_scores(twice), all_scores(once), "The scores")


@promises.add
def a_failed_update_changes_nothing(subject: Subject) -> None:
    """An update with ratings far off the scale is refused, and the model stays as it was."""
    target = copy(subject.model)
    with expect_error(DataError, "ratings from 1 to 5", "An update with ratings of 80"):
        target.update(pd.DataFrame(_NEW).assign(rating=80))
    expect(target.snapshot is subject.model.snapshot, "The model has changed.")


@promises.add
def a_forgotten_user_leaves_the_file(subject: Subject) -> None:
    """`forget` removes a user's id, events and rows of arrays, and leaves the others much as they were."""
    ratings = subject.ratings[subject.ratings.user != 13]  # Now no other table has as many rows as there are users.
    model = subject.fit(ratings.assign(user=ratings.user.map("person{:04}".format)))
    before, per_user = all_scores(model), [name for name, one in model.snapshot.learned.items() if 119 in one.shape]
    with temporary("model.penchant") as path:
        model.forget(["person0010", "nobody"]).save(path)
        expect(b"person0010" not in path.read_bytes(), "The id is still in the file.")
        again = load(path)
    expect(again.recommend_one("person0010").fallback, "The user still gets a list of their own.")
    expect_equal(again.info()["rows"], (ratings.user != 10).sum(), "The number of rows")
    for name in per_user:
        kept = 119 in again.snapshot.learned[name].shape
        expect(not kept, f'The array {name!r} has kept the user\'s row. Declare that axis as "user" in arrays().')
    expect_correlated(all_scores(again), before[1:], 0.98, "The others' scores before and after")


@promises.add
def corrections_reach_lists_and_the_file(subject: Subject) -> None:
    """A removed pair can be listed again; withdrawn, merged and dismissed items cannot. Other scores stay near."""
    model, before, rated = copy(subject.model), subject.scores, subject.seen.index[0]
    unwanted, withdrawn, old, new = items_of(model.recommend_one(10, n=4))
    model.remove([(10, rated)]).dismiss([(10, unwanted), (1, new)]).remove_items([withdrawn]).merge_items({old: new})
    with temporary("model.penchant") as path:
        model.save(path)
        again = load(path)
    listed = set(items_of(again.recommend_one(10, n=999)))
    expected = set(items_of(subject.model.recommend_one(10, n=999))) - {unwanted, withdrawn, old} | {rated}
    expect_equal(listed, expected, "The user's unseen items")
    newcomer = again.recommend_one(1, n=999)
    expect(newcomer.fallback and new not in items_of(newcomer), "A user with only a dismissal gets another list.")
    stay = ~subject.model.to_csr().columns.isin([withdrawn, old])
    expect_correlated(all_scores(again)[1:], before[:, stay], 0.85, "The scores before and after")


@promises.add
def a_fit_that_is_cut_off_resumes(subject: Subject) -> None:
    """Cut off early or late, a fit with a checkpoint goes on to the same bits. A trainer's `state` must be whole."""
    expect_to_resume(subject.blank.clone_with(**subject.at_most(epochs=6)))


def expect_to_resume(model: Model, shares: tuple[float, ...] = (0.3, 0.95)) -> None:
    """Cut the fit off after each of these shares of its steps."""
    frame = make_ratings(200, 300, 0.06)
    data, other = read(frame), read(frame[1:])
    with temporary("checkpoint") as path:
        total = _steps_of_fit(model, data, path)
        expected = stored(model)
        expect(not path.exists(), "The checkpoint is left after the fit.")
        for stop in sorted({int(share * total) + 1 for share in shares}) if total else ():
            with expect_error(KeyboardInterrupt, "", "Ctrl-C"):
                _steps_of_fit(model, data, path, stop)
            with expect_error(SettingError, "not a checkpoint of this fit", "Resuming on other data"):
                model.fit(other, checkpoint=path)
            left = _steps_of_fit(model, data, path)
            expect(stop + left <= total, f"After {stop} of {total} steps, it took {left} more.")
            expect_same_arrays(stored(model), expected, f"after a cut at step {stop} of {total}")


def _steps_of_fit(model: Model, data: Any, path: Path, stop: int | None = None) -> int:
    """How often it could have kept its work. At the time `stop`, it is interrupted."""
    steps = 0

    def write(*arguments: Any) -> None:
        nonlocal steps
        steps += 1
        if steps in (1, stop):  # Each would replace the one before.
            write_model_file(*arguments)
        if steps == stop:
            raise KeyboardInterrupt

    with patch.multiple(checkpoint, write_model_file=write, TIME_PER_SAVE=0):
        model.fit(data, checkpoint=path)
    return steps
