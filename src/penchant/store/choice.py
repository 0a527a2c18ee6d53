"""The account that `auto` and `tune` give of themselves. It is saved with the model."""

from dataclasses import dataclass
from html import escape
from typing import Any

import pandas as pd


@dataclass(frozen=True, repr=False)
class Choice:
    """What `auto` or `tune` tried and chose. Printing it gives the `reasons`.

    `score` is the chosen model's on the held-out rows, by `metric`. `params` are the settings that give the same
    model again.
    """

    reasons: list[str]
    metric: str | None
    score: float | None
    """On the validation rows, where there were any."""
    params: dict[str, Any]
    """The settings that give this model when the others are left out."""
    trials: list[dict[str, Any]]

    def to_frame(self) -> Any:
        """Every trial: its model, its score on the validation rows, its seconds and how it ended."""
        return pd.DataFrame(self.trials, columns=["model", "score", "seconds", "outcome"]).astype({"score": float})

    def __repr__(self) -> str:
        return "\n".join(self.reasons)

    def _repr_html_(self) -> str:
        table = self.to_frame().to_html(index=False, na_rep="", float_format="{:.4g}".format)
        return "".join(f"<p>{escape(reason)}</p>" for reason in self.reasons) + (table if self.trials else "")
