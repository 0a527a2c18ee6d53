"""The README's chart, drawn from the tables in docs/benchmarks.md."""

import re

from benchmarks.harness import DOCS
from penchant.selection.plots import new_plot, plain_log_axis

_WITHOUT_SETTINGS = {
    "WMF() (implicit)": ("default_wmf", "`WMF()` on ML-1M"),
    "BPR() (implicit)": ("default_bpr", "`BPR()` on ML-1M"),
    "MF() (Surprise)": ("default_mf", "`MF()` on ML-1M"),
}
_EQUAL_WORK = {
    "WMF, 128 factors (irspack, implicit)": ("wmf", "ML-1M | 128"),
    "Item kNN, ranking (similaripy)": ("item_knn", "Cosine item kNN on ML-1M"),
    "MF (Cornac)": ("mf", "ML-1M | Cornac"),
    "SVD++ (Surprise)": ("rating_peers", "SVD++"),
    "Item kNN, ratings (Surprise)": ("rating_peers", "Item kNN"),
    "SLIM (irspack)": ("ranking_peers", "SLIM, fit"),
    "EASE (irspack)": ("ranking_peers", "EASE, fit"),
    "BPR (Cornac)": ("ranking_peers", "BPR, uniform"),
    "Bayesian MF (myFM)": ("gibbs", "`BayesianMF`: ML-1M, ids"),
    "Ranking FM (LightFM)": ("ranking_machine", "`FM`"),
    "Top 10 for all users (implicit)": ("top_n", "ML-1M | All"),
    "Top 10 for one user (implicit)": ("top_n", "ML-1M | One"),
}


def _leads(page: str, rows: dict[str, tuple[str, str]]) -> dict[str, float]:
    """Largest first."""
    leads = {}
    for label, (section, start) in rows.items():
        table = page.partition(f"<!-- {section} -->")[2].partition("<!-- end -->")[0]
        if found := re.search(rf"^\| {re.escape(start)}.*?\*\*([\d.]+)x", table, re.MULTILINE):
            leads[label] = float(found[1])
    return dict(sorted(leads.items(), key=lambda pair: -pair[1]))


def draw() -> None:
    page, (figure, axes) = (DOCS / "benchmarks.md").read_text(), new_plot(4.4)
    groups = ("Each with no settings", "#c8642a", _WITHOUT_SETTINGS), ("Equal work", "#2f6f8f", _EQUAL_WORK)
    for title, colour, rows in groups:
        leads = _leads(page, rows)
        bars = axes.barh(list(leads), [lead - 1 for lead in leads.values()], left=1, color=colour, label=title)
        axes.bar_label(bars, [f"{lead:,.{int(lead < 10)}f}x" for lead in leads.values()], padding=3)
    plain_log_axis(axes)
    axes.invert_yaxis()
    axes.legend(loc="lower right", frameon=False)
    axes.set(xlim=(1, 2 * axes.dataLim.xmax), xlabel="times as fast as the peer, on MovieLens 1M and two cores")
    figure.savefig(DOCS / "speed.png", dpi=100)
