"""Reading more rows as a model's training data was read."""

from dataclasses import replace
from typing import Any

import numpy as np

from penchant.data.dataset import Dataset
from penchant.data.ids import Ids
from penchant.data.interactions import Interactions, Reading
from penchant.data.roles import NoSuchColumn
from penchant.errors import DataError
from penchant.io.files import held
from penchant.io.read import NoRows, context_of, read_with_context, text_options
from penchant.io.sources import Source


def read_like(data: Dataset, source: Any, **given: Any) -> Interactions:
    """Under the same column names or under obvious ones. `given` options of `read` win over the model's."""
    rows = None if source is None else _read(data, source, given)
    if rows is None:
        nobody, indices = Ids(np.empty(0, np.int64)), np.empty(0, np.int32)
        return Interactions(nobody, nobody, indices, indices, None, None, data.scale)
    return replace(rows, context=context_of(rows, data.context_columns))


def _read(data: Dataset, source: Any, given: dict[str, Any]) -> Interactions | None:
    reading = data.reading
    names: dict[Any, Any] = dict(reading.columns)
    if isinstance(source, Interactions):
        uncounted = names and not {"value", "event"} & set(names) and not source.scale.weighted
        return replace(source, values=None) if uncounted else source
    options: dict[Any, Any] = reading.options | ({"values": data.scale.kind} if "value" in names else {"value": False})
    source = held(source)
    if isinstance(source, list) and not ({"user", "item"} & set(given)):
        names = _positions(reading, source, given) or names
    while True:
        try:
            return read_with_context(source, data.context_columns, **options | names | given)
        except NoRows:
            return None
        except NoSuchColumn as missing:
            if missing.role in given or names.pop(missing.role, None) is None:
                raise


def _positions(reading: Reading, source: Any, given: dict[str, Any]) -> dict[Any, int] | None:
    """For a file without a header, where each role's column stands if the order is that of the training data."""
    names = dict[Any, Any].fromkeys(("user", "item")) | reading.columns
    try:
        table = Source(source, names, text_options(given))
    except NoSuchColumn:
        table = Source(source, dict.fromkeys(("user", "item")), text_options(given))
    if table.named or not reading.positions:
        return None
    order, width = sorted(reading.positions, key=reading.positions.__getitem__), len(table.names)
    if width == reading.width:
        return {"time": False} | reading.positions  # A column that training left unused stays so.
    if width == len(order) or (width < len(order) and order[width:] == ["time"]):
        return {role: at for at, role in enumerate(order[:width])}
    if list(reading.positions.items()) == [(role, at) for at, role in enumerate(names)]:
        return None
    raise DataError(
        f"{table.label} has no header and {width} columns, where the training data had {reading.width}. "
        "Give it a header, or name its columns with read(user=) and read(item=)."
    )
