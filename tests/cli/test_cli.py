import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from conftest import make_ratings
from pandas.testing import assert_frame_equal

import penchant as pc
from penchant.cli import main


@pytest.fixture
def cli(tmp_path, ratings, capsys, monkeypatch):
    """Runs a command in a folder with ratings.csv, titles.csv and the model m, and gives its table."""
    monkeypatch.chdir(tmp_path)
    ratings.to_csv("ratings.csv", index=False)
    pd.DataFrame({"item": ratings.item.unique()}).assign(title=lambda t: "Film " + t.item.astype(str)).to_csv(
        "titles.csv"
    )

    def cli(line, status=0):
        try:
            returned = main(line.split())
        except SystemExit as stop:
            returned = stop.code
        cli.out, cli.error = capsys.readouterr()
        assert returned == status, cli.error
        return pd.read_csv(io.StringIO(cli.out)) if cli.out and not sys.stdout.isatty() else None

    cli("train --factors 8 ratings.csv -o m --items titles.csv --epochs=3")
    return cli


def test_train_is_the_library_call(cli, ratings):
    assert not cli.out
    assert "value = 'rating'" in cli.error
    expected = pc.WMF(factors=8, epochs=3).fit(ratings, titles="titles.csv").recommend()
    assert_frame_equal(cli("recommend m"), expected, check_dtype=False)


@pytest.mark.parametrize("name", pc.MODELS)
def test_every_command_on_every_model(cli, name, ratings):
    cli(f"train ratings.csv -o m --model {name} --seed 3 --items titles.csv")
    assert cli("recommend m --user 10 99 -n 2").fallback.tolist() == [False, False, True, True]
    assert len(cli("predict m ratings.csv")) == len(ratings)
    assert cli("similar m 1000 -n 3").title.str.startswith("Film").tolist() == [True] * 3
    assert cli("similar m --user 10 -n 3").user.tolist() == [10] * 3
    assert len(cli("explain m --user 10 --item 1000 -n 2")) == 2
    assert {"model": name, "seed": "3"}.items() <= dict(cli("info m").to_numpy()).items()
    assert name in set(cli("models").model)
    assert set(cli(f"models {name}").setting) == set(pc.MODELS[name].settings)


def test_visitors_filters_and_reasons(cli, write):
    model = pc.load("m")
    expected = [item for item, _ in model.recommend_one(history={1000: 5, 1007: 1, 1014: None}, n=4)]
    asked = "recommend m --history 1000=5 1007=1 1014 -n 2"
    assert cli(asked).item.tolist() == expected[:2]
    assert cli(f"{asked} --deny {expected[0]} {expected[2]}").item.tolist() == expected[1::2]
    assert cli(f"{asked} --deny {expected[0]},{expected[2]}").item.tolist() == expected[1::2]
    for form in ("{}\n{}\n", "sku,price\n{},1\n{},2\n", "id,title\n{},a\n{},b\n"):
        write(form.format(*expected[::2]), "sold.txt")
        assert not set(expected[::2]) & set(model.recommend(n=99, deny="sold.txt").item)
        assert cli(f"{asked} --deny sold.txt").item.tolist() == expected[1::2]
    for content in ("", "sku\n"):
        write(content, "sold.txt")
        assert cli(f"{asked} --deny sold.txt").item.tolist() == expected[:2]
    for content in ("user,thing\n10,1000\n", "10,1000\n", "who,item\n10,1000\n13,1000\n"):
        write(content, "unclear.csv")
        cli("recommend m --deny unclear.csv", 1)
        assert "the header user,item" in cli.error
    write(f"user,item\n10,{expected[0]}\n", "own.csv")
    assert cli("recommend m --allow own.csv --include-seen")[["user", "item"]].to_numpy().tolist() == [
        [10, expected[0]]
    ]
    first = cli("recommend m --user 10 --reasons").iloc[0]
    assert first.because.startswith(model.explain(10, first["item"]).title[0])


