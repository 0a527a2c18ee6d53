"""Plots of a comparison, as Matplotlib figures."""

import io
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from penchant.data.interactions import Interactions
from penchant.errors import SettingError
from penchant.model.base import Model
from penchant.selection import results
from penchant.selection.comparison import Comparison, Details
from penchant.selection.results import FEWEST_USERS, ModelResult
from penchant.store.metadata import Epoch

_WIDTH, _SMALL = 8.5, (3.9, 2.7)
_LONGEST_LABEL = 40


class Plot(Figure):  # type: ignore[misc]
    """A figure that a notebook shows without pyplot."""

    def _repr_svg_(self) -> str:
        text = io.StringIO()
        self.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
        return text.getvalue()


def new_plot(height: float = 3.6, columns: int = 1, width: float = _WIDTH) -> tuple[Plot, Any]:
    figure = Plot((width, height), layout="constrained")
    for axes in (found := figure.subplots(1, columns, squeeze=False)[0]):
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="0.92")
        axes.set_axisbelow(True)
    return figure, found if columns > 1 else found[0]


def _sized(small: bool) -> tuple[Plot, Any]:
    return new_plot(_SMALL[1], width=_SMALL[0]) if small else new_plot()


def plain_log_axis(axes: Any) -> None:
    """A short range may hold no power of ten, and so gets numbers between them, or stays linear."""
    low, high = axes.dataLim.intervalx
    if high >= 10 * low:
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 50 * low else (1,)))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda number, _: f"{number:,g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())


def colour(place: int) -> str:
    return to_hex(colormaps["tab10"](place % 10))


def _details(comparison: Any) -> Details:
    if not isinstance(comparison, Comparison) or not hasattr(comparison, "details"):
        raise SettingError(f"This plot takes the result of compare, not {type(comparison).__name__}.")
    return comparison.details


def _lines(details: Details) -> Iterator[tuple[ModelResult, str, str]]:
    """Each result, with its label as plain text and its colour."""
    for at, result in enumerate(details.results):
        label = result.label if len(result.label) <= _LONGEST_LABEL else f"{result.label[: _LONGEST_LABEL - 1]}…"
        yield result, label.replace("$", r"\$").lstrip("_"), colour(at)


def _axis_title(details: Details) -> str:
    return f"{details.metric.label.replace('$', r'\$')} ({'higher' if details.metric.ranks else 'lower'} is better)"


def _legend(figure: Plot, axes: Any, small: bool = False) -> Plot:
    if axes.get_legend_handles_labels()[0] and not small:
        figure.legend(loc="outside right upper", frameon=False, fontsize="small")
    return figure


def data_shape(comparison: Comparison) -> Plot:
    """How many rows users and items have, and the values.

    Args:
        comparison: the result of `compare`.
    """
    data = _details(comparison).data
    figure, panels = new_plot(2.4, 2 if data.values is None else 3)
    for axes, (name, numbers) in zip(panels, _distributions(data).items(), strict=True):
        _histogram(axes, name, numbers)
    return figure


def small_histograms(data: Interactions) -> Iterator[Plot]:
    """The panels of `data_shape` that show anything, each alone."""
    for name, numbers in _distributions(data).items():
        if len(numbers) >= FEWEST_USERS and numbers.min() < numbers.max():
            figure, axes = new_plot(2, width=2.9)
            _histogram(axes, name, numbers)
            yield figure


def _distributions(data: Interactions) -> dict[str, Any]:
    counts = {"user": np.bincount(data.user_index), "item": np.bincount(data.item_index)}
    return counts if data.values is None else counts | {data.scale.kind: data.values}


