"""Checking rows for what would be misread: values off their scale, codes for nothing, and times in another unit."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from penchant.data import roles
from penchant.data.column import MEND, Column
from penchant.data.ids import Id, Ids
from penchant.data.levels import FEWEST_ROWS, Levels, sampled
from penchant.data.values import LARGEST_VALUE, Kind, Scale
from penchant.errors import DataError
from penchant.io.options import Options
from penchant.runtime.jit import Flags, Floats, Ints, Longs

_NOBODY = re.compile(
    r"(?i)[(<\[#]?(?:n/?a|nan|null|none|nil|\\n|undefined|not.set|deleted|missing|\?|-|-1|0{8}-[0-]{27}"
    r"|(?:unknown|anon|anonymous|guest)(?:.?(?:user|customer|visitor|item|product))?)[)>\]]?"
)
_BUSIEST = 20


class RowFilter:
    """Which rows are kept, while checks leave some out."""

    def __init__(self, count: int, drops: bool) -> None:
        self._count, self._drops = count, drops
        self.keep: Flags | None = None
        self.dropped, self.unrated, self.first_dropped = 0, 0, ""

    def kept(self, cells: Any) -> Any:
        return cells if self.keep is None else cells[self.keep]

    def leave_out(self, rows: Flags) -> int:
        """Returns how many of them were still kept."""
        rows = rows if self.keep is None else rows & self.keep
        if count := int(np.count_nonzero(rows)):
            self.keep = ~rows if self.keep is None else self.keep & ~rows
        return count

    def reject(self, rows: Flags, column: Column, problem: str, or_else: str, droppable: bool = True) -> None:
        """Drop these rows if that was asked for and leaves some. `or_else` is the advice where it leaves none."""
        rows = rows if self.keep is None else rows & self.keep
        if not (count := int(np.count_nonzero(rows))):
            return
        first, is_all = int(rows.argmax()), count == self._count - self.dropped - self.unrated
        if is_all or not (self._drops and droppable):
            raise column.error(first, f"{problem}. {or_else if is_all or not droppable else MEND}")
        self.dropped += self.leave_out(rows)
        self.first_dropped = self.first_dropped or column.place(first)

    def reject_unread(self, cells: Any, column: Column, role: str) -> None:
        if cells.dtype.kind in "fM" and not (finite := np.isfinite(cells)).all():
            expected = f"a number within ±{LARGEST_VALUE:g}" if role == "value" else "a time"
            other = f"No row has one: name another column with {role}=, or none with {role}=False"
            self.reject(~finite, column, f"is not {expected}", other)


def scale_of(values: Floats, column: Column, options: Options, rows: RowFilter, is_settled: bool) -> Scale:
    """The scale of the kept `values`, which may leave out more. Where it `is_settled`, a model knows it already."""
    if options.scale:
        low, high = options.scale
        outside = (values < np.float32(low)) | (values > np.float32(high))
        rows.reject(outside, column, f"is outside the scale from {low:g} to {high:g}", "Give a wider scale=")
        return Scale(options.values or "ratings", low, high, stated=True)
    named = options.values or roles.kind_named(column.name)
    scale = Scale.of(kept := rows.kept(values), named or "counts", None)
    if named == "counts" or (is_settled and named):
        return scale
    levels = Levels.of(kept, scale.low, scale.high)
    code = levels.code() if options.unrated is None else None
    core = levels[levels.values != code].without_strays()
    kind = options.values or _kind(core if named or len(kept) >= FEWEST_ROWS else levels, column.name, named)
    or_counts = "" if named else " If the values are counts, say so with values='counts'"
    if kind is None:
        raise DataError(
            f"The values in column {column.name!r}, from {levels.low:g} to {levels.high:g}, could be ratings, of which "
            "the low ones are dislikes, or counts, which are all likes. Say which with values='ratings' or "
            "values='counts'."
        )
    if kind == "counts":
        return replace(scale, kind=kind)
    if code is not None:
        share = levels.counts[levels.values == code].sum() / levels.n_rows
        raise DataError(
            f"Column {column.name!r} has ratings from {core.low:g} to {core.high:g}, and in {share:.0%} of the rows "
            f"{code:g}, which may stand for not rated. Leave those rows out with unrated={code:g}, or take every row "
            f"as a click with value=False. If it is a rating, say so with scale=({levels.low:g}, {levels.high:g})."
        )
    if options.liked is not None:  # No stray can move that.
        return replace(scale, kind=kind)
    if len(core) < len(levels):
        ends, whole = f"scale=({core.low:g}, {core.high:g})", f"scale=({levels.low:g}, {levels.high:g})"
        strays = (values < np.float32(core.low)) | (values > np.float32(core.high))
        way_out = MEND if named else f"Mend it, or leave such rows out with {ends} and invalid='drop'"
        problem = f"lies apart from the other ratings, which run from {core.low:g} to {core.high:g}"
        advice = f"{way_out}. If it is right, say so with {whole}{'.' * bool(or_counts)}{or_counts}"
        rows.reject(strays, column, problem, advice, droppable=bool(named) and options.drops)
    return Scale(kind, core.low, core.high)


def _kind(levels: Levels, name: str, named: Kind | None) -> Kind | None:
    if named:
        return levels.kind_of_ratings()
    is_verdict = roles.has_role(name, "label") and 1 < levels.high <= 10 and len(levels) == 2
    return "ratings" if is_verdict else levels.kind()


def refuse_placeholder(
    side: str, encoded: tuple[Ids, Ints], name: str, others: list[str], options: Options, is_settled: bool
) -> None:
    """Rows whose id stands for nobody would all be one giant user, or one item. `others` are the unused columns."""
    ids, index = encoded
    if (known := options.missing(side)) is False or len(ids) < 3:
        return
    found, counts = np.unique(sampled(index), return_counts=True)
    top = np.argsort(-counts, kind="stable")[:_BUSIEST]
    names = dict(zip(ids.listed(found[top]), counts[top].tolist(), strict=True))
    nobodies = (name for name, count in names.items() if _is_nobody(name, count, counts, ids, list(names)))
    # In a later batch one user may well have most of the rows, so only a word for nobody counts.
    if (busiest := next((name for name in nobodies if not is_settled or _NOBODY.fullmatch(str(name))), None)) is None:
        return
    most = names[busiest]
    instead = [f" or use another column with {side}={other!r}," for other in others if roles.has_role(other, side)]
    codes = [*known, str(busiest)] if known else str(busiest)
    raise DataError(
        f"Column {name!r} is {busiest!r} in {most / counts.sum():.0%} of the rows, which would all be one {side}. "
        f"Leave those rows out with missing_{side}={codes!r},{''.join(instead[:1])} "
        f"or keep it as an id with missing_{side}=False."
    )


def _is_nobody(name: Id, count: int, counts: Longs, ids: Ids, busiest: list[Id]) -> bool:
    """Whether an id with `count` of the rows stands for none, rather than being someone's odd name."""
    if count < max(10, counts.sum() / 100) or len(counts) < 2:
        return False
    others = np.sort(counts)[-2 if count == counts.max() else -1]
    if _NOBODY.fullmatch(str(name).strip()):
        return bool(count > 2 * others or count > 5 * np.median(counts))
    if count < max(10 * others, counts.sum() / 5) or len(ids) <= 10:
        return False
    if not ids.is_text:  # Where ids are positions, 0 is one like any other.
        return name == 0 and int(ids.values[-1]) >= len(ids)
    return name == "0" or [other for other in busiest if not re.search(r"\d", str(other))] == [name]
