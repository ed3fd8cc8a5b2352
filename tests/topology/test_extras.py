import shlex
import sys
import tomllib
from pathlib import Path

import pytest

from rigray.errors import BadInput
from rigray.spec.extras import REQUIREMENTS, require


def test_a_missing_library_is_named_with_a_command_that_needs_no_index_to_have_rigray(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(BadInput, match='the store needs the "postgres" extra') as caught:
        require("psycopg", "postgres", "the store")
    command = shlex.split(str(caught.value).partition("Run: ")[2])
    assert command == [sys.executable, "-m", "pip", "install", *REQUIREMENTS["postgres"]]


def test_the_commands_install_what_the_extras_do():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert {extra: project["optional-dependencies"][extra] for extra in REQUIREMENTS} == REQUIREMENTS
