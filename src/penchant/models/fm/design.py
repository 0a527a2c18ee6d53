"""A design matrix in block structure (Rendle 2013): what many cases share is stored once."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from penchant.linalg.csr import CSR
from penchant.runtime.jit import Doubles, Flags, IntMatrix, Ints


class Part(NamedTuple):
    """Some features of a block's rows."""

    rows: CSR
    groups: Ints | None = None
    """Features of a group share a prior; by default all are one."""
    centred: bool = False
    """Whether that prior's mean is learned. Where a row has one feature, a mean would only stand in for another."""


class Block(NamedTuple):
    parts: dict[str, Part]
    rows: Ints
    """The row of each case."""


@dataclass(frozen=True, eq=False)
class Design:
    matrix: CSR
    """The rows of all blocks, over all features."""
    rows: IntMatrix
    """For each block and case, the row of `matrix`."""
    row_spans: list[slice]
    feature_spans: list[slice]
    features: dict[str, slice]
    groups: Ints
    centred: Flags

    @classmethod
    def of(cls, blocks: list[Block]) -> Self:
        features: dict[str, slice] = {}
        row_spans, feature_spans, groups, centred = [], [], [], list[bool]()
        height = width = 0
        for block in blocks:
            first = width
            for name, part in block.parts.items():
                features[name], width = slice(width, width + part.rows.width), width + part.rows.width
                own = np.zeros(part.rows.width, np.int32) if part.groups is None else part.groups
                groups.append(len(centred) + own)
                centred += [part.centred] * int(own.max(initial=-1) + 1)
            row_spans.append(slice(height, height + len(next(iter(block.parts.values())).rows)))
            feature_spans.append(slice(first, width))
            height = row_spans[-1].stop
        matrix = CSR.stacked([
            placed({name: part.rows for name, part in block.parts.items()}, features, width) for block in blocks
        ])  # fmt: skip
        rows = np.stack(
            [block.rows + span.start for block, span in zip(blocks, row_spans, strict=True)], dtype=np.int32
        )
        return cls(matrix, rows, row_spans, feature_spans, features, np.concatenate(groups), np.array(centred))

    @property
    def n_cases(self) -> int:
        return self.rows.shape[1]

    @cached_property
    def row_uses(self) -> Doubles:
        return np.sum([np.bincount(rows, minlength=len(self.matrix)) for rows in self.rows], axis=0, dtype=float)

    def feature_totals(self, power: int) -> Doubles:
        """Σ x to this power over the cases."""
        matrix = self.matrix
        return matrix.with_values(matrix.data**power * np.repeat(self.row_uses, matrix.lengths())).column_sums()


def placed(parts: dict[str, CSR], features: dict[str, slice], width: int) -> CSR:
    """The parts side by side, each among its own features."""
    owners = np.concatenate([rows.row_indices() for rows in parts.values()])
    columns = np.concatenate([rows.indices + np.int32(features[name].start) for name, rows in parts.items()])
    values = np.concatenate([rows.data for rows in parts.values()])
    return CSR.group(owners, columns, values, (len(next(iter(parts.values()))), width))


def distinct_rows(rows: CSR) -> tuple[CSR, Ints]:
    """Each different row once, and each row's index among those. Rows are told apart by a random projection."""
    directions = np.random.default_rng(0).random(rows.width)
    keys = np.bincount(rows.row_indices(), directions[rows.indices] * rows.data, len(rows))
    _, firsts, codes = np.unique(keys, return_index=True, return_inverse=True)
    return rows.take(firsts), codes.astype(np.int32)
