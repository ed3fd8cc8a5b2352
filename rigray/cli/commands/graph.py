"""`rigray graph`: draws a topology file as SVG or Mermaid."""

import argparse
import sys
from pathlib import Path

import rigray
from rigray.cli.options import Commands, add_command, prints_to_stderr
from rigray.errors import BadInput

_FORMATS = {".svg": "svg", ".mmd": "mermaid", ".mermaid": "mermaid"}


def register(commands: Commands) -> None:
    parser = add_command(commands, "graph", graph, json=False)
    parser.add_argument("file", help="a YAML or JSON topology")
    parser.add_argument("--format", choices=["svg", "mermaid"], help="by default svg, or what the output's name says")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="a .svg or .mmd file; by default stdout")


def graph(arguments: argparse.Namespace) -> None:
    """Draw a topology as SVG or Mermaid."""
    output: Path | None = arguments.output
    format = arguments.format or (_FORMATS.get(output.suffix.lower()) if output else "svg")
    if format is None:
        raise BadInput(f"{output} ends in neither .svg nor .mmd. Give it such a name, or give --format.")
    with prints_to_stderr():
        topology = rigray.load(arguments.file)
    text = topology.to_mermaid() if format == "mermaid" else topology.to_svg() + "\n"
    if output is None:
        sys.stdout.write(text)
        return
    if output.exists() and output.samefile(arguments.file):
        raise BadInput(f"{output} is the topology itself. Give the picture another name.")
    try:
        output.write_text(text, encoding="utf-8")
    except OSError as error:
        raise BadInput(f"cannot write {output}: {error.strerror}") from None
