"""A shop's log of views, carts and purchases: what each type of event weighs, and how age fades it."""

import re
from collections.abc import Iterable, Mapping
from datetime import timedelta
from numbers import Real

import numpy as np
import pandas as pd

from penchant.data.column import MEND, Column
from penchant.data.ids import canonical
from penchant.data.times import Times, ticks_per_day
from penchant.data.values import LARGEST_VALUE
from penchant.errors import SettingError
from penchant.runtime.jit import Flags, Floats


def read_events(
    column: Column, weights: Mapping[object, float] | None, seen: Iterable[object] | None
) -> tuple[Floats, Flags | None]:
    """Each row's weight, and if `seen` lists types, whether the row is of one."""
    types = [plain_type(cell) for cell in column.encoded[0].to_pylist()]
    if weights is None:
        weights = dict.fromkeys(types, 1)
    if not isinstance(weights, Mapping) or not all(_is_weight(weight) for weight in weights.values()):
        raise SettingError(
            f"weights must give a number for each type, such as {{'view': 1, 'buy': 5}}, not {weights!r}."
        )
    listed = {plain_type(name): weight for name, weight in weights.items()}
    unlisted = np.array([name not in listed for name in types])
    column.refuse(unlisted & (np.array(types) == ""), f"is empty. {MEND}")
    column.refuse(unlisted, f"is not among the types with a weight ({', '.join(listed)}). Add it to weights=")
    by_row = column.spread(np.array([listed[name] for name in types], np.float32))
    if seen is None:
        return by_row, None
    seen_types = _types(seen)
    if unknown := seen_types - set(listed):
        raise SettingError(f"seen names {unknown.pop()!r}, which is none of the types: {', '.join(listed)}.")
    return by_row, column.spread(np.array([name in seen_types for name in types], np.uint8)).view(np.bool_)


def event_options(weights: Mapping[object, float] | None, seen: Iterable[object] | None) -> dict[str, object]:
    """The same options in a form that JSON holds."""
    return {
        "weights": weights and {plain_type(name): float(weight) for name, weight in weights.items()},
        "seen": None if seen is None else sorted(_types(seen)),
    }


def _types(seen: Iterable[object]) -> set[str]:
    return {plain_type(name) for name in ([seen] if isinstance(seen, str) or not isinstance(seen, Iterable) else seen)}


def times_quantity(weights: Floats, quantities: Floats) -> Floats:
    """A view may be logged with quantity 0, and a return with both a negative weight and a negative quantity."""
    sizes = np.where(quantities == 0, np.float32(1), abs(quantities))
    return np.where(quantities < 0, -abs(weights), weights) * sizes


def plain_type(name: object) -> str:
    return "" if name is None else str(canonical(name)).strip().casefold()


def _is_weight(weight: object) -> bool:
    return isinstance(weight, Real) and abs(float(weight)) <= LARGEST_VALUE


def half_life_in_ticks(half_life: float | str | timedelta, times: Times) -> float:
    """A number is days, or the times' own unit where they are not dates or epoch times."""
    per_day = ticks_per_day(times)
    try:
        if isinstance(half_life, timedelta | np.timedelta64) or re.search(r"[a-df-zA-DF-Z:]", str(half_life)):
            ticks = (
                pd.Timedelta(re.sub(r"(?<=[\d ])d\b", "D", str(half_life))) / pd.Timedelta(days=1) * (per_day or np.nan)
            )
        else:
            ticks = float(str(half_life)) * (per_day or 1)
    except TypeError, ValueError:
        ticks = np.nan
    if not 0 < ticks < np.inf:
        expected = (
            "a number of days, or a span such as '12h'" if per_day else "a number, in the unit of the data's times"
        )
        raise SettingError(f"half_life must be above 0, and {expected}, not {half_life!r}.")
    return ticks
