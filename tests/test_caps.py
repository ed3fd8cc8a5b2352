"""Input that would grow without end is refused by a process that has little memory and little CPU time."""

import json
import resource
import subprocess
import sys
from pathlib import Path

MEMORY_BYTES = 768 * 2**20
CPU_S = 60
NODE = "nodes: [{id: a, type: aggregator}]\n"


def template(text):
    return json.dumps({"nodes": [{"id": "a", "type": "template", "template": text}]})


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
DOUBLING = "{% set n = namespace(s='x') %}{% for _ in range(99) %}{% set n.s = n.s ~ n.s %}{% endfor %}"
CASES = {
    "aliases": (NODE + LAUGHS, "1", "1,000,000"),
    "nesting": ("a: " + "[" * 10**6, "1", "nesting depth"),
    "cycle": ("$include: cycle.yaml", "1", "itself"),
    "long": (NODE + "#" * 2**25, "1", "16 MiB"),
    "text": (template("{{ 'x' * 10**12 }}"), "1", "turns"),
    "power": (template("{{ 9 ** (9 ** 9) }}"), "1", "too large"),
    "loops": (template("{% for _ in range(99999) %}" * 3 + "{% endfor %}" * 3), "1", "turns"),
    "doubling": (template(DOUBLING), "1", "turns"),
    "value": (NODE, "@large.json", "64 MiB"),
    "endless": (NODE, "@/dev/zero", "64 MiB"),
    "deep": (NODE, "@deep.json", "nested"),
}
PROGRAM = """
import contextlib, io, json, sys
from rigray.cli.main import main
for name, given in json.loads(sys.argv[1]).items():
    with contextlib.redirect_stderr(io.StringIO()) as said:
        status = main(["run", f"{name}.yaml", "--input", given, "--host", "local"])
    print(json.dumps([name, status, said.getvalue()[-500:]]))
"""


def cap():
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_S, CPU_S))


def test_each_is_refused_by_the_name_of_its_limit():
    for name, (text, _, _) in CASES.items():
        Path(f"{name}.yaml").write_text(text)
    Path("large.json").write_text(f'"{"x" * 2**26}"')
    Path("deep.json").write_text("[" * 10**6 + "]" * 10**6)
    command = [sys.executable, "-c", PROGRAM, json.dumps({name: case[1] for name, case in CASES.items()})]
    done = subprocess.run(command, preexec_fn=cap, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    results = {name: (status, said) for name, status, said in map(json.loads, done.stdout.splitlines())}
    assert results.keys() == CASES.keys()
    assert {name: said for name, (status, said) in results.items() if not status or CASES[name][2] not in said} == {}
