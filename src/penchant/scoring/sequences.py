"""People's likes in the order in which they came, for the models that read order and time."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from penchant.data.clock import Clock
from penchant.data.dataset import Dataset
from penchant.data.events import Events
from penchant.data.values import Scale, Strength
from penchant.linalg.csr import CSR
from penchant.runtime.jit import Doubles, Floats, Ints, Longs, OutFloats, OutInts, OutLongs, kernel
from penchant.scoring.query import Query

_MEMORIES_BACK = 4  # Earlier events would weigh under 2% of the latest.


def timeline(data: Dataset) -> Clock | None:
    """The clock, unless nothing came before anything else."""
    return data.clock if data.clock and data.clock.start < data.clock.now else None


def calendar(data: Dataset) -> Clock | None:
    """The same, unless times only number each user's own events or visits, as they do if most start at one number."""
    if (clock := timeline(data)) is None or clock.dated:
        return clock
    events = data.events
    firsts = events.filled("times")[events.indptr[:-1][events.lengths() > 0]]
    return None if 2 * np.count_nonzero(firsts <= clock.start) > len(firsts) else clock


@dataclass(frozen=True, eq=False)
class Sequences:
    """The events of pairs that are likes. Without times each pair is one event, and their order means nothing."""

    rows: CSR
    """Each person's items, latest last and with repeats. An event's value is its pair's strength."""
    counts: Floats | None
    """Each event's own count, unless all are 1."""
    times: Doubles | None
    _latest: dict[float, CSR] = field(default_factory=dict)

    @classmethod
    def of(cls, data: Dataset, strength: Strength) -> Self:
        return cls._of(data.events if timeline(data) else None, data.histories, data.scale, strength)

    @classmethod
    def asked(cls, query: Query, strength: Strength) -> Self:
        if (key := (cls, strength)) not in query.memo:
            data = query.dataset
            query.memo[key] = cls._of(query.events if timeline(data) else None, query.histories, data.scale, strength)
        return query.memo[key]

    @classmethod
    def _of(cls, events: Events | None, pairs: CSR, scale: Scale, strength: Strength) -> Self:
        likes = scale.strengths(pairs, strength)
        if events is None:
            return cls(likes, scale.likes(pairs).data, None)
        if scale.kind == "counts" and events.values is not None:
            events = events.where(events.values > 0)
        elif scale.kind == "ratings" and events.size > pairs.size:  # Only a pair's latest rating stands.
            places, latest = pairs.find(events.users(), events.items), np.zeros(pairs.size, np.int64)
            np.maximum.at(latest, places, np.arange(events.size))
            events = events.where(latest[places] == np.arange(events.size))
        if likes.size == pairs.size and strength == "binary":
            strengths = np.ones(events.size, np.float32)
        else:
            places = likes.find(events.users(), events.items)
            events, strengths = events.where(places >= 0), likes.data[places[places >= 0]]
        counts = None if events.values is None else scale.counts(events.values)
        return cls(CSR(events.indptr, events.items, strengths, pairs.width), counts, events.times)

    def latest(self, memory: float) -> CSR:
        """The last few events of each, weighed by exp(−steps back / memory). Without times, all count in full."""
        rows = self.rows
        if self.times is None:
            return rows
        if memory in self._latest:
            return self._latest[memory]
        steps = int(_MEMORIES_BACK * memory) + 1
        room = min(rows.size, steps * len(rows))
        indptr, items, weights = np.empty_like(rows.indptr), np.empty(room, np.int32), np.empty(room, np.float32)
        size = _latest(rows.indptr, rows.indices, rows.data, memory, steps, indptr, items, weights)
        return self._latest.setdefault(memory, CSR(indptr, items[:size], weights[:size], rows.width))


@kernel
def _latest(
    indptr: Longs, items: Ints, strengths: Floats, memory: float, steps: int,
    out_indptr: OutLongs, out_items: OutInts, weights: OutFloats,
) -> int:  # fmt: skip
    size = out_indptr[0] = 0
    decay = np.exp(-1 / memory)
    for row in range(len(indptr) - 1):
        weight = 1.0
        for event in range(indptr[row + 1] - 1, max(indptr[row], indptr[row + 1] - steps) - 1, -1):
            out_items[size], weights[size] = items[event], weight * strengths[event]
            size, weight = size + 1, weight * decay
        out_indptr[row + 1] = size
    return size
