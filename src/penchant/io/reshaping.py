"""Tables that have no row for each pair: a matrix of users by items, and a list of items for each user."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from penchant.data import roles
from penchant.data.column import matches
from penchant.errors import DataError
from penchant.io.locations import reading
from penchant.io.options import Options, is_chosen
from penchant.io.samples import Sample, as_text, is_blank, samples_of
from penchant.io.sources import is_total
from penchant.io.tables import InMemory, ReadAgain, Table
from penchant.io.text_files import TextFile
from penchant.runtime.jit import Longs

_ZERO = r"0*[.,]?0+|0+[.,]|(?i:false)"
_FEWEST_IDS = 12  # So many ratings in a column cannot all differ, but fewer can.


def as_matrix_frame(source: Any) -> Any:
    """An array, or a frame with users in its index, as a frame that keeps them."""
    source = pd.DataFrame(source) if isinstance(source, np.ndarray) and source.ndim == 2 else source
    if isinstance(source, pd.DataFrame) and source.index.names == [None] and "user" not in source.columns:
        first = str(source.columns[0]) if source.shape[1] else ""
        if not _names_owners(first) and (source.shape[1] == 0 or source.dtypes.iloc[0].kind in "biuf"):
            return source.rename_axis("user")
    return source


def reshaped(tables: Sequence[Table], options: Options) -> tuple[list[Table], Options]:
    """The tables with a row for each pair, and the options by which those are read."""
    found, start = list[Table](), 0
    for table in tables:
        with reading(table.label):
            columns, count = _until_read(table, options, start)
        found.append(InMemory(f"the pairs in {table.label}", columns, list(columns.values()), table.separator or "\t"))
        start += count
    return found, replace(options, user="user", item="item", totals=False, layout="table")


def _until_read(table: Table, options: Options, start: int) -> tuple[dict[str, Any], int]:
    while True:
        with suppress(ReadAgain):
            if options.layout == "matrix":
                return _from_matrix(table, options, start)
            samples = samples_of(table, range(min(len(table.names), 50)))
            if isinstance(table, TextFile) and not _has_lists_in_cells(table, samples, options):
                return _from_lines(table, options, start)
            if isinstance(table, InMemory) and not any(sample.has_lists for sample in samples.values()):
                if not table.named:
                    return _from_rows(table, options, start)
                if not any(map(roles.is_known_name, table.names)) and options.user is options.item is None:
                    return _from_keys(table)
            return _from_cells(table, samples, options, start)


def _names_owners(name: str) -> bool:
    return name in ("", "index", "Unnamed: 0") or any(roles.has_role(name, role) for role in ("user", "item", "id"))


def _from_matrix(table: Table, options: Options, start: int) -> tuple[dict[str, Any], int]:
    names, named, width = list(table.names), table.named, len(table.names)
    if isinstance(table, TextFile) and width < table.layout.width:  # R gives the column of ids no name.
        names, width = ["", *names], width + 1
    chosen = options.item if is_chosen(options.item) else options.user
    key = roles.position(names, chosen, "ids", table.label) if is_chosen(chosen) else 0  # type: ignore[arg-type]
    keys, parts, count, skips_zeros = [], [], 0, None
    for block in table.blocks(range(width)):
        columns = [as_text(cells).combine_chunks() for cells in block()]
        if not named and skips_zeros is None and options.header is None and table.separator and _has_header(columns):
            names, named = [cells[0].as_py() or "" for cells in columns], True
            columns = [cells[1:] for cells in columns]
        if not (height := len(columns[0])):
            continue
        cells = pa.concat_arrays(columns)
        blank, zero = is_blank(cells), matches(cells, _ZERO)
        if isinstance(options.unrated, float):
            blank |= matches(cells, re.escape(f"{options.unrated:g}") + r"(?:[.,]0*)?")
        if skips_zeros is None:  # Where no cell is left blank, a zero is the way to say nothing.
            skips_zeros = options.unrated is None and zero.sum() > max(blank.sum(), len(cells) / 10)
        filled = np.flatnonzero(~(blank | (zero & skips_zeros)))
        parts.append((count + filled % height, filled // height, cells.take(filled)))
        keys.append(columns[key])
        count += height
    if not parts:
        return {name: [] for name in ("user", "item", "value")}, 0
    rows, places = (np.concatenate([part[at] for part in parts]) for at in (0, 1))
    first, keep = pa.concat_arrays(keys), np.ones(len(rows), np.bool_)
    sizes = np.bincount(rows[places != key], minlength=count)
    owners, is_data = _owners(first, names[key] if named else None, chosen, sizes, start, table.label, "matrix")
    keep &= (places != key) | is_data
    totals = (rows == count - 1) & bool(is_total(str(owners[-1].as_py()))) | (places == width - 1) & bool(
        is_total(names[-1])
    )
    if totals.any() and options.totals is None:
        raise DataError(
            f"The last row or column of {table.label} looks like totals. "
            "Leave it out with totals=True, or keep it with totals=False."
        )
    order = np.flatnonzero(keep & ~(totals & bool(options.totals)))
    order = order[np.argsort(rows[order], kind="stable")]
    members = pa.array(names) if named else pa.array(np.arange(width) - (not is_data))
    sides = ("item", "user") if is_chosen(options.item) or roles.has_role(names[key], "item") else ("user", "item")
    pairs = dict(zip(sides, (owners.take(rows[order]), members.take(places[order])), strict=True))
    return pairs | {"value": pa.concat_arrays([part[2] for part in parts]).take(order)}, count


def _has_header(columns: list[Any]) -> bool:
    """Whether a first row of numbers holds the items' ids."""
    first = [cells[0].as_py() or "" for cells in columns if len(cells)]
    if len(first) < 3 or len(set(first)) < len(first):
        return False
    if _names_owners(first[0]) and all(first[1:]):
        return True
    below = Sample(pa.concat_arrays([cells[1:] for cells in columns[1:]]), None).numbers
    return all(map(str.isdecimal, first[1:])) and max(map(int, first[1:])) > float(below.max(initial=0))


