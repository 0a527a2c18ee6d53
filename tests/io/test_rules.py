"""The three rules of reading, on seeded random tables."""

import ast
import re
import shlex

import numpy as np
import pandas as pd
import pytest

import penchant as pc
from penchant.cli import main

ADVICE = re.compile(r"(?<=[ (])([a-z_]+)=(True|False|'[^']*'|-?\d+|\([^)]*\))?")
FLAGS = re.compile(r"--[a-z-]+(?: (?:'[^']*'|-?\d+(?:\.\d+)?))+|--[a-z-]+ (?!or\b|and\b)[^\s,;]*[^\s,;.]")


def draw(generator, choices):
    return choices[generator.integers(len(choices))]


def stars(generator, count, low, high, step):
    levels = np.arange(low, high + step / 2, step)
    shares = generator.dirichlet(np.linspace(4, 12, len(levels)))
    return generator.permutation(np.append(levels, generator.choice(levels, count - len(levels), p=shares)))


def make_log(generator):
    """A table, and which of its rows are likes."""
    count = draw(generator, [300, 1200])
    values, least = draw(
        generator,
        [
            (stars(generator, count, 1, 5, 1), 3),
            (stars(generator, count, 0.5, 5, 0.5), 2.75),
            (stars(generator, count, 1, 10, 1), 5.5),
            (generator.integers(2, size=count), 0.5),
            (generator.zipf(1.7, count).clip(max=5000), 0.5),
        ],
    )
    ids = {name: generator.integers(1, 200, count) for name in ("user", "item")}
    times = 1_700_000_000 + 86400 * generator.integers(-300, 300, count) + 6400
    return pd.DataFrame(ids | {"value": values, "time": times}), values >= least


SPELLINGS = [
    lambda times: times,
    lambda times: times * 1000,
    *(
        lambda times, form=form: pd.to_datetime(times, unit="s").dt.strftime(form)
        for form in ("%Y-%m-%d %H:%M", "%d/%m/%Y", "%m/%d/%Y %I:%M %p", "%Y%m%d")
    ),
]
ODD_CELLS = {
    "user": ["NA", "B00X", "007", "", "-1"],
    "item": ["null", "1.5", "99999999999999999999999"],
    "value": ["0", "-1", "5.5", "6", "10", "11", "55", "99", "3000", "4,5", "", "n/a", "1e9"],
    "time": ["0", "1700000000", "1700000000000", "9999999999999999", "31/12/2023", "12/31/2023", "14:52.3", "20230231"],
}


def meaning(data, count):
    frame = data.to_frame()[:count]
    likes = data.scale.is_like(data.values[:count])
    return (
        frame.user.astype(str).tolist(),
        frame.item.astype(str).tolist(),
        likes.tolist(),
        data.seconds(slice(count)).tolist(),
    )


@pytest.mark.parametrize("seed", [0, 9])
def test_one_odd_row_never_changes_what_the_others_mean(write, seed):
    generator = np.random.default_rng(seed)
    for _ in range(6):
        log, likes = make_log(generator)
        name = draw(generator, ["value", "label"] + ["rating"] * bool(log.value.max() <= 10))
        log = log.assign(time=draw(generator, SPELLINGS)(log.time)).rename(columns={"value": name})
        text = log.to_csv(index=False, header=bool(generator.integers(3)), sep="\t")
        expected = meaning(pc.read(write(text)), len(log))
        assert expected[2] == likes.tolist()
        for at in generator.choice(4, 8, p=[0.1, 0.1, 0.45, 0.35]):
            cells = text.splitlines()[-1].split("\t")
            cells[at] = draw(generator, list(ODD_CELLS.values())[at])
            try:
                data = pc.read(write(text + "\t".join(cells)), invalid=draw(generator, ["error", "drop"]))
            except pc.DataError as error:
                assert f"row {len(log) + 1:,} " in str(error), cells
            else:
                assert meaning(data, len(log)) == expected, cells


