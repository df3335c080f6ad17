"""Slack's signed calls to us."""

import json
from collections.abc import Mapping

from slack_sdk import signature

from midwatch.channels.slack.socket_mode import Take
from midwatch.core.clock import Clock


class _Time(signature.Clock):
    def __init__(self, clock: Clock) -> None:
        self._clock = clock

    def now(self) -> float:
        return self._clock.now_ms() // 1000  # whole: no timestamp is then too large to subtract


class Hook:
    def __init__(self, signing_secret: str, clock: Clock) -> None:
        self._verifier = signature.SignatureVerifier(signing_secret, _Time(clock))

    async def handle(
        self, headers: Mapping[str, str], body: bytes, take: Take
    ) -> int | Mapping[str, str]:
        if not self._verifier.is_valid_request(body, headers):
            return 401
        try:
            payload = json.loads(body)
        except (ValueError, RecursionError):
            payload = body.decode(errors="replace")
        if isinstance(payload, dict) and payload.get("type") == "url_verification":
            return {"challenge": str(payload.get("challenge"))}
        await take(payload)
        return 200
