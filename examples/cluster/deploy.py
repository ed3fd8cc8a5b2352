"""Deploys a topology on the cluster that this script runs in, and leaves it running. From this folder:

ray submit cluster.yaml deploy.py tickets/topology.yaml
ray job submit --working-dir . -- python deploy.py topology.yaml
"""

import os
import sys

import rigray

# A file keeps the scheduler on this machine. With a postgresql:// URL it can restart on any.
store = os.environ.get("TICKETS_STORE", "~/rigray/tickets.db")

with rigray.deploy(sys.argv[1], address="auto", store=store, detached=True) as app:
    print(f"{app.name} is at revision {app.revision}:", app.run("I was charged twice. Write to ada@example.com"))
