"""From files to blocks of users' events, over one dictionary of ids, with no process seeing all the rows."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from penchant.cluster.connection import Ref, Workers, fetched
from penchant.data.batches import digest, digest_of_parts
from penchant.data.events import Events
from penchant.data.ids import Ids
from penchant.data.interactions import OPTIONAL_COLUMNS, Interactions, Reading
from penchant.data.values import Scale, kind_by_spread
from penchant.errors import DataError
from penchant.io.columnar import ParquetFile
from penchant.io.locations import File, find_files, is_pipe, reading
from penchant.io.read import NoRows, read
from penchant.linalg.csr import indptr_of
from penchant.linalg.indexing import counted, looked_up
from penchant.runtime.jit import Ints, Longs
from penchant.runtime.pool import spans_by_cost

BLOCK_ROWS = 20_000_000


class Regrouped(NamedTuple):
    users: Ids
    items: Ids
    scale: Scale
    first: Piece
    n_rows: int
    digest: int
    spans: list[slice]
    """Each block's users."""
    events: list[Ref]


class Piece(NamedTuple):
    """What the driver needs to know of some rows."""

    label: str
    scale: Scale
    columns: dict[str, bool]
    """Which of the optional ones it has."""
    n_rows: int
    digest: int
    reading: Reading
    dated: bool
    half_life: float | None


def block_spans(counts: Longs, workers: int) -> list[slice]:
    """As many for each worker, and two at least."""
    return spans_by_cost(indptr_of(counts), max(2, workers * -(-int(counts.sum()) // (BLOCK_ROWS * workers))))


def regrouped(source: Any, options: dict[str, Any], workers: Workers) -> Regrouped:
    refs = workers.map(partial(_read, options), _pieces(source, workers.count), results=3)
    described = fetched([piece for piece, _, _ in refs])
    refs, pieces = [one for one, piece in zip(refs, described, strict=True) if piece], list(filter(None, described))
    if not pieces:
        raise DataError(f"There are no rows in {source}.")
    if odd := next((piece for piece in pieces if piece.columns != pieces[0].columns), None):
        raise DataError(
            f"{pieces[0].label} and {odd.label} differ in their columns. Files read together need the same."
        )
    rows, tallies = [one[1] for one in refs], [one[2] for one in refs]
    while len(tallies) > 1:
        paired = len(tallies) // 2 * 2
        tallies = workers.map(_joined, tallies[:paired:2], tallies[1:paired:2]) + tallies[paired:]
    users, counts, items = fetched(tallies[0])
    spans, scale = block_spans(counts, workers.count), _common_scale(pieces, rows, workers)
    cuts = workers.map(partial(_cut, users, items, spans), rows, results=len(spans) + 1)
    events = workers.map(partial(_grouped, len(items)), spans, *(cut[:-1] for cut in cuts))
    n_rows, whole = sum(piece.n_rows for piece in pieces), digest_of_parts([piece.digest for piece in pieces])
    return Regrouped(users, items, scale, pieces[0], n_rows, whole, spans, events)


def _pieces(source: Any, workers: int) -> list[File]:
    """Files, in the order in which one machine would read them. Large Parquet files are cut between row groups."""
    patterns = source if isinstance(source, list | tuple) else [source]
    if not all(isinstance(pattern, str | Path) and not is_pipe(pattern) for pattern in patterns):
        raise DataError("Workers read their own files, so give a path or a pattern such as 'events/*.parquet'.")
    files, pieces = find_files(patterns) or [], list[File]()
    for file in files:
        if not file.label.lower().endswith(".parquet"):
            pieces.append(file)
            continue
        with reading(file.label):
            starts = indptr_of(np.array(ParquetFile(file).group_sizes, np.int64))
        count = max(-(-max(workers, 2) // len(files)), -(-int(starts[-1]) // BLOCK_ROWS))
        pieces += [replace(file, row_groups=list(range(one.start, one.stop))) for one in spans_by_cost(starts, count)]
    return pieces


def _read(options: dict[str, Any], piece: File) -> tuple[Any, ...]:
    try:
        rows = read(piece, **options)
    except NoRows:
        return None, None, None
    columns = {name: getattr(rows, name) is not None for name in OPTIONAL_COLUMNS}
    clock = (rows.is_dated, rows.half_life_in_seconds) if columns["times"] else (False, None)
    summary = Piece(piece.label, rows.scale, columns, len(rows), digest(rows), rows.origin.reading, *clock)
    return summary, rows, (rows.users, counted(rows.user_index, rows.n_users), rows.items)


def _joined(first: tuple[Ids, Longs, Ids], second: tuple[Ids, Longs, Ids]) -> tuple[Ids, Longs, Ids]:
    users, *places = first[0].union(second[0], exact=True)
    counts = np.bincount(np.concatenate(places), np.concatenate([first[1], second[1]]), len(users))
    return users, counts.astype(np.int64), first[2].union(second[2], exact=True)[0]


def _common_scale(pieces: list[Piece], rows: list[Ref], workers: Workers) -> Scale:
    first = pieces[0]
    low, high = min(piece.scale.low for piece in pieces), max(piece.scale.high for piece in pieces)
    scale, column = replace(first.scale, low=low, high=high), first.reading.columns.get("value")
    if column is None or len({piece.scale.kind for piece in pieces}) == 1:
        return scale

    def count_up_to(limit: float) -> int:
        return sum(fetched(workers.map(lambda part: np.count_nonzero(part.values <= limit), rows)))

    return replace(scale, kind=kind_by_spread(low, high, sum(piece.n_rows for piece in pieces), count_up_to))


def _cut(users: Ids, items: Ids, spans: list[slice], rows: Interactions) -> list[Any]:
    """The rows for each block in their order, without ids; and a spare result, so that there are always several."""
    places: Ints = users.find_all(rows.users)
    edges = np.array([span.start for span in spans])
    owners = (edges.searchsorted(places, "right") - 1).astype(np.int32)
    blocks = looked_up(owners, rows.user_index)
    order = np.argsort(blocks.astype(np.min_scalar_type(len(spans))), kind="stable")
    numbers = places - edges.astype(np.int32)[owners], items.find_all(rows.items)

    def part(chosen: Longs) -> dict[str, Any]:
        indices = map(looked_up, numbers, (rows.user_index[chosen], rows.item_index[chosen]), strict=True)
        columns = {name: cells[chosen] for name in ("values", "seen") if (cells := getattr(rows, name)) is not None}
        columns |= {} if rows.times is None else {"times": rows.seconds(chosen)}
        return dict(zip(("users", "items"), indices, strict=True)) | columns

    return [*map(part, np.split(order, counted(blocks, len(spans)).cumsum()[:-1])), None]


def _grouped(n_items: int, span: slice, *parts: dict[str, Any]) -> Events:
    rows = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    shape, times = (span.stop - span.start, n_items), rows["times"].take if "times" in rows else None
    return Events.grouped(rows["users"], rows["items"], shape, rows.get("values"), times, rows.get("seen"), {})
