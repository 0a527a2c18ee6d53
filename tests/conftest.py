import json
import zlib
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import penchant as pc
from penchant.linalg.csr import CSR
from penchant.store.arrays import checksum
from penchant.testing.data import make_ratings
from penchant.testing.subject import all_scores as all_scores
from penchant.testing.subject import stored as stored

ROOT = Path(__file__).parents[1]


def pytest_addoption(parser):
    parser.addoption("--forgeries", type=int, default=15, help="how many forgeries of each model's file to try")


def dense(frame, value="rating"):
    """The values as a matrix in the order of the sorted ids, with NaN where there are none."""
    return frame.pivot(index="user", columns="item", values=value).to_numpy(np.float64)


def last_rows(frame, count):
    """Each user's latest rows with all that tie with them, but never the earliest time."""
    times = frame.groupby("user").time
    cut = times.transform(lambda own: own.nlargest(count).min())
    return frame[(frame.time >= cut) & (frame.time > times.transform("min"))]


def learned(model, name):
    return model.snapshot.learned[name].astype(np.float64)


def trainer_of(model, frame, implicit=None):
    """A fresh trainer, with the settings that `model` resolves to."""
    resolved = type(model)(**model.fit(frame, implicit=implicit).resolved_params)
    return resolved.trainer(model.snapshot.dataset, np.random.default_rng(0))


def copied(trainer):
    """A sparse matrix gives its entries, and under a name of its own their rows and columns."""
    arrays = trainer.arrays()
    sparse = {name: one for name, one in arrays.items() if isinstance(one, CSR)}
    arrays |= {name: one.data for name, one in sparse.items()}
    cells = {f"{name}/cells": (one.row_indices(), one.indices) for name, one in sparse.items()}
    return {name: array.astype(np.float64) for name, array in arrays.items()} | cells


def assert_descends(before, after, lr, objective, tolerance=0.03):
    """Each array moved by −lr times the objective's gradient, which is found by finite differences."""
    for name, start in before.items():
        gradient = np.zeros(start.size)
        for at in range(start.size):
            nudge = 1e-5 * (np.arange(start.size) == at).reshape(start.shape)
            gradient[at] = (
                objective(before | {name: start + nudge}) - objective(before | {name: start - nudge})
            ) / 2e-5
        step = (start - after[name]).ravel() / lr
        miss = np.linalg.norm(step - gradient) / np.linalg.norm(gradient)
        assert miss < tolerance, f"{name} is off by {miss:.1%}"


def rewrite(path, change):
    """Alter a file as a forger would, with checksums to match."""
    arrays = load_file(path)
    with safe_open(path, "np") as file:
        metadata = file.metadata()
    description = json.loads(metadata["description"])
    change(arrays, description, metadata)
    text = json.dumps(description | {"checksums": {name: checksum(array) for name, array in arrays.items()}})
    path.unlink()  # A model that is still open has the old file mapped.
    save_file(arrays, path, metadata | {"description": text, "checksum": str(zlib.crc32(text.encode()))})


@pytest.fixture(scope="session")
def ratings():
    return make_ratings()


@pytest.fixture(scope="session")
def films():
    return pc.read(ROOT / "examples/ratings.csv")


@pytest.fixture
def write(tmp_path):
    def write(content, name="ratings.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write
