"""The tables, pictures and sample lists of the report, as HTML. Each is empty if it would show nothing."""

import base64
from collections.abc import Iterable, Iterator
from functools import partial
from html import escape
from typing import Any

import numpy as np

from penchant.metrics.meanings import meaning
from penchant.model.base import Model
from penchant.recommend.explain import because
from penchant.recommend.requests import query_of_one
from penchant.runtime.jit import Doubles, Ints
from penchant.selection import plots
from penchant.selection.comparison import Comparison, Details
from penchant.selection.results import FEWEST_USERS, LEVEL, ModelResult, by_activity
from penchant.store.snapshot import Snapshot

_VISITORS, _LIKES, _LISTED = 3, 3, 5
_FEWEST_FANS = 3  # An item that fewer people have could give them away.
_MOST_COLUMNS = 6


def section(title: str, introduction: str, body: str) -> str:
    return body and f"<section><h2>{title}</h2><p>{escape(introduction)}</p>{body}</section>"


def _table(head: list[str], rows: Iterable[tuple[str, list[str]]]) -> str:
    """Each cell knows its column's name, so that a row can stand as a card on a narrow screen."""
    body = "".join(
        f'<tr><th scope="row">{name}</th>'
        + "".join(f'<td data-name="{escape(title)}">{cell}</td>' for title, cell in zip(head[1:], cells, strict=True))
        + "</tr>"
        for name, cells in rows
    )
    return f"<table><thead><tr>{''.join(f'<th>{escape(title)}</th>' for title in head)}</tr></thead>{body}</table>"


def _name(details: Details, result: ModelResult, saved: str | None = None) -> str:
    note = {details.baseline: "the simplest rule", saved: "saved"}.get(result.label)
    colour = plots.colour(details.results.index(result))
    return f'<i style="background:{colour}"></i>{escape(result.label)}' + (f" <small>{note}</small>" if note else "")


def _number(value: float, form: str = ".4f") -> str:
    return "–" if np.isnan(value) else format(value, form)


def leaderboard(details: Details, saved: str | None) -> str:
    results, chances = details.results, details.p_values(details.results[0])
    widest = max(abs(details.score(result)) for result in results) or 1

    def cells(result: ModelResult) -> list[str]:
        score, (low, high), chance = details.score(result), details.interval(result), chances.get(result.label, np.nan)
        first = f'<b>{score:.4f}</b><span class="bar" style="width:{abs(score) / widest:.0%}"></span>'
        first += "" if np.isnan(low) else f"<small>{low:.4f} to {high:.4f}</small>"
        test = "p &lt; 0.001" if chance < 0.001 else f"p = {chance:.3f}"
        doubt = "–" if np.isnan(chance) else f"{'yes' if chance < LEVEL else 'not surely'}<small>{test}</small>"
        others = (_number(result.scores[metric.label]) for metric in details.metrics[1:])
        return [first, doubt, *others, _number(result.coverage, ".0%"), _number(result.seconds, ".2f")]

    first, *others = (metric.label for metric in details.metrics)
    head = ["Model", first, "Worse than the best?", *others, "Items reached", "Seconds to train"]
    terms = {metric.label: meaning(metric) for metric in details.metrics} | {
        "The range under a score": "Where the score would likely fall on other people like these (a 95% interval).",
        "Worse than the best?": "Models are compared person by person, so one can be surely worse though the ranges "
        "overlap. p is how often chance alone would give such a gap; under 0.05 counts as sure.",
        "Items reached": "The share of all items that get into somebody's top 10. Higher means more varied lists.",
    }
    glossary = "".join(f"<dt>{escape(term)}</dt><dd>{escape(text)}</dd>" for term, text in terms.items())
    table = _table(head, ((_name(details, result, saved), cells(result)) for result in results))
    return f'{table}<dl class="terms">{glossary}</dl>'


