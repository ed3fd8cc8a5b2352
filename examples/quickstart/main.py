"""Triage support tickets on Ray, and swap, canary and remove nodes while they flow. It needs no key and no server."""

import collections
import itertools
import json
import tempfile
import threading
from pathlib import Path

import triage

import rigray

HERE = Path(__file__).parent
TICKETS = [json.loads(line) for line in (HERE / "tickets.jsonl").read_text(encoding="utf-8").splitlines()]


class Traffic(threading.Thread):
    """Sends the tickets round and round, and counts how the runs end."""

    def __init__(self, app: rigray.Deployment) -> None:
        super().__init__(daemon=True)
        self.app, self.stopping, self.ends = app, threading.Event(), collections.Counter()
        self.progress = threading.Condition()

    def run(self) -> None:
        tickets = itertools.takewhile(lambda _: not self.stopping.is_set(), itertools.cycle(TICKETS))
        for output in self.app.imap(tickets, window=32, return_exceptions=True):
            with self.progress:
                self.ends["failed" if isinstance(output, Exception) else "succeeded"] += 1
                self.progress.notify()

    def let_pass(self, runs: int) -> None:
        with self.progress:
            wanted = self.ends.total() + runs
            self.progress.wait_for(lambda: self.ends.total() >= wanted)


def main() -> None:
    graph = rigray.load(HERE / "triage.yaml")
    with tempfile.TemporaryDirectory() as folder, rigray.deploy(graph, store=Path(folder) / "triage.db") as app:
        print(f"ticket:  {TICKETS[0]['text']}\nresult:  {app.run(TICKETS[0])}\n")
        traffic = Traffic(app)
        traffic.start()
        traffic.let_pass(1000)

        app.swap("classify", triage.classify_by_weight)
        print(f"revision {app.revision}: swapped the classifier")
        traffic.let_pass(1000)

        rollout = app.canary("rank", triage.rank_with_a_bug, steps=[0.1, 0.5])
        print(f"a canary with a bug was {rollout.wait(timeout=120)} after {rollout.report().candidate.steps} steps")
        app.canary("rank", triage.rank_by_plan, weight=0.25)
        print(f"revision {app.revision}: a mended canary takes 25% of runs")
        traffic.let_pass(1000)

        spell = app.status().nodes["spell"]
        app.remove("spell")
        print(f"revision {app.revision}: removed the spelling node")
        traffic.let_pass(1000)
        traffic.stopping.set()
        traffic.join()

        print(f"\n{'NODE':10}{'VERSION':14}{'ROLE':9}{'STEPS':>7}{'ERRORS':>8}")
        for name, node in {**app.status().nodes, "spell": spell}.items():
            for v in node.versions:
                print(f"{name:10}{v.version:14}{'removed' if name == 'spell' else v.role:9}{v.steps:7}{v.errors:8}")
        print(f"\n{traffic.ends['succeeded']} runs succeeded and {traffic.ends['failed']} failed, with no restart.")


if __name__ == "__main__":
    main()
