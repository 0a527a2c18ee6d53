"""Collecting the blocks of files into compact columns, so that their text is never held whole.

A column is kept in the first of its forms that suits the first block. If a later block does not fit,
such as the first text among integer ids, reading starts again with the next form.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import islice
from typing import Any

import pyarrow as pa

from penchant.data.column import decoded
from penchant.errors import DataError
from penchant.io.forms import Form, Store
from penchant.io.locations import reading
from penchant.io.tables import ReadAgain, Table
from penchant.runtime.pool import run, thread_count

_BLOCKS_PER_THREAD, _MOST_BLOCKS = 4, 64

_Job = Callable[[], tuple[int, list[Any]]]
"""Gives the number of a table, and the cells of one of its blocks."""


class _Collector:
    """One column, while it is being read."""

    def __init__(self, forms: Sequence[Form], room: int) -> None:
        self._forms, self._room = list(forms), room

    def start(self, cells: Any) -> None:
        while self._forms and (kept := self._forms[0].fitted(cells)) is None:
            del self._forms[0]
        if not self._forms:
            raise DataError("A column holds nested values in some rows or files only. Give each cell one value.")
        self._form, self._type = self._forms[0], kept.type
        self.store: Store = self._form.store(self._room)

    def convert(self, cells: Any) -> Any:
        kept = self._form.fitted(cells)
        if kept is None or kept.type != self._type:
            self._forms = [form for form in self._forms if form is not self._form]
            raise ReadAgain
        return kept


def gather(
    tables: Sequence[Table], positions: Sequence[Sequence[int]], forms: Sequence[Sequence[Form]]
) -> tuple[list[Any], list[int]]:
    """Each column over all the tables, and the number of rows in each table."""
    room = sum(table.expected_rows for table in tables)
    collectors = [_Collector(choices, room) for choices in forms]
    while True:
        with suppress(ReadAgain), closing(_jobs(tables, positions)) as jobs:
            return _collect(jobs, collectors, len(tables))


def _jobs(tables: Sequence[Table], positions: Sequence[Sequence[int]]) -> Generator[_Job]:
    def job(number: int, block: Callable[[], list[Any]]) -> tuple[int, list[Any]]:
        with reading(tables[number].label):
            return number, [_plain(cells) for cells in block()]

    for number, table in enumerate(tables):
        with reading(table.label):
            for block in table.blocks(positions[number]):
                yield partial(job, number, block)


def _plain(cells: Any) -> Any:
    cells = decoded(cells) if pa.types.is_dictionary(cells.type) else cells
    cells = cells.cast(pa.large_string()) if pa.types.is_string_view(cells.type) else cells
    return cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()


def _collect(jobs: Iterator[_Job], collectors: list[_Collector], n_tables: int) -> tuple[list[Any], list[int]]:
    lengths, size = [0] * n_tables, min(_BLOCKS_PER_THREAD * thread_count(), _MOST_BLOCKS)
    first = next((block for block in (job() for job in jobs) if len(block[1][0])), None)
    if first is None:
        return [pa.chunked_array([], pa.large_string()) for _ in collectors], lengths
    for collector, cells in zip(collectors, first[1], strict=True):
        collector.start(cells)

    def convert(job: _Job) -> tuple[int, list[Any]]:
        number, block = job()
        return number, [one.convert(cells) for one, cells in zip(collectors, block, strict=True) if len(cells)]

    def store(at: int, blocks: list[tuple[int, list[Any]]]) -> None:
        for _, block in blocks:
            collectors[at].store.add(block[at])

    # One wave of blocks is stored while the next is parsed and a third is fetched, which keeps all threads busy.
    parsed, fetched = [convert(lambda: first)], list(islice(jobs, size))
    while parsed or fetched:
        for number, block in parsed:
            lengths[number] += len(block[0])
        storing = [partial(store, at, parsed) for at in range(len(collectors))]
        tasks: list[Callable[[], Any]] = [
            lambda: list(islice(jobs, size)),
            *storing,
            *(partial(convert, job) for job in fetched),
        ]
        fetched, *results = run(lambda task: task(), tasks) if fetched else [[], *(task() for task in storing)]
        parsed = [result for result in results[len(storing) :] if result[1]]
    return run(lambda collector: collector.store.finish(), collectors), lengths
