"""Times as people write them. Numbers stay numbers; dates become UTC microseconds."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from penchant.data.column import Column, is_number, is_text, matches
from penchant.data.levels import sampled
from penchant.errors import SettingError
from penchant.runtime.jit import Flags
from penchant.runtime.pool import spans

Times = NDArray[Any]

_DAY_AND_MONTH = r"^(\d{1,2})([-/.])(\d{1,2})[-/.]\d{2,4}\b"
CLOCK = r"(\d{1,2}):(\d\d)(?::(\d\d(?:\.\d+)?))?\s?(?:([ap])\.?m\.?)?"
MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_HAS_DATE = rf"(?i)(?:.*[^\d:.])?(?:\d+[-/.]\d+[-/.]\d|\d{{4}}[-/]\d|\d{{8}}(?:[T ]|$)|{MONTH}).*"
_ZONES = {"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "CET": 1, "CEST": 2, "EET": 2}
_ZONES |= {"EEST": 3, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11}
# pandas takes GMT+2 for two hours behind, as POSIX does, and no offset that has a name after it.
_RESPELLINGS = (
    (r"\s*(?:\([^()]*\)|\[[^\[\]]*\]|m=[+-][\d.]+)$", ""),
    (r"(?i)\s*(?:GMT|UTC)\s*([+-])(\d)(:\d\d)?\b", r" \1~\2\3"),
    (r"(?i)\s*(?:GMT|UTC)\s*([+-]\d)", r" \1"),
    ("~", "0"),
    (r"(:\d\d(?:[.,]\d+)?\s?[+-]\d\d:?\d\d) (?:[A-Z]{1,5}|[+-]\d+)$", r"\1"),
)
_SERIAL_1970, _SERIAL_2100 = 25_569, 73_051  # as spreadsheets number the days
_SERIAL_1990_TO_2040 = 32_874, 51_136
_UNIT_GAP = 30  # Units are a thousand times apart.
LEAST_EPOCH = 1e8  # 1973; a smaller number is a year, a date's digits or a position


def read_times(column: Column, dayfirst: bool | None) -> Times:
    """The column as integers, floats or datetime64, with NaN or NaT for each cell that is no time."""
    times = _read_times(column, dayfirst)
    if not column.separator or times.dtype.kind == "M":
        return times
    dates, name = None, column.name.casefold()
    if "date" in name:
        dates = from_day_numbers(times)
    elif "stamp" in name or (times.dtype.kind == "f" and (np.modf(sampled(times))[0] > 0).any()):
        dates = from_day_numbers(times, *_SERIAL_1990_TO_2040)  # They could be positions, so the test is narrower.
    return times if dates is None else dates


def from_day_numbers(numbers: Times, first: int = _SERIAL_1970, stop: int = _SERIAL_2100) -> Times | None:
    """The dates that spreadsheets number so, if nearly all lie between these days."""
    if not first <= typical(numbers) < stop:
        return None
    days = np.where((numbers >= first) & (numbers < stop), numbers - float(_SERIAL_1970), np.nan)
    if 10 * np.count_nonzero(np.isnan(days) & np.isfinite(numbers)) > len(numbers):
        return None
    return (days * 86400).round().astype("datetime64[s]").astype("datetime64[us]")


def typical(times: Times) -> float:
    """About the median of some numbers, which no one of them decides."""
    sample = sampled(times)
    sample = np.sort(sample[np.isfinite(sample)])
    return float(sample[len(sample) // 2]) if len(sample) else np.nan


def in_one_unit(times: Times) -> tuple[Times, Flags | None]:
    """Epoch times all in the unit that most have; and which, if any, are far too large for that in any unit."""
    if times.dtype.kind == "M" or not (middle := typical(times)) >= LEAST_EPOCH:
        return times, None
    if middle / _UNIT_GAP <= np.fmin.reduce(times) and np.fmax.reduce(times) <= middle * _UNIT_GAP:
        return times, None
    rows = np.flatnonzero((times > middle * _UNIT_GAP) | ((times < middle / _UNIT_GAP) & (times >= LEAST_EPOCH)))
    if not len(rows) or np.count_nonzero((times > middle / _UNIT_GAP) & (times < middle / 10)) > len(rows):
        return times, None  # Numbers of every size are a count of something, not the readings of a clock.
    times = times.astype(np.int64) if times.dtype.itemsize < 8 and times.dtype.kind in "iu" else times.copy()
    steps = np.log10(middle / times[rows]) / 3
    fits = abs(steps - steps.round()) < np.log10(2) / 3
    for step in np.unique(steps[fits].round().astype(int)).tolist():
        chosen = rows[fits & (steps.round() == step)]
        divide = np.true_divide if times.dtype.kind == "f" else np.floor_divide
        times[chosen] = times[chosen] * 1000**step if step > 0 else divide(times[chosen], 1000**-step)
    return times, times > middle * _UNIT_GAP


def _read_times(column: Column, dayfirst: bool | None) -> Times:
    cells = column.cells
    if pa.types.is_dictionary(cells.type):
        # Each distinct cell is read once. An error names the first row that has it.
        distinct, codes = column.encoded
        place = column.place
        each = replace(column, cells=pa.chunked_array([distinct]), place=lambda at: place(int((codes == at).argmax())))
        return column.spread(_read_times(each, dayfirst))
    if is_number(cells) or pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        times = cells.chunk(0).to_numpy(zero_copy_only=False) if cells.num_chunks == 1 else cells.to_numpy()
        if not is_number(cells):
            return times.astype("datetime64[us]", copy=not column.gathered)
        kind = np.int64 if column.gathered and times.dtype == np.int32 else times.dtype
        return _unless_digits_of_dates(times.astype(kind, copy=not column.gathered))
    for kind in (pa.int64(), pa.timestamp("us"), pa.timestamp("us", "UTC"), pa.float64()):
        try:
            cells[:1].cast(kind)  # A failing cast goes through every cell before it says so.
            return _unless_digits_of_dates(cells.cast(kind).to_numpy())
        except pa.ArrowInvalid, pa.ArrowNotImplementedError:
            continue
    distinct = column.encoded[0]
    if not is_text(distinct):
        raise column.error(0, "is not a date; name another column with time=, or none with time=False")
    return column.spread(_from_text(column, distinct, dayfirst))


def times_of_day(column: Column) -> Times | None:
    """Each row's time since midnight, or NaT; None if the column holds something else."""
    distinct = column.encoded[0]
    if not is_text(distinct) and not pa.types.is_time(distinct.type):
        return None
    parts = distinct.cast(pa.string()).to_pandas().str.extract(f"(?i)^{CLOCK}$")
    if parts[0].notna().sum() * 2 < max(1, len(distinct) - distinct.null_count):
        return None
    hours, minutes, seconds = (parts[at].astype(float) for at in range(3))
    half = parts[3].fillna("").str.lower()
    hours = hours.where(half == "", hours % 12 + 12 * (half == "p"))
    since = (3600 * hours + 60 * minutes + seconds.fillna(0)).where((hours <= 24) & (minutes < 60))
    return column.spread((since * 1e6).round().to_numpy().astype("timedelta64[us]"))


