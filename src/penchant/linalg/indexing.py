"""Indexing by long arrays of small numbers. NumPy would first widen them all to 64 bits."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from penchant.runtime.jit import Flags, Longs
from penchant.runtime.pool import run, spans

_SPAN = 1 << 17  # so that the widened indices stay in the cache


def looked_up(table: NDArray[Any], indices: NDArray[np.integer], out: NDArray[Any] | None = None) -> NDArray[Any]:
    """`table[indices]`. `out` may be `indices` itself."""
    found = np.empty(len(indices), table.dtype) if out is None else out
    run(lambda span: table.take(indices[span].astype(np.intp), out=found[span], mode="clip"), spans(len(found), _SPAN))
    return found


def counted(indices: NDArray[np.integer], limit: int) -> Longs:
    """How often each number below `limit` occurs."""
    counts = np.zeros(limit, np.int64)
    for span in spans(len(indices), _SPAN):
        np.add.at(counts, indices[span].astype(np.intp), 1)
    return counts


def marked(indices: NDArray[np.integer], limit: int) -> Flags:
    """Which numbers below `limit` occur."""
    marks = np.zeros(limit, np.bool_)
    run(lambda span: marks.__setitem__(indices[span].astype(np.intp), True), spans(len(indices), _SPAN))
    return marks
