"""The result of `compare`."""

from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from penchant.data.interactions import Interactions
from penchant.errors import TrainingError
from penchant.io.replace import StrPath
from penchant.metrics.names import Metric
from penchant.model.base import Model
from penchant.selection.results import ModelResult, half_width, p_values


@dataclass(frozen=True, eq=False)
class Details:
    results: list[ModelResult]
    """Best first, without those that failed."""
    metric: Metric
    protocol: str
    data: Interactions
    best: Model


class Comparison(pd.DataFrame):  # type: ignore[misc]
    """A pandas frame with a row for each model, best first.

    `low` and `high` are the 95% interval of the first metric, and `p_value` that of a paired test against the best
    model. `coverage` is the share of items in the top 10 of up to 2,000 users.
    """

    _metadata = ["details"]  # noqa: RUF012
    details: Details

    @classmethod
    def of(
        cls, results: list[ModelResult], metric: Metric, protocol: str, data: Interactions, models: Any
    ) -> Comparison:
        """`models` gives a fitted model by its label."""
        failed = [result for result in results if result.error]
        ranked = sorted(
            (one for one in results if not one.error), key=lambda one: metric.sign * one.scores[metric.label]
        )
        if not ranked:
            raise TrainingError(f"No model could be trained. {failed[0].error}")
        scores = np.array([result.scores[metric.label] for result in ranked])
        terms: list[Any] = [result.terms for result in ranked]
        chances = [np.nan, *p_values(scores[1:] - scores[0], terms[1:], terms[0])]
        rows: list[dict[str, Any]] = [
            {"model": one.label, metric.label: score, "low": score - half_width(own), "high": score + half_width(own)}
            | {"p_value": chance, **one.scores, "coverage": one.coverage}
            | {"fit_seconds": one.seconds, "megabytes": one.size / 1e6}
            for one, score, own, chance in zip(ranked, scores, terms, chances, strict=True)
        ]
        table = cls(rows + [{"model": result.label, "error": result.error} for result in failed])
        table.details = Details(ranked, metric, protocol, data, models(ranked[0].label))
        return table

    @property
    def best(self) -> Model:
        """The best model, as it was trained for the first fold."""
        return self.details.best

    @property
    def protocol(self) -> str:
        return self.details.protocol

    def to_frame(self) -> Any:
        return pd.DataFrame(self)

    def report(self, path: StrPath) -> None:
        """Write one self-contained HTML page. It shows no user's id or history."""
        from penchant.selection.report import write_report

        write_report(path, self)

    def __repr__(self) -> str:
        return f"{self.to_string(index=False, na_rep='', float_format='{:.4g}'.format)}\nProtocol: {self.protocol}."

    def _repr_html_(self) -> str:
        table = self.to_html(index=False, na_rep="", float_format="{:.4g}".format)
        return f"{table}<p>Protocol: {escape(self.protocol)}.</p>"