def are_days(times: Times) -> bool:
    """Whether these are dates without a time of day."""
    if times.dtype.kind != "M":
        return False
    parts = (times[span] for span in spans(len(times), 1 << 18))
    return not any((part > part.astype("datetime64[D]")).any() for part in parts)


def _unless_digits_of_dates(times: Times) -> Times:
    """Numbers such as 20240131 and 20240131120000 are dates, if nearly all of them are."""
    for spelling, scale in (("%Y%m%d", 1), ("%Y%m%d%H%M%S", 10**6)):
        if times.dtype.kind in "iuf" and 1900_01_01 * scale <= typical(times) < 2100_00_00 * scale:
            sample = sampled(times)
            if np.isnat(_digits_as_dates(sample, spelling)).sum() > len(sample) / 10:
                continue
            distinct = np.sort(pd.unique(times))
            by_distinct, by_row = _digits_as_dates(distinct, spelling), np.empty(len(times), "datetime64[us]")
            for span in spans(len(times), 1 << 18):
                by_row[span] = by_distinct[distinct.searchsorted(times[span])]
            return by_row
    return times


def _digits_as_dates(numbers: Times, spelling: str) -> Times:
    digits = np.where((numbers >= 1900_01_01) & (numbers < 1e15), numbers, 0).astype(np.int64).astype(str)
    return pd.to_datetime(digits, format=spelling, errors="coerce").to_numpy("datetime64[us]")


def _with_plain_zones(text: Any) -> Any:
    """With offsets such as +02:00 for the other ways to write a zone."""
    if not pc.any(pc.match_substring_regex(text, r"[A-Z]{3}|[)\]]$|\d [+-]\d+$|(?i:gmt|utc)")).as_py():
        return text
    for pattern, replacement in _RESPELLINGS:
        text = pc.replace_substring_regex(text, pattern, replacement)
    for name, hours in _ZONES.items():
        if pc.any(pc.match_substring(text, name)).as_py():
            text = pc.replace_substring_regex(text, rf"\b{name}\b", f"{hours:+03}00")
    return text


