"""The entry point: parses arguments, runs a command, and turns errors into a message and an exit status."""

import argparse
import atexit
import gc
import importlib
import io
import os
import pkgutil
import signal
import sys
from collections.abc import Sequence

import rigray
from rigray.cli import commands as command_modules
from rigray.errors import BadInput, RigrayError


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="rigray",
        description="Durable workflows for LLM applications, on Ray actors, that can be changed while they run.",
        epilog="Exit status: 0 for success, 1 for a failed run or check, 2 for bad input.",
        allow_abbrev=False,  # or a later option would break the scripts that rely on one
    )
    parser.add_argument("--version", action="version", version=f"rigray {rigray.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in pkgutil.iter_modules(command_modules.__path__):
        importlib.import_module(f"{command_modules.__name__}.{module.name}").register(commands)
    return parser


class _Terminated(KeyboardInterrupt):
    """SIGTERM, which stops a command as Ctrl-C does."""


def _terminate(number: int, frame: object) -> None:
    signal.signal(number, lambda *_: None)  # `timeout` sends it twice
    raise _Terminated


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:  # the process is ours. Collecting among the modules, as they load and at exit, takes 0.1 s
        gc.set_threshold(250_000)
        atexit.register(gc.freeze)
        signal.signal(signal.SIGTERM, _terminate)
    if isinstance(plain := sys.stdout, io.TextIOWrapper) and plain is sys.__stdout__:
        # On a descriptor of its own, which `prints_to_stderr` leaves alone.
        sys.stdout = open(os.dup(1), "w", 1 if plain.write_through else -1, "utf-8")  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    arguments = build_parser().parse_args(argv)
    try:
        status = int(arguments.command(arguments) or 0)
        sys.stdout.flush()
    except RigrayError as error:
        print(error, file=sys.stderr)
        return 2 if isinstance(error, BadInput) else 1
    except KeyboardInterrupt as stop:
        return 128 + (signal.SIGTERM if isinstance(stop, _Terminated) else signal.SIGINT)
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:  # such as a full disk under the output
        print(f"rigray: {error}", file=sys.stderr)
        return 1
    return status
