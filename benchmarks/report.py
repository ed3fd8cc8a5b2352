"""Puts the figures into Markdown tables, and holds them against the targets."""

import statistics
from collections.abc import Iterator, Sequence

from benchmarks.figures import COLD, Figures, Results, lead, rounded, title, unit
from benchmarks.systems import SYSTEMS
from benchmarks.workloads import ITEMS, MANY_ITEMS, UNEVEN_LIMIT_MS

LEADS = [
    ("chain", "rigray", "langgraph", 8),
    ("staggered", "rigray", "langgraph", 3.5),
    ("staggered", "rigray", "pydantic-graph", 2),
    ("lone", "rigray", "langgraph-sqlite", 2.5),
    ("lone", "rigray-local", "pydantic-graph", 2),
    ("map", "rigray", "langgraph", 4),
    ("llm", "rigray", "langgraph", 3),
    (COLD, "rigray", "ray", 1),
]
"""On a workload, one system is to be so many times as fast as another."""


def row(cells: Sequence[str], widths: Sequence[int]) -> str:
    padded = [cells[0].ljust(widths[0]), *map(str.rjust, cells[1:], widths[1:], strict=True)]
    return f"| {' | '.join(padded)} |"


def head(cells: Sequence[str], widths: Sequence[int]) -> str:
    return f"{row(cells, widths)}\n{row(['-' * width for width in widths], widths)}"


def table(rows: list[list[str]]) -> str:
    """The first row is the head. A column with nothing under its head is left out."""
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    widths = [max(3, *map(len, column)) for column in columns]
    first, *rest = zip(*columns, strict=True)
    return "\n".join([head(first, widths), *(row(cells, widths) for cells in rest)])


def workload_table(workload: str, by_system: dict[str, Figures]) -> str:
    costs = ["CPU ms a run", "PSS MiB", "stored bytes a run", "start-up s"]
    rows = [["system", "durable", "in flight", unit(workload), "range", "rigray's lead", *costs]]
    for name, figures in by_system.items():
        ours = by_system.get("rigray") if name != "rigray" else None
        samples = [figures.cpu_ms, figures.memory_mib, figures.stored_bytes, figures.start_s]
        rows.append(
            [
                SYSTEMS[name].label,
                "yes" if SYSTEMS[name].durable else "no",
                str(SYSTEMS[name].in_flight(workload)) if unit(workload) == "runs/s" else "",
                rounded(figures.median),
                f"{rounded(min(figures.values))} to {rounded(max(figures.values))}",
                f"{rounded(lead(workload, ours.median, figures.median))}x" if ours else "",
                *(rounded(statistics.median(values)) if values else "" for values in samples),
            ]
        )
    return f"{title(workload)}\n\n{table(rows)}\n"


def _targets(results: Results) -> Iterator[tuple[str, float, str, float]]:
    """Yield each target that these results cover: what it is, the ratio, which side of the bound is good, the bound."""
    found = {(workload, name): figures for workload in results for name, figures in results[workload].items()}
    for workload, ours, theirs, least in LEADS:
        if (workload, ours) in found and (workload, theirs) in found:
            ratio = lead(workload, found[workload, ours].median, found[workload, theirs].median)
            yield f"{workload}: speed of {SYSTEMS[ours].label} over {SYSTEMS[theirs].label}", ratio, "at least", least
    if (small := found.get(("map", "rigray"))) and (big := found.get(("big-map", "rigray"))):
        small_us, big_us = small.median * 1000 / ITEMS, big.median * 1000 / MANY_ITEMS
        what = f"map: an item of {MANY_ITEMS:,} ({big_us:.1f} µs) over one of {ITEMS:,} ({small_us:.1f} µs)"
        yield what, big_us / small_us, "at most", 1
    if uneven := found.get(("uneven", "rigray")):
        yield f"uneven: time over the limit of {UNEVEN_LIMIT_MS} ms", uneven.median / UNEVEN_LIMIT_MS, "at most", 1.05
    if (journal := found.get(("chain", "rigray"))) and (saver := found.get(("chain", "langgraph-sqlite"))):
        ratio = statistics.median(journal.stored_bytes) / statistics.median(saver.stored_bytes)
        yield f"chain: stored bytes over those of {SYSTEMS['langgraph-sqlite'].label}", ratio, "at most", 0.1


def targets_table(results: Results) -> str:
    rows = [["target", "ratio", "wanted", "met"]]
    for what, ratio, side, bound in _targets(results):
        is_met = ratio >= bound if side == "at least" else ratio <= bound
        rows.append([what, f"{ratio:.3f}", f"{side} {bound}", "yes" if is_met else "NO"])
    return f"{table(rows)}\n" if rows[1:] else ""
