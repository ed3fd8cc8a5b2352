"""Takes the tools out of a topology file, to read their contracts or call one, with no deployment."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from rigray.errors import BadInput, NotFound, RigrayError, suggest
from rigray.nodes.setup import NodeSetup
from rigray.nodes.tool_calls import tool_failure, toolbox
from rigray.spec import secrets
from rigray.spec.sensitive import Masker
from rigray.spec.tool_schemas import closed
from rigray.spec.tools import ToolSpec
from rigray.spec.values import decode, encode
from rigray.tools import faults
from rigray.tools.adapter import ToolCall
from rigray.tools.contract import Tool
from rigray.topology import documents
from rigray.topology.capture import capture
from rigray.topology.files import Reader, flatten
from rigray.topology.freeze import freeze
from rigray.topology.graph import TopologyGraph
from rigray.topology.problems import Problems
from rigray.topology.resolve import resolve

Contracts = dict[str, dict[str, Any]]
Users = dict[str, dict[str, Any]]
"""For each tool, the nodes that may call it, each with the arguments that it is known to give, or None."""


def read_contracts(file: str, earlier: Contracts | None = None) -> tuple[Contracts, Users | None]:
    """Read a topology or a saved list. The users are None for a file that has no nodes.

    Nodes may name tools and groups that only the `earlier` contracts have.
    """
    saved = Reader().read(Path(file))
    if isinstance(saved, dict) and "contracts" in saved:
        return _saved(file, decode(encode(flatten(saved, (), {}))))
    graph = _read(file)
    contracts = {}
    bare = _with_tools(graph, graph.settings.get("tools")).add_node("none", type="template", template="")
    for name, spec in resolve(bare, strict=False)[0].sections["tools"].items():
        settings = _shared(spec)
        if spec.describes_itself:
            settings |= _using(graph, name, Masker(), _described)
        settings["input_schema"] = {"type": "object", **closed(settings["input_schema"] or {})}
        contracts[name] = settings
    return contracts, _users(graph, [earlier or {}, contracts]) if graph.nodes else None


def _saved(file: str, saved: dict[str, Any]) -> tuple[Contracts, Users]:
    try:
        contracts = {name: _shared(ToolSpec.model_validate(one)) for name, one in saved["contracts"].items()}
        users = {name: dict.fromkeys(nodes) for name, nodes in saved["used_by"].items()}
    except ValueError, KeyError, TypeError, AttributeError:
        raise BadInput(f"{file} is not what `rigray tool list --json` prints. Save that again") from None
    return contracts, users


def _shared(spec: ToolSpec) -> dict[str, Any]:
    """Give the keys that all tool types have. A type's own, such as a URL, are not part of the contract."""
    return spec.model_dump(mode="json", include=set(ToolSpec.model_fields))


async def _described(tool: Tool) -> dict[str, Any]:
    await tool.prepare()
    return {key: tool.settings[key] for key in ("description", "input_schema", "output_schema")}


def _users(graph: TopologyGraph, versions: list[Contracts]) -> Users:
    users: Users = {}
    for id, keys in graph.nodes.items():
        named = keys["tools"] if isinstance(keys.get("tools"), list) else [keys.get("tool")]
        if keys.get("type") == "function" and "tools" not in keys:
            named = _decorated_tools(graph, id)
        for name, contract in [pair for contracts in versions for pair in contracts.items()]:
            if any(one in named for one in (name, *contract["groups"])):
                users.setdefault(name, {})[id] = keys.get("input") if keys.get("type") == "tool" else None
    return users


def _decorated_tools(graph: TopologyGraph, id: str) -> list[str]:
    """A function can be given its tools by `@rigray.node`."""
    code = capture(graph.node(id).get("call"), [*graph.folders[id], Path.cwd()], inspect_it=False)[1]
    return list(code.get("options", {}).get("tools", ()))


def call_alone(file: str, name: str, arguments: Any, *, approved: bool) -> Any:
    """Call one tool, and return its result with sensitive values masked."""
    masker = Masker()

    async def call(tool: Tool) -> Any:
        masker.learn(tool.settings["sensitive"], arguments)
        await tool.prepare()
        tool.check(arguments)
        if tool.needs_approval(arguments) and not approved:
            raise BadInput(f'this call of "{name}" needs a person\'s approval. To give yours, add --approve')
        return masker.data(await tool.run(arguments, ToolCall(uuid.uuid4().hex), masker, None))

    return _using(_read(file), name, masker, call)


def _read(file: str) -> TopologyGraph:
    graph, found = documents.read(Path(file))
    Problems({}, found).raise_if_any()
    return graph


def _with_tools(graph: TopologyGraph, tools: Any) -> TopologyGraph:
    """Leave out the rest of a topology, which may need variables and models that its tools do not."""
    bare = TopologyGraph("tools", tools=tools)
    bare.places = graph.places
    return bare


def _using(graph: TopologyGraph, name: str, masker: Masker, use: Callable[[Tool], Awaitable[Any]]) -> Any:
    entries = graph.settings.get("tools")
    if not isinstance(entries, dict) or name not in entries:
        known = suggest(name, entries) if isinstance(entries, dict) else " It has none."
        raise NotFound(f'the topology has no tool "{name}".{known}')
    entry = {**entries[name], "requires": []} if isinstance(entries[name], dict) else entries[name]
    package = freeze(_with_tools(graph, {name: entry}).add_node("call", type="tool", tool=name))
    (version,) = package.revision.versions.values()
    scrubber = secrets.Scrubber([*package.secrets.values(), *secrets.in_environment().values()])

    async def main() -> Any:
        setup = NodeSetup(version, package.bundles, package.secrets, shared_process=True)
        tool = setup.service(toolbox)[name]
        try:
            return decode(scrubber.value(encode(await use(tool))))
        except faults.Fault as fault:
            failure = scrubber.failure(tool_failure(tool, fault, masker))
            doubt = "\nThe call may have taken effect." if tool.once and fault.outcome == "unclear" else ""
            text = f"{failure.message}{doubt}\n\n{failure.traceback or ''}".rstrip()
            raise (BadInput if fault.code == faults.BAD_ARGUMENTS else RigrayError)(text) from None
        finally:
            await setup.close()

    return asyncio.run(main())
