"""How a block of delimited text uses quotes. Arrow's parser takes any use without an error, right or wrong."""

import re
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc


@dataclass(frozen=True)
class Quotes:
    delimiter: int
    backslashes: bool = False
    """Whether a quote inside a cell is written as \\", as Spark does, rather than twice."""

    def rows_end(self, block: bytes) -> int:
        """Where the last whole row ends."""
        cell, delimiter = self._cell(multiline=True, goes_on=True), self._delimiter
        return _matched(block, rf"(?:{cell}{delimiter})*{cell}(?:\r\n|\n|\r)")

    def cells_end(self, block: bytes, multiline: bool, goes_on: bool) -> int:
        """Where the first cell starts that is not closed, spans lines or goes on after its closing quote.

        `multiline` and `goes_on` allow the last two. Without such a cell, it is the end of the last whole one.
        """
        return _matched(block, rf"{self._cell(multiline, goes_on)}[{self._delimiter}\r\n]")

    def doubled(self, block: bytes) -> bytes:
        """The block as CSV usually has it."""
        if not self.backslashes:
            return block
        return re.sub(rb'\\"|\\\\(?=\\*")', lambda found: b'""' if found[0] == b'\\"' else b"\\", block)

    @property
    def _delimiter(self) -> str:
        return rf"\x{self.delimiter:02x}"

    def _cell(self, multiline: bool, goes_on: bool) -> str:
        ends = "" if multiline else r"\r\n"
        inside = rf'[^"\\{ends}]|\\(?s:.)' if self.backslashes else rf'[^"{ends}]'
        bare = rf'[^"{self._delimiter}\r\n][^{self._delimiter}\r\n]*'
        return rf'(?:"(?:{inside}|"")*"{f"(?:{bare})?" if goes_on else ""}|{bare}|)'


def _matched(block: bytes, pattern: str) -> int:
    """The length of the repeats of `pattern` with which `block` starts. Arrow's engine takes linear time."""
    rest = pc.replace_substring_regex(pa.array([block], pa.large_binary()), rf"\A(?:{pattern})*", "")
    return len(block) - rest[0].as_buffer().size
