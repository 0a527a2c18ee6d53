"""What columns and values mean: the right reading, or a refusal."""

import json

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT, make_ratings
from scipy import sparse

import penchant as pc
from penchant.cli import main

LOG = make_ratings(60, 40).assign(time=lambda frame: 1_600_000_000 + 3600 * frame.index)
PLAYS = np.random.default_rng(0).zipf(1.6, len(LOG)).clip(max=3000)
DATES = pd.to_datetime(LOG.time, unit="s")


def rows_of(source, **options):
    return pc.read(source, **options).to_frame().to_numpy().tolist()


def times_of(write, *cells, **options):
    data = pc.read(write("user;item;date\n" + "".join(f"1;2;{cell}\n" for cell in cells)), **options)
    return np.datetime_as_string(data.times, "m").tolist()


def changed(frame, column, row, cell):
    frame = frame.astype({column: object})
    frame.loc[row, column] = cell
    return frame


@pytest.mark.parametrize("stray", [10, 5.5, 45, -1, 0])
def test_one_mistyped_rating(films, stray):
    frame = films.to_frame().rename(columns={"value": "rating"})
    frame.loc[70_000, "rating"] = stray
    with pytest.raises(pc.DataError, match=r"'rating' in row 70,001 .* from 0.5 to 5"):
        pc.read(frame)
    data = pc.read(frame, invalid="drop")
    assert (data.scale, len(data), data.origin.first_dropped) == (
        films.scale,
        len(films) - 1,
        "row 70,001 of the frame",
    )


def test_a_value_outside_a_stated_scale():
    with pytest.raises(pc.DataError, match=r"'rating' in row 8 .* \(6\) is outside the scale from 1 to 5"):
        pc.read(changed(LOG, "rating", 7, 6).astype(int), scale=(1, 5))
    assert len(pc.read(changed(LOG, "rating", 7, 6), scale=(1, 5), invalid="drop")) == len(LOG) - 1


@pytest.mark.parametrize("name", ["rating", "value"])
@pytest.mark.parametrize("code, share", [(0, 0.58), (0, 0.1), (-1, 0.2), (99, 0.3), (-9, 0.1)])
def test_a_code_for_not_rated(name, code, share):
    rated = np.random.default_rng(0).random(len(LOG)) > share
    frame = LOG.drop(columns="rating").assign(**{name: np.where(rated, 2 * LOG.rating - LOG.index % 2, code)})
    with pytest.raises(pc.DataError, match=f"unrated={code}"):
        pc.read(frame)
    data = pc.read(frame, unrated=code)
    assert (rows_of(data), data.scale.least_like) == (rows_of(frame[rated]), 5.5)
    assert f"Rows without a rating left out: {(~rated).sum()}" in repr(data)
    model = pc.Baseline().fit(data).update(frame.assign(user=frame.user + 1))
    assert model.last_update["rows"] == rated.sum()


def test_counts_under_any_name_are_all_likes():
    logs = sparse.coo_array((np.log1p(PLAYS + 30), (LOG.user, LOG.item)))
    falling = LOG.rename(columns={"rating": "value"}).assign(value=np.random.default_rng(0).geometric(0.45, len(LOG)))
    for source in (LOG.assign(rating=PLAYS), LOG.assign(rating=np.log1p(PLAYS)), logs, falling):
        assert pc.read(source).scale.kind == "counts"


@pytest.mark.parametrize(
    "name, cells",
    [
        ("label", LOG.rating),
        ("Feedback", LOG.rating),
        ("Rating (1-5)", LOG.rating),
        ("rating:float", LOG.rating),
        ("clicked", (LOG.rating >= 3).astype(int)),
        ("is_like", LOG.rating >= 3),
        ("liked", np.where(LOG.rating >= 3, "Yes", "no")),
        ("vote", np.where(LOG.rating >= 3, 1, -1)),
        ("thumbs", np.where(LOG.rating >= 3, 2, 1)),
    ],
)
def test_labels_are_the_value(write, name, cells):
    data = pc.read(write(LOG.drop(columns="rating").assign(**{name: cells}).to_csv(index=False)))
    assert data.scale.is_like(data.values).tolist() == (LOG.rating >= 3).tolist()


