"""Checks of predictions, similar items and users, explanations, and attributes."""

from typing import Any

import numpy as np
import pandas as pd

from penchant.data.ids import SIDES
from penchant.errors import SettingError
from penchant.model.files import load
from penchant.testing.data import two_tastes
from penchant.testing.subject import (
    Promises,
    Subject,
    all_scores,
    expect,
    expect_close,
    expect_equal,
    expect_error,
    expect_finite,
    items_of,
    rates,
    temporary,
)

promises = Promises()


@promises.add
def predictions_keep_their_order(subject: Subject) -> None:
    """`predict` answers each row in its place, and marks those with an unknown user or item."""
    pairs = pd.DataFrame({"item": [1007, 1000, 5, 1007, 5], "user": [13, 99, 10, 13, 99]})
    found = subject.model.predict(pairs)
    expect_equal(list(found.columns), ["user", "item", "score", "fallback"], "The columns")
    expect_equal(found[["item", "user"]], pairs, "The pairs")
    expect_equal(found.fallback.tolist(), [False, True, True, False, True], "The fallbacks")
    expect_finite(found.score, "The scores")
    expect(subject.model.predict(pairs[:0]).empty, "Predictions for no pairs are not empty.")


@promises.add
def ratings_are_clipped(subject: Subject) -> None:
    """Predicted ratings stay on the scale, and a ranking model's scores are left alone."""
    raw, clipped = (subject.model.predict(subject.ratings, clip=clip).score.to_numpy() for clip in (False, True))
    expect_equal(clipped, raw.clip(1, 5) if rates(subject.model) else raw, "The scores")


@promises.add
def predictions_take_a_history(subject: Subject) -> None:
    """With a history, `predict` gives the scores of that person's list. Ratings beside a list are `predict`'s."""
    model, history = subject.model, {1000: 5, 1007: 1, 1014: 4}
    has_ratings = model.snapshot.rater is not None
    for user in (None, 13):
        listed = model.recommend_one(user, n=4, history=history, rating=has_ratings)
        pairs = {"item": items_of(listed)} | ({"user": [user] * 4} if user else {})
        found = model.predict(pairs, history=history, clip=False, rating=has_ratings)
        expect_equal(found.score.tolist(), [score for _, score in listed], f"The scores for user {user}")
        if has_ratings:
            expect_equal(found.rating.tolist(), listed.ratings, f"The ratings for user {user}")
            expect(found.rating.between(1, 5).all(), "A rating is off the scale.")
    if not has_ratings:
        with expect_error(SettingError, "predicts no ratings", "rating=True"):
            model.recommend(10, rating=True)


@promises.add
def similarity_is_a_cosine(subject: Subject) -> None:
    """Similar items and users go by the cosine of their vectors, or of their likes where the model has none."""
    for side, other in zip(SIDES, SIDES[::-1], strict=True):
        try:
            vectors = subject.model.embeddings(side).astype(np.float64)
        except SettingError:
            vectors = (subject.ratings.pivot(index=side, columns=other, values="rating") >= 3).astype(np.float64)
        units = vectors.div(np.linalg.norm(vectors, axis=1), axis=0).dropna()
        start = units.index[3]
        expected = (units @ units.loc[start]).drop(start).nlargest(5)
        found = getattr(subject.model, f"similar_{side}s")([start], n=5)
        expect_equal(list(found.columns), [side, "rank", "similar", "score", "fallback"], "The columns")
        expect_close(found.score.to_numpy(), expected.to_numpy(), 1e-5, f"The cosines of similar {side}s")
        expect(start not in set(found.similar), f"The {side} {start} is listed as similar to itself.")


@promises.add
def similar_items_take_filters(subject: Subject) -> None:
    """`similar_items` obeys `allow` and `deny`, marks unknown items, and stays between −1 and 1."""
    similar = subject.model.similar_items
    first, second, third = similar(1000, n=3).similar
    expect_equal(similar(1000, n=2, deny=[second]).similar.tolist(), [first, third], "The items with deny")
    expect_equal(similar(1000, allow={1000: [third, 1000]}).similar.tolist(), [third], "The items with allow")
    expect_equal(similar("unheard of", n=3).fallback.tolist(), [True] * 3, "The marks for an unknown item")
    expect(similar(n=999).score.between(-1, 1).all(), "Some cosines are NaN or beyond ±1.")


