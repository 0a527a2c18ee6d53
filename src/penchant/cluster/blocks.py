"""The data as a model sees it while it trains, held in blocks across the cluster."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from penchant.cluster.connection import Ref, Workers, fetched
from penchant.cluster.regrouping import Regrouped, block_spans
from penchant.data.clock import Clock
from penchant.data.dataset import Dataset, Deferred, Finder, Revalue, Stack, cut_events, parted
from penchant.data.events import Events
from penchant.data.ids import Side
from penchant.linalg.csr import CSR, indptr_of
from penchant.linalg.equations import Equations, Improve, LocalEquations, MakeTerms, part_spans
from penchant.linalg.gram import Gram, sparse_product
from penchant.linalg.topk import top_k_of_rows
from penchant.runtime.jit import Doubles, Flags, Longs, Matrix, OutMatrix
from penchant.runtime.pool import spans
from penchant.runtime.progress import progress_bar
from penchant.runtime.simd import padded_zeros
from penchant.training.loop import Loop

_MOST_JUDGED_PAIRS = 5_000_000
_TASKS_PER_WORKER = 8


@dataclass(frozen=True, eq=False, kw_only=True)
class Blocks(Dataset):
    """`histories` holds only those of the users by whom a model is being judged, if any, and `events` none."""

    workers: Workers
    spans: list[slice]
    blocks: list[Ref]
    """The matrix of pairs."""
    event_blocks: list[Ref]

    @classmethod
    def spread_over(cls, found: Regrouped, workers: Workers) -> Self:
        nobody, first = CSR.empty(len(found.users), len(found.items)), found.first
        data = cls(
            users=found.users, items=found.items, scale=found.scale, histories=nobody, n_rows=found.n_rows,
            event_source=Deferred.of(Events.of_pairs(nobody, None)), batches=np.array([found.digest]),
            reading=first.reading, workers=workers, spans=found.spans, blocks=[], event_blocks=found.events,
        )  # fmt: skip
        clock = (
            Clock.of(data.times_by_parts, found.n_rows, first.dated, first.half_life)
            if first.columns["times"]
            else None
        )
        blocks = workers.map(partial(Events.pair_matrix, scale=found.scale, clock=clock), found.events)
        return replace(data, clock=clock, blocks=blocks)

    def by_events[Result](self, work: Callable[[Events], Result]) -> list[Result]:
        found = self.workers.map(
            lambda events: [work(events.part(span)) for span in events.part_spans()], self.event_blocks
        )
        return [result for results in fetched(found) for result in results]

    def until(self, cuts: Doubles, judged: Flags, clock: Clock) -> tuple[Self, Events]:
        scale = self.scale

        def work(events: Events, own_cuts: Doubles, own_judged: Flags) -> tuple[CSR, Events, CSR]:
            rest, later = cut_events(scale, clock, events, own_cuts, own_judged)
            return rest, later, rest.where(np.repeat(own_judged, rest.lengths()))

        own = ([by_user[span] for span in self.spans] for by_user in (cuts, judged))
        rest, later, theirs = map(list, zip(*self.workers.map(work, self.event_blocks, *own, results=3), strict=True))
        return replace(self, histories=CSR.stacked(fetched(theirs)), blocks=rest, clock=clock), Events.stacked(
            fetched(later)
        )

    def by_parts[Result](self, work: Callable[[CSR], Result]) -> list[Result]:
        found = fetched(
            self.workers.map(lambda rows: [work(rows.part(span)) for span in part_spans(rows)], self.blocks)
        )
        return [result for results in found for result in results]

    @cached_property
    def _item_spans(self) -> list[slice]:
        return block_spans(self.item_counts, self.workers.count)

    def _by_item(self, revalue: Revalue) -> list[Ref]:
        """Blocks of items, each with all its users."""
        item_spans = self._item_spans
        cuts = self.workers.map(partial(_cut_by_item, revalue, item_spans), self.blocks, results=len(item_spans) + 1)
        return self.workers.map(_hstack, *(cut[:-1] for cut in cuts))

    def equations(self, side: Side, make_terms: MakeTerms) -> Equations:
        if side == "user":
            return _DistributedEquations(self.workers, self.spans, self.blocks, make_terms)
        return _DistributedEquations(self.workers, self._item_spans, self._by_item(lambda rows: rows), make_terms)

    def gram(self, revalue: Revalue, way_out: str) -> Gram:
        def against(others: CSR) -> Finder:
            by_user = others.transposed().to_scipy()
            return lambda rows, _: sparse_product(rows.to_scipy(), by_user)

        return Gram.from_bands(self._search_all_blocks(revalue, against, None), way_out)

    def nearest_items(self, revalue: Revalue, finder: Callable[[CSR], Finder], n: int, stack: Stack) -> CSR:
        return CSR.stacked(self._search_all_blocks(revalue, finder, n))

    def _search_all_blocks(self, revalue: Revalue, finder: Callable[[CSR], Finder], n: int | None) -> list[CSR]:
        blocks = self._by_item(revalue)
        # In a list, references are not fetched until the task asks, which it does for one at a time.
        return fetched(
            self.workers.map(partial(_search_blocks, finder, n), self._item_spans, blocks, [blocks] * len(blocks))
        )

    def without_pairs(self, places: Longs, users: Flags, likes_only: bool) -> tuple[Self, CSR]:
        starts, scale = indptr_of(self.user_counts), self.scale if likes_only else None
        edges = [starts[[span.start, span.stop]] for span in self.spans]
        own = [places[slice(*places.searchsorted(ends))] - ends[0] for ends in edges]
        # Scores of ratings need histories only in kNN, which searches nothing on large data.
        judges = likes_only or self.size <= _MOST_JUDGED_PAIRS

        def work(rows: CSR, own_places: Longs, own_users: Flags) -> tuple[CSR, CSR, CSR]:
            rest, held = parted(rows, own_places, own_users, scale)
            return rest, held, rest.take(np.where((held.lengths() > 0) & judges, np.arange(len(rest)), -1))

        refs = self.workers.map(work, self.blocks, own, [users[span] for span in self.spans], results=3)
        rest, held, judged = map(list, zip(*refs, strict=True))
        return replace(self, histories=CSR.stacked(fetched(judged)), blocks=rest), CSR.stacked(fetched(held))


def _cut_by_item(revalue: Revalue, item_spans: list[slice], rows: CSR) -> list[CSR | None]:
    return [*map(revalue(rows).transposed().part, item_spans), None]


def _hstack(*parts: CSR) -> CSR:
    """The same rows' entries, over one range of columns after another."""
    firsts, count = np.cumsum([0, *(part.width for part in parts)], dtype=np.int32), len(parts[0])
    shifted = [
        CSR(part.indptr, part.indices + first, part.data, int(firsts[-1]))
        for part, first in zip(parts, firsts, strict=False)
    ]
    woven = CSR.stacked(shifted).take(np.arange(len(parts) * count).reshape(len(parts), count).T.ravel())
    return CSR(woven.indptr[:: len(parts)].copy(), woven.indices, woven.data, woven.width)