@pytest.mark.parametrize(
    "frame, options, message",
    [
        (LOG.assign(rating=LOG.rating.mask(LOG.index % 14 == 0, 2 * LOG.rating)), {}, "lies apart"),
        (LOG.drop(columns="rating").assign(click_flag=LOG.index % 2), {}, "value='click_flag'"),
        (LOG.drop(columns="rating").assign(feedback=np.where(LOG.index % 3, "saved", "skipped")), {}, "weights="),
        (LOG.assign(type="view"), {"event": "type"}, "cannot count beside events"),
        (LOG.assign(type="view").rename(columns={"rating": "Note"}), {"event": "type"}, "cannot count beside events"),
        (LOG[["user", "time", "item"]].to_numpy().tolist(), {}, "times in column 1"),
        (LOG.assign(id=LOG.index)[["user", "rating", "id"]].to_numpy().tolist(), {}, "ratings in column 1"),
    ],
    ids=range(7),
)
def test_doubts(frame, options, message):
    with pytest.raises(pc.DataError, match=message):
        pc.read(frame, **options)


def test_columns_that_are_no_value_or_time_stay_unused():
    others = {"label": "EMI", "position": LOG.rating, "is_mobile": LOG.index % 2, "release_date": DATES}
    data = pc.read(LOG[["user", "item"]].assign(**others, order_id=LOG.time, version="1.2.10", x=0.5, y=LOG.index / 7))
    assert (data.values, data.times) == (None, None)


@pytest.mark.parametrize("cells", [DATES, DATES.dt.strftime("%d %b %Y %H:%M:%S"), DATES.astype(str), LOG.time * 1000])
def test_the_only_column_of_dates_is_the_time(cells):
    assert pc.read(LOG.drop(columns="time").assign(watched_at=cells)).seconds().tolist() == LOG.time.tolist()


def test_times_in_another_unit():
    for frame in (
        changed(LOG, "time", 5, LOG.time[5] * 1000),
        changed(LOG.eval("time = time * 1000"), "time", 5, LOG.time[5]),
    ):
        assert pc.read(frame).seconds().tolist() == LOG.time.tolist()
        assert len(pc.read(frame).filter(since=str(DATES[100]))) == len(LOG) - 100


@pytest.mark.parametrize(
    "cell",
    [
        "2009-12-14 03:04 GMT+2",
        "2009-12-14 06:34 UTC+5:30",
        "2009-12-14 01:04:00 +0000 UTC",
        "2009-12-14 02:04:00.5 +0100 CET m=+0.01",
        "Mon Dec 14 2009 03:04:00 GMT+0200 (Eastern European Standard Time)",
        "2009-12-14T02:04+01:00[Europe/Paris]",
        "Sun Dec 13 20:04:00 EST 2009",
        "2009-12-14 01:04:00 UTC",
        "13.12.2009 15:04 GMT-10",
    ],
)
def test_zones(write, cell):
    assert times_of(write, cell) == ["2009-12-14T01:04"]


@pytest.mark.parametrize("odd", ["14:52.3", "10:30", "5 pm", "7", "Monday 3", "12/31/2024"])
def test_what_is_no_date_among_dates(write, odd):
    with pytest.raises(pc.DataError, match=r"row 3 .* is not a time"):
        times_of(write, "30/01/2024", "31/01/2024", odd)
    assert times_of(write, "30/01/2024", "31/01/2024", odd, invalid="drop") == ["2024-01-30T00:00", "2024-01-31T00:00"]


