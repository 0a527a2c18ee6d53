"""What the numbers in the data mean: ratings or counts, their scale, and which of them are likes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from penchant.data.column import Column, is_number, is_text, matches
from penchant.errors import SettingError, check_choice
from penchant.linalg.csr import CSR
from penchant.runtime.jit import Flags, Floats
from penchant.runtime.pool import run, spans

Kind = Literal["ratings", "counts"]
Strength = Literal["binary", "log", "raw"]

LARGEST_VALUE = 1e12
WORDS = dict.fromkeys(("true", "yes", "like", "liked", "positive", "up", "good", "y", "t"), "1")
WORDS |= dict.fromkeys(("false", "no", "dislike", "disliked", "negative", "down", "bad", "n", "f"), "0")
_USUAL_ENDS = (1.0, 5.0, 7.0, 10.0, 20.0, 100.0)
_TINY = float(np.finfo(np.float32).tiny)
_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"


@dataclass(frozen=True)
class Scale:
    kind: Kind
    low: float
    high: float
    liked: float | None = None
    """The least value that is a like, where the user has said."""
    stated: bool = False
    """Whether the user gave the ends, rather than the data."""
    weighted: bool = False
    """Whether the counts carry weights of events or of age, which no model may then ignore by default."""
    faded: bool = False

    def __post_init__(self) -> None:
        check_choice("kind of values", self.kind, ("ratings", "counts"))
        for number in (self.low, self.high, 0 if self.liked is None else self.liked):
            if not isinstance(number, Real) or not abs(float(number)) < 1e30:
                raise SettingError(f"A limit on values must be a number, not {number!r}.")

    @classmethod
    def of(cls, values: Floats | None, kind: Kind | None, liked: float | None) -> Self:
        """The scale of `values`. Without a `kind`, their spread decides it."""
        liked = float(liked) if isinstance(liked, Real) else liked
        if values is None:
            return cls(kind or "counts", 1.0, 1.0, liked)
        low, high = float(values.min()), float(values.max())
        kind = kind or kind_by_spread(low, high, len(values), lambda limit: np.count_nonzero(values <= limit))
        return cls(kind, low, high, liked)

    def covering(self, values: Floats) -> Self:
        return replace(self, low=min(self.low, float(values.min())), high=max(self.high, float(values.max())))

    @property
    def limits(self) -> tuple[float, float]:
        """The ratings that can still come: up to the ends of the usual scale that those so far lie on."""
        if self.stated:
            return self.low, self.high
        low = -usual_end(-self.low) if self.low < 0 else 0.0 if self.low < 0.5 else 0.5
        return low, usual_end(self.high)

    def outside(self, values: Floats) -> Flags:
        """Which values are ratings on some other scale."""
        low, high = self.limits if self.kind == "ratings" else (-np.inf, np.inf)
        return (values < np.float32(low)) | (values > np.float32(high))

    @property
    def is_predictable(self) -> bool:
        """Whether these are ratings that differ."""
        return self.kind == "ratings" and self.low < self.high

    def _rating_at(self, share: float) -> float:
        # A file of only fours and fives is still on a scale that starts at one.
        bottom = self.low if self.stated else min(self.low, 1.0)
        return bottom + share * (self.high - bottom)

    @property
    def least_like(self) -> float:
        if self.liked is not None:
            return self.liked
        return self._rating_at(0.5) if self.kind == "ratings" else _TINY

    @property
    def plain_like(self) -> float:
        """The value of an item that a history lists without one."""
        return max(self._rating_at(0.75) if self.kind == "ratings" else 1.0, self.least_like)

    def is_like(self, values: Floats) -> Flags:
        return values >= np.float32(self.least_like)

    def likes(self, histories: CSR) -> CSR:
        """The liked entries, each with its count. A liked rating counts once."""
        liked = histories.where(self.is_like(histories.data))
        return liked.with_values(self.counts(liked.data))

    @property
    def usual_strength(self) -> Strength:
        return "log" if self.weighted else "binary"

    def strengths(self, histories: CSR, strength: Strength) -> CSR:
        """The liked entries, each as 1, as log₂(1 + value) or as its value."""
        liked = histories.where(self.is_like(histories.data))
        if strength == "binary":
            return liked.with_values(np.ones_like(liked.data))
        # On a scale that dips below zero, a like is measured from its bottom.
        values = liked.data - np.float32(min(self.low, 0) if self.least_like <= 0 else 0)
        if self.faded and strength == "log":
            # Someone who has been away still has tastes, and still shows which items go together.
            lengths = liked.lengths()
            strongest = np.maximum.reduceat(values, liked.indptr[:-1][lengths > 0])
            values = values / np.repeat(np.minimum(strongest, 1), lengths[lengths > 0])
        return liked.with_values(values if strength == "raw" else np.log1p(values) / np.log(np.float32(2)))

    def counts(self, likes: Floats) -> Floats:
        return likes if self.kind == "counts" and self.least_like > 0 else np.ones_like(likes)


def usual_end(rating: float) -> float:
    return next((end for end in _USUAL_ENDS if rating <= end), None) or 10.0 ** np.ceil(np.log10(rating))


def kind_by_spread(low: float, high: float, size: int, count_up_to: Callable[[float], Any]) -> Kind:
    """Counts crowd at the bottom of their range; ratings spread over it or crowd near the top."""
    return "counts" if high > 100 or 2 * count_up_to(low + (high - low) / 5) > size else "ratings"


def read_numbers(column: Column, decimal: str | None, blank: float) -> Floats:
    """The column as numbers, with `blank` for an empty cell and NaN for any other that is not one."""
    cells = column.cells
    if is_number(cells):
        return _usable(cells, cells, blank)
    distinct = cells = column.encoded[0]
    if is_text(distinct):
        distinct = plain_numbers(column, distinct, decimal)
    elif pa.types.is_temporal(distinct.type) or pa.types.is_binary(distinct.type):
        raise column.error(0, "is not a number")
    return column.spread(_usable(distinct.cast(pa.float64()), cells, blank))


def _usable(numbers: Any, cells: Any, blank: float) -> Floats:
    values = np.empty(len(numbers), np.float32)

    def convert(span: slice) -> None:
        part = values[span]
        with np.errstate(over="ignore"):
            part[:] = numbers[span].to_numpy(zero_copy_only=False)
        if not -LARGEST_VALUE <= part.min() <= part.max() <= LARGEST_VALUE:
            part[abs(part) > LARGEST_VALUE] = np.nan

    run(convert, spans(len(values), 1 << 18))
    if cells.null_count:
        values[cells.is_null().to_numpy(zero_copy_only=False)] = blank
    return values


def plain_numbers(column: Column, text: Any, decimal: str | None) -> Any:
    """The column's distinct cells, given as `text`, without their thousands marks; null where they are no numbers."""
    text = pc.utf8_trim_whitespace(pc.utf8_normalize(text, "NFKC"))
    decimal = decimal or _decimal_mark(column, text)
    thousands = "," if decimal == "." else "."
    grouped = matches(text, rf"[+-]?[1-9]\d{{0,2}}(?:[{thousands} ]\d{{3}})+(?:[{decimal}]\d*)?")
    text = pc.if_else(grouped, pc.replace_substring_regex(text, rf"[^\d{decimal}+-]", ""), text)
    text = pc.replace_substring(text, decimal, ".")
    numbers = pc.if_else(matches(text, _NUMBER), text, None)
    words = pc.index_in(pc.utf8_lower(text), pa.array(list(WORDS), text.type))
    if words.null_count == len(words):
        return numbers
    is_word, is_more = words.is_valid(), pc.greater(numbers.cast(pa.float64()), 1).fill_null(False)
    n_words, n_more = (column.spread(marks.to_numpy(zero_copy_only=False)).sum() for marks in (is_word, is_more))
    # Among stars, "good" is not the lowest rating.
    return pc.coalesce(pa.array(WORDS.values(), text.type).take(words), numbers) if n_words > n_more else numbers


def _decimal_mark(column: Column, text: Any) -> str:
    """The mark that some cell proves; 1,234 alone proves nothing, nor does 1.234 among semicolons."""
    doubtful = matches(text, r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
    proofs = (r"[+-]?[\d,]*\.\d+|[+-]?\d+(?:,\d{3}){2,}", r"[+-]?[\d.]*,\d+|[+-]?\d+(?:\.\d{3}){2,}")
    points, commas = (matches(text, proof) & ~doubtful for proof in proofs)
    if points.any() and commas.any():  # The rows that have the rarer mark are the odd ones.
        points, commas = (column.spread(marks.view(np.uint8)) for marks in (points, commas))
    if points.any() or commas.any():
        return "." if np.count_nonzero(points) >= np.count_nonzero(commas) else ","
    if column.separator != ";":
        doubtful &= matches(text, ".*,.*")
    column.refuse(
        doubtful, "could be thousands or a fraction; say which is the decimal mark with decimal='.' or decimal=','"
    )
    return "."
