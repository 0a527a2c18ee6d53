"""All that a model keeps of its data, in the form in which it is trained on, added to and taken from."""

import zlib
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from penchant.data.dataset import Dataset, Goal
from penchant.data.features import Table
from penchant.data.ids import Ids
from penchant.linalg.csr import CSR
from penchant.runtime.jit import Ints
from penchant.store.arrays import Arrays, Named, checksum, nested, pack_csr, pack_ids, pack_text
from penchant.store.state import State, shared_arrays
from penchant.training.ledger import Ledger


@dataclass(frozen=True, eq=False)
class Corpus:
    users: Ids
    items: Ids
    titles: NDArray[np.object_] | None
    training: Dataset
    ledger: Ledger

    @classmethod
    def of(cls, state: State) -> Self:
        titles = None if state.titles is None else state.titles.values
        return cls(
            state.users, state.items, titles, state.training_set(), Ledger.unpacked(state.arrays, state.histories)
        )

    def state(self, goal: Goal, learned: Named, kept: Named | None = None) -> State:
        """`kept` are arrays to use in place of those that the data would give."""
        arrays = nested("users", pack_ids(self.users)) | nested("items", pack_ids(self.items))
        arrays |= {} if self.titles is None else nested("titles", pack_text(self.titles))
        arrays |= shared_arrays(self.training, goal) | self.ledger.packed() | nested("model", learned)
        return State(Arrays(arrays | (kept or {})), goal, self.training.scale, len(self.users), len(self.items))

    def digest(self, more: Named) -> int:
        """A number that changes with the data, or with `more`."""
        data = self.training
        arrays = [*more.values(), *(data.features.packed().values() if data.features else ())]
        arrays += [array for rows in (data.histories, data.views) if rows for array in pack_csr(rows).values()]
        return zlib.crc32(repr((data.scale, [checksum(np.ascontiguousarray(array)) for array in arrays])).encode())

    def among(self, users: Ids, items: Ids, tables: dict[str, Table]) -> tuple[Self, dict[str, Ints]]:
        """The same for other users and for more items; and for each side, each id's former index or -1."""
        sources = {"user": _sources(self.users, users), "item": _sources(self.items, items)}
        if users is self.users and items is self.items and not tables:
            return self, sources
        places, data = _sources(items, self.items), self.training
        in_order = bool((np.diff(places) > 0).all())  # Not so once a text id has joined numbers.

        def moved(rows: CSR) -> CSR:
            rows = rows.take(sources["user"])
            columns = rows.indices if items is self.items else places[rows.indices]
            if in_order:
                return CSR(rows.indptr, columns, rows.data, len(items))
            return CSR.merge(rows.row_indices(), columns, rows.data, (len(users), len(items)), add=False)

        views, seen = (None if rows is None else moved(rows) for rows in (data.views, data.seen))
        features = data.features and data.features.moved(sources, places, {"user": users, "item": items}, tables)
        training = replace(data, histories=moved(data.histories), views=views, seen=seen, features=features)
        titles = None if self.titles is None else np.append(self.titles, "")[sources["item"]]
        ledger = self.ledger.moved(sources["user"], places, data.histories, training.histories)
        return type(self)(users, items, titles, training, ledger), sources


def _sources(before: Ids, after: Ids) -> Ints:
    return np.arange(len(after), dtype=np.int32) if before is after else before.find_all(after)
