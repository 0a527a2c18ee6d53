"""Checks of what every model does with its items' attributes, and of audiences and exported vectors."""

from collections import Counter

import numpy as np
import pandas as pd

from penchant.data.ids import SIDES
from penchant.errors import SettingError
from penchant.testing.subject import Promises, Subject, all_scores, expect, expect_close, expect_equal, items_of

promises = Promises()


@promises.add
def rules_go_down_the_models_own_order(subject: Subject) -> None:
    """`where` and `max_per` leave what a walk down the whole list would, also for someone who gets the fallback."""
    model, table = subject.described, subject.products.set_index("item")
    for user in (10, "new"):
        brands, expected = Counter[str](), []
        for item in items_of(model.recommend_one(user, n=999)):
            if table.price[item] <= 20 and brands[table.brand[item]] < 2:
                brands[table.brand[item]] += 1
                expected.append(item)
        found = model.recommend([user], n=7, where={"price": {"max": 20}}, max_per={"brand": 2})
        expect_equal(found.item.tolist(), expected[:7], f"The list of user {user!r}")


@promises.add
def reranked_lists_keep_their_scores_in_any_batch(subject: Subject) -> None:
    """Under `boost`, `diversity` and `explore` a list stays full, has the model's own scores and is the same alone."""
    model, last = subject.described, items_of(subject.described.recommend_one(10, n=999))[-1]
    lists = model.recommend([13, 10], boost={last: 1e4}, diversity=0.3, explore=0.2)
    own = lists[lists.user == 10].reset_index(drop=True)
    expect_equal(
        (own.item.nunique(), own.item[0], own.explored.sum()), (10, last, 2), "Length, head and explored items"
    )
    expect_equal(own.score.to_numpy(), model.predict(own[["user", "item"]], clip=False).score.to_numpy(), "The scores")
    expect_equal(model.recommend([10], boost={last: 1e4}, diversity=0.3, explore=0.2), own, "The list alone")


@promises.add
def an_item_without_rows(subject: Subject) -> None:
    """It is listed only by a model whose tags say that it can score it. It has similar items and an audience."""
    model = subject.described
    listed = 1 in items_of(model.recommend_one(10, n=999))
    expect_equal(listed, subject.tags.scores_new_items, "Whether it is listed")
    expect(not model.similar_items([1], n=3).fallback.any(), "Its similar items are the fallback.")
    expect(not model.audience([1], n=3).fallback.any(), "Its audience is the fallback.")
    if not (subject.tags.scores_new_items or subject.tags.uses_attributes):
        expect_equal(all_scores(model), subject.scores, "The scores with attributes that the model has no use for")


@promises.add
def an_audience_is_the_sorted_pair_scores(subject: Subject) -> None:
    """It holds the users who lack the item and whom `predict` scores highest."""
    model, ratings = subject.model, subject.ratings
    found = model.audience([1007, "unheard of"], n=5)
    own, unknown = found[:5], found[5:]
    expect(len(unknown) == 5 and unknown.fallback.all(), "The audience of an unknown item is not marked.")
    expect(not own.user.isin(ratings.user[ratings.item == 1007]).any(), "Users who have the item are listed.")
    if subject.tags.personal:
        others = model.predict(pd.DataFrame({"user": ratings.user.unique(), "item": 1007}), clip=False)
        others = others[~others.fallback & ~others.user.isin(ratings.user[ratings.item == 1007])]
        expect_equal(own.score.to_numpy(), others.score.nlargest(5).to_numpy(), "The scores")


@promises.add
def vectors_with_biases_rank_as_the_model_does(subject: Subject) -> None:
    """With `biases=True` the scores never fall as the dot products rise, or else the call is refused."""
    try:
        users, items = (subject.model.embeddings(side, biases=True).to_numpy(float) for side in SIDES)
    except SettingError:
        return
    ordered = np.take_along_axis(subject.scores, (users @ items.T).argsort(axis=1), axis=1)
    expect_close(
        ordered, np.sort(ordered, axis=1), 1e-4 * abs(ordered).max(), "The scores in the order of the products"
    )