def _from_text(column: Column, distinct: Any, dayfirst: bool | None) -> Times:
    if (clocks := matches(distinct, f"(?i){CLOCK}")).mean() > 0.5:
        column.refuse(
            clocks, "is a time of day without a date; name another column with time=, or none with time=False"
        )
    text = distinct.to_pandas()
    if matches(distinct, r"[+-]?[\d.]+(?:[eE][+-]?\d+)?").mean() > 0.5:
        numbers = pd.to_numeric(text, errors="coerce")
        if numbers.notna().mean() > 0.5:
            return _unless_digits_of_dates(numbers.to_numpy())
    # pandas would fill in what "now" or 14:52.3 lacks from the clock.
    text = _with_plain_zones(distinct).to_pandas().where(matches(distinct, _HAS_DATE))
    if dayfirst is None:
        month_first = " or dayfirst=False" * (not matches(distinct, r"(?:1[3-9]|[2-9]\d)-.*").any())
        column.refuse(
            matches(distinct, r"\d\d-\d\d-\d\d(?:[ T].*)?"),
            "could have the year first or last; write all four digits of it or, "
            f"if it is last, give dayfirst=True{month_first}",
        )
    parts = text.str.extract(_DAY_AND_MONTH)
    dayfirst = parts[0].notna().any() and _day_comes_first(column, parts, dayfirst)
    text = text.where(~(parts[2 if dayfirst else 0].astype(float) > 12))  # pandas would swap them in these alone.
    with warnings.catch_warnings(action="ignore"):  # pandas warns when it finds no common format.
        dates = pd.to_datetime(text, errors="coerce", utc=True, dayfirst=dayfirst).dt.as_unit("us")
        # Cells spelled unlike the first take the slow way; a year in front is followed by the month.
        year_first = text.str.match(r"\d{4}", na=False)
        for chosen, order in (
            (dates.isna() & ~year_first, dayfirst),
            (year_first & (dates.isna() | dayfirst), False),
        ):
            parsed = pd.to_datetime(text[chosen], errors="coerce", utc=True, dayfirst=order, format="mixed")
            dates[chosen] = parsed.dt.as_unit("us")
    return dates.where(dates.dt.year > 1).dt.tz_localize(None).to_numpy()  # A date without a year gets year 1.


def _day_comes_first(column: Column, parts: Any, dayfirst: bool | None) -> bool:
    first, second = (parts[at].astype(float).to_numpy() for at in (0, 2))
    if dayfirst is None:
        days, months = (first > 12).sum(), (second > 12).sum()
        dayfirst = bool(days > months if days or months else (parts[1] == ".").any())
        if days == months and not dayfirst:
            advice = "could have the day or the month first; say which with dayfirst=True or dayfirst=False"
            column.refuse(abs(first - second) > 0, advice)
    return dayfirst


def as_time(moment: object, times: Times) -> Any:
    """`moment`, a number or anything that names a date, in the terms of `times`."""
    holds_dates = times.dtype.kind == "M"
    if isinstance(moment, int | float | np.number):
        if ticks_per_day(times) is None or (not holds_dates and not 0 < moment < LEAST_EPOCH):
            return moment
        # Too small for an epoch time, it is a year or a date's digits.
        moment = (
            str(moment)
            if 0 < moment < LEAST_EPOCH
            else pd.Timestamp(moment, unit=_epoch_unit(max(float(moment), LEAST_EPOCH)))
        )
    try:
        date = pd.to_datetime(moment, utc=True, format="ISO8601").tz_localize(None)
    except ValueError, TypeError, AttributeError:
        raise SettingError(f"{moment!r} is not a time. Give a number, or a date such as '2024-01-31'.") from None
    if holds_dates:
        return date.to_datetime64()
    return (date - pd.Timestamp(0)) / pd.Timedelta(1, _epoch_unit(typical(times)))


def ticks_per_day(times: Times) -> float | None:
    """None where the times are numbers too small to be epoch times."""
    if times.dtype.kind != "M" and not typical(times) >= LEAST_EPOCH:
        return None
    return pd.Timedelta(days=1) / pd.Timedelta(1, "us" if times.dtype.kind == "M" else _epoch_unit(typical(times)))


def in_seconds(times: Times, per_day: float | None) -> NDArray[np.float64]:
    """Dates and epoch times, with this many ticks in a day, as epoch seconds; other numbers as they are."""
    per_second = (per_day or 86400) / 86400
    if (
        times.dtype.kind in "iu" and per_second > 1e6
    ):  # A float would round them, unlike the same times in any other unit.
        return times // 1000 / 1e6
    return times.astype(np.float64) / per_second


def _epoch_unit(number: float) -> str:
    if number < LEAST_EPOCH:
        raise SettingError(
            f"{number:g} is no epoch time, so it cannot be compared with a date. Give one like the data's."
        )
    return ("s", "ms", "us", "ns")[min(3, int(np.log10(number / LEAST_EPOCH) // 3))]
