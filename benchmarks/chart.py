"""The README's chart, drawn from the tables in docs/benchmarks.md."""

import re

from benchmarks.harness import DOCS
from penchant.selection.plots import new_plot, plain_log_axis

_BARS = {
    "WMF, 128 factors (irspack, implicit)": ("wmf", "ML-1M | 128"),
    "MF (Cornac)": ("mf", "ML-1M | Cornac"),
    "SVD++ (Surprise)": ("rating_peers", "SVD++"),
    "Item kNN (Surprise)": ("rating_peers", "Item kNN"),
    "SLIM (irspack)": ("ranking_peers", "SLIM, fit"),
    "EASE (irspack)": ("ranking_peers", "EASE, fit"),
    "BPR (Cornac)": ("ranking_peers", "BPR, uniform"),
    "Bayesian MF (myFM)": ("gibbs", "`BayesianMF`: ML-1M, ids"),
    "Ranking FM (LightFM)": ("ranking_machine", "`FM`"),
    "Top 10 for all users (implicit)": ("top_n", "ML-1M | All"),
    "Top 10 for one user (implicit)": ("top_n", "ML-1M | One"),
}


def draw() -> None:
    page, leads = (DOCS / "benchmarks.md").read_text(), {}
    for label, (section, start) in _BARS.items():
        table = page.partition(f"<!-- {section} -->")[2].partition("<!-- end -->")[0]
        if found := re.search(rf"^\| {re.escape(start)}.*?\*\*([\d.]+)x", table, re.MULTILINE):
            leads[label] = float(found[1])
    figure, axes = new_plot(3.3)
    labels = sorted(leads, key=leads.__getitem__)
    bars = axes.barh(labels, [leads[label] - 1 for label in labels], left=1, color="#2f6f8f")
    axes.bar_label(bars, [f"{leads[label]:,.{int(leads[label] < 10)}f}x" for label in labels], padding=3)
    plain_log_axis(axes)
    axes.set(xlim=(1, 2 * max(leads.values())), xlabel="times as fast as the peer, on MovieLens 1M and two cores")
    figure.savefig(DOCS / "speed.png", dpi=100)
