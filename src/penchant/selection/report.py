"""One HTML page about a comparison, which needs nothing from outside and shows no real person's history."""

import base64
from collections.abc import Iterator
from functools import partial
from html import escape
from importlib.resources import files
from string import Template
from typing import Any

import numpy as np

from penchant.data.interactions import Interactions
from penchant.errors import SettingError, extra
from penchant.io.replace import StrPath, check_writable, replacing, user_path
from penchant.metrics.names import parse_metrics
from penchant.model.base import Model
from penchant.recommend.explain import leading_items
from penchant.recommend.requests import query_of_one
from penchant.runtime.jit import Ints
from penchant.selection.comparison import Comparison
from penchant.selection.results import ModelResult
from penchant.selection.suitable import trivial
from penchant.selection.trials import Trial, TrialRunner
from penchant.store.snapshot import Snapshot

_VISITORS, _LIKES, _LISTED = 3, 3, 5
_FEWEST_FANS = 3  # An item that fewer people have could give them away.


def check_report(path: StrPath | None) -> None:
    """Fail before long work whose report could not be written."""
    if path is not None:
        extra("matplotlib", "plot")
        check_writable(path)
        if user_path(path).suffix.lower() not in (".html", ".htm"):
            raise SettingError(f"A report is a web page, so its name must end in .html, unlike {path}.")


def report_on_trials(
    path: StrPath, chosen: Model, data: Interactions, runner: TrialRunner, trials: list[Trial]
) -> None:
    """The report of `tune` or `auto`, whose models are measured on its validation rows."""
    base = trivial(runner.validation.goal)
    if not any(type(trial.model) is type(base) for trial in trials):
        trials = [*trials, runner.run(base, {})]
    metrics, results = parse_metrics(runner.validation.metric), []
    for trial in dict.fromkeys(trials):
        if trial.resolved and trial.learned is not None:
            model = runner.model(trial.resolved, trial.learned, trial.curve)
            results.append(ModelResult.of(trial.label, model, trial.fit_seconds, runner.held_out, metrics, data.users))
    protocol = f"validation rows, by which the models were also chosen: {runner.validation.protocol}"
    write_report(path, Comparison.of(results, metrics[0], protocol, data, lambda label: chosen))


def write_report(path: StrPath, comparison: Comparison) -> None:
    check_report(path)
    from penchant.selection import plots

    details, choice = comparison.details, comparison.best.choice
    data, leader = details.data, details.results[0]
    verdict = f"{leader.label} is best, with {details.metric.label} {leader.scores[details.metric.label]:.4f}."
    if close := comparison.model[comparison.p_value >= 0.05].tolist():
        verdict += f" Its lead over {', '.join(close)} could be chance."
    facts = {"rows": f"{len(data):,}", "users": f"{data.n_users:,}", "items": f"{data.n_items:,}"}
    facts["filled"] = f"{100 * (len(data) - data.n_repeats) / data.n_users / data.n_items:.3g}%"
    drawn = (plots.data_shape, plots.leaderboard, plots.learning_curves, plots.accuracy_and_time, plots.by_activity)
    page = Template(files("penchant.selection").joinpath("report.html").read_text("utf-8")).substitute(
        {plot.__name__: _image(plot(comparison), plot.__doc__ or "") for plot in drawn},
        verdict="".join(f"<p>{escape(line)}</p>" for line in (choice.reasons if choice else [verdict])),
        facts="".join(f"<div><b>{value}</b>{name}</div>" for name, value in facts.items()),
        protocol=escape(details.protocol),
        table=_table(comparison),
        visitors="".join(_visitors(comparison.best)) or "<p>No item has enough users to be shown.</p>",
    )
    with replacing(path) as scratch:
        scratch.write_text(page, "utf-8")


def _image(plot: Any, description: str) -> str:
    """As an image, nothing in a plot can run or clash with another's ids."""
    encoded = base64.b64encode(plot._repr_svg_().encode()).decode()
    return f'<img alt="{escape(description)}" src="data:image/svg+xml;base64,{encoded}">'


def _table(comparison: Comparison) -> str:
    formats: dict[str, Any] = {
        "p_value": lambda chance: "< 0.001" if chance < 0.001 else f"{chance:.3f}",
        "coverage": "{:.0%}".format,
        "fit_seconds": "{:.2f}".format,
        "megabytes": "{:,.1f}".format,
    }
    table = comparison.to_frame()
    return table.to_html(index=False, border=0, na_rep="", formatters=formats, float_format="{:.4f}".format)


def _visitors(model: Model) -> Iterator[str]:
    """Each likes a popular item, unlike those before it, and a few that are similar."""
    snapshot = model.snapshot
    fans, find = snapshot.fallback.likes["item"], partial(snapshot.dataset.items.find_each, what="items")
    common = snapshot.dataset.histories.column_counts() >= _FEWEST_FANS
    popular = [at for at in np.argsort(-fans, kind="stable")[:200] if common[at]]
    allowed, remaining = snapshot.dataset.items.values[common], snapshot.dataset.items.values[popular].tolist()
    for _ in range(_VISITORS):
        if not remaining:
            return
        alike = model.similar_items(remaining[:1], len(remaining), allow=remaining).similar.tolist()
        history = [remaining[0], *alike[: _LIKES - 1]]
        remaining = [item for item in remaining if item in alike[max(len(alike) // 2, _LIKES - 1) :]]
        lines, query = [], query_of_one(snapshot.dataset, None, history)
        for item, _ in model.recommend_one(history=history, n=_LISTED, allow=allowed):
            leading = " and ".join(_names(snapshot, leading_items(snapshot, query, item)))
            because = f"of {leading}" if leading else "it does well with everyone"
            (name,) = _names(snapshot, find([item]))
            lines.append(f"<li>{name}<small>because {because}</small></li>")
        likes = "".join(f"<span>{name}</span>" for name in _names(snapshot, find(history)))
        yield f"<article><h3>Someone who likes</h3>{likes}<h3>would be shown</h3><ol>{''.join(lines)}</ol></article>"


def _names(snapshot: Snapshot, items: Ints) -> list[str]:
    return [escape(name) for name in snapshot.dataset.item_names(items, "item {}")]