def test_a_file_of_ids_is_answered_as_those_ids_are(cli, write):
    for command, ids in (("recommend m -n 1 --user", "13 99 10"), ("similar m -n 1", "1007 5 1000")):
        write(ids.replace(" ", "\n"), "ids.txt")
        found = cli(f"{command} ids.txt")
        assert found.fallback.tolist() == [False, True, False]
        assert_frame_equal(found, cli(f"{command} {ids}"))
    assert cli("similar m -n 1 1000").item.tolist() == [1000]
    assert cli("similar -n 1 m -- -x7").item.tolist() == ["-x7"]
    write("subscriber\n13\n99\n", "ids.txt")
    assert cli("recommend m -n 1 --user ids.txt").user.tolist() == [13, 99]
    write("", "ids.txt")
    assert cli("recommend m --user ids.txt").empty


def test_evaluate_shows_the_baseline_beside(cli, ratings):
    train, test = pc.split(ratings, test=0.1)
    table = cli("evaluate ratings.csv --model mf --epochs 5 --test 0.1 --metrics rmse").set_index("model")["all"]
    expected = [pc.evaluate(model.fit(train), test)["rmse"] for model in (pc.MF(epochs=5), pc.Baseline())]
    assert table[["mf", "baseline"]].tolist() == pytest.approx(expected)
    pc.WMF().fit(train).save("w")
    test.to_frame().to_csv("test.csv")
    table = cli("evaluate w test.csv --metrics ndcg@5,auc").set_index(["model", "metric"])["all"]
    assert table["popular", "auc"] == pytest.approx(pc.evaluate(pc.Popular().fit(train), test, "auc")["auc"])


def test_reading_and_filtering_flags(cli, write):
    write("who;what;how\n1;a;5\n1;b;oops\n2;a;1\n2;b;4\n", "odd.csv")
    cli("train odd.csv -o o --user who --item-column what --value how --invalid drop --min-value 4")
    assert pc.load("o").info()["rows"] == 2


def test_a_terminal_gets_a_table_whose_text_stays_text(cli, monkeypatch):
    pc.Popular().fit([(1, 1)], titles={1: "[bold]Heat\x1b[2J"}).save("p")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    cli("recommend p --user 2")
    assert "[bold]Heat [2J" in cli.out


@pytest.mark.parametrize(
    "line, status, message",
    [
        ("train missing.csv -o x", 1, "no file missing.csv"),
        ("train titles.csv -o x", 1, "Name it with --user-column"),
        ("train ratings.csv -o ratings.csv", 1, "is an input"),
        ("train rating?.csv -o ratings.csv", 1, "is an input"),
        ("predict m ratings.csv -o ratings.csv", 1, "is an input"),
        ("evaluate ratings.csv -o ratings.csv", 1, "is an input"),
        ("recommend m --user titles.csv -o titles.csv", 1, "is an input"),
        ("similar m titles.csv -o titles.csv", 1, "is an input"),
        ("audience m titles.csv -o titles.csv", 1, "is an input"),
        ("recommend m --boost brand=2 brand=acme=2", 1, "for an item and for a column"),
        ("train ratings.csv -o no/folder/x", 1, "folder does not exist"),
        ("train ratings.csv -o x --model wmff", 1, "Did you mean 'wmf'"),
        ("train ratings.csv -o x --factors many", 1, "factors must be a whole number"),
        ("train ratings.csv -o x --reg -1", 1, "reg must be"),
        (
            "train ratings.csv -o x --model popular --factors 3",
            2,
            "--factors is no flag of train with popular",
        ),
        ("train ratings.csv -o x --model mf --lr 9", 1, "diverged"),
        ("train ratings.csv", 2, "required: -o"),
        ("recommend ratings.csv", 1, "not a Penchant model"),
        ("recommend m -n 0", 1, "n must be"),
        ("recommend m -o out.xlsx", 1, "End it in .csv"),
        ("recommend m --deny mistyped.csv", 1, "no file mistyped.csv"),
        ("recommend m --history 1000=great", 1, "not a number"),
        ("evaluate m", 1, "takes test rows"),
        ("explain m --item 1000", 1, "Give a user"),
    ],
)
def test_mistakes_get_one_line(cli, line, status, message):
    cli(line, status)
    complaint = cli.error[cli.error.index("penchant: ") :]
    assert message in complaint
    assert complaint.count("\n") == 1
    assert not cli.out


