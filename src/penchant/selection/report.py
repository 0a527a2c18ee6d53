"""One HTML page about a comparison, which needs nothing from outside and shows no real person's history."""

import re
import shlex
from collections import Counter
from dataclasses import dataclass, field
from html import escape
from importlib.resources import files
from string import Template
from typing import Any, Self

import numpy as np

from penchant.data.interactions import Interactions
from penchant.errors import SettingError, extra
from penchant.io.replace import StrPath, check_writable, replacing, user_path
from penchant.metrics.names import parse_metrics
from penchant.model.base import Model
from penchant.selection.comparison import Comparison, Details
from penchant.selection.field import is_fitted, usable
from penchant.selection.trials import Trial, TrialRunner
from penchant.selection.verdict import verdict

_USUAL_FILE = "model.penchant"
_FLAGS = {"titles": "--items"}


@dataclass(frozen=True)
class Report:
    """A page to write. Where a command asks for it, it ends in the next command, and otherwise in Python."""

    path: StrPath
    data_words: list[str] | None = None
    """The files and the flags with which a command has read the data."""
    tables: dict[str, Any] = field(default_factory=dict)
    """What else it was given for `fit`."""
    model_file: str | None = None
    """Where that command saves its model."""
    files: dict[str, str] = field(default_factory=dict)
    """Those of the fitted models, by label."""

    @classmethod
    def of(cls, given: StrPath | Self) -> Self:
        """This fails before long work whose report could not be written."""
        report = given if isinstance(given, Report) else cls(given)
        extra("matplotlib", "plot")
        check_writable(report.path)
        if user_path(report.path).suffix.lower() not in (".html", ".htm"):
            raise SettingError(f"A report is a web page, so its name must end in .html, unlike {report.path}.")
        return report

    def on_comparison(self, comparison: Comparison, saved: str | None = None, troubles: tuple[str, ...] = ()) -> None:
        from penchant.selection import report_parts as parts

        details = comparison.details
        headline, answers, favoured = verdict(details, saved, list(troubles))
        label, choice = favoured.label, details.best.choice if saved and details.best else None
        step = self._use_saved() if label == saved else self._go_on_with(label, details.models.get(label))
        sections = (
            ("The scores", f"How it was tested: {comparison.protocol}.", parts.leaderboard(details, saved)),
            ("Sample lists", "They are for made-up visitors. No real history is here.", parts.visitors(details.best)),
            ("Time and training", "", parts.pictures(comparison)),
            ("The search", "", "".join(f"<p>{escape(line)}</p>" for line in (choice.reasons if choice else ()))),
            ("The data", "", parts.data_facts(details)),
        )
        first, *others = (parts.section(*section) for section in sections)
        self._write(headline, answers, step, "".join([first, parts.breakdowns(details), *others]))

    def on_search(self, fitted: Model, data: Interactions, runner: TrialRunner, trials: dict[str, Trial]) -> None:
        """For `tune` and `auto`. Of the `trials`, by label, the first is the chosen one."""
        assert fitted.choice
        results = [runner.result(label, trial, data.users) for label, trial in trials.items()]
        baseline = next((label for label, trial in trials.items() if type(trial.model) is type(runner.simplest)), None)
        models = {} if baseline is None else {baseline: runner.simplest}
        details = Details(results, parse_metrics(runner.validation.metric), data, models, fitted, baseline)
        endings, total = (
            Counter(row["outcome"].partition(":")[0] for row in fitted.choice.trials),
            len(fitted.choice.trials),
        )
        words = {"failed": "failed", "cut short": "ran out of time", "no time": "never began, for want of time"}
        troubles = tuple(f"{endings[end]:,} of {total:,} trials {text}." for end, text in words.items() if endings[end])
        self.on_comparison(Comparison.of(details), results[0].label, troubles)

    def on_too_little(self, reason: str) -> None:
        self._write("Too little data to choose a model.", [("What happened?", reason)], self._use_saved(), "")

    def _use_saved(self, path: str | None = None) -> tuple[str, str]:
        if (path := path or self.model_file) is None:
            return "The call has returned this model, trained. To make lists and keep it:", (
                f'model.recommend()\nmodel.save("{_USUAL_FILE}")'
            )
        return "To write a list for every user:", shlex.join(["penchant", "recommend", path, "-o", "lists.csv"])

    def _go_on_with(self, label: str, model: Model | None) -> tuple[str, str]:
        if model is None:
            return "The best lists came from elsewhere, so there is nothing to train here.", ""
        if label in self.files:
            return self._use_saved(self.files[label])
        if is_fitted(model):
            return "It is trained already. To make lists from the comparison that you have:", "table.best.recommend()"
        words = "To train it on all your data:"
        if self.data_words is None or len(model.parts()) > 1:
            return words, f"model = pc.{model!r}.fit(data)"
        flags = [
            word
            for name, value in (usable(model, self.tables) | model.changed_params()).items()
            for word in (_FLAGS.get(name, f"--{name.replace('_', '-')}"), *map(str, np.atleast_1d(value)))
        ]
        return words, shlex.join(
            ["penchant", "train", *self.data_words, "--model", model.name, *flags, "-o", _USUAL_FILE]
        )

    def _write(self, headline: str, answers: list[tuple[str, str]], step: tuple[str, str], sections: str) -> None:
        words, command = step
        typed = re.sub(r"--[\w-]+", r"<u>\g<0></u>", escape(command))  # A line must not break within a flag.
        lines = "".join(f"<dt>{question}</dt><dd>{escape(answer)}</dd>" for question, answer in answers)
        lines += f"<dt>What next?</dt><dd>{words}{typed and f'<pre>{typed}</pre>'}</dd>"
        template = Template(files("penchant.selection").joinpath("report.html").read_text("utf-8"))
        with replacing(self.path) as scratch:
            scratch.write_text(
                template.substitute(headline=escape(headline), answers=lines, sections=sections), "utf-8"
            )
