"""The result of `compare`."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from penchant.data.interactions import Interactions
from penchant.errors import SettingError, TrainingError, unknown_choice
from penchant.io.replace import StrPath
from penchant.metrics.names import Metric
from penchant.model.base import Model
from penchant.selection import paper_tables
from penchant.selection.evaluation import counts_in_words, gaps_in_words
from penchant.selection.results import FEWEST_USERS, ModelResult, holm

if TYPE_CHECKING:
    from penchant.selection.report import Report


@dataclass(frozen=True, eq=False)
class Details:
    given: list[ModelResult]
    """In the order in which the models were given."""
    metrics: list[Metric]
    data: Interactions
    models: Mapping[str, Model]
    """Those that were given, by label. Lists are not among them."""
    best: Model | None
    baseline: str | None
    """The label of the simplest rule."""

    @property
    def metric(self) -> Metric:
        return self.metrics[0]

    @cached_property
    def results(self) -> list[ModelResult]:
        """Best first, without those that failed."""
        sound = (result for result in self.given if not result.error)
        return sorted(sound, key=lambda result: self.metric.sign * self.score(result))

    def score(self, result: ModelResult) -> float:
        return result.scores[self.metric.label]

    def result(self, label: str | None) -> ModelResult:
        if (found := next((result for result in self.results if result.label == label), None)) is None:
            raise unknown_choice("model", label, [result.label for result in self.results])
        return found

    @property
    def is_too_little(self) -> bool:
        """Whether the test says nothing of which model is better."""
        no_hits = self.metric.ranks and not any(map(self.score, self.results))
        return self.results[0].n_users < FEWEST_USERS or no_hits

    def interval(self, result: ModelResult) -> tuple[float, float]:
        """Within the values that the metric can take."""
        ends = self.score(result) + np.array([-1, 1]) * (np.nan if self.is_too_little else result.half_width)
        low, high = ends if self.metric.function else ends.clip(0, 1 if self.metric.ranks else None)
        return float(low), float(high)

    def p_values(self, against: ModelResult) -> dict[str, float]:
        others = [result for result in self.results if result is not against]
        plain = np.array([np.nan if self.is_too_little else one.p_value(against, self.metric) for one in others])
        return dict(zip((one.label for one in others), holm(plain).tolist(), strict=True))

    def gain(self, result: ModelResult, over: ModelResult) -> float:
        """By what share the first metric is better."""
        gap = self.metric.sign * (self.score(over) - self.score(result))
        return gap / abs(self.score(over)) if self.score(over) else np.copysign(np.inf, gap) if gap else 0.0


class Comparison(pd.DataFrame):  # type: ignore[misc]
    """A pandas frame with a row for each model, best first.

    `low` and `high` are the 95% interval of the first metric, and `p_value` that of a paired test against the best
    model. With several seeds or folds, `sd` is that metric's standard deviation over them. `coverage` is the share
    of items in the top 10 of up to 2,000 users.
    """

    _metadata = ["details"]  # noqa: RUF012
    details: Details

    @classmethod
    def of(cls, details: Details) -> Comparison:
        failed, first = [result for result in details.given if result.error], details.metric.label
        if not details.results:
            raise TrainingError(f"No model could be trained. {failed[0].error}")
        chances, rows = details.p_values(details.results[0]), list[dict[str, Any]]()
        for one in details.results:
            row: dict[str, Any] = {"model": one.label, first: one.scores[first]}
            row |= {"sd": np.std([run.scores[first] for run in one.runs.values()], ddof=1)} if len(one.runs) > 1 else {}
            row |= dict(zip(("low", "high"), details.interval(one), strict=True))
            row |= {"p_value": chances.get(one.label, np.nan), **one.scores, "coverage": one.coverage}
            rows.append(row | {"fit_seconds": one.seconds, "megabytes": one.size / 1e6})
        table = cls(rows + [{"model": result.label, "error": result.error} for result in failed])
        table.details = details
        return table

    @property
    def best(self) -> Model:
        """The best model, as it was trained for the first seed and fold."""
        if self.details.best is None:
            raise SettingError(f"The best is {self.details.results[0].label}, which is a table of lists and no model.")
        return self.details.best

    @property
    def protocol(self) -> str:
        """How the models were tested."""
        return self.details.results[0].protocol

    @property
    def per_fold(self) -> Any:
        """A row for each model, seed and fold, with every metric."""
        runs = ((one.label, *key, run) for one in self.details.results for key, run in one.runs.items())
        return pd.DataFrame(
            {"model": label, "seed": seed, "fold": fold, **run.scores, "fit_seconds": run.seconds}
            for label, seed, fold, run in runs
        )

    @property
    def per_user(self) -> Any:
        """A row for each model, seed, fold and user, with every metric that one user has."""
        frames = {(one.label, *key): run.per_user for one in self.details.results for key, run in one.runs.items()}
        return pd.concat(frames, names=["model", "seed", "fold"]).reset_index()

    def gain(self, model: str, over: str) -> float:
        """By what share one model's first metric is better than another's. It is negative where it is worse.

        Args:
            model: a label from the column `model`.
            over: the label of the one to measure it against.
        """
        return float(self.details.gain(self.details.result(model), self.details.result(over)))

    def summary(self) -> str:
        """The protocol, and on whom the models were measured."""
        leader = self.details.results[0]
        whom = ("In the first run, " if len(leader.runs) > 1 else "") + counts_in_words(leader.counts)
        whom += "".join(f"\n{one.label}:{gaps}" for one in self.details.results if (gaps := gaps_in_words(one.counts)))
        doubt = "\nToo little data to tell which model is better." if self.details.is_too_little else ""
        return f"Protocol: {self.protocol}.\n{whom}{doubt}"

    def to_frame(self) -> Any:
        """The same table as a plain frame."""
        return pd.DataFrame(self)

    def to_markdown(self, path: StrPath | None = None, digits: int = 4) -> str:
        """The metrics as a table for a paper, with the best in bold and a caption.

        Args:
            path: a file to write it to as well.
            digits: after the decimal point.
        """
        return paper_tables.written(paper_tables.markdown(self.details, digits), path)

    def to_latex(self, path: StrPath | None = None, digits: int = 4) -> str:
        """The same table as `to_markdown`, for LaTeX with the package booktabs.

        Args:
            path: a file to write it to as well.
            digits: after the decimal point.
        """
        return paper_tables.written(paper_tables.latex(self.details, digits), path)

    def report(self, path: StrPath | Report) -> None:
        """Write one self-contained HTML page. It shows no user's id or history.

        Args:
            path: a name that ends in .html.
        """
        from penchant.selection.report import Report

        Report.of(path).on_comparison(self)

    def __repr__(self) -> str:
        return f"{self.to_string(index=False, na_rep='', float_format='{:.4g}'.format)}\n{self.summary()}"

    def _repr_html_(self) -> str:
        table = self.to_html(index=False, na_rep="", float_format="{:.4g}".format)
        return f"{table}<p>{escape(self.summary())}</p>"