def _owners(
    first: Any, name: str | None, choice: Any, sizes: Longs, start: int, label: str, layout: str
) -> tuple[Any, bool]:
    """Whom each row is of; and whether its `first` cell is one of the row's own, as the `sizes` others are."""
    numbers = pa.array(start + np.arange(len(first)))
    if choice is False or not len(first):
        return numbers, True
    if is_chosen(choice) or (name is not None and _names_owners(name)):
        return first, False
    if len(first) > 1 and first.equals(pa.array(sizes).cast(first.type)) and len(first.unique()) < len(first):
        return numbers, False  # It only says how many follow.
    sample = Sample(first.filter(~is_blank(first)), first.type)
    could_be_ids = len(first.unique()) > 0.9 * len(first) and len(sample.text) and not sample.has_fractions
    if could_be_ids and (layout == "lists" or len(first) >= _FEWEST_IDS or not sample.has_numbers):
        return first, False
    if layout == "matrix" and not could_be_ids:
        return (numbers, True) if sample.has_numbers or not len(sample.text) else (first, False)
    raise DataError(
        f"The first cell of each row of {label} may or may not be its user. "
        "Say that it is with user=0, or number the rows with user=False."
    )


def _has_lists_in_cells(table: TextFile, samples: dict[int, Sample], options: Options) -> bool:
    is_even = table.layout.evenness > 0.9 and table.separator != " "
    if table.named or is_chosen(options.item):
        return is_even
    return is_even and (len(table.names) == 2 or any(sample.has_lists for sample in samples.values()))


def _from_lines(table: TextFile, options: Options, start: int) -> tuple[dict[str, Any], int]:
    lines = pa.array(b"".join(table.stream.blocks()).decode().splitlines(), pa.large_string())
    lines = pc.utf8_trim_whitespace(lines.filter(~matches(lines, r"\s*(?:#.*)?")))
    first_word = re.split(r"[\s,;|:]", lines[0].as_py())[0] if len(lines) else ""
    if options.header or (options.header is None and roles.has_role(first_word, "user")):
        lines = lines[1:]
    text = "\n".join(lines[:100].to_pylist())
    marks = [options.separator] if options.separator else [mark for mark in (";", "|", ",") if mark in text][:1]
    between = "|".join(map(re.escape, [*marks, "\t"])) if marks or " " not in text or "\t" in text else " "
    lines = pc.replace_substring_regex(
        lines, r"^([^\s,;|:]+)(?::\s*|\t)", "\\1" + (marks or ["\t" if "\t" in text else " "])[0]
    )
    return _after_owners(*_members(pc.split_pattern_regex(lines, between)), options, start, table.label)