def _search_blocks(finder: Callable[[CSR], Finder], n: int | None, span: slice, rows: CSR, blocks: list[Ref]) -> CSR:
    """What `rows` find in each block in turn; with `n`, only the best so many."""
    found = [CSR.empty(len(rows), 0)]
    for block in blocks:
        first = sum(part.width for part in found)
        found.append(finder(fetched(block))(rows, np.arange(span.start, span.stop, dtype=np.int32) - np.int32(first)))
        if n is not None:
            both = _hstack(*found)
            found = [top_k_of_rows(both, min(n, both.width)).rows(both.width)]
    return _hstack(*found)


class _DistributedEquations(Equations):
    def __init__(self, workers: Workers, spans: list[slice], blocks: list[Ref], make_terms: MakeTerms) -> None:
        def prepare(rows: CSR, span: slice) -> tuple[LocalEquations, Matrix]:
            equations = LocalEquations(rows, make_terms, span.start)
            return equations, equations.scales

        self._workers, self._spans = workers, spans
        self._blocks, scales = zip(*workers.map(prepare, blocks, spans, results=2), strict=True)
        self.scales = np.concatenate(fetched(list(scales)))

    def sweep[Result](self, improve: Improve[Result], solutions: OutMatrix) -> list[Result]:
        def work(equations: LocalEquations, start: Matrix) -> tuple[Matrix, list[Result]]:
            moved = padded_zeros(*start.shape)
            moved[:] = start
            return moved, equations.sweep(improve, moved)

        refs, results = self._workers.map(work, self._blocks, [solutions[span] for span in self._spans]), []
        for span, ref in zip(self._spans, refs, strict=True):
            solutions[span], own = fetched(ref)
            results += own
        return results


@dataclass
class SpreadLoop(Loop):
    workers: Any = field(default=None)

    def stack(self, total: int, rows_of: Callable[[slice], CSR]) -> CSR:
        tasks, parts = spans(total, max(256, total // (_TASKS_PER_WORKER * self.workers.count))), []
        with progress_bar(f"{self.label} {self.stage}", total, self.progress) as report:
            for span, ref in zip(tasks, self.workers.map(rows_of, tasks), strict=True):
                parts.append(fetched(ref))
                report(span.stop, "")
        return CSR.stacked(parts)
