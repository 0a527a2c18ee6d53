"""Excel and OpenDocument workbooks, whose cells are read as the text that a CSV file would hold."""

from collections.abc import Callable, Collection
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from penchant.data.column import is_text, matches
from penchant.errors import DataError, extra
from penchant.io.layout import find_header
from penchant.io.locations import File
from penchant.io.tables import InMemory, Table
from penchant.io.text_files import TextOptions

SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_START_ROWS = 100
_NO_DATE = r"^1899-12-3[01] "  # what a cell with only a time of day gets


def open_workbook(file: File, options: TextOptions, chosen: Collection[str], suits: Callable[[Table], bool]) -> Table:
    """The sheet that `options` names, or else the only one that `suits`."""
    fastexcel, path = extra("fastexcel", "excel"), file.label
    try:
        book = fastexcel.read_excel(file.head(file.size))
        names = book.sheet_names if options.sheet is None else [_named(book.sheet_names, options.sheet, path)]
        sheets = {name: _sheet(book, name, f"sheet {name!r} of {path}", options.header, chosen) for name in names}
    except fastexcel.FastExcelError:
        raise DataError(f"{path} is a damaged workbook. Save it again.") from None
    filled = {name: sheet for name, sheet in sheets.items() if sheet is not None}
    if not filled:
        raise DataError(f"{path} is empty." if options.sheet is None else f"Sheet {names[0]!r} of {path} is empty.")
    suitable = [name for name, sheet in filled.items() if suits(sheet)]
    candidates = suitable or [name for name, sheet in filled.items() if len(sheet.names) > 1] or list(filled)
    if len(candidates) > 1:
        raise DataError(
            f"Sheets {' and '.join(map(repr, candidates))} of {path} could each be the table. "
            "Choose one with sheet=, or save it as a file of its own."
        )
    return filled[candidates[0]]


def _named(names: list[str], choice: str | int, path: str) -> str:
    for name in sorted(names, key=lambda name: name != choice):
        if name.casefold() == str(choice).casefold() and isinstance(choice, str):
            return name
    if str(choice).isdecimal() and int(choice) < len(names):
        return names[int(choice)]
    raise DataError(f"There is no sheet {choice!r} in {path}, which has {', '.join(map(repr, names))}.")


def _sheet(book: Any, name: str, label: str, header: bool | None, chosen: Collection[str]) -> Table | None:
    grid = book.load_sheet(name, header_row=None, dtypes="string").to_arrow()
    start = zip(*(cells[:_START_ROWS].fill_null("").to_pylist() for cells in grid.columns), strict=True)
    rows = {at: cells for at, row in enumerate(start) if any(cells := [cell.strip() for cell in row])}
    if not rows:
        return None
    first, header = find_header(list(rows.values()), grid.num_columns, header, chosen)
    top = list(rows)[first]
    body = {at: cells[top + header :] for at, cells in enumerate(grid.columns)}
    body = {at: cells for at, cells in body.items() if cells.null_count < len(cells) or (header and rows[top][at])}
    columns = [_exact(book, name, at, cells) for at, cells in body.items()]
    # Numbers that were typed as text may have points between thousands, as those among semicolons may.
    doubtful = any(
        _may_be_thousands(cells) and is_text(_typed(book, name, at, len(cells))) for at, cells in body.items()
    )
    return InMemory(
        label, [rows[top][at] for at in body] if header else range(len(body)), columns, ";" if doubtful else "\t"
    )


def _may_be_thousands(cells: Any) -> bool:
    grouped = matches(cells, r"[1-9]\d{0,2}\.\d{3}")
    return bool(grouped.any()) and not (matches(cells, r"-?\d*\.\d+") & ~grouped).any()


def _typed(book: Any, sheet: str, at: int, count: int) -> Any:
    """The last `count` cells of a column, in the type that the workbook holds."""
    above = len(book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="string").to_arrow()) - count
    return book.load_sheet(sheet, header_row=None, skip_rows=above, schema_sample_rows=None).to_arrow().column(at)


def _exact(book: Any, sheet: str, at: int, cells: Any) -> Any:
    if pc.any(pc.starts_with(cells, "1899-")).as_py():
        return pc.replace_substring_regex(cells, _NO_DATE, "")
    if matches(cells, r"\d{16,}").any():
        # Stored as numbers, these have lost their last digits. As floats they are refused where they are ids.
        typed = _typed(book, sheet, at, len(cells))
        if pa.types.is_floating(typed.type):
            return typed
    return cells
