"""Settings that are a length of time."""

import re
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd

from penchant.data.clock import Clock
from penchant.errors import SettingError
from penchant.training.settings import Setting

NEVER = "never"
_DAY = 86400.0


@dataclass(frozen=True)
class Duration(Setting):
    """A number of days, or of the times' own unit where they are not dates; a span such as "12h"; or one of `words`."""

    words: tuple[str, ...] = ()

    @property
    def allowed(self) -> str:
        return ", ".join([*self.words, "a number of days or a span such as 12h"])

    def checked(self, name: str, value: object) -> Any:
        if isinstance(value, timedelta | np.timedelta64):
            value = f"{pd.Timedelta(value).total_seconds():.15g}s"
        if isinstance(value, str) and (value in self.words or _seconds(value) > 0):
            return value
        return super().checked(name, value)


def duration(help: str, words: tuple[str, ...] = (NEVER,)) -> Any:
    return Duration(float, help, above=0, words=words)


def _seconds(span: str) -> float:
    """NaN unless it is a number with a unit."""
    if not re.search(r"[a-df-zA-DF-Z:]", span):
        return np.nan
    try:
        return pd.Timedelta(re.sub(r"(?<=[\d ])[dw]\b", lambda unit: unit[0].upper(), span)).total_seconds()
    except ValueError, OverflowError:
        return np.nan


def on_clock(name: str, value: float | str, clock: Clock | None) -> float:
    """A setting's value in the unit of the model's times."""
    if value == NEVER:
        return np.inf
    if clock is None:
        raise SettingError(f"{name}={value!r} needs times, and the data has none. Name their column with read(time=).")
    if not isinstance(value, str):
        return value * (_DAY if clock.dated else 1)
    if not clock.dated:
        raise SettingError(f"The data's times are not dates, so {name} must be a number in their unit, not {value!r}.")
    return _seconds(value)


def share_of_log(clock: Clock | None, share: float) -> float | str:
    """As a half-life: the one that the data was read with, or else this share of the time that it covers."""
    return NEVER if clock is None else as_setting(clock.half_life or share * (clock.now - clock.start), clock)


def as_setting(length: float, clock: Clock) -> float:
    """The reverse of `on_clock`, to three digits."""
    return float(f"{length / (_DAY if clock.dated else 1):.3g}")
