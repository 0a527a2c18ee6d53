"""Sparse matrices as other libraries take them."""

from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from penchant.data.ids import Ids
from penchant.linalg.csr import CSR


class LabelledMatrix(NamedTuple):
    """A SciPy `csr_array` of its own, with a pandas index of ids for its rows and one for its columns."""

    matrix: Any
    rows: Any
    columns: Any

    @classmethod
    def of(cls, entries: CSR, rows: Ids, columns: Ids) -> Self:
        from scipy.sparse import csr_array

        narrow = np.int32 if entries.size <= np.iinfo(np.int32).max else np.int64  # Other libraries need 32 bits.
        arrays = entries.data, entries.indices, entries.indptr.astype(narrow)
        matrix = csr_array(arrays, shape=entries.shape, copy=True)
        matrix.sort_indices()
        return cls(matrix, pd.Index(rows.values, copy=True), pd.Index(columns.values, copy=True))
