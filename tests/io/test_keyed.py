"""Tables of titles and of attributes."""

import unicodedata

import numpy as np
import pandas as pd
import pytest

import penchant as pc
from penchant.cli import main
from penchant.data.ids import Ids
from penchant.io.attributes import read_features
from penchant.models.fm.encoding import Encoder

KNOWN = Ids(np.arange(1, 31))
TABLE = pd.DataFrame({"item": KNOWN.values, "genre": ["Café", "Thé"] * 15, "price": 997.25 + 40 * KNOWN.values})
CLEAN = TABLE.to_csv(index=False)
ARTICLES = "article_id,product_code,prod_name,detail_desc\n0108775015,0108775,Strap top,Jersey\n"


def encoded(source):
    ids, columns = read_features(source, "item", KNOWN, True)
    encoder = Encoder.learned(columns, calendar=False)
    return ids.values.tolist(), encoder.fields, encoder.encode(columns, len(ids)).to_scipy().toarray().tolist()


def priced(form):
    return TABLE.assign(price=TABLE.price.map(form.format))


SAVED = {
    "decomposed": unicodedata.normalize("NFD", CLEAN),
    "units row": CLEAN.replace("\n", "\n(id),,(EUR)\n", 1),
    "totals": CLEAN + "Total,,9000\n",
    "column order": TABLE[["price", "item", "genre"]].to_csv(index=False),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "index": TABLE.to_csv(),
    "spaces in numbers": priced("{:,}").replace(",", "\u202f", regex=True).to_csv(index=False),
    "currency": priced("${:,}").to_csv(index=False),
    "unit": priced("{} kg").to_csv(index=False),
    "decimal commas": TABLE.to_csv(index=False, sep=";", decimal=","),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_attributes_as_people_save_them(write, content):
    assert encoded(write(content)) == encoded(TABLE)


@pytest.mark.parametrize("cell", ["#DIV/0!", "unknown", "ca. 12", "ask"])
def test_one_odd_number_is_not_known(write, cell):
    expected = encoded(TABLE.assign(price=TABLE.price.mask(TABLE.item == 1)))
    assert encoded(write(CLEAN.replace("1037.25", cell))) == expected


def test_sizes_stay_categories():
    (field,) = encoded({"item": KNOWN.values, "size": ["38", "40", "XL"] * 10})[1]
    assert field.levels == ["38", "40", "xl"]


def test_recbole_fields(write):
    (field,) = encoded(write("item_id:token\tclass:token_seq\n1\tWar Drama\n2\tDrama War\n"))[1]
    assert field.levels == ["drama", "war"]


def test_advice_names_the_options_of_the_table(write):
    path = write(TABLE.assign(price=[f"{item},250" for item in TABLE.item]).to_csv(index=False))
    with pytest.raises(pc.DataError, match=r"item_table\(decimal=','\)"):
        encoded(path)
    assert encoded(pc.item_table(path, decimal=",")) == encoded(TABLE.assign(price=TABLE.item + 0.25))


@pytest.mark.parametrize("content", [ARTICLES, "StockCode,Description\n0108775015,Strap top\n"])
def test_the_titles_of_shops(write, content):
    assert pc.Popular().fit([("ann", "0108775015")], titles=write(content)).recommend_one("new").titles == ["Strap top"]


def test_columns_can_be_named(write, tmp_path, capsys):
    log, items = write("user,item\nann,7\nbob,7\n"), write("ref,bezeichnung\n7,Tee\n", "items.csv")
    command = ["train", str(log), "-m", "popular", "--items", str(items), "-o", str(tmp_path / "m")]
    for advice, answer in (("id=", "ref"), ("title=", "bezeichnung")):
        assert main(command) == 1
        assert f"--item-table {advice}" in capsys.readouterr().err
        command += ["--item-table", advice + answer]
    assert main(command) == 0
    assert pc.load(tmp_path / "m").recommend_one("new").titles == ["Tee"]
    people = pc.user_table({"who": ["ann", "bob"], "city": ["Oslo", "Oslo"]}, id="who")
    assert pc.FM(epochs=1).fit(log, user_features=people).info()["user_columns"] == "city"


@pytest.mark.parametrize("count", [3, 300])
def test_an_accent_is_the_same_in_either_form(count):
    composed = [f"Amélie {number}" for number in range(count)]
    apart = [unicodedata.normalize("NFD", name) for name in composed]
    for ours, theirs in ((composed, apart), (apart, composed)):
        known, codes = Ids.of(ours, "ids")
        assert known.find_each(theirs, "ids").tolist() == codes.tolist()
    assert len(Ids.of(composed + apart, "ids")[0]) == count


def test_ids_that_a_spreadsheet_has_rounded(write):
    with pytest.raises(pc.DataError, match=r"row 2 .* lost its last digits"):
        pc.read(write("user,item\n1,978014\n1,9.78014E+12\n"))