def _by_group(details: Details, title: str, names: list[str], sums: Doubles) -> str:
    """A row for each group, and a column for each of the leading models. `sums` has those of each model."""
    users = sums[0, 2]
    if len(names) < 2 or users.min() < FEWEST_USERS:
        return ""
    scores = details.metric.of_sums(sums[:_MOST_COLUMNS, 0], sums[:_MOST_COLUMNS, 1])

    def cells(group: int) -> list[str]:
        best = np.nanmin(details.metric.sign * scores[:, group])
        return [f"<b>{x:.4f}</b>" if details.metric.sign * x == best else _number(x) for x in scores[:, group]]

    rows = ((f"{name} <small>{users[at]:,.0f} people</small>", cells(at)) for at, name in enumerate(names))
    return _table([title, *(result.label for result in details.results[:_MOST_COLUMNS])], rows)


def breakdowns(details: Details) -> str:
    metric, (names, sums) = (
        f"{details.metric.label} for each group, with the best in bold.",
        by_activity(details.results),
    )
    activity = section(
        "For occasional and for regular users",
        f"People are grouped by how many items they had in the training data. This is {metric}",
        _by_group(details, "Known by", [f"{name} items" for name in names], sums),
    )
    title, sums = "For new items and for repeats", np.array([result.by_repeats for result in details.results])
    if details.metric.ranks and not details.results[0].counts["overlap_rows"]:
        return activity + section(title, "", "<p>Nobody in the test came back to an item, so all are new ones.</p>")
    return activity + section(
        title,
        f"Lists of items that a person has not had are judged apart from lists of their own items. This is {metric}",
        _by_group(details, "Items", ["New to the person", "Had before"], sums),
    )


def _image(plot: Any, description: str) -> str:
    """As an image, nothing in a plot can run or clash with another's ids."""
    encoded = base64.b64encode(plot._repr_svg_().encode()).decode()
    return f'<img alt="{escape(description)}" src="data:image/svg+xml;base64,{encoded}">'


def pictures(comparison: Comparison) -> str:
    """Models are named beside the pictures and not in them, so that the reader's own fonts draw any script."""
    details, figures = comparison.details, []
    timed = [result for result in details.results if np.isfinite(result.seconds)]
    curved = [result for result in details.results if len(plots.curve_of(result.curve)) > 1]
    for draw, shown, caption in (
        (plots.accuracy_and_time, timed if len(timed) > 1 else [], "Each model's score and its time to train."),
        (plots.learning_curves, curved, "How models improved with each pass over the data, on rows of their own."),
    ):
        if shown and not details.is_too_little:
            key = "".join(f"<span>{_name(details, result)}</span>" for result in shown)
            image = _image(draw(comparison, small=True), caption)
            figures.append(f"<figure>{image}<figcaption>{caption}<br>{key}</figcaption></figure>")
    return f'<div class="pictures">{"".join(figures)}</div>' if figures else ""


def data_facts(details: Details) -> str:
    data = details.data
    facts = {"rows": f"{len(data):,}", "users": f"{data.n_users:,}", "items": f"{data.n_items:,}"}
    facts["of all pairs are filled"] = f"{100 * (len(data) - data.n_repeats) / data.n_users / data.n_items:.3g}%"
    numbers = "".join(f"<div><b>{value}</b>{name}</div>" for name, value in facts.items())
    images = "".join(_image(plot, plot.axes[0].get_xlabel()) for plot in plots.small_histograms(data))
    return f'<div class="facts">{numbers}</div><div class="pictures narrow">{images}</div>'


def visitors(model: Model | None) -> str:
    cards = "" if model is None else "".join(_visitors(model))
    return cards and f'<div class="visitors">{cards}</div>'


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
            (name,) = _names(snapshot, find([item]))
            lines.append(f"<li>{name}<small>Why: {escape(because(snapshot, query, item))}</small></li>")
        likes = "".join(f"<span>{name}</span>" for name in _names(snapshot, find(history)))
        if lines:
            shown = "".join(lines)
            yield f"<article><h3>Someone who likes</h3>{likes}<h3>would be shown</h3><ol>{shown}</ol></article>"


def _names(snapshot: Snapshot, items: Ints) -> list[str]:
    return [escape(name) for name in snapshot.dataset.item_names(items, "item {}")]
