"""Writes scripted answers in the format of the OpenAI API."""

import re
import zlib
from typing import Any

from rigray.models.similarity import features
from rigray.spec.values import as_text
from rigray.testing.script import Call, Fault, Raw, Request, Say

_DIMENSIONS = 256


def to_raw(answer: Any, request: Request, number: int) -> Raw:
    """Turn any scripted answer to a chat request into what is sent. `number` keeps ids apart."""
    if isinstance(answer, Raw):
        return answer
    if isinstance(answer, Fault):
        headers = {} if answer.retry_after is None else {"Retry-After": str(answer.retry_after)}
        return Raw({"error": {"message": answer.message, "code": answer.code}}, status=answer.status, headers=headers)
    say = _to_say(answer)
    calls = [
        {
            "id": call.id or f"call_{number}_{index}",
            "type": "function",
            "function": {"name": call.name, "arguments": as_text(call.arguments)},
        }
        for index, call in enumerate(say.calls)
    ]
    head = {"id": f"chatcmpl-{number}", "object": "chat.completion", "created": 0, "model": request.model}
    reason = say.finish_reason or ("tool_calls" if calls else "stop")
    usage = {}
    if say.usage:
        given, made = say.usage
        usage = {"usage": {"prompt_tokens": given, "completion_tokens": made, "total_tokens": given + made}}
    if not request.body.get("stream"):
        message = {"role": "assistant", "content": say.text or None} | ({"tool_calls": calls} if calls else {})
        return Raw({**head, "choices": [{"index": 0, "message": message, "finish_reason": reason}], **usage})
    head["object"] = "chat.completion.chunk"
    chunks = [{**head, **chunk(delta)} for delta in _deltas(say.text, calls)] + [{**head, **chunk({}, reason)}]
    if usage and request.body.get("stream_options", {}).get("include_usage"):
        chunks.append({**head, "choices": [], **usage})
    return Raw(chunks=chunks)


def _to_say(answer: Any) -> Say:
    if isinstance(answer, Say):
        return answer
    if isinstance(answer, Call):
        return Say(calls=[answer])
    if isinstance(answer, list | tuple) and answer and all(isinstance(item, Call) for item in answer):
        return Say(calls=answer)
    return Say(as_text(answer))


def _deltas(text: str, calls: list[dict[str, Any]]) -> list[dict[str, Any]]:
    deltas: list[dict[str, Any]] = [{"role": "assistant", "content": ""}]
    deltas += [{"content": word} for word in re.findall(r"\S+\s*|\s+", text)]
    for index, call in enumerate(calls):
        arguments = call["function"]["arguments"]
        middle = len(arguments) // 2
        parts = [{**call, "function": {**call["function"], "arguments": ""}}]
        parts += [{"function": {"arguments": part}} for part in (arguments[:middle], arguments[middle:])]
        deltas += [{"tool_calls": [{"index": index, **part}]} for part in parts]
    return deltas


def chunk(delta: dict[str, Any], finish_reason: str | None = None) -> dict[str, Any]:
    """Make one event of a stream."""
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def embeddings(vectors: list[Any], request: Request) -> Raw:
    """Make the answer to an embeddings request."""
    data = [{"object": "embedding", "index": index, "embedding": list(vector)} for index, vector in enumerate(vectors)]
    usage = {"prompt_tokens": len(vectors), "total_tokens": len(vectors)}
    return Raw({"object": "list", "model": request.model, "data": data, "usage": usage})


def embed_by_wording(text: str) -> list[float]:
    """Make a vector that is near those of texts with the same words."""
    vector = [0.0] * _DIMENSIONS
    for feature, count in features(text).items() or [("", 1)]:
        code = zlib.crc32(feature.encode())
        vector[code % _DIMENSIONS] += count if code & 2**16 else -count
    length = sum(part * part for part in vector) ** 0.5 or 1.0
    return [part / length for part in vector]
