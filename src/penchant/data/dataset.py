"""All that a model knows of its data: ids, events, the matrix of pairs and attributes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from penchant.data.attributes import Attributes
from penchant.data.batches import digest
from penchant.data.catalogue import Catalogue, Described
from penchant.data.clock import Clock
from penchant.data.dismissals import Dismissals
from penchant.data.events import Events
from penchant.data.id_map import IdMap
from penchant.data.ids import Id, Ids, Side
from penchant.data.interactions import Interactions, Reading
from penchant.data.statistics import ITEM_SHRINK, USER_SHRINK, Biases, Centres, Tally, shrunken
from penchant.data.values import Scale
from penchant.linalg.csr import CSR
from penchant.linalg.equations import Equations, LocalEquations, MakeTerms, part_spans
from penchant.linalg.gram import Gram
from penchant.linalg.merging import merged_csr, only_entries
from penchant.runtime.jit import Doubles, Flags, Ints, Longs
from penchant.runtime.pool import run

Goal = Literal["rating", "ranking"]
Revalue = Callable[[CSR], CSR]
"""From some users' histories to the entries and values that a model works on."""
Finder = Callable[[CSR, Ints], CSR]
"""From rows, and which member each one is, to the most similar members, best first."""
Stack = Callable[[int, Callable[[slice], CSR]], CSR]


class Deferred[Value]:
    """A value that is made, or read and checked, only if it is asked for."""

    def __init__(self, make: Callable[[], Value]) -> None:
        self._make = make

    @classmethod
    def of(cls, value: Value) -> Deferred[Value]:
        return cls(partial(_itself, value))

    @cached_property
    def value(self) -> Value:
        return self._make()


def _itself[Value](value: Value) -> Value:
    return value


