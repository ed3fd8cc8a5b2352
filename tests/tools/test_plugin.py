"""The example plugin, built and installed into a folder of its own, and used from the command line."""

import contextlib
import json
import os
import sqlite3
import subprocess
import sys

from tests.support import ROOT, cli

PLUGIN = ROOT / "examples/plugin"


def test_an_installed_plugin_adds_a_node_type_and_a_tool_type(tmp_path):
    topology = PLUGIN / "catalogue.yaml"
    assert 'there is no type "excerpt"' in cli("validate", topology).stderr
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    subprocess.run([sys.executable, "-m", "pip", "install", *offline, "--target", "site", PLUGIN], check=True)
    with contextlib.closing(sqlite3.connect("books.db")) as database:
        database.executescript("CREATE TABLE books AS SELECT 'Emma' title, 'A young woman makes matches.' summary")
    env = {**os.environ, "PYTHONPATH": os.pathsep.join([str(tmp_path / "site"), str(ROOT)])}

    done = cli("run", topology, "--host", "local", "--input", '{"title": "Emma"}', env=env)
    assert json.loads(done.stdout) == "A young woman makes…", done.stderr
    missed = cli("tool", "call", topology, "find_book", "--input", '{"title": "Dune"}', env=env)
    assert (missed.returncode, "does not meet" in missed.stderr) == (1, True)
    assert "SqliteQuerySpec" in json.loads(cli("schema", env=env).stdout)["$defs"]
