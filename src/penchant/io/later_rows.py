"""Reading more rows as a model's training data was read."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from penchant.data.dataset import Dataset
from penchant.data.ids import Ids
from penchant.data.interactions import Interactions, Reading
from penchant.data.roles import NoColumnForRole, NoSuchColumn
from penchant.errors import DataError
from penchant.io.files import held
from penchant.io.options import Options
from penchant.io.read import NoRows, context_of, read_rows
from penchant.io.reshaping import as_matrix_frame
from penchant.io.sources import Source

_OPTIONS_OF_ROLES = {"value": ("values", "unrated"), "event": ("weights", "seen")}


def read_like(data: Dataset, source: Any, **given: Any) -> Interactions:
    """Under the same column names or under obvious ones. `given` options of `read` win over the model's."""
    names = data.reading.columns
    if isinstance(source, Interactions):
        uncounted = names and not {"value", "event"} & set(names) and not source.scale.weighted
        rows = replace(source, values=None) if uncounted else source
        return replace(rows, context=context_of(rows, data.context_columns))
    if source is not None:
        with suppress(NoRows):
            rows = _read(data, source, ({} if "value" in names else {"value": False}) | given)
            return replace(rows, context=context_of(rows, data.context_columns))
    nobody, indices = Ids(np.empty(0, np.int64)), np.empty(0, np.int32)
    return Interactions(nobody, nobody, indices, indices, None, None, data.scale)


def read_test_rows(data: Dataset | Interactions, source: Any, **given: Any) -> Interactions:
    """The same, but pairs alone will do, and values are read even if the training data had none."""
    return source if isinstance(source, Interactions) else _read(data, source, given, optional=_OPTIONS_OF_ROLES)


def _read(
    data: Dataset | Interactions, source: Any, given: dict[str, Any], optional: Mapping[str, tuple[str, ...]] = {}
) -> Interactions:
    reading, context = (
        (data.reading, data.context_columns) if isinstance(data, Dataset) else (data.origin, data.context)
    )
    names: dict[Any, Any] = dict(reading.columns)
    options: dict[Any, Any] = reading.options | ({"values": data.scale.kind} if "value" in names else {})
    options["context"] = list(context)
    layout = given.get("layout", options.get("layout"))
    source = held(as_matrix_frame(source) if layout == "matrix" else source)
    if "layout" not in given and layout in ("matrix", "lists") and _is_plain(source, layout, given):
        options = {name: one for name, one in options.items() if name not in ("layout", "user", "item", "time")}
        names = {}
    elif layout in ("matrix", "lists"):
        names = {}
    elif isinstance(source, list) and not ({"user", "item"} & set(given)):
        names = _positions(reading, source, given) or names
    while True:
        try:
            settled = Options(**options | names | given)
            return _on_scale(data, read_rows(source, settled, if_present=True, is_settled=True), settled)
        except NoSuchColumn as missing:
            if missing.role in given or names.pop(missing.role, None) is None:
                raise
        except NoColumnForRole as missing:
            if not (needless := options.keys() & optional.get(missing.role, ())):
                raise
            options = {name: one for name, one in options.items() if name not in needless}


def _is_plain(source: Any, layout: str, given: dict[str, Any]) -> bool:
    """Whether these are rows of pairs after all, for a model that was trained on a matrix or on lists."""
    table = Source(source, dict.fromkeys(("user", "item")), Options(**given).text)
    if len(table.roles) < 2 or (not table.named and isinstance(source, list)):
        return False
    at = table.positions["item"]
    return layout == "matrix" or not table.samples([at])[at].has_lists


def _on_scale(data: Dataset | Interactions, rows: Interactions, options: Options) -> Interactions:
    """Without the ratings off the model's scale, where invalid rows are to be dropped and that leaves some."""
    if (
        not options.drops
        or rows.values is None
        or not 0 < (outside := data.scale.outside(rows.values)).sum() < len(rows)
    ):
        return rows
    origin = replace(rows.origin, dropped=rows.origin.dropped + int(outside.sum()))
    return replace(rows.take(~outside), origin=origin)


def _positions(reading: Reading, source: Any, given: dict[str, Any]) -> dict[Any, int] | None:
    """For a file without a header, where each role's column stands if the order is that of the training data."""
    names = dict[Any, Any].fromkeys(("user", "item")) | reading.columns
    try:
        table = Source(source, names, Options(**given).text)
    except NoSuchColumn:
        table = Source(source, dict.fromkeys(("user", "item")), Options(**given).text)
    if table.named or not reading.positions:
        return None
    order, width = sorted(reading.positions, key=reading.positions.__getitem__), len(table.names)
    if width == reading.width:
        return {"time": False, "value": False} | reading.positions  # A column that training left unused stays so.
    if width == len(order) or (width < len(order) and order[width:] == ["time"]):
        return {role: at for at, role in enumerate(order[:width])}
    if list(reading.positions.items()) == [(role, at) for at, role in enumerate(names)]:
        return None
    raise DataError(
        f"{table.label} has no header and {width} columns, where the training data had {reading.width}. "
        "Give it a header, or name its columns with read(user=) and read(item=)."
    )
