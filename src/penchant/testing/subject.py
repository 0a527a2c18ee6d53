"""The model under test, and the words in which checks say what they expect of it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from re import search
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from penchant.model.base import Model
from penchant.store.layout import packed
from penchant.testing.data import COLUMNS, make_ratings, two_tastes


class Subject:
    """An unfitted model, with the fits that several checks share. They must leave those as they are."""

    def __init__(self, blank: Model) -> None:
        self.blank, self.tags = blank, blank.tags

    def fit(self, data: Any, **params: Any) -> Model:
        return self.blank.clone_with(**params).fit(data)

    def refit(self, data: Any, **params: Any) -> Model:
        """With the settings that `model` came to, which spares a search."""
        return type(self.blank)(**self.model.resolved_params | params).fit(data)

    def sketch(self, data: Any) -> Model:
        """`refit` for two epochs, where only the way in which the data arrives is in question."""
        return self.refit(data, **self.at_most(epochs=2))

    def fit_with(self, *row: float) -> Model:
        """On `ratings` and one more."""
        return self.fit(pd.concat([self.ratings, pd.DataFrame([row], columns=COLUMNS)]))

    def at_most(self, epochs: int) -> dict[str, int]:
        return {"epochs": epochs} if "epochs" in self.blank.settings else {}

    @cached_property
    def ratings(self) -> Any:
        """Users 10, 13, 16, … and items 1000, 1007, 1014, …"""
        return make_ratings()

    @cached_property
    def seen(self) -> Any:
        """User 10's ratings by item."""
        return self.ratings[self.ratings.user == 10].set_index("item").rating

    @cached_property
    def model(self) -> Model:
        return self.fit(self.ratings)

    @cached_property
    def scores(self) -> Any:
        return all_scores(self.model)

    @cached_property
    def products(self) -> Any:
        """A brand and a price for the items of `ratings`, and for item 1, which has no rows."""
        items = np.append(np.unique(self.ratings.item), 1)
        return pd.DataFrame({"item": items, "brand": np.array(list("aaabbcd"))[items // 7 % 7], "price": items % 41})

    @cached_property
    def described(self) -> Model:
        """`model`, given the `products` afterwards. That spares most models a fit."""
        return self.blank.clone_with().adopt(self.model.snapshot).update(item_features=self.products)

    @cached_property
    def on_two_tastes(self) -> Model:
        return self.fit(two_tastes())


type Promise = Callable[[Subject], None]
"""A check. Its docstring says what must hold."""


class Promises(list[tuple[Promise, Callable[[Model], object]]]):
    """The checks of one module, each with the models that it applies to."""

    def add(self, promise: Promise) -> Promise:
        return self.when(lambda model: True)(promise)

    def when(self, applies: Callable[[Model], object]) -> Callable[[Promise], Promise]:
        def register(promise: Promise) -> Promise:
            self.append((promise, applies))
            return promise

        return register


def rates(model: Model) -> bool:
    return model.snapshot.goal == "rating"


def items_of(recommendations: list[tuple[Any, float]]) -> list[Any]:
    return [item for item, _ in recommendations]


def all_scores(model: Model) -> Any:
    """The unclipped score of every pair, as a matrix."""
    data = model.snapshot.dataset
    pairs = pd.MultiIndex.from_product([data.users.values, data.items.values], names=["user", "item"])
    scores = model.predict(pairs.to_frame(index=False), clip=False).score
    return scores.to_numpy().reshape(data.n_users, data.n_items)


def stored(model: Model) -> dict[str, Any]:
    """Every array of its file."""
    return packed(model.name, model.snapshot)[1]


@contextmanager
def temporary(name: str) -> Iterator[Path]:
    with TemporaryDirectory() as folder:
        yield Path(folder) / name


def expect(holds: object, problem: str) -> None:
    if not holds:
        raise AssertionError(problem)


def expect_equal(found: Any, expected: Any, what: str) -> None:
    """Arrays and frames must be equal to the bit."""
    try:
        if isinstance(expected, pd.DataFrame):
            pd.testing.assert_frame_equal(found, expected, check_exact=True)
        elif isinstance(expected, np.ndarray):
            np.testing.assert_array_equal(found, expected)
        elif found != expected:
            raise AssertionError(f"{found!r:.300} instead of {expected!r:.300}")
    except AssertionError as error:
        raise AssertionError(f"{what}: {str(error).strip()}") from None


def expect_same_arrays(found: Mapping[str, Any], expected: Mapping[str, Any], when: str) -> None:
    for name in expected:
        expect_equal(found[name], expected[name], f"The array {name!r} {when}")


def expect_close(found: Any, expected: Any, within: float, what: str) -> None:
    expect(np.shape(found) == np.shape(expected), f"{what}: {np.size(found)} numbers instead of {np.size(expected)}")
    expect(np.allclose(found, expected, rtol=0, atol=within), f"{what}: {found} instead of {expected}")


def expect_correlated(found: Any, expected: Any, least: float, what: str) -> None:
    correlation = np.corrcoef(np.ravel(found), np.ravel(expected))[0, 1]
    expect(correlation > least, f"{what} have a correlation of {correlation:.3f}, and it should be above {least}.")


def expect_finite(values: Any, what: str) -> None:
    expect(np.isfinite(values).all(), f"{what} are not all finite.")


@contextmanager
def expect_error(kind: type[BaseException], pattern: str, what: str) -> Iterator[None]:
    try:
        yield
    except kind as error:
        expect(search(pattern, str(error)), f"{what} raised {error!r}, which does not mention {pattern!r}.")
    else:
        raise AssertionError(f"{what} raised no {kind.__name__}.")
