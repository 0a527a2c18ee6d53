"""Model files, and lists written to files."""

import errno
import os
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from conftest import rewrite
from pandas.testing import assert_frame_equal

import penchant as pc


@pytest.fixture(scope="module")
def model(ratings):
    return pc.WMF(factors=4, epochs=2).fit(ratings.assign(user=ratings.user.map("u{}".format)), titles={1000: "Heat"})


@pytest.fixture
def path(model, tmp_path):
    model.save(tmp_path / "m.penchant")
    return tmp_path / "m.penchant"


def use(path):
    model = pc.load(path)
    return [model.recommend().score.sum(), model.recommend_one("new"), model.recommend_one(history=[1000])]


@pytest.mark.skipif(os.name != "posix", reason="it needs modes")
def test_a_new_file_is_private_and_a_replaced_one_keeps_its_mode(model, path):
    assert path.stat().st_mode & 0o777 == 0o600
    path.chmod(0o640)
    model.save(path)
    assert path.stat().st_mode & 0o777 == 0o640


def test_a_loaded_model_outlives_its_file(model, path):
    loaded = pc.load(path)
    pc.Popular().fit([(1, 1)]).save(path)
    assert_frame_equal(loaded.recommend(), model.recommend())


def test_a_failed_save_leaves_the_old_file_whole(model, path, monkeypatch):
    def disk_full(arrays, scratch, metadata):
        scratch.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr("penchant.store.file.save_file", disk_full)
    with pytest.raises(pc.WriteError, match="No space left"):
        model.save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_a_cut_off_file_is_refused(path):
    whole = path.read_bytes()
    for length in (0, 5, 30, 500, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:length])
        with pytest.raises(pc.ModelFileError, match=r"cut short|not a Penchant model"):
            pc.load(path)


def test_a_flipped_bit_is_refused_or_harmless(path):
    whole, expected, refused = path.read_bytes(), use(path), 0
    generator = np.random.default_rng(0)
    for position in [*generator.integers(3000, size=150), *generator.integers(len(whole), size=150)]:
        damaged = bytearray(whole)
        damaged[position] ^= 1 << generator.integers(8)
        path.unlink()
        path.write_bytes(damaged)
        try:
            assert use(path) == expected
        except pc.ModelFileError:
            refused += 1
    assert refused > 250


FORGERIES = {
    "item out of range": lambda arrays, *_: arrays["histories/indices"].put(0, 10**6),
    "offsets out of order": lambda arrays, *_: arrays["histories/indptr"].put(1, 10**9),
    "text out of range": lambda arrays, *_: arrays["users/starts"].put(1, 10**9),
    "NaN": lambda arrays, *_: arrays["model/item_factors"].put(0, np.nan),
    "short table": lambda arrays, *_: arrays.update({"model/user_factors": arrays["model/user_factors"][:1]}),
    "missing table": lambda arrays, *_: arrays.pop("model/item_factors"),
    "huge shape": lambda _, description, __: description.update(items=10**12, users=10**12),
    "bad setting": lambda _, description, __: description["resolved"].update(factors=-1),
    "missing setting": lambda _, description, __: description["resolved"].pop("reg"),
}


@pytest.mark.parametrize("change", FORGERIES.values(), ids=FORGERIES)
def test_a_forged_file_never_reaches_a_kernel(path, change):
    rewrite(path, change)
    with pytest.raises(pc.ModelFileError, match="damaged"):
        use(path)


def test_an_array_that_declares_a_huge_shape_is_refused(path):
    content = path.read_bytes()
    end = 8 + int.from_bytes(content[:8], "little")
    header = content[8:end].replace(b'"shape":[120,4]', b'"shape":[1200000000000,4]')
    path.write_bytes(len(header).to_bytes(8, "little") + header + content[end:])
    with pytest.raises(pc.ModelFileError, match="damaged"):
        pc.load(path)


def test_a_newer_format_asks_for_an_upgrade(path):
    rewrite(path, lambda _, __, metadata: metadata.update(penchant="99"))
    with pytest.raises(pc.ModelFileError, match="Upgrade"):
        pc.load(path)


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.csv.gz", "out.parquet"])
def test_lists_stream_to_files(model, tmp_path, name, monkeypatch):
    monkeypatch.setattr("penchant.recommend.requests._PLACES_PER_BATCH", 64)
    expected, path = model.recommend(), tmp_path / name
    assert model.recommend_to(path) == len(expected)
    separator = "\t" if "tsv" in name else ","
    found = pd.read_parquet(path) if "parquet" in name else pd.read_csv(path, sep=separator, keep_default_na=False)
    assert_frame_equal(found, expected, check_dtype=False)
    assert model.recommend_to(path, allow=[]) == 0


def test_streaming_holds_one_batch(tmp_path):
    users = np.arange(60_000)
    model = pc.Popular().fit({"user": users, "item": users % 200})
    model.recommend_to(tmp_path / "warm.parquet", [1])
    tracemalloc.start()
    rows = model.recommend_to(tmp_path / "out.parquet", n=100)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert rows == 6_000_000
    assert peak < rows * 29 / 4  # A row takes 29 bytes.


def test_text_in_csv_stays_text_and_reads_back(tmp_path):
    names = [
        "=1+1",
        "@SUM(A1)",
        "-2+cmd|' /C calc'!A0",
        "+A1*2",
        "'=kept",
        "-x7_Q",
        'say "hi", twice',
        "a\nb",
    ]
    model = pc.Popular().fit([("ann", name) for name in names])
    model.recommend_to(tmp_path / "out.csv", include_seen=True)
    written = set(pd.read_csv(tmp_path / "out.csv").item)
    assert written == {"'" + name for name in names[:5]} | set(names[5:])
    assert set(pc.read(tmp_path / "out.csv").items.values) == set(names)
