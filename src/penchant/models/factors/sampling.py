"""Drawing the cells that a sparse matrix does not have."""

import numpy as np

from penchant.linalg.csr import CSR, position
from penchant.models.factors.grid import Grid
from penchant.runtime.jit import Bytes, Ints, Longs, OutBytes, helper, kernel
from penchant.runtime.state import StateDict, Stateful

_BITS_PER_ENTRY = 16
_FEWEST_COLUMNS_IN_A_GROUP, _COLUMNS_IN_CACHE, _USUAL_GROUPS = 64, 2048, 16
_EPOCHS_PER_DEAL = 4


class SamplingGrid(Stateful):
    """A block can sample only its own columns, so the groups are dealt afresh until all pairs have met."""

    def __init__(self, matrix: CSR, generator: np.random.Generator) -> None:
        self._matrix, self._generator = matrix, generator

    def for_epoch(self, epoch: int) -> Grid:
        if epoch % _EPOCHS_PER_DEAL == 0:
            self._deal()
        return self._grid

    def _deal(self) -> None:
        self._dealt_from, width = self._generator.bit_generator.state, self._matrix.width
        most = max(min(width // _FEWEST_COLUMNS_IN_A_GROUP, _USUAL_GROUPS), width // _COLUMNS_IN_CACHE)
        self._grid = Grid(self._matrix, self._generator, sampled_groups=max(most, 1))

    def state_dict(self) -> StateDict:
        """The grid is as large as the data, so it is dealt again and not kept."""
        return {"dealt_from": self._dealt_from, "generator": self._generator.bit_generator.state}

    def load_state_dict(self, saved: StateDict) -> None:
        self._generator.bit_generator.state = saved["dealt_from"]
        self._deal()
        self._generator.bit_generator.state = saved["generator"]


def entry_filter(rows: CSR) -> Bytes:
    """A bit for each cell or, where that is too many, a Bloom filter for each row."""
    cells = len(rows) * rows.width
    bits = np.zeros(cells // 8 + 1 if cells <= 128 * rows.size else rows.size * _BITS_PER_ENTRY // 8, np.uint8)
    _fill_filter(rows.indptr, rows.indices, rows.width, bits)
    return bits


@helper
def _bit(row: int, column: int, width: int, indptr: Longs, bits: Bytes) -> tuple[np.uint64, bool]:
    """The cell's bit, and whether it is that cell's alone."""
    if 8 * len(bits) > (len(indptr) - 1) * width:
        return np.uint64(row * width + column), True
    mixed = np.uint64(column) * np.uint64(0x9E3779B1) & np.uint64(0xFFFFFFFF)
    first, count = (
        np.uint64(indptr[row] * _BITS_PER_ENTRY),
        np.uint64((indptr[row + 1] - indptr[row]) * _BITS_PER_ENTRY),
    )
    return first + (mixed * count >> np.uint64(32)), False


@kernel
def _fill_filter(indptr: Longs, columns: Ints, width: int, bits: OutBytes) -> None:
    for row in range(len(indptr) - 1):
        for column in columns[indptr[row] : indptr[row + 1]]:
            bit, _ = _bit(row, column, width, indptr, bits)
            bits[bit >> np.uint64(3)] |= np.uint64(1) << (bit & np.uint64(7))


@helper
def is_entry(row: int, column: int, width: int, indptr: Longs, columns: Ints, bits: Bytes) -> bool:
    """The row must have entries, with rising columns. `bits` is from `entry_filter`."""
    bit, exact = _bit(row, column, width, indptr, bits)
    marked = bits[bit >> np.uint64(3)] >> (bit & np.uint64(7)) & np.uint64(1) != 0
    if exact or not marked:
        return marked
    return position(columns, indptr[row], indptr[row + 1] - indptr[row], column) >= 0
