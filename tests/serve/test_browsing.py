"""Searching for items, and a user's latest events."""

import pandas as pd
import pytest
from sites import Site, ids

import penchant as pc

# The best known come first here, and each query's answer is never the best known of its matches.
TITLES = {
    "300": "Quiz Show (1994)",
    "a": "The 3000 Mile Chase",
    "b": "300: Rise of an Empire (2014)",
    "c": "300 (2007)",
    "d": "Spider-Man 2 (2004)",
    "e": "Spider-Man (2002)",
    "TEE-010": "Green shirt",
    "TEE-01": "Blue shirt",
    "f": "Καφές φίλτρου",
    "g": "Matrix Reloaded, The (2003)",
    "h": "Matrix, The (1999)",
    "i": "Upside Down",
    "j": "Up (2009)",
    "k": "Smørrebrød & Weißwurst",
    "l": "The Atomic Age of a Machine",
    "m": "東京物語",
    "☕": "Espresso",
    "n": "Amadeus",
}


@pytest.fixture(scope="module")
def shop():
    rows = [(user, item) for at, item in enumerate(TITLES) for user in range(len(TITLES) - at)]
    return pc.Popular().fit(pd.DataFrame(rows, columns=["user", "item"]), titles=TITLES)


@pytest.fixture(scope="module")
def site(tmp_path_factory, shop):
    return Site(tmp_path_factory.mktemp("shop"), shop)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("spiderman", ["e", "d"]), ("spider man", ["e", "d"]), ("spiderman 2", ["d", "e"]), ("spid", ["d", "e"]),
        ("300", ["c", "b", "300", "a"]), ("tee-01", ["TEE-01", "TEE-010"]), ("tee01", ["TEE-01", "TEE-010"]),
        ("καφες", ["f"]), ("ΚΑΦΕΣ", ["f"]), ("the matrix", ["h", "g"]), ("matrix 1999", ["h"]), ("up", ["j", "i"]),
        ("smorrebrod and weisswurst", ["k"]), ("heat", []), ("物語", ["m"]), ("☕", ["☕"]),
        ("ama", ["n", "l"]), ("\\[*", []), ("x" * 1000, []),
    ],
    ids=lambda value: str(value)[:20],
)  # fmt: skip
def test_search_puts_the_obvious_item_first(site, query, expected):
    assert ids(site.get("/items", q=query)) == expected


def test_items_by_id_and_what_is_denied(shop, tmp_path):
    (deny := tmp_path / "deny.txt").write_text("a\n")
    site = Site(tmp_path, shop, deny=str(deny))
    assert ids(site.get("/items", n=2)) == ["300", "b"]
    assert site.get("/items", id=["n", "nothing", "a"])["items"] == [
        {"item": "n", "title": TITLES["n"], "denied": False, "rare": True},
        None,
        {"item": "a", "title": TITLES["a"], "denied": True, "rare": False},
    ]
    assert site.get("/items", id="nothing")["items"] == [None]
    assert site.get("/items", q="chase")["items"][0]["denied"]
    assert site.client.get("/items?id=a&q=b").status_code == 422


@pytest.mark.parametrize(
    ("times", "shown"),
    [
        (["2024-01-03", "2024-01-01", "2024-01-02", "2024-01-01"], ["2024-01-03T00:00:00Z", "2024-01-02T00:00:00Z"]),
        ([3, 1, 2, 1], [3, 2]),
        (None, []),
    ],
)
def test_latest_events(tmp_path, times, shown):
    rows = pd.DataFrame({"user": [*"uuuv"], "item": [*"abac"]} | ({"time": times} if times else {}))
    site = Site(tmp_path, pc.Popular().fit(rows), events=str(tmp_path / "events.db"))
    stored = [{"item": "a", "value": 1, "live": False, "time": time} for time in shown]
    assert site.get("/latest", user="u", n=2) == {"events": stored, "total": 3 if times else 0}
    assert site.get("/latest", user="new") == {"events": [], "total": 0}
    site.post("/events", events=[{"user": user, "item": item} for user in ("u", "new") for item in "bc"])
    for user in ("u", "new"):
        latest = site.get("/latest", user=user, n=2)["events"]
        assert [(event["item"], event["live"]) for event in latest] == [("c", True), ("b", True)]


def test_latest_events_are_a_history(shop, tmp_path):
    assert Site(tmp_path, shop, reveal_histories=False).client.get("/latest?user=0").status_code == 403
