"""The compact forms in which a file's columns are kept while it is read, and which suit each role."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from penchant.data.column import is_bytes, is_number, is_text, text_buffers
from penchant.data.distinct import Coder, Growing
from penchant.data.ids import canonical

_SAMPLE = 1000


class Store(Protocol):
    def add(self, cells: Any) -> None: ...

    def finish(self) -> Any:
        """All the cells, as an Arrow chunked array."""


@dataclass(frozen=True)
class Form:
    convert: Callable[[Any], Any]
    store: Callable[[int], Store]
    """Is told how many rows to expect."""

    def fitted(self, cells: Any) -> Any:
        """The cells in this form, or None if that would lose something."""
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return self.convert(cells)


class _Numbers:
    """Cells of a fixed width, in one array."""

    def __init__(self, room: int) -> None:
        self._room, self._blank_rows = room, list[NDArray[np.int64]]()
        self._type: Any = None

    def add(self, cells: Any) -> None:
        width = cells.type.byte_width
        if self._type is None:
            self._type, self._bits = cells.type, Growing(self._room, f"i{width}")
        if cells.null_count:
            self._blank_rows.append(self._bits.size + np.flatnonzero(cells.is_null()))
        self._bits.more(len(cells))[:] = np.frombuffer(
            cells.buffers()[1], f"i{width}", len(cells), cells.offset * width
        )

    def finish(self) -> Any:
        bits, validity = self._bits.finish(), None
        if self._blank_rows:
            filled = np.ones(len(bits), np.bool_)
            filled[np.concatenate(self._blank_rows)] = False
            validity = pa.py_buffer(np.packbits(filled, bitorder="little"))
        return pa.chunked_array([pa.Array.from_buffers(self._type, len(bits), [validity, pa.py_buffer(bits)])])


class _Coded:
    """Each distinct cell once, and a code for each row."""

    def __init__(self, room: int) -> None:
        self._coder = Coder(room)

    def add(self, cells: Any) -> None:
        self._coder.add(cells.fill_null("") if is_text(cells) and cells.null_count else cells)

    def finish(self) -> Any:
        distinct, codes = self._coder.finish()
        return pa.chunked_array([pa.DictionaryArray.from_arrays(codes, distinct, safe=False)])


class _Chunks:
    def __init__(self, room: int) -> None:
        self._chunks: list[Any] = []

    def add(self, cells: Any) -> None:
        self._chunks.append(cells)

    def finish(self) -> Any:
        return pa.chunked_array(self._chunks)


def _parsed_integers(cells: Any) -> Any:
    """Only from text that the number spells again, so 007 is not one."""
    if not is_text(cells):
        return _narrowed(cells)
    (starts, characters), first = text_buffers(cells), cells[0].as_py()
    if cells.null_count or not first.isdecimal():  # A failing cast goes through every cell before it says so.
        return None
    numbers = cells.cast(pa.uint32()).view(pa.int32())  # Without a sign it is quicker.
    zeros = np.flatnonzero(characters.take(starts[:-1], mode="wrap") == ord("0"))
    return numbers if (starts[zeros + 1] - starts[zeros] == 1).all() and numbers.to_numpy().min() >= 0 else None


def _whole(cells: Any) -> Any:
    return cells if pa.types.is_integer(cells.type) and not cells.null_count else None


def _narrowed(cells: Any) -> Any:
    return cells.cast(pa.int32()) if pa.types.is_integer(cells.type) or cells.type == pa.float64() else None


def _parsed(kind: Any, name: str, cells: Any) -> Any:
    """Text as `kind`. Blank rows and repeated headers become nulls."""
    with suppress(pa.ArrowInvalid):
        cells[:1].cast(kind)  # A failing cast goes through every cell before it says so.
        return cells.cast(kind)
    text = pc.utf8_trim_whitespace(cells)
    text = pc.if_else(pc.is_in(text, pa.array(["", name], text.type)), None, text)
    text.drop_null()[:1].cast(kind)
    return text.cast(kind)


def _counted_times(kind: Any, name: str, cells: Any) -> Any:
    if is_text(cells):
        return _parsed(kind, name, cells)
    return cells.cast(kind) if pa.types.is_integer(cells.type) or (is_number(cells) and kind == pa.float64()) else None


def _dates(zone: str | None, name: str, cells: Any) -> Any:
    if is_text(cells):
        return _parsed(pa.timestamp("us", zone), name, cells)
    is_date = pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type)
    return cells.cast(pa.timestamp("us"), safe=False) if is_date else None


def _varied_numbers(kind: Any, name: str, cells: Any) -> Any:
    """Measurements that seldom repeat would make codes take more room than the text."""
    is_varied = is_text(cells) and len(cells[:_SAMPLE].unique()) * 2 > min(len(cells), _SAMPLE)
    return _parsed(kind, name, cells) if is_varied else None


def _as_text(cells: Any) -> Any:
    if is_bytes(cells):
        return pa.array(
            [None if cell is None else str(canonical(cell)) for cell in cells.to_pylist()], pa.large_string()
        )
    if pa.types.is_nested(cells.type):
        cells = pc.binary_join(cells.cast(pa.list_(pa.string())), "|")
    return cells.cast(pa.large_string())


def forms_for(role: str, name: str, from_text: bool, points: bool) -> list[Form]:
    """Most compact first. `points` says that a point in a number can only be a decimal one."""
    integers = Form(_parsed_integers if from_text else _narrowed, _Numbers)
    forms = []
    if role == "time":
        readings = [(_counted_times, pa.int64()), (_dates, None), (_dates, "UTC"), (_counted_times, pa.float64())]
        forms = [Form(partial(convert, kind, name), _Numbers) for convert, kind in readings]
    elif role == "value":
        forms = [Form(lambda cells: cells.cast(pa.float32(), safe=False) if is_number(cells) else None, _Numbers)]
        kinds = (pa.int64(), pa.float64()) if points else (pa.int64(),)  # Wide, since they may prove to be times.
        forms += [integers, *(Form(partial(_varied_numbers, kind, name), _Numbers) for kind in kinds)]
    elif role in ("user", "item"):
        forms = [integers, Form(_whole, _Coded)]
    return [*forms, Form(lambda cells: None if is_text(cells) else cells, _Chunks), Form(_as_text, _Coded)]
