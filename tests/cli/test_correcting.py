import pytest
from pandas.testing import assert_frame_equal
from test_cli import cli as cli

import penchant as pc


def test_corrections_are_the_library_calls(cli, write, ratings):
    expected, own = pc.load("m"), ratings.query("user == 10").item.tolist()
    cli(f"remove m --user 10 --item {own[0]} {own[1]} 5")
    assert f"rows from {len(ratings):,} to {len(ratings) - 2:,}." in cli.error
    write("item,user\n1000,13\n1007,1\n", "pairs.csv"), write("new,old\n1021,1014\n", "merges.csv")
    for line in ("dismiss m pairs.csv", "remove-items m 1028", "merge-items m merges.csv", "merge-items m 1035=7 -o n"):
        cli(line)
    expected.remove([(10, own[0]), (10, own[1])]).dismiss([(13, 1000), (1, 1007)]).remove_items([1028])
    expected.merge_items({1014: 1021}).merge_items({1035: 7})
    assert_frame_equal(cli("recommend n -n 99"), expected.recommend(n=99), check_dtype=False)
    assert cli("dismissals n").to_numpy().tolist() == [[1, 1007], [13, 1000]]


@pytest.mark.parametrize(
    "line, message",
    [
        ("remove m --item 1000", "both --user and --item"),
        ("merge-items m 1000 1007", "OLD=NEW"),
        ("dismiss m ratings.csv -o ratings.csv", "is an input"),
        ("recommend m --rating", "predicts no ratings"),
        ("recommend m --workers 2", "Leave it out"),
    ],
)
def test_refusals(cli, line, message):
    cli(line, 1)
    assert message in cli.error


def test_stars(cli, write):
    cli("train ratings.csv -o both")
    assert "rater MF" in cli.error
    model, history = pc.load("both"), {1014: 5, 1021: 1}
    assert_frame_equal(cli("recommend both --rating"), model.recommend(rating=True), check_dtype=False)
    listed = cli("recommend both --history 1014=5 1021=1 -n 2 --rating")
    expected = model.predict(listed.item, history=history, rating=True)
    write("\n".join(["item", *map(str, listed.item)]), "items.csv")
    for items in ("items.csv", " ".join(map(str, listed.item))):
        assert_frame_equal(cli(f"predict both {items} --history 1014=5 1021=1 --rating"), expected, check_dtype=False)
    assert listed.rating.tolist() == pytest.approx(expected.rating.tolist())
