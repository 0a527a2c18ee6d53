"""Results as the kind of frame that the caller asked for."""

import sys
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import pandas as pd
import pyarrow as pa

from penchant.data.ids import to_cells
from penchant.errors import PenchantError, check_choice

FrameKind = Literal["pandas", "polars", "arrow"]
Columns = Mapping[str, Any]


def make_frame(columns: Columns, frame: FrameKind) -> Any:
    check_choice("frame", frame, ("pandas", "polars", "arrow"))
    if frame == "pandas":
        return pd.DataFrame(columns, copy=False)
    table = pa.table({name: to_cells(pd.Series(cells, copy=False)) for name, cells in columns.items()})
    if frame == "arrow":
        return table
    try:
        import polars
    except ImportError:
        raise PenchantError("frame='polars' needs polars: pip install polars") from None
    return polars.from_arrow(table)


def join_frames(batches: Iterable[Any], frame: FrameKind) -> Any:
    frames = list(batches)
    if len(frames) == 1:
        return frames[0]
    if frame == "pandas":
        return pd.concat(frames, ignore_index=True)
    return pa.concat_tables(frames) if frame == "arrow" else sys.modules["polars"].concat(frames)
