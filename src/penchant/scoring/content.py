"""Similarity between items by their attributes, which needs no rows."""

import numpy as np

from penchant.data.catalogue import Catalogue
from penchant.linalg.csr import CSR
from penchant.linalg.products import cells_of_product
from penchant.linalg.sparse_search import SparseSearch
from penchant.linalg.topk import TopK
from penchant.runtime.jit import Flags, Floats, Ints, Matrix
from penchant.runtime.random import scrambled
from penchant.runtime.simd import padded
from penchant.scoring.scorer import Ranker

_BUCKETS = 128


class ContentCosine(Ranker[CSR]):
    """From any row of a catalogue to the model's items."""

    is_sparse = True

    def __init__(self, catalogue: Catalogue) -> None:
        self._content, self.width = catalogue.content, len(catalogue.items)
        self.holders = self._content.part(slice(0, self.width)).transposed()
        self._search = SparseSearch(self.holders)

    def stored(self, indices: Ints) -> CSR:
        return self._content.take(indices)

    def part(self, queries: CSR, span: slice) -> CSR:
        return queries.part(span)

    def score_pairs(self, queries: CSR, which: Ints, items: Ints) -> Floats:
        return cells_of_product(queries, self.holders, which, items)

    def top_k(self, queries: CSR, n: int, exclude: CSR, allowed: Flags | None) -> TopK:
        return self._search.top_k(queries, n, exclude, allowed)


def sketch(rows: CSR) -> Matrix:
    """Short dense rows with about the same cosines: each column is added to one bucket, with a random sign."""
    bits = scrambled(np.arange(rows.width), 1)
    cells = rows.row_indices().astype(np.int64) * _BUCKETS + (bits % _BUCKETS)[rows.indices]
    sums = np.bincount(cells, rows.data * np.sign(bits)[rows.indices], len(rows) * _BUCKETS)
    return sums.reshape(len(rows), _BUCKETS).astype(np.float32)


def side_by_side(parts: list[Matrix]) -> Matrix:
    """Padded rows of unit length, in which each part that is not all zeros counts the same."""
    return padded(unit_rows(np.hstack(list(map(unit_rows, parts)))))


def unit_rows(vectors: Matrix) -> Matrix:
    return vectors / np.sqrt(np.einsum("ij,ij->i", vectors, vectors)).clip(1e-20)[:, None]
