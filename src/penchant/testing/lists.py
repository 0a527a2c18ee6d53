"""Checks of the lists that a model makes, for its users and for visitors."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pandas as pd

from penchant.scoring.scorer import Ranker
from penchant.testing.subject import (
    Promises,
    Subject,
    all_scores,
    expect,
    expect_correlated,
    expect_equal,
    items_of,
    rates,
)

promises = Promises()


@promises.add
def a_block_has_the_bits_of_its_pairs(subject: Subject) -> None:
    """The scorer's `score_all` gives the very numbers that `score_pairs` does."""
    scorer = subject.model.snapshot.scorer
    for count in (1, 37):
        queries = scorer.stored(np.arange(count, dtype=np.int32))
        expect_equal(scorer.score_all(queries, count), Ranker.score_all(scorer, queries, count), f"For {count} users")


@promises.add
def lists_are_the_sorted_pair_scores(subject: Subject) -> None:
    """A list holds the unseen items, or candidates, that `predict` scores highest, with ties in the order of ids."""
    data, lists = subject.model.snapshot.dataset, subject.model.recommend(n=7)
    expect_equal(list(lists.columns), ["user", "rank", "item", "score", "fallback"], "The columns")
    expect_equal(len(lists), 7 * data.n_users, "The number of rows")
    scores = pd.DataFrame(subject.scores, data.users.values, data.items.values).stack()
    scores = scores.drop(list(zip(subject.ratings.user, subject.ratings.item, strict=True)))
    table = scores.rename_axis(["user", "item"]).rename("score").reset_index()
    if subject.tags.reranks_candidates:
        table = table.merge(lists[["user", "item"]].drop_duplicates())
    expected = table.sort_values(["user", "score", "item"], ascending=[True, False, True]).groupby("user").head(7)
    expect_equal(lists[table.columns], expected.reset_index(drop=True), "The lists")


@promises.add
def lists_do_not_depend_on_the_batch(subject: Subject) -> None:
    """A user gets the same list and scores alone as among others, and in any kind of frame."""
    model, everyone = subject.model, subject.model.recommend()
    for user, own in list(everyone.groupby("user"))[::17]:
        expect_equal(model.recommend(user), own.reset_index(drop=True), f"recommend({user})")
        expect_equal(model.recommend_one(user), list(zip(own.item, own.score, strict=True)), f"recommend_one({user})")
    expect_equal(model.recommend(frame="arrow").to_pandas(), everyone, "The lists as an Arrow table")


@promises.add
def spellings_of_one_id(subject: Subject) -> None:
    """10, "10" and 10.0 are one user, and those who are not known are marked."""
    model = subject.model
    for same in ("10", 10.0, "10.0", np.int16(10)):
        expect_equal(model.recommend_one(same), model.recommend_one(10), f"The list of user {same!r}")
    lists = model.recommend(["10", "99"], n=1)
    expect_equal((lists.user.tolist(), lists.fallback.tolist()), ([10, 99], [False, True]), "Users and fallbacks")
    for other in (-1, "010", 10.5, 10**30, "ann"):
        expect(model.recommend_one(other).fallback, f"The list of the unknown user {other!r} is not marked.")


@promises.add
def allow_and_deny(subject: Subject) -> None:
    """A filter takes out what it says, and the list stays full and in order."""
    model, seen = subject.model, subject.seen.index[0]
    best, second, third, fourth = items_of(model.recommend_one(10, n=4))
    denied = pd.DataFrame({"user": [10, 13], "item": [best, second]})
    cases: list[tuple[dict[str, Any], list[Any]]] = [
        ({"n": 5, "allow": {seen, third, "unknown"}}, [third]),
        ({"n": 5, "allow": []}, []),
        ({"n": 2, "deny": [best, str(third)]}, [second, fourth]),
        ({"allow": [best, second], "deny": best}, [second]),
        ({"allow": {10: [fourth, second, seen]}, "deny": [second]}, [fourth]),
        ({"allow": {13: [best]}}, []),
        ({"n": 1, "deny": denied}, [second]),
    ]
    for asked, expected in cases:
        listed = items_of(model.recommend_one(10, **asked))
        expect_equal(model.recommend([10], **asked).item.tolist(), listed, f"recommend and recommend_one with {asked}")
        if subject.tags.reranks_candidates and "allow" not in asked:  # A new candidate may beat the old ones.
            gone = {best, third} if asked["n"] == 2 else {best}
            expect(len(listed) == len(expected) and not gone & {*listed}, f"The list with {asked} is {listed}.")
        else:
            expect_equal(listed, expected, f"The list with {asked}")


@promises.add
def filters_for_each_user_agree_with_filters_for_all(subject: Subject) -> None:
    """The same ids give the same lists, whether they are allowed or denied to everyone or user by user."""
    some, users = subject.ratings.item.unique()[:20].tolist(), [10, 13, "new", 10]
    each, lists = dict.fromkeys(users, some), subject.model.recommend
    expect_equal(lists(users, allow=each), lists(users, allow=some), "The lists with allow")
    expect_equal(lists(users, deny=each), lists(users, deny=some), "The lists with deny")


