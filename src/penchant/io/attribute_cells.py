"""Tidying a column of a table of attributes, so that how it was typed or saved changes nothing."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from penchant.data.attributes import JOINER, Attribute
from penchant.data.column import Column, is_text, matches
from penchant.data.times import from_day_numbers
from penchant.data.values import plain_numbers
from penchant.io.samples import DATE, is_blank
from penchant.runtime.jit import Flags, Longs

_ERROR = r"#(?:DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!|SPILL!|CALC!|#+)|Err:\d+"  # as spreadsheets show them
_NOT_KNOWN = r"(?i)unknown|unk|not (?:known|available|given|set)|missing|undefined|tb[acd]|n\.a\.?|nil|-+|\?+|\."
_NUMBER = r"[+-]?(?:(?:\d+|\d{1,3}(?:[., ]\d{3})+)(?:[.,]\d*)?|[.,]\d+)(?:[eE][+-]?\d+)?"
_WITH_UNIT = rf"^(?P<before>[$€£¥₹]?) ?(?P<number>{_NUMBER}) ?(?P<after>[$€£¥₹%]|\pL{{1,4}}|)$"
_FEWEST_MEASUREMENTS = 20  # Fewer, such as 32GB and 64GB, serve as well as categories.
_ROWS_PER_ODD_CELL = 200
_is_code = re.compile(r"(?i)(?:^|[\W_])(?:ids?|no|nr)$|code|zip|postal|phone").search
_is_dated = re.compile(r"(?i)date|releas|publi|launch|birth|born|creat|added|join|[_ ](?:at|on)$").search


def tidied(column: Column, decimal: str | None) -> Attribute:
    attribute = Attribute.of(column)
    if not is_text(cells := attribute.distinct):
        return attribute
    cells = pc.utf8_normalize(pc.replace_substring(cells, "\0", ""), "NFC")
    if column.name.endswith("_seq"):  # RecBole puts spaces between a cell's values.
        cells = pc.replace_substring(cells, " ", JOINER)
    text = pc.utf8_trim_whitespace(pc.utf8_normalize(cells, "NFKC"))
    counts = np.bincount(attribute.codes, minlength=len(cells))
    errors = matches(text, _ERROR)
    blank = is_blank(text) | matches(text, _NOT_KNOWN) | errors
    if _nearly_all(dates := matches(text, DATE), blank, counts):
        return replace(attribute, distinct=_only(dates, cells))
    text = _without_unit(text)
    if _is_code(column.name) or not _nearly_all(numbers := matches(text, _NUMBER), blank, counts):
        return replace(attribute, distinct=_only(~errors, cells))
    text = plain_numbers(column, _only(numbers, text), decimal)
    if column.separator and _is_dated(column.name):
        days = from_day_numbers(text.cast(pa.float64()).to_numpy(zero_copy_only=False))
        text = text if days is None else pa.array(days)
    return Attribute(text, attribute.codes, column.separator and ",")


def _nearly_all(usual: Flags, blank: Flags, counts: Longs) -> bool:
    """Whether the others are slips. Many, as among sizes or postcodes, show that these are categories after all."""
    rows = int(counts[usual].sum())
    return rows > 0 and int(counts[~(usual | blank)].sum()) <= max(rows // _ROWS_PER_ODD_CELL, rows >= 5)


def _only(keep: Flags, cells: Any) -> Any:
    return pc.if_else(pa.array(keep), cells, None)


def _without_unit(text: Any) -> Any:
    """Numbers such as $4.50 and 12 kg, if all that have a unit have the same one."""
    parts = pc.extract_regex(text, _WITH_UNIT)
    before, number, after = parts.flatten()
    units = set(pc.binary_join_element_wise(before, after, pa.scalar("", text.type)).unique().to_pylist()) - {None, ""}
    if len(units) != 1 or (units.pop().isalpha() and len(text) < _FEWEST_MEASUREMENTS):
        return text
    return pc.coalesce(number, text)
