"""Everything that a fit leaves behind, as named arrays. It never changes: a new fit makes a new one."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from penchant.compute.jit import Flags, Floats
from penchant.compute.rows import Rows
from penchant.core.arrays import Arrays, Named, nested, pack_rows
from penchant.core.training_set import Biases, Goal, TrainingSet
from penchant.data.ids import Ids
from penchant.data.interactions import Interactions
from penchant.data.values import Scale

Side = Literal["user", "item"]


def shared_arrays(data: TrainingSet, goal: Goal) -> Named:
    """What every model keeps of its data: the histories, and the answers for those it does not know."""
    histories = data.histories
    by_user, by_item = histories.with_values(data.scale.is_like(histories.values)).sums()
    fallback = {"user_likes": by_user.astype(np.float32), "item_likes": by_item.astype(np.float32)}
    if goal == "rating":
        mean, users, items = data.biases
        fallback |= {"mean": np.array([mean], np.float32), "user_biases": users, "item_biases": items}
    return nested("histories", pack_rows(histories)) | nested("fallback", fallback)


@dataclass(frozen=True, eq=False)
class State:
    arrays: Arrays
    goal: Goal
    scale: Scale
    n_users: int
    n_items: int

    def learned(self, name: str, *shape: int | None, dtype: type = np.float32) -> NDArray[Any]:
        """One of the arrays that the model's trainer gave, which must have this shape."""
        return self.arrays.get(f"model/{name}", *shape, dtype=dtype)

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
    def histories(self) -> Rows:
        return self.arrays.rows("histories", self.n_users, self.n_items)

    def interactions(self) -> Interactions:
        """The training data, with repeats merged."""
        rows = self.histories
        return Interactions(self.users, self.items, rows.owners(), rows.columns, rows.values, None, self.scale)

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
        evidence = self.likes_of("user") if self.goal == "ranking" else np.ones(self.n_users)
        return np.append(evidence > 0, False)

    def informs(self, values: Floats) -> bool:
        """The same for a history with these values."""
        return bool(self.scale.is_like(values).any() if self.goal == "ranking" else len(values))

    def item_columns(self, indices: NDArray[np.integer], name: str = "item") -> dict[str, Any]:
        """These items as a frame's columns: their ids, and their titles if there are any."""
        columns = {name: self.items.take(indices)}
        return columns if self.titles is None else columns | {"title": self.titles.take(indices)}
