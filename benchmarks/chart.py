"""Draws the figures: a panel of bars for each workload, and for the CPU, memory and start-up of the chain."""

import math
import statistics
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from benchmarks.figures import Results, rounded, title, unit
from benchmarks.systems import SYSTEMS

COLOURS = {
    "rigray, each step on disk": "#0b62c4",
    "rigray, no store": "#9cc5f2",
    "peer, each step on disk": "#555b63",
    "peer, not each step on disk": "#c3c7cc",
}
COSTS = [
    ("cpu_ms", "chain: CPU of all processes", "ms a run"),
    ("memory_mib", "chain: memory of all processes", "MiB"),
    ("start_s", "chain: start-up, to the first result", "s"),
]
Panel = tuple[str, str, dict[str, list[float]]]
"""A title, a unit, and each system's samples."""


def _panels(results: Results) -> list[Panel]:
    panels = [
        (title(workload), unit(workload), {name: figures.values for name, figures in by_system.items()})
        for workload, by_system in results.items()
        if len(by_system) > 1
    ]
    if len(chain := results.get("chain", {})) > 1:
        panels += [(what, in_, {name: getattr(chain[name], key) for name in chain}) for key, what, in_ in COSTS]
    return sorted(panels, key=lambda panel: not panel[0].startswith(("chain", "lone")))  # the tall ones together


def _draw_panel(axes: Axes, room: int, what: str, in_: str, samples: dict[str, list[float]]) -> None:
    is_rate = in_ == "runs/s"
    names = sorted(samples, key=lambda name: statistics.median(samples[name]), reverse=is_rate)
    for place, name in enumerate(names):
        system, values = SYSTEMS[name], samples[name]
        colour = list(COLOURS.values())[2 * (system.environment is not None) + (not system.durable)]
        axes.barh(place, median := statistics.median(values), height=0.7, color=colour)
        axes.hlines(place, min(values), max(values), color="black", linewidth=0.8)
        axes.annotate(rounded(median), (max(values), place), (4, 0), textcoords="offset points", va="center")
    axes.set_yticks(range(len(names)), [SYSTEMS[name].label for name in names])
    for name, label in zip(names, axes.get_yticklabels(), strict=True):
        label.set_fontweight("bold" if name == "rigray" else "normal")
    axes.set(xticks=[], xlim=(0, max(map(max, samples.values())) * 1.18), ylim=(room - 0.4, -0.6))
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes.set_title(what, loc="left", fontsize=9, fontweight="bold", pad=15)
    note = f"{in_}; {'more' if is_rate else 'less'} is better"
    axes.annotate(note, (0, 1), (0, 4), xycoords="axes fraction", textcoords="offset points", color="#555b63")


def draw(results: Results, path: Path) -> bool:
    """Write the chart, in the format of the path's suffix. Return False if nothing was compared."""
    if not (panels := _panels(results)):
        return False
    rows = [panels[2 * index : 2 * index + 2] for index in range(math.ceil(len(panels) / 2))]
    bars = [max(len(samples) for _, _, samples in row) for row in rows]
    with matplotlib.rc_context({"font.size": 8.5, "svg.hashsalt": "rigray"}):
        figure = Figure(figsize=(11, 0.2 * sum(bars) + 0.7 * len(rows) + 0.5), layout="constrained")
        figure.get_layout_engine().set(h_pad=0.1, w_pad=0.1)
        grid = figure.add_gridspec(len(rows), 2, height_ratios=bars)
        for index, panel in enumerate(panels):
            _draw_panel(figure.add_subplot(grid[divmod(index, 2)]), bars[index // 2], *panel)
        keys = [Patch(color=colour, label=label) for label, colour in COLOURS.items()]
        about = "Bars are medians, and lines the range over the rounds"
        figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False, title=about)
        path.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path)
    return True
