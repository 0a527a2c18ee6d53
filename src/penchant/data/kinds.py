"""What kind of thing a column of attributes holds, and its cells read as that."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, cast
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from penchant.data.attributes import JOINER, Attribute
from penchant.data.column import is_text, matches
from penchant.data.ids import canonical
from penchant.data.roles import has_role
from penchant.data.times import in_seconds, read_times, ticks_per_day
from penchant.data.values import plain_numbers
from penchant.data.words import UNSPACED, Terms, words_of
from penchant.errors import DataError
from penchant.runtime.jit import Doubles, Longs

type Kind = Literal["category", "text", "number", "flag", "date"]
IGNORE = "ignore"
KINDS = ("category", "text", "number", "date", IGNORE)
"""What a user can say of a column."""

BLANKS = frozenset(("", "na", "n/a", "nan", "null", "none", "unknown", "?", "-"))
ANSWERS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0, "y": 1.0, "n": 0.0}
_is_date = re.compile(r"\w{1,9}[-/. ]\w{1,9}[-/.,]? ?\d{2,4}(?:[ T]\d.*)?").fullmatch
_CODE_NAME = re.compile(r"(?:^|[\W_])(?i:id|no|nr)$|[a-z](?:Id|ID)$|(?i:code|zip|postal)")
_SAMPLE = 1000
_WORDS_OF_A_TITLE, _WORDS_OF_PROSE = 1.5, 6


def plain_text(cell: object) -> str:
    """The form in which two cells are compared."""
    return "" if cell is None or cell != cell else normalize("NFC", str(canonical(cell)).strip().casefold())


def _split(text: str, joiner: str) -> list[str]:
    return [name for part in (text.split(joiner) if joiner else [text]) if (name := part.strip())]


def _joiner(texts: list[str]) -> str:
    """Commas and semicolons also occur inside one value, so they join several only if that gives fewer names."""
    if any(JOINER in text for text in texts):
        return JOINER
    distinct = set(texts) - {""}
    shorter = (mark for mark in ";," if len({name for text in distinct for name in _split(text, mark)}) < len(distinct))
    return next(shorter, "")


@dataclass(frozen=True, eq=False)
class Cells:
    """A column of attributes. Every array here has an entry for each of its distinct cells."""

    name: str
    attribute: Attribute

    @property
    def is_ignored(self) -> bool:
        """Whether it is only for rules, and no model is to learn from it."""
        return self.attribute.kind == IGNORE

    @cached_property
    def kind(self) -> Kind:
        given = None if self.is_ignored else self.attribute.kind
        if given in ("category", "text", "date"):
            return cast(Kind, given)
        if given is None and self.attribute.distinct.null_count == len(self.attribute.distinct):
            return "category"  # Any value may yet come.
        if given is None and self._may_be_dates and self.seconds is not None:
            return "date"
        if (given or not _CODE_NAME.search(self.name)) and (numbers := self.numbers) is not None:
            return "flag" if np.isin(numbers[~np.isnan(numbers)], (0, 1)).all() else "number"
        return "text" if self._is_free_text else "category"

    @cached_property
    def counts(self) -> Longs:
        """How many rows have each cell."""
        return np.bincount(self.attribute.codes + 1, minlength=len(self.attribute.distinct) + 1)[1:]

    @cached_property
    def texts(self) -> list[str]:
        return list(map(plain_text, self.attribute.distinct.to_pylist()))

    @cached_property
    def whole_texts(self) -> Any:
        """`texts`, for Arrow."""
        return pa.array(self.texts, pa.large_string())

    @cached_property
    def joiner(self) -> str:
        """What stands between several values in one cell, if any has several."""
        return JOINER if self.kind == "text" else _joiner(self.texts)

    def parted(self, joiner: str) -> list[list[str]]:
        return [_split(text.replace(joiner or JOINER, JOINER), JOINER) for text in self.texts]

    @cached_property
    def categories(self) -> Terms:
        return Terms.of_lists(self.parted(self.joiner)).merged()

    @cached_property
    def words(self) -> Terms:
        distinct = self.attribute.distinct
        return words_of(distinct if is_text(distinct) else self.whole_texts)

    @cached_property
    def numbers(self) -> Doubles | None:
        """NaN for blanks. None if any cell is something else, unless the user has said that these are numbers."""
        cells, insists = self.attribute.distinct, self.attribute.kind == "number"
        if pa.types.is_temporal(cells.type) or pa.types.is_binary(cells.type):
            return None
        if not is_text(cells):
            cells = cells.cast(pa.string()) if cells.type == pa.float32() else cells  # 19.99, and not 19.9899997
            numbers = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
            return np.where(np.isfinite(numbers), numbers, np.nan)
        if not insists and len(cells) > _SAMPLE and self._sample.numbers is None:
            return None
        if (spelled := self._spelled_numbers(insists)) is None:
            return None
        unread = self.attribute.distinct.filter(np.isnan(spelled)).to_pylist()
        return spelled if (insists and len(unread) < len(cells)) or set(map(plain_text, unread)) <= BLANKS else None

    def _spelled_numbers(self, insists: bool) -> Doubles | None:
        if (answers := ANSWERS | {"1": 1.0, "0": 0.0}).keys() >= set(self.texts) - BLANKS:
            return np.array([answers.get(text, np.nan) for text in self.texts])
        column = self.attribute.column(self.name)
        bare = pc.replace_substring_regex(self.attribute.distinct, r"^\D+$", "")  # such as up and down
        try:
            text = plain_numbers(column, bare, None)
        except DataError:  # 1,234 could be one number or two categories, and as a category it does no harm.
            if insists:
                raise
            return None
        numbers = text.cast(pa.float64()).to_numpy(zero_copy_only=False)
        return np.where(np.isfinite(numbers), numbers, np.nan)

    @cached_property
    def seconds(self) -> Doubles | None:
        """Epoch seconds, with NaN for blanks; None if the cells are no dates or epoch times."""
        distinct = self.attribute.distinct
        if distinct.null_count == len(distinct):
            return np.full(len(distinct), np.nan)
        if pa.types.is_time(distinct.type) or pa.types.is_duration(distinct.type):
            return None
        try:
            times = read_times(self.attribute.column(self.name), None)
        except DataError:
            return None
        known, seconds = np.isfinite(times), np.full(len(times), np.nan)
        if not known.any() or (per_day := ticks_per_day(times[known])) is None:
            return None
        seconds[known] = in_seconds(times[known], per_day)
        return seconds

    def read_as(self, kind: str) -> Doubles:
        """`numbers` or `seconds`, or an error that shows a cell which is none."""
        if (found := self.seconds if kind == "date" else self.numbers) is None:
            odd = (text for text in self.texts if re.search(r"[^\d.+-]", text) and text not in BLANKS)
            raise DataError(f"{self.name!r} takes a {kind}, not {next(odd, self.texts[0])!r:.60}.")
        return found

    @cached_property
    def _sample(self) -> Cells:
        codes = self.attribute.codes
        return Cells(self.name, replace(self.attribute, codes=codes[:: 1 + len(codes) // _SAMPLE]).compacted())

    @property
    def _may_be_dates(self) -> bool:
        distinct = self.attribute.distinct
        if pa.types.is_temporal(distinct.type) or has_role(self.name, "time"):
            return True
        texts = distinct[:100].to_pylist() if is_text(distinct) else []
        filled = [text.strip() for text in texts if plain_text(text) not in BLANKS]
        return bool(filled) and all(map(_is_date, filled))

    @property
    def _is_free_text(self) -> bool:
        """Values of many words are; and so are those of a few, if most rows have their own."""
        if not is_text(self.attribute.distinct):
            return False
        texts = self._sample.texts
        joiner = _joiner(texts)
        if not (names := sorted({name for text in texts for name in _split(text, joiner)})):
            return False
        unspaced = matches(pa.array(names), f"(?s).*{UNSPACED}.*")
        words = np.where(unspaced, [len(name) / 2 for name in names], [len(name.split()) for name in names]).mean()
        rows = self.counts[self.attribute.distinct.is_valid().to_numpy(zero_copy_only=False)].sum()
        are_own = 2 * len(self.attribute.distinct) * len(names) / len(texts) > rows
        return bool(words >= (_WORDS_OF_A_TITLE if are_own else _WORDS_OF_PROSE))
