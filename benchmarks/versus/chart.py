"""Draws the comparison, with a panel for each kind of cluster."""

from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

Rates = dict[str, tuple[float, float]]
"""Moorage's and kube-scheduler's, by workload."""


def draw(panels: dict[str, Rates], file: Path) -> None:
    figure = Figure(figsize=(10, 4.6), layout="constrained")
    (row,) = figure.subplots(1, len(panels), sharex=True, squeeze=False)
    for axes, (title, rates) in zip(row, panels.items(), strict=True):
        _draw_panel(axes, title, rates)
    most = max(max(pair) for rates in panels.values() for pair in rates.values())
    row[0].set_xlim(0, 1.5 * most)
    legend = row[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=2, frameon=False)
    # Text stays text, and the same figures give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "moorage"}):
        figure.savefig(file, metadata={"Date": None})


def _draw_panel(axes: Axes, title: str, rates: Rates) -> None:
    rows, thickness = range(len(rates)), min(0.4, len(rates) / 15)
    ours, theirs = zip(*rates.values(), strict=True)
    above, below = ([row + side * thickness / 2 for row in rows] for side in (-1, 1))
    bars = axes.barh(above, ours, thickness, color="#1f6fb2", label="Moorage, all nodes")
    axes.bar_label(bars, [f"{a:,.0f} ({a / b:.1f} times)" for a, b in rates.values()], padding=3)
    label = "kube-scheduler, its default sample"
    bars = axes.barh(below, theirs, thickness, color="#9aa0a6", label=label)
    axes.bar_label(bars, [f"{each:,.0f}" for each in theirs], padding=3)
    axes.set_yticks(rows, rates)
    axes.set(title=title, xlabel="Pods a second", ylim=(len(rates) - 0.5, -0.5))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.spines[["top", "right"]].set_visible(False)
