"""Everything that a fit leaves behind, as named arrays. It never changes: a new fit makes a new one."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from penchant.data.dataset import Biases, Dataset, Goal, with_views
from penchant.data.encoding import Encoder
from penchant.data.features import SIDES as SIDES
from penchant.data.features import Features
from penchant.data.features import Side as Side
from penchant.data.ids import Ids
from penchant.data.interactions import Interactions
from penchant.data.values import Scale
from penchant.linalg.csr import CSR
from penchant.runtime.jit import Flags, Floats
from penchant.store.arrays import Arrays, Named, nested, pack_csr


def is_per_user(name: str) -> bool:
    """Whether a learned array has a row for each user, which its name must then say."""
    return name.rpartition("/")[2].startswith("user_")


def shared_arrays(data: Dataset, goal: Goal) -> Named:
    """What every model keeps of its data: the histories, and the answers for those it does not know."""
    scale, tally = data.scale, data.tally
    fallback: Named = {"user_likes": tally.users, "item_likes": tally.items}

    def per_like(part: CSR, value: Callable[[CSR], NDArray[Any]]) -> CSR:
        likes = scale.likes(part)
        return likes.with_values(value(likes))

    if goal == "ranking":
        if scale.weighted:
            fallback["item_likes"] = data.summed(
                lambda part: per_like(part, lambda likes: np.log1p(likes.data) / np.log(2)).column_sums()
            )
        # Likes that lead somewhere: of an item that another user likes, or by a user who likes another item.
        shared = tally.items > 1
        fallback["user_links"] = data.per_user(
            lambda part: per_like(part, lambda likes: shared[likes.indices]).row_sums()
        )
        fallback["item_links"] = data.summed(
            lambda part: per_like(part, lambda likes: np.repeat(likes.lengths() > 1, likes.lengths())).column_sums()
        )
        if data.features:
            fallback["user_links"] += data.features.user.encoder.known(data.features.user.rows).lengths()
    fallback = {name: counts.astype(np.float32) for name, counts in fallback.items()}
    if goal == "rating":
        mean, users, items = data.biases
        fallback |= {"mean": np.array([mean], np.float32), "user_biases": users, "item_biases": items}
    arrays = nested("fallback", fallback)
    for name, rows in (("histories", data.histories), ("views", data.views), ("seen", data.seen)):
        arrays |= {} if rows is None else nested(name, pack_csr(rows))
    return arrays | (data.features.packed() if data.features else {})


@dataclass(frozen=True, eq=False)
class State:
    arrays: Arrays
    goal: Goal
    scale: Scale
    n_users: int
    n_items: int
    prefix: str = "model/"
    """Where the model's own arrays are. Each member of a blend has its own place."""

    def has_learned(self, name: str) -> bool:
        return self.prefix + name in self.arrays

    def member(self, number: int) -> State:
        """The same data, for one model of several. What has been checked or derived so far is shared."""
        state = copy(self)
        vars(state)["prefix"] = f"{self.prefix}{number}/"
        return state

    def learned(self, name: str, *shape: int | None) -> NDArray[Any]:
        """One of the arrays that the model's trainer gave, which must have this shape."""
        return self.arrays.get(self.prefix + name, *shape)

    def all_learned(self) -> Named:
        names = (name for name in self.arrays if name.startswith(self.prefix))
        return {name.removeprefix(self.prefix): self.arrays[name] for name in names}

    def fallback_arrays(self) -> Named:
        return {name: self.arrays[name] for name in self.arrays if name.startswith("fallback/")}

    def learned_csr(self, name: str, height: int, width: int) -> CSR:
        return self.arrays.rows(self.prefix + name, height, width)

    @cached_property
    def users(self) -> Ids:
        return self.arrays.ids("users", self.n_users)

    @cached_property
    def items(self) -> Ids:
        return self.arrays.ids("items", self.n_items)

    def ids(self, side: Side) -> Ids:
        return self.users if side == "user" else self.items

    @cached_property
    def titles(self) -> Ids | None:
        return Ids(self.arrays.text("titles", self.n_items)) if "titles/starts" in self.arrays else None

    @cached_property
    def histories(self) -> CSR:
        return self.arrays.rows("histories", self.n_users, self.n_items)

    @cached_property
    def seen(self) -> CSR:
        """What is kept out of each user's lists."""
        return self._optional_rows("seen") or self.histories

    @cached_property
    def evidence(self) -> CSR:
        """What scorers are given as a user's history. With an implicit log, NaN marks what was only viewed."""
        return with_views(self.histories, self._optional_rows("views"))

    def _optional_rows(self, name: str) -> CSR | None:
        return self.arrays.rows(name, self.n_users, self.n_items) if f"{name}/starts" in self.arrays else None

    @cached_property
    def features(self) -> Features | None:
        described = "features/events/starts" in self.arrays
        return Features.unpacked(self.arrays, self.n_users, self.n_items) if described else None

    def encoder(self, kind: Literal["user", "item", "context"]) -> Encoder:
        return getattr(self.features, kind).encoder if self.features else Encoder()

    def training_set(self) -> Dataset:
        views, seen = self._optional_rows("views"), self._optional_rows("seen")
        return Dataset(self.histories, self.scale, views, seen, self.features)

    def interactions(self) -> Interactions:
        """The training data, with repeats merged."""
        rows = self.histories
        seen = None if self.seen is rows else self.seen.holds(rows.row_indices(), rows.indices)
        return Interactions(
            self.users, self.items, rows.row_indices(), rows.indices, rows.data, None, self.scale, seen=seen
        )

    def likes_of(self, side: Side) -> Floats:
        return self.arrays.get(f"fallback/{side}_likes", self.n_users if side == "user" else self.n_items)

    @cached_property
    def popularity(self) -> Floats:
        """The share of users who like each item."""
        return self.likes_of("item") / np.float32(self.n_users)

    @cached_property
    def biases(self) -> Biases:
        """For rating models only."""
        return Biases(
            float(self.arrays.get("fallback/mean", 1)[0]),
            self.arrays.get("fallback/user_biases", self.n_users),
            self.arrays.get("fallback/item_biases", self.n_items),
        )

    @cached_property
    def informative(self) -> Flags:
        """Whether the model has anything to go on, for each user and then for user -1."""
        evidence = (
            self.arrays.get("fallback/user_links", self.n_users) if self.goal == "ranking" else np.ones(self.n_users)
        )
        return np.append(evidence > 0, False)

    def informs(self, history: CSR) -> bool:
        """The same for one history."""
        if self.goal == "rating":
            return history.size > 0
        return bool(np.count_nonzero(self._item_links.take(history.indices) * self.scale.is_like(history.data)))

    @cached_property
    def _item_links(self) -> Floats:
        return self.arrays.get("fallback/item_links", self.n_items)

    def item_names(self, indices: NDArray[np.integer], untitled: str = "{}") -> list[str]:
        """Their titles, or else their ids."""
        titles = [""] * len(indices) if self.titles is None else self.titles.listed(indices)
        return [title or untitled.format(item) for item, title in zip(self.items.listed(indices), titles, strict=True)]

    def item_columns(self, indices: NDArray[np.integer], name: str = "item") -> dict[str, Any]:
        """These items as a frame's columns: their ids, and their titles if there are any."""
        columns = {name: self.items.take(indices)}
        return columns if self.titles is None else columns | {"title": self.titles.take(indices)}
