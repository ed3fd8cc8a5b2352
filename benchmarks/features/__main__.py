"""Prints the time and the CPU that a run takes with each feature, and through each interface.

64 runs are in flight, except that the command line and Redis choose for themselves. CPU is that of the caller, the
actors and Ray, and not that of the model, Redis, PostgreSQL or the collector of traces. A row is the median of three
rounds, and results are checked.
"""

import argparse
import concurrent.futures
import contextlib
import multiprocessing
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks import llm_server, report
from benchmarks.features.caller import enter, measure
from benchmarks.features.catalogue import FEATURES
from benchmarks.intake import redis_server
from benchmarks.workloads import MODEL_URL
from tests import postgres_server

ROWS = [(feature.name, interface) for feature in FEATURES.values() for interface in feature.interfaces]
HEAD = ["feature/interface", "µs a run", "CPU µs a run", "caller", "scheduler", "the rest", "CPU over baseline"]
WIDTHS = [22, *(max(len(cell), 7) for cell in HEAD[1:])]


def _chosen() -> tuple[dict[str, list[str]], float]:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.features", description=__doc__)
    about = f"Features are {', '.join(FEATURES)}. Interfaces are {', '.join(dict.fromkeys(i for _, i in ROWS))}"
    parser.add_argument(
        "rows", nargs="*", help=f"a feature, an interface or FEATURE/INTERFACE; by default all. {about}"
    )
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of runs in each row")
    arguments = parser.parse_args()
    names = {row: {*row, "/".join(row)} for row in ROWS}
    if unknown := set(arguments.rows).difference(*names.values()):
        parser.error(f"there is no row {', '.join(sorted(unknown))}")
    lacking = {"redis": not shutil.which("redis-server"), "postgres": not postgres_server.programs()}
    chosen: dict[str, list[str]] = {}
    for row in ROWS:
        if row == ROWS[0] or not arguments.rows or names[row].intersection(arguments.rows):
            if any(map(lacking.get, row)):
                print(f"{'/'.join(row)} is left out, since its server is not installed", file=sys.stderr)
            else:
                chosen.setdefault(row[0], []).append(row[1])
    return chosen, arguments.scale


def main() -> None:
    chosen, scale = _chosen()
    with contextlib.ExitStack() as stack:
        # Here, since the system's temporary folder may be in memory, which needs no fsync.
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix=".benchmark-", dir=Path.cwd()))
        model, urls = stack.enter_context(llm_server.running()), {}
        if any("redis" in interfaces for interfaces in chosen.values()):
            urls["redis"] = stack.enter_context(redis_server(Path(folder)))
        if "postgres" in chosen:
            urls["postgres"] = stack.enter_context(postgres_server.running_postgres()).new_database()
        print(report.head(HEAD, WIDTHS), flush=True)
        baseline_us = None
        # Actors get their variables from the process that starts Ray, so tracing has a caller of its own.
        tracing = {"OTEL_EXPORTER_OTLP_ENDPOINT": model.removesuffix("/v1")}
        for names, variables in [(set(chosen) - {"tracing"}, {MODEL_URL: model}), ({"tracing"}, tracing)]:
            context = multiprocessing.get_context("spawn")
            with concurrent.futures.ProcessPoolExecutor(1, context, enter, (folder, variables)) as caller:
                for name in filter(names.__contains__, chosen):
                    costs, runs = caller.submit(measure, name, chosen[name], scale, urls).result()
                    for interface, cost in costs.items():
                        rest_s = cost.cpu_s - cost.caller_s - cost.scheduler_s
                        us = [
                            s / runs * 1e6 for s in (cost.wall_s, cost.cpu_s, cost.caller_s, cost.scheduler_s, rest_s)
                        ]
                        baseline_us = baseline_us or us[1]
                        ratio = f"{us[1] / baseline_us:,.1f}x" if baseline_us else ""
                        cells = [f"{name}/{interface}", *(f"{each:,.0f}" for each in us), ratio]
                        print(report.row(cells, WIDTHS), flush=True)


if __name__ == "__main__":
    main()
