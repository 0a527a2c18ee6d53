"""The result of `compare`."""

from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from penchant.core.model import Model
from penchant.data.interactions import Interactions
from penchant.data.writer import StrPath
from penchant.errors import TrainingError
from penchant.metrics.names import Metric
from penchant.selection.standing import Standing, half_width, p_values


@dataclass(frozen=True, eq=False)
class Details:
    standings: list[Standing]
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
        cls, standings: list[Standing], metric: Metric, protocol: str, data: Interactions, models: Any
    ) -> Comparison:
        """`models` gives a fitted model by its label."""
        failed = [standing for standing in standings if standing.error]
        ranked = sorted(
            (one for one in standings if not one.error), key=lambda one: metric.sign * one.scores[metric.label]
        )
        if not ranked:
            raise TrainingError(f"No model could be trained. {failed[0].error}")
        scores = np.array([standing.scores[metric.label] for standing in ranked])
        terms: list[Any] = [standing.terms for standing in ranked]
        chances = [np.nan, *p_values(scores[1:] - scores[0], terms[1:], terms[0])]
        rows: list[dict[str, Any]] = [
            {"model": one.label, metric.label: score, "low": score - half_width(own), "high": score + half_width(own)}
            | {"p_value": chance, **one.scores, "coverage": one.coverage}
            | {"fit_seconds": one.seconds, "megabytes": one.size / 1e6}
            for one, score, own, chance in zip(ranked, scores, terms, chances, strict=True)
        ]
        result = cls(rows + [{"model": standing.label, "error": standing.error} for standing in failed])
        result.details = Details(ranked, metric, protocol, data, models(ranked[0].label))
        return result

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
