"""The pairs and the merges that a correction names."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd
from pandas.api.types import is_scalar

from penchant.data.corrections import Encoded
from penchant.data.dataset import Dataset
from penchant.data.ids import Ids
from penchant.data.roles import NoSuchColumn
from penchant.errors import DataError, SettingError
from penchant.io.files import held
from penchant.io.later_rows import read_like
from penchant.io.sources import Source
from penchant.io.text_files import TextOptions

_IDS_ONLY = {"value": False, "values": None, "time": False}


def read_pairs_like(data: Dataset, source: Any) -> tuple[Encoded, Encoded]:
    """The users and the items of a table, under the column names of the training data or under obvious ones."""
    if isinstance(source, tuple) and len(source) == 2 and all(map(is_scalar, source)):
        source = [source]
    columns: dict[Any, str] = {role: name for role, name in data.reading.columns.items() if role != "event"}
    plain = replace(data, reading=replace(data.reading, columns=columns, options={}), context_columns=())
    rows = read_like(plain, None if isinstance(source, list) and not source else source, **_IDS_ONLY)
    return (rows.users, rows.user_index), (rows.items, rows.item_index)


def read_merges(source: Any) -> tuple[Encoded, Encoded]:
    """The old ids and the new ones: of a dict from one to the other, or of a table with the columns old and new."""
    if isinstance(source, pd.Series | Mapping) and all(is_scalar(new) for _, new in source.items()):
        source = list(source.items())
    if isinstance(source, list) and all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in source):
        return Ids.of([old for old, _ in source], "the old ids"), Ids.of([new for _, new in source], "the new ids")
    if isinstance(source, Mapping) and set(source) != {"old", "new"}:
        raise SettingError(f"Give one new id for each old one, such as {{'old-sku': 'sku-2'}}, not {source!r:.60}.")
    try:
        columns = Source(held(source), {"user": "old", "item": "new"}, TextOptions(header=True)).columns()
    except NoSuchColumn:
        raise DataError("A table of merges needs the columns old and new, with an item's id in each.") from None
    return Ids.encode(columns["user"]), Ids.encode(columns["item"])
