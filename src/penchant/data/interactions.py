"""The rows of a ratings or clicks table, with ids replaced by dense indices."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from penchant.data.attributes import Attribute
from penchant.data.clock import Clock
from penchant.data.events import Events
from penchant.data.frames import FrameKind, make_frame
from penchant.data.ids import Ids
from penchant.data.roles import has_role
from penchant.data.times import Times, as_time, in_seconds, ticks_per_day
from penchant.data.values import Scale
from penchant.errors import DataError, SettingError, check_count
from penchant.linalg.csr import CSR, indptr_of, ones
from penchant.linalg.indexing import counted, looked_up, marked
from penchant.runtime.jit import Doubles, Flags, Floats, Ints, Longs
from penchant.runtime.pool import run, spans, spans_by_cost

OPTIONAL_COLUMNS = ("values", "times", "seen", "given")
_SPAN = 1 << 18
_MOST_GROUPS = 32
_FURTHEST = 1e14  # A model file holds no larger number.


type Role = Literal["user", "item", "value", "time", "event"]
type Option = Literal[
    "weights",
    "seen",
    "decimal",
    "dayfirst",
    "invalid",
    "time",
    "unrated",
    "missing_user",
    "missing_item",
    "layout",
    "user",
    "item",
]


@dataclass(frozen=True)
class Reading:
    """What `read` must be told to understand more rows in the same way."""

    columns: dict[Role, str] = field(default_factory=dict)
    options: dict[Option, Any] = field(default_factory=dict)
    positions: dict[Role, int] = field(default_factory=dict)
    """Where those columns stood, among `width`."""
    width: int = 0


@dataclass(frozen=True)
class Origin(Reading):
    """How the source was understood."""

    unused: tuple[str, ...] = ()
    dropped: int = 0
    clock: str | None = None
    """The column whose times of day were joined to the dates."""
    first_dropped: str = ""
    """Where one of the dropped rows is."""
    absent: dict[str, int] = field(default_factory=dict)
    """How many rows were left out for a code that stands for no user, no item or no rating."""
    guessed_order: bool = False
    """Whether nothing but their order says which column is the user and which the item."""

    @property
    def reading(self) -> Reading:
        return Reading(self.columns, self.options, self.positions, self.width)


@dataclass(frozen=True, eq=False, repr=False)
class Interactions:
    """Rows in their original order, repeats included. `penchant.read` makes one."""

    users: Ids
    items: Ids
    user_index: Ints
    item_index: Ints
    values: Floats | None
    times: Times | None
    scale: Scale
    origin: Origin = field(default_factory=Origin)
    protocol: str | None = None
    """For a part of a split, how it was made."""
    seen: Flags | None = None
    """Which rows keep their item out of their user's lists, if not all."""
    half_life: float | None = None
    """In the unit of `times`."""
    context: dict[str, Attribute] = field(default_factory=dict)
    given: Flags | None = None
    """For the test part of a split by users, which rows a model is given as their history."""

    def __len__(self) -> int:
        return len(self.user_index)

    @property
    def n_users(self) -> int:
        """The number of distinct users."""
        return len(self.users)

    @property
    def n_items(self) -> int:
        """The number of distinct items."""
        return len(self.items)

    @property
    def n_repeats(self) -> int:
        """The rows that repeat an earlier row's user and item."""
        return len(self) - self._pairs(slice(None)).size

    def histories(self) -> CSR:
        """A row for each user with each item once: counts add up, and of ratings the latest wins."""
        if self.times is not None and (self.half_life or self.scale.kind == "ratings"):
            events = replace(self, seen=None, context={}).events()
            return events.pair_matrix(self.scale, self.clock(events) if self.half_life else None)
        values, shape = ones(len(self)) if self.values is None else self.values, (self.n_users, self.n_items)
        return CSR.merge(self.user_index, self.item_index, values, shape, self.scale.kind == "counts")

    def events(self) -> Events:
        shape, times = (self.n_users, self.n_items), None if self.times is None else self.seconds
        return Events.grouped(self.user_index, self.item_index, shape, self.values, times, self.seen, self.context)

    def seconds(self, rows: Any = slice(None)) -> Doubles:
        """The times of these rows: dates and epoch times as epoch seconds, and other numbers as they are."""
        return in_seconds(self.required_times()[rows], self._ticks_per_day).clip(-_FURTHEST, _FURTHEST)

    @cached_property
    def _ticks_per_day(self) -> float | None:
        return ticks_per_day(self.required_times())

    @property
    def is_dated(self) -> bool:
        return self._ticks_per_day is not None

    @property
    def half_life_in_seconds(self) -> float | None:
        return self.half_life and self.half_life * 86400 / (self._ticks_per_day or 86400)

    def clock(self, events: Events) -> Clock | None:
        """That of these rows' `events`."""
        if self.times is None:
            return None
        return Clock.of(events.times_by_parts, events.size, self.is_dated, self.half_life_in_seconds)

    def for_groups_of_users(self, work: Callable[[slice, Longs], None]) -> None:
        """Call `work` with each of a few ranges of users, and its rows. All at once would double the memory."""

        def group(users: slice) -> None:
            parts = ((span.start, self.user_index[span]) for span in spans(len(self), _SPAN))
            rows = [at + np.flatnonzero((part >= users.start) & (part < users.stop)) for at, part in parts]
            if any(map(len, rows)):
                work(users, np.concatenate(rows))

        count = min(1 + len(self) // _SPAN, _MOST_GROUPS)
        run(group, spans_by_cost(indptr_of(counted(self.user_index, self.n_users)), count))

    def _pairs(self, keep: Flags | slice) -> CSR:
        users, items = self.user_index[keep], self.item_index[keep]
        return CSR.merge(users, items, ones(len(users)), (self.n_users, self.n_items), add=False)

    def aligned(self, other: Interactions) -> tuple[Self, Interactions]:
        """Both over the ids of either, spelled as these are where they can be."""
        users, items = self.users.union(other.users)[0], self.items.union(other.items)[0]
        return self.among(users, items), other.among(users, items)

    def among(self, users: Ids, items: Ids) -> Self:
        """The same rows, numbered by ids that include their own."""
        user_index = looked_up(users.find_all(self.users), self.user_index)
        item_index = looked_up(items.find_all(self.items), self.item_index)
        return replace(self, users=users, items=items, user_index=user_index, item_index=item_index)

    def in_order(self) -> Longs:
        """The rows by time, and then as they came."""
        return np.arange(len(self)) if self.times is None else np.argsort(self.times, kind="stable")

    def to_frame(self, frame: FrameKind = "pandas") -> Any:
        """A `frame` ("pandas", "polars" or "arrow") with user and item, and any value, time and context."""
        optional = {"value": self.values, "time": self.times, "given": self.given}
        context = {name: one.distinct.take(one.codes).to_pandas() for name, one in self.context.items()}
        columns = {"user": self.users.take(self.user_index), "item": self.items.take(self.item_index)}
        return make_frame(
            columns | {name: cells.copy() for name, cells in optional.items() if cells is not None} | context, frame
        )

    def take(self, keep: Flags) -> Self:
        """The marked rows, on the same scale. Ids without a row are gone."""
        users, user_index = _compacted(self.users, self.user_index[keep])
        items, item_index = _compacted(self.items, self.item_index[keep])
        optional: dict[str, Any] = {
            name: cells[keep] for name in OPTIONAL_COLUMNS if (cells := getattr(self, name)) is not None
        }
        return replace(
            self,
            users=users,
            items=items,
            user_index=user_index,
            item_index=item_index,
            context={name: attribute.take(keep) for name, attribute in self.context.items()},
            **optional,
        )

    def filter(
        self,
        *,
        min_value: float | None = None,
        max_value: float | None = None,
        since: object = None,
        before: object = None,
        min_per_user: int = 1,
        min_per_item: int = 1,
    ) -> Self:
        """The rows that pass all the given limits.

        Args:
            min_value, max_value: the lowest and the highest value to keep.
            since, before: the first time to keep, and the first to leave out, as dates or as numbers.
            min_per_user, min_per_item: the fewest distinct items of a user, and users of an item. They are applied
                last, again and again until both hold.
        """
        keep = np.ones(len(self), np.bool_)
        for limit, holds in ((min_value, np.greater_equal), (max_value, np.less_equal)):
            if limit is not None:
                if self.values is None:
                    raise DataError("The data has no values to filter by. Name their column with value=.")
                if not isinstance(limit, int | float | np.number):
                    raise SettingError(f"A limit on values must be a number, not {limit!r}.")
                keep &= holds(self.values, np.float32(limit))
        for moment, holds_then in ((since, np.greater_equal), (before, np.less)):
            if moment is not None:
                keep &= holds_then(self.required_times(), as_time(moment, self.required_times()))
        least = check_count("min_per_user", min_per_user, 0), check_count("min_per_item", min_per_item, 0)
        if max(least) > 1:
            keep &= self._in_core(keep, *least)
        if not keep.any():
            raise DataError(f"The filter leaves none of the {len(self):,} rows. Loosen it.")
        return self.take(keep)

    def lacks_weights(self, trained: Scale) -> bool:
        """Whether these are events read without the weights that a model's rows had."""
        return (
            trained.weighted and not self.scale.weighted and any(has_role(name, "event") for name in self.origin.unused)
        )

    def required_times(self) -> Times:
        if self.times is None:
            raise DataError("The data has no times. Name their column with time=.")
        return self.times

    def _in_core(self, keep: Flags, min_per_user: int, min_per_item: int) -> Flags:
        pairs = self._pairs(keep)
        while True:
            busy_users, busy_items = pairs.lengths() >= min_per_user, pairs.column_counts() >= min_per_item
            smaller = pairs.where(busy_users[pairs.row_indices()] & busy_items[pairs.indices])
            if smaller.size == pairs.size:
                return busy_users[self.user_index] & busy_items[self.item_index]
            pairs = smaller

    def __repr__(self) -> str:
        scale, origin = self.scale, self.origin
        values = "each row counts 1" if self.values is None else f"{scale.kind} from {scale.low:g} to {scale.high:g}"
        lines = [f"{len(self):,} rows, {self.n_users:,} users, {self.n_items:,} items; {values}"]
        if origin.columns:
            mapping = ", ".join(f"{role} = {name!r}" for role, name in origin.columns.items())
            mapping += f" with {origin.clock!r}" if origin.clock else ""
            unused = f"; unused: {', '.join(map(repr, origin.unused))}" if origin.unused else ""
            lines.append(f"Columns: {mapping}{unused}")
            lines.append(f"First row: {self._first_row()}" if len(self) else "")
        if origin.guessed_order:
            lines.append("There is no header. If the user and the item are the other way round, give user=1 and item=0")
        if scale.is_predictable:
            lines.append(f"Likes: ratings of {scale.least_like:g} and above")
        lines += [f"Rows without {what} left out: {count:,}" for what, count in origin.absent.items()]
        if repeats := self.n_repeats:
            rule = "the latest rating wins" if scale.kind == "ratings" else "their counts add up"
            lines.append(f"Repeated pairs: {repeats:,} ({rule})")
        if origin.dropped:
            example = f", such as {origin.first_dropped}" if origin.first_dropped else ""
            lines.append(f"Invalid rows dropped: {origin.dropped:,}{example}")
        return "\n".join(lines)

    def _first_row(self) -> str:
        """As it was understood, so that columns in the wrong roles show at a glance."""
        (user,), (item,) = self.users.listed(self.user_index[:1]), self.items.listed(self.item_index[:1])
        cells = [f"user {user!r:.60}", f"item {item!r:.60}"]
        if self.values is not None:
            cells.append(f"{'weight' if 'event' in self.origin.columns else 'value'} {self.values[0]:g}")
        if self.times is not None:
            moment = np.datetime64(int(self.seconds(slice(1))[0]), "s") if self.is_dated else self.times[0]
            cells.append(f"time {str(moment).replace('T', ' ')}")
        return ", ".join(cells)


def _compacted(ids: Ids, index: Ints) -> tuple[Ids, Ints]:
    """The ids that are used, and `index` renumbered in place."""
    used = marked(index, len(ids))
    if used.all():
        return ids, index
    return ids.subset(used), looked_up(used.cumsum(dtype=np.int32) - 1, index, out=index)
