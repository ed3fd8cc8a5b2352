"""Swaps a node of the running "tickets" deployment, and rolls back if the result is bad. From examples/cluster:

ray submit cluster.yaml ../ops/swap.py auto
ray job submit --working-dir ../ops -- python swap.py
python ../ops/swap.py       # without a cluster, after `rigray deploy topology.yaml`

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
