"""Makes the message that starts a run."""

import os
import time
from typing import Any

from rigray.client.connection import Connection
from rigray.errors import BadInput, suggest
from rigray.observe import traceparent
from rigray.spec.messages import Submit
from rigray.spec.values import Unstorable, to_value

MAX_KEY_LENGTH = 1000


def submission(
    connection: Connection,
    value: Any,
    *,
    wait: bool,
    idempotency_key: str | None = None,
    routing_key: str | None = None,
    session: str | None = None,
    **others: object,
) -> Submit:
    for name in others:
        known = suggest(name, ("idempotency_key", "routing_key", "session"))
        raise BadInput(f'a run has no option "{name}". It takes one input, such as app.run({{"{name}": …}}).{known}')
    try:
        encoded = to_value(value, "input")
    except Unstorable as error:
        raise BadInput(str(error)) from None
    run_id = f"{time.time_ns() // 1_000_000:011x}{os.urandom(6).hex()}"  # in time order, which keeps the index compact
    submit = Submit(connection.next_ticket(), run_id, encoded, wait, trace=traceparent.current())
    if idempotency_key is not None or routing_key is not None or session is not None:
        submit.key = _key("idempotency_key", idempotency_key)
        submit.routing_key = _key("routing_key", routing_key)
        submit.session = _key("session", session)
    return submit


def _key(name: str, given: object) -> str | None:
    if given is None:
        return None
    text = str(given)
    encoded = text.encode(errors="replace")
    if not 0 < len(encoded) <= MAX_KEY_LENGTH or "\0" in text or encoded.decode() != text:
        raise BadInput(f"{name} must be text of 1 to {MAX_KEY_LENGTH} bytes, not {given!r:.60}")
    return text
