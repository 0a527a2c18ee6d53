"""A model's settings, each declared once. Checks, command-line flags and the reference derive from that."""

import inspect
import math
import textwrap
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, ClassVar, Self, dataclass_transform

import numpy as np

from penchant.errors import SettingError, unknown_choice


@dataclass(frozen=True)
class Setting:
    kind: type
    help: str
    default: Any = None
    """None leaves the value to the model, which takes it from the data."""
    least: float | None = None
    above: float | None = None
    most: float | None = None
    choices: tuple[str, ...] = ()
    search: tuple[float, float] | None = None
    """The range worth tuning over."""
    is_learning_rate: bool = False
    """If it is left out and training diverges, it is lowered."""
    is_completed: bool = False
    """Whether `defaults` fills in what a given value leaves open, as for a list of models."""
    follows: str | None = None
    """Another setting that it goes along with, when that is given or tuned."""

    @property
    def allowed(self) -> str:
        if self.choices or self.kind is bool:
            return " or ".join(self.choices or ("true", "false"))
        limits = (("at least", self.least), ("above", self.above), ("at most", self.most))
        bounds = " and ".join(f"{word} {limit:.10g}" for word, limit in limits if limit is not None)
        return ("a whole number" if self.kind is int else "a number") + (f", {bounds}" if bounds else "")

    @property
    def shown_default(self) -> str:
        if self.default is None:
            return "auto"
        return f"{self.default:g}" if self.kind is float else str(self.default).lower()

    @property
    def explained(self) -> str:
        default = "" if self.default is None else f"; {self.default!r} by default"
        return f"({self.allowed}{default}): {self.help}."

    def checked(self, name: str, value: object) -> Any:
        if value is None:
            return self.default
        if not self._admits(value):
            raise SettingError(f"{name} must be {self.allowed}, not {value!r}.")
        return self.kind(value)

    def nearest(self, number: float) -> Any:
        """The allowed value that is closest to `number`."""
        number = min(max(number, self.least or 0), self.most or math.inf)
        return round(number) if self.kind is int else number

    def parsed(self, name: str, text: str) -> Any:
        """The value that `text` spells."""
        words = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
        try:
            value = words[text.lower()] if self.kind is bool else self.kind(text.lower())
        except KeyError, ValueError:
            value = text
        return self.checked(name, value)

    def _admits(self, value: Any) -> bool:
        if self.choices:
            return isinstance(value, str) and value in self.choices
        if self.kind is bool or isinstance(value, bool | np.bool_):
            return self.kind is bool and isinstance(value, bool | np.bool_)
        if not isinstance(value, Integral if self.kind is int else Real):
            return False
        number: Any = value
        most = self.most if self.most is not None else math.inf if self.kind is int else 1e30
        least = self.least if self.least is not None else -1e30
        return least <= number <= most and (self.above is None or number > self.above)


def setting(kind: type, help: str, *, default: Any = None, **limits: Any) -> Any:
    """Declare a setting. Annotate it with the type that it has once it is resolved.

    Args:
        kind: int, float, bool or str.
        help: what it means, for `--help` and the manual.
        default: its value when it is left out. Without one, the model's `defaults` supplies that from the data.
        **limits: `least`, `above`, `most` or `choices` for the allowed values, and `search` for the two ends of the
            range that `tune` tries.
    """
    return Setting(kind, help, default, **limits)


def _wrapped(line: str) -> str:
    return textwrap.fill(line, 100, subsequent_indent=8 * " ")


@dataclass_transform(kw_only_default=True, eq_default=False)
class Configurable:
    """An object whose constructor arguments are its whole configuration, as in scikit-learn."""

    settings: ClassVar[dict[str, Setting]] = {}
    description: ClassVar[str]
    """Its docstring as written. `help` shows that with the settings after it."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        own = {name: value for name, value in vars(cls).items() if isinstance(value, Setting)}
        inherited = {name: value for base in cls.__bases__ for name, value in getattr(base, "settings", {}).items()}
        cls.settings = own | {name: value for name, value in inherited.items() if name not in own}
        keywords = (
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=declared.default)
            for name, declared in cls.settings.items()
        )
        cls.__signature__ = inspect.Signature(list(keywords))  # type: ignore[attr-defined]
        cls.description = inspect.cleandoc(cls.__doc__ or "")
        lines = (f"    {name} {declared.explained}" for name, declared in cls.settings.items())
        cls.__doc__ = "\n".join([cls.description, "", "Args:", *map(_wrapped, lines)])

    def __init__(self, **params: Any) -> None:
        self.set_params(**dict.fromkeys(self.settings) | params)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, self.settings[name].checked(name, value) if name in self.settings else value)

    @classmethod
    def declared(cls, name: str) -> Setting:
        if name not in cls.settings:
            raise unknown_choice(f"setting of {cls.__name__}", name, cls.settings)
        return cls.settings[name]

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The settings as they were given, with None where the data decides. `deep` is only for scikit-learn."""
        return {name: getattr(self, name) for name in self.settings}

    def set_params(self, **params: Any) -> Self:
        """Change the settings in `params` for the next fit. If one is bad, none is changed."""
        vars(self).update({name: self.declared(name).checked(name, value) for name, value in params.items()})
        return self

    def clone_with(self, **changes: Any) -> Self:
        """A new, untrained object with the settings in `changes`, and the others as they are."""
        return type(self)(**self.get_params() | changes)

    def changed_params(self) -> dict[str, Any]:
        """The settings that were given other values than their defaults."""
        params = self.get_params()
        return {name: params[name] for name, declared in self.settings.items() if params[name] != declared.default}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={one!r}' for name, one in self.changed_params().items())})"