def _from_rows(table: InMemory, options: Options, start: int) -> tuple[dict[str, Any], int]:
    """The same as lines, but already cut into cells."""
    columns = [as_text(cells).combine_chunks() for cells in table.fetch(range(len(table.names)))]
    cells = pa.concat_arrays(columns).fill_null("")
    filled = np.flatnonzero(pc.binary_length(cells).to_numpy())
    filled = filled[np.argsort(filled % len(columns[0]), kind="stable")]
    return _after_owners(filled % len(columns[0]), cells.take(filled), options, start, table.label)


def _from_keys(table: InMemory) -> tuple[dict[str, Any], int]:
    """A dict from each user to a list."""
    lists = [as_text(cells).combine_chunks() for cells in table.fetch(range(len(table.names)))]
    users = pa.array(table.names).take(np.repeat(np.arange(len(lists)), [len(items) for items in lists]))
    return {"user": users, "item": pa.concat_arrays(lists)}, len(lists)


def _after_owners(rows: Longs, members: Any, options: Options, start: int, label: str) -> tuple[dict[str, Any], int]:
    is_first = np.diff(rows, prepend=-1) > 0
    rows, count = is_first.cumsum() - 1, int(is_first.sum())
    sizes = np.bincount(rows, minlength=count) - 1
    owners, is_data = _owners(members.filter(is_first), None, options.user, sizes, start, label, "lists")
    keep = ~is_first | is_data
    return {"user": owners.take(rows[keep]), "item": members.filter(keep)}, count


def _members(lists: Any) -> tuple[Longs, Any]:
    """The members that are not empty, and each one's row."""
    members = pc.utf8_trim(pc.list_flatten(lists), " \t'\"")
    filled = pc.greater(pc.binary_length(members), 0).to_numpy(zero_copy_only=False)
    return pc.list_parent_indices(lists).to_numpy()[filled], members.filter(filled)


def _from_cells(table: Table, samples: dict[int, Sample], options: Options, start: int) -> tuple[dict[str, Any], int]:
    """One column holds the lists. The others go with each member."""
    lists = [at for at, sample in samples.items() if sample.has_lists]
    choices = {"user": options.user, "item": options.item}
    wanted = {role: choice for role, choice in choices.items() if table.named or choice is not None}
    found = roles.assign(table.names, table.named, wanted, table.label)
    if len(table.names) == 2:
        found.setdefault("item", lists[0] if len(lists) == 1 else 1 - found.get("user", 0))
        found |= {} if options.user is False else {"user": 1 - found["item"]}
    elif len(lists) == 1:
        found.setdefault("item", lists[0])
    roles.require(found, ["item"] if options.user is False else ["item", "user"], table.names, table.label)
    positions = [at for at in samples if at in found.values() or (at not in lists and len(samples[at].text))]
    positions += [at for at in found.values() if at not in positions]
    blocks = [[as_text(cells) for cells in block()] for block in table.blocks(positions)]
    columns = {
        at: pa.chunked_array([chunk for block in blocks for chunk in block[n].chunks], pa.large_string())
        for n, at in enumerate(positions)
    }
    text = pc.utf8_trim(columns.pop(found["item"]).combine_chunks().fill_null(""), "[]{}() ")
    users = columns.pop(found["user"]) if "user" in found else pa.array(start + np.arange(len(text)))
    start_text = "".join(text[:1000].to_pylist())
    is_typed = found["item"] in samples and pa.types.is_nested(samples[found["item"]].kind)
    mark = "|" if is_typed else next((mark for mark in "|;," if mark in start_text), " ")
    rows, members = _members(pc.split_pattern(text, mark))
    pairs = pd.DataFrame({"user": users.to_pandas(), "list": text.to_pandas()})
    if (repeats := pairs.duplicated().to_numpy()).any() and repeats.sum() == pairs.user.duplicated().sum():
        # A user's list is the same in each of their rows, so it is a history from before any of them.
        rows, members, columns = rows[~repeats[rows]], members.filter(~repeats[rows]), {}
    taken = {table.names[at]: cells.take(rows) for at, cells in columns.items()}
    if len(members) and matches(members, r".+-[01]").all():  # as MIND marks what was shown and what was clicked
        members, taken["clicked"] = pc.utf8_slice_codeunits(members, 0, -2), pc.utf8_slice_codeunits(members, -1)
    return taken | {"user": users.take(rows), "item": members}, len(text)
