"""Buying again."""

from typing import Any

import numpy as np

from penchant.extend import CSR, Dataset, Query, Scorer, Snapshot, setting
from penchant.models.sequence.durations import duration, on_clock, share_of_log
from penchant.models.sequence.trending import Trending
from penchant.runtime.jit import Doubles, Floats, Ints, OutMatrix
from penchant.scoring.sequences import Sequences, timeline

_TREND_WEIGHT = np.float32(1e-3)  # It only breaks ties among a person's own items.


class Repeat(Trending):
    """A person's own items by how often and how lately they had them, and then the trending ones.

        score_ui = 1 + Σ w · 2^(−age / own_half_life)  over u's events of i;  plus trend_i / 1000

    w is 1, or log₂(1 + the event's count) with `amounts`. Its age counts from that person's latest event. As on every
    model, lists leave seen items out unless `include_seen` is True or "only".
    """

    name = "repeat"

    own_half_life: float | str = duration("The age at which one's own event counts half; by default the log's span")
    amounts: bool = setting(bool, "Whether an event's count matters; by default unless a log with times has repeats")

    def defaults(self, data: Dataset) -> dict[str, Any]:
        # How often someone came back says more than how much they took. Without that, counts are all there is.
        clock = timeline(data)
        amounts = data.scale.weighted or clock is None or data.n_rows == data.size
        return super().defaults(data) | {"own_half_life": share_of_log(clock, 1), "amounts": amounts}

    def scorer(self, snapshot: Snapshot) -> Scorer[CSR]:
        half_life = on_clock("own_half_life", self.own_half_life, snapshot.dataset.clock)
        return _Scorer(snapshot.dataset, snapshot.learned["trend"], half_life, self.amounts)


class _Scorer(Scorer[CSR]):
    def __init__(self, data: Dataset, trend: Floats, half_life: float, amounts: bool) -> None:
        self._data, self._half_life, self._amounts, self.width = data, half_life, amounts, data.n_items
        self.trend, self._common = trend, _TREND_WEIGHT * trend

    def stored(self, indices: Ints) -> CSR:
        return self.fold_in(Query(self._data, indices))

    def fold_in(self, query: Query) -> CSR:
        likes = Sequences.asked(query, "binary")
        rows, counts = likes.rows, likes.rows.data
        if self._amounts and likes.counts is not None:
            counts = np.log2(1 + likes.counts)
        owners = rows.row_indices()
        if likes.times is not None:
            counts = counts * np.exp2((likes.times - likes.times[rows.indptr[1:][owners] - 1]) / self._half_life)
        own = CSR.merge(owners, rows.indices, counts.astype(np.float32), rows.shape, add=True)
        return own.with_values(1 + own.data)

    def part(self, queries: CSR, span: slice) -> CSR:
        return queries.part(span)

    def score_pairs(self, queries: CSR, which: Ints, items: Ints) -> Floats:
        return self._common[items] + np.append(queries.data, np.float32(0))[queries.find(which, items)]

    def score_all(self, queries: CSR, count: int) -> OutMatrix:
        scores = np.tile(self._common, (count, 1))
        scores[queries.row_indices(), queries.indices] += queries.data
        return scores

    def contributions(self, query: Query, item: int) -> Doubles:
        own = self.fold_in(query)
        return query.histories.gathered(own.indices, own.data * (own.indices == item))
