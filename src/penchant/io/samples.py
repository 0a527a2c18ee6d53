"""What the first rows of a column look like. A few odd cells change no answer."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from penchant.data.column import decoded, matches
from penchant.data.times import CLOCK, MONTH
from penchant.data.values import WORDS
from penchant.errors import PenchantError
from penchant.io.locations import reading
from penchant.io.tables import InMemory, ReadAgain, Table
from penchant.runtime.jit import Doubles

BLANKS = ("", "na", "n/a", "nan", "null", "none", "?", "-", r"\n")
_ROWS = 500
_NUMBER = r"[+-]?(?:\d+|\d*[.,]\d+)(?:[eE][+-]?\d+)?"
DATE = (
    r"(?i)(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/]\d\d(?:\d\d)?|\d\d?\.\d\d?\.\d{4}|\d\d\.\d\d\.\d\d)"
    r"(?:[ T,].*)?"
    rf"|(?:[a-z]+,? )?(?:\d\d?[-/. ]+{MONTH}|{MONTH}[-/. ]+\d\d?)[-/., ]+\d\d.*"
)
_EPOCH = (
    r"(?:[3-9]\d{8}|[12]\d{9})(?:\d{3}){0,3}(?:\.\d*)?|1\.\d+e\+?(?:0?9|12|15|18)"
    r"|(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d(?:\d{6})?"  # or a date's digits
)
_ID = r"""['"]?[\w.:-]*\d[\w.:-]*['"]?"""


@dataclass(frozen=True)
class Sample:
    text: Any
    """The cells that are not blank, as Arrow text."""
    kind: Any
    """Their Arrow type."""

    def _mostly(self, pattern: str) -> bool:
        return len(self.text) > 0 and bool(matches(self.text, pattern).mean() > 0.5)

    @property
    def has_dates(self) -> bool:
        return self._mostly(DATE)

    @property
    def has_epoch_times(self) -> bool:
        return self._mostly(_EPOCH)

    @property
    def has_times(self) -> bool:
        return self.has_dates or self.has_epoch_times

    @property
    def has_times_of_day(self) -> bool:
        return self._mostly(f"(?i){CLOCK}")

    @property
    def has_numbers(self) -> bool:
        """Or words that stand for them, such as yes and no."""
        return not pa.types.is_nested(self.kind) and self._mostly(f"(?i){_NUMBER}|{'|'.join(WORDS)}")

    @property
    def has_fractions(self) -> bool:
        return len(self.text) > 0 and bool(matches(self.text, r"[+-]?\d*[.,]\d*[1-9]\d*").mean() > 0.2)

    @cached_property
    def numbers(self) -> Doubles:
        return pc.replace_substring(self.text.filter(matches(self.text, _NUMBER)), ",", ".").cast("f8").to_numpy()

    @property
    def levels(self) -> list[str]:
        return pc.utf8_lower(self.text).unique().to_pylist()

    @property
    def has_stars(self) -> bool:
        """Whether the cells spread over 1 to 5, or 1 to 10, and end there."""
        numbers = self.numbers
        stars = numbers[(numbers >= 0.5) & (numbers * 2 % 1 == 0) & (numbers <= 10)]
        if len(stars) < max(20, 0.95 * len(self.text)):
            return False
        return len(np.unique(stars)) >= 4 and np.quantile(stars, 0.98, method="higher") in (5, 10)

    @property
    def has_lists(self) -> bool:
        """Whether a cell holds several ids. Text without digits is more likely a title."""
        if pa.types.is_nested(self.kind) or self._mostly(r"""\[\s*(?:['"\d].*)?\]"""):
            return True
        if not self._mostly(rf"{_ID}(?:[ ,;|]+{_ID})+") or self.has_dates:
            return False
        lengths = [len(re.split("[ ,;|]+", cell)) for cell in self.text.to_pylist()]
        return max(lengths) > 2


def as_text(cells: Any) -> Any:
    """Cells of any type as Arrow text without spaces around it; a list's members with `|` between them."""
    cells = decoded(cells) if pa.types.is_dictionary(cells.type) else cells
    if pa.types.is_nested(cells.type):
        cells = pc.binary_join(cells.cast(pa.list_(pa.string())), "|")
    return pc.utf8_trim_whitespace(cells.cast(pa.large_string()))


def is_blank(text: Any) -> Any:
    return pc.is_in(pc.utf8_lower(text.fill_null("")), pa.array(BLANKS, text.type)).to_numpy(zero_copy_only=False)


def samples_of(table: Table, positions: Sequence[int]) -> dict[int, Sample]:
    """A column that cannot be read gets an empty sample: if it is used, its error comes then."""
    try:
        with reading(table.label):
            return dict(zip(positions, map(_sample, _first_rows(table, positions)), strict=True)) if positions else {}
    except PenchantError:
        if len(positions) == 1:
            return {positions[0]: Sample(pa.array([], pa.large_string()), pa.null())}
        return {at: samples_of(table, [at])[at] for at in positions}


def _sample(cells: Any) -> Sample:
    text = as_text(cells[:_ROWS]).combine_chunks()
    return Sample(text.filter(~is_blank(text)), cells.type)


def _first_rows(table: Table, positions: Sequence[int]) -> list[Any]:
    if isinstance(table, InMemory):
        return table.fetch(positions, _ROWS)
    while True:
        with suppress(ReadAgain):
            filled = (cells for block in table.blocks(positions) if len((cells := block())[0]))
            return next(filled, [pa.chunked_array([], pa.large_string())] * len(positions))
