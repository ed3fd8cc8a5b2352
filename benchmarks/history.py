"""How long the workbench's pages take over HTTP with a million runs stored, and what reading does to new runs.

The store is built from one real run that succeeded and one that failed, copied under new ids, keys and sessions.
"""

import argparse
import contextlib
import http.client
import json
import statistics
import tempfile
import threading
import time
from pathlib import Path

import msgspec

import rigray
from rigray.journal.database import open_database
from rigray.journal.reader import JournalReader

LIMIT_MS = 200
FAILS_EVERY = 20
RUNS_A_SESSION = 10
RARE_NODE = "parse"
"""Only the oldest run of all has failed here, and none has been cancelled, so a search that scanned would be slow."""
_BATCH = 50_000


def parse(value: int) -> int:
    return int(value)


def invert(value: int) -> float:
    return 1 / value


def graph() -> rigray.TopologyGraph:
    return rigray.TopologyGraph.chain("history", parse, invert)


def run_id(number: int) -> str:
    return f"{0x19000000000 + number:011x}{number * 2654435761 % 2**48:012x}"


def build(store: str, count: int) -> None:
    """Fill a new store with `count` runs."""
    with rigray.deploy(graph(), store=store, host="local") as app:
        app.map(["no number", 0, 1], return_exceptions=True, window=1)
    with contextlib.closing(open_database(store, "history")) as database:
        _, failed, succeeded = (run.header for run in JournalReader(database).runs("1 = 1 ORDER BY number"))
        copy_run = """INSERT INTO runs (number, id, key, session, header, status, revision, created, ended, output,
            failure, failed_node) SELECT ?, ?, ?, ?, ?, status, revision, created, ended, output, failure, failed_node
            FROM runs WHERE number = ?"""
        copy_records = (
            "INSERT INTO records (run, records) SELECT ?, records FROM records WHERE run = ? ORDER BY position"
        )
        for first in range(succeeded.number + 1, count + 1, _BATCH):
            rows = []
            for number in range(first, min(first + _BATCH, count + 1)):
                model = succeeded if number % FAILS_EVERY else failed
                names = {"id": run_id(number), "key": f"key-{number}", "session": f"chat-{number // RUNS_A_SESSION}"}
                header = msgspec.msgpack.encode(msgspec.structs.replace(model, number=number, **names))
                rows.append((number, *names.values(), header, model.number))
            with database.transaction():
                database.execute_many(copy_run, rows)
                database.execute_many(copy_records, [(row[0], row[-1]) for row in rows])


def pages(count: int) -> dict[str, tuple[str, int | None]]:
    """Give each page's path, and how many runs it must list."""
    search, middle = "/v1/runs/search?limit=50", count // 2
    return {
        "newest runs": (search, 50),
        "a page in the middle": (f"{search}&cursor={middle}", 50),
        "failed runs": (f"{search}&status=failed", 50),
        "cancelled runs (none)": (f"{search}&status=cancelled", 0),
        "by id": (f"{search}&text={run_id(middle)}", 1),
        "by an id's beginning": (f"{search}&text={run_id(middle)[:14]}", 1),
        "by key": (f"{search}&text=key-{middle}", 1),
        "by session": (f"{search}&text=chat-{middle // RUNS_A_SESSION}", RUNS_A_SESSION),
        "by a common failing node": (f"{search}&text=invert", 50),
        "by a rare failing node": (f"{search}&text={RARE_NODE}", 1),
        "filters that never both match": (f"{search}&text=invert&status=succeeded", 0),
        "one run, with its picture": (f"/v1/workbench/runs/{run_id(middle)}", None),
        "the frame of each page": ("/v1/workbench/summary", None),
    }


def fetch_ms(connection: http.client.HTTPConnection, token: str, path: str, expected: int | None) -> float:
    began = time.perf_counter()
    connection.request("GET", path, headers={"Authorization": f"Bearer {token}"})
    response = connection.getresponse()
    answer = json.load(response)
    if response.status != 200 or (expected is not None and len(answer["runs"]) != expected):
        raise SystemExit(f"{path} gave a wrong answer: {answer!r:.300}")
    return (time.perf_counter() - began) * 1000


def run_ms(app: rigray.Deployment) -> float:
    began = time.perf_counter()
    app.run(1)
    return (time.perf_counter() - began) * 1000


def report(name: str, times: list[float]) -> None:
    print(f"{name:32} median {statistics.median(times):7.1f} ms   worst {max(times):7.1f} ms", flush=True)


def measure(app: rigray.Deployment, count: int, rounds: int) -> float:
    """Print the times, and return the worst of any page, its first opening included."""
    server, worst = app.serve(0), 0.0
    with contextlib.closing(http.client.HTTPConnection(server.url.removeprefix("http://"))) as connection:
        for name, page in pages(count).items():
            report(name, times := [fetch_ms(connection, server.token, *page) for _ in range(rounds)])
            worst = max(worst, *times)
        report("a new run, with no reader", [run_ms(app) for _ in range(rounds * 10)])
        every_page = list(pages(count).values()) * rounds
        reader = threading.Thread(target=lambda: [fetch_ms(connection, server.token, *page) for page in every_page])
        reader.start()
        times = [run_ms(app)]
        while reader.is_alive():
            times.append(run_ms(app))
        report("a new run, beside a reader", times)
    return worst


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.history", description=__doc__)
    parser.add_argument("--runs", type=int, default=1_000_000, help="at least 2000")
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--host", choices=["ray", "local"], default="ray")
    parser.add_argument("--store", help="an empty postgresql:// database, in place of a temporary SQLite file")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=".") as folder, contextlib.chdir(Path(folder).resolve()):
        store, began = arguments.store or "history.db", time.perf_counter()
        build(store, arguments.runs)
        print(f"{arguments.runs:,} runs were stored in {time.perf_counter() - began:.0f} s", flush=True)
        with rigray.deploy(graph(), store=store, host=arguments.host) as app:
            worst = measure(app, arguments.runs, arguments.rounds)
    if worst > LIMIT_MS:
        raise SystemExit(f"a page took more than {LIMIT_MS} ms")


if __name__ == "__main__":
    main()
