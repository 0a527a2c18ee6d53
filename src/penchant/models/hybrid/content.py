"""What a hybrid can tell of an item from its attributes alone."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from penchant.data.values import Strength
from penchant.linalg.csr import CSR
from penchant.linalg.dot_search import QueryVectors
from penchant.linalg.products import times_dense
from penchant.linalg.sparse_search import SparseSearch
from penchant.models.hybrid.signals import Pairs, Signals, shared_out
from penchant.runtime.jit import Doubles, Flags, Ints, Matrix
from penchant.runtime.simd import padded
from penchant.scoring.dot import DotRanker, DotScorer
from penchant.scoring.query import Query
from penchant.scoring.scorer import LIKE, Reasons, Scorer
from penchant.scoring.sequences import Sequences

_RIDGE = 2.0
_STEPS = 4  # More come nearer to the solution, and make no better lists.
_MEMORY = 15  # steps
_MOST_HOLDERS = 500  # A term that more new items have is too common to propose by.
_FLOORS = np.array([[0.02], [0.002], [0.05]], np.float32)  # Above these, signals grow as logarithms.
PRIORS = {"taste": 0.5, "taste by length": 0, "taste as it is": 0, "words": 0.5, "length": 0, "new": -1.0}


def guessed_vectors(content: CSR, taste: Scorer[Any], known: Flags, wanted: Flags) -> Matrix:
    """The `wanted` items' vectors, by a ridge regression from the attributes of the `known` ones to theirs.

    A few steps of conjugate gradients solve it for all factors at once, in time that is linear in the text.
    """
    if not isinstance(taste, DotScorer) or not taste.item_factors.shape[1]:
        return np.zeros((len(known), 0), np.float32)
    rows = content.take(np.flatnonzero(known))
    columns = rows.transposed()
    scales = (1 / (rows.with_values(np.square(rows.data)).column_sums() + _RIDGE)).astype(np.float32)[:, None]
    residual = times_dense(columns, padded(taste.item_factors[known]))
    weights, direction = np.zeros_like(residual), residual * scales
    size = _column_dots(residual, direction)
    for _ in range(_STEPS):
        image = times_dense(columns, times_dense(rows, direction)) + np.float32(_RIDGE) * direction
        step = size / _column_dots(direction, image)
        weights += step * direction
        residual -= step * image
        size, former = _column_dots(residual, scaled := residual * scales), size
        direction = scaled + size / former * direction
    vectors = np.zeros_like(taste.item_factors)
    vectors[wanted] = times_dense(content.take(np.flatnonzero(wanted)), weights)[:, : vectors.shape[1]]
    return vectors


def _column_dots(left: Matrix, right: Matrix) -> Any:
    return np.einsum("ij,ij->j", left, right).clip(1e-30)


class Content(Signals):
    """For new items: the first member's score with their guessed vectors, and their likeness to the latest items."""

    priors = PRIORS

    def __init__(
        self, content: Callable[[], CSR], taste: Scorer[Any], vectors: Matrix, is_new: Flags, strength: Strength,
        proposed: int,
    ) -> None:  # fmt: skip
        self._get_content, self._taste, self._is_new = content, taste, is_new
        self._strength, self._proposed = strength, min(proposed, len(is_new))
        self._dot = DotRanker(vectors[:0], vectors) if vectors.shape[1] else None
        squares = np.square(taste.item_factors).sum(axis=1) if isinstance(taste, DotScorer) else np.ones(1)
        self._usual_norm = np.float32(np.sqrt(squares.sum() / max(int(np.count_nonzero(squares)), 1)))

    @cached_property
    def _content(self) -> CSR:
        return self._get_content()

    @cached_property
    def _by_rare_terms(self) -> SparseSearch:
        rows = self._content.where(np.repeat(self._is_new, self._content.lengths()))
        return SparseSearch(rows.where((rows.column_counts() <= _MOST_HOLDERS)[rows.indices]).transposed())

    def _encoded(self, query: Query) -> Any:
        if (self, "taste") not in query.memo:
            vectors, offsets = self._taste.encode(query)
            query.memo[self, "taste"] = QueryVectors(vectors, np.zeros_like(offsets))
        return query.memo[self, "taste"]

    def _latest(self, query: Query) -> CSR:
        return Sequences.asked(query, self._strength).latest(_MEMORY)

    def _profiles(self, query: Query) -> CSR:
        """The sum of the terms of each person's latest items, at unit length."""
        if (self, "words") not in query.memo:
            latest = self._latest(query)
            terms = self._content.take(latest.indices).scaled(latest.data)
            sums = CSR(terms.indptr[latest.indptr], terms.indices, terms.data, terms.width).merged_in_place(add=True)
            query.memo[self, "words"] = sums.scaled(sums.with_values(sums.data**2).row_sums().clip(1e-30) ** -0.5)
        return query.memo[self, "words"]

    def proposals(self, query: Query, n: int, exclude: CSR, allowed: Flags | None) -> Ints:
        n = max(n, self._proposed)
        found = [self._by_rare_terms.top_k(self._profiles(query), n, exclude, allowed).indices]
        found += [self._dot.top_k(self._encoded(query), n, exclude, allowed).indices] if self._dot else []
        return np.hstack(found)

    def values(self, query: Query, pairs: Pairs) -> Any:
        which, items = pairs.which, pairs.rows.indices
        scores = relative = np.zeros(len(items), np.float32)
        if self._dot:
            encoded = self._encoded(query)
            scores = self._dot.score_pairs(encoded, which, items)
            relative = scores / (self._usual_norm * np.linalg.norm(encoded[0], axis=1)).clip(1e-20)[which]
        terms, profiles = self._content.take(items), self._profiles(query)
        places = profiles.find(np.repeat(which, terms.lengths()), terms.indices)
        cosines = terms.with_values(terms.data * np.append(profiles.data, np.float32(0))[places]).row_sums()
        taste, plain, words = np.arcsinh(np.array([relative, scores, cosines], np.float32) / _FLOORS)
        return np.array([taste, taste * pairs.length, plain, words, pairs.length, np.ones(len(items))], np.float32)

    def reasons(self, query: Query, item: int, terms: Doubles) -> list[Reasons]:
        """What depends on the person's taste is shared among their items by the cosines of their attributes."""
        likes = query.dataset.scale.strengths(query.histories, self._strength)
        theirs, own = self._content.take(likes.indices), self._content.row(item)
        weights = np.bincount(own.indices, own.data, own.width)
        cosines = theirs.with_values(theirs.data * weights[theirs.indices]).row_sums()
        shares = query.histories.gathered(likes.indices, likes.data * cosines**2)
        return [shared_out("history", LIKE, terms[:-2].sum(), shares), Reasons("trend", "new", terms[-2:].sum())]
