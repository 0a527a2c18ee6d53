import gzip

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

import penchant as pc

CLEAN = "user,item,rating\nann,Amélie,4.5\nbob,Heat,2\nann,Heat,3\n"
ROWS = [["ann", "Amélie", 4.5], ["bob", "Heat", 2.0], ["ann", "Heat", 3.0]]
BODY = CLEAN.partition("\n")[2]


def rows_of(source, **options):
    return pc.read(source, **options).to_frame().to_numpy().tolist()


SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "double colons": BODY.replace(",", "::"),
    "spaces": BODY.replace(",", " "),
    "aligned": " " + CLEAN.replace(",", "   ").replace("\n", " \n "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas, no header": BODY.replace(",", ";").replace(".", ","),
    "no header": BODY,
    "no last line end": CLEAN.strip(),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "byte-order mark, no header": BODY.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "title": "Ratings, as of May\n\n" + CLEAN,
    "padded title": "Ratings,,\n,,\n" + CLEAN,
    "title, no header": "Ratings export\n" + BODY,
    "excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "blank rows": CLEAN.replace("\nbob", "\n\n,,\n  \nbob") + ",,\n\n",
    "joined exports": CLEAN.replace("\nbob", "\nuser,item,rating\nbob"),
    "gzip by another name": gzip.compress(CLEAN.encode()),
    "spaces around": CLEAN.replace(",", " , "),
    "quoted": '"user","item","rating"\n"ann","Amélie","4.5"\n"bob","Heat","2"\n"ann","Heat","3"\n',
    "other names": "Stars,price,Product ID,CUSTOMER_ID\n4.5,9,Amélie,ann\n2,9,Heat,bob\n3,9,Heat,ann\n",
    "pandas index": ",user,item,rating\n0,ann,Amélie,4.5\n1,bob,Heat,2\n2,ann,Heat,3\n",
    "reviews": 'user,item,rating,text\nann,Amélie,4.5,"good,\nreally"\nbob,Heat,2,\nann,Heat,3,x\n',
    "stray quotes": 'user\titem\trating\ttext\nann\tAmélie\t4.5\t"Wow" I said\nbob\tHeat\t2\t"so\nann\tHeat\t3\tx\n',
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_files_as_people_save_them(write, content):
    assert rows_of(write(content)) == ROWS


def test_windows_1252_is_not_latin_1(write):
    assert rows_of(write("user,item\nann,Ocean’s €11\n".encode("cp1252"))) == [["ann", "Ocean’s €11"]]


def test_epoch_milliseconds_in_a_file(write):
    rows = pc.read(write("user,item,timestamp\n1,2,1704067200000\n1,3,1706745600000\n"))
    assert rows.filter(since="2024-01-15").to_frame().item.tolist() == [3]


def test_huge_ids_take_a_row_each():
    model = pc.WMF(factors=2, epochs=1).fit([(10, 1), (20, 1), (10**12, 2), (10**12, 1)])
    assert model.embeddings("user").index.tolist() == [10, 20, 10**12]
    assert model.recommend_one(-1).fallback


@pytest.mark.parametrize(
    "content",
    [
        "1|Café Noir (1995)|01-Jan-1995||a.html|0|1\n2|Heat, The (1996)|01-Jan-1996||b.html|1|0\n3|Up||||0|0\n",
        "1::Café Noir (1995)::Comedy|Drama\n2::Heat, The (1996)::Drama\n",
        "id\tname\turl\r\n1\tCafé Noir (1995)\thttp://example.org/a\r\n2\tHeat, The (1996)\thttp://example.org/b\r\n",
    ],
    ids=["u.item", "movies.dat", "artists.dat"],
)  # fmt: skip
def test_titles_laid_out_as_research_data_has_them(write, content):
    model = pc.Popular().fit([(5, 1), (6, 1), (6, 2)], titles=write(content.encode("latin-1"), "items"))
    assert model.recommend_one("new").titles == ["Café Noir (1995)", "Heat, The (1996)"]


@pytest.mark.parametrize("line", ["{}|24|M|writer", "{}::F::25::10", "{},1985,London,x"])
def test_attributes_without_a_header(write, line, ratings):
    people = write("".join(f"{line.format(user)}\n" for user in (10, 13, 16)), "users")
    assert pc.FM(epochs=1).fit(ratings, user_features=people).info()["user_columns"] == "1, 2, 3"


def test_gzip_globs_and_awkward_names(write, tmp_path):
    assert rows_of(write(gzip.compress(CLEAN.encode()), "it's [new].csv.gz")) == ROWS
    write("user,item,rating\n1,x,5\n", "part1.csv")
    pd.DataFrame({"rating": [1], "item": ["y"], "user": [2]}).to_parquet(tmp_path / "part2.parquet")
    assert rows_of(tmp_path / "part*") == [[1, "x", 5], [2, "y", 1]]
    write("user,item\n1,x\n", "part3.csv")
    with pytest.raises(pc.DataError, match=r"part3\.csv has columns for user, item"):
        pc.read(tmp_path / "part*")


def test_a_header_in_only_some_files_is_refused(write, tmp_path):
    write("item,user\n100,1\n", "a.csv"), write("200,2\n", "b.csv")
    with pytest.raises(pc.DataError, match="has a header"):
        pc.read(tmp_path / "*.csv")


def test_stray_quotes_far_down_swallow_nothing(write):
    rows = rows_of(write("user\titem\n" + "0\ta\n" * 150 + '1\t"Weird Al\n2\tb\n3\t12" mix\n'))
    assert rows[150:] == [[1, '"Weird Al'], [2, "b"], [3, '12" mix']]
    assert rows_of(write("user\titem\n" + "0\ta\n" * 150 + '1\t"Weird Al" Y\n'))[150:] == [[1, '"Weird Al" Y']]


@pytest.mark.parametrize(
    "content",
    ["ann,tea,view\nbob,jam,buy\nplayer,game,buy\n", "a1f,B00X\nb2c,12345\nc3,B11\n", "ann,book\nbob,jam\ncy,tea\n"],
)
def test_data_is_not_taken_for_a_header(write, content):
    assert len(pc.read(write(content), user=0, item=1, value=False, time=False)) == 3


def test_line_ends_in_quotes_all_through_a_large_file(write):
    assert len(pc.read(write("user,item,text\n" + '1,2,"a\nb\nc\nd\ne"\n' * 200_000))) == 200_000


@pytest.mark.parametrize(
    "ids, expected",
    [
        (["007", "7"], ["007", "7"]),
        (["NA", "null", "None", "nan"], ["NA", "null", "None", "nan"]),
        (["10", "-20", "1000000000000"], [10, -20, 10**12]),
        (["1.0", "2.0"], [1, 2]),
        (["1.1", "1.10", "1e3", "+4"], ["1.1", "1.10", "1e3", "+4"]),
        ([str(2**64 - 1), "1"], [2**64 - 1, 1]),
        ([str(10**30), "1"], [str(10**30), "1"]),
        ([*map(str, range(50_000)), "B00X"], [*map(str, range(50_000)), "B00X"]),
    ],
    ids=lambda ids: str(ids[-1]),
)
def test_ids_are_kept_as_typed(write, ids, expected):
    data = pc.read(write("user,item\n" + "".join(f"{name},x\n" for name in ids)))
    assert data.to_frame().user.tolist() == expected
    assert [data.users.values[data.users.find(name)] for name in ids[-9:]] == expected[-9:]


def test_ids_in_frames():
    def users(column):
        return pc.read({"user": column, "item": ["x"] * len(column)}).users.values.tolist()

    assert users([2.0, 1.0]) == [1, 2]
    assert users(["1.0", "1", "2.0", "a"]) == ["1", "2.0", "a"]
    assert users(["10", "9"]) == ["9", "10"]
    assert users([1, "1", 1.0, "a"]) == ["1", "a"]
    assert users(pd.Series(pd.Categorical(["b"], categories=["a", "b"]))) == ["b"]
    assert users(pl.Series(["b", "a"], dtype=pl.Categorical)) == ["a", "b"]
    assert users(pa.array([3, 2], pa.uint8())) == [2, 3]
    for bad, problem in (
        ([1, None], "row 2 .* empty"),
        ([1.5], "no id"),
        ([2.0**60], "too large for a float"),
    ):
        with pytest.raises(pc.DataError, match=problem):
            users(bad)


def test_sparse_matrices_keep_row_and_column_numbers():
    matrix = sparse.coo_array(([1, 1, 7], ([5, 5, 0], [2, 2, 9])))
    assert rows_of(matrix) == [[5, 2, 1], [5, 2, 1], [0, 9, 7]]


def test_columns_are_named_chosen_and_shown(write):
    path = write("session_id,who,sku,price,qty\ns,1,2,9.99,3\n")
    assert rows_of(path, user="WHO") == [[1, 2, 3]]
    assert rows_of(path, user=1, value=False) == [[1, 2]]
    assert "value = 'qty'; unused: 'session_id', 'price'" in repr(pc.read(path, user="who"))
    assert pc.read(write("user,item,price\n1,2,9.99\n")).values is None
    assert list(pc.read(write("1,2,881250949\n")).to_frame()) == ["user", "item", "time"]
    assert list(pc.read(write("1\t2\t3\t881250949\n")).to_frame()) == ["user", "item", "value", "time"]


@pytest.mark.parametrize(
    "name, values, kind",
    [
        ("rating", [1, 1, 1, 5], "ratings"),
        ("plays", [4, 5, 3, 5], "counts"),
        ("value", [1, 1, 1, 2, 5], "counts"),
        ("value", [1, 3, 4, 4, 5], "ratings"),
        ("value", [-9.5, 0.3, 8], "ratings"),
        ("value", [10, 9000, 30000], "counts"),
    ],
)
def test_ratings_or_counts(name, values, kind):
    columns = {"user": range(len(values)), "item": [0] * len(values), name: values}
    assert pc.read(columns).scale.kind == kind
    assert pc.read(columns, values="counts").scale.kind == "counts"


def test_likes_start_in_the_middle_of_the_scale():
    def least_like(values, **options):
        return pc.read({"user": values, "item": values, "rating": values}, **options).scale.least_like

    assert [least_like([1, 5]), least_like([4, 5]), least_like([-10, 10])] == [3, 3, 0]
    assert [least_like([1, 5], liked=4), least_like([4, 5], scale=(0, 10))] == [4, 5]


def test_repeats(write):
    data = pc.read(write("user,item,rating,time\na,x,5,9\na,x,2,1\nb,x,1,1\nb,x,4,1\n"))
    assert data.histories().data.tolist() == [5, 4]
    assert "Repeated pairs: 2" in repr(data)
    assert pc.read(write("user,item\na,x\na,x\nb,x\n")).histories().data.tolist() == [2, 1]


@pytest.mark.parametrize(
    "cells",
    [
        ("2024-01-31", "2024-02-01"),
        ("2024-01-31T01:00:00+01:00", "2024-02-01T00:00:00Z"),
        ("20240131", "20240201"),
        ("20240131000000", "20240201000000"),
        ("2024/01/31", "2024/02/01"),
        ("31/01/2024", "01/02/2024"),
        ("1/31/2024 12:00 AM", "2/1/2024 12:00 AM"),
        ("31.01.24", "01.02.24"),
        ("31 Jan 2024", "February 1 2024"),
        ("31/01/2024", "2024-02-01"),
    ],
)
def test_dates(write, cells):
    times = pc.read(write("user,item,date\n" + "".join(f"1,2,{cell}\n" for cell in cells))).times
    np.testing.assert_array_equal(times, np.array(["2024-01-31", "2024-02-01"], "datetime64[us]"))


def test_what_is_ambiguous_can_be_settled(write):
    dates, numbers = write("user,item,date\n1,2,01/02/2024\n"), write("user;item;plays\n1;2;1.234\n", "n.csv")
    with pytest.raises(pc.DataError, match=r"day or the month first.*dayfirst="):
        pc.read(dates)
    assert str(pc.read(dates, dayfirst=True).times[0]).startswith("2024-02-01")
    with pytest.raises(pc.DataError, match=r"thousands or a fraction.*decimal="):
        pc.read(numbers)
    assert rows_of(numbers, decimal=",") == [[1, 2, 1234]]


@pytest.mark.parametrize(
    "content, message",
    [
        ("", "is empty"),
        ("\n \n", "is empty"),
        ("user,item,rating\n", "no rows"),
        ("user,rating\n1,5\n", "No item column .* 'user', 'rating'. Name it with item="),
        ("a,b,c\n1,2,3\n", "No user column"),
        ("user,item,rating,plays\n1,2,3,4\n", "'rating' and 'plays' .* value="),
        ("user,item,rating\n1,2,3\n\n1,3,good\n", r"'rating' in row 2 of .* \('good'\) is not a number"),
        ("user,item,rating\n1,2,3\n1,3,\n", "row 2 .* invalid='drop'"),
        ("user,item,rating\n1,2,3\n1,3,NaN\n", "row 2"),
        ("user,item,rating\n1,2,3\n1,3,inf\n", "row 2"),
        ("user,item,rating\n1,2,3\n,,\nTotal,,3\n", "row 3 .* looks like totals.* totals=True"),
        ("user,item,rating\n1,2,3\n1,3,4\n1,4\n", "line 4 .* '1,4' has 2 cells where the others have 3"),
        ("user,item,time\n1,2,2024-01-01\n1,3,soon\n", "row 2 .* is not a time"),
        ("user,item,time\n1,2,10:30\n", "time of day"),
        ('user,item,text\n1,2,"open\n1,3,a\n1,4,b\n', "never closed"),
        ('user,item,note,rating\n1,1,"great,5\n2,2,ok,4\n3,3,7 inch",3\n', "never closed"),
        ("user,101,102\n1,5,3\n", "No item column"),
        ("user,item,date\n1,2,24-01-15\n", "year first or last"),
        ("user,item,date\n1,2,2024-01-15\n1,3,now\n", "row 2 .* is not a time"),
        ("user,item,date\n1,2,15-Jan\n", "is not a time"),
        (b"PAR1 and no more", "Cannot read"),
        (b"PK\x03\x04", "workbook"),
    ],
)
def test_bad_files_get_one_clear_line(write, content, message):
    with pytest.raises(pc.DataError, match=message) as caught:
        pc.read(write(content))
    assert "\n" not in str(caught.value)


def test_missing_files_and_other_things(tmp_path):
    for source, message in (
        (tmp_path / "no.csv", "no file"),
        (tmp_path, "folder"),
        (42, "Cannot read a table from int"),
    ):
        with pytest.raises(pc.DataError, match=message):
            pc.read(source)


def test_invalid_rows_can_be_dropped_and_are_counted():
    frame = pd.DataFrame({"user": [1, 2, 3, None], "item": [1, 1, 1, 1], "rating": [4, np.nan, np.inf, 3]})
    with pytest.raises(pc.DataError, match="row 2 of the frame"):
        pc.read(frame[:3])
    data = pc.read(frame, invalid="drop")
    assert (len(data), data.n_users, data.origin.dropped) == (1, 1, 3)


def test_later_changes_to_a_frame_do_not_reach_the_data():
    frame = pd.DataFrame({"user": [1, 2], "item": [1, 1], "rating": np.float32([4, 5]), "time": [7, 8]})
    data = pc.read(frame)
    frame.iloc[0] = 0
    assert rows_of(data)[0] == [1, 1, 4, 7]


@pytest.mark.parametrize(
    "content",
    [
        'movieId,title,genres\n1,"Heat, The",Crime\n9,x,y\n',
        "1::Heat, The::Crime\n9::x::y\n",
        "name\tid\nHeat, The\t1\n",
        "id;item_id;title\n2;1;Heat, The\n",
    ],
)
def test_titles(write, content):
    model = pc.Popular().fit([(1, 1), (2, 1), (2, 2)], titles=write(content))
    assert model.recommend("new").title.tolist() == model.recommend_one("new").titles == ["Heat, The", ""]


def test_bad_titles():
    for titles, message in (
        ({9: "x"}, "No id"),
        ([(1, "a"), (1, "b")], "another title"),
        ({"item": [1]}, "No title column"),
    ):
        with pytest.raises(pc.DataError, match=message):
            pc.Popular().fit([(1, 1)], titles=titles)