@dataclass(frozen=True, eq=False, kw_only=True)
class Dataset:
    """It never changes, and users and items are known by their indices in `users` and `items`.

    A model that reaches the data through `by_parts` and the methods after it, and never through `histories` or
    `events`, needs no temporaries of the data's size, and can also train on a cluster.
    """

    users: Ids
    items: Ids
    scale: Scale
    histories: CSR
    """The matrix of pairs: each user's items, rising, with their ratings or counts. A user or an item may have none."""
    event_source: Deferred[Events]
    n_rows: int
    """The rows that it was given. Each is an event, unless events were merged."""
    clock: Clock | None = None
    """None without times."""
    seen_pairs: CSR | None = None
    """What is kept out of each user's lists, where that is not their whole history."""
    views: CSR | None = None
    """A separate log of what each user touched."""
    aliases: tuple[tuple[Id, Id], ...] = ()
    """The id of each item that was merged away, with the one that its later rows count for."""
    dismissals: Dismissals | None = None
    titles: Ids | None = None
    attributes: Mapping[Side, Attributes] = field(default_factory=lambda: {"user": {}, "item": {}})
    waiting: Described | None = None
    """The items that have attributes and no rows, where the model cannot score such items."""
    context_columns: tuple[str, ...] = ()
    batches: Longs = field(default_factory=lambda: np.empty(0, np.int64))
    """The digest of each batch of rows that it was given."""
    reading: Reading = field(default_factory=Reading)
    protocol: str | None = None

    @classmethod
    def of(cls, rows: Interactions) -> Self:
        batches, events = np.array([digest(rows)]), rows.events()
        clock = rows.clock(events)
        return cls(
            users=rows.users, items=rows.items, scale=rows.scale, histories=events.pair_matrix(rows.scale, clock),
            event_source=Deferred.of(events), n_rows=len(rows), clock=clock, seen_pairs=events.seen_pairs(),
            context_columns=tuple(rows.context), batches=batches, reading=rows.origin.reading, protocol=rows.protocol,
        )  # fmt: skip

    @property
    def n_users(self) -> int:
        return len(self.users)

    @property
    def n_items(self) -> int:
        return len(self.items)

    def ids(self, side: Side) -> Ids:
        return self.users if side == "user" else self.items

    @property
    def events(self) -> Events:
        return self.event_source.value

    @cached_property
    def seen(self) -> CSR:
        """What is kept out of each user's lists."""
        return self.histories if self.seen_pairs is None else self.seen_pairs

    @cached_property
    def dismissed(self) -> CSR | None:
        """What is never listed for each user, even among the seen items."""
        return self.dismissals.among(self.items) if self.dismissals else None

    @cached_property
    def unlisted(self) -> CSR:
        """The seen and the dismissed items."""
        return self.seen if self.dismissed is None else merged_csr(self.seen.whole(), self.dismissed, add=False)

    @cached_property
    def catalogue(self) -> Catalogue:
        return Catalogue(self.items, self.attributes["item"], self.waiting)

    def item_names(self, indices: NDArray[np.integer], untitled: str = "{}") -> list[str]:
        """Their titles, or else their ids."""
        titles = [""] * len(indices) if self.titles is None else self.titles.listed(indices)
        return [title or untitled.format(item) for item, title in zip(self.items.listed(indices), titles, strict=True)]

    def item_columns(self, indices: NDArray[np.integer], name: str = "item") -> dict[str, Any]:
        """These items as a frame's columns: their ids, and their titles if there are any."""
        columns = {name: self.items.take(indices)}
        return columns if self.titles is None else columns | {"title": self.titles.take(indices)}

    def interactions(self, pairs: CSR | None = None) -> Interactions:
        """A row for each of its own pairs, or of these."""
        pairs = self.histories if pairs is None else pairs
        users = pairs.row_indices()
        seen = self.seen.holds(users, pairs.indices) if pairs is self.histories and self.seen_pairs else None
        return Interactions(self.users, self.items, users, pairs.indices, pairs.data, None, self.scale, seen=seen)

    def with_events(self, events: Events) -> Self:
        """With these events, and the clock that follows from them. Counts that fade are brought to its now."""
        data = replace(self, event_source=Deferred.of(events))
        if self.clock is None:
            return data
        clock = Clock.of(events.times_by_parts, events.size, self.clock.dated, self.clock.half_life)
        histories = events.pair_matrix(self.scale, clock) if clock.half_life else self.histories
        return replace(data, clock=clock, histories=histories)

    def reindexed(self, users: Ids, items: Ids) -> tuple[Self, dict[Side, IdMap]]:
        """The same for other ids, and how each side's indices have moved. An item that goes must have no users left."""
        by_user, by_item = IdMap.between(self.users, users), IdMap.between(self.items, items)
        maps: dict[Side, IdMap] = {"user": by_user, "item": by_item}
        if by_user.is_identity and by_item.is_identity:
            return self, maps

        def moved(pairs: CSR) -> CSR:
            pairs = by_item.columns(by_user.rows(pairs.whole()))
            return pairs if by_item.keeps_order else pairs.canonical()

        events = by_user.rows(self.events)
        context = {name: one.compacted() for name, one in events.context.items()}
        events = replace(events, n_items=len(items), items=by_item.indices(events.items), context=context)
        attributes = {
            side: {
                name: replace(one, codes=maps[side].along(one.codes, new=-1)).compacted() for name, one in own.items()
            }
            for side, own in self.attributes.items()
        }
        return replace(
            self, users=users, items=items, histories=moved(self.histories), event_source=Deferred.of(events),
            n_rows=self.n_rows - self.events.size + events.size, seen_pairs=self.seen_pairs and moved(self.seen_pairs),
            views=self.views and moved(self.views), attributes=attributes,
            dismissals=self.dismissals and self.dismissals.with_pairs(by_user.rows(self.dismissals.pairs)),
            titles=self.titles and Ids(by_item.along(self.titles.values, new="")),
        ), maps  # fmt: skip

    @cached_property
    def likes(self) -> CSR:
        """What ranking models learn from."""
        return self.scale.likes(self.histories)

    @cached_property
    def evidence(self) -> CSR:
        """What scorers are given as histories: the pairs, and with the value NaN the items that were only viewed."""
        views = self.views
        return self.histories if views is None else views.with_values(np.full(views.size, np.nan)).union(self.histories)

    def by_parts[Result](self, work: Callable[[CSR], Result]) -> list[Result]:
        """`work` on the histories, some users at a time."""
        return run(lambda span: work(self.histories.part(span)), part_spans(self.histories))

    def equations(self, side: Side, make_terms: MakeTerms) -> Equations:
        return LocalEquations(self.histories if side == "user" else self.histories.transposed(), make_terms)

    def gram(self, revalue: Revalue, way_out: str) -> Gram:
        return Gram.of(revalue(self.histories), way_out)

    def nearest_items(self, revalue: Revalue, finder: Callable[[CSR], Finder], n: int, stack: Stack) -> CSR:
        """What `finder`, made from all the items' rows of users, finds for each of them: `n` at most."""
        members, everyone = revalue(self.histories).transposed(), np.arange(self.n_items, dtype=np.int32)
        find = finder(members)
        return stack(self.n_items, lambda items: find(members.part(items), everyone[items]))

    def by_events[Result](self, work: Callable[[Events], Result]) -> list[Result]:
        """`work` on the events, some users at a time."""
        return run(lambda span: work(self.events.part(span)), self.events.part_spans())

    def times_by_parts[Result](self, work: Callable[[Doubles], Result]) -> list[Result]:
        return self.by_events(lambda events: work(events.filled("times")))

    def without_pairs(self, places: Longs, users: Flags, likes_only: bool) -> tuple[Self, CSR]:
        """The data of `users` without the pairs at these rising `places`; and those pairs."""
        rest, held = parted(self.histories, places, users, self.scale if likes_only else None)
        events = Deferred(partial(_of_pairs, self.event_source, rest))
        return replace(self, histories=rest, seen_pairs=None, event_source=events), held

    def until(self, cuts: Doubles, judged: Flags, clock: Clock) -> tuple[Self, Events]:
        """The data before each user's cut, as of `clock`; and the events of the `judged` users from then on."""
        events, cut = self.events, partial(cut_events, self.scale, clock)
        parts = run(lambda span: cut(events.part(span), cuts[span], judged[span]), events.part_spans())
        earlier = Deferred(partial(_before, self.event_source, cuts))
        rest = CSR.stacked([pairs for pairs, _ in parts])
        data = replace(self, histories=rest, seen_pairs=None, event_source=earlier, clock=clock)
        return data, Events.stacked([later for _, later in parts])

    def per_user(self, work: Callable[[CSR], NDArray[Any]]) -> NDArray[Any]:
        return np.concatenate(self.by_parts(work))

    def summed(self, work: Callable[[CSR], Any]) -> Any:
        first, *others = self.by_parts(work)
        return sum(others, first)

    @cached_property
    def user_counts(self) -> Longs:
        return self.per_user(CSR.lengths)

    @cached_property
    def item_counts(self) -> Longs:
        return self.summed(CSR.column_counts)

    @cached_property
    def size(self) -> int:
        """The number of pairs."""
        return int(self.user_counts.sum())

    @cached_property
    def tally(self) -> Tally:
        users, items, least, most, total = zip(*self.by_parts(partial(Tally.of, self.scale)), strict=True)
        return Tally(np.concatenate(users), sum(items[1:], items[0]), min(least), max(most), sum(total))

    @property
    def mean_likes(self) -> tuple[float, float]:
        """For each user and for each item, of those who have any."""
        tally = self.tally
        return tally.size / np.count_nonzero(tally.users), tally.size / np.count_nonzero(tally.items)

    @property
    def slowness(self) -> float:
        """How many times more epochs SGD gets: with few ratings in a row, one does little and costs little."""
        per_row = self.size / (self.n_users * self.n_items) ** 0.5
        return max(1.0, min(100 / per_row, 4, 1e6 / self.size))

    @property
    def density(self) -> float:
        return self.mean_likes[0] * self.mean_likes[1] / self.tally.size

    @cached_property
    def mean(self) -> float:
        return float(self.summed(lambda part: part.data.sum(dtype=np.float64))) / self.size

    @cached_property
    def spread(self) -> float:
        """The standard deviation of the values."""
        mean = np.float32(self.mean)
        squares = self.summed(lambda part: np.square(part.data - mean).sum(dtype=np.float64))
        return float(np.sqrt(squares / self.size)) or 1.0

    @cached_property
    def biases(self) -> Biases:
        return self.shrunken_means(ITEM_SHRINK, USER_SHRINK)

    def shrunken_means(self, item_shrink: float, user_shrink: float) -> Biases:
        """Items' biases first, then users' on what is left."""
        counts = self.item_counts
        items = shrunken(self.summed(CSR.column_sums) - self.mean * counts, counts, item_shrink)
        return Biases(self.mean, self.per_user(Centres(np.float32(self.mean) + items, user_shrink).offsets), items)


def parted(histories: CSR, places: Longs, users: Flags, likes_by: Scale | None) -> tuple[CSR, CSR]:
    kept = np.repeat(users, histories.lengths())
    places = places[kept[places] & (True if likes_by is None else likes_by.is_like(histories.data[places]))]
    kept[places] = False
    return histories.where(kept), only_entries(histories, places)


def cut_events(scale: Scale, clock: Clock, events: Events, cuts: Doubles, judged: Flags) -> tuple[CSR, Events]:
    events, earlier = replace(events, context={}), events.before(cuts)
    return events.where(earlier).pair_matrix(scale, clock), events.where(~earlier & np.repeat(judged, events.lengths()))


def _of_pairs(source: Deferred[Events], pairs: CSR) -> Events:
    return source.value.where(pairs.holds(source.value.users(), source.value.items))


def _before(source: Deferred[Events], cuts: Doubles) -> Events:
    return source.value.where(source.value.before(cuts))


def rated(evidence: CSR) -> CSR:
    return evidence.where(~np.isnan(evidence.data))
