"""What the first lines of a text file show: its separator, where its table starts and whether that has a header."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from penchant.data.roles import is_known_name

STAND_IN = "\x1f"  # for separators of several characters, which CSV parsers do not take
_SEPARATORS = ("\t", "::", ";", ",", "|", " ")  # Earlier ones win ties: `1;2;3,5` has a decimal comma.
_TITLE_LINES = 30
_is_number = re.compile(r"[+-]?[\d.,]*\d").fullmatch


@dataclass(frozen=True)
class Layout:
    separator: str
    quoted: bool
    names: list[str] | None
    width: int
    skipped_lines: int
    evenness: float
    lengths: int = 1
    """How many different numbers of cells the rows have."""


def find_layout(lines: list[str], separator: str | None, header: bool | None, chosen: Collection[str]) -> Layout:
    """`chosen` holds the names and positions by which the user has picked columns."""
    text = "".join(lines)
    candidates = [separator] if separator else [candidate for candidate in _SEPARATORS if candidate in text] or ["\t"]
    layouts = [_layout(lines, candidate, header, chosen) for candidate in candidates]
    return max(layouts, key=lambda layout: _plausibility(layout, chosen))


def delimiter_for(separator: str) -> str:
    return separator if len(separator.encode()) == 1 else STAND_IN


def with_stand_in(text: str, separator: str) -> str:
    """`text` with one character between cells."""
    if separator != " ":
        return text.replace(separator, delimiter_for(separator))
    text = text.replace("\t", " ")
    while "  " in text:
        text = text.replace("  ", " ")
    return text.replace(" \r", "\r").replace(" \n", "\n").replace("\n ", "\n").replace("\r ", "\r").strip(" ")


def _split(lines: list[str], separator: str) -> tuple[list[tuple[int, int, list[str]]], bool]:
    """The rows that are not blank, each with its first and its next line, and whether quotes are CSV's."""
    prepared = [with_stand_in(line, separator) + "\n" for line in lines]
    escapes = [(csv.QUOTE_MINIMAL, "\\")] if any('\\"' in line for line in lines) else []  # as Spark writes quotes
    dialects: list[Any] = [(csv.QUOTE_MINIMAL, None), *escapes, (csv.QUOTE_NONE, None)]
    for quoting, escape in dialects:
        reader = csv.reader(
            prepared, delimiter=delimiter_for(separator), quoting=quoting, escapechar=escape, strict=True
        )
        rows, first = [], 0
        try:
            for cells in reader:
                if any(cell.strip() for cell in cells):
                    rows.append((first, reader.line_num, [cell.strip() for cell in cells]))
                first = reader.line_num
        except csv.Error as error:
            # The sample may well end inside a quoted cell.
            if "end of data" not in str(error) or (escapes and not escape):
                continue
        break
    return rows, quoting == csv.QUOTE_MINIMAL


def _known_names(cells: Sequence[str], chosen: Collection[str]) -> int:
    return sum((cell.casefold() in chosen and not cell.isdecimal()) or is_known_name(cell) for cell in cells)


def _layout(lines: list[str], separator: str, header: bool | None, chosen: Collection[str]) -> Layout:
    rows, quoted = _split(lines, separator)
    if not rows:
        return Layout(separator, quoted, None, 1, 0, 0.0)
    width, agreeing = Counter(len(cells) for *_, cells in reversed(rows)).most_common(1)[0]
    start, header = find_header([cells for *_, cells in rows], width, header, chosen)
    first, following, cells = rows[start]
    evenness = min(1.0, agreeing / (len(rows) - start))
    lengths = len({len(cells) for *_, cells in rows[start:]})
    if header:
        return Layout(separator, quoted, cells, max(width, len(cells)), following, evenness, lengths)
    return Layout(separator, quoted, None, width, first, evenness, lengths)


def find_header(rows: list[list[str]], width: int, header: bool | None, chosen: Collection[str]) -> tuple[int, bool]:
    """The row at which the table starts, among some that are not blank, and whether that is a header."""
    start = _start(rows, width, header, chosen)
    return start, _is_header(rows[start], rows[start + 1 :], chosen) if header is None else header


def _start(rows: list[list[str]], width: int, header: bool | None, chosen: Collection[str]) -> int:
    """A header settles where the table starts. Without one, only lines of a single text are titles."""
    below_data = False
    for at, cells in enumerate(rows[: _TITLE_LINES if header is not False else 0]):
        if len(cells) > 1 and not any(map(_is_number, cells)):
            # Under what could be a row of data, a few familiar words may be another.
            needed = max(2, len(cells)) if below_data else 2
            if _known_names(cells, chosen) >= needed:
                return at
        below_data |= sum(map(bool, cells)) == width
    starts = (at for at, cells in enumerate(rows) if sum(map(bool, cells)) > 1 or any(map(_is_number, cells)))
    return next(starts, 0) if width > 1 else 0


def _is_header(cells: list[str], below: list[list[str]], chosen: Collection[str]) -> bool:
    known = _known_names(cells, chosen)
    if known >= 2:
        return True
    over_numbers = [
        cell for cell, *column in zip(cells, *below, strict=False) if column and all(map(_is_number, column))
    ]
    if any(map(_is_number, cells)):
        return _known_names(over_numbers, chosen) > 0
    return any(over_numbers) or (known > 0 and not any(choice.isdecimal() for choice in chosen))


def _plausibility(layout: Layout, chosen: Collection[str]) -> tuple[bool, bool, bool, float]:
    known = _known_names(layout.names or (), chosen)
    is_table = layout.width > 1 and layout.evenness > 0.5
    # Spaces also occur inside cells, so they separate only where nothing else does.
    return known >= 2, is_table, is_table and layout.separator != " ", round(layout.evenness, 1)
