"""Users' own ids, and the dense indices that stand for them inside.

`1`, `1.0` and `"1"` name the same id; `"007"` and `"7"` do not. The number 7 finds "007" where "7" is no id.
"""

import re
import unicodedata
from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from typing import Any, Literal, Self
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from penchant.data.column import Column, is_text, matches, text_buffers
from penchant.data.lexicon import Lexicon, sorting_keys
from penchant.data.spreadsheet import unescaped
from penchant.errors import SettingError
from penchant.linalg.csr import inverse
from penchant.runtime.jit import Flags, Ints, Longs

Id = int | str
Side = Literal["user", "item"]
SIDES: tuple[Side, Side] = ("user", "item")

_FORMS: tuple[Literal["NFC", "NFD"], ...] = ("NFC", "NFD")  # macOS writes é as an e and an accent.
_FEW = 200  # ids that are found sooner one by one
_MOST_IN_A_DICT = 50_000  # A dict is quicker than a search, but takes time to build and memory in every process.
_PLAIN_INTEGER = r"(0|-?[1-9][0-9]{0,19})(?:\.0+)?"
_plain_integer = re.compile(_PLAIN_INTEGER).fullmatch


def canonical(name: object) -> Id:
    """The integer that `name` spells, or else its text."""
    if type(name) is int:
        return name
    if isinstance(name, str):
        return int(found[1]) if (found := _plain_integer(name)) else name
    if isinstance(name, int | np.integer) or (isinstance(name, float | np.floating) and name.is_integer()):
        return int(name)
    if isinstance(name, bytes):
        return canonical(_text_of(name))
    if isinstance(name, list | tuple | set | dict | np.ndarray | pd.Series):
        raise SettingError(f"An id is a whole number or text, not a {type(name).__name__}.")
    return str(name)


def _text_of(name: bytes) -> str:
    """Bytes as the text that they hold; or else as a UUID or a digest is written."""
    with suppress(UnicodeDecodeError):
        if (text := name.decode()).isprintable():
            return text
    return str(UUID(bytes=name)) if len(name) == 16 else name.hex()


