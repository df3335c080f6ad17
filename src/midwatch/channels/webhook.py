"""Signed webhooks, in and out, as the Standard Webhooks specification has them."""

import binascii
import hmac
import json
from base64 import b64decode, b64encode
from collections.abc import Mapping
from typing import Annotated, Literal
from urllib.parse import urlsplit

import msgspec

from midwatch.channels.base import ChannelSettings, Senders, first_try_ms
from midwatch.channels.web import TRANSFER_WITHIN_S, CallFailed, Web
from midwatch.core import config, limits
from midwatch.core.clock import Clock
from midwatch.core.errors import Conflict, InvalidInput
from midwatch.core.protocols import Channel, Inbox
from midwatch.core.secrets import Secret
from midwatch.core.types import Attachment, Reply
from midwatch.core.work import (
    Address,
    Delivered,
    Envelope,
    Inbound,
    Part,
    Send,
    SendResult,
    Undelivered,
    check_attachments,
)

_TOLERANCE_S = 300
_WITHIN_S = 30
_IDS_ARE_KEPT_MS = 300_000  # the least that the specification leads a receiver to keep them
_SHORTEST_KEY_BYTES = 16


def _key(secret: str) -> bytes:
    encoded = secret.removeprefix("whsec_")
    return b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)


def _secret(value: object) -> Secret:
    try:
        if len(_key(secret := config.token(value))) >= _SHORTEST_KEY_BYTES:
            Secret(secret.removeprefix("whsec_"))
            return secret
    except binascii.Error:
        pass
    raise ValueError(
        f"must be whsec_ and then {_SHORTEST_KEY_BYTES} or more bytes in base64. "
        'Make one with: echo "whsec_$(openssl rand -base64 32)"'
    )


def _reply_url(value: object) -> str:
    """Unlike a root, it is used just as it is written."""
    url = config.text(value)
    config.url(url.partition("?")[0])
    Secret(urlsplit(url).query)
    return url


class WebhookSettings(ChannelSettings, frozen=True, kw_only=True):
    secret: Annotated[Secret, _secret]
    reply_url: Annotated[str, _reply_url]
    allow: Senders = frozenset("*")  # whoever has the secret

    def build(self, name: str, clock: Clock) -> Channel:
        return Webhook(name, self, clock)


class _Event(msgspec.Struct):
    """Other fields are let by: the sender may be somebody else's program."""

    conversation: str | int
    text: str
    sender: str | int = ""
    bot: bool = False
    attachments: tuple[Attachment, ...] = ()


class Webhook(Channel):
    def __init__(self, name: str, settings: WebhookSettings, clock: Clock) -> None:
        self.allow, self.on_unknown = settings.allow, settings.on_unknown
        self._name = name
        self._key = _key(settings.secret)
        self._web = Web(settings.reply_url)
        self._clock = clock

    async def open(self) -> None:
        await self._web.open()

    async def close(self) -> None:
        await self._web.close()

    def _signature(self, event: str, timestamp: str, body: bytes) -> str:
        signed = f"{event}.{timestamp}.".encode(errors="replace") + body
        return "v1," + b64encode(hmac.digest(self._key, signed, "sha256")).decode()

    def _is_signed(self, headers: Mapping[str, str], body: bytes) -> bool:
        event, at = headers.get("webhook-id", ""), headers.get("webhook-timestamp", "")
        if not (event and at.isascii() and at.isdecimal() and len(at) < 20):
            return False
        ours = self._signature(event, at, body).encode()
        offered = headers.get("webhook-signature", "").encode(errors="replace").split()
        is_fresh = abs(int(at) - self._clock.now_ms() / 1000) <= _TOLERANCE_S
        return is_fresh and any(hmac.compare_digest(ours, each) for each in offered)

    async def hook(
        self, headers: Mapping[str, str], body: bytes, inbox: Inbox
    ) -> int | Mapping[str, str]:
        if not self._is_signed(headers, body):
            return 401
        limits.check_name("webhook-id", key := headers["webhook-id"])
        if key.startswith(f"{self._name}_reply_"):  # `reply_url` leads back here
            raise InvalidInput("that is one of this channel's own replies")
        (stored,) = await inbox.keep([self._read(key, body)])
        if not stored.same_content:
            raise Conflict(f"that webhook-id was already used for other content, in {stored.id}")
        return {"id": stored.id, "state": stored.state}

    def _read(self, key: str, body: bytes) -> Inbound:
        try:
            event = msgspec.convert(json.loads(body), _Event)
        except (ValueError, RecursionError) as error:
            example = '{"conversation": "demo", "text": "hello"}'
            raise InvalidInput(f"the body must be JSON such as {example}: {error}") from None
        limits.check_text("text", event.text, limits.TEXT_CHARS)
        check_attachments(event.attachments)
        if not (event.text.strip() or event.attachments):
            raise InvalidInput("text is empty")
        return Inbound(
            address=self.address(f"{self._name}:{event.conversation}"),
            text=event.text,
            key=key,
            origin="bot" if event.bot else "person",
            sender=str(event.sender),
            envelope=Envelope(reply_to=key),
            files=event.attachments,
        )

    def address(self, conversation: str) -> Address:
        limits.check_name("conversation", conversation.partition(":")[2])
        return Address(self._name, conversation, conversation)

    def split(self, reply: Reply) -> tuple[Part, ...]:
        text = (Part(reply.text),) if reply.text.strip() else ()
        return text + tuple(Part(attachment=file) for file in reply.attachments)

    async def send(self, send: Send, mark: str | None) -> SendResult:
        file, event = send.part.attachment, f"{self._name}_reply_{send.key}"
        fields = {
            "conversation": send.address.conversation.partition(":")[2],
            "text": f"{mark}\n{send.part.text}" if mark else send.part.text,
            **({"in_reply_to": send.reply_to} if send.reply_to else {}),
            **({"attachments": [file]} if file else {}),
        }
        body, at = msgspec.json.encode(fields), str(self._clock.now_ms() // 1000)
        headers = {
            "Content-Type": "application/json",
            "webhook-id": event,
            "webhook-timestamp": at,
            "webhook-signature": self._signature(event, at, body),
        }
        within_s = TRANSFER_WITHIN_S if file else _WITHIN_S
        try:
            response = await self._web.call(
                "POST", "", data=body, headers=headers, within_s=within_s
            )
        except CallFailed as error:
            return error.undelivered()
        if 200 <= response.status < 300:
            return Delivered(f"{event}: HTTP {response.status}")
        if response.status == 410:
            return Undelivered("unreachable", "HTTP 410: the receiver wants no more")
        failure = response.failure()
        # A receiver that is being deployed answers so for a while.
        kind = "refused" if response.status in (404, 405) else failure.kind
        return Undelivered(kind, str(failure), failure.wait_s)

    async def resolve(self, send: Send) -> Literal["safe", "unknown"]:
        """Every try has the same webhook-id, by which a receiver knows a repeat."""
        is_known = self._clock.now_ms() - first_try_ms(send) < _IDS_ARE_KEPT_MS
        return "safe" if is_known else "unknown"
