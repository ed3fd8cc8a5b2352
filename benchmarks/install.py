"""Installs each peer in a virtual environment of its own, under build/peers or $RIGRAY_BENCHMARK_PEERS.

It needs uv, which the `bench` extra brings. Temporal's server comes from conda-forge, and needs micromamba.
"""

import argparse
import shutil
import subprocess
import sys

from benchmarks.systems import ENVIRONMENTS, SYSTEMS, peers_folder, temporal_server


def install(name: str) -> None:
    uv, folder = [sys.executable, "-m", "uv", "--quiet", "--no-config"], peers_folder() / name
    subprocess.run([*uv, "venv", "--allow-existing", "--python", sys.executable, folder], check=True)
    packages = [*ENVIRONMENTS[name], "uvloop"]
    subprocess.run([*uv, "pip", "install", "--compile-bytecode", "--python", folder, *packages], check=True)
    if name == "temporal" and not temporal_server().exists() and shutil.which("micromamba"):
        channel, prefix = ["--override-channels", "--channel", "conda-forge"], temporal_server().parent.parent
        subprocess.run(["micromamba", "create", "-qy", "--prefix", prefix, *channel, "temporalio-cli"], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.install", description=__doc__)
    parser.add_argument("peers", nargs="*", help=f"any of {', '.join(ENVIRONMENTS)}; by default all")
    names = parser.parse_args().peers or list(ENVIRONMENTS)
    if unknown := set(names) - set(ENVIRONMENTS):
        parser.error(f"there is no peer {', '.join(sorted(unknown))}")
    for name in names:
        print(peers_folder() / name, flush=True)
        try:
            install(name)
        except subprocess.CalledProcessError:
            sys.exit(f"{name} could not be installed, for the reason above.")
    if "temporal" in names and not SYSTEMS["temporal"].is_installed:
        sys.exit("Temporal's server needs micromamba. Install that and repeat this, or go on without Temporal.")


if __name__ == "__main__":
    main()