@promises.add
def explanations_match_the_score_served(subject: Subject) -> None:
    """An explanation is of the score in the list, has its largest parts first, and adds up if it is called exact."""
    requests: list[dict[str, Any]] = [
        {"user": 10}, {"history": {1000: 5, 1007: 1, 1014: 4}}, {"user": 13, "history": [1000]},
    ]  # fmt: skip
    for asked in requests:
        for item, score in subject.model.recommend_one(n=3, **asked):
            parts, what = subject.model.explain(item=item, **asked), f"item {item} for {asked}"
            expect_equal(set(parts.score), {float(np.float32(score))}, f"The explained score of {what}")
            history = parts[parts.source == "history"]
            expect(history.contribution.is_monotonic_decreasing, f"The contributions to {what} are out of order.")
            expect(set(parts.method) in ({"exact"}, {"leave-one-out"}), f"The method is {set(parts.method)}.")
            if parts.method[0] == "exact":
                expect_close(parts.contribution.sum(), score, 2e-4, f"The sum of the contributions to {what}")


@promises.add
def explanations_name_the_history(subject: Subject) -> None:
    """An explanation has a row for each item of the user's history, with its rating."""
    parts = subject.model.explain(10, subject.model.recommend_one(10)[0][0]).query("source == 'history'")
    expect_equal(dict(zip(parts.item, parts.value, strict=True)), subject.seen.to_dict(), "The items and ratings")


@promises.when(lambda model: model.tags.personal)
def explanations_point_at_the_right_taste(subject: Subject) -> None:
    """Of two likes, the one from an item's own group contributes more to its score."""
    parts = subject.on_two_tastes.explain(item=5, history={0: 5, 15: 5}).set_index("item").contribution
    expect(parts[0] > parts[15], f"It contributes {parts[0]:.3g}, and the other {parts[15]:.3g}.")


@promises.add
def explanations_of_a_fallback(subject: Subject) -> None:
    """For an unknown user or item, the explanation is marked and adds up to the prediction."""
    for pair in ((99, 1000), (10, 5)):
        parts, score = subject.model.explain(*pair), subject.model.predict([pair], clip=False).score[0]
        expect(parts.fallback.all(), f"The explanation of {pair} is not marked.")
        expect_close(parts.contribution.sum(), score, 1e-6 * abs(score), f"The sum of the contributions to {pair}")


@promises.when(lambda model: model.tags.uses_attributes)
def attributes_add_to_ids(subject: Subject) -> None:
    """Items with the same attributes and other audiences get other scores, which survive saving and loading."""
    genres = pd.DataFrame({"item": [*range(20), 99], "genre": ["drama", "comedy"] * 10 + ["drama"]})
    model = subject.blank.clone_with().fit(two_tastes(), item_features=genres)
    lists = model.recommend(n=2)
    share = ((lists.user >= 30) == (lists.item >= 10)).mean()
    expect(share > 0.9, f"With genres that cut across the tastes, {share:.0%} of the listed items suit their user.")
    with temporary("model.penchant") as path:
        model.save(path)
        expect_equal(all_scores(load(path)), all_scores(model), "The loaded model's scores")


@promises.when(lambda model: model.tags.uses_attributes)
def attributes_place_a_stranger(subject: Subject) -> None:
    """Someone who is known only by their city gets that city's items, or a list that is marked as the fallback."""
    cities = pd.DataFrame({"user": range(60), "city": np.repeat(["Oslo", "Lima"], 30)})
    model = subject.blank.clone_with().fit(two_tastes(), user_features=cities)
    for city, own in (("Oslo", range(10)), ("Lima", range(10, 20))):
        found = model.recommend_one(attributes={"city": city}, n=3, deny=[99])
        expect(found.fallback or set(items_of(found)) <= set(own), f"Someone from {city} gets {items_of(found)}.")
