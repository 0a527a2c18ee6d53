"""Each user's events in order, and the matrix of pairs that follows from them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from penchant.data.attributes import Attribute, Attributes
from penchant.data.clock import Clock
from penchant.data.values import Scale
from penchant.errors import DataError
from penchant.linalg.csr import CSR, indptr_of, ones
from penchant.linalg.indexing import looked_up
from penchant.linalg.segments import deleted, inserted, insertion_points, sort_segments, tails
from penchant.runtime.jit import Doubles, Flags, Floats, Ints, Longs, OutDoubles, OutFloats, kernel
from penchant.runtime.pool import run, spans, spans_by_cost

COLUMNS: Mapping[str, tuple[type, Any]] = {
    "items": (np.int32, 0), "values": (np.float32, 1), "times": (np.float64, 0), "seen": (np.bool_, True),
    "merged": (np.bool_, False),
}  # fmt: skip
"""Each column's type, and what all its cells are where it is None."""
MOST_EVENTS = (1 << 31) - 1

_SPAN = 1 << 18
_PART_EVENTS = 1 << 21


@dataclass(frozen=True, eq=False)
class Events:
    """User u's events are `indptr[u] : indptr[u + 1]` of each column: by time, and then as they came."""

    indptr: Longs
    n_items: int
    items: Ints
    values: Floats | None = None
    """Unfaded."""
    times: Doubles | None = None
    seen: Flags | None = None
    """Which keep their item out of their user's lists."""
    merged: Flags | None = None
    """Which stand for all the rows of their pair up to their time, since those are no longer known one by one."""
    context: Attributes = field(default_factory=dict)

    @classmethod
    def grouped(
        cls, users: Ints, items: Ints, shape: tuple[int, int], values: Floats | None,
        times: Callable[[Ints], Doubles] | None, seen: Flags | None, context: Attributes,
    ) -> Self:  # fmt: skip
        """From rows in any order. `times` gives those of some rows, so that all are never held twice."""
        if len(users) > MOST_EVENTS:
            raise DataError(f"One machine takes up to {MOST_EVENTS:,} rows. Train on a cluster, or on fewer.")
        if times is None and seen is None and not context:
            rows = CSR.group(users, items, values, shape)
            return cls(rows.indptr, shape[1], rows.indices, None if values is None else rows.data)
        positions = CSR.group(users, None, None, (shape[0], len(users)))
        order, ordered = positions.indices, None
        if times is not None:
            ordered = seconds = np.empty(len(order))
            run(lambda span: np.copyto(seconds[span], times(order[span])), spans(len(order), _SPAN))
            sort_segments(positions.indptr, ordered, order)
        values, seen = (None if cells is None else looked_up(cells, order) for cells in (values, seen))
        context = {name: attribute.take(order) for name, attribute in context.items()}
        return cls(positions.indptr, shape[1], looked_up(items, order, out=order), values, ordered, seen, None, context)

    @classmethod
    def of_pairs(cls, pairs: CSR, time: float | None) -> Self:
        """An event for each entry, in their order and all at one time."""
        return cls(
            pairs.indptr, pairs.width, pairs.indices, pairs.data, None if time is None else np.full(pairs.size, time)
        )

    @classmethod
    def stacked(cls, parts: list[Self]) -> Self:
        """One range of users after another. They have the same columns, and no context."""
        columns: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts]) for name in parts[0].columns()
        }
        return cls(indptr_of(np.concatenate([part.lengths() for part in parts])), parts[0].n_items, **columns)

    @property
    def n_users(self) -> int:
        return len(self.indptr) - 1

    @property
    def size(self) -> int:
        return len(self.items)

    def columns(self) -> dict[str, Any]:
        """Those that are not None."""
        return {name: cells for name in COLUMNS if (cells := getattr(self, name)) is not None}

    def filled(self, name: str) -> NDArray[Any]:
        """A column, spelled out if it is None."""
        dtype, usual = COLUMNS[name]
        return np.full(self.size, usual, dtype) if (cells := getattr(self, name)) is None else cells

    def lengths(self) -> Longs:
        return np.diff(self.indptr)

    def users(self) -> Ints:
        """The user of each event."""
        return self.pattern.row_indices()

    def last_items(self) -> Ints:
        """Each user's, or -1."""
        last, active = np.full(self.n_users, -1, np.int32), self.lengths() > 0
        last[active] = self.items[self.indptr[1:][active] - 1]
        return last

    def latest_times(self, share: float) -> Doubles:
        """For each user, the time from which about this share of their events came; infinite if none came before."""
        times, wanted = self.filled("times"), np.maximum(np.round(share * self.lengths()), 1).astype(np.int64)
        firsts = tails(self.indptr, np.diff(times, prepend=np.nan) != 0, wanted)
        return np.where(firsts < self.indptr[1:], np.append(times, np.inf)[firsts], np.inf)

    def before(self, cuts: Doubles) -> Flags:
        """Which events are earlier than their user's cut."""
        return self.filled("times") < np.repeat(cuts, self.lengths())

    @property
    def pattern(self) -> CSR:
        """An entry for each event, in their order."""
        return CSR(self.indptr, self.items, ones(self.size), self.n_items)

    def part_spans(self) -> list[slice]:
        return spans_by_cost(self.indptr, 1 + self.size // _PART_EVENTS)

    def times_by_parts[Result](self, work: Callable[[Doubles], Result]) -> list[Result]:
        return run(lambda span: work(self.filled("times")[span]), spans(self.size, _PART_EVENTS))

    def part(self, span: slice) -> Self:
        indptr = self.indptr[span.start : span.stop + 1]
        return self._selected(indptr - indptr[0], slice(indptr[0], indptr[-1]))

    def take(self, users: Ints) -> Self:
        """These users' events; -1 has none."""
        lengths = np.where(users < 0, 0, self.indptr[users + 1] - self.indptr[users])
        return self._selected(indptr_of(lengths), self.pattern.entries(users[users >= 0]))

    def at(self, times: Doubles) -> Self:
        """At these times instead, and in their order."""
        order, times = np.arange(self.size, dtype=np.int32), times.copy()
        sort_segments(self.indptr, times, order)
        return replace(self._selected(self.indptr, order), times=times)

    def where(self, keep: Flags) -> Self:
        return self if keep.all() else self._selected(indptr_of(keep)[self.indptr], keep)

    def without(self, places: Longs) -> Self:
        """Less the events at these rising positions."""
        columns = {name: deleted(cells, places) for name, cells in self.columns().items()}
        context = {
            name: replace(one, codes=deleted(one.codes, places)).compacted() for name, one in self.context.items()
        }
        return type(self)(self.indptr - places.searchsorted(self.indptr), self.n_items, **columns, context=context)

    def _selected(self, indptr: Longs, which: Any) -> Self:
        columns = {name: cells[which] for name, cells in self.columns().items()}
        context = {name: attribute.take(which) for name, attribute in self.context.items()}
        return type(self)(indptr, self.n_items, **columns, context=context)

    def extended(self, new: Self, last: bool = False) -> Self:
        """With more events of the same users: each after those up to its time, or else `last`."""
        users = new.users()
        if last or self.times is None:
            points = self.indptr[1:][users]
        else:
            points = insertion_points(self.indptr, self.times, users, new.filled("times"))
        names = self.columns() | new.columns()
        columns = {name: inserted(self.filled(name), points, new.filled(name)) for name in names}
        context = {}
        for name, attribute in self.context.items():
            both = attribute.joined(new.context.get(name) or Attribute.blank(new.size))
            context[name] = replace(both, codes=inserted(both.codes[: self.size], points, both.codes[self.size :]))
        return type(self)(self.indptr + new.indptr, self.n_items, **columns, context=context)

    def pair_matrix(self, scale: Scale, clock: Clock | None) -> CSR:
        """Each pair once. Of ratings the latest wins, and counts add up, faded if the clock has a half-life."""
        if clock and clock.half_life:
            values = self._faded(clock)
        else:
            values = np.ones(self.size, np.float32) if self.values is None else self.values.copy()
        copy = CSR(self.indptr.copy(), self.items.copy(), values, self.n_items)
        return copy.merged_in_place(add=scale.kind == "counts")

    def seen_pairs(self) -> CSR | None:
        """None if that is all the pairs."""
        if self.seen is None:
            return None
        items = self.items[self.seen]
        pairs = CSR(indptr_of(self.seen)[self.indptr], items, np.ones(len(items), np.float32), self.n_items)
        return pairs.merged_in_place(add=False)

    def _faded(self, clock: Clock) -> Floats:
        faded = np.empty(self.size, np.float32)

        def work(span: slice) -> None:
            part, own = self.part(span), faded[self.indptr[span.start] : self.indptr[span.stop]]
            values, weights = part.filled("values"), clock.weights(part.filled("times"))
            if values.min(initial=0) < 0:
                plain, sums = np.zeros((2, self.n_items))
                _fade_with_returns(part.indptr, part.items, values, weights, plain, sums, own)
            else:
                np.multiply(values, weights, out=own)

        run(work, spans_by_cost(self.indptr, 1 + self.size // max(_SPAN, self.n_items)))
        return faded


@kernel
def _fade_with_returns(
    indptr: Longs, items: Ints, values: Floats, weights: Floats, plain: OutDoubles, faded: OutDoubles, out: OutFloats
) -> None:
    """A return takes back its share of what was bought, as faded. Each pair's first event gets the pair's sum."""
    for user in range(len(indptr) - 1):
        for event in range(indptr[user], indptr[user + 1]):
            item, value = items[event], np.float64(values[event])
            returned = min(-value, plain[item]) if value < 0 < plain[item] else 0.0
            if returned:
                faded[item] *= 1 - returned / plain[item]
            faded[item] += (value + returned) * weights[event]
            plain[item] += value
        for event in range(indptr[user], indptr[user + 1]):
            out[event] = faded[items[event]]
            faded[items[event]] = plain[items[event]] = 0
