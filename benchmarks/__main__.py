"""Run the comparisons, and write each one's table between its markers in the docs."""

import argparse
import os
import platform
import re
import sys
from contextlib import redirect_stdout
from datetime import date
from importlib.metadata import distributions, version
from importlib.util import find_spec
from pathlib import Path

from benchmarks import (
    catalogue,
    chart,
    choosing,
    cluster,
    core,
    defaults,
    foresight,
    live,
    machines,
    neural,
    papers,
    ranking,
    ratings,
    ratings_site,
    sasrec,
    scale,
    serving,
    updates,
    verbs,
)
from benchmarks.datasets import Datasets
from benchmarks.harness import DOCS, THREADS, Comparison, markdown
from penchant.runtime.pool import using_threads

COMPARISONS: dict[str, Comparison] = {
    comparison.__name__: comparison
    for comparison in (
        defaults.default_wmf, defaults.default_bpr, defaults.default_mf, ranking.item_knn,
        core.wmf, core.mf, core.top_n, core.reading, core.command_line,
        ratings.rating_peers, ratings.epochs, ranking.ranking_peers, ranking.published,
        machines.gibbs, machines.intervals, machines.ranking_machine, machines.cold_start,
        neural.neural_peers, neural.neural_memory, defaults.rating_defaults, defaults.ranking_defaults,
        choosing.auto_minute, choosing.auto_ten_minutes, choosing.tuners,
        foresight.foresight, foresight.foresight_dense, foresight.foresight_nightly, foresight.foresight_speed,
        foresight.foresight_growth, sasrec.sasrec,
        catalogue.new_items, catalogue.text_time, catalogue.rule_time, catalogue.audience_time,
        papers.koren, papers.pmf_curves, papers.pmf_users,
        updates.nightly, updates.updating, updates.folding_in,
        ratings_site.stars_and_lists, ratings_site.new_members, ratings_site.removals, ratings_site.metric_peers,
        ratings_site.from_surprise, ratings_site.from_implicit,
        serving.visitors, serving.serving, serving.serving_swaps, serving.serving_memory,
        live.live_events, live.live_costly, live.live_kills,
        scale.netflix_size, scale.growth, scale.no_settings,
        scale.twenty_million, scale.wmf_large, scale.mf_large, scale.wide,
        cluster.spark, cluster.traffic, verbs.verbs_small, verbs.verbs_small_text, verbs.verbs_large,
        verbs.verbs_large_text, verbs.verbs_commands, verbs.doubling,
    )
}  # fmt: skip
SOURCE_PEERS = {"ranking_peers": "lightfm", "ranking_machine": "lightfm", "cold_start": "lightfm", "spark": "pyspark"}


def machine() -> str:
    import llvmlite.binding

    cpu = f"{platform.machine()} {llvmlite.binding.get_host_cpu_name()}"
    pins = "".join(path.read_text() for path in sorted(Path(__file__).parent.glob("requirements*.txt")))
    peers = [name for name in re.findall(r"^[\w-]+", pins, re.MULTILINE) if any(distributions(name=name))]
    versions = ", ".join(f"{name} {version(name)}" for name in ("numba", "numpy", "pandas", *peers))
    return f"{date.today():%B %Y}, on {os.cpu_count()} cores ({cpu}), Python {platform.python_version()}, {versions}."


def write_section(name: str, text: str) -> None:
    pattern = rf"(<!-- {name} -->\n).*?(<!-- end -->)"
    for page in DOCS.glob("*.md"):
        changed, found = re.subn(pattern, lambda match: f"{match[1]}{text}\n{match[2]}", page.read_text(), flags=re.S)
        if found:
            page.write_text(changed)
            return
    sys.exit(f"No page in {DOCS} has the marker <!-- {name} -->.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of data sets")
    parser.add_argument("only", nargs="*", help=f"some of: {', '.join(COMPARISONS)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.only) - set(COMPARISONS):
        parser.error(f"no comparison named {', '.join(unknown)}")
    if not arguments.data.is_dir():
        parser.error(f"{arguments.data} is no folder; docs/benchmarks.md lists what it should hold")
    data = Datasets(arguments.data)
    for name in arguments.only or COMPARISONS:
        if name in SOURCE_PEERS and not find_spec(SOURCE_PEERS[name]):
            print(f"{name}: skipped, since {SOURCE_PEERS[name]} is not installed.", file=sys.stderr)
            continue
        rows = []
        # Some peers draw progress bars on standard output that cannot be turned off.
        with using_threads(THREADS), Path(os.devnull).open("w") as nowhere, redirect_stdout(nowhere):
            for row in COMPARISONS[name](data):
                print(f"{name}: {' | '.join(row.values())}", file=sys.stderr, flush=True)
                rows.append(row)
        write_section(name, markdown(rows))
    write_section("machine", machine())
    chart.draw()


if __name__ == "__main__":
    main()
