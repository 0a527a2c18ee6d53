"""What models are asked, and what counts as a right answer. It is the same for every model that is compared."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from penchant.data.catalogue import Catalogue
from penchant.data.dataset import Dataset
from penchant.data.ids import Ids
from penchant.data.interactions import Interactions
from penchant.data.values import Scale
from penchant.errors import DataError, SettingError, check_choice
from penchant.linalg.csr import CSR, indptr_of, ones
from penchant.metrics.names import Metric
from penchant.recommend.filters import Filters, check_include_seen
from penchant.recommend.rules import given_rules, with_rules
from penchant.runtime.jit import Flags, Floats, Ints, Longs
from penchant.scoring.query import IncludeSeen

type Protocol = Literal["future", "next"]

_MOST_EARLY_ROWS = 0.01


@dataclass(frozen=True)
class Conditions:
    """The options that `evaluate` and `compare` share."""

    protocol: Protocol = "future"
    liked: float | None = None
    include_seen: IncludeSeen = False
    allow: Any = None
    deny: Any = None
    rules: Mapping[str, Any] = field(default_factory=dict)
    catalogue: Catalogue | None = None
    """The attributes that the rules go by, which are the same for every model."""

    def __post_init__(self) -> None:
        check_choice("protocol", self.protocol, ("future", "next"))
        object.__setattr__(self, "include_seen", check_include_seen(self.include_seen))
        object.__setattr__(self, "rules", given_rules(self.rules))

    @property
    def is_filtered(self) -> bool:
        return self.allow is not None or self.deny is not None or "where" in self.rules

    @property
    def about_lists(self) -> list[str]:
        """The names of the options that were given and that only bear on lists."""
        given = {"allow": self.allow is not None, "deny": self.deny is not None, "include_seen": self.include_seen}
        return [*(name for name, is_given in given.items() if is_given), *self.rules]

    def check_metrics(self, metrics: Sequence[Metric]) -> None:
        if (names := self.about_lists) and not any(metric.ranks for metric in metrics):
            raise SettingError(
                f"The option {names[0]}= shapes lists, and has no bearing on rmse and mae. Try 'ndcg@10'."
            )

    def filters(self, users: Ids, items: Ids, must_match: bool = True) -> Filters:
        filters = Filters.of(self.allow, self.deny, users, items, must_match=must_match)
        catalogue = Catalogue(items, {}) if self.catalogue is None else self.catalogue.over(items)
        return with_rules(filters, catalogue, self.rules, must_match)


class Targets:
    """Test rows as cases. A case is a user, some of whose test events are given as a history, with items to foresee.

    There is a case for each user, or under the protocol "next" for each row. Users and items are numbered as in
    `rows`. A pair that any of the `trained` datasets has seen is not asked for, unless lists include seen items.
    """

    owners: Ints
    """The user of each case."""
    pairs: CSR
    """A row for each case, with its items and their values."""
    past: CSR
    """A row for each user, with the items that can be given, in order. A value of NaN stands for none."""
    given: Longs
    """For each case, how many of its user's `past` are given."""

    def __init__(
        self, rows: Interactions, conditions: Conditions, trained: Sequence[Dataset],
        history: Interactions | None = None,
    ) -> None:  # fmt: skip
        if any(rows.lacks_weights(data.scale) for data in trained):
            raise DataError("The model was trained on weighted events. Read the test rows with the same weights=.")
        if (marks := rows.given) is not None and marks.any():
            if history is not None:
                raise SettingError("A split by users has its own histories. Leave history= out.")
            rows, history = rows.take(~marks), rows.take(marks)
        if history is not None:
            rows, history = rows.aligned(history)
        self.rows, self.conditions, self.trained, self.first_rows = rows, conditions, trained, 0
        self.scale = _scale_of_likes(rows, trained[0].scale if trained else rows.scale, conditions.liked)
        self._row_of_pair: Longs | None = None
        self.past = CSR.empty(rows.n_users, rows.n_items) if history is None else _in_order(history)[0]
        if conditions.protocol == "next":
            self._ask_each_row()
        else:
            self.owners, self.given = np.arange(rows.n_users, dtype=np.int32), self.past.lengths()
            self.pairs = replace(rows, scale=self.scale).histories()
        self.pair_cases = self.pairs.row_indices()
        self.pair_users = self.owners[self.pair_cases]

    def _ask_each_row(self) -> None:
        """Rows with equal times, as in one basket, are not given to each other."""
        rows, (own, order) = self.rows, _in_order(self.rows)
        users, starts = own.row_indices(), np.arange(own.size)
        if rows.times is not None:
            times = rows.times[order]
            starts[1:][(times[1:] == times[:-1]) & (users[1:] == users[:-1])] = 0
            self._check_later(users, order)
        given = np.maximum.accumulate(starts) - own.indptr[users] + self.past.lengths()[users]
        asked = given > 0
        for data in self.trained:
            asked |= np.append(data.user_counts > 0, False)[data.users.find_all(rows.users)][users]
        asked |= not self.trained
        if not asked.any():
            raise DataError("No test row has anything before it, so protocol='next' has nothing to go on.")
        past, joined = self.past, np.concatenate
        columns = joined([past.row_indices(), users]), joined([past.indices, own.indices])
        self.past = CSR.group(*columns, joined([past.data, own.data]), own.shape)
        self.pairs = own.with_values(_values(rows, 1)[order]).where(asked).one_each()
        self.owners, self.given, self._row_of_pair = users[asked], given[asked], order[asked]
        self.first_rows = int((~asked).sum())

    def _check_later(self, users: Ints, order: Longs) -> None:
        for data in (data for data in self.trained if data.clock and data.clock.dated == self.rows.is_dated):
            events = data.events.take(data.users.find_all(self.rows.users))
            latest = np.where(
                events.lengths() > 0, np.append(-np.inf, events.filled("times"))[events.indptr[1:]], -np.inf
            )
            early = int((self.rows.seconds(order) < latest[users]).sum())
            if early > max(1, _MOST_EARLY_ROWS * len(order)):
                raise DataError(
                    f"{early:,} test rows are earlier than training rows of their users, so they are not what came "
                    "next. Split with by='time' or by='last'."
                )

    @property
    def row_of_pair(self) -> Longs:
        """For each of `pairs`, its latest row."""
        if self._row_of_pair is None:
            rows, order = self.rows, self.rows.in_order()
            self._row_of_pair = np.empty(self.pairs.size, np.int64)
            self._row_of_pair[self.pairs.find(rows.user_index[order], rows.item_index[order])] = order
        return self._row_of_pair

    def histories(self, cases: Ints) -> CSR:
        """What is given with each of these cases."""
        return self.past.prefixes(self.owners[cases], self.given[cases])

    @cached_property
    def is_trained_on(self) -> Flags:
        found = np.zeros(self.pairs.size, np.bool_)
        for data in self.trained:
            users, items = data.users.find_all(self.rows.users), data.items.find_all(self.rows.items)
            found |= data.seen.holds(users[self.pair_users], items[self.pairs.indices])
        return found

    @cached_property
    def is_seen(self) -> Flags:
        """Which of `pairs` are in some training data, or in the history that is given with them."""
        if not (past := self.past).size:
            return self.is_trained_on
        users = past.row_indices()
        steps = past.places().astype(np.float32)
        firsts = CSR.merge(users[::-1].copy(), past.indices[::-1].copy(), steps[::-1].copy(), past.shape, add=False)
        places = firsts.find(self.pair_users, self.pairs.indices)
        return self.is_trained_on | ((places >= 0) & (firsts.data[places] < self.given[self.pair_cases]))

    @property
    def _is_wanted(self) -> Flags:
        seen = self.conditions.include_seen
        return self.scale.is_like(self.pairs.data) & (self.is_seen if seen == "only" else ~self.is_seen | seen)

    @cached_property
    def _is_kept_out(self) -> Flags:
        filters = self.conditions.filters(self.rows.users, self.rows.items, must_match=False)
        return ~filters.admits(self.pair_users, self.pairs.indices)

    @property
    def is_filtered(self) -> Flags:
        """Which likes `allow`, `deny` and `where` keep out of every list."""
        return self._is_wanted & self._is_kept_out

    @cached_property
    def relevant(self) -> CSR:
        """For each case, the items that a list should hold. If the filters leave none at all, every list scores 0."""
        if not self._is_wanted.any():
            raise DataError(
                "No test row is both a like and absent from the training data, so there is nothing to rank. "
                "Test on held-out rows, or lower liked=."
                if self.conditions.include_seen != "only"
                else "No test row is a like of an item that its user had before, so there is nothing to rank."
            )
        listable = self._is_wanted & ~self.is_filtered
        return self.pairs.where(listable if listable.any() else self._is_wanted)

    @cached_property
    def ranked(self) -> Ints:
        """The cases that have a relevant item."""
        return np.flatnonzero(self.relevant.lengths()).astype(np.int32)

    @cached_property
    def new_and_repeated(self) -> list[Self]:
        """The same for lists of new items alone and of repeats alone, where the test rows have both."""
        likes = self.scale.is_like(self.pairs.data) & ~self._is_kept_out
        if not (likes & self.is_seen).any() or not (likes & ~self.is_seen).any():
            return []
        return [self._with_seen(False), self._with_seen("only")]

    def _with_seen(self, include_seen: IncludeSeen) -> Self:
        if include_seen == self.conditions.include_seen:
            return self
        other = copy(self)
        other.conditions = replace(self.conditions, include_seen=include_seen)
        for name in ("relevant", "ranked"):
            vars(other).pop(name, None)
        return other

    def described(self, ranks: bool) -> str:
        conditions, parts = self.conditions, [self.rows.protocol or "the given test rows"]
        if conditions.protocol == "next":
            parts.append("each row from all that came before it")
        if ranks:
            seen = {"only": "seen ", True: "", False: "unseen "}[conditions.include_seen]
            parts.append(f"ranking {'the allowed' if conditions.is_filtered else 'all'} {seen}items")
            if conditions.rules:
                parts.append(", ".join(f"{name}={rule!r:.80}" for name, rule in conditions.rules.items()))
            if self.rows.values is not None and (self.scale.kind == "ratings" or self.scale.liked is not None):
                parts.append(f"a target has a value of {self.scale.least_like:g} or more")
        return "; ".join(parts)


def _scale_of_likes(rows: Interactions, trained: Scale, liked: float | None) -> Scale:
    """A few test rows say little about the scale; but clicks can test a model of ratings, and the reverse."""
    scale = trained if has_scale_of(rows, trained) else rows.scale
    return replace(scale, liked=next((x for x in (liked, rows.scale.liked, scale.liked) if x is not None), None))


def has_scale_of(rows: Interactions, trained: Scale) -> bool:
    return rows.values is not None and (trained.low < trained.high or rows.scale.kind == "counts")


def _values(rows: Interactions, missing: float) -> Floats:
    return ones(len(rows)) * np.float32(missing) if rows.values is None else rows.values


def _in_order(rows: Interactions) -> tuple[CSR, Longs]:
    """Each user's items by time, and then as they came; and the row of each."""
    order = np.lexsort((rows.user_index,) if rows.times is None else (rows.times, rows.user_index))
    indptr = indptr_of(np.bincount(rows.user_index, minlength=rows.n_users))
    return CSR(indptr, rows.item_index[order], _values(rows, np.nan)[order], rows.n_items), order
