"""Every error that Penchant raises on purpose. Each message names the cause and the way out."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from numbers import Integral
from typing import Any


class PenchantError(Exception):
    """The base of all Penchant's errors."""


class DataError(PenchantError, ValueError):
    """The data cannot be read, or does not suit what was asked of it."""


class SettingError(PenchantError, ValueError):
    """A setting or an argument is unknown or makes no sense."""


class NotFittedError(PenchantError, AttributeError):
    """The model was asked for results before it was trained."""


class TrainingError(PenchantError):
    """Training diverged, or would not fit in memory."""


class ModelFileError(PenchantError):
    """The file is not a whole model that this version can open."""


class WriteError(PenchantError, OSError):
    """A file could not be written. Any earlier file of that name is untouched."""


def unknown_choice(what: str, given: object, choices: Iterable[str]) -> SettingError:
    """The error for a name that is not among `choices`, with the nearest one if it looks like a slip."""
    choices = list(choices)
    nearest = get_close_matches(str(given).lower(), choices, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return SettingError(f"Unknown {what} {given!r}.{hint} Choose from: {', '.join(choices)}.")


def check_choice(what: str, given: object, choices: tuple[str | None, ...]) -> None:
    if not (given is None or isinstance(given, str)) or given not in choices:
        raise unknown_choice(what, given, filter(None, choices))


def check_count(name: str, given: object, least: int = 1) -> int:
    """`given` as an int, if it is a whole number of at least `least`."""
    if type(given) is int and given >= least:
        return given
    if isinstance(given, bool) or not isinstance(given, Integral) or int(given) < least:
        raise SettingError(f"{name} must be a whole number of at least {least}, not {given!r}.")
    return int(given)


def extra(module: str, name: str) -> Any:
    """An optional dependency, which comes with the extra `name`."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise PenchantError(f"This needs {str(error.name).partition('.')[0]}: pip install 'penchant[{name}]'") from None
