"""Folders, archives, pipes, cursors and the typed formats."""

import bz2
import gzip
import io
import json
import lzma
import os
import sqlite3
import tarfile
import threading
import uuid
import zipfile
from compression import zstd
from contextlib import closing

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest
from scipy import sparse
from scipy.io import mmwrite

import penchant as pc

FRAME = pd.DataFrame({"user": [7, 8, 7], "item": ["007", "a b", "7"], "rating": [4.5, 2.0, 3.0]})
ROWS = FRAME.to_numpy().tolist()
CSV = FRAME.to_csv(index=False).encode()


def rows_of(source, **options):
    return pc.read(source, **options).to_frame().to_numpy().tolist()


def zipped(**members):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return content.getvalue()


SAVED = {
    "xz": lambda: lzma.compress(CSV),
    "bz2": lambda: bz2.compress(CSV),
    "zstd": lambda: zstd.compress(CSV),
    "zip": lambda: zipped(**{"d/": "", "d/r.csv": CSV, "__MACOSX/d/._r.csv": "x", "README.txt": "Ratings"}),
    "parquet in a zip": lambda: zipped(r=FRAME.to_parquet()),
    "gzipped parquet": lambda: gzip.compress(FRAME.to_parquet()),
    "feather": lambda: pl.DataFrame(FRAME[["rating", "item", "user"]]).write_ipc(None).getvalue(),
    "arrow stream": lambda: pl.DataFrame(FRAME).write_ipc_stream(None).getvalue(),
    **{
        f"json {orient}": lambda orient=orient: FRAME.to_json(orient=orient)
        for orient in ("split", "records", "index", "columns", "values", "table")
    },
    "json with numbered columns": lambda: pd.DataFrame(ROWS * 2).to_json(),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_formats_are_known_by_their_content(write, content):
    assert rows_of(write(content(), "rows")) in (ROWS, ROWS * 2)


def test_matrix_market_keeps_the_numbers_in_the_file(tmp_path):
    mmwrite(tmp_path / "m.mtx", sparse.coo_array(([4.0, 2.0], ([0, 5], [2, 0]))), comment="a, b")
    assert rows_of(tmp_path / "m.mtx") == [[1, 3, 4], [6, 1, 2]]


def tarred():
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("empty.csv"))
    return content.getvalue()


@pytest.mark.parametrize(
    "content, message",
    [
        (zipped(a=CSV, b=CSV), "zip archive of 'a', 'b'. Unpack"),
        (lzma.compress(CSV)[:-30], "Cannot read"),
        (lzma.compress(CSV)[:20] + bytes(80), "damaged"),
        (tarred(), "tar.* archive"),
        (bytes(8) + b"DUCK@" + bytes(99), "DuckDB database.* cursor"),
        (b"\x80\x05K\x01.", "pickle"),
        (b"%%MatrixMarket matrix coordinate real general\n2 2 5\n1 1 1\n", "not a whole Matrix Market"),
        (json.dumps({"ann": {"tea": 5}, "bob": {"jam": 1}}).encode(), "make no table"),
    ],
    ids=range(8),
)
def test_what_does_not_read_is_named(write, content, message):
    with pytest.raises(pc.DataError, match=message):
        pc.read(write(content))


def test_a_line_has_a_limit(write):
    for start in (b"", CSV * 9):
        with pytest.raises(pc.DataError, match="a line of over 16 MB"):
            pc.read(write(zstd.compress(start + b"12," * (6 << 20))))


def test_a_database(tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as database:
        FRAME.assign(device="phone").to_sql("ratings", database, index=False)
        with pytest.raises(pc.DataError, match=r"SQLite database.*execute\('SELECT \* FROM ratings'\)"):
            pc.read(tmp_path / "shop.db")
        assert rows_of(database.execute("SELECT * FROM ratings")) == ROWS
        model = pc.FM(epochs=1).fit(FRAME.assign(device="desk", user=1), context="device")
        assert model.update(database.execute("SELECT * FROM ratings")).last_update["rows"] == 3


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_pipes_and_open_files(tmp_path, monkeypatch):
    os.mkfifo(pipe := tmp_path / "pipe")

    def feed(content):
        threading.Thread(target=pipe.write_bytes, args=[content], daemon=True).start()
        return pipe

    model = pc.Popular().fit(feed(gzip.compress(CSV)))
    model.update(feed(b"9,7,5\n"), titles=pd.DataFrame({"item": ["7"], "title": ["Seven"]}))
    assert (model.last_update["rows"], model.last_update["new_items"]) == (1, 0)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(FRAME.to_parquet())))
    assert rows_of("-") == rows_of(io.StringIO(CSV.decode())) == rows_of(io.BytesIO(CSV)) == ROWS


def test_a_folder_from_spark_with_its_partitions(tmp_path):
    frame = FRAME.assign(date=["2024-01-31", "2024-02-01", "2024-02-02"])
    frame.to_parquet(folder := tmp_path / "log", partition_cols=["date", "item", "user"])
    (folder / "_SUCCESS").touch(), (folder / ".part.crc").write_text("x")
    expected = rows_of(frame)
    assert rows_of(folder) == rows_of(folder / "*") == rows_of(folder / "**/*.parquet") == expected
    assert rows_of(folder / "date=2024-02-01") == expected[1:2]
    (folder / "_delta_log").mkdir()
    with pytest.raises(pc.DataError, match="Delta Lake"):
        pc.read(folder)


def test_a_folder_holds_one_table(write, tmp_path):
    write(CSV, "part-0.csv"), write("", "part-1.csv"), write(CSV, "part-2.csv")
    assert rows_of(tmp_path) == ROWS * 2
    write("About", "notes.txt")
    with pytest.raises(pc.DataError, match="not parts of one table"):
        pc.read(tmp_path)


def test_uuids_and_bytes_are_their_usual_text(tmp_path):
    users = [uuid.UUID(int=2**127 + number) for number in (1, 2)]
    frame = pd.DataFrame({"user": users, "item": [b"u17", b"\xff\x00"]})
    pa.parquet.write_table(pa.table(frame), tmp_path / "a.parquet")
    raw = frame.assign(user=[user.bytes for user in users])
    for source in (frame, raw, pl.DataFrame(raw), tmp_path / "a.parquet"):
        assert rows_of(source) == [[str(users[0]), "u17"], [str(users[1]), "ff00"]]
    assert [pc.read(frame).users.find(users[1]), pc.read(frame).items.find(b"u17")] == [1, 1]


def test_polars_types_that_arrow_lacks():
    wide = pl.Series([2**100, 1, 2**100], dtype=pl.Int128)
    assert rows_of(pl.DataFrame(FRAME).with_columns(digest=wide).lazy()) == ROWS
    assert pc.read(pl.DataFrame(FRAME).with_columns(user=wide)).users.values.tolist() == ["1", str(2**100)]


@pytest.mark.parametrize("above", [0, 150])
@pytest.mark.parametrize("cell, item", [(r'"12\" mix, \"live\""', '12" mix, "live"'), (r'"c:\"', "c:\\")])
def test_quotes_as_spark_writes_them(write, above, cell, item):
    rows = rows_of(write("user,item,plays\n" + "1,a,1\n" * above + f"2,{cell},3\n3,b,4\n"))
    assert rows[above:] == [[2, item, 3], [3, "b", 4]]
