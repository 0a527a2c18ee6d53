"""Workbooks, JSON, the Netflix Prize layout, and what spreadsheets leave in a table."""

import gzip
import json
import sys
from datetime import datetime, time

import numpy as np
import pytest
import xlsxwriter

import penchant as pc

HEADER = ["user", "item", "rating"]
ROWS = [[1, "007", 4.5], [2, "2024-01-31", 2.0], [1, "7", 3.0]]
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)


def rows_of(source, **options):
    return pc.read(source, **options).to_frame().to_numpy().tolist()


def times_of(source, **options):
    return np.datetime_as_string(pc.read(source, **options).times, "s").tolist()


@pytest.fixture
def workbook(tmp_path):
    def make(**sheets):
        with xlsxwriter.Workbook(tmp_path / "book.xlsx", {"default_date_format": "dd/mm/yy hh:mm"}) as book:
            for name, rows in sheets.items():
                sheet = book.add_worksheet(name)
                for at, row in enumerate(rows):
                    sheet.write_row(at, 0, row)
        return tmp_path / "book.xlsx"

    return make


@pytest.mark.parametrize(
    "sheets",
    [
        {"a": [HEADER, *ROWS]},
        {"a": ROWS},
        {"a": [[None, *row] for row in [[], ["Ratings in May"], [], HEADER, ROWS[0], [], *ROWS[1:]]]},
        {"notes": [["By", "Ann"]], "blank": [], "films": [["item", "title"], [7, "Heat"]], "a": [HEADER, *ROWS]},
    ],
)
def test_workbooks(workbook, sheets):
    assert rows_of(workbook(**sheets)) == ROWS


def test_sheets_are_chosen_by_their_ids_or_by_name(workbook):
    path = workbook(May=[HEADER, *ROWS], June=[HEADER, ROWS[0]], Films=[["item", "title"], [7, "Heat"]])
    with pytest.raises(pc.DataError, match=r"'May' and 'June' .* sheet="):
        pc.read(path)
    with pytest.raises(pc.DataError, match="no sheet 'July'"):
        pc.read(path, sheet="July")
    assert rows_of(path, sheet="june") == rows_of(path, sheet=1) == ROWS[:1]
    assert pc.Popular().fit([(1, 7)], titles=path).recommend_one("new").titles == ["Heat"]


def test_cells_of_workbooks(workbook):
    path = workbook(
        a=[["user", "item", "date", "time"], [123456789012345.0, "1" * 18, datetime(2024, 2, 1), time(9, 5)]]
    )
    assert rows_of(path, time=False) == [[123456789012345, int("1" * 18)]]
    assert times_of(path) == ["2024-02-01T09:05:00"]
    with pytest.raises(pc.DataError, match=r"row 2 of sheet 'a' .* too large for a float"):
        pc.read(workbook(a=[[], ["Title"], HEADER, [1, 1, 1], [1234567890123456789.0, 1, 1]]))


def test_thousands_that_were_typed_as_text(workbook):
    assert rows_of(workbook(a=[["user", "item", "weight"], [1, 2, 1.125]])) == [[1, 2, 1.125]]
    path = workbook(a=[["user", "item", "plays"], [1, 2, "1.125"]])
    with pytest.raises(pc.DataError, match="decimal="):
        pc.read(path)
    assert rows_of(path, decimal=",") == [[1, 2, 1125]]


def test_workbooks_name_their_extra(workbook, monkeypatch):
    monkeypatch.setitem(sys.modules, "fastexcel", None)
    with pytest.raises(pc.PenchantError, match=r"penchant\[excel\]"):
        pc.read(workbook(a=ROWS))


@pytest.mark.parametrize(
    "content",
    [
        LINES,
        gzip.compress(LINES.encode()),
        ("\n" + LINES).replace("\n", "\r\n\r\n").encode("utf-16"),
        LINES.replace('"7"', "7").replace("3.0", '"3", "tags": [1, "a"]'),
        json.dumps(RECORDS, indent=1),
        json.dumps(ROWS),
        json.dumps({"version": 1, "ratings": RECORDS}),
        json.dumps({name: [record[name] for record in RECORDS] for name in HEADER}),
    ],
    ids=range(8),
)
def test_json(write, content):
    assert rows_of(write(content)) == ROWS