class Ids:
    """Distinct ids in a fixed order that depends on the ids alone: by number if all are numbers."""

    def __init__(self, values: Any) -> None:
        """From a NumPy array, or from Arrow text, which becomes Python strings only if `values` is asked for."""
        is_arrow = isinstance(values, pa.Array)
        self.is_text, self._length = is_arrow or values.dtype == object, len(values)
        self.__dict__["text" if is_arrow else "values"] = values

    def __len__(self) -> int:
        return self._length

    @cached_property
    def values(self) -> NDArray[Any]:
        return self.text.to_numpy(zero_copy_only=False)

    @cached_property
    def text(self) -> Any:
        """The ids as an Arrow array of text."""
        return to_cells(self.values).cast(pa.large_string()).combine_chunks()

    @classmethod
    def encode(cls, column: Column) -> tuple[Self, Ints]:
        """The column's distinct ids, and each row's index among them."""
        distinct, codes = column.encoded
        column.refuse(
            distinct.is_null(nan_is_null=True).to_numpy(False),
            "is empty. Fill it in, or leave such rows out with read(invalid='drop')",
        )
        if pa.types.is_floating(distinct.type):
            distinct = _whole_numbers(column, distinct.to_numpy())
        elif not pa.types.is_integer(distinct.type) and not is_text(distinct):
            distinct = pa.array(
                [str(canonical(cell) if isinstance(cell, bytes) else cell) for cell in distinct.to_pylist()],
                pa.large_string(),
            )
        elif column.separator and is_text(distinct):
            distinct = unescaped(distinct)
            if ord("+") in text_buffers(distinct)[1]:
                problem = "has lost its last digits in a spreadsheet. Export the ids again, as text"
                column.refuse(matches(distinct, r"\d[.,]\d{1,5}E\+[1-9]\d"), problem)
        if is_text(distinct) and _has_accents(distinct):
            distinct = _either(distinct, pc.utf8_normalize(distinct, "NFC"))
        values, indices = _in_order(distinct, keep_text=not column.separator)
        in_place = len(values) == len(indices) and (indices[1:] > indices[:-1]).all()
        return cls(values), codes if in_place else column.spread(indices)

    @classmethod
    def of(cls, names: Any, what: str) -> tuple[Self, Ints]:
        """`encode` for ids that a caller lists. One id alone counts as a list of one."""
        if isinstance(names, str | bytes) or not isinstance(names, Iterable):
            names = [names]
        return cls.encode(Column(what, to_cells(names), lambda row: f"position {row + 1}"))

    def find(self, name: object) -> int:
        """The index of one id, or -1."""
        if self.is_text and isinstance(name, str) and (index := self._find_text(name)) >= 0:
            return index
        key = canonical(name)
        if self.is_text:
            index = self._find_text(str(key))
            if index < 0 and isinstance(key, str) and not key.isascii():
                return max(self._find_text(unicodedata.normalize(form, key)) for form in _FORMS)
            return self._padded.get(str(key), -1) if index < 0 and not isinstance(name, str) else index
        if isinstance(key, str):
            return -1
        numbers = self.values.data  # Its elements are Python integers, which no key can overflow.
        index = bisect_left(numbers, key)
        return index if index < len(numbers) and numbers[index] == key else -1

    def _find_text(self, name: str) -> int:
        if self._length <= _MOST_IN_A_DICT or self._lexicon is None:
            return self._indices.get(name, -1)
        return max(self._lexicon.find(name.encode("utf-8", "surrogatepass")), -1)

    def find_singly(self, names: Collection[object]) -> Ints:
        """`find` for each. It needs no kernel that `find` does not, so a warm server never waits for one."""
        return np.fromiter(map(self.find, names), np.int32, len(names))

    def find_each(self, names: Any, what: str) -> Ints:
        """The index of each id that a caller lists, or -1."""
        if isinstance(names, list | tuple | set | frozenset) and len(names) < _FEW:
            return self.find_singly(names)
        distinct, codes = self.of(names, what)
        return self.find_all(distinct)[codes]

    def find_all(self, others: Ids, exact: bool = False) -> Ints:
        """The index of each of `others`, or -1. If `exact`, a number does not find text with zeros in front."""
        if not len(self):
            return np.full(len(others), -1, np.int32)
        if self._has_type_of(others) and not self.is_text:
            return self._find_numbers(others.values)
        if len(others) < _FEW:
            return self.find_singly(others.text.to_pylist() if exact else others.values.tolist())
        if not self.is_text:
            numbers, fits = _spelled_numbers(others.text, self.values.dtype)
            return np.where(fits, self._find_numbers(numbers), np.int32(-1))
        found = self._find_texts(others.text)
        if len(missing := np.flatnonzero(found < 0)) and _has_points(text := others.text.take(missing)):
            found[missing] = self._find_texts(_without_points(text))
        for form in _FORMS if len(missing) and _has_accents(others.text) else ():
            missing = missing[found[missing] < 0]
            found[missing] = self._find_texts(pc.utf8_normalize(others.text.take(missing), form))
        if len(missing) and not (exact or others.is_text) and self._padded:
            found[missing] = self.find_singly(others.values[missing].tolist())
        return found

    @cached_property
    def _padded(self) -> dict[str, int]:
        """The ids such as 007 by their numbers, which is how pandas reads them, unless two have the same."""
        places = np.flatnonzero(matches(self.text, "0[0-9]+"))
        numbers = [name.lstrip("0") or "0" for name in self.text.take(places).to_pylist()]
        counts = Counter(numbers)
        return {number: at for number, at in zip(numbers, places.tolist(), strict=True) if counts[number] == 1}

    def padding(self) -> int:
        """The length to which zeros in front bring all the ids that are digits, if there is one; or else 0."""
        if not (self.is_text and self._padded):
            return 0
        lengths = pc.unique(pc.binary_length(self.text.filter(matches(self.text, "[0-9]+"))))
        return lengths[0].as_py() if len(lengths) == 1 else 0

    def _has_type_of(self, others: Ids) -> bool:
        return self.is_text == others.is_text and (self.is_text or self.values.dtype == others.values.dtype)

    def _find_numbers(self, numbers: NDArray[np.integer]) -> Ints:
        indices = self.values.searchsorted(numbers).clip(max=len(self) - 1)
        return np.where(self.values[indices] == numbers, indices, -1).astype(np.int32)

    def _find_texts(self, text: Any) -> Ints:
        if self._lexicon is None:
            return pc.index_in(text, self.text).fill_null(-1).to_numpy().copy()
        return np.maximum(self._lexicon.find_all(*text_buffers(text)), -1)

    def restate(self, others: Ids, found: Ints) -> Any:
        """`others` as these ids spell them, ready to become `Ids`, where `found` is `find_all(others)`."""
        if self.is_text:
            return pc.coalesce(self.text.take(pa.array(found, mask=found < 0)), others.text)
        if self._has_type_of(others):
            return others.values
        if (numbers := _integers(others.text)) is not None:
            return numbers
        names = others.values.astype(object)
        for kind in (np.uint64, np.int64):
            numbers, fits = _spelled_numbers(others.text, np.dtype(kind))
            names[fits] = numbers[fits]
        return names

    def union(self, other: Ids, exact: bool = False) -> tuple[Ids, Ints, Ints]:
        """The ids of both, and the new index of each of these and of `other`."""
        found = self.find_all(other, exact)
        is_new = found < 0
        if not is_new.any():
            return self, np.arange(len(self), dtype=np.int32), found
        new = other.subset(is_new)
        if not self.is_text:
            new = Ids(self.restate(new, found[is_new]))
        if not self.is_text and self._has_type_of(new):
            both = pa.array(np.concatenate([self.values, new.values]))
        elif not (exact or new.is_text) and new.values.min() >= 0 and (width := self.padding()):
            both = pa.concat_arrays([self.text, pc.utf8_lpad(new.text, width, "0")])
        else:
            both = pa.concat_arrays([self.text, new.text])
        values, indices = _in_order(both, keep_text=self.is_text, first=self._lexicon if self.is_text else None)
        found[~is_new], found[is_new] = indices[found[~is_new]], indices[len(self) :]
        return Ids(values), indices[: len(self)], found

    def listed(self, indices: NDArray[np.integer]) -> list[Any]:
        """A few ids as Python objects, without making objects of a million others."""
        if self._length <= _MOST_IN_A_DICT or not self.is_text:
            return self.values.take(indices).tolist()
        starts, characters = self._packed[0].data, self._packed[1].data
        return [str(characters[starts[at] : starts[at + 1]], "utf-8") for at in indices.tolist()]

    @cached_property
    def _packed(self) -> tuple[Longs, NDArray[np.uint8]]:
        return text_buffers(self.text)

    def subset(self, keep: Flags) -> Ids:
        return Ids(self.text.filter(keep) if self.is_text else self.values[keep])

    def take(self, indices: NDArray[np.integer]) -> Any:
        """These ids, as a frame's column."""
        return self._column.take(indices)

    @cached_property
    def _column(self) -> Any:
        if not self.is_text:
            return self.values
        return (pd.Series(self.values) if "values" in self.__dict__ else self.text.to_pandas()).array

    @cached_property
    def _indices(self) -> dict[object, int]:
        return dict(zip(self.values.tolist(), range(len(self)), strict=True))

    @cached_property
    def _lexicon(self) -> Lexicon | None:
        """None for text that is in another order, as that of negative numbers is."""
        return Lexicon.of(*self._packed)