@pytest.mark.parametrize("seed", [0, 9])
def test_a_guess_is_right_or_is_a_refusal_that_names_the_option(write, seed):
    generator, refused = np.random.default_rng(seed), 0
    for _ in range(30):
        log, likes = make_log(generator)
        seconds, names = log.time, ["value", "label", "rating", "Feedback", "y", "my_rating", "Rating (stars)"]
        twist = generator.integers(6)
        if twist == 0 and log.value.max() == 5:  # Most ratings are the lowest.
            low = generator.random(len(log)) < 0.6
            log, likes = log.assign(value=log.value.mask(low, log.value.min())), likes & ~low
        elif twist == 1 and log.value.max() > 10:
            log = log.assign(value=draw(generator, [np.log1p, np.log2, np.sqrt])(log.value + draw(generator, [1, 20])))
        elif twist == 2 and log.value.max() in (5, 10):  # Half are not rated, which no reading gets right unasked.
            log, likes = log.assign(value=log.value.mask(log.index % 2 == 0, draw(generator, [0, -1, 99]))), None
        names += ["Bewertung", "q7"] * (log.value.max() in (5, 10) and likes is not None)
        log = log.assign(time=draw(generator, SPELLINGS[:3])(log.time))
        log = log[["user", "item", *generator.permutation(["value", "time"])]]
        log = log.rename(columns={"value": draw(generator, names), "time": draw(generator, ["ts", "seen_at", "wann"])})
        try:
            data = pc.read(write(log.to_csv(index=False, header=bool(generator.integers(3)))))
        except pc.DataError as error:
            assert ADVICE.search(str(error)), error
            refused += 1
        else:
            assert likes is not None, log
            assert meaning(data, len(log))[2:] == (likes.tolist(), seconds.tolist()), log
    assert 0 < refused < 20


def faulty_files(generator):
    """Each with what the options that it needs are to be, where the advice leaves that to the user."""
    count = int(generator.integers(300, 600))
    log = pd.DataFrame({name: generator.integers(1, 90, count) for name in ("user", "item")})
    log = log.assign(rating=stars(generator, count, 1, 5, 1).astype(int))
    half, text = log.index % 2 == 0, log.to_csv(index=False)
    for last in (",,9", "Total,,9", "1,2,50", "1,2", "1,2,good", ",2,3"):
        yield f"{text}{last}\n", {}
    yield log.to_csv(index=False, header=False) + "1,2,50\n", {}
    for frame, answers in (
        (log.assign(rating=log.rating.mask(half, 0)), {}),
        (log.assign(rating=generator.geometric(0.1, count)), {}),
        (log.assign(user=log.user.where(half, "not known").replace("not known", "(not set)"), session=log.user), {}),
        (log.assign(item=log.item.where(half, "null")), {}),
        (log.assign(user=None, session=log.user), {"user": "session"}),
        (log.rename(columns={"rating": "my stars"}), {}),
        (log.rename(columns={"user": "who"}).assign(note="x"), {"user": "who"}),
        (log.assign(plays=1), {"value": "plays"}),
        (log.assign(start="2024-01-31", end="2024-02-01"), {}),
        (log.assign(date="01/02/2024"), {}),
        (log.assign(date="24-01-12"), {}),
        (log.assign(date="soon", day="2024-01-31"), {"time": "day"}),
        (log.drop(columns="rating").assign(plays="1,234"), {}),
        (log.drop_duplicates(["user", "item"]).pivot(index="user", columns="item", values="rating").reset_index(), {}),
    ):
        yield frame.to_csv(index=False), answers
    yield log.assign(rating=log.rating.mask(log.index % 3 > 0, 1)).to_csv(index=False, header=False), {}
    yield (
        "".join(f"{user} {' '.join(map(str, items))}\n" for user, items in log.groupby("user").item),
        {"layout": "lists"},
    )
    yield (text + "Пётр,1,5\nИван,2,3\nЌ,1,1\n").encode("cp1251"), {"encoding": "cp1251"}


def ways_on(message, answers, find):
    """The options in each alternative that a message offers."""
    ways = [find(part, answers) for part in re.split(r"\. |; |,? or |(?<='), ", message)]
    return [way for way in ways if way]


def options_in(advice, answers):
    found = {name: ast.literal_eval(value) if value else answers[name] for name, value in ADVICE.findall(f" {advice}")}
    return found if all(answers.get(name, value) == value for name, value in found.items() if name == "layout") else {}


def flags_in(advice, answers):
    named = [f"--{name}{'-column' * (name in ('user', 'value', 'time'))}" for name in answers]
    bare = [
        f"{flag} {value}"
        for flag, value in zip(named, answers.values(), strict=True)
        if advice.rstrip(".\n").endswith(flag)
    ]
    return [] if "--layout table" in advice else shlex.split(" ".join(bare or FLAGS.findall(advice)))


@pytest.mark.parametrize("seed", [0])
def test_every_piece_of_advice_works_when_it_is_followed(write, capsys, seed):
    for content, answers in faulty_files(np.random.default_rng(seed)):
        path = write(content)
        with pytest.raises(pc.DataError) as caught:
            pc.read(path)
        ways = ways_on(str(caught.value), answers, options_in)
        assert ways, caught.value
        results = [repr(pc.read(path, **options)).splitlines()[0] for options in ways]

        assert main(["info", str(path)]) == 1
        flags = ways_on(message := capsys.readouterr().err, answers, flags_in)
        assert len(flags) == len(ways), message
        for words, result in zip(flags, results, strict=True):
            assert main(["info", str(path), *words]) == 0, (message, capsys.readouterr().err)
            assert capsys.readouterr().out.splitlines()[0] == result