@pytest.mark.parametrize(
    "content, name, message",
    [
        (LINES + '{"user": 3,\n', "a.txt", "'{\"user\": 3,' of .* is no JSON object"),
        ("// May\n" + LINES, "a.jsonl", "'// May' of .* is no JSON object"),
        (LINES + '{"user": 3, "rating": 1}\n', "a.jsonl", "'item' in row 4 .* is empty"),
        (json.dumps(RECORDS)[:-1], "a.json", "not valid JSON"),
        (json.dumps({"train": RECORDS, "test": RECORDS}), "a.json", "'train' and 'test'"),
    ],
    ids=range(5),
)
def test_bad_json(write, content, name, message):
    with pytest.raises(pc.DataError, match=message):
        pc.read(write(content, name))


def test_netflix_layout(write, tmp_path):
    movies = ["1:\n14,3,2005-09-06\n82,5,2005-05-13\n", "2:\n", "17:\r\n14,4,2004-01-02"]
    for number, movie in enumerate(movies):
        write(movie, f"mv_{number}.txt")
    for source in (write("".join(movies)), tmp_path / "mv_*.txt"):
        assert rows_of(source, time=False) == [[14, 1, 3], [82, 1, 5], [14, 17, 4]]
        assert times_of(source)[2] == "2004-01-02T00:00:00"
    assert rows_of(write("1:\n30\n26\n10:\n19\n")) == [[30, 1], [26, 1], [19, 10]]
    assert list(pc.read(write("1:\n30,2005-12-19\n")).to_frame()) == ["user", "item", "time"]


@pytest.mark.parametrize("quote", ["", '"'])
def test_netflix_titles(write, quote):
    lines = f"1,2003,Dinosaur Planet\n2,NULL,Café Zürich\n17,1965,{quote}Faster, Pussycat!{quote}\n18,1984,1984\n"
    model = pc.Popular().fit([(5, 17), (6, 17), (6, 2), (7, 18)], titles=write(lines.encode("latin-1"), "titles.csv"))
    assert model.recommend_one("new").titles == ["Faster, Pussycat!", "Café Zürich", "1984"]


@pytest.mark.parametrize("last", ["Total,,6", "Grand total:,5,6", ",,6", "2,SUM,6\n,,"])
def test_totals(write, last):
    path = write(f"user,item,plays\n1,2,2\n1,3,4\n{last}\n")
    with pytest.raises(pc.DataError, match=r"row 3 .* totals=True"):
        pc.read(path)
    data = pc.read(path, totals=True)
    assert (data.to_frame().to_numpy().tolist(), data.origin.dropped) == ([[1, 2, 2], [1, 3, 4]], 1)


def test_what_only_reads_like_totals_is_kept(write):
    assert rows_of(write("user,item\n1,Total\n"), totals=False) == [[1, "Total"]]
    assert rows_of(write("user,item\n1,Sum\n1,Total Recall\n"), totals=True) == [[1, "Sum"], [1, "Total Recall"]]


@pytest.mark.parametrize(
    "content",
    [
        "user,item,time,date\n1,2,14:05,2024-01-31\n\n,,,\n1,3,0:00:07,2024-02-01\n",
        "user;item;Order date;Order time\n1;2;31.01.2024;2:05 PM\n1;3;01.02.2024;12:00:07 am\n",
        "1 2 5 2024-01-31 14:05:00\n1 3 4 2024-02-01 00:00:07\n",
        "1,2,2024-01-31,14:05:00\n1,3,2024-02-01,00:00:07\n",
        "user,item,date,time\n1,2,2024-01-31 14:05,14:05\n1,3,2024-02-01 00:00:07,00:00\n",
        "user,item,date\n1,2,45322.586805556\n1,3,45323.000081019\n",
    ],
)
def test_dates_with_their_times_of_day(write, content):
    assert times_of(write(content)) == ["2024-01-31T14:05:00", "2024-02-01T00:00:07"]


def test_a_column_of_times_of_day_is_shown_and_checked(write):
    assert "unused: 'time'" in repr(pc.read(write("user,item,date,time\n1,2,2024-01-31,95\n")))
    path = write("user,item,date,time\n1,2,2024-01-31,9:00\n1,3,2024-01-31,noon\n")
    with pytest.raises(pc.DataError, match=r"'time' in row 2 .* not a time of day"):
        pc.read(path)
    summary = repr(pc.read(path, invalid="drop"))
    assert "time = 'date' with 'time'" in summary
    assert "Invalid rows dropped: 1" in summary
