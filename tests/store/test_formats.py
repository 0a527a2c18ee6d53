"""Every model's file: those of format 1 keep opening, and forged ones do no harm."""

import shutil
import traceback
import warnings
from contextlib import suppress
from functools import reduce

import numpy as np
import pytest
from conftest import rewrite
from format_1.make import FOLDER, answers
from safetensors.numpy import load_file

import penchant as pc
from penchant.store.file import open_model_file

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
def test_a_forged_file_is_refused_or_harmless(path, tmp_path, request):
    generator, forged = np.random.default_rng(FILES.index(path)), tmp_path / "forged"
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
