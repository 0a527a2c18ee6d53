"""After any run of updates a model holds just the events that it was given, as a plain list of them would."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

import penchant as pc

START, DAY = 1_700_000_000, 86_400


class PlainLog:
    """The rules of docs/updating.md, on tuples of user, item, value and time."""

    def __init__(self, rows):
        self.events, self.batches, self.timed = list(rows), [Counter(rows)], rows[0][3] is not None

    def update(self, rows):
        """Returns how many count."""
        if Counter(rows) in self.batches:
            return 0
        self.batches.append(Counter(rows))
        has_times = rows[0][3] is not None
        held, new = Counter(event if has_times else (*event[:3], None) for event in self.events), []
        if not has_times and not held <= Counter(rows):
            held.clear()
        for row in rows:
            held[row] -= 1
            new += [row] if held[row] < 0 else []
        now = max(event[3] for event in self.events) if self.timed else None
        self.events += new if has_times else [(*row[:3], now) for row in new]
        return len(new)

    def forget(self, user):
        self.events = [event for event in self.events if event[0] != user]

    def in_order(self):
        return sorted(self.events, key=lambda event: (event[0], event[3] or 0))

    def pairs(self, kind, half_life=None):
        now, pairs = max(event[3] or 0 for event in self.events), {}
        for user, item, value, time in self.in_order():
            weight = 0.5 ** ((now - time) / DAY / half_life) if half_life else 1
            pairs[user, item] = value if kind == "rating" else pairs.get((user, item), 0) + weight * value
        return pairs


def frame(rows, kind):
    return pd.DataFrame(rows, columns=["user", "item", kind, "time"]).dropna(axis=1)


def events_of(model):
    data, events = model.snapshot.dataset, model.snapshot.dataset.events
    times = [None] * events.size if events.times is None else events.times.tolist()
    columns = data.users.listed(events.users()), data.items.listed(events.items), events.filled("values").tolist()
    return list(zip(*columns, times, strict=True))


def pairs_of(model):
    return model.snapshot.dataset.interactions().to_frame().set_index(["user", "item"]).value.to_dict()


def random_rows(generator, count, timed):
    users, items, values, days = generator.integers((0, 0, 1, 0), (6, 8, 6, 12), (count, 4)).T.tolist()
    times = [START + DAY * day if timed else None for day in days]
    return [(f"u{user}", *rest) for user, *rest in zip(users, items, values, times, strict=True)]


def shuffled(generator, rows):
    return [rows[at] for at in generator.permutation(len(rows))]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(
    "kind, timed, half_life",
    [
        ("count", False, None),
        ("count", True, None),
        ("count", True, 3),
        ("rating", False, None),
        ("rating", True, None),
    ],
)
def test_any_run_of_updates(kind, timed, half_life, seed, tmp_path):
    generator = np.random.default_rng(seed)
    sent = [[("keeper", 0, 1, START if timed else None), ("keeper", 1, 5, START if timed else None)]]
    sent[0] += random_rows(generator, 10, timed)
    plain, model = PlainLog(sent[0]), pc.Popular().fit(pc.read(frame(sent[0], kind), half_life=half_life))
    for _ in range(25):
        with_times = timed and (half_life or generator.random() < 0.7)
        rows = random_rows(generator, generator.integers(1, 9), with_times)
        match generator.integers(7):
            case 0:
                rows = shuffled(generator, sent[generator.integers(len(sent))])
            case 1:
                rows = shuffled(generator, rows + [(*row[:3], row[3] if with_times else None) for row in plain.events])
            case 2 if with_times:
                rows += shuffled(generator, plain.events)[:6]
            case 3:
                plain.forget(user := f"u{generator.integers(6)}")
                model.forget([user])
            case 4:
                model.save(tmp_path / "m")
                model = pc.load(tmp_path / "m")
        sent.append(rows)
        counted, report = plain.update(rows), model.update(frame(rows, kind)).last_update
        assert (report["rows"], report["skipped"]) == (counted, len(rows) - counted)
        assert events_of(model) == plain.in_order()
        assert pairs_of(model) == pytest.approx(plain.pairs(kind, half_life), rel=1e-5)
        assert model.info()["rows"] == len(plain.events)
        assert model.info()["items"] == len({event[1] for event in plain.events})


def test_clicks_without_times_all_count():
    generator = np.random.default_rng(0)
    clicks = pd.DataFrame({"user": generator.integers(200, size=20_000), "item": generator.zipf(1.5, 20_000) % 90})
    model = pc.Popular().fit(clicks[:10_000])
    assert model.update(clicks[:10_100].sample(frac=1, random_state=0)).last_update["rows"] == 100
    for first in range(10_100, 20_000, 660):
        assert model.update(clicks[first : first + 660]).last_update["rows"] == 660
    assert model.update(clicks[10_100:10_760]).last_update["rows"] == 0
    assert pairs_of(model) == clicks.value_counts().to_dict()


def shop(*rows, **options):
    log = pd.DataFrame(rows, columns=["user", "item", "event", "time"]).eval(f"time = {START} + time")
    return pc.read(log, weights={"view": 1, "buy": 10, "return": -5}, **options)


def test_a_late_purchase_counts_and_is_kept_out_of_lists():
    model = pc.Popular().fit(shop(("a", "x", "view", 0), ("b", "y", "buy", 0), seen=["buy"]))
    assert "x" in dict(model.recommend_one("a"))
    model.update(shop(("a", "x", "buy", -50), seen=["buy"]))
    assert (pairs_of(model)["a", "x"], list(dict(model.recommend_one("a")))) == (11, ["y"])


def test_a_purchase_and_its_return_on_one_date_count_once():
    rows = ("a", "x", "buy", 0), ("a", "x", "return", 0)
    assert pairs_of(pc.Popular().fit(shop(*rows, ("b", "x", "buy", 0))).update(shop(*rows)))["a", "x"] == 5


@pytest.mark.parametrize("returned, left", [(10, 90 / 16), (100, 0), (110, -10)])
def test_a_return_fades_with_its_purchase(returned, left):
    log = pd.DataFrame({"user": ["a", "b", "a"], "item": "x", "quantity": [100, 1, -returned]})
    log["time"] = [START, START, START + 28 * DAY]
    at_once, by_update = (pc.Popular().fit(pc.read(rows, half_life=7)) for rows in (log, log[:2]))
    assert pairs_of(at_once)["a", "x"] == pairs_of(by_update.update(log[2:]))["a", "x"] == left


@pytest.mark.parametrize("time", [START, 3 * START])
def test_a_change_without_a_time_stands(time):
    others = pd.DataFrame({"user": range(2, 2000), "item": 1, "rating": 3, "time": START + np.arange(1998)})
    old = pd.DataFrame({"user": [1], "item": 1, "rating": 5, "time": time})
    model = pc.Baseline().fit(pd.concat([others, old])).update([(1, 1, 2)]).update(old)
    assert pairs_of(model)[1, 1] == 2


def test_a_model_without_times_takes_them_up():
    log = pd.DataFrame({"user": "a", "item": list("xxyzz"), "time": START + np.arange(5)})
    for first in (log[2:4], log[:4]):
        model = pc.Popular().fit(log[:2].drop(columns="time")).update(first).update(log[3:]).update(log)
        assert pairs_of(model) == {("a", "x"): 2, ("a", "y"): 1, ("a", "z"): 2}


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns", "date"])
def test_an_event_is_the_same_in_any_unit_of_time(unit):
    log = pd.DataFrame({"user": 1, "item": range(50), "time": START * 1000 + 1000 * 137 * np.arange(50)})
    ticks = {"s": 1e-3, "ms": 1, "us": 10**3, "ns": 10**6}
    again = pd.to_datetime(log.time, unit="ms") if unit == "date" else (log.time * ticks[unit]).round().astype(int)
    assert pc.Popular().fit(log[:40]).update(log.assign(time=again)[30:]).last_update["rows"] == 10


def plain_ends(times):
    """The first and the last time, but for the strays, by trying every number of them."""
    times, most = sorted(times), (len(times) - 1) // 1000
    for strays in range(most, -1, -1):
        for early in range(strays + 1):
            others = times[early : len(times) - strays + early]
            gaps = [others[0] - times[early - 1]] * (early > 0)
            gaps += [times[early + len(others)] - others[-1]] if early < strays else []
            if all(gap > (others[-1] - others[0]) / 10 for gap in gaps):
                return others[0], others[-1]
    raise AssertionError("Leaving none aside always fits.")


@pytest.mark.parametrize("seed", range(40))
def test_now_is_the_latest_time_but_for_strays(seed):
    generator = np.random.default_rng(seed)
    times = START + generator.integers(100 * DAY, size=generator.choice([500, 1001, 4000, 9000]))
    odd = generator.integers(6)
    times[:odd] = START + generator.choice([-5000, -300, -4, 104, 120, 9000], odd) * DAY
    log = pd.DataFrame({"user": np.arange(len(times)) % 50, "item": np.arange(len(times)), "time": times})
    model = pc.Popular().fit(pc.read(log[::2], half_life=30)).update(log[1::2])
    clock = model.snapshot.dataset.clock
    if odd <= (len(times) - 1) // 1000 or len(times) <= 1000:  # With more odd rows, only some of them can be strays.
        assert (clock.start, clock.now) == plain_ends(times.tolist())
    weights = 0.5 ** ((clock.now - times.clip(clock.start, clock.now)) / DAY / 30)
    assert [value for _, value in sorted(pairs_of(model).items(), key=lambda pair: pair[0][1])] == pytest.approx(
        weights.clip(1e-6), rel=1e-5
    )
