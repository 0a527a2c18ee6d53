"""What tends to come after what."""

from typing import Literal

import numpy as np

from penchant.data.values import Strength
from penchant.extend import (
    CSR,
    Arrays,
    Dataset,
    Declared,
    FromLikes,
    Loop,
    Query,
    Snapshot,
    Sparse,
    Tags,
    WeightScorer,
    setting,
)  # fmt: skip
from penchant.linalg.csr import indptr_of
from penchant.linalg.topk import index_of, keep_largest, key_of, score_of
from penchant.models.neighbors.rp3beta import two_step_weights
from penchant.runtime.jit import Floats, Ints, Longs, OutFloats, OutIntMatrix, OutInts, OutLongs, OutMatrix, kernel
from penchant.runtime.pool import run, spans_by_cost
from penchant.scoring.sequences import Sequences, timeline

_STEPS_PER_TASK = 1 << 16


class Transitions(FromLikes):
    """Items that have often come soon after a person's latest ones.

        C_ij = Σ exp(−(gap − 1) / reach) · n_i^−alpha · n_j^−beta;  score = r C

    The sum is over every time that j came `gap` events after i for one user, up to `steps`, and n is an item's number
    of events. r weighs the person's events by exp(−steps back / memory). An item does not lead to itself. Without
    times, each of a user's items counts as next to all the others.
    """

    name = "transitions"
    tags = Tags(goals=("ranking",), uses_order=True)

    reach: float = setting(float, "The gap over which a transition fades", default=6.0, above=0, search=(0.5, 20))
    steps: int = setting(int, "The longest gap that counts", default=20, least=1, most=10_000)
    memory: float = setting(
        float, "The steps back over which a person's events fade", default=3.0, above=0, most=1e6, search=(0.5, 30)
    )
    direction: Literal["forward", "backward"] = setting(
        str,
        "Whether to list what has come after the person's items, or before them",
        default="forward",
        choices=("forward", "backward"),
    )
    alpha: float = setting(
        float, "How much less a popular item of the history counts", default=0.6, least=0, most=4, search=(0.2, 1)
    )
    beta: float = setting(
        float, "How far popular items are held back", default=0.3, least=0, most=4, search=(0.05, 0.7)
    )
    neighbors: int = setting(int, "The most weights from one item", default=200, least=1, most=10**6, search=(50, 1000))

    def arrays(self) -> Declared:
        return {"weights": Sparse("item", "item")}

    def train(self, data: Dataset, loop: Loop) -> Arrays:
        likes = Sequences.of(data, self.strength)
        rows, kept = likes.rows, min(self.neighbors, data.n_items)
        counts = rows.column_counts().clip(1.0)
        from_item, to_item = counts**-self.alpha, (counts**-self.beta).astype(np.float32)
        if likes.times is None:
            weights = two_step_weights(rows.transposed(), rows.scaled(columns=to_item), kept, loop)
        else:
            walk = _Walk(rows, to_item, np.exp(-np.arange(self.steps) / self.reach), self.direction == "forward")
            weights = loop.stack(data.n_items, lambda items: walk.strongest(items, kept))
        return {"weights": weights.scaled(rows=from_item)}

    def scorer(self, snapshot: Snapshot) -> WeightScorer:
        scorer = _Scorer(snapshot.dataset, snapshot.learned["weights"], self.strength, self.memory)
        if timeline(snapshot.dataset):
            scorer.relation = "often follows" if self.direction == "forward" else "often goes with"
        return scorer


class _Scorer(WeightScorer):
    """A weighted sum over the latest events."""

    stores_users = False

    def __init__(self, dataset: Dataset, weights: CSR, strength: Strength, memory: float) -> None:
        super().__init__(dataset, weights, strength)
        self._memory = memory

    def fold_in(self, query: Query) -> CSR:
        return Sequences.asked(query, self.strength).latest(self._memory)


class _Walk:
    """From each event of an item, a few events on or back."""

    def __init__(self, rows: CSR, to_item: Floats, by_gap: np.ndarray, forward: bool) -> None:
        self._rows, self._places = rows, CSR.group(rows.indices, None, None, (rows.width, rows.size))
        self._shared = rows.row_indices(), to_item, by_gap.astype(np.float32), 1 if forward else -1

    def strongest(self, items: slice, n: int) -> CSR:
        rows, places, steps = self._rows, self._places, len(self._shared[2])
        starts = places.indptr[items.start : items.stop + 1]
        count, cost = len(starts) - 1, steps * (starts - starts[0])
        targets, weights = np.empty((count, n), np.int32), np.empty((count, n), np.float32)
        lengths = np.empty(count, np.int32)

        def work(span: slice) -> None:
            _strongest(
                items.start + span.start, starts[span.start : span.stop + 1], places.indices, rows.indices, rows.data,
                *self._shared, np.zeros(rows.width, np.float32), np.empty(rows.width + 1, np.int32),
                np.empty(rows.width + 1, np.int64), targets[span], weights[span], lengths[span],
            )  # fmt: skip

        run(work, spans_by_cost(cost, min(1 + int(cost[-1]) // _STEPS_PER_TASK, 64)))
        filled = np.arange(n) < lengths[:, None]
        return CSR(indptr_of(lengths), targets[filled], weights[filled], rows.width)


@kernel
def _strongest(
    first_item: int, indptr: Longs, places: Ints, items: Ints, strengths: Floats, users: Ints, to_item: Floats,
    by_gap: Floats, direction: int, sums: OutFloats, touched: OutInts, keys: OutLongs,
    targets: OutIntMatrix, weights: OutMatrix, lengths: OutInts,
) -> None:  # fmt: skip
    for row in range(len(lengths)):
        count = 0
        for place in places[indptr[row] : indptr[row + 1]]:
            for gap in range(min(len(by_gap), len(items) - 1 - place if direction > 0 else place)):
                other = np.uint64(place + direction * (gap + 1))
                if users[other] != users[place]:
                    break
                item, step = np.uint32(items[other]), by_gap[gap] * strengths[place] * strengths[other]
                touched[count] = item
                count += int((sums[item] == 0) & (step > 0))
                sums[item] += step
        sums[first_item + row], kept = 0, 0
        for target in touched[:count]:
            weight, sums[target] = sums[target] * to_item[target], 0
            keys[kept] = key_of(weight, target)
            kept += int(weight > 0)
        if kept > targets.shape[1]:
            keep_largest(keys, kept, targets.shape[1])
        lengths[row] = min(kept, targets.shape[1])
        for at in range(lengths[row]):
            targets[row, at], weights[row, at] = index_of(keys[at]), score_of(keys[at])