def _histogram(axes: Any, name: str, numbers: Any) -> None:
    if name in ("user", "item"):
        edges = np.unique(np.geomspace(max(int(numbers.min()), 1), numbers.max() + 1, 25).round())
        axes.hist(numbers, edges - 0.25, color="C0")
        axes.set(xlabel=f"rows of one {name}", ylabel=f"{name}s")
        return plain_log_axis(axes)
    levels, counts = np.unique(numbers, return_counts=True)
    if len(levels) <= 20:
        axes.bar(levels, counts, 0.8 * np.diff(levels).min(initial=1), color="C0")
    else:
        axes.hist(levels, 25, weights=counts, color="C0", log=name == "counts")
    return axes.set(xlabel=name, ylabel="rows")


def leaderboard(comparison: Comparison) -> Plot:
    """Each model's score, with its 95% interval.

    Args:
        comparison: the result of `compare`.
    """
    lines = list(_lines(details := _details(comparison)))
    figure, axes = new_plot(0.9 + 0.3 * len(lines))
    for at, (result, _, own) in enumerate(lines):
        axes.plot(details.interval(result), [at, at], "-", details.score(result), at, "o", color=own)
    axes.set_yticks(range(len(lines)), [label for _, label, _ in lines])
    axes.set(xlabel=_axis_title(details), ylim=(len(lines) - 0.5, -0.5))
    return figure


def curve_of(epochs: list[Epoch]) -> list[tuple[int, float]]:
    """The validation scores of a model that has looked once for when to stop."""
    points = [(epoch.epoch, epoch.validation) for epoch in epochs if epoch.validation is not None]
    return points if [number for number, _ in points] == sorted({number for number, _ in points}) else []


def learning_curves(comparison: Comparison | Model, small: bool = False) -> Plot:
    """The score on validation rows after each epoch, for the models that look for when to stop.

    Args:
        comparison: the result of `compare`, or one fitted model.
        small: for a narrow page, and without a legend.
    """
    if isinstance(comparison, Model):
        lines = [(comparison.snapshot.metadata.curve, type(comparison).__name__, colour(0))]
        rates = comparison.snapshot.goal == "rating"
    else:
        lines = [(result.curve, label, own) for result, label, own in _lines(_details(comparison))]
        rates = not comparison.details.metric.ranks
    figure, axes = _sized(small)
    for epochs, label, own in lines:
        if points := curve_of(epochs):
            axes.plot(*zip(*points, strict=True), color=own, label=label)
    if not axes.lines:
        axes.text(0.5, 0.5, "No model here stops by validation rows.", ha="center", transform=axes.transAxes)
    elif rates:  # The first epochs would squeeze the rest flat.
        ends = np.concatenate([line.get_ydata() for line in axes.lines])
        axes.set_ylim(ends.min() * 0.995, min(ends.max(), ends.min() * 1.15) * 1.005)
    axes.set(xlabel="epoch", ylabel="score on validation rows")
    return _legend(figure, axes, small)


def accuracy_and_time(comparison: Comparison, small: bool = False) -> Plot:
    """Each model's score against the time that it took to fit.

    Args:
        comparison: the result of `compare`.
        small: for a narrow page, and without a legend.
    """
    details, (figure, axes) = _details(comparison), _sized(small)
    for result, label, own in _lines(details):
        axes.plot(np.maximum(result.seconds, 1e-3), details.score(result), "o", color=own, label=label)
    plain_log_axis(axes)
    axes.set(xlabel="seconds to fit", ylabel=_axis_title(details))
    return _legend(figure, axes, small)


def by_activity(comparison: Comparison) -> Plot:
    """Each model's score for users with few and with many training pairs.

    Args:
        comparison: the result of `compare`.
    """
    details, (figure, axes) = _details(comparison), new_plot()
    names, sums = results.by_activity(details.results)
    for (_, label, own), (tops, bottoms, _) in zip(_lines(details), sums, strict=True):
        axes.plot(details.metric.of_sums(tops, bottoms), "o-", color=own, label=label, markersize=4)
    axes.set_xticks(range(len(names)), names, rotation=30)
    axes.set(xlabel="the user's items in training", ylabel=_axis_title(details))
    return _legend(figure, axes)