def _in_order(cells: Any, keep_text: bool, first: Lexicon | None = None) -> tuple[Any, Ints]:
    """The distinct ids among integers or text, in order, and each cell's index. `first` is how the cells begin."""
    numbers = _integers(cells)
    if numbers is not None:
        order = np.argsort(numbers, kind="stable")  # This kind is quick on what is nearly in order.
        rising = numbers[order]
        is_new = np.append(True, rising[1:] != rising[:-1])[: len(rising)]
        values = pa.array(rising[is_new]).cast(pa.large_string()) if keep_text and is_text(cells) else rising[is_new]
    else:
        text = _without_twins(cells).cast(pa.large_string())
        if first and not first.by_length and text.equals(cells):
            return _inserted(text, first)
        order = _sorting(text)
        ordered = text.take(order)
        is_new = np.append(True, pc.not_equal(ordered[1:], ordered[:-1]).to_numpy(zero_copy_only=False))
        values = ordered.filter(is_new)
    indices = np.empty(len(cells), np.int32)
    indices[order] = is_new.cumsum(dtype=np.int32) - 1
    return values, indices


def _sorting(text: Any) -> Longs:
    """Numbers sort several times faster than text, so Arrow is left only the texts whose keys are equal."""
    keys = sorting_keys(*text_buffers(text))
    order = np.argsort(keys)
    repeats = np.diff(keys[order]) == 0
    if repeats.any():
        tied = np.append(repeats, False) | np.append(False, repeats)
        order[tied] = order[tied][pc.sort_indices(text.take(order[tied])).to_numpy()]
    return order