@pytest.mark.parametrize("code", ["NA", r"\N", "Guest user", "Laufkunde", 0, -1])
def test_an_id_that_stands_for_nobody(write, code):
    known = LOG.index % 3 == 0
    path = write(LOG.assign(user=LOG.user.where(known, code), session_id=LOG.user).to_csv(index=False))
    with pytest.raises(pc.DataError, match=r"in 67% of the rows.*missing_user=.*user='session_id'"):
        pc.read(path)
    assert rows_of(path, missing_user=code) == rows_of(LOG[known])
    assert pc.Popular().fit(pc.read(path, missing_user=code)).update(path).last_update["new_users"] == 0


def test_times_are_known_wherever_they_stand(write):
    assert rows_of(write(LOG[["user", "item", "time", "rating"]].to_csv(index=False, header=False))) == rows_of(LOG)
    plain = write(LOG.to_csv(index=False, header=False))
    assert rows_of(plain, value=False) == rows_of(LOG, value=False)


def test_faulty_rows_are_dropped_counted_and_named(write):
    path = write("Export\nuser,item,type\n1,2,view\n\n1,3\n1,4,\n1,5,buy,x\n1,6,buy\n2,6,buy\n3,6,buy\n")
    with pytest.raises(pc.DataError, match=r"line 5 of .*invalid='drop'"):
        pc.read(path)
    data = pc.read(path, weights={"view": 1, "buy": 5}, invalid="drop")
    assert data.to_frame().item.tolist() == [2, 6, 6, 6]
    assert f"Invalid rows dropped: 3, such as line 5 of {path}" in repr(data)
    with pytest.raises(pc.DataError, match=r"'user_id' .* is empty. Name another with user="):
        pc.read(write("user_id,session_id,item\n,1,2\n,1,3\n"), invalid="drop")


def test_a_later_rating_off_the_scale_is_dropped_like_the_first():
    model = pc.Baseline().fit(pc.read(LOG[:500], invalid="drop")).update(changed(LOG[500:510], "rating", 503, 10))
    assert (model.last_update["rows"], model.last_update["dropped"]) == (9, 1)


def test_recbole(write):
    header = "user_id:token\titem_id:token\trating:float\ttimestamp:float\n"
    assert rows_of(write(header + LOG.to_csv(index=False, header=False, sep="\t"), "a.inter")) == rows_of(LOG)


def pairs_of(source, **options):
    return sorted(rows_of(source, **options))


WIDE = LOG.pivot(index="user", columns="item", values="rating")
BY_POSITION = LOG[["user", "item"]].rank(method="dense").astype(int).sub(1).assign(rating=LOG.rating)
MATRICES = {
    "pivot": (WIDE.to_csv(), {}, LOG),
    "no corner": (WIDE.rename_axis(None).to_csv(sep=";", decimal=","), {}, LOG),
    "zeros": (WIDE.fillna(0).to_csv(), {}, LOG),
    "from R": (
        WIDE.add_prefix("i").to_csv(index_label=False, na_rep="NA"),
        {},
        LOG.assign(item="i" + LOG.item.astype(str)),
    ),
    "items down": (WIDE.T.to_csv(), {}, LOG),
    "bare": (WIDE.to_csv(index=False, header=False), {}, BY_POSITION),
    "no header": (WIDE.to_csv(header=False), {}, BY_POSITION.assign(user=LOG.user)),
    "jester": (WIDE.set_index(WIDE.count(axis=1)).to_csv(header=False, na_rep="99"), {"unrated": 99}, BY_POSITION),
}


@pytest.mark.parametrize("content, options, expected", MATRICES.values(), ids=MATRICES)
def test_matrices(write, content, options, expected):
    with pytest.raises(pc.DataError, match="layout='matrix'"):
        pc.read(write(content))
    assert pairs_of(write(content), layout="matrix", **options) == pairs_of(expected, time=False)


