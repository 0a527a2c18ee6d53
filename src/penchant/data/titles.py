"""Items' titles, from a table of their own."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from penchant.data.ids import Ids
from penchant.data.sources import Source
from penchant.data.spreadsheet import unescaped
from penchant.data.text_files import TextOptions
from penchant.errors import DataError


def read_titles(source: Any, items: Ids) -> NDArray[np.object_]:
    """The title of each of `items`, or "" where the table, or the dict from id to title, has none."""
    if isinstance(source, Mapping) and all(
        isinstance(title, str) or pd.isna(title) is True for title in source.values()
    ):
        source = {"item": list(source), "title": list(source.values())}
    table, id_role = _open(source)
    columns = table.columns()
    ids, rows = Ids.encode(columns[id_role])
    distinct, codes = columns["title"].encoded
    distinct = distinct.cast(pa.large_string()).fill_null("")
    titles = (unescaped(distinct) if columns["title"].separator else distinct).to_numpy(zero_copy_only=False)[codes]
    by_id = np.full(len(ids) + 1, "", object)  # The spare one is found by -1.
    by_id[rows] = titles
    if (clashes := by_id[rows] != titles).any():
        raise columns[id_role].error(int(clashes.argmax()), "comes again with another title; keep one")
    found = ids.find_all(items)
    if (found < 0).all():
        example = f", such as {items.values[0]}"
        raise DataError(f"No id in column {columns[id_role].name!r} of {table.label} is an item of the data{example}.")
    return by_id[found]


def _open(source: Any) -> tuple[Source, str]:
    """The table, and the role under which its ids were found. `item_id` beats a bare `id`."""
    table = Source(source, {"title": None, "item": None, "id": None}, TextOptions())
    id_role = "item" if "item" in table.roles and table.named else "id"
    table = Source(source, dict.fromkeys(("title", id_role) if table.named else (id_role, "title")), TextOptions())
    if len(table.roles) < 2:
        raise DataError(
            f"Titles need a column of ids, such as 'item' or 'id', and one named 'title' or 'name'; "
            f"found in {table.label}: {', '.join(map(repr, table.names[:20]))}."
        )
    return table, id_role