def _inserted(text: Any, first: Lexicon) -> tuple[Any, Ints]:
    """`_in_order` for distinct text, where only what follows `first` has to be sorted."""
    known = len(first.starts) - 1
    late = _sorting(text[known:]) + known
    order = np.insert(np.arange(known), ~first.find_all(*text_buffers(text.take(late))), late)
    return text.take(order), inverse(order.astype(np.int32))


def to_cells(values: Any) -> Any:
    """Any sequence as an Arrow chunked array. Mixed types become text, which loses no id."""
    if hasattr(values, "__arrow_c_stream__") and not isinstance(values, pd.Series):
        if str(getattr(values, "dtype", "")) in ("Int128", "UInt128", "Object"):  # polars' own types
            return to_cells(values.to_list())
        return pa.chunked_array(values)
    if not isinstance(values, np.ndarray | pd.Series | pd.Index | pa.Array):
        values = list(values)
    try:
        cells = pa.array(values, from_pandas=True)
    except pa.ArrowException, OverflowError:
        cells = pa.array([None if pd.isna(cell) is True else str(canonical(cell)) for cell in values])
    return cells if isinstance(cells, pa.ChunkedArray) else pa.chunked_array([cells])


def _has_points(text: Any) -> bool:
    return ord(".") in text_buffers(text)[1] and pc.any(pc.match_substring(text, ".0")).as_py()


def _has_accents(text: Any) -> bool:
    return bool(text_buffers(text)[1].max(initial=0) > 127)


def _without_points(text: Any) -> Any:
    """With "1" for "1.0"."""
    return pc.replace_substring_regex(text, f"^{_PLAIN_INTEGER}$", r"\1") if _has_points(text) else text


def _without_twins(text: Any) -> Any:
    """Among other text, "1.0" is kept as typed unless "1" is there too."""
    return _either(text, _without_points(text))


def _either(text: Any, plain: Any) -> Any:
    """Each text in its `plain` spelling where that occurs too."""
    return text if plain is text else pc.if_else(pc.is_in(plain, text), plain, text)


def _spelled_numbers(text: Any, dtype: np.dtype[Any]) -> tuple[NDArray[np.integer], Flags]:
    """The number that each text spells, and whether it spells one that this type can hold."""
    plain, wide, limits = matches(text, _PLAIN_INTEGER), pa.decimal128(20), np.iinfo(dtype)
    numbers = pc.if_else(plain, _without_points(text), "0").cast(wide)
    low, high = (pa.scalar(Decimal(end), wide) for end in (limits.min, limits.max))
    fits = pc.and_(pc.greater_equal(numbers, low), pc.less_equal(numbers, high)).to_numpy(zero_copy_only=False)
    return numbers.cast(pa.from_numpy_dtype(dtype), safe=False).to_numpy(), plain & fits


def _whole_numbers(column: Column, numbers: NDArray[np.floating]) -> Any:
    column.refuse(numbers != np.floor(numbers), "is not a whole number or text, so it is no id")
    exact_below = 2.0 ** (np.finfo(numbers.dtype).nmant + 1)
    column.refuse(abs(numbers) >= exact_below, "is too large for a float to hold exactly; load ids as integers or text")
    return pa.array(numbers.astype(np.int64))


def _integers(distinct: Any) -> NDArray[np.integer] | None:
    """The ids as 64-bit integers, if every one is plainly such a number."""
    if is_text(distinct):
        ends = (*distinct[:1].to_pylist(), *distinct[-1:].to_pylist())
        if not all(map(_plain_integer, ends)):  # A failing cast goes through every cell before it says so.
            return None
        distinct = _without_points(distinct)
    for kind in (pa.int64(), pa.uint64()):
        with suppress(pa.ArrowInvalid):
            numbers = distinct.cast(kind)
            # Text such as 007 or 0x7 casts too, but does not come back the same.
            return numbers.to_numpy() if numbers.cast(distinct.type).equals(distinct) else None
    return None
