"""Swaps a node of the running "tickets" deployment (examples/cluster), checks the result, and rolls back if it is bad.

ray submit ../cluster/cluster.yaml swap.py auto
ray job submit --working-dir . -- python swap.py
python ../ops/swap.py       # without a cluster, in the folder where `rigray deploy topology.yaml` was run

The new code is stored in the deployment's journal, so it outlives this script.
"""

import re
import sys

import rigray


def redact(ticket: str) -> str:
    """Hide card numbers as well as email addresses."""
    ticket = re.sub(r"[\w.+-]+@[\w-]+(\.[\w-]+)+", "[email]", ticket)
    return re.sub(r"\b\d(?:[ -]?\d){12,18}\b", "[card]", ticket)


with rigray.connect("tickets", address=sys.argv[1] if len(sys.argv) > 1 else None) as app:
    applied = app.swap("redact", redact, reason="card numbers were reaching the teams")
    print(f"revision {applied.revision}:\n{applied.diff}")

    sample = app.run("Refund 4111 1111 1111 1111 please")
    if "4111" in sample["ticket"]:
        app.rollback(reason="the card number got through")
        sys.exit(f"rolled back, because of {sample}")
    print(sample)
