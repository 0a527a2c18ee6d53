"""The report's plots. Each takes the result of `compare` and gives a Matplotlib figure."""

import io
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

from penchant.metrics.rating import RATING_METRICS
from penchant.selection.comparison import Comparison
from penchant.selection.results import ACTIVITY_EDGES, half_width

_WIDTH = 8.5
_LONGEST_LABEL = 40


class Plot(Figure):  # type: ignore[misc]
    """A figure that a notebook shows without pyplot."""

    def _repr_svg_(self) -> str:
        text = io.StringIO()
        self.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
        return text.getvalue()


def new_plot(height: float = 3.6, columns: int = 1) -> tuple[Plot, Any]:
    figure = Plot((_WIDTH, height), layout="constrained")
    for axes in (found := figure.subplots(1, columns, squeeze=False)[0]):
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="0.92")
        axes.set_axisbelow(True)
    return figure, found if columns > 1 else found[0]


def plain_log_axis(axes: Any) -> None:
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter(FuncFormatter(lambda number, _: f"{number:,g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())


def _lines(comparison: Comparison) -> list[tuple[Any, str, Any]]:
    """Each standing, with its label as plain text and its colour."""
    labels = (
        one.label if len(one.label) <= _LONGEST_LABEL else f"{one.label[: _LONGEST_LABEL - 1]}…"
        for one in comparison.details.results
    )
    return [
        (result, label.replace("$", r"\$").lstrip("_"), colormaps["tab10"](at % 10))
        for at, (result, label) in enumerate(zip(comparison.details.results, labels, strict=True))
    ]


def _axis_title(comparison: Comparison) -> str:
    metric = comparison.details.metric
    return f"{metric.label} ({'lower' if metric.name in RATING_METRICS else 'higher'} is better)"


def _legend(figure: Plot, axes: Any) -> Plot:
    if axes.get_legend_handles_labels()[0]:
        figure.legend(loc="outside right upper", frameon=False, fontsize="small")
    return figure


def data_shape(comparison: Comparison) -> Plot:
    """How many rows users and items have, and the values."""
    data = comparison.details.data
    figure, panels = new_plot(2.4, 2 if data.values is None else 3)
    for axes, side, index in zip(panels, ("user", "item"), (data.user_index, data.item_index), strict=False):
        counts = np.bincount(index)
        axes.hist(
            counts, np.unique(np.geomspace(max(int(counts.min()), 1), counts.max() + 1, 25).round()) - 0.25, color="C0"
        )
        axes.set(xlabel=f"rows of one {side}", ylabel=f"{side}s")
        plain_log_axis(axes)
    if data.values is not None:
        levels, counts = np.unique(data.values, return_counts=True)
        if len(levels) <= 20:
            panels[2].bar(levels, counts, 0.8 * np.diff(levels).min(initial=1), color="C0")
        else:
            panels[2].hist(levels, 25, weights=counts, color="C0", log=data.scale.kind == "counts")
        panels[2].set(xlabel=data.scale.kind, ylabel="rows")
    return figure


def leaderboard(comparison: Comparison) -> Plot:
    """Each model's score, with its 95% interval."""
    lines = _lines(comparison)
    figure, axes = new_plot(0.9 + 0.3 * len(lines))
    for at, (result, _, colour) in enumerate(lines):
        axes.errorbar(
            result.scores[comparison.details.metric.label], at, xerr=half_width(result.terms), fmt="o", color=colour
        )
    axes.set_yticks(range(len(lines)), [label for _, label, _ in lines])
    axes.set(xlabel=_axis_title(comparison), ylim=(len(lines) - 0.5, -0.5))
    return figure


def learning_curves(comparison: Comparison) -> Plot:
    """The score on validation rows after each epoch, for the models that look for when to stop."""
    figure, axes = new_plot()
    for result, label, colour in _lines(comparison):
        points = [(epoch.epoch, epoch.validation) for epoch in result.curve if epoch.validation is not None]
        starts = [at for at, (number, _) in enumerate(points) if number == 1]
        if len(starts) == 1:
            axes.plot(*zip(*points, strict=True), color=colour, label=label)
    if not axes.lines:
        axes.text(0.5, 0.5, "None of these models stops by validation rows.", ha="center", transform=axes.transAxes)
    elif comparison.details.metric.name in RATING_METRICS:  # The first epochs would squeeze the rest flat.
        ends = np.concatenate([line.get_ydata() for line in axes.lines])
        axes.set_ylim(ends.min() * 0.995, min(ends.max(), ends.min() * 1.15) * 1.005)
    axes.set(xlabel="epoch", ylabel="score on validation rows")
    return _legend(figure, axes)


def accuracy_and_time(comparison: Comparison) -> Plot:
    """Each model's score against the time that it took to fit."""
    figure, axes = new_plot()
    for result, label, colour in _lines(comparison):
        axes.plot(
            max(result.seconds, 1e-3),
            result.scores[comparison.details.metric.label],
            "o",
            color=colour,
            label=label,
        )
    plain_log_axis(axes)
    axes.set(xlabel="seconds to fit", ylabel=_axis_title(comparison))
    return _legend(figure, axes)


def by_activity(comparison: Comparison) -> Plot:
    """Each model's score for users with few and with many training rows."""
    figure, axes = new_plot()
    lines, lasts = _lines(comparison), [edge - 1 for edge in ACTIVITY_EDGES[1:]]
    names = [
        *(
            str(first) if first == last else f"{first}–{last}"
            for first, last in zip(ACTIVITY_EDGES, lasts, strict=False)
        )
    ]
    names.append(f"{ACTIVITY_EDGES[-1]}+")
    sizes = lines[0][0].by_activity[1]
    shown = np.flatnonzero(sizes >= min(20, sizes.max()))  # A smaller group is noise, and may be one person.
    for result, label, colour in lines:
        tops, bottoms = result.by_activity[:, shown]
        scores = (tops / bottoms) ** (0.5 if comparison.details.metric.name == "rmse" else 1)
        axes.plot(scores, "o-", color=colour, label=label, markersize=4)
    axes.set_xticks(range(len(shown)), [names[at] for at in shown], rotation=30)
    axes.set(xlabel="the user's rows in training", ylabel=_axis_title(comparison))
    return _legend(figure, axes)
