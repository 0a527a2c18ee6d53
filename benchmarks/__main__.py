"""Run the comparisons, and write each one's table between its markers in docs/benchmarks.md."""

import argparse
import os
import platform
import re
import sys
from contextlib import redirect_stdout
from datetime import date
from importlib.metadata import version
from pathlib import Path

from benchmarks import core, defaults, ranking, ratings
from benchmarks.datasets import Datasets
from benchmarks.harness import THREADS, Comparison, Row
from penchant.compute.pool import using_threads

PAGE = Path(__file__).parents[1] / "docs/benchmarks.md"
COMPARISONS: dict[str, Comparison] = {
    comparison.__name__: comparison
    for comparison in (
        core.wmf,
        core.wmf_large,
        core.mf,
        core.top_n,
        core.reading,
        ratings.rating_peers,
        ratings.epochs,
        ranking.ranking_peers,
        ranking.published,
        defaults.rating_defaults,
        defaults.ranking_defaults,
        core.command_line,
    )
}


def markdown(rows: list[Row]) -> str:
    names = list(dict.fromkeys(name for row in rows for name in row))
    lines = [names, ["---"] * len(names), *([row.get(name, "") for name in names] for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def machine() -> str:
    import llvmlite.binding

    cpu = f"{platform.machine()} {llvmlite.binding.get_host_cpu_name()}"
    peers = re.findall(r"^[\w-]+", Path(__file__).with_name("requirements.txt").read_text(), re.MULTILINE)
    versions = ", ".join(f"{name} {version(name)}" for name in ("numba", "numpy", "pandas", *peers))
    return f"{date.today():%B %Y}, on {os.cpu_count()} cores ({cpu}), Python {platform.python_version()}, {versions}."


def write_section(name: str, text: str) -> None:
    pattern = rf"(<!-- {name} -->\n).*?(<!-- end -->)"
    page, found = re.subn(pattern, lambda match: f"{match[1]}{text}\n{match[2]}", PAGE.read_text(), flags=re.DOTALL)
    if not found:
        sys.exit(f"{PAGE} has no <!-- {name} --> marker.")
    PAGE.write_text(page)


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
        rows = []
        # Some peers draw progress bars on standard output that cannot be turned off.
        with using_threads(THREADS), Path(os.devnull).open("w") as nowhere, redirect_stdout(nowhere):
            for row in COMPARISONS[name](data):
                print(f"{name}: {' | '.join(row.values())}", file=sys.stderr, flush=True)
                rows.append(row)
        write_section(name, markdown(rows))
    write_section("machine", machine())


if __name__ == "__main__":
    main()
