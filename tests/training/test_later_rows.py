"""New rows are read as the training data was, or refused."""

import pandas as pd
import pytest
from test_exact_updates import pairs_of

import penchant as pc

FILMS = "movieId,note,userId,rating\n1,a,10,5\n2,b,10,1\n1,c,20,3\n"


@pytest.mark.parametrize(
    "batch", ["2,x,20,4\n7,y,10,2\n", "2,20,4\n7,10,2\n", "userId,movieId,rating\n20,2,4\n10,7,2\n"]
)
def test_a_file_without_a_header_has_the_order_of_the_training_data(write, batch):
    found = pairs_of(pc.Baseline().fit(write(FILMS)).update(write(batch, "new.csv")))
    assert (found[20, 2], found[10, 7], len(found)) == (4, 2, 5)


def test_a_file_whose_order_cannot_be_known_is_refused(write):
    with pytest.raises(pc.DataError, match="no header and 5 columns"):
        pc.Baseline().fit(write(FILMS)).update(write("2,20,4,1,1\n", "new.csv"))


def test_tuples_are_user_item_and_value(write):
    assert pairs_of(pc.Baseline().fit(write(FILMS)).update([(20, 2, 4)]))[20, 2] == 4


def test_invalid_rows_are_dropped_if_they_were_at_first(write):
    batch = write("movieId,userId,rating\n2,,4\n2,20,4\n", "new.csv")
    report = pc.Baseline().fit(pc.read(write(FILMS), invalid="drop")).update(batch).last_update
    assert (report["rows"], report["dropped"]) == (1, 1)
    with pytest.raises(pc.DataError, match="is empty"):
        pc.Baseline().fit(write(FILMS)).update(batch)


@pytest.mark.parametrize("rating", [8, 5.5, 0, -1])
def test_a_rating_off_the_scale_is_refused_with_its_row(films, rating):
    model = pc.Baseline().fit(films)
    with pytest.raises(pc.DataError, match=rf"row 2 \(user 9, item 2\) has the value {rating}"):
        model.update([(8, 1, 4), (9, 2, rating)])
    with pytest.raises(pc.DataError, match=rf"value for 1 is {rating}"):
        model.recommend_one(history={1: rating})


def test_the_scale_grows_to_its_usual_ends_and_no_further():
    model = pc.Baseline().fit([(1, 1, 2), (1, 2, 4)]).update([(2, 1, 5), (2, 2, 1)])
    assert model.info()["values"] == "ratings from 1 to 5"
    with pytest.raises(pc.DataError, match="wider"):
        model.update([(3, 1, 6)])
    assert (
        pc.Baseline().fit(pc.read([(1, 1, 2), (1, 2, 4)], scale=(1, 10))).update([(3, 1, 6)]).last_update["rows"] == 1
    )


@pytest.mark.parametrize("count", [5, 500])
def test_ids_that_have_lost_their_zeros(write, count):
    text = "user,item\n" + "".join(f"u{at % 3},{at:08}\n" for at in range(1, count))
    model = pc.Popular().fit(write(text))
    batch = pd.read_csv(write(text + f"u0,{count:08}\n", "new.csv")).assign(user="new")
    assert model.update(batch).last_update["new_items"] == 1
    assert f"{count:08}" in dict(model.recommend_one("u1", n=999))
    assert "00000002" not in dict(model.recommend_one("u1", n=999, deny=[2]))
    assert not model.predict(batch).fallback.any()
    with pytest.raises(pc.DataError, match="without the zeros"):
        pc.Popular().fit(batch).update(write(text))


def test_007_and_7_stay_apart(write):
    model = pc.Popular().fit(write("user,item\na,007\na,7\na,008\n")).update([("b", 7), ("b", "8")])
    assert [item for user, item in pairs_of(model) if user == "b"] == ["7", "8"]