@pytest.mark.processes
@pytest.mark.parametrize("words", [["--help"], ["train", "--help"]])
def test_help_imports_nothing_heavy(words):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "penchant", *words], capture_output=True, text=True
    )
    assert "usage: penchant" in result.stdout
    assert "penchant.cli" in result.stderr
    assert not any(name in result.stderr for name in ("numba", "numpy", "pandas"))


@pytest.mark.processes
def test_a_new_process_needs_only_the_model_and_may_be_cut_off(cli, tmp_path):
    expected = cli("recommend m -n 60") is not None and cli.out
    (tmp_path / "ratings.csv").unlink()
    command = [sys.executable, "-m", "penchant", "recommend", "m", "-n", "60"]
    assert subprocess.check_output(command, text=True) == expected
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


def test_update_and_forget_change_the_file(cli, write):
    write("user,item,rating\n1,1000,5\n1,5,4\n", "new.csv")
    cli("update m new.csv")
    assert "Added 2 rows, with 1 new users and 1 new items" in cli.error
    cli("update m new.csv -o m")
    assert "Skipped 2" in cli.error
    assert not cli("recommend m --user 1").fallback.any()
    write("user\n13\n16\n", "gone.csv")
    cli("forget m 1 10")
    cli("forget m gone.csv")
    assert cli("recommend m --user 1 10 13 16 19 -n 1").fallback.tolist() == [True] * 4 + [False]
    cli("update m new.csv -o new.csv", 1)


def test_choosing(cli):
    make_ratings(300, 100).to_csv("more.csv", index=False)
    assert cli("compare more.csv --models mf,itemknn --folds 2").model.tolist()[-1] == "Baseline()"
    assert len(cli("tune more.csv -o tuned --model ease --trials 3 --items titles.csv")) == 3
    cli("auto more.csv -o best --goal ranking --seconds 1 --models ease itemknn")
    assert dict(cli("info best").to_numpy())["choice"].startswith("Chose")
    assert "title" in cli("recommend tuned --user 10")


def test_attributes_context_and_intervals(cli, ratings):
    rows = ratings.assign(device=np.where(ratings.rating > 3, "tv", "phone"))
    users = pd.DataFrame({"user": ratings.user.unique()}).assign(city=lambda frame: np.where(frame.user % 2, "A", "B"))
    rows.to_csv("rows.csv", index=False)
    users.to_csv("users.csv", index=False)
    cli("train rows.csv -o fm --model fm --epochs 20 --user-features users.csv --context device")
    model = pc.FM(epochs=20).fit(rows, user_features=users, context="device")
    assert_frame_equal(cli("predict fm rows.csv --interval 0.9"), model.predict(rows, interval=0.9), check_dtype=False)
    expected = model.recommend_one(attributes={"city": "A"}, context={"device": "tv"})
    found = cli("recommend fm --attributes city=A --context device=tv")
    assert found.score.tolist() == pytest.approx([score for _, score in expected])
    assert cli("evaluate fm rows.csv").query("model == 'fm'")["all"].min() < 0.5


@pytest.mark.parametrize("binary", [False, True])
def test_libfm_files(cli, ratings, write, binary):
    targets = np.where(ratings.rating > 3, 1, -1) if binary else ratings.rating.to_numpy()
    lines = [
        f"{y:g} {10**9 + item}:1 {user}:1" for y, user, item in zip(targets, ratings.user, ratings.item, strict=True)
    ]
    write("\r\n".join(lines[300:]), "train.libfm")
    write("\n".join(lines[:300]), "test.libfm")
    assert np.corrcoef(cli("fm train.libfm test.libfm --factors 4").score, targets[:300])[0, 1] > (
        0.4 if binary else 0.6
    )
    write("# a comment\n\n+1 qid:3 10:1\t1000001000:1e0 # another\n-1\n", "odd.libfm")
    assert len(cli("fm train.libfm odd.libfm --epochs 2")) == 2
    for mistake in ("ratings.csv test.libfm", "train.libfm test.libfm --seed -1"):
        cli(f"fm {mistake}", 1)
    for line in ("", "1 5", "1 -5:1", "1 5:nan"):
        write(line, "odd.libfm")
        cli("fm train.libfm odd.libfm", 1)
    cli("train train.libfm -o x", 1)
    assert "penchant fm" in cli.error
