"""`rigray memory`: filling, searching and reviewing a topology's long-term memory."""

from __future__ import annotations

import argparse
import textwrap
from typing import TYPE_CHECKING, Any

from rigray.cli.options import Command, Commands, add_command, print_json, print_table, printable, prints_to_stderr
from rigray.errors import BadInput

if TYPE_CHECKING:
    from rigray.client.memory import MemoryClient


def register(commands: Commands) -> None:
    summary = "Fill, search and review a topology's long-term memory."
    group = commands.add_parser("memory", help=summary, description=summary)
    actions = group.add_subparsers(title="actions", metavar="ACTION", required=True)

    def action(name: str, command: Command) -> argparse.ArgumentParser:
        parser = add_command(actions, name, command)
        parser.add_argument("file", help="the topology that has the memory")
        parser.add_argument("-m", "--memory", metavar="NAME", help="which memory, if it has several")
        return parser

    parser = action("add", add)
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a text or Markdown file, or a folder of them")
    parser.add_argument("--version", help="keep the other versions of these files, and search this one by default")
    parser.add_argument("--expires", metavar="WHEN", help="when they stop being found: 30d, or 2030-01-31 (UTC)")
    parser.add_argument("--metadata", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--prune", action="store_true", help="remove the files that have left these folders")

    parser = action("search", search)
    parser.add_argument("query")
    parser.add_argument("-k", "--top-k", type=int, default=5, metavar="N")
    parser.add_argument("--min-score", type=float, default=0.0, metavar="SCORE")
    parser.add_argument("--source", action="append", help="a source, or a folder with / at its end")
    parser.add_argument("--version", action="append", help="by default, the one of each source that was added last")
    parser.add_argument("--metadata", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--include-expired", action="store_true")

    action("list", list_documents).add_argument("--source", help="a source, or a folder with / at its end")

    verdict = action("review", review).add_mutually_exclusive_group()
    verdict.add_argument("--approve", nargs="+", type=_id, metavar="ID")
    verdict.add_argument("--reject", nargs="+", type=_id, metavar="ID")

    parser = action("remove", remove)
    sources = parser.add_argument("sources", nargs="+", metavar="SOURCE", help="a source, or a folder ending in /")
    sources.required = False  # with nargs="*", argparse would not look for them after an option
    parser.add_argument("--version", help="only this version")
    parser.add_argument("--all", action="store_true", help="every document")

    action("reindex", reindex)


def _id(text: str) -> int:
    if not (text.isdecimal() and len(text) < 18):
        raise argparse.ArgumentTypeError(f"{text!r:.40} is not an id that `rigray memory review` lists")
    return int(text)


def _open(arguments: argparse.Namespace) -> MemoryClient:
    from rigray.client.memory import open_memory

    with prints_to_stderr():  # modules that it names may print as they are imported
        return open_memory(arguments.file, arguments.memory)


def _metadata(pairs: list[str]) -> dict[str, Any]:
    """A key that is given more than once has a list."""
    values: dict[str, list[str]] = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not (key and equals):
            raise BadInput(f'--metadata takes KEY=VALUE, not "{pair}"')
        values.setdefault(key, []).append(value)
    return {key: given if len(given) > 1 else given[0] for key, given in values.items()}


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _report(arguments: argparse.Namespace, data: Any, text: str) -> None:
    print_json(data) if arguments.json else print(printable(text))


def add(arguments: argparse.Namespace) -> None:
    """Add files, cut into passages. A file that was added before is replaced, if it has changed."""
    with _open(arguments) as memory:
        added = memory.add_files(
            *arguments.paths,
            version=arguments.version,
            expires=arguments.expires,
            prune=arguments.prune,
            metadata=_metadata(arguments.metadata),
        )
    text = f"{memory.name}: added {_count(added.added, 'file')} as {_count(added.passages, 'passage')}"
    text += f"; {added.unchanged:,} unchanged" * bool(added.unchanged)
    for what, names in {
        "empty, so with nothing to find": added.empty,
        "left out, as not text or Markdown": added.skipped,
        "removed, as gone" if arguments.prune else "gone, but still found until you add --prune": added.gone,
    }.items():
        if names:
            text += f"\n{what}: {', '.join(names[:5])}{f' and {len(names) - 5:,} more' * (len(names) > 5)}"
    _report(arguments, added, text)


def search(arguments: argparse.Namespace) -> None:
    """Print the passages that a retriever would find."""
    with _open(arguments) as memory:
        passages = memory.search(
            arguments.query,
            top_k=arguments.top_k,
            min_score=arguments.min_score,
            source=arguments.source,
            version=arguments.version,
            metadata=_metadata(arguments.metadata),
            include_expired=arguments.include_expired,
        )
        nothing = "nothing was found" if passages or memory.documents() else f'memory "{memory.name}" is empty'
    shown = []
    for passage in passages:
        place = filter(None, (passage["source"], passage["version"], passage["heading"]))
        shown.append(f"{passage['score']:.2f}  {'  '.join(place)}\n{textwrap.indent(passage['text'], '      ')}")
    _report(arguments, passages, "\n\n".join(shown) or nothing)


def list_documents(arguments: argparse.Namespace) -> None:
    """List the documents."""
    with _open(arguments) as memory:
        entries = memory.documents(arguments.source)
    if arguments.json or not entries:
        _report(arguments, entries, "there are no documents")
        return
    print_table(
        ["SOURCE", "VERSION", "STATUS", "PASSAGES", "ADDED", "EXPIRES"],
        [
            [
                printable(e["source"]),
                printable(e["version"] or "-"),
                e["status"],
                e["passages"],
                e["added"],
                e["expires"] or "-",
            ]
            for e in entries
        ],
    )


def review(arguments: argparse.Namespace) -> None:
    """Show what nodes have written, or approve or reject it. It is not found until it is approved."""
    with _open(arguments) as memory:
        if ids := arguments.approve or arguments.reject:
            (memory.approve if arguments.approve else memory.reject)(*ids)
            verdict = "approved" if arguments.approve else "rejected"
            _report(arguments, {verdict: ids}, f"{verdict} {_count(len(set(ids)), 'document')}")
            return
        pending = memory.pending()
        taken = {entry["source"] for entry in memory.documents() if entry["status"] != "pending"}
    shown = []
    for entry in pending:
        facts = {key: entry[key] for key in ("version", "expires", "metadata") if entry[key]}
        about = "".join(f", {key} {fact}" for key, fact in facts.items())
        about += ", IN PLACE OF what this source has now" * (entry["source"] in taken)
        text = textwrap.indent(entry["text"], "    ")
        shown.append(f"{entry['id']}  {entry['source']}, by {entry['author']}{about}\n{text}\n\n")
    advice = "To decide, add --approve ID or --reject ID." if pending else "nothing waits for review"
    _report(arguments, pending, "".join(shown) + advice)


def remove(arguments: argparse.Namespace) -> None:
    """Delete sources, with all their versions or with one."""
    if arguments.all == bool(arguments.sources) or (arguments.all and arguments.version):
        raise BadInput("name the sources to remove, or give --all alone")
    with _open(arguments) as memory:
        count = memory.clear() if arguments.all else memory.remove(*arguments.sources, version=arguments.version)
    _report(arguments, {"removed": count}, f"{memory.name}: removed {_count(count, 'document')}")


def reindex(arguments: argparse.Namespace) -> None:
    """Embed all passages again, after the memory's embedding model has changed."""
    with _open(arguments) as memory:
        count = memory.reindex()
    _report(arguments, {"passages": count}, f"{memory.name}: reindexed {_count(count, 'passage')}")
