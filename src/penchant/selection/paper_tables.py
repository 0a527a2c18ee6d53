"""A comparison as a table for a paper, in Markdown or LaTeX."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from penchant.errors import check_count
from penchant.io.replace import StrPath, replacing
from penchant.selection.results import LEVEL

if TYPE_CHECKING:
    from penchant.selection.comparison import Details

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": r"\textless{}"}
_LATEX |= {">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}", "±": r"$\pm$", "†": r"$^\dagger$"}
_LATEX |= {"↑": r"$\uparrow$", "↓": r"$\downarrow$"} | {sign: f"\\{sign}" for sign in "&%$#_{}"}


def markdown(details: Details, digits: int) -> str:
    def plain(text: str) -> str:
        return re.sub(r"[\\`*_|<>\[\]&$~]", r"\\\g<0>", " ".join(text.split()))

    head, *rows = _cells(details, digits, plain, "**{}**")
    lines = [head, ["---", *["---:"] * (len(head) - 1)], *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\n{plain(_caption(details))}\n"


def latex(details: Details, digits: int) -> str:
    def plain(text: str) -> str:
        return " ".join(text.split()).translate(str.maketrans(_LATEX))

    head, *rows = (" & ".join(line) + r" \\" for line in _cells(details, digits, plain, r"\textbf{{{}}}"))
    lines = [
        r"\begin{table}", r"\centering", rf"\caption{{{plain(_caption(details))}}}",
        rf"\begin{{tabular}}{{l{'r' * len(details.metrics)}}}", r"\toprule", head, r"\midrule", *rows, r"\bottomrule",
        r"\end{tabular}", r"\end{table}",
    ]  # fmt: skip
    return "\n".join(lines) + "\n"


def written(text: str, path: StrPath | None) -> str:
    if path is not None:
        with replacing(path) as scratch:
            scratch.write_text(text, "utf-8")
    return text


def _cells(details: Details, digits: int, plain: Callable[[str], str], bold: str) -> list[list[str]]:
    results, digits = details.results, check_count("digits", digits, 0)
    chances = details.p_values(results[0])
    columns = [["Model", *(plain(result.label) for result in results)]]
    for metric in details.metrics:
        best = min((result.scores[metric.label] for result in results), key=lambda score: metric.sign * score)
        columns.append([plain(f"{metric.label} {'↑' if metric.ranks else '↓'}")])
        for result in results:
            cell, runs = f"{result.scores[metric.label]:.{digits}f}", result.runs.values()
            cell = bold.format(cell) if cell == f"{best:.{digits}f}" else cell
            if len(runs) > 1:
                cell += plain(f"±{np.std([run.scores[metric.label] for run in runs], ddof=1):.{digits}f}")
            columns[-1].append(cell + plain("†" * (metric is details.metric and chances.get(result.label, 1) < LEVEL)))
    return [list(row) for row in zip(*columns, strict=True)]


def _caption(details: Details) -> str:
    leader = details.results[0]
    caption = f"Results on {leader.n_users:,} users: {leader.protocol}."
    if len(leader.runs) > 1:
        caption += f" Means of {len(leader.runs)} runs, ± their standard deviation."
    if details.is_too_little:
        return f"{caption} There is too little data for a test."
    return (
        f"{caption} The best is in bold. † marks a {details.metric.label} that is worse than the best with "
        f"p < {LEVEL}, by a t-test that is paired by user, with Holm's correction."
    )