def test_matrices_in_memory_and_later_rows(write):
    assert (
        pairs_of(WIDE, layout="matrix")
        == pairs_of(WIDE.rename_axis(None), layout="matrix")
        == pairs_of(LOG, time=False)
    )
    assert pairs_of(WIDE.to_numpy(), layout="matrix") == pairs_of(BY_POSITION)
    model = pc.Baseline().fit(pc.read(WIDE[:50], layout="matrix"))
    assert model.update(write(WIDE[50:].to_csv())).last_update["rows"] == WIDE[50:].count().sum()
    assert model.update([(1, 1000, 4)]).update(write("item,user,rating\n1000,2,4\n")).info()["users"] == 62


BASKETS = LOG.groupby("user").item.apply(list)


def lines(form, between, header=""):
    return header + "".join(form.format(user, between.join(map(str, items))) + "\n" for user, items in BASKETS.items())


LISTS = {
    "spaces": lines("{} {}", " "),
    "commas": lines("{},{}", ","),
    "tabs": lines("{}\t{}", "\t"),
    "colon": lines("{}: {}", ", "),
    "tab and spaces": lines("{}\t{}", " "),
    "tab and commas": lines("{}\t{}", ","),
    "cells": lines("{},{}", "|", "user_id,item_ids\n"),
    "pandas": BASKETS.rename("history").to_csv(),
    "parquet": BASKETS.reset_index().to_parquet(),
    "json": json.dumps([{"user": user, "items": items} for user, items in BASKETS.items()]),
}


@pytest.mark.parametrize("content", LISTS.values(), ids=LISTS)
def test_lists(write, content):
    with pytest.raises(pc.DataError, match="layout='lists'"):
        pc.read(write(content))
    assert pairs_of(write(content), layout="lists") == pairs_of(LOG[["user", "item"]])


def test_lists_in_memory():
    for source in (BASKETS.to_dict(), [[user, *items] for user, items in BASKETS.items()]):
        with pytest.raises(pc.DataError, match="layout='lists'"):
            pc.read(source)
        assert pairs_of(source, layout="lists") == pairs_of(LOG[["user", "item"]])


def test_baskets_without_users(write):
    path = write("whole milk,tea\njam\nwhole milk,jam,tea\n")
    with pytest.raises(pc.DataError, match="user=False"):
        pc.read(path, layout="lists")
    assert rows_of(path, layout="lists", user=False)[:4] == [
        [0, "whole milk"],
        [0, "tea"],
        [1, "jam"],
        [2, "whole milk"],
    ]


def test_the_behaviours_of_mind(write):
    path = write(
        "1\tU1\t11/13/2019 9:05:58 AM\tN1 N2 N3\tN4-1 N5-0\n2\tU2\t11/14/2019 6:11:30 PM\tN2 N1\tN4-0 N6-0 N5-1\n"
        "3\tU1\t11/14/2019 7:01:48 AM\tN1 N2 N3\tN6-1 N7-0\n"
    )
    with pytest.raises(pc.DataError, match="layout='lists'"):
        pc.read(path)
    with pytest.raises(pc.DataError, match="item="):
        pc.read(path, layout="lists")
    assert [item for _, item in rows_of(path, layout="lists", user=1, item=3)] == ["N1", "N2", "N3", "N2", "N1"]
    shown = rows_of(path, layout="lists", user=1, item=4)
    assert (len(shown), shown[1]) == (7, ["U1", "N5", 0, pd.Timestamp("2019-11-13 09:05:58")])


def test_the_summary_shows_a_sample_of_each_role(write, tmp_path, capsys):
    assert main(["info", str(ROOT / "examples/ratings.csv")]) == 0
    assert "First row: user 1, item 31, value 2.5, time 2009-12-14 02:52:24\n" in capsys.readouterr().out
    path = str(write("tea,ann\njam,bob\ntea,bob\n"))
    assert main(["train", path, "-m", "popular", "-o", str(tmp_path / "m")]) == 0
    shown = capsys.readouterr().err
    assert "user 'tea', item 'ann'" in shown
    assert main(["info", path, *shown.partition("give ")[2].splitlines()[0].replace(" and", "").split()]) == 0
    assert "user 'ann', item 'tea'" in capsys.readouterr().out
