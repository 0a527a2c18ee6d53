"""The Netflix Prize's files. In its ratings, a line such as `17:` names the movie of the rows below it."""

import csv
import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow.compute as pc

from penchant.errors import DataError
from penchant.io.layout import Layout
from penchant.io.tables import Block, InMemory
from penchant.io.text_files import parse_block
from penchant.io.text_stream import TextStream

_MOVIE = re.compile(r"\s*\d+:\s*")
_MOVIE_ENDS = (b":\n", b":\r")
_TITLED = re.compile(r"\d+,(?:(?:18|19|20)\d\d|NULL),(.+)")
# By the cells in a row: the probe set, the qualifying set, and the ratings.
_NAMES = {1: ["movie", "user"], 2: ["movie", "user", "date"], 3: ["movie", "user", "rating", "date"]}


def netflix_names(lines: list[str]) -> list[str] | None:
    """The columns of a file that starts with these lines, if it has this layout."""
    filled = [line for line in lines if line.strip()]
    if not filled or not _MOVIE.fullmatch(filled[0]):
        return None
    row = next((line for line in filled if not _MOVIE.fullmatch(line)), "1,5,2005-09-06").split(",")
    if not row[0].strip().isdecimal():
        return None
    return _NAMES[3][:3] if len(row) == 2 and "-" not in row[1] else _NAMES.get(len(row))


def are_netflix_titles(lines: list[str]) -> bool:
    """Whether these are movies, each with its number, its year and a title, in which commas need no quotes."""
    rows = [_TITLED.fullmatch(line) for line in lines if line.strip()]
    return all(rows) and len(rows) < 2 * sum(bool(re.search(r"[^\W\d]", row[1])) for row in rows if row)


def netflix_titles(stream: TextStream) -> InMemory:
    lines = filter(bytes.strip, b"".join(stream.blocks()).splitlines())
    rows = [[*next(csv.reader([line.decode()])), "", ""] for line in lines]
    columns = [[row[0] for row in rows], [row[1] for row in rows], [",".join(row[2:]).rstrip(",") for row in rows]]
    return InMemory(stream.label, ["movie", "year", "title"], columns, ",")


class NetflixFile:
    separator: str | None = ","
    named = True

    def __init__(self, stream: TextStream, lines: list[str], names: list[str]) -> None:
        self._stream, self.label, self.names = stream, stream.label, names
        self.expected_rows = stream.expected_rows(lines)
        self._layout = Layout(",", False, None, len(names) - 1, 0, 1.0)

    def blocks(self, positions: Sequence[int]) -> Iterator[Block]:
        heading = b""
        for lines in self._stream.blocks():
            block = heading + (lines.replace(b" ", b"") if b" " in lines else lines)
            yield partial(self._cells, block, positions)
            colon = max(map(block.rfind, _MOVIE_ENDS))
            heading = block[max(block.rfind(end, 0, colon) for end in (b"\n", b"\r")) + 1 : colon + 2]

    def _cells(self, block: bytes, positions: Sequence[int]) -> list[Any]:
        width = self._layout.width
        for end in _MOVIE_ENDS:  # Padded, a movie's line is a row like the others.
            block = block.replace(end, b":" + b"," * (width - 1) + end[1:])
        cells, ragged = parse_block(self._stream, self._layout, block, range(width), quoted=False)
        if ragged:  # It may have been a movie's line, so it cannot be left out.
            raise DataError(f"The line {ragged[0].text[:80]!r} of {self.label} is neither a movie nor a row. Mend it.")
        is_movie = pc.ends_with(cells[0], ":").to_numpy()
        movies = pc.utf8_rtrim(cells[0].filter(is_movie), ":").take(np.cumsum(is_movie)[~is_movie] - 1)
        return [cells[at - 1].filter(~is_movie) if at else movies for at in positions]
