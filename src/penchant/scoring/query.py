"""Whom a request is about, and all that came with it."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np

from penchant.data.attributes import Attributes
from penchant.data.dataset import Dataset
from penchant.data.events import Events
from penchant.linalg.csr import CSR
from penchant.runtime.jit import Ints

type IncludeSeen = bool | Literal["only"]


@dataclass(eq=False, slots=True)
class Query:
    """A batch of people. One request is a batch of one."""

    dataset: Dataset
    users: Ints
    """Each one's index in the dataset, or -1."""
    added: CSR | None = None
    """The items that came with the request, in order and with repeats. They follow a stored user's own events."""
    attributes: Attributes | None = None
    """One row, which holds for everyone."""
    context: Attributes | None = None
    """One row, or a row for each person."""
    include_seen: IncludeSeen = False
    """Whether the list that is asked for is of new items, of all items, or only of the person's own."""
    _histories: CSR | None = None
    _replaced: bool = False
    memo: dict[Any, Any] = field(default_factory=dict)
    """For what a scorer derives from the query and needs twice."""

    def __len__(self) -> int:
        return len(self.users)

    @property
    def histories(self) -> CSR:
        """Each person's pairs, merged as the dataset's are. An item that was only viewed has the value NaN."""
        if self._histories is None:
            data, added = self.dataset, self.added
            add = data.scale.kind == "counts" and data.views is None
            if added is not None and self._is_one_stranger:
                self._histories = _merged(added, add)
            else:
                own = self._rows_of(data.evidence)
                self._histories = own if added is None else own.union(added, add)
        return self._histories

    @property
    def events(self) -> Events:
        """Each person's events, latest last. Those that came with the request happen now."""
        data = self.dataset
        added = None if self.added is None else Events.of_pairs(self.added, data.clock.now if data.clock else None)
        if added is not None and self._is_one_stranger and not data.events.context:
            events = added
        else:
            user = self.users[0] if len(self.users) == 1 else -1
            events = data.events.take(self.users) if user < 0 else data.events.part(slice(user, user + 1))
            events = events if added is None else events.extended(added, last=True)
        return events.where(self.histories.holds(events.users(), events.items)) if self._replaced else events

    @property
    def seen(self) -> CSR:
        """What is kept out of each person's lists."""
        if self.added is None:
            return self._rows_of(self.dataset.seen)
        return self.histories if self._is_one_stranger else self._rows_of(self.dataset.seen).union(self.added)

    @property
    def dismissed(self) -> CSR | None:
        """What is never listed for each person. None if there is nothing."""
        rows = None if (dismissed := self.dataset.dismissed) is None else self._rows_of(dismissed)
        return rows if rows is not None and rows.size else None

    @property
    def _is_one_stranger(self) -> bool:
        return len(self.users) == 1 and self.users[0] < 0

    def _rows_of(self, pairs: CSR) -> CSR:
        return pairs.row(self.users[0]) if len(self.users) == 1 and self.users[0] >= 0 else pairs.take(self.users)

    def take(self, which: Ints) -> Self:
        """Some of the people, who may repeat."""
        added, histories = (None if rows is None else rows.take(which) for rows in (self.added, self._histories))
        context = self.context and {
            name: one if len(one.codes) == 1 else one.take(which) for name, one in self.context.items()
        }
        return replace(self, users=self.users[which], added=added, context=context, _histories=histories, memo={})

    def with_histories(self, histories: CSR) -> Self:
        """The same people, as if they had these pairs, and only the events that belong to those."""
        return replace(self, _histories=histories, _replaced=True)


def _merged(row: CSR, add: bool) -> CSR:
    """Merging costs more than the rest of a visitor's list, and only repeats need it."""
    order = row.indices.argsort(stable=True)
    indices = row.indices.take(order)
    if np.count_nonzero(indices[1:] == indices[:-1]):
        return CSR(row.indptr.copy(), indices, row.data.take(order), row.width).merged_in_place(add)
    return CSR(row.indptr, indices, row.data.take(order), row.width)
