"""Freezes a graph into a revision, in which each version is named by a hash of its spec and code."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from rigray.errors import EditRefused
from rigray.spec.expressions import Template
from rigray.spec.nodes import NodeSpec
from rigray.spec.revision import Candidate, Graph, Limits, Node, Package, Revision, Version
from rigray.spec.secrets import references
from rigray.spec.units import parse_rate
from rigray.spec.values import digest
from rigray.topology.graph import TopologyGraph
from rigray.topology.resolve import Resolved, ResolvedNode, resolve

_NOT_SETTINGS = {"execution", "models", "tools", "memory", "output", "environment"}


def freeze(graph: TopologyGraph) -> Package:
    """Check a graph and pack it for a scheduler. Raises `InvalidTopology`."""
    resolved, resolution = resolve(graph, strict=True)
    freezer = _Freezer()
    frozen = freezer.graph(resolved, "")
    settings, document = resolved.settings, resolved.document()
    if settings.quota and settings.quota.rate:
        freezer.rates["runs"] = parse_rate(settings.quota.rate)
    revision = Revision(
        name=settings.id,
        graph=frozen,
        versions=freezer.versions,
        document=document,
        settings=settings.model_dump(mode="json", exclude=_NOT_SETTINGS)
        | {"overflow": settings.execution.overflow, "queue_timeout_s": settings.execution.queue_timeout},
        rates=freezer.rates,
        secrets=tuple(sorted(references(document))),
    )
    return Package(revision=revision, bundles=resolution.bundles, secrets=resolution.variables.secrets)


class _Freezer:
    def __init__(self) -> None:
        self.versions: dict[str, Version] = {}
        self.rates: dict[str, tuple[int, float]] = {}

    def graph(self, resolved: Resolved, prefix: str) -> Graph:
        for section in resolved.sections.values():
            for name, spec in section.items():
                self.rates.update({permit: parse_rate(rate) for permit, rate in spec.rates(name).items()})
        spokes: dict[str, list[str]] = {}
        for source, target in resolved.graph.calls:
            spokes.setdefault(source, []).append(target)
        nodes = [
            Node(
                id=id,
                version=(version := self._version(node, prefix)),
                limits=_limits(node.spec, resolved.settings.execution.max_pool),
                candidate=self._candidate(node, prefix, version),
                join_any=node.spec.join == "any",
                calls=tuple(spokes.get(id, ())),
                routes=tuple(node.spec.route_targets()),
            )
            for id, node in resolved.nodes.items()
        ]
        structure = resolved.structure
        return Graph(
            nodes=tuple(nodes),
            edges=tuple(structure.edges),
            loops=tuple(structure.loops),
            output=resolved.settings.output,
        )

    def _candidate(self, node: ResolvedNode, prefix: str, stable: str) -> Candidate | None:
        if node.candidate is None:
            return None
        spec, other = node.candidate
        version = self._version(other, prefix)
        if version == stable:
            raise EditRefused(f'the candidate of node "{node.spec.id}" is the same as its stable version')
        if spec.shadow and (effect := self.versions[version].effect) != "none":
            raise EditRefused(
                f'a shadow of node "{node.spec.id}" would repeat its effects, since it has effect="{effect}". '
                'If it only reads, say effect="none".'
            )
        return Candidate(
            version=version,
            weight=spec.weight,
            salt=spec.salt or version,
            shadow=spec.shadow,
            rollout=spec.rollout.model_dump() if spec.rollout else None,
            scorer=self._scorer(node.scorer, prefix) if node.scorer else None,
        )

    def _scorer(self, node: ResolvedNode, prefix: str) -> str:
        """A score function takes `input` and `output` by name, or the output as its only parameter."""
        code = getattr(node.spec, "code", None)
        if (
            code
            and len(code.parameters) > 1
            and not {"input", "output"} >= set((code.accepts or {}).get("required", ()))
        ):
            raise EditRefused("a score function takes (output), or (input, output)")
        given = "{{ value.output }}" if code and len(code.parameters) == 1 else None
        node.spec = node.spec.model_copy(update={"id": f"{node.spec.id} (score)", "input": given, "effect": "none"})
        return self._version(node, prefix)

    def _version(self, node: ResolvedNode, prefix: str) -> str:
        spec = node.spec
        config = spec.model_dump(mode="json", exclude={*NodeSpec.model_fields, "graph", "file"})
        if config.get("code"):
            config["code"] = {"digest": config["code"]["digest"]}
        reads = {name for _, source in spec.templates() for name in Template(source).reads}
        fallback = spec.fallback if spec.on_error == "fallback" else None
        version = Version(
            node=prefix + spec.id,
            type=spec.type,
            runner=spec.runner,
            config=config,
            uses=node.uses,
            code=tuple(sorted(set(_code_digests(config, node.uses)))),
            reads=tuple(sorted(reads | set(spec.also_reads()) | ({"value"} if spec.takes_value else set()))),
            effect=spec.effect or spec.default_effect(node.uses),
            timeout_s=spec.timeout,
            retries=spec.retries,
            retry_delay_s=spec.retry_delay,
            backoff=spec.backoff,
            on_error=spec.on_error,
            fallback_node=fallback.node if fallback else None,
            fallback_value=fallback.value if fallback else None,
            compensate=spec.compensate,
            input=spec.input,
            for_each=spec.for_each,
            batch_size=getattr(spec, "batch_size", None),
            lock=spec.lock,
            resources=spec.resources,
            runtime_env=spec.runtime_env,
            child=self.graph(node.child, f"{prefix}{spec.id}.") if node.child else None,
            lends_budget=spec.lends_budget(),
        )
        version = replace(version, id=digest(version, 12))
        self.versions[version.id] = version
        return version.id


def _limits(spec: NodeSpec, max_pool: int | None) -> Limits:
    least, most = (spec.replicas.min, spec.replicas.max) if spec.replicas else (1, 1)
    return Limits(
        pool=spec.pool or spec.default_pool,
        max_pool=max_pool,
        queue=spec.queue,
        overflow=spec.overflow,
        queue_timeout_s=spec.queue_timeout,
        rate=parse_rate(spec.rate_limit) if spec.rate_limit else None,
        min_replicas=least,
        max_replicas=most,
        shrink_after_s=spec.replicas.shrink_after if spec.replicas else 30.0,
    )


def _code_digests(config: dict[str, Any], uses: dict[str, dict[str, Any]]) -> Iterator[str]:
    for keys in (config, *(entry for section in uses.values() for entry in section.values())):
        if "call" in keys and keys.get("code"):
            yield keys["code"]["digest"]
