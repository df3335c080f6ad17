"""The Feishu channel: its settings, and its parts put together."""

import asyncio
from collections.abc import Mapping
from typing import ClassVar, Literal

from midwatch.channels import base
from midwatch.channels.base import (
    HOW_TO_FIND_AN_ID,
    ChannelSettings,
    ReadBackSettings,
    check_senders,
)
from midwatch.channels.feishu import addresses, parts
from midwatch.channels.feishu.api import MESSAGES, Api
from midwatch.channels.feishu.connection import Connection
from midwatch.channels.feishu.hooks import Hooks
from midwatch.channels.feishu.messages import ODD
from midwatch.channels.feishu.read_back import FeishuReadBackSettings
from midwatch.channels.feishu.receiver import Receiver
from midwatch.channels.feishu.sender import Sender
from midwatch.channels.feishu.settings import FEISHU, ApiUrl, AppId
from midwatch.core import config
from midwatch.core.clock import Clock
from midwatch.core.protocols import Channel, Inbox
from midwatch.core.types import Reply
from midwatch.core.work import Address, Delivered, Part, Problem, Send, SendResult


class FeishuSettings(ChannelSettings, frozen=True, kw_only=True):
    read_back: ClassVar[type[ReadBackSettings]] = FeishuReadBackSettings

    app_id: AppId
    app_secret: config.Token
    api_url: ApiUrl = FEISHU
    groups: Literal["mentioned", "all"] = "mentioned"
    events: Literal["connection", "webhook"] = "connection"
    encrypt_key: config.Token | None = None
    verification_token: config.Token | None = None

    def __post_init__(self) -> None:
        keys = (self.encrypt_key, self.verification_token)
        if self.needs_hooks() and not all(keys):
            raise ValueError(
                'events = "webhook" needs encrypt_key and verification_token, from the app\'s '
                '"Encryption Strategy". Without an Encrypt Key, Feishu signs nothing.'
            )
        if any(keys) and not self.needs_hooks():
            raise ValueError(
                "encrypt_key and verification_token are only for a webhook. "
                'Add events = "webhook", or remove them.'
            )
        wanted = f"open ids, which begin with ou_. {HOW_TO_FIND_AN_ID}"
        check_senders(self.allow, r"(ou|cli)_\w+", wanted)

    def needs_hooks(self) -> bool:
        return self.events == "webhook"

    def build(self, name: str, clock: Clock) -> Channel:
        return Feishu(name, self, clock)


class Feishu(Channel):
    preview_every_s = 1.5

    def __init__(self, name: str, settings: FeishuSettings, clock: Clock) -> None:
        self.allow, self.on_unknown = settings.allow, settings.on_unknown
        self._name = name
        self._api = api = Api(settings.api_url, settings.app_id, settings.app_secret, clock)
        self._receiver = Receiver(name, api, clock, settings.groups == "all")
        self._sender = Sender(api, clock)
        key, token = settings.encrypt_key, settings.verification_token
        self._hooks = Hooks(key, token, clock) if key and token else None
        self._connection = None if self._hooks else Connection(name, api, self._receiver, clock)

    async def open(self) -> None:
        await self._api.web.open()

    async def close(self) -> None:
        await self._api.web.close()

    async def receive(self, inbox: Inbox) -> None:
        """Side by side, so that history which cannot be read does not stop the pushes."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._receiver.run(inbox))
            if self._connection:
                tasks.create_task(self._connection.run(inbox))
            else:
                self._receiver.reconnected()

    async def hook(
        self, headers: Mapping[str, str], body: bytes, inbox: Inbox
    ) -> int | Mapping[str, str]:
        if not (hooks := self._hooks):
            return 404
        if (challenge := hooks.challenge(body)) is not None:
            return {"challenge": challenge}
        if not hooks.is_signed(headers, body):
            return 401
        try:
            event = hooks.decrypt(body)
        except ODD as error:
            await self._receiver.take_unreadable(body[:1_000], error, inbox)
            return {}
        if hooks.has_wrong_token(event):
            return 401
        await self._receiver.take(event, inbox)
        return {}

    def problems(self) -> list[Problem]:
        broken = self._connection.hearing.problems() if self._connection else []
        return broken or self._receiver.problems()

    def address(self, conversation: str) -> Address:
        return base.address(self._name, *addresses.parse(conversation))

    def split(self, reply: Reply) -> tuple[Part, ...]:
        return parts.split(reply)

    async def send(self, send: Send, mark: str | None) -> SendResult:
        return await self._sender.send(send, mark)

    async def resolve(self, send: Send) -> Delivered | Literal["safe", "unknown"]:
        return await self._sender.resolve(send)

    async def fetch(self, handle: str) -> bytes:
        return await self._api.download(f"{MESSAGES}/{handle}")

    async def preview(self, address: Address, text: str, handle: str | None) -> str:
        return await self._sender.preview(address, text, handle)

    async def retract(self, address: Address, handle: str) -> None:
        await self._sender.retract(handle)
