"""Items' titles, from a table of their own."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from penchant.data.ids import Ids
from penchant.data.spreadsheet import unescaped
from penchant.errors import DataError
from penchant.io.sources import open_keyed


def read_titles(source: Any, items: Ids) -> NDArray[np.object_]:
    """The title of each of `items`, or "" where the table, or the dict from id to title, has none."""
    if isinstance(source, Mapping) and all(
        isinstance(title, str) or pd.isna(title) is True for title in source.values()
    ):
        source = {"item": list(source), "title": list(source.values())}
    table, id_role = open_keyed(source, "item", items, "title")
    if "title" not in table.roles:
        raise DataError(
            f"Titles need a column named 'title' or 'name'; {table.label} has {', '.join(map(repr, table.names[:20]))}."
        )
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
