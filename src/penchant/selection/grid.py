"""`tune` over a grid of listed values, which is a comparison and a last fit."""

from dataclasses import replace
from typing import Any

from penchant.data.interactions import Interactions
from penchant.errors import TrainingError
from penchant.model.base import Model
from penchant.selection.comparing import compare
from penchant.selection.comparison import Comparison
from penchant.selection.final import with_choice
from penchant.selection.report import Report
from penchant.selection.targets import Conditions
from penchant.store.choice import Choice


def best_of_grid(
    base: Model, rows: Interactions, grid: Any, metric: str | None, conditions: Conditions, report: Report | None,
    options: dict[str, Any], extras: dict[str, Any],
) -> Model:  # fmt: skip
    lists: dict[str, Any] = {name: getattr(conditions, name) for name in ("include_seen", "allow", "deny")}
    lists |= conditions.rules
    goal = None if metric else base.goal_for(rows.scale)
    table = compare(base, rows, grid=grid, metrics=metric, goal=goal, seed=base.seed, **lists, **options, **extras)
    details = table.details
    tried = [result for result in details.given if type(details.models[result.label]) is type(base)]
    if (best := next((result for result in details.results if result in tried), None)) is None:
        raise TrainingError(f"No setting could be trained. {tried[0].error}")
    trials = [
        {"model": one.label, "score": one.scores.get(details.metric.label), "seconds": 0 if one.error else one.seconds}
        | {"outcome": f"failed: {one.error}" if one.error else "finished"}
        for one in tried
    ]
    chosen, name, score = details.models[best.label], details.metric.label, details.score(best)
    reasons = [
        f"Chose {best.label}, the best of {len(tried):,} settings: {name} {score:.4f}.",
        *table.summary().splitlines(),
    ]
    if (leader := details.results[0]) is not best:
        reasons.insert(0, f"No setting did better than {leader.label}, which has {details.score(leader):.4f}.")
    fitted = chosen.clone_with().fit(rows, progress=False, **extras)
    with_choice(fitted, Choice(reasons, name, score, chosen.changed_params(), trials))
    if report:
        report.on_comparison(Comparison.of(replace(details, best=fitted)), best.label)
    return fitted
