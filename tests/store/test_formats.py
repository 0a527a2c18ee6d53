"""Every model's file: those of format 1 keep opening, and forged ones do no harm."""

import shutil
import traceback
import warnings
from contextlib import suppress
from dataclasses import replace
from functools import reduce

import numpy as np
import pandas as pd
import pytest
from conftest import rewrite
from format_1.make import FOLDER, answers, rows
from safetensors.numpy import load_file

import penchant as pc
from penchant.data.dataset import Deferred
from penchant.store.file import open_model_file
from penchant.store.layout import events_of_shards

FILES = sorted(FOLDER.glob("*.penchant"))
each_file = pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)


def test_every_model_of_the_first_release_has_one():
    assert len({type(pc.load(path)) for path in FILES}) == 23


@each_file
def test_a_file_of_format_1_gives_the_answers_that_it_gave(path):
    model = pc.load(path)
    np.testing.assert_allclose(answers(model), np.loadtxt(path.with_suffix(".txt")), rtol=2e-3, atol=2e-3)
    assert model.forget(["u0"]).info()["users"] == 13


def survives(path):
    """Each verb answers, or refuses in our own words. With bounds checking on, a stray read is an IndexError."""
    try:
        model = pc.load(path)
    except pc.ModelFileError:
        return
    verbs = (
        model.info, model.recommend, lambda: answers(model), lambda: model.similar_items(1),
        lambda: model.explain("u1", 2),
        lambda: model.predict([("u1", 2)], interval=0.5), lambda: (model.learning_curve, repr(model.choice)),
        lambda: model.update({"user": ["u1"], "item": [2], "rating": [3], "time": [99], "event": ["buy"]}),
        lambda: model.forget(["u2"]),
    )  # fmt: skip
    for verb in verbs:
        with suppress(pc.PenchantError), warnings.catch_warnings(action="ignore"):
            verb()


ARRAY_FORGERIES = (
    lambda array: array[:-1],
    lambda array: array[..., :-1].copy(),
    lambda array: np.concatenate([array, array]),
    lambda array: array[::-1].copy(),
    lambda array: array[None],
    lambda array: np.zeros_like(array),
    lambda array: (array.astype(np.int64) - 3).astype(array.dtype),
    lambda array: (array.astype(np.int64) * 1000 + 7).astype(array.dtype),
    lambda array: array.astype(np.float64 if array.dtype != np.float64 else np.int32),
)
VALUE_FORGERIES = (None, -1, 0, 3, 10**12, 1e30, "text", [], {}, True)


def places(value, path=()):
    parts = value.items() if isinstance(value, dict) else enumerate(value[:2]) if isinstance(value, list) else ()
    for key, part in parts:
        if key != "checksums":
            yield (*path, key)
            yield from places(part, (*path, key))


@each_file
@pytest.mark.parametrize("migrated", [False, True], ids=["format 1", "current"])
def test_a_forged_file_is_refused_or_harmless(path, migrated, tmp_path, request):
    generator, forged = np.random.default_rng(FILES.index(path)), tmp_path / "forged"
    if migrated:
        pc.load(path).save(path := tmp_path / "current")
    failures = []
    changes = [("array", name, at) for name in load_file(path) for at in range(len(ARRAY_FORGERIES))]
    changes += [("value", place, value) for place in places(open_model_file(path)[1]) for value in VALUE_FORGERIES]
    for at in generator.permutation(len(changes))[: request.config.getoption("forgeries")]:
        kind, where, how = changes[at]

        def change(arrays, description, _, kind=kind, where=where, how=how):
            if kind == "array":
                arrays[where] = ARRAY_FORGERIES[how](arrays[where])
            else:
                reduce(lambda part, key: part[key], where[:-1], description)[where[-1]] = how

        forged.unlink(missing_ok=True)
        shutil.copyfile(path, forged)
        rewrite(forged, change)
        try:
            survives(forged)
        except Exception as error:
            failures.append(f"{changes[at]}: {error!r} in {traceback.extract_tb(error.__traceback__)[-1].name}")
    assert not failures, "\n".join(failures)


@each_file
def test_a_migrated_file_is_saved_in_the_current_format_and_skips_the_rows_that_it_had(path, tmp_path):
    pc.load(path).save(tmp_path / "m")
    model, log = pc.load(tmp_path / "m"), rows()
    assert (open_model_file(tmp_path / "m")[0], answers(model)) == (2, answers(pc.load(path)))
    if path.stem == "wmf-events":
        log = log.drop(columns="rating").assign(event=np.where(log.item % 2, "buy", "view"))
    log = log[::2] if path.stem == "svdpp-views" else log
    report = model.update(pd.concat([log[:20], log[-1:].assign(time=99)])).last_update
    assert (report["rows"], report["skipped"]) == (1, 20)


def test_migration_undoes_the_fading():
    data = pc.load(FOLDER / "wmf-events.penchant").snapshot.dataset
    np.testing.assert_allclose(data.events.pair_matrix(data.scale, data.clock).data, data.histories.data, rtol=1e-6)
    last_users = data.events.take(np.array([data.users.find("u13")], np.int32))
    np.testing.assert_allclose(last_users.values[-1], 3 if last_users.items[-1] % 2 else 1, rtol=1e-4)


def test_a_longer_log_adds_only_its_surplus_to_merged_events():
    log = pd.DataFrame({"user": list("aaaabb"), "item": list("xxyxxz")})
    model = pc.Popular().fit(log[1:5])
    data = model.snapshot.dataset
    merged = events_of_shards(data.histories, None, None)
    model.adopt(replace(model.snapshot, dataset=replace(data, event_source=Deferred.of(merged))))
    assert model.update(log).last_update["rows"] == 2
    assert model.snapshot.dataset.histories.data.tolist() == [3, 1, 1, 1]
