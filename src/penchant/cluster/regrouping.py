"""From files to blocks of users' histories, over one dictionary of ids, with no process seeing all the rows."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from penchant.cluster.connection import Ref, Workers, fetched
from penchant.data.ids import Ids
from penchant.data.interactions import OPTIONAL_COLUMNS, Interactions
from penchant.data.roles import kind_named
from penchant.data.values import Scale, kind_by_spread
from penchant.errors import DataError
from penchant.io.files import expand
from penchant.io.read import NoRows, read
from penchant.io.tables import ParquetFile, RowGroups, reading
from penchant.linalg.csr import CSR, indptr_of
from penchant.linalg.indexing import counted, looked_up
from penchant.runtime.jit import Doubles, Ints, Longs
from penchant.runtime.pool import spans_by_cost
from penchant.training.ledger import Ledger
from penchant.training.update import origin_record

BLOCK_ROWS = 20_000_000


class Regrouped(NamedTuple):
    users: Ids
    items: Ids
    scale: Scale
    has_values: bool
    record: dict[str, Any]
    spans: list[slice]
    """Each block's users."""
    histories: list[Ref]
    seen: list[Ref] | None
    pair_times: list[Ref] | None


class _Piece(NamedTuple):
    """What the driver needs to know of some rows."""

    scale: Scale
    columns: tuple[bool, ...]
    record: dict[str, Any]
    label: str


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
    spans, scale = block_spans(counts, workers.count), _common_scale(pieces, rows, options, workers)
    record = pieces[0].record | {"rows": sum(piece.record["rows"] for piece in pieces)}
    if "latest" in record["reading"]:
        record["reading"]["latest"] = max(piece.record["reading"]["latest"] for piece in pieces)
    cuts = workers.map(partial(_cut, users, items, spans, scale), rows, results=len(spans) + 1)
    merge = partial(_merged, len(items), record["reading"])
    blocks = workers.map(merge, spans, *(cut[:-1] for cut in cuts), results=3)
    (has_values, has_times, has_seen), (histories, seen, times) = (
        pieces[0].columns,
        map(list, zip(*blocks, strict=True)),
    )
    return Regrouped(
        users,
        items,
        scale,
        has_values,
        record,
        spans,
        histories,
        seen if has_seen else None,
        times if has_times else None,
    )


def _pieces(source: Any, workers: int) -> list[Path | RowGroups]:
    """Files, in the order in which one machine would read them. Large Parquet files are cut between row groups."""
    patterns = source if isinstance(source, list | tuple) else [source]
    if not all(isinstance(pattern, str | Path) for pattern in patterns):
        raise DataError("Workers read their own files, so give a path or a pattern such as 'events/*.parquet'.")
    paths, pieces = [path.resolve() for pattern in patterns for path in expand(pattern)], list[Path | RowGroups]()
    for path in paths:
        if path.suffix.lower() != ".parquet":
            pieces.append(path)
            continue
        with reading(path):
            starts = indptr_of(np.array(ParquetFile(path).group_sizes, np.int64))
        count = max(-(-max(workers, 2) // len(paths)), -(-int(starts[-1]) // BLOCK_ROWS))
        pieces += [RowGroups(path, list(range(span.start, span.stop))) for span in spans_by_cost(starts, count)]
    return pieces


def _read(options: dict[str, Any], piece: Path | RowGroups) -> tuple[Any, ...]:
    try:
        rows = read(piece, **options)
    except NoRows:
        return None, None, None
    columns = tuple(getattr(rows, name) is not None for name in OPTIONAL_COLUMNS)
    summary = _Piece(rows.scale, columns, origin_record(rows), str(getattr(piece, "path", piece)))
    return summary, rows, (rows.users, counted(rows.user_index, rows.n_users), rows.items)


def _joined(first: tuple[Ids, Longs, Ids], second: tuple[Ids, Longs, Ids]) -> tuple[Ids, Longs, Ids]:
    users, *places = first[0].union(second[0])
    counts = np.bincount(np.concatenate(places), np.concatenate([first[1], second[1]]), len(users))
    return users, counts.astype(np.int64), first[2].union(second[2])[0]


def _common_scale(pieces: list[_Piece], rows: list[Ref], options: dict[str, Any], workers: Workers) -> Scale:
    first = pieces[0]
    low, high = min(piece.scale.low for piece in pieces), max(piece.scale.high for piece in pieces)
    scale, column = replace(first.scale, low=low, high=high), first.record["reading"]["columns"].get("value")
    if column is None or options.get("values") or scale.stated or scale.weighted or kind_named(column):
        return scale

    def count_up_to(limit: float) -> int:
        return sum(fetched(workers.map(lambda part: np.count_nonzero(part.values <= limit), rows)))

    return replace(scale, kind=kind_by_spread(low, high, sum(piece.record["rows"] for piece in pieces), count_up_to))


def _numbered(count: int) -> Ids:
    return Ids(np.arange(count))


def _cut(users: Ids, items: Ids, spans: list[slice], scale: Scale, rows: Interactions) -> list[Any]:
    """The rows for each block in their order, without ids; and a spare result, so that there are always several."""
    places: Ints = users.find_all(rows.users)
    edges = np.array([span.start for span in spans])
    owners = (edges.searchsorted(places, "right") - 1).astype(np.int32)
    blocks = looked_up(owners, rows.user_index)
    order = np.argsort(blocks.astype(np.min_scalar_type(len(spans))), kind="stable")
    numbers = places - edges.astype(np.int32)[owners], items.find_all(rows.items)

    def part(chosen: Longs) -> Interactions:
        indices = map(looked_up, numbers, (rows.user_index[chosen], rows.item_index[chosen]), strict=True)
        values, times, seen = (
            None if (cells := getattr(rows, name)) is None else cells[chosen] for name in OPTIONAL_COLUMNS
        )
        nobody, (user_index, item_index) = _numbered(0), indices
        return Interactions(nobody, nobody, user_index, item_index, values, times, scale, seen=seen)

    return [*map(part, np.split(order, counted(blocks, len(spans)).cumsum()[:-1])), None]


def _merged(
    n_items: int, reading: dict[str, Any], span: slice, *parts: Interactions
) -> tuple[CSR, CSR | None, Doubles | None]:
    present = (name for name in ("user_index", "item_index", *OPTIONAL_COLUMNS) if getattr(parts[0], name) is not None)
    columns: dict[str, Any] = {name: np.concatenate([getattr(part, name) for part in parts]) for name in present}
    rows = replace(parts[0], users=_numbered(span.stop - span.start), items=_numbered(n_items), **columns)
    # Ages count from the latest row of all, not of this block.
    histories = (rows.faded_to(reading["latest"], reading["half_life"]) if "half_life" in reading else rows).histories()
    return histories, rows.seen_pairs(), Ledger.opened(rows, histories).pair_times
