"""The paths that only large tables take, with blocks and spans made small."""

import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from conftest import last_rows

import penchant as pc
from penchant.data.ids import Ids
from penchant.linalg.csr import CSR
from penchant.runtime.pool import using_threads
from penchant.store.arrays import FileArrays, pack_ids
from penchant.store.learned import nested

COUNT = 1500
COUNTING_POOL = pa.proxy_memory_pool(pa.default_memory_pool())  # It must outlive every buffer that it gives out.


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr("penchant.io.text_stream.BLOCK_BYTES", 2000)
    monkeypatch.setattr("penchant.data.distinct._LEAST_BYTES", 0)
    monkeypatch.setattr("penchant.data.distinct._AMPLE_BYTES", 0)
    monkeypatch.setattr("penchant.io.columnar._BLOCK_ROWS", 100)
    monkeypatch.setattr("penchant.data.interactions._SPAN", 100)
    monkeypatch.setattr("penchant.linalg.csr._SPAN", 100)
    monkeypatch.setattr("penchant.linalg.csr._ENTRIES_PER_THREAD", 300)
    with using_threads(3):
        yield


@pytest.fixture
def table():
    numbers = np.random.default_rng(0).integers(1, [60, 90, 6, 30], (COUNT, 4)) + np.array([0, 0, 0, 10**9])
    return pd.DataFrame(numbers, columns=["user", "item", "rating", "time"])


def assert_same(source, frame):
    pd.testing.assert_frame_equal(pc.read(source).to_frame(), pc.read(frame).to_frame(), check_dtype=False)


SAVERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "windows": lambda frame, path: frame.to_csv(path, index=False, lineterminator="\r\n", encoding="utf-16"),
    "quoted": lambda frame, path: frame.assign(note='a "b",\nc').to_csv(path, index=False, compression="gzip"),
    "parquet": lambda frame, path: frame.astype({"user": type(frame.user.iloc[-1])}).to_parquet(path),
    "json": lambda frame, path: frame.to_json(path, orient="records", lines=True),
}


