"""The items that users have said they are not interested in."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from penchant.data.ids import Ids
from penchant.linalg.csr import CSR, binary_csr
from penchant.linalg.indexing import marked
from penchant.runtime.jit import Ints


@dataclass(frozen=True, eq=False)
class Dismissals:
    """They have item ids of their own, so that one holds for an item that the model learns of only later."""

    items: Ids
    pairs: CSR
    """A row for each user of the dataset, and a column for each of `items`."""

    @classmethod
    def of(cls, n_users: int, users: Ints, ids: Ids, items: Ints) -> Self | None:
        """From pairs whose items are indices in `ids`. None if there are none."""
        if not len(items):
            return None
        ids, columns = ids.subset(marked(items, len(ids))), np.unique(items, return_inverse=True)[1].astype(np.int32)
        return cls(ids, binary_csr(users, columns, (n_users, len(ids))))

    def with_pairs(self, pairs: CSR) -> Self | None:
        return self.of(len(pairs), pairs.row_indices(), self.items, pairs.indices)

    def among(self, items: Ids) -> CSR:
        """The pairs with a column for each of `items`, as far as those have them."""
        users, found = self.pairs.row_indices(), items.find_all(self.items)[self.pairs.indices]
        known = found >= 0
        return CSR.merge(users[known], found[known], self.pairs.data[known], (len(self.pairs), len(items)), False)
