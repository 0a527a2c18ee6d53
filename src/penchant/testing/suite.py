"""Choosing the checks that apply to a model, running them, and saying what failed."""

import inspect
import textwrap
from collections.abc import Collection
from dataclasses import dataclass

from penchant.errors import SettingError, unknown_choice
from penchant.model.base import Model
from penchant.testing import answers, catalogue, lifecycle, lists, training
from penchant.testing.subject import Promise, Subject

_PROMISES = [*training.promises, *lists.promises, *answers.promises, *catalogue.promises, *lifecycle.promises]


class ConformanceError(AssertionError):
    """A model failed some checks. `failures` has the error of each by its name."""

    def __init__(self, message: str, failures: dict[str, Exception]) -> None:
        super().__init__(message)
        self.failures = failures


@dataclass(frozen=True, repr=False)
class Check:
    """One check of one model. Call it; it raises `ConformanceError` if the model fails."""

    _promise: Promise
    _subject: Subject

    @property
    def name(self) -> str:
        return self._promise.__name__

    def __repr__(self) -> str:
        return f"{self._subject.blank!r}-{self.name}"

    def __call__(self) -> None:
        try:
            self._promise(self._subject)
        except Exception as error:
            problem = str(error) if isinstance(error, AssertionError) else f"{type(error).__name__}: {error}"
            promise = " ".join((inspect.getdoc(self._promise) or "").split())
            message = f"{self.name}: {promise}\n{textwrap.indent(problem, '    ')}"
            raise ConformanceError(message, {self.name: error}) from error


def checks_for(model: Model | type[Model], *, skip: Collection[str] = ()) -> list[Check]:
    """The checks that `check_model` runs, for a test runner to take one by one. They share their fits.

    Args:
        model: a model or its class. Copies of it are trained, and its tags and settings decide which checks apply.
        skip: the names of checks to leave out.
    """
    blank = model() if isinstance(model, type) and issubclass(model, Model) else model
    if not isinstance(blank, Model):
        raise SettingError(f"{model!r:.60} is not a model. A model is a subclass of penchant.extend.Model.")
    if missing := [name for name in ("name", "tags") if not hasattr(blank, name)]:
        raise SettingError(f"{type(blank).__name__} needs the class attribute `{missing[0]}`.")
    names, skipped = [promise.__name__ for promise, _ in _PROMISES], [skip] if isinstance(skip, str) else skip
    for name in skipped:
        if name not in names:
            raise unknown_choice("check", name, names)
    subject = Subject(blank.clone_with())
    checks = [Check(promise, subject) for promise, applies in _PROMISES if applies(blank)]
    return [check for check in checks if check.name not in skipped]


def check_model(model: Model | type[Model], *, skip: Collection[str] = ()) -> None:
    """Train copies of `model` on small generated data, and raise `ConformanceError` with every check that it fails.

    Args:
        model: a model or its class. Its tags and settings decide which checks apply.
        skip: the names of checks to leave out.
    """
    checks, failed = checks_for(model, skip=skip), list[ConformanceError]()
    for check in checks:
        try:
            check()
        except ConformanceError as error:
            if check.name == training.fits.__name__:  # All the others would fail in the same way.
                raise
            failed.append(error)
    if failed:
        failures = {name: error for one in failed for name, error in one.failures.items()}
        label = model.__name__ if isinstance(model, type) else repr(model)
        message = "\n\n".join([f"{label} fails {len(failed)} of {len(checks)} checks.", *map(str, failed)])
        raise ConformanceError(message, failures) from ExceptionGroup("The checks' errors", list(failures.values()))
