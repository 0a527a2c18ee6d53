"""Items' titles, from a table of their own."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from penchant.data.ids import Ids
from penchant.data.spreadsheet import unescaped
from penchant.errors import DataError
from penchant.io.keyed import advising, open_keyed


def read_titles(source: Any, items: Ids) -> NDArray[np.object_]:
    """The title of each of `items`, or "" where the table, or the dict from id to title, has none."""
    if isinstance(source, Mapping) and all(
        isinstance(title, str) or pd.isna(title) is True for title in source.values()
    ):
        source = {"item": list(source), "title": list(source.values())}
    with advising("item"):
        return _titles(source, items)


def _titles(source: Any, items: Ids) -> NDArray[np.object_]:
    table, columns = open_keyed(source, "item", items, titled=True)
    ids, rows = Ids.encode(columns["id"])
    distinct, codes = columns["title"].encoded
    if len(rows) and distinct.null_count == len(distinct):
        raise DataError(f"Column {columns['title'].name!r} of {table.label} is empty. Name another with title=.")
    distinct = pc.utf8_normalize(distinct.cast(pa.large_string()), "NFC").fill_null("")
    titles = (unescaped(distinct) if columns["title"].separator else distinct).to_numpy(zero_copy_only=False)[codes]
    by_id = np.full(len(ids) + 1, "", object)  # The spare one is found by -1.
    by_id[rows] = titles
    if (clashes := by_id[rows] != titles).any():
        raise columns["id"].error(int(clashes.argmax()), "comes again with another title; keep one")
    found = ids.find_all(items)
    if (found < 0).all():
        example = f", such as {items.values[0]}. If another column has them, name it with id="
        raise DataError(f"No id in column {columns['id'].name!r} of {table.label} is an item of the data{example}.")
    return by_id[found]
