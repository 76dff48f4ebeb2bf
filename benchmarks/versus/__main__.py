"""Pods a second for Moorage and then for kube-scheduler, on the same nodes and pods.

    python -m benchmarks.versus [WORKLOAD ...]

It prints the tables of docs/performance.md. A whole run also draws docs/versus.svg.
"""

import argparse
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.kubernetes import CONTROL_PLANE
from benchmarks.rig import print_table, require_programs
from benchmarks.versus.kube_side import kube_rate
from benchmarks.versus.moorage_side import WrongOutcome, moorage_rate
from benchmarks.versus.workloads import ALONE, EMPTY, FULL, Case
from tests.support.programs import ROOT

_COMPARED = {"An empty cluster": EMPTY, "A full cluster": FULL}
_HEADINGS = ["Workload", "Nodes", "Pods", "Moorage, pods/s", "kube-scheduler, pods/s", "Ratio"]


def parse_options() -> argparse.Namespace:
    names = [*EMPTY, *FULL, *ALONE]
    parser = argparse.ArgumentParser(
        "python -m benchmarks.versus", description=__doc__.partition("\n")[0]
    )
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(names))
    parser.add_argument("--alone", action="store_true", help="do not run kube-scheduler")
    parser.add_argument("--scale", type=float, default=1, help="of nodes and pods, from 0.05 on")
    parser.add_argument("--seconds", type=float, default=10, help="to watch kube-scheduler for")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw what was compared there")
    options = parser.parse_args()
    if unknown := [name for name in options.workloads if name not in names]:
        parser.error(f"there is no workload {unknown[0]}; choose from {', '.join(names)}")
    if not options.scale >= 0.05:
        parser.error("--scale must be at least 0.05")
    if not (options.workloads or options.chart) and options.scale == 1:
        options.chart = ROOT / "docs" / "versus.svg"
    options.workloads = options.workloads or names
    return options


def rows(
    cases: dict[str, Case], options: argparse.Namespace, rates: dict[str, tuple[float, float]]
) -> Iterator[list[str | float]]:
    """Measures as it goes, and adds what it compares to `rates`."""
    for name, case in cases.items():
        workload = case.workload(options.scale)
        try:
            ours = moorage_rate(workload)
        except WrongOutcome as wrong:
            sys.exit(f"Moorage's outcome of {name} is wrong: {wrong}")
        nodes = sum(each["kind"] == "Node" for each in workload.cluster)
        row = [f"`{name}`: {case.about}", nodes, len(workload.pods), ours]
        if name not in ALONE and not options.alone:
            theirs = kube_rate(workload, name in FULL, options.seconds)
            rates[name] = ours, theirs
            row += theirs, f"{ours / theirs:.1f}"
        yield row


def main() -> None:
    options, panels = parse_options(), {}
    compares = not options.alone and not set(options.workloads) <= set(ALONE)
    require_programs(*((*CONTROL_PLANE, "kube-scheduler") if compares else ["redis-server"]))
    if options.chart and compares:
        # Before the long part, in case that matplotlib is missing.
        from benchmarks.versus.chart import draw
    for title, cases in (_COMPARED | {"Moorage alone": ALONE}).items():
        if chosen := {name: case for name, case in cases.items() if name in options.workloads}:
            print(f"\n{title}")
            rates: dict[str, tuple[float, float]] = {}
            columns = None if compares and cases is not ALONE else -2
            print_table(_HEADINGS[:columns], rows(chosen, options, rates))
            if rates:
                panels[title] = rates
                mean = statistics.geometric_mean(ours / theirs for ours, theirs in rates.values())
                print(f"\nThe geometric mean is {mean:.1f}.")
    if options.chart and compares:
        draw(panels, options.chart)
        print(f"\nThe chart is in {options.chart}.")


if __name__ == "__main__":
    main()
