"""What all commands share."""

import argparse

import pytest

from rigray.cli.inputs import parse_json
from rigray.cli.main import build_parser
from rigray.cli.options import one_line, show_value
from rigray.errors import BadInput


def test_every_command_has_help_at_any_width(monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    [commands] = [action for action in build_parser()._actions if isinstance(action, argparse._SubParsersAction)]
    assert all(f"rigray {name}" in parser.format_help() for name, parser in commands.choices.items())


@pytest.mark.parametrize(
    ("line", "name", "value"),
    [
        ("swap draft --reason why nodes:draft", "code", "nodes:draft"),
        ("dlq redrive --fresh a b", "ids", ["a", "b"]),
        ("dlq --json", "action", "list"),
        ("answer q --name desk yes", "answer", "yes"),
        ("runs --address auto", "address", "auto"),
    ],
)
def test_options_may_come_between_arguments(line, name, value):
    assert getattr(build_parser().parse_args(line.split()), name) == value


def test_broken_json_is_named_by_its_line_and_text():
    with pytest.raises(BadInput, match="invalid character at 'NaN}', on line 2"):
        parse_json('{"é": 1,\n "b": NaN}', "in.json")


@pytest.mark.parametrize("show", [one_line, show_value])
def test_no_control_character_of_a_value_reaches_the_terminal(show):
    assert show("a\x1b[2J\x9b2J\u202e\nb").isprintable()
