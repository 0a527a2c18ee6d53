"""Taste as it has been lately."""

from dataclasses import replace
from typing import Any

from penchant.data.clock import Clock
from penchant.extend import CSR, Arrays, Change, Dataset, DotScorer, Loop, Query, QueryVectors, Scale, Snapshot, Tags
from penchant.models.factors.wmf import WMF
from penchant.models.sequence.durations import duration, on_clock
from penchant.runtime.jit import Doubles, Ints
from penchant.scoring.sequences import Sequences

_FADED = Scale("counts", 0, 1, weighted=True, faded=True)


class RecentWMF(WMF):
    """WMF of each pair's number of events, faded by their age. It is only ever a member of a hybrid."""

    name = "recentwmf"
    tags = Tags(goals=("ranking",), uses_order=True)

    half_life: float | str = duration("The age at which an event counts half")

    def faded(self, likes: Sequences, clock: Clock | None) -> CSR:
        rows, weights = likes.rows, likes.rows.data.copy()
        if clock and likes.times is not None:
            weights *= replace(clock, half_life=on_clock("half_life", self.half_life, clock)).weights(likes.times)
        return CSR(rows.indptr.copy(), rows.indices.copy(), weights, rows.width).merged_in_place(add=True)

    def _recent(self, data: Dataset) -> Dataset:
        pairs = self.faded(Sequences.of(data, data.scale.usual_strength), data.clock)
        return replace(data, scale=_FADED, histories=pairs, seen_pairs=None)

    def defaults(self, data: Dataset) -> dict[str, Any]:
        return super().defaults(self._recent(data))

    def train(self, data: Dataset, loop: Loop) -> Arrays:
        return super().train(self._recent(data), loop)

    def catch_up(self, change: Change) -> Any:
        """People are folded in whenever they ask, so a slight change needs nothing. Any other takes a new fit."""
        return {name: change.carried(name) for name in change.before.learned} if change.is_slight else None

    def scorer(self, snapshot: Snapshot) -> DotScorer:
        data = snapshot.dataset
        return _Scorer(self, data, super().scorer(replace(snapshot, dataset=replace(data, scale=_FADED))))


class _Scorer(DotScorer):
    def __init__(self, model: RecentWMF, data: Dataset, plain: DotScorer) -> None:
        super().__init__(plain.user_factors, plain.item_factors)
        self._model, self._data, self._plain = model, data, plain

    def _faded(self, query: Query) -> Query:
        likes = Sequences.asked(query, self._data.scale.usual_strength)
        return query.with_histories(self._model.faded(likes, self._data.clock))

    def encode(self, query: Query) -> QueryVectors:
        return self.fold_in(query)

    def stored(self, indices: Ints) -> QueryVectors:
        return self.fold_in(Query(self._data, indices))

    def fold_in(self, query: Query) -> QueryVectors:
        return self._plain.fold_in(self._faded(query))

    def contributions(self, query: Query, item: int) -> Doubles | None:
        faded = self._faded(query)
        terms = self._plain.contributions(faded, item)
        return None if terms is None else query.histories.gathered(faded.histories.indices, terms)
