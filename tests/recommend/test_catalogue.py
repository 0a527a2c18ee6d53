"""Attributes that any model keeps: their kinds, their updates, and items that have nothing else."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import penchant as pc
from penchant.cli import main
from penchant.data.words import words_of
from penchant.models.hybrid.content import guessed_vectors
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


def test_an_empty_column_takes_any_value():
    assert kinds_of({"item": [0, 1], "brand": [None, None]}) == {"brand": "category"}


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


@pytest.mark.parametrize("model", [pc.FM(goal="ranking", factors=8, epochs=40), pc.Hybrid()], ids=repr)
def test_new_items_are_listed_by_their_words(model, products):
    model.fit(two_tastes(), item_features=products, kinds={"stock": "ignore"})
    lists = model.recommend(n=1, allow=[20, 21])
    assert ((lists.user >= 30) == (lists.item == 21)).mean() > 0.95
    before = model.recommend()
    assert model.update(item_features={"item": [0], "stock": [0]}).recommend().equals(before)
    model.update(item_features={"item": [22], "name": ["Nordic blue teapot"], "price": [2.5]})
    assert (model.audience([22], n=20).user >= 30).all()
    assert model.recommend_one(history=[10, 11], n=1, allow=[20, 22])[0][0] == 22


def test_corrections_keep_the_catalogue_whole(products):
    rare = pd.DataFrame({"user": [70, 71, 71], "item": [20, 21, 0], "rating": 5.0})
    table = pd.concat([products, pd.DataFrame({"item": [22, 23], "stock": [8, 9]})])
    model = pc.Popular().fit(pd.concat([two_tastes(), rare]), item_features=table)
    model.forget([70]).remove([(71, 21)]).remove_items([22]).merge_items({5: 23}).dismiss([(30, 21)])
    assert set(model.recommend(["ann"], n=99).item) == {*range(20), 23, 99} - {5}
    assert len(model.audience([21], n=99)) == model.info()["users"] - 1
    model.update({"user": [1] * 3, "item": [20, 21, 22], "rating": [5] * 3})
    stock = model.recommend(["ann"], allow=[20, 21, 22, 23], columns="stock").set_index("item").stock.fillna(0)
    assert stock.to_dict() == {20: 3, 21: 3, 22: 0, 23: 9}


def test_new_items_compete_fairly_in_a_hybrid(tmp_path):
    """People like two of twelve styles. The catalogue's last items are as good as any, and have not been on sale."""
    generator, items = np.random.default_rng(0), np.arange(720)
    words = [f"style{item % 12} sort{item // 12 % 5} {generator.choice(THINGS)}" for item in items]
    styles = generator.integers(12, size=(500, 2)).repeat(14, axis=0)[np.arange(7000), generator.integers(2, size=7000)]
    rows = pd.DataFrame({"user": np.arange(500).repeat(14), "item": 12 * generator.integers(60, size=7000) + styles})
    is_later = generator.random(len(rows)) < 0.2
    train, test = rows[~is_later & (rows.item < 648)], rows[is_later]
    table = pd.DataFrame({"item": items, "description": words})
    model = pc.Hybrid().fit(train, item_features=table[:684]).update(item_features=table[684:])
    assert not model.last_update["refitted"]
    model.save(tmp_path / "shop.penchant")
    lists = pc.load(tmp_path / "shop.penchant").recommend(n=60)
    assert lists.equals(model.recommend(n=60))
    new = lists[lists.item >= 648].assign(style=lambda x: x.item % 12)
    assert 0.02 < len(new) / len(lists) < 0.2 and new.item.max() >= 684
    assert len(new.merge(train.assign(style=train.item % 12)[["user", "style"]].drop_duplicates())) > 0.95 * len(new)
    assert pc.evaluate(model, test, "recall@12", allow=items[648:])["recall@12"] > 0.8
    user, item, score = new.iloc[0][["user", "item", "score"]]
    parts = model.explain(user, item)
    assert parts.contribution.sum() == pytest.approx(score, abs=1e-4) and parts.score[0] == score
    assert parts.item[parts.source == "history"].iloc[0] % 12 == item % 12
    assert (model.similar_items([719], n=5).similar % 12 == 11).all()
    assert pc.Hybrid(members=["rp3beta"]).fit(train, item_features=table).recommend_one(
        history=[0, 12], allow=items[648:]
    )[0][0] % 12 == 0  # fmt: skip


def test_the_ridge_regression_converges(products, monkeypatch):
    monkeypatch.setattr("penchant.models.hybrid.content._STEPS", 8)
    snapshot = pc.WMF(factors=4, reg=1, epochs=3).fit(two_tastes(), item_features=products).snapshot
    content, known = snapshot.catalogue.content.part(slice(0, 21)), np.arange(21) % 4 > 0
    terms, vectors = content.to_scipy().toarray(), snapshot.scorer.vectors("item")
    weights = np.linalg.solve(
        terms[known].T @ terms[known] + 2 * np.eye(content.width), terms[known].T @ vectors[known]
    )
    found = guessed_vectors(content, snapshot.scorer, known, ~known)
    np.testing.assert_allclose(found[~known], terms[~known] @ weights, atol=1e-4)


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
