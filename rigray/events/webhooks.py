"""The source that takes posted events, for any web framework: it checks the sender, and answers after the commit."""

import hmac
from collections.abc import Mapping
from typing import Any

from standardwebhooks.webhooks import EmptyWebhookSecretError, Webhook, WebhookVerificationError

from rigray.errors import BadInput
from rigray.events.intake import Intake
from rigray.events.routing import RULE_FAILED
from rigray.events.sources import Source
from rigray.spec.events import WebhookSourceSpec


def signer(secret: str | None, owner: str) -> Webhook | None:
    """Return what makes and checks Standard Webhooks signatures with a secret, if there is one."""
    try:
        return None if secret is None else Webhook(secret)
    except ValueError, EmptyWebhookSecretError:
        raise BadInput(f'the secret of "{owner}" must be base64, with or without "whsec_" before it') from None


def _refusal(status: int, code: str, message: str) -> tuple[int, Any]:
    return status, {"error": {"code": code, "message": message}}


class WebhookSource(Source):
    """The server hands it each post to its path that is within `max_body`."""

    spec: WebhookSourceSpec

    def __init__(self, spec: WebhookSourceSpec, intake: Intake) -> None:
        super().__init__(spec, intake)
        self.authenticates = bool(spec.tokens or spec.secret)
        """Whether it checks a token or a signature itself."""
        self._tokens = [token.strip().encode() for token in spec.tokens or ()]
        self._signer = signer(spec.secret, spec.label)
        if not all(self._tokens):
            raise BadInput(f'a token of "{spec.label}" is blank')

    async def handle(self, headers: Mapping[str, str], body: bytes) -> tuple[int, Any]:
        """Return an HTTP status and JSON data, or raise `Overloaded` or `Unavailable`."""
        if self._tokens and not self._has_token(headers.get("authorization", "")):
            return _refusal(401, "unauthorized", 'this webhook needs one of its tokens, as "Authorization: Bearer …"')
        if self._signer:
            try:
                self._signer.verify(body, dict(headers), json_parse=False)
            except (WebhookVerificationError, ValueError) as error:
                return _refusal(401, "unauthorized", f"the Standard Webhooks signature was refused: {error}")
        arrival = await self.read(body, headers)
        if arrival.refusal and arrival.refusal.code != RULE_FAILED:  # which is not the sender's to mend
            return _refusal(400, arrival.refusal.code, arrival.refusal.message)
        receipt = await self.intake.offer(arrival)
        return 202, {"id": receipt.id, "run_id": receipt.run_id, "status": receipt.status}

    def _has_token(self, authorization: str) -> bool:
        scheme, _, token = authorization.partition(" ")
        given = token.strip().encode(errors="backslashreplace")
        return scheme.lower() == "bearer" and any(hmac.compare_digest(given, known) for known in self._tokens)
