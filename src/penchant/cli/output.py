"""Showing results: a table on a terminal, CSV in a pipe, or a file."""

import re
import stat
import sys
from collections.abc import Iterable
from itertools import chain
from typing import Any

import pyarrow as pa

from penchant.data.column import is_text
from penchant.io.replace import user_path
from penchant.io.write import write_csv, write_table
from penchant.model.base import Model

_MOST_ROWS_SHOWN = 1000
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def note(text: object) -> None:
    print(text, file=sys.stderr)


def save(model: Model, path: str, *done: str) -> None:
    """What was `done` to the model is said only once it is in the file."""
    model.save(path)
    for line in done:
        note(line)
    note(f"Saved {path}")


def show(batches: Iterable[Any], path: str | None, histories_of: str | None = None) -> None:
    """`batches` are Arrow tables with the same columns; there is one at least.

    A file that shows the `histories_of` a model file's users is no more open than that is.
    """
    if path is not None:
        private = histories_of is not None and not user_path(histories_of).stat().st_mode & stat.S_IROTH
        note(f"Wrote {write_table(batches, path, private):,} rows to {path}.")
    elif sys.stdout.isatty():
        _print_table(batches)
    else:
        sys.stdout.flush()
        write_csv(batches, sys.stdout.buffer)


def _print_table(batches: Iterable[Any]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    rest = iter(batches)
    first = next(rest)
    rows: list[dict[str, Any]] = []
    for batch in chain([first], rest):
        rows += batch[: _MOST_ROWS_SHOWN + 1].to_pylist()
        if len(rows) > _MOST_ROWS_SHOWN:
            break
    shown = [name for name in first.column_names if name != "fallback" or any(row[name] for row in rows)]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for name in shown:
        is_words = is_text(first[name]) or pa.types.is_boolean(first[name].type)
        table.add_column(name, justify="left" if is_words else "right", overflow="fold", no_wrap=not is_words)
    for row in rows[:_MOST_ROWS_SHOWN]:
        table.add_row(*(Text(_cell(row[name])) for name in shown))
    Console().print(table)
    if len(rows) > _MOST_ROWS_SHOWN:
        note(f"These are the first {_MOST_ROWS_SHOWN:,} rows. Use -o FILE or a pipe for all of them.")


def _cell(value: object) -> str:
    """Control characters in an id or a title would be commands to the terminal."""
    if isinstance(value, float):
        return f"{value:.4f}"
    return "" if value is None else _CONTROL.sub(" ", str(value))
