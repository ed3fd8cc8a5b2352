"""A version's name depends on its code and keys, and on nothing else."""

import os
import subprocess
import sys
from pathlib import Path

SCRIPT = """
import dataclasses, enum, pydantic, rigray
from rigray.topology.freeze import freeze

STOP = {"a", "the", "of", "and"}
Mood = enum.Enum("Mood", "good bad")

class Text(pydantic.BaseModel):
    words: list[str]

@dataclasses.dataclass
class Verdict:
    mood: Mood

def judge(text: Text) -> Verdict:
    return Verdict(Mood.good if any(word in {"yes", "fine", "ok"} for word in set(text.words) - STOP) else Mood.bad)

print(*freeze(rigray.TopologyGraph.chain("same", judge)).revision.versions)
"""


def test_the_same_script_gives_the_same_version_in_every_process_and_a_changed_one_does_not():
    def version(script, seed):
        Path(name := "script.py").write_text(script)
        return subprocess.check_output([sys.executable, name], env={**os.environ, "PYTHONHASHSEED": str(seed)})

    assert version(SCRIPT, 1) == version(SCRIPT, 2) != version(SCRIPT.replace('"of"', '"off"'), 2)
