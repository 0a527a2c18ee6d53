"""How indices move when ids come or go."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from penchant.data.events import Events
from penchant.data.ids import Ids
from penchant.linalg.csr import CSR, indptr_of
from penchant.linalg.indexing import looked_up
from penchant.runtime.jit import Ints, Longs


@dataclass(frozen=True, eq=False)
class IdMap:
    sources: Ints
    """For each id now, its former index, or -1 if it is new."""
    places: Ints
    """For each former id, its index now, or -1 if it has gone."""

    @classmethod
    def between(cls, before: Ids, after: Ids) -> Self:
        former = np.arange(len(before), dtype=np.int32)
        sources = former if before is after else before.find_all(after, exact=True)
        places, kept = np.full_like(former, -1), np.flatnonzero(sources >= 0)
        places[sources[kept]] = kept
        return cls(sources, places)

    @cached_property
    def only_adds(self) -> bool:
        """Whether every former id is still there, in its order. That changes once a text id has joined numbers."""
        return bool((np.diff(self.places, prepend=-1) > 0).all())

    @cached_property
    def keeps_order(self) -> bool:
        """Whether those that stay are in their former order."""
        return bool((np.diff(self.places[self.places >= 0]) > 0).all())

    @property
    def is_identity(self) -> bool:
        return self.only_adds and len(self.sources) == len(self.places)

    def along(self, array: NDArray[Any], axis: int = 0, new: Any = 0) -> NDArray[Any]:
        """A copy of an array that has this side's ids on `axis`, with `new` for the new ones."""
        moved = array.take(self.sources, axis)
        moved.swapaxes(0, axis)[self.sources < 0] = new
        return moved

    def rows[Rows: (CSR, Events)](self, rows: Rows) -> Rows:
        """For a matrix, or for events, with a row for each id."""
        entries_stay = self.only_adds or (self.keeps_order and not rows.lengths()[self.places < 0].any())
        return replace(rows, indptr=self._indptr(rows.indptr)) if entries_stay else rows.take(self.sources)

    def _indptr(self, indptr: Longs) -> Longs:
        return indptr if self.is_identity else indptr_of(self.along(np.diff(indptr)))

    def indices(self, indices: Ints) -> Ints:
        stay = self.only_adds and (not len(self.places) or self.places[-1] == len(self.places) - 1)
        return indices if stay else looked_up(self.places, indices)

    def columns(self, matrix: CSR) -> CSR:
        """For a matrix with a column for each id. Entries keep their order."""
        moved = CSR(matrix.indptr, self.indices(matrix.indices), matrix.data, len(self.sources))
        return moved if self.only_adds else moved.where(moved.indices >= 0)
