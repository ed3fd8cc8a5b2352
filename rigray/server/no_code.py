"""Keeps edits over HTTP from running code, reading the server's files or variables, or redirecting a credential.

Keys are allowed by name, so one that a later version or a plugin adds is refused until it is listed here.
Templates are sandboxed, and see only a run's own data.
"""

import re
from typing import Any

from rigray.errors import EditRefused
from rigray.spec import changes
from rigray.spec.revision import Package, Revision
from rigray.spec.values import Unstorable, to_value
from rigray.topology.edits import LIMIT_KEYS
from rigray.topology.problems import snake

MAX_REPLICAS = 64
MAX_PATCH_BYTES = 2**20
_OF_ANY_NODE = (*LIMIT_KEYS, "description", "timeout", "retries", "retry_delay", "backoff", "on_error", "fallback")
_OF_A_CHAT = (
    "model", "system", "prompt", "temperature", "max_tokens", "response_schema", "stream",
    "context_strategy", "context_tokens",
)  # fmt: skip
_OF_TYPE = {
    "function": ("batch_size",),
    "template": ("template",),
    "aggregator": ("strategy", "separator"),
    "llm": _OF_A_CHAT,
    "agent": (*_OF_A_CHAT, "max_turns", "max_repeats", "max_idle_turns", "parallel", "plan"),
    "router": ("model", "prompt", "examples", "min_similarity", "input_field", "routes", "default"),
    "retriever": ("query", "top_k", "min_score"),
    "human": ("prompt", "response_schema", "deadline"),
}
_VARIABLE = re.compile(r"\$\{\w+")
REMEDY = "Make that edit on the deployment's machine or cluster, connected by its name."


def check_patch(node: str, type: str, patch: dict[str, Any]) -> None:
    """Refuse a patch before anything resolves it: resolving imports modules, opens files and reads variables."""
    allowed = (*_OF_TYPE.get(type, ()), *_OF_ANY_NODE)
    for key in patch:
        if snake(key) not in allowed:
            raise EditRefused(
                f'"{key[:80]}" of node "{node}" cannot be changed over HTTP, since the server accepts no code. '
                f"These keys can: {', '.join(allowed)}. {REMEDY}"
            )
    try:
        text = to_value(patch, "patch").decode()
    except Unstorable as error:
        raise EditRefused(str(error)) from None
    if len(text) > MAX_PATCH_BYTES:
        raise EditRefused(f"a patch over HTTP may take {MAX_PATCH_BYTES:,} bytes")
    if variable := _VARIABLE.search(text):
        raise EditRefused(f'"{variable[0][:80]}…" would read a variable of the server. Write the value. {REMEDY}')


def check_result(node: str, old: Revision, package: Package) -> None:
    """Refuse what an edit has come to if it reaches further than the revision before, whichever way it got there."""
    new = package.revision
    if package.bundles or _code(new) - _code(old):
        raise EditRefused(f"this edit brings code, which the server does not accept. {REMEDY}")
    if package.secrets or set(new.secrets) - set(old.secrets):
        raise EditRefused(f"this edit holds a credential, or needs one of the server's. {REMEDY}")
    if "environment" in changes.changed_parts(old, new) and new.document.get("environment"):
        raise EditRefused(f"this edit would take the default model from the server's variables. {REMEDY}")
    before = {each.id: each.limits.max_replicas for each in old.graph.nodes}
    for each in new.graph.nodes:
        if each.id == node and each.limits.max_replicas > max(MAX_REPLICAS, before[node]):
            raise EditRefused(f"over HTTP, a node can be given {MAX_REPLICAS} replicas at most. {REMEDY}")


def _code(revision: Revision) -> set[str]:
    return {digest for version in revision.versions.values() for digest in version.code}