@pytest.mark.parametrize("save", SAVERS.values(), ids=SAVERS)
@pytest.mark.parametrize("late", [7, "007", "Léon the professional", -3, 2**40])
def test_a_late_cell_of_another_kind(small_blocks, table, tmp_path, save, late):
    table = table.astype({"user": object, "rating": object})
    table.loc[COUNT - 1, "user"], table.loc[COUNT // 2, "rating"] = late, 2.5
    save(table, tmp_path / "rows")
    assert_same(tmp_path / "rows", table)


def test_late_blanks_headers_and_faults(small_blocks, table, write):
    text = table.to_csv(index=False)
    assert_same(write(text + ",,,\n" + "\n" * 5000 + text), pd.concat([table, table]))
    for line, message in (
        (b",,,\n1,2,3,soon\n", f"row {COUNT + 2:,} .*'soon'"),
        (b"1,2,good,4\n", f"row {COUNT + 1:,} .*'good'"),
        (b"1,2,3\n4,5,6,7,8\n", f"line {COUNT + 2:,} .*'1,2,3' has 3 cells"),
        (b"1,\xe9,3,4\n", "is not all utf-8"),
    ):
        with pytest.raises(pc.DataError, match=message):
            pc.read(write(text.encode() + line + b"1,2,3,4\n" * 500), encoding="utf-8")


def test_a_late_stray_quote_makes_all_quotes_text(small_blocks, write):
    plain = "0\ta\n" * 1000
    data = pc.read(write(f'user\titem\n{plain}1\t"b"\n{plain}2\t"Weird Al\n{plain}'))
    assert (len(data), data.items.values.tolist()) == (3002, ['"Weird Al', '"b"', "a"])


def test_a_movie_heads_its_rows_in_later_blocks(small_blocks, table, write):
    table = table.assign(item=table.item % 3).sort_values("item").drop(columns="time")
    movies = (
        f"{item}:\n" + rows.drop(columns="item").to_csv(index=False, header=False)
        for item, rows in table.groupby("item")
    )
    assert_same(write("".join(movies)), table)


def test_reading_does_not_hold_the_text(write, monkeypatch):
    monkeypatch.setattr("penchant.io.text_stream.BLOCK_BYTES", 1 << 17)
    rows = 400_000
    path = write("user,item,rating\n" + f"{'u' * 90},12345,4.5\n" * rows)
    pc.read(path)
    usual = pa.default_memory_pool()
    pa.set_memory_pool(COUNTING_POOL)
    tracemalloc.start()
    try:
        with using_threads(1):
            assert len(pc.read(path)) == rows
        peak = tracemalloc.get_traced_memory()[1] + COUNTING_POOL.max_memory()
    finally:
        tracemalloc.stop()
        pa.set_memory_pool(usual)
    assert peak < path.stat().st_size / 2


@pytest.mark.parametrize("odd", ["07", "-1", "+1", "0x1", "1e3", "00"])
def test_only_plain_integers_become_numbers(write, odd):
    assert set(pc.read(write(f"user,item\n0,1\n10,1\n{odd},1\n")).users.text.to_pylist()) == {"0", "10", odd}


@pytest.mark.parametrize("width", [40, 70_000, 2**31 - 1])
def test_long_rows_are_sorted_stably(small_blocks, width):
    generator = np.random.default_rng(0)
    rows = (generator.random(COUNT) ** 4 * 30).astype(np.int32)
    columns, values = generator.choice(generator.integers(width, size=200, dtype=np.int32), COUNT), np.arange(COUNT)
    merged = CSR.merge(rows, columns, values.astype(np.float32), (33, width), add=False)
    expected = pd.Series(values).groupby([rows, columns]).last()
    assert list(zip(merged.row_indices(), merged.indices, strict=True)) == expected.index.tolist()
    assert merged.data.tolist() == expected.tolist()


def test_groups_of_users_change_no_result(small_blocks, table):
    by_time = table.sort_values("time", kind="stable")
    histories = pc.read(table).histories()
    assert histories.data.tolist() == by_time.groupby(["user", "item"]).rating.last().tolist()
    np.testing.assert_array_equal(histories.transposed().to_scipy().toarray(), histories.to_scipy().toarray().T)
    assert_same(pc.split(table, by="last", test=2)[1], last_rows(table, 2))


ID_SETS = {
    "text": [f"user_{number:09}x{number % 7}" for number in range(0, 900, 2)] + ["é", "7", "8.0", "user_"],
    "other text": [f"user_{number:09}x{number % 7}" for number in range(0, 900, 3)] + ["7.0", "8", "007", "a"],
    "digits": [str(number) for number in range(5, 900, 2)],
    "signed digits": [str(number) for number in range(-300, 300)],
    "numbers": list(range(-9, 900, 3)),
    "large numbers": np.array([*range(300), 2**64 - 1], np.uint64),
}


@pytest.mark.parametrize("ours", ID_SETS.values(), ids=ID_SETS)
def test_many_ids_behave_as_few_do(monkeypatch, ours):
    for theirs in ID_SETS.values():
        known, others = Ids.of(ours, "ids")[0], Ids.of(theirs, "ids")[0]
        names = others.values.tolist()
        expected = [known.find(name) for name in names]
        with monkeypatch.context() as patch:
            patch.setattr("penchant.data.ids._MOST_IN_A_DICT", 0)
            assert known.find_all(others).tolist() == [known.find(name) for name in names] == expected
        spelled = Ids(known.restate(others, np.array(expected, np.int32)))
        assert [known.find(name) for name in spelled.values] == expected
        both, old, new = known.union(others)
        assert (old.tolist(), new.tolist()) == (both.find_all(known).tolist(), both.find_all(others).tolist())
        assert min(old.min(), new.min()) == 0
        assert both.text.equals(Ids.of(both.text, "ids")[0].text)
        assert len(both) == len({*old, *new})


def test_text_ids_are_sorted():
    assert Ids.of(ID_SETS["text"][::-1], "ids")[0].values.tolist() == sorted(ID_SETS["text"])


def test_a_stored_id_is_found_without_python_strings():
    names = [f"user_{number}" for number in range(60_000)]
    ids = FileArrays(nested("users", pack_ids(Ids.of(names, "ids")[0])), "file").ids("users", len(names))
    assert (ids.find("user_10"), ids.find("user_")) == (2, -1)
    assert "values" not in vars(ids)
