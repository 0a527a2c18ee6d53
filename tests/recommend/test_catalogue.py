"""Attributes that any model keeps: their kinds, their updates, and items that have nothing else."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import penchant as pc
from penchant.cli import main
from penchant.data.words import words_of
from penchant.testing.data import two_tastes

THINGS = ["mug", "tray", "bowl", "jug", "plate", "lamp", "clock", "vase", "box", "mat"]


@pytest.fixture
def products():
    """Items 20 and 21 have no rows, and each belongs to one of the two tastes."""
    names = [f"{style} {thing}" for style in ("Red retro", "Blue Nordic") for thing in THINGS]
    table = pd.DataFrame({"item": range(22), "name": [*names, "RED, RETRO spoons", "A blue nordic fork"]})
    return table.assign(price=np.arange(22) % 5 + 0.5, stock=3)


def kinds_of(table, **options):
    model = pc.Popular().fit({"user": [1, 2], "item": [0, 1]}, item_features=table, **options)
    return model.describe_columns().set_index("column").kind.to_dict()


def test_words():
    names, rows = words_of(pa.array(["Mugs, red-MUG  (ﬁne) glass", None, "赤い鍋 x2", "हिन्दी Cafe\u0301"]))
    found = [dict(zip(names.take(one.indices).to_pylist(), one.data, strict=True)) for one in map(rows.row, range(4))]
    assert found == [
        {"mug": 2, "red": 1, "fine": 1, "glass": 1}, {}, {"赤い": 1, "い鍋": 1, "x2": 1}, {"हिन्दी": 1, "café": 1},
    ]  # fmt: skip


def test_kinds_are_guessed_alike_from_frames_and_files(tmp_path):
    at = np.arange(100)
    table = pd.DataFrame({
        "item": at, "title": [f"Thing number {one}" for one in at], "brand": [f"Brand of {one % 7}" for one in at],
        "genres": [f"Film noir|Sort {one % 60}" if one else "a" for one in at % 9], "zip": 10000 + at % 4,
        "price": [f"${one}.50" if one else "ask us" for one in at],
        "weight": [str(one) if one % 2 else "#DIV/0!" for one in at],
        "size": [["36", "38", "40", "S", "M"][one % 5] for one in at], "sold": [["yes", "No"][one % 2] for one in at],
        "added": [f"2024-01-{one % 28 + 1:02}" for one in at],
        "story": ["One two three four five six, seven | eight"] + [f"word {one}" for one in at[1:]],
    })  # fmt: skip
    expected = {"title": "text", "brand": "category", "genres": "category", "zip": "category", "price": "number"}
    expected |= {"weight": "number", "size": "category", "sold": "flag", "added": "date", "story": "text"}
    table.to_csv(tmp_path / "items.csv", index=False)
    assert kinds_of(table) == kinds_of(tmp_path / "items.csv") == expected
    kinds = {"brand": "text", "Zip": "number", "size": "number", "price": "ignore"}
    assert kinds_of(table, kinds=kinds) == expected | {"brand": "text", "zip": "number", "size": "number"}
    for mistake, message in (
        ({"title": "number"}, "takes a number"),
        ({"tile": "text"}, "title"),
        ({"zip": "x"}, "kind"),
    ):
        with pytest.raises(pc.PenchantError, match=message):
            kinds_of(table, kinds=mistake)


def test_the_column_of_ids_is_found_among_its_lookalikes():
    assert list(kinds_of({"stock": [1, 0], "sku": ["a", "b"], "product_id": [0, 1]})) == ["sku", "stock"]
    assert list(kinds_of({"stock": [1, 0], "id": [0, 7]})) == ["stock"]


def test_attributes_are_updated_alone_and_wait_for_rows(products, tmp_path):
    model = pc.WMF(factors=4, reg=1, epochs=3).fit(two_tastes(), item_features=products, kinds={"stock": "ignore"})
    before = model.recommend()
    model.update(item_features={"item": [3, 20, "new"], "Stock": [0, 7, 7]}).save(tmp_path / "shop.penchant")
    model = pc.load(tmp_path / "shop.penchant")
    assert model.recommend().equals(before) and not model.last_update["refitted"]
    assert model.describe_columns().set_index("column").loc["stock"].tolist() == ["number", True, 23, "0 to 7"]
    assert [item for item, _ in model.recommend_one("ann", where={"stock": {"below": 3}})] == [3]
    assert not model.recommend_one("ann", where={"stock": 7})
    model.update({"user": [0], "item": [20], "rating": [5]})
    found = model.recommend_one("ann", where={"stock": 7}, columns=True)
    assert found.columns == [{"name": "RED, RETRO spoons", "price": 0.5, "stock": 7}]
    for table, message in (({"price": ["soon"]}, "'price' takes a number"), ({"prize": [1]}, "Did you mean 'price'")):
        with pytest.raises(pc.PenchantError, match=message):
            model.update(item_features={"item": [3]} | table)
    model.update(item_features={"item": [21], "colour": ["red"]}, kinds={"colour": "category"})
    assert model.describe_columns().filled.tolist() == [22, 22, 23, 1]


def test_a_new_item_on_a_model_that_cannot_list_it(products):
    model = pc.ItemKNN(goal="ranking").fit(two_tastes(), item_features=products[["item", "name"]])
    similar, audience = model.similar_items([20, 21, 0], n=5), model.audience([20, 21], n=20)
    assert ((similar.similar >= 10) == (similar.item == 21))[:10].all() and not similar.fallback.any()
    assert similar[10:].reset_index(drop=True).equals(model.similar_items([0], n=5))
    assert ((audience.user >= 30) == (audience.item == 21)).all() and not audience.fallback.any()
    assert model.audience([20], allow=[1, 2, 3], deny=[2]).user.sort_values().tolist() == [1, 3]


@pytest.mark.parametrize("model", [pc.FM(goal="ranking", factors=8, epochs=40)], ids=repr)
def test_new_items_are_listed_by_their_words(model, products):
    model.fit(two_tastes(), item_features=products, kinds={"stock": "ignore"})
    lists = model.recommend(n=1, allow=[20, 21])
    assert ((lists.user >= 30) == (lists.item == 21)).mean() > 0.95
    before = model.recommend()
    assert model.update(item_features={"item": [0], "stock": [0]}).recommend().equals(before)
    model.update(item_features={"item": [22], "name": ["Nordic blue teapot"], "price": [2.5]})
    assert (model.audience([22], n=20).user >= 30).all()
    assert model.recommend_one(history=[10, 11], n=1, allow=[20, 22])[0][0] == 22


def test_the_command(products, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    two_tastes().to_csv("rows.csv", index=False)
    products.to_csv("products.csv", index=False)
    pd.DataFrame({"item": [1, 2], "stock": 0}).to_csv("stock.csv", index=False)

    def run(*words):
        assert main([*words, "-o", "out.csv"]) == 0
        return pd.read_csv("out.csv")

    train = "train rows.csv -m wmf --factors 4 --item-features products.csv --kinds stock=ignore -o shop.penchant"
    assert main(train.split()) == 0
    assert "name (text), price (number), stock (number, ignored)" in capsys.readouterr().err
    assert main(["update", "shop.penchant", "--item-features", "stock.csv"]) == 0
    model = pc.load("shop.penchant")
    rules = {"max_per": {"price": 1}, "boost": {7: 9, "price": {3.5: 2}}, "diversity": 0.2, "explore": 0.3, "seed": 4}
    expected = model.recommend([0], 4, where={"stock": {"above": 0}, "price": {"not": [0.5]}}, columns=True, **rules)
    flags = "-n 4 --where stock>0 price!=0.5 --max-per price=1 --boost 7=9 price=3.5=2 --diversity 0.2 --explore 0.3"
    found = run("recommend", "shop.penchant", "--user", "0", *flags.split(), "--seed", "4", "--columns")
    pd.testing.assert_frame_equal(found, expected, check_dtype=False)
    visitor = run("recommend", "shop.penchant", "--history", "0", "--explore", "0.2", "--columns", "price")
    assert visitor.explored.sum() == 2 and list(visitor)[-1] == "price"
    assert set(run("similar", "shop.penchant", "20", "--where", "price=0.5|1.5", "--columns", "price").price) == {
        0.5,
        1.5,
    }
    assert run("audience", "shop.penchant", "20", "-n", "3").user.tolist() == model.audience([20], 3).user.tolist()
    assert run("embeddings", "shop.penchant", "user", "--biases").shape == (60, 8)
    assert run("info", "shop.penchant", "--columns").kind.tolist() == ["text", "number", "number"]
    measured = run("evaluate", "rows.csv", "-m", "wmf", "--item-features", "products.csv", "--where", "price<3")
    assert set(measured.model[measured.metric == "diversity@10"]) == {"wmf", "popular"}
    for mistake in ("price", "price==1", "prize=1"):
        assert main(["recommend", "shop.penchant", "--where", mistake]) == 1
