"""The options of `read`, checked."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from numbers import Real
from typing import Any, Literal

import numpy as np

from penchant.data.event_weights import event_options
from penchant.data.ids import canonical
from penchant.data.roles import Choice
from penchant.data.values import LARGEST_VALUE, Kind
from penchant.errors import SettingError, check_choice
from penchant.io.text_files import TextOptions

type TableLayout = Literal["table", "matrix", "lists"]


@dataclass
class Options:
    """See `read` for their meanings."""

    user: Choice = None
    item: Choice = None
    value: Choice = None
    time: Choice = None
    event: Choice = None
    context: Any = ()
    weights: Mapping[Any, float] | None = None
    seen: Iterable[Any] | None = None
    half_life: float | str | timedelta | None = None
    values: Kind | None = None
    liked: float | None = None
    scale: tuple[float, float] | None = None
    unrated: float | Literal[False] | None = None
    missing_user: Any = None
    missing_item: Any = None
    invalid: Literal["error", "drop"] = "error"
    layout: TableLayout | None = None
    separator: str | None = None
    header: bool | None = None
    encoding: str | None = None
    decimal: Literal[".", ","] | None = None
    dayfirst: bool | None = None
    sheet: str | int | None = None
    totals: bool | None = None

    def __post_init__(self) -> None:
        check_choice("way with invalid rows", self.invalid, ("error", "drop"))
        check_choice("decimal mark", self.decimal, (None, ".", ","))
        check_choice("layout", self.layout, (None, "table", "matrix", "lists"))
        check_choice("kind of values", self.values, (None, "ratings", "counts"))
        if isinstance(self.seen, Iterable) and not isinstance(self.seen, str):
            self.seen = list(self.seen)
        if self.unrated is not None and self.unrated is not False:
            if self.unrated is True or not isinstance(self.unrated, Real) or not np.isfinite(self.unrated):
                raise SettingError(f"unrated must be the number that stands for no rating, not {self.unrated!r}.")
            self.unrated = float(self.unrated)
        self.missing_user, self.missing_item = _as_ids(self.missing_user), _as_ids(self.missing_item)
        self.scale = self.scale if self.scale is None else _ends(self.scale)

    @property
    def drops(self) -> bool:
        return self.invalid == "drop"

    @property
    def is_reshaped(self) -> bool:
        return self.layout in ("matrix", "lists")

    @property
    def choices(self) -> dict[str, Choice]:
        choices = {"user": self.user, "item": self.item, "value": self.value, "time": self.time}
        has_events = self.weights is not None or self.seen is not None or is_chosen(self.event)
        return choices | ({"event": self.event} if has_events else {})

    @property
    def text(self) -> TextOptions:
        return TextOptions(self.separator, self.header, self.encoding, self.sheet)

    def missing(self, side: str) -> list[str] | Literal[False] | None:
        return self.missing_user if side == "user" else self.missing_item

    def repeated(self) -> dict[Any, Any]:
        """Those that later rows must be read with too, in a form that JSON holds."""
        names = ["decimal", "dayfirst", "unrated", "missing_user", "missing_item", "layout"]
        names += ["user", "item", "time"] * self.is_reshaped
        kept = event_options(self.weights, self.seen)
        kept |= {"invalid": "drop" if self.drops else None, "time": False if self.time is False else None}
        kept |= {name: getattr(self, name) for name in names}
        return {name: value for name, value in kept.items() if value is not None}


def is_chosen(choice: object) -> bool:
    """Position 0 is a choice, and False is none."""
    return choice is not None and choice is not False


def _as_ids(names: Any) -> list[str] | Literal[False] | None:
    if not is_chosen(names):
        return names
    several = isinstance(names, Iterable) and not isinstance(names, str | bytes)
    return [str(canonical(name)) for name in (names if several else [names])]


def _ends(scale: Any) -> tuple[float, float]:
    try:
        low, high = (float(np.float32(end)) for end in scale)
    except TypeError, ValueError:
        low = high = np.nan
    if not -LARGEST_VALUE <= low <= high <= LARGEST_VALUE:
        raise SettingError(f"scale must be the lowest and the highest rating, such as (1, 5), not {scale!r}.")
    return low, high