@promises.add
def lists_are_short_when_items_run_out(subject: Subject) -> None:
    """A list that is longer than the catalogue holds each unseen item once."""
    model, catalogue = subject.model, set(subject.ratings.item)
    unseen = sorted(catalogue - set(subject.seen.index))
    expect_equal(sorted(model.recommend(10, n=10**9).item), unseen, "The items of recommend")
    expect_equal(sorted(items_of(model.recommend_one(10, n=999))), unseen, "The items of recommend_one")
    expect_equal(set(model.recommend(10, n=999, include_seen=True).item), catalogue, "The items with include_seen")
    expect(model.recommend([]).empty, "Lists for nobody are not empty.")


@promises.add
def unknown_users_get_the_popular_items(subject: Subject) -> None:
    """An unknown user, an empty history and one of unknown items get the popular items, marked as the fallback."""
    likes = subject.ratings[subject.ratings.rating >= 3].groupby("item").size()
    popular = likes.sort_values(ascending=False, kind="stable").index[:4].tolist()
    for user, history in ((99, None), (None, []), (None, ["unheard of"])):
        found = subject.model.recommend_one(user, n=3, deny=popular[:1], history=history)
        expect(found.fallback, f"The list for user {user} and history {history} is not marked.")
        expect_equal(items_of(found), popular[1:], f"The list for user {user} and history {history}")


@promises.add
def a_history_that_links_to_nothing(subject: Subject) -> None:
    """A ranking model gives the fallback to someone whose only item nobody else has. A rating model does not."""
    model = subject.fit_with(1, 1, 5.0)
    found = model.recommend_one(1).fallback, model.recommend_one(history=[1]).fallback
    expect_equal(found, (not rates(model),) * 2, "Whether the user and a visitor get the fallback")


@promises.add
def lists_follow_tastes(subject: Subject) -> None:
    """Two groups with a hit in common get their own group's items, and the hit only with `include_seen`."""
    model = subject.on_two_tastes
    expect(99 not in set(model.recommend().item), "An item that everyone has seen is listed.")
    expect(99 in items_of(model.recommend_one(0, n=11, include_seen=True)), "With include_seen, the hit is missing.")
    if subject.tags.personal:
        lists = model.recommend(n=2)
        share = ((lists.user >= 30) == (lists.item >= 10)).mean()
        expect(share > 0.95, f"Only {share:.0%} of the listed items are of the user's own group.")
        listed = items_of(model.recommend_one(history={0: 5, 1: 5, 2: 5, 10: 1}, n=3, deny=[99]))
        expect(max(listed) < 10, f"A visitor with a taste for items 0 to 9 gets {listed}.")


@promises.add
def a_dislike_is_not_a_like(subject: Subject) -> None:
    """One star for an item does not bring up the items that are like it."""
    model = subject.on_two_tastes
    listed = items_of(model.recommend_one(history={0: 1, 1: 1, 15: 5}, n=3, deny=[99]))
    expect(not subject.tags.personal or min(listed) >= 10, f"A visitor who dislikes items 0 to 9 gets {listed}.")
    if not rates(model):
        only_dislikes = model.recommend_one(history={0: 1}, n=99)
        expect(only_dislikes.fallback, "A visitor without a like does not get the fallback.")
        expect(0 not in items_of(only_dislikes), "The disliked item is listed.")


@promises.add
def one_top_rating_does_not_make_a_hit(subject: Subject) -> None:
    """An item whose only rating is five stars heads few lists."""
    share = (subject.fit_with(10, 1, 5.0).recommend(n=1).item == 1).mean()
    expect(share < 0.1, f"It heads {share:.0%} of them.")


@promises.add
def lists_from_many_threads(subject: Subject) -> None:
    """Requests that overlap get the answers that they would get one by one."""
    users, one = subject.ratings.user.tolist()[:400], subject.model.recommend_one
    with ThreadPoolExecutor(4) as pool:
        expect_equal(list(pool.map(one, users)), list(map(one, users)), "The lists")


@promises.add
def a_history_changes_nothing(subject: Subject) -> None:
    """A visitor's history gives the same list each time, without its own items, and leaves the model as it was."""
    model, before = subject.model, subject.scores
    first = model.recommend_one(history=[1000, 1007], n=999)
    expect(not first.fallback, "A visitor with two known items gets the fallback.")
    expect(not {1000, 1007} & set(items_of(first)), "The history's own items are listed.")
    spelled = [1000, "1007", "unheard of"] if subject.tags.uses_order else ["1007", 1000, "unheard of"]
    for history in (spelled, {1000: 4, 1007: 4}):
        expect_equal(model.recommend_one(history=history, n=999), first, f"The list for {history}")
    expect_equal(all_scores(model), before, "The users' scores afterwards")


@promises.add
def a_users_own_history_gives_much_their_scores(subject: Subject) -> None:
    """`fold_in` agrees with training: a visitor with a user's ratings gets much that user's scores."""
    own = dict(subject.model.recommend_one(10, n=999))
    visiting = dict(subject.model.recommend_one(n=999, history=subject.seen.to_dict()))
    expect_equal(set(visiting), set(own), "The visitor's items")
    expect_correlated([visiting[item] for item in own], list(own.values()), 0.8, "The two sets of scores")


@promises.add
def a_history_adds_to_a_users_own(subject: Subject) -> None:
    """With both a user and a history, the items of both count as seen."""
    best, *others = items_of(subject.model.recommend_one(10, n=999))
    expect_equal(set(items_of(subject.model.recommend_one(10, history=[best], n=999))), set(others), "The items")
