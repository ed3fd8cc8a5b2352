"""However a topology file is spoilt, loading it gives a graph or a list of mistakes, and never another error."""

import contextlib
import copy
import json
import random
from pathlib import Path

import pytest

import rigray
from rigray.topology.files import Reader
from rigray.topology.freeze import freeze
from tests.support import ROOT

FILES = ["requirement_splitter.yaml", "research_hub.yaml", "inventory_monitor.yaml", "billing_desk.yaml"]
JUNK = [None, True, -1, 0, 1.5, 10**30, "", "x", "start", "{{", "{{ a }}", "${", [], [[]], ["x"], [None], {}, {"x": {}}]
KEYS = ["id", "type", "call", "code", "graph", "file", "candidate", "tools", "tool", "routes", "input", "for_each"]
KEYS += ["fallback", "replicas", "environment", "execution", "models", "memory", "events", "calls", "kept_options"]


def containers(data):
    if isinstance(data, dict | list):
        yield data
        for part in data.values() if isinstance(data, dict) else data:
            yield from containers(part)


def spoil_data(text, chance):
    document = json.loads(json.dumps(Reader().parse(text, Path("t.yaml"))))
    for _ in range(chance.randint(1, 3)):
        holder = chance.choice([part for part in containers(document) if part])
        keys = [*holder, chance.choice(KEYS)] if isinstance(holder, dict) else range(len(holder))
        holder[chance.choice(keys)] = copy.deepcopy(chance.choice(JUNK))
    return json.dumps(document)


def spoil_text(text, chance):
    for _ in range(chance.randint(1, 4)):
        at = chance.randrange(len(text))
        text = text[:at] + chance.choice(["", *":-{}[]\"'&*!#|\t\n\0", "\n  "]) + text[at + chance.randint(0, 12) :]
    return text


@pytest.mark.parametrize("spoil", [spoil_data, spoil_text])
@pytest.mark.parametrize("name", FILES)
def test_a_spoilt_file_is_loaded_or_refused(name, spoil, monkeypatch):
    for variable in ("RIGRAY_MODEL", "OPENAI_API_KEY", "INVENTORY_TOKEN", "HOOK_TOKEN"):
        monkeypatch.setenv(variable, "unused")
    monkeypatch.setenv("INVENTORY_URL", "http://127.0.0.1")
    text, refused = (ROOT / "topologies" / name).read_text(encoding="utf-8"), 0
    for seed in range(TRIES := 150):
        Path("t.yaml").write_text(spoil(text, random.Random(seed)), encoding="utf-8")
        refused += 1
        with contextlib.suppress(rigray.InvalidTopology):
            freeze(rigray.load("t.yaml"))
            refused -= 1
    assert 0 < refused < TRIES
