"""Runs steady load and live edits while processes, the store, the model and a tool fail. Exits with 1 on a breach."""

import argparse
import ctypes
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.chaos.processes import left_behind

_PR_SET_CHILD_SUBREAPER = 36


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chaos", description=__doc__)
    parser.add_argument("--store", choices=["sqlite", "postgres"], default="sqlite")
    parser.add_argument("--seconds", type=float, default=1200, help="a machine that lags behind --rate takes longer")
    parser.add_argument("--seed", type=int, default=0, help="fixes the faults' kinds, times and lengths, and the edits")
    parser.add_argument("--rate", type=float, default=88, help="runs started in a second")
    parser.add_argument("--fault-every", type=float, default=9, help="mean seconds between faults, which may overlap")
    parser.add_argument("--longest-fault", type=float, default=8, help="in seconds")
    parser.add_argument("--edit-every", type=float, default=20, help="mean seconds between edits")
    settings = vars(parser.parse_args())

    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)  # so that whatever the trial leaves becomes our child
    # Here, since the system's temporary folder may be in memory, which needs no fsync.
    folder = Path(tempfile.mkdtemp(prefix="chaos-", dir=".")).resolve()
    environment = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
    environment["PYTHONPATH"] = str(Path(__file__).resolve().parents[2])
    command = [sys.executable, "-m", "benchmarks.chaos.trial", json.dumps(settings)]
    trial = subprocess.Popen(command, cwd=folder, env=environment)
    while (ended := os.wait())[0] != trial.pid:  # PostgreSQL does not start again until its last process is reaped
        pass
    trial.returncode = status = os.waitstatus_to_exitcode(ended[1])
    left = left_behind()
    print(f"processes left after the exit: {len(left)}", *left)
    if status or left:
        print(f"FAILED. The ledger is kept in {folder}")
        return 1
    shutil.rmtree(folder)
    print("PASSED")
    return 0


if __name__ == "__main__":
    sys.exit(main())
