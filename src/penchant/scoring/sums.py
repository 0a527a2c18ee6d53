"""The scorer of a weighted sum of other scorers."""

from typing import Any

import numpy as np

from penchant.data.ids import Side
from penchant.runtime.jit import Doubles, Floats, Ints, Matrix, OutMatrix
from penchant.scoring.query import Query
from penchant.scoring.scorer import CELLS_PER_BLOCK, Scorer


class SumScorer(Scorer[list[Any]]):
    cells_per_block = CELLS_PER_BLOCK // 2  # It holds a block for the sum and one for each term.

    def __init__(self, scorers: list[Scorer[Any]], weights: Floats) -> None:
        self._scorers, self._weights, self.width = scorers, weights, scorers[0].width

    def _added(self, parts: Any) -> Any:
        terms = (weight * part for weight, part in zip(self._weights, parts, strict=True))
        result = next(terms)
        for term in terms:
            result += term
        return result

    def encode(self, query: Query) -> list[Any]:
        return [scorer.encode(query) for scorer in self._scorers]

    def stored(self, indices: Ints) -> list[Any]:
        return [scorer.stored(indices) for scorer in self._scorers]

    def fold_in(self, query: Query) -> list[Any]:
        return [scorer.fold_in(query) for scorer in self._scorers]

    def part(self, queries: list[Any], span: slice) -> list[Any]:
        return [scorer.part(own, span) for scorer, own in zip(self._scorers, queries, strict=True)]

    def score_pairs(self, queries: list[Any], which: Ints, items: Ints) -> Floats:
        return self._added(
            scorer.score_pairs(own, which, items) for scorer, own in zip(self._scorers, queries, strict=True)
        )

    def score_all(self, queries: list[Any], count: int) -> OutMatrix:
        return self._added(scorer.score_all(own, count) for scorer, own in zip(self._scorers, queries, strict=True))

    def contributions(self, query: Query, item: int) -> Doubles | None:
        parts = [scorer.contributions(query, item) for scorer in self._scorers]
        return None if any(part is None for part in parts) else self._added(parts)

    def vectors(self, side: Side) -> Matrix | None:
        """Those of the models that have any, side by side, each at a length that goes with its weight."""
        found = ((scorer.vectors(side), weight) for scorer, weight in zip(self._scorers, self._weights, strict=True))
        parts = [vectors * np.sqrt(abs(weight)) for vectors, weight in found if vectors is not None]
        return np.hstack(parts) if parts else None
